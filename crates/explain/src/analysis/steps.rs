//! What a loop of calls would gain by becoming a run of steps.

use kernroof_ir::Rotation;
use kernroof_machine::Machine;
use kernroof_runtime::{Arguments, Executable};
use kernroof_units::Seconds;
use kernroof_units::text::counted;

/// The advice for `calls` calls in a row with `swap` between them, if fusing them is predicted to pay.
pub(super) fn advice_for_loop(
    executable: &Executable,
    arguments: &Arguments,
    (swap, calls): (&Rotation, u64),
    machine: &Machine,
    plain_step: Seconds,
) -> Option<String> {
    let schedule = executable.step_schedule(arguments, swap, calls).ok()?;
    let fused_step = executable.fused_step_on(arguments, swap, &schedule, machine);
    let gain = plain_step / fused_step.ok()??;
    let tuple = |names: Vec<&str>| {
        let quoted = Vec::from_iter(names.iter().map(|name| format!("{name:?}")));
        format!("({})", quoted.join(", "))
    };
    let swap = match &Vec::from_iter(swap.names(executable.kernel()).into_iter().map(tuple))[..] {
        [one] => one.clone(),
        several => format!("[{}]", several.join(", ")),
    };
    (schedule.depth > 1 && gain > 1.0).then(|| {
        format!(
            "iterate() can fuse {} into one pass; predicted {gain:.1}× faster. If the loop does \
             nothing but call and swap, write kernel.iterate({calls}, swap={swap}, ...) with the same arguments.",
            counted(schedule.depth, "step")
        )
    })
}

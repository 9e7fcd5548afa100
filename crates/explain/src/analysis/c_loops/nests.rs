//! The figures of the loops as written, divided among their nests.

use kernroof_results::finding::{Finding, Nest};
use kernroof_units::{Bytes, Flops, Seconds};

use crate::as_written::NestTime;
use crate::c_advice::Variant;

/// If a nest runs for less on average, the clock changes what it times.
const SHORTEST_RUN: Seconds = Seconds(200e-9);

/// `bytes` gives the traffic of a nest from its number and those of its innermost loops. There are
/// no rows if nests are too short to be timed apart.
pub(super) fn rows(
    written: &Variant,
    whole: &Finding,
    times: &[NestTime],
    bytes: impl Fn(usize, &[usize]) -> Bytes,
) -> Vec<Nest> {
    let runs: u64 = times.iter().map(|nest| nest.runs).sum();
    let clocked: Seconds = times.iter().map(|nest| nest.time).sum();
    if whole.time_s < SHORTEST_RUN * runs as f64 || clocked.0 <= 0.0 {
        return Vec::new();
    }
    let (nests, stages) = (written.loops.nests(), &written.prediction.traffic.loops);
    let shares = written.shares(whole.threads.unwrap_or(1));
    let owner = |stage: usize| {
        let line = stages[stage].line?;
        nests.iter().rposition(|nest| nest.lines.contains(&line))
    };
    let row = |(number, &NestTime { time, runs }): (usize, &NestTime)| {
        let own = Vec::from_iter((0..stages.len()).filter(|&stage| owner(stage) == Some(number)));
        let sum = |of: &dyn Fn(usize) -> f64| own.iter().map(|&stage| of(stage)).sum::<f64>() + 0.0;
        let flops =
            |at: usize| stages[at].passes * (stages[at].float32_flops + stages[at].float64_flops);
        let (bytes, flops) = (bytes(number, &own), Flops(sum(&flops)));
        // Each is under the ceiling of the whole that holds it back most.
        let roofs = whole.bounds.iter().map(|bound| match bound.bytes {
            Some(_) => bound.time_s * (bytes / whole.bytes.unwrap_or_default()),
            None => bound.time_s * (flops / whole.flops.unwrap_or_default()),
        });
        Nest {
            line: nests[number].line,
            writes: nests[number].writes.iter().cloned().collect(),
            runs,
            time_s: whole.time_s * (time / clocked),
            share: time / clocked,
            predicted_s: written.prediction.time * sum(&|stage| shares[stage]),
            bytes,
            flops,
            roof_s: Seconds(roofs.map(|time| time.0).fold(0.0, f64::max)),
        }
    };
    let timed = times
        .iter()
        .enumerate()
        .filter(|(_, nest)| nest.time.0 > 0.0);
    timed.map(row).collect()
}

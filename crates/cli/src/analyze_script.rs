//! Runs a script for `kernroof analyze`, then explains its stencils and its other GPU work.
//!
//! Stencils are analysed after the script has ended, so that its own timings stay true. However it
//! ended, what it had done by then is reported.

use std::ffi::OsString;

use kernroof_explain::analysis::{Analysis, Error, Options, document};
use kernroof_units::text::printable;

use super::analyze::Refusal;
use super::calls::{Case, MOST_CASES};
use super::outputs::Outputs;
use super::{CallError, Console, Ending, Program, ScriptRunner, Status, analyze_gpu};

pub(super) struct Job<'a> {
    pub program: Program,
    pub arguments: &'a [OsString],
    pub gpu: &'a analyze_gpu::Flags,
    pub options: Options,
    pub outputs: Outputs,
}

pub(super) fn run(
    job: Job,
    runner: &mut impl ScriptRunner,
    console: &mut Console,
) -> Result<Status, Refusal> {
    let following = job.gpu.follow(&job.program, &job.options)?;
    let (ending, mut log) = runner.run(&job.program, job.arguments);
    let profile = following.finish(runner.other_profiler());
    if ending == Ending::Invalid {
        return Ok(Status::Refused);
    }
    log.cases
        .retain(|it| job.gpu.admits(&it.executable.kernel().name));
    let has_stencils = !log.cases.is_empty();
    let (profile, nothing) = match profile {
        // Stencils alone need no second report, unless a part or a declaration was asked about.
        Ok(it) if has_stencils && !it.has_foreign_work() && !job.gpu.needs_gpu() => (None, None),
        Ok(it) => (Some(it), None),
        Err(nothing) => (None, Some(nothing)),
    };
    if ending != Ending::Finished && (has_stencils || profile.is_some()) {
        console.warning("the script did not finish; these are the kernels that it had called");
    }

    let (mut status, mut analyses) = (Status::from(ending), Vec::new());
    for case in log.cases {
        if !analyses.is_empty() || profile.is_some() {
            job.outputs
                .save_progress(|| document(&analyses, profile.as_ref()));
        }
        let outcome = analyze_case(case, &job.options, runner, console);
        status = status.max(outcome.status);
        analyses.extend(outcome.analysis);
        if outcome.status == Status::Interrupted {
            break;
        }
    }
    if let Some(profile) = &profile {
        console.result(format_args!("\n{}", profile.summary()));
        (profile.warnings().iter()).for_each(|it| console.warning(printable(&it.to_string())));
    }
    for (name, reason) in runner.fallbacks() {
        let text = format!("{name} ran on pystencils, and was not analysed: {reason}");
        console.warning(printable(&text));
    }
    if log.overflow > 0 {
        console.warning(format_args!(
            "only the first {MOST_CASES} combinations of kernel and layout were analysed, which \
             leaves out {} calls. Use kernroof.analyze on those that matter",
            log.overflow
        ));
    }
    if analyses.is_empty() && profile.is_none() {
        job.outputs
            .save_without_result(&document(&[], None), console)?;
    } else {
        job.outputs.save(|| document(&analyses, profile.as_ref()))?;
    }
    match nothing {
        Some(nothing) if !has_stencils && ending == Ending::Finished => {
            Err(Refusal::NoKernel(nothing))
        }
        Some(nothing) if nothing.is_surprising() => {
            console.warning(format_args!(
                "the script's GPU work is not listed: {nothing}"
            ));
            Ok(status)
        }
        _ => Ok(status),
    }
}

struct Outcome {
    status: Status,
    analysis: Option<Analysis>,
}

fn analyze_case<R: ScriptRunner>(
    case: Case<R::Call>,
    options: &Options,
    runner: &mut R,
    console: &mut Console,
) -> Outcome {
    let name = printable(&case.executable.kernel().name);
    let mut options = options.clone();
    options.iterate = case.iterate;
    options.in_loop = case.swaps.longest(&case.executable);
    let (status, analysis) = match runner.analyze(case.first_call, &options) {
        Ok(mut analysis) => {
            analysis.calls = Some(case.calls);
            console.result(format_args!("\n{}", analysis.summary()));
            for warning in analysis.warnings() {
                console.warning(printable(&format!("{name}: {warning}")));
            }
            let status = if analysis.is_wrong() {
                Status::Failed
            } else {
                Status::Done
            };
            (status, Some(analysis))
        }
        Err(CallError::Analysis(error @ Error::Interrupted)) => {
            console.error(error);
            (Status::Interrupted, None)
        }
        Err(CallError::Analysis(error @ (Error::NoCells | Error::NoSteps))) => {
            console.warning(format_args!("{name}: {error}"));
            (Status::Done, None)
        }
        Err(error) => {
            console.error(format_args!("{name} could not be analysed: {error}"));
            (Status::Failed, None)
        }
    };
    Outcome { status, analysis }
}

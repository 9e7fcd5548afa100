//! Runs a script for `kernroof analyze`, then explains its stencils and its other GPU work.
//!
//! Stencils are analysed after the script has ended, so that its own timings stay true. However it
//! ended, what it had done by then is reported.

use std::ffi::OsString;

use kernroof_explain::analysis::{Error, Options};
use kernroof_report::text;
use kernroof_results::finding::{Finding, Subject};
use kernroof_results::profile::Analyses;
use kernroof_units::text::printable;

use super::gpu;
use crate::calls::{Case, MOST_CASES};
use crate::console::Console;
use crate::outputs::Outputs;
use crate::script::{CallError, Ending, Program, ScriptRunner};
use crate::status::{Outcome, Status};

pub(super) struct Job<'a> {
    pub program: Program,
    pub arguments: &'a [OsString],
    pub gpu: &'a gpu::Flags,
    pub options: Options,
    pub outputs: Outputs,
}

pub(super) fn run(job: Job, runner: &mut impl ScriptRunner, console: &mut Console) -> Outcome {
    let following = job.gpu.follow(&job.program, &job.options)?;
    let (ending, mut log) = runner.run(&job.program, job.arguments);
    let profile = following.finish(runner.other_profiler());
    if ending == Ending::Invalid {
        return Ok(Status::Refused);
    }
    log.cases
        .retain(|case| job.gpu.admits(&case.executable.kernel().name));
    let has_stencils = !log.cases.is_empty();
    let (profile, nothing) = match profile {
        // Stencils alone need no second report, unless a part or a declaration was asked about.
        Ok(profile) if has_stencils && !profile.has_foreign_work() && !job.gpu.needs_gpu() => {
            (None, None)
        }
        Ok(profile) => (Some(profile), None),
        Err(nothing) => (None, Some(nothing)),
    };
    if ending != Ending::Finished && (has_stencils || profile.is_some()) {
        console.warning("the script did not finish; these are the kernels that it had called");
    }

    let (mut status, mut analyses) = (Status::from(ending), Vec::new());
    for case in log.cases {
        if !analyses.is_empty() || profile.is_some() {
            job.outputs
                .save_progress(|| Analyses::new(analyses.clone(), profile.clone()).into());
        }
        let (outcome, finding) = analyze_case(case, &job.options, runner, console);
        status = status.max(outcome);
        analyses.extend(finding);
        if outcome == Status::Interrupted {
            break;
        }
    }
    if let Some(profile) = &profile {
        console.result(format_args!("\n{}", text::profile(profile)));
        (profile.whole.warnings.iter()).for_each(|warning| console.warning(warning));
    }
    for (name, reason) in runner.fallbacks() {
        console.warning(format_args!(
            "{name} ran on pystencils, and was not analysed: {reason}"
        ));
    }
    if log.overflow > 0 {
        console.warning(format_args!(
            "only the first {MOST_CASES} combinations of kernel and layout were analysed, which \
             leaves out {} calls. Use kernroof.analyze on those that matter",
            log.overflow
        ));
    }
    if analyses.is_empty() && profile.is_none() {
        job.outputs.save_nothing(console)?;
    } else {
        job.outputs
            .save(|| Analyses::new(analyses.clone(), profile.clone()).into())?;
    }
    match nothing {
        Some(nothing) if !has_stencils && ending == Ending::Finished => {
            Err(format!("there is nothing to analyse: {nothing}").into())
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

fn analyze_case<R: ScriptRunner>(
    case: Case<R::Call>,
    options: &Options,
    runner: &mut R,
    console: &mut Console,
) -> (Status, Option<Finding>) {
    let name = printable(&case.executable.kernel().name);
    let mut options = options.clone();
    options.iterate = case.iterate;
    options.in_loop = case.swaps.longest(&case.executable);
    match runner.analyze(case.first_call, &options) {
        Ok(mut finding) => {
            if let Subject::Stencil(stencil) = &mut finding.subject {
                stencil.calls = Some(case.calls);
            }
            console.result(format_args!("\n{}", text::finding(&finding)));
            for warning in &finding.warnings {
                console.warning(format_args!("{name}: {warning}"));
            }
            (Status::failed_if(finding.is_wrong()), Some(finding))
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
    }
}

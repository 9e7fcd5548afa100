//! Runs a script for `kernroof analyze`, then explains its stencils and its other GPU work.
//!
//! Stencils are analysed after the script has ended, so that its own timings stay true. However it
//! ended, what it had done by then is reported: on a machine with a GPU it runs in a fork, and if that dies,
//! this process reports from the traces.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use kernroof_explain::analysis::{Error, Options};
use kernroof_explain::profile::{Recording, own_library};
use kernroof_report::text;
use kernroof_results::finding::{Finding, Subject};
use kernroof_results::profile::Analyses;
use kernroof_units::text::printable;

use super::{gpu, process};
use crate::calls::{CallLog, Case, MOST_CASES};
use crate::console::Console;
use crate::loops::{Advice, time_loops};
use crate::outputs::Outputs;
use crate::script::{CallError, Ending, Program, ScriptRunner};
use crate::status::{Outcome, Status};

pub(super) struct Job<'a> {
    pub program: Program,
    pub arguments: &'a [OsString],
    pub gpu: &'a gpu::Flags,
    pub routes_pystencils: bool,
    pub options: Options,
    pub outputs: Outputs,
}

pub(super) fn run(job: Job, runner: &mut impl ScriptRunner, console: &mut Console) -> Outcome {
    let name = match &job.program {
        Program::Script(path) => process::name_of(path),
        Program::Module(name) => name,
    };
    let following = job.gpu.follow(name, &own_library(), &job.options)?;
    if let Ok(recording) = &following.recording
        && kernroof_host::can_supervise_a_fork()
    {
        match runner.fork() {
            Some(0) => kernroof_host::end_with_parent(),
            Some(child) => {
                let ending = kernroof_host::supervise(child)?;
                if !recording.is_unfinished() {
                    // The fork has read the traces, and may have left the folder.
                    drop(following);
                    end_like_fork(ending, console);
                }
                let report = process::Report {
                    gpu: job.gpu,
                    outputs: &job.outputs,
                };
                return process::report_on(ending, following, report, console);
            }
            None => {}
        }
    }
    run_here(job, following, runner, console)
}

/// The fork has run the exit handlers, unless it was killed.
fn end_like_fork(ending: ExitStatus, console: &mut Console) -> ! {
    if ending
        .signal()
        .is_some_and(|signal| !process::ASKED_TO_END.contains(&signal))
    {
        console.error(format_args!(
            "the process ended with {ending} after the script had run, so the report may be incomplete"
        ));
    }
    let of_signal = ending.signal().map(|signal| 128 + signal);
    kernroof_host::exit_at_once(ending.code().or(of_signal).unwrap_or(1))
}

/// Runs the script with the recording's variables, and ends the trace of this process.
fn record<R: ScriptRunner>(
    job: &Job,
    recording: Option<&Recording>,
    runner: &mut R,
) -> Outcome<(Ending, CallLog<R::Call>)> {
    let environment = recording.map(Recording::environment).unwrap_or_default();
    (environment.iter()).for_each(|(name, value)| runner.export(name, Some(value)));
    if kernroof_cuda::driver_is_initialised() {
        recording.inspect(|recording| recording.join_late());
    }
    if job.routes_pystencils {
        (runner.route_pystencils())
            .map_err(|why| format!("--pystencils cannot work here: {why}"))?;
    }
    let ran = runner.run(&job.program, job.arguments);
    recording.inspect(|recording| recording.leave());
    (environment.iter()).for_each(|(name, _)| runner.export(name, None));
    Ok(ran)
}

fn run_here(
    job: Job,
    following: gpu::Following,
    runner: &mut impl ScriptRunner,
    console: &mut Console,
) -> Outcome {
    let (ending, log) = record(&job, following.recording.as_ref().ok(), runner)?;
    let profile = following.finish(runner.other_profiler());
    if ending == Ending::Invalid {
        return Ok(Status::Refused);
    }
    let is_wanted = |case: &Case<_>| job.gpu.admits(&case.executable.kernel().name);
    let advice = match advice_by_case(&log, is_wanted, &job.options, runner) {
        Ok(advice) => advice,
        Err(interrupted) => {
            console.error(interrupted);
            return Ok(Status::Interrupted);
        }
    };
    let mut cases = Vec::from_iter(log.cases.into_iter().zip(advice));
    cases.retain(|(case, _)| is_wanted(case));
    let has_stencils = !cases.is_empty();
    let is_asked_about = job.gpu.needs_gpu() || job.gpu.asks_for_view();
    let (profile, nothing) = match profile {
        // Stencils alone need no second report, unless a part or a declaration was asked about.
        Ok(profile) if has_stencils && !profile.has_foreign_work() && !is_asked_about => {
            (None, None)
        }
        Ok(profile) => (Some(profile), None),
        Err(nothing) => (None, Some(nothing)),
    };
    if ending != Ending::Finished && (has_stencils || profile.is_some()) {
        console.warning("the script did not finish; these are the kernels that it had called");
    }

    let (mut status, mut analyses) = (Status::from(ending), Vec::new());
    for (case, advice) in cases {
        if !analyses.is_empty() || profile.is_some() {
            job.outputs
                .save_progress(|| Analyses::new(analyses.clone(), profile.clone()).into());
        }
        let (outcome, finding) = analyze_case(case, &advice, &job.options, runner, console);
        status = status.max(outcome);
        analyses.extend(finding);
        if outcome == Status::Interrupted {
            break;
        }
    }
    if let Some(profile) = &profile {
        console.result(format_args!("\n{}", text::profile(profile, job.gpu.by)));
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
    job.outputs.save_timeline(profile.as_ref(), console)?;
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

/// That on a loop goes with the last of its kernels that is wanted. It fails only if it is interrupted.
fn advice_by_case<R: ScriptRunner>(
    log: &CallLog<R::Call>,
    is_wanted: impl Fn(&Case<R::Call>) -> bool,
    options: &Options,
    runner: &mut R,
) -> Result<Vec<Vec<Advice>>, Error> {
    let calls = Vec::from_iter(log.cases.iter().map(|case| &case.kept));
    let borders = Vec::from_iter(log.cases.iter().map(|case| case.executable.borders()));
    let mut advice = Vec::from_iter(log.cases.iter().map(|_| Vec::new()));
    for time_loop in time_loops(&log.trail) {
        let Some(last) = time_loop
            .cases()
            .filter(|&at| is_wanted(&log.cases[at]))
            .max()
        else {
            continue;
        };
        let threads = time_loop
            .cases()
            .filter_map(|at| log.cases[at].threads())
            .max();
        let gain = runner.predict(&time_loop, &calls, threads, options)?;
        advice[last].extend(gain.map(|gain| Advice::new(&log.trail, &time_loop, &borders, gain)));
    }
    Ok(advice)
}

fn analyze_case<R: ScriptRunner>(
    case: Case<R::Call>,
    advice: &[Advice],
    options: &Options,
    runner: &mut R,
    console: &mut Console,
) -> (Status, Option<Finding>) {
    let name = printable(&case.executable.kernel().name);
    let mut options = options.clone();
    options.iterate = case.steps.map(|steps| (steps.swap, steps.count));
    match runner.analyze(case.kept, &options) {
        Ok(mut finding) => {
            let call = finding
                .prediction
                .as_ref()
                .map(|predicted| predicted.time_s);
            if !finding.is_wrong() {
                finding
                    .advice
                    .splice(..0, advice.iter().filter_map(|advice| advice.text(call)));
            }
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

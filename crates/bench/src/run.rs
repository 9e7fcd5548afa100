//! The driver: flags, then each state in turn, then the results.

use kernroof_cuda::Context;

use crate::flags::{self, Job};
use crate::log::{Level, Line};
use crate::report::{self, Reporter};
use crate::worklist::Worklist;
use crate::{Benchmark, Error, State};

const NOT_RUN: &str = "The run ended before this state was measured.";

/// Why a benchmark's function did not finish.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// It met an error. The other states still run.
    Error {
        /// One line, for the files.
        message: String,
        /// For the user, such as a traceback.
        details: String,
    },
    /// The user wants the run to end.
    Interrupted,
}

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Every state was measured or skipped.
    Finished,
    /// The flags asked for a list or for help, so nothing was run.
    Informed,
    /// Some state failed.
    Failed,
    /// The run was cut short, and what had been measured was reported.
    Interrupted,
}

/// Runs a suite as `argv` asks, and writes to the standard streams and the files that it names.
///
/// The first item of `argv` is the program's name, unless it is a flag. `function` is given the
/// position of a benchmark in `benchmarks`, and one of its states, whose GPU is current.
pub fn run(
    benchmarks: &[Benchmark],
    argv: &[String],
    mut function: impl FnMut(usize, &mut State) -> Result<(), Failure>,
) -> Result<Ending, Error> {
    if benchmarks.is_empty() {
        return Err(Error::NoBenchmarks);
    }
    let program = argv.first().filter(|first| !first.starts_with('-'));
    let mut request = flags::parse(benchmarks, &argv[program.iter().len()..])?;
    let chosen = std::mem::take(&mut request.benchmarks);
    if request.job != Job::Run {
        return report::inform(request.job, chosen, argv).map(|()| Ending::Informed);
    }

    let mut worklist = Worklist::new(chosen)?;
    // Until a state's turn has come, the files say that it is missing, in case it never does.
    for state in worklist
        .groups
        .iter_mut()
        .flat_map(|group| &mut group.states)
    {
        state.skip(NOT_RUN);
    }
    let mut reporter = Reporter::start(request, argv, program.map(String::as_str), &worklist)?;
    let ending = run_states(&mut worklist, &mut reporter, &mut function);
    reporter.finish(&worklist)?;
    Ok(ending)
}

fn run_states(
    worklist: &mut Worklist,
    reporter: &mut Reporter,
    function: &mut impl FnMut(usize, &mut State) -> Result<(), Failure>,
) -> Ending {
    let (total, mut started, mut failed) = (worklist.state_count(), 0, 0);
    for group in 0..worklist.groups.len() {
        if worklist.groups[group].states.is_empty() {
            let name = &worklist.groups[group].benchmark.name;
            let text = format!("{name} has an axis without values, so it has nothing to run");
            reporter.log(None, Line::new(Level::Warn, text));
        }
        for index in 0..worklist.groups[group].states.len() {
            let mut state = worklist.groups[group].states[index].clone();
            started += 1;
            let progress = format!("[{started}/{total}] {}", state.description());
            reporter.log(None, Line::new(Level::Run, progress));

            let registered = worklist.groups[group].registered;
            match run_state(&mut state, |state| function(registered, state)) {
                Ok(()) => {}
                Err(Failure::Error { message, details }) => {
                    failed += 1;
                    let reason = format!("Unexpected error: {message}");
                    state.skip(&reason);
                    state.log.push(Line::new(Level::Fail, reason).with(details));
                }
                Err(Failure::Interrupted) => {
                    let text = format!("interrupted after {} of {total} states", started - 1);
                    reporter.log(None, Line::new(Level::Warn, text));
                    return Ending::Interrupted;
                }
            }
            reporter.take_from(&mut state);
            worklist.groups[group].states[index] = state;
            reporter.save_progress(worklist);
        }
    }
    if failed == 0 {
        return Ending::Finished;
    }
    let text = format!("{failed} of {total} states failed");
    reporter.log(None, Line::new(Level::Fail, text));
    Ending::Failed
}

fn run_state(
    state: &mut State,
    function: impl FnOnce(&mut State) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let failure = |error: kernroof_cuda::Error| Failure::Error {
        message: error.to_string(),
        details: String::new(),
    };
    let context = state.gpu.as_ref().map(|gpu| crate::gpu::context(gpu));
    let context = context.transpose().map_err(failure)?;
    let _current = context.map(Context::enter).transpose().map_err(failure)?;
    state.skip_reason = None;
    function(state)?;
    // Or the next state would be blamed for a kernel of this one.
    (context.map_or(Ok(()), Context::synchronize)).map_err(failure)?;

    match state.skip_reason.clone() {
        Some(reason) => state.note(Level::Skip, reason),
        None if state.timer.is_some() => {}
        None => state.note(
            Level::Warn,
            "nothing was measured: the function has to call state.exec() or state.skip()",
        ),
    }
    Ok(())
}

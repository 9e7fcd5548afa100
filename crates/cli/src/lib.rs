//! The `kernroof` command.
//!
//! Results go to standard output, and progress, warnings and errors to standard error. Each
//! subcommand has a file with its flags and its driver. Only scripts need Python: the wheel brings
//! a [`ScriptRunner`], and the binary hands them over to the wheel.

mod analyze;
mod bench;
mod calls;
mod check;
mod compare;
mod completions;
mod console;
mod copy;
mod doctor;
mod draw;
mod hand_over;
mod loops;
mod model;
mod outputs;
mod probe;
mod script;
mod status;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::ffi::OsString;
use std::io;

pub use calls::{CallLog, Steps};
use clap::{CommandFactory, Parser, Subcommand};
pub use loops::{
    Argument, Callee, Handling, NamedArray, NamedScalar, Scope, Stage, TimeLoop, Trail, Value,
};
pub use script::{CallError, CheckOptions, Ending, Program, ScriptRunner, Source};

use self::console::Console;
use self::status::{Outcome, Status};

const EXAMPLES: &str = "\
Examples:
  kernroof analyze heat3d.py    Explain each GPU kernel and stencil that it runs
  kernroof bench suite.py       Run a benchmark suite, also one written for NVBench
  kernroof check REF.py NEW.py  Say whether a kernel is right, how much faster, and what is left
  kernroof compare OLD NEW      Say what got faster or slower between two files of results
  kernroof copy                 Time copies between host and GPU
  kernroof model loop.c -D N 9  Predict C loops without running them, with kerncraft's flags
  kernroof probe                Measure this machine's ceilings
  kernroof doctor               Show what was found on this machine, and what is missing
  kernroof draw results.json --html results.html

Exit status: 0 done, 1 a regression, a wrong result or a failed case, 2 bad usage or input, or a missing
requirement.";

/// How fast is a kernel, how fast could it be, and what closes the gap?
#[derive(Parser)]
#[command(name = "kernroof", bin_name = "kernroof", version, after_help = EXAMPLES)]
struct Command {
    #[command(subcommand)]
    job: Job,
}

#[derive(Subcommand)]
enum Job {
    /// Explain each GPU kernel and stencil that a script or program runs, or the loops of a C file
    Analyze(Box<analyze::Flags>),
    /// Run a benchmark suite, with NVBench's flags and result files
    Bench(bench::Flags),
    /// Say whether kernels compute what a reference does, how much faster they are, and what is left
    Check(Box<check::Flags>),
    /// Say what got faster or slower between two files or folders of results
    Compare(compare::Flags),
    /// Time copies between host and GPU, by memory type, direction and size
    #[command(alias = "cudacopy")]
    Copy(copy::Flags),
    /// Predict the traffic and time of C loops: layer conditions, ECM and Roofline
    Model(Box<model::Flags>),
    /// Measure the bandwidths, peaks and latencies of the CPU and each GPU
    Probe(probe::Flags),
    /// Draw results that were saved as JSON: a page, or one chart as SVG
    Draw(draw::Flags),
    /// Show the compiler, driver and libraries that were found, and how to get what is missing
    #[command(after_help = doctor::EXAMPLES)]
    Doctor,
    /// Print the script that lets a shell complete this command
    Completions(completions::Flags),
}

/// The jobs that run a Python script.
enum ScriptJob {
    Analyze(Box<analyze::Flags>),
    Bench(bench::Flags),
    Check(Box<check::Flags>),
}

impl ScriptJob {
    fn run(
        self,
        runner: &mut impl ScriptRunner,
        interrupted: &dyn Fn() -> bool,
        console: &mut Console,
    ) -> Outcome {
        match self {
            Self::Analyze(flags) => analyze::run_script(&flags, runner, console),
            Self::Bench(flags) => bench::run(&flags, runner),
            Self::Check(flags) => check::run(&flags, runner, interrupted, console),
        }
    }
}

/// Runs the command inside an interpreter, and returns its exit status.
///
/// `arguments` leaves out the program's name. Long jobs ask `interrupted` about Ctrl-C, which
/// needs to tell of it only once.
pub fn run(
    arguments: Vec<OsString>,
    interrupted: &dyn Fn() -> bool,
    runner: &mut impl ScriptRunner,
) -> u8 {
    let (mut results, mut messages) = (io::stdout(), io::stderr());
    let mut console = Console::new(&mut results, &mut messages);
    let scripts = |job: ScriptJob, interrupted: &dyn Fn() -> bool, console: &mut Console| {
        job.run(runner, interrupted, console)
    };
    dispatch(arguments, interrupted, scripts, &mut console) as u8
}

/// Runs the command as a process of its own, which becomes `python -m kernroof` for a script.
pub fn run_alone(arguments: Vec<OsString>) -> u8 {
    let (mut results, mut messages) = (io::stdout(), io::stderr());
    let mut console = Console::new(&mut results, &mut messages);
    let scripts = |job, _: &dyn Fn() -> bool, console: &mut Console| {
        if let ScriptJob::Analyze(flags) = job
            && let Some((program, library)) = flags.executable().zip(hand_over::injected_library())
        {
            return analyze::run_executable(&flags, &program, &library, console);
        }
        Err(hand_over::to_python(&arguments).into())
    };
    let interrupted = &kernroof_host::is_interrupted;
    dispatch(arguments.clone(), interrupted, scripts, &mut console) as u8
}

fn dispatch(
    arguments: impl IntoIterator<Item = OsString>,
    interrupted: &dyn Fn() -> bool,
    scripts: impl FnOnce(ScriptJob, &dyn Fn() -> bool, &mut Console) -> Outcome,
    console: &mut Console,
) -> Status {
    let was_pressed = Cell::new(false);
    let interrupted = || {
        was_pressed.set(was_pressed.get() || interrupted());
        was_pressed.get()
    };
    let mut arguments = Vec::from_iter(arguments);
    // What follows a script is the script's own.
    let names = |end: &str| (arguments.iter()).any(|word| word.to_string_lossy().ends_with(end));
    let job = arguments.first().and_then(|word| word.to_str());
    let mut own = arguments.iter().take_while(|word| *word != "--");
    let names_source = own.any(|word| kernroof_cfront::Source::is_named_like(word.as_ref()));
    if job == Some("model") || job == Some("analyze") && names_source && !names(".py") {
        arguments = model::sizes::split_definitions(arguments);
    }
    let outcome = match Command::try_parse_from(["kernroof".into()].into_iter().chain(arguments)) {
        Ok(Command { job }) => match job {
            Job::Analyze(flags) => match flags.c_file() {
                Some(source) => analyze::run_c(&flags, source, &interrupted, console),
                None => scripts(ScriptJob::Analyze(flags), &interrupted, console),
            },
            Job::Bench(flags) => scripts(ScriptJob::Bench(flags), &interrupted, console),
            Job::Check(flags) => scripts(ScriptJob::Check(flags), &interrupted, console),
            Job::Compare(flags) => compare::run(&flags, console).map_err(on_one_line),
            Job::Copy(flags) => copy::run(&flags, &interrupted, console),
            Job::Probe(flags) => probe::run(&flags, &interrupted, console),
            Job::Model(flags) => model::run(&flags, &interrupted, console),
            Job::Draw(flags) => draw::run(&flags, console).map_err(on_one_line),
            Job::Doctor => Ok(doctor::run(console)),
            Job::Completions(flags) => Ok(completions::run(&flags, Command::command(), console)),
        },
        Err(mistake) if mistake.use_stderr() => {
            console.message(mistake.to_string().trim_end());
            Ok(Status::Refused)
        }
        Err(help) => {
            console.result(help.to_string().trim_end());
            Ok(Status::Done)
        }
    };
    let status = outcome.unwrap_or_else(|refusal| {
        // Ctrl-C also stops a running compiler, whose failure is then not the cause.
        if interrupted() {
            console.error("interrupted");
            return Status::Interrupted;
        }
        console.error(refusal);
        Status::Refused
    });
    status.max(console.status())
}

/// For a message that quotes a file of results, which anybody may have written.
fn on_one_line(refusal: Box<dyn std::error::Error>) -> Box<dyn std::error::Error> {
    kernroof_units::text::printable(&refusal.to_string()).into()
}

//! `kernroof analyze LOOP.c`: times C loops as they are written, and as kernroof compiles them.
//!
//! Each part is shown, and saved, as soon as it is known.

use std::collections::BTreeMap;
use std::path::Path;

use clap::Args;
use kernroof_cfront::{Loops, Source};
use kernroof_explain::analysis::Options;
use kernroof_explain::analysis::c_loops::{Request, Written, document, versions};
use kernroof_explain::as_written::Build;
use kernroof_explain::model::{self, Machine};
use kernroof_units::text::printable;

use super::outputs::Outputs;
use super::{Console, Status};

type Failure = Box<dyn std::error::Error>;

#[derive(Args, Default, PartialEq)]
#[group(skip)]
#[command(next_help_heading = "For C loops")]
pub(super) struct Flags {
    /// The value of a size; it also replaces a #define
    #[arg(short = 'D', long = "define", num_args = 2, value_names = ["NAME", "VALUE"], allow_negative_numbers = true)]
    sizes: Vec<String>,

    /// Take the loops of this function [default: the one that computes most]
    #[arg(long, value_name = "NAME")]
    function: Option<String>,

    /// The compiler for the loops as written [default: CC, or else the system's]
    #[arg(short = 'C', long, value_name = "COMPILER")]
    compiler: Option<String>,

    /// Its flags [default: -O3 for this CPU]
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    compiler_flags: Option<String>,
}

/// What the flags for both kinds of file say.
pub(super) struct Job<'a> {
    pub source: &'a Path,
    pub machine: Option<&'a Path>,
    pub outputs: Outputs,
    pub options: Options,
}

pub(super) fn run(
    flags: &Flags,
    job: Job,
    interrupted: &dyn Fn() -> bool,
    console: &mut Console,
) -> Status {
    let outcome = try_run(flags, job, interrupted, console);
    // Ctrl-C also stops a running compiler, whose failure is then not the cause.
    if interrupted() {
        console.error(kernroof_explain::analysis::Error::Interrupted);
        return Status::Interrupted;
    }
    outcome.unwrap_or_else(|failure| {
        console.error(failure);
        Status::Refused
    })
}

fn read(flags: &Flags, path: &Path) -> Result<Loops, Failure> {
    let bytes = kernroof_explain::machine::read_bounded(path)
        .map_err(|it| model::Error::Unreadable(path.into(), it))?;
    let source =
        Source::parse_function(&path.to_string_lossy(), &bytes, flags.function.as_deref())?;
    let cases = super::model::sizes::cases(&flags.sizes, source.sizes())?;
    let [sizes]: [BTreeMap<_, _>; 1] = cases
        .try_into()
        .map_err(|_| "analyze takes one value for each -D; kernroof model takes ranges")?;
    let loops = source.with(&sizes)?;
    loops.check_bounds()?;
    Build::check_macros(flags.compiler_flags.as_deref(), &loops)?;
    Ok(loops)
}

fn try_run(
    flags: &Flags,
    mut job: Job,
    interrupted: &dyn Fn() -> bool,
    console: &mut Console,
) -> Result<Status, Failure> {
    let loops = read(flags, job.source)?;
    let build = Build::choose(
        flags.compiler.as_deref(),
        flags.compiler_flags.as_deref(),
        &[],
    )?;
    for note in loops.notes() {
        console.message(format_args!("note: {note}"));
    }
    let machine = match job.machine {
        Some(path) => {
            // One of kerncraft's files serves the model, and leaves the ceilings to the probe.
            job.options.machines = kernroof_explain::machine::read(path).ok();
            Machine::read(path)?
        }
        None => vec![kernroof_explain::machine::probe_briefly()?].into(),
    };
    let request = Request {
        loops: &loops,
        build: &build,
        options: &job.options,
        machine: &machine,
        interrupted,
    };
    let compiled = loops.kernel();
    let mut written = Written::of(&request, compiled.as_ref().ok())?;
    for note in &written.notes()[loops.notes().len()..] {
        console.message(format_args!("note: {note}"));
    }
    console.result(format_args!("\n{}", written.summary()));
    (written.warnings().iter()).for_each(|it| console.warning(printable(it)));

    let mut done = Vec::new();
    match &compiled {
        Err(reason) => {
            let note = format!("kernroof has no version of its own: {reason}");
            console.result(format_args!("\n{note}"));
            written.add_note(note);
        }
        Ok(compiled) => {
            let mut versions = versions(&request, compiled, &written);
            loop {
                job.outputs.save_progress(|| document(&written, &done));
                let Some(version) = versions.next().filter(|_| !interrupted()) else {
                    break;
                };
                console.result(format_args!("\n{}", version.summary(&written)));
                version
                    .warnings()
                    .iter()
                    .for_each(|it| console.warning(printable(it)));
                done.push(version);
            }
        }
    }
    job.outputs.save(|| document(&written, &done))?;
    Ok(if done.iter().any(|it| it.is_wrong()) {
        Status::Failed
    } else {
        Status::Done
    })
}

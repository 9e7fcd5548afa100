//! `kernroof analyze LOOP.c`: times C loops as they are written, and as kernroof compiles them.
//!
//! Each part is shown, and saved, as soon as it is known.

use std::collections::BTreeMap;
use std::path::Path;

use clap::Args;
use kernroof_cfront::{Loops, Source};
use kernroof_explain::analysis::c_loops::{Request, Version, Written, versions};
use kernroof_explain::analysis::{Error, Options};
use kernroof_explain::as_written::Build;
use kernroof_explain::model::{self, Machine};
use kernroof_report::text;
use kernroof_results::finding::{Finding, Warning};
use kernroof_results::profile::Analyses;
use kernroof_units::text::printable;

use crate::console::Console;
use crate::model::reading::Reading;
use crate::outputs::Outputs;
use crate::status::{Outcome, Status};

#[derive(Args, Default, PartialEq)]
#[group(skip)]
#[command(next_help_heading = "For C loops")]
pub(super) struct Flags {
    /// The value of a size; it also replaces a #define. -DNAME and -DNAME=TEXT define a macro
    #[arg(short = 'D', long = "define", num_args = 2, value_names = ["NAME", "VALUE"], allow_negative_numbers = true)]
    sizes: Vec<String>,

    #[command(flatten)]
    reading: Reading,

    /// The compiler for the loops as written [default: CC, or else the system's]
    #[arg(short = 'C', long, value_name = "COMPILER")]
    compiler: Option<String>,

    /// Its flags [default: those of compile_commands.json, or -O3 for this CPU]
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

fn read(flags: &Flags, path: &Path) -> Outcome<Loops> {
    let bytes = kernroof_explain::machine::read_bounded(path)
        .map_err(|reason| model::Error::Unreadable(path.into(), reason))?;
    let options =
        (flags.reading).options(flags.compiler.as_deref(), flags.compiler_flags.as_deref());
    let source = Source::parse_with(&path.to_string_lossy(), &bytes, &options)?;
    let cases = crate::model::sizes::cases(&flags.sizes, source.sizes())?;
    let [sizes]: [BTreeMap<_, _>; 1] = cases
        .try_into()
        .map_err(|_| "analyze takes one value for each -D; kernroof model takes ranges")?;
    let loops = source.with(&sizes)?;
    loops.check_bounds()?;
    Ok(loops)
}

pub(super) fn run(
    flags: &Flags,
    mut job: Job,
    interrupted: &dyn Fn() -> bool,
    console: &mut Console,
) -> Outcome {
    let loops = read(flags, job.source)?;
    let build = Build::choose(
        flags.compiler.as_deref(),
        flags.compiler_flags.as_deref().or(loops.recorded_flags()),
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
    let written = Written::of(&request, compiled.as_ref().ok())?;
    let mut findings = vec![written.finding.clone()];
    let (notes, doubts): (Vec<_>, _) =
        (written.finding.warnings.iter()).partition(|warning| warning.kind == Warning::NOTE);
    for note in &notes[loops.notes().len()..] {
        console.message(format_args!("note: {note}"));
    }
    console.result(format_args!("\n{}", text::finding(&written.finding)));
    (doubts.iter()).for_each(|doubt| console.warning(doubt));

    let document = |findings: &[Finding]| Analyses::new(findings.into(), None).into();
    match &compiled {
        Err(reason) => {
            let note = format!("kernroof has no version of its own: {reason}");
            add_note(note, &mut findings, console);
        }
        Ok(compiled) => {
            job.outputs.save_progress(|| document(&findings));
            for version in versions(&request, compiled, &written).take_while(|_| !interrupted()) {
                add_version(version, &mut findings, console);
                job.outputs.save_progress(|| document(&findings));
            }
        }
    }
    job.outputs.save(|| document(&findings))?;
    if interrupted() {
        return Err(Error::Interrupted.into());
    }
    Ok(Status::failed_if(findings.iter().any(Finding::is_wrong)))
}

fn add_version(
    Version { place, outcome }: Version,
    findings: &mut Vec<Finding>,
    console: &mut Console,
) {
    match outcome {
        Ok(finding) => {
            console.result(format_args!("\n{}", text::finding(&finding)));
            for warning in &finding.warnings {
                console.warning(format_args!("kernroof's version on the {place}: {warning}"));
            }
            findings.push(finding);
        }
        Err(reason) => {
            let note = format!("kernroof has no version for the {place}: {reason}");
            add_note(printable(&note), findings, console);
        }
    }
}

/// It stands in the place of a version, and is saved with the notes on the loops as written.
fn add_note(note: String, findings: &mut [Finding], console: &mut Console) {
    console.result(format_args!("\n{note}"));
    let warnings = &mut findings[0].warnings;
    let at = warnings.partition_point(|warning| warning.kind == Warning::NOTE);
    warnings.insert(at, Warning::new(Warning::NOTE, note));
}

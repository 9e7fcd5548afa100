//! `kernroof analyze`: its flags. A script goes to `analyze_script`, and a C file to `analyze_c`.

use std::cell::{Cell, RefCell};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use clap::{Args, ValueEnum};
use kernroof_host::Files;
use kernroof_pictures::kinds;
use kernroof_timing::Cache;

use super::outputs::{self, Outputs};
use super::{Console, Program, ScriptRunner, Status, analyze_c, analyze_gpu, analyze_script};
use crate::analysis::Options;
use crate::profile::Nothing;
use crate::{InvalidWork, machine};

const EXAMPLES: &str = "\
Examples:
  kernroof analyze heat3d.py
  kernroof analyze heat3d.py --json results.json --html results.html
  kernroof analyze simulate.py --cache warm -- --steps 10
  kernroof analyze train.py --nvtx step --launch-skip 500 --launch-count 2000
  kernroof analyze -m package.module --kernel 'gemm|attention'
  kernroof analyze lbmpy_channel.py --pystencils
  kernroof analyze jacobi.c -D n 4000 -D steps 10";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Flags {
    /// A Python script that runs GPU kernels or stencils, or a C file with loops
    #[arg(value_name = "SCRIPT.py|LOOP.c", required_unless_present = "module")]
    script: Option<PathBuf>,

    /// Run this module as python -m does. Beside a file, -m is short for --machine
    #[arg(short, value_name = "MODULE")]
    module: Option<OsString>,

    /// Also write the results to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,

    /// Also draw the results, as one page that needs no network
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// What the caches hold when a timed stencil or loop starts [default: cold on a GPU, warm on the CPU]
    #[arg(long, value_name = "STATE")]
    cache: Option<CacheState>,

    /// Take the ceilings from this file of kernroof probe [default: those of this machine]
    #[arg(long, value_name = "FILE")]
    machine: Option<PathBuf>,

    /// Compile the kernels that the script makes with pystencils or lbmpy by kernroof
    #[arg(long)]
    pystencils: bool,

    /// Passed to the script
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<OsString>,

    #[command(flatten)]
    gpu: analyze_gpu::Flags,

    #[command(flatten)]
    c: analyze_c::Flags,
}

#[derive(Clone, Copy, ValueEnum)]
enum CacheState {
    Cold,
    Warm,
}

/// A request that cannot be met.
#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("the script {0:?} cannot be read ({1}): give the path of a Python or C file")]
    Script(PathBuf, io::Error),

    #[error(transparent)]
    Output(#[from] outputs::Refusal),

    #[error("there is nothing to analyse: {0}")]
    NoKernel(Nothing),

    #[error(
        "--nvtx, --launch-skip, --launch-count, --bytes and --flops are for GPU kernels, but {0}"
    )]
    NoGpu(kernroof_cuda::Error),

    #[error(transparent)]
    Work(#[from] InvalidWork),

    #[error("beside a file, -m names a machine, as --machine does: give one of the two")]
    TwoMachines,

    #[error(
        "-D, --function, -C and --compiler-flags are for C files: give a script its own after --"
    )]
    FlagsForC,

    #[error("a C file takes no arguments after --: give its sizes with -D NAME VALUE")]
    ArgumentsForC,

    #[error(
        "--pystencils and the flags for GPU kernels are for Python scripts: leave them out for a C file"
    )]
    FlagsForScripts,

    #[error("--pystencils cannot work here: {0}")]
    Pystencils(String),

    #[error(transparent)]
    Machine(#[from] machine::ReadError),
}

pub(super) fn run(flags: &Flags, runner: &mut impl ScriptRunner, console: &mut Console) -> Status {
    try_run(flags, runner, console).unwrap_or_else(|refusal| {
        console.error(refusal);
        Status::Refused
    })
}

fn try_run(
    flags: &Flags,
    runner: &mut impl ScriptRunner,
    console: &mut Console,
) -> Result<Status, Refusal> {
    let (script, machine) = match (flags.script.as_deref(), &flags.module, &flags.machine) {
        (Some(_), Some(_), Some(_)) => return Err(Refusal::TwoMachines),
        (Some(script), Some(machine), None) => (Some(script), Some(Path::new(machine))),
        (script, _, machine) => (script, machine.as_deref()),
    };
    script.map(check_script).transpose()?;
    let mut files = Files::default()
        .reading("the script", script)
        .reading("the machine file", machine);
    let (json, html) = (flags.json.as_deref(), flags.html.as_deref());
    let outputs = Outputs::new(&mut files, kinds::ANALYSES, json, html)?;

    let mut options = Options {
        cache: flags.cache.map(|state| match state {
            CacheState::Cold => Cache::Cold,
            CacheState::Warm => Cache::Warm,
        }),
        ..Options::default()
    };
    if let Some(source) = script.filter(|it| is_c(it, flags)) {
        if !flags.arguments.is_empty() {
            return Err(Refusal::ArgumentsForC);
        }
        if flags.pystencils || flags.gpu.is_given() {
            return Err(Refusal::FlagsForScripts);
        }
        let shared = analyze_c::Shared {
            source,
            machine,
            outputs,
            options,
        };
        // The runner tells of each Ctrl-C only once.
        let (runner, was_pressed) = (RefCell::new(runner), Cell::new(false));
        let interrupted = || {
            was_pressed.set(was_pressed.get() || runner.borrow_mut().is_interrupted());
            was_pressed.get()
        };
        return Ok(analyze_c::run(&flags.c, shared, &interrupted, console));
    }
    if flags.c != Default::default() {
        return Err(Refusal::FlagsForC);
    }
    options.machines = machine.map(machine::read).transpose()?;

    if flags.pystencils {
        runner.route_pystencils().map_err(Refusal::Pystencils)?;
    }
    let module = || Program::Module(flags.module.clone().unwrap_or_default());
    let job = analyze_script::Job {
        program: script.map_or_else(module, |it| Program::Script(it.into())),
        arguments: &flags.arguments,
        gpu: &flags.gpu,
        options,
        outputs,
    };
    analyze_script::run(job, runner, console)
}

/// By its name, or by its flags if that says nothing, as a pipe's does.
fn is_c(script: &Path, flags: &Flags) -> bool {
    let extension = script.extension().unwrap_or_default().to_ascii_lowercase();
    match extension.to_str() {
        Some("c" | "h" | "i" | "cc" | "cpp" | "cxx") => true,
        Some("py") => false,
        _ => flags.c != Default::default(),
    }
}

/// Does not open the script, which may be a pipe that can be read only once.
pub(super) fn check_script(script: &Path) -> Result<(), Refusal> {
    let reason = match fs::metadata(script) {
        Ok(found) if found.is_dir() => io::ErrorKind::IsADirectory.into(),
        Ok(_) => return Ok(()),
        Err(reason) => reason,
    };
    Err(Refusal::Script(script.into(), reason))
}

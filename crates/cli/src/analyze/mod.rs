//! `kernroof analyze`: its flags, for a `script`, any `process` or for `c_loops`.

mod c_loops;
mod gpu;
mod process;
mod script;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use kernroof_cfront::Source;
use kernroof_explain::analysis::Options;
use kernroof_explain::machine;
use kernroof_explain::profile::own_library;
use kernroof_host::Files;
use kernroof_report::kinds;
use kernroof_timing::Cache;

use crate::console::Console;
use crate::outputs::Outputs;
use crate::script::{Program, ScriptRunner, check_script};
use crate::status::Outcome;

const EXAMPLES: &str = "\
Examples:
  kernroof analyze heat3d.py
  kernroof analyze heat3d.py --json results.json --html results.html
  kernroof analyze simulate.py --cache warm -- --steps 10
  kernroof analyze train.py --nvtx step --launch-skip 500 --launch-count 2000
  kernroof analyze ./app -- --size 4096
  kernroof analyze torchrun -- --nproc-per-node 2 train.py
  kernroof analyze -m package.module --kernel 'gemm|attention'
  kernroof analyze lbmpy_channel.py --pystencils
  kernroof analyze jacobi.c -D n 4000 -D steps 10";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Flags {
    /// A Python script that runs GPU kernels or stencils, a program that uses CUDA, or a C file with loops
    #[arg(
        value_name = "SCRIPT.py|PROGRAM|LOOP.c",
        required_unless_present = "module"
    )]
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

    /// Passed to the script or program
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<OsString>,

    #[command(flatten)]
    gpu: gpu::Flags,

    #[command(flatten)]
    c: c_loops::Flags,
}

#[derive(Clone, Copy, ValueEnum)]
enum CacheState {
    Cold,
    Warm,
}

impl Flags {
    /// The file, if it holds C: by its name, or by the flags if that says nothing, as a pipe's does.
    pub fn c_file(&self) -> Option<&Path> {
        self.script.as_deref().filter(|path| {
            let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
            match extension.to_str() {
                _ if Source::is_named_like(path) => true,
                Some("py") => false,
                _ => self.c != Default::default(),
            }
        })
    }

    /// The file, if it is a program of its own.
    pub fn executable(&self) -> Option<PathBuf> {
        process::executable(self.script.as_deref()?)
    }

    fn machine(&self) -> Outcome<Option<&Path>> {
        match (&self.script, &self.module, &self.machine) {
            (Some(_), Some(_), Some(_)) => Err(
                "beside a file, -m names a machine, as --machine does: give one of the two".into(),
            ),
            (Some(_), Some(machine), None) => Ok(Some(Path::new(machine))),
            (_, _, machine) => Ok(machine.as_deref()),
        }
    }

    fn outputs(&self) -> Outcome<Outputs> {
        let executable = self.executable();
        let (script, machine) = (
            executable.as_deref().or(self.script.as_deref()),
            self.machine()?,
        );
        script.map(check_script).transpose()?;
        let mut files = Files::default()
            .reading("the script", script)
            .reading("the machine file", machine);
        let (json, html) = (self.json.as_deref(), self.html.as_deref());
        Outputs::new(&mut files, kinds::ANALYSES, json, html)?
            .tracing(&mut files, self.gpu.trace.as_deref())
    }

    fn options(&self) -> Options {
        let mut options = Options::default();
        options.cache = self.cache.map(|state| match state {
            CacheState::Cold => Cache::Cold,
            CacheState::Warm => Cache::Warm,
        });
        options
    }
}

pub(super) fn run_c(
    flags: &Flags,
    source: &Path,
    interrupted: &dyn Fn() -> bool,
    console: &mut Console,
) -> Outcome {
    let outputs = flags.outputs()?;
    if !flags.arguments.is_empty() {
        return Err(
            "a C file takes no arguments after --: give its sizes with -D NAME VALUE".into(),
        );
    }
    if flags.pystencils || flags.gpu.is_given() {
        return Err("--pystencils and the flags for GPU kernels are for Python scripts: leave them out for a C file".into());
    }
    let job = c_loops::Job {
        source,
        machine: flags.machine()?,
        outputs,
        options: flags.options(),
    };
    c_loops::run(&flags.c, job, interrupted, console)
}

/// `library` is the one to inject.
pub(super) fn run_executable(
    flags: &Flags,
    program: &Path,
    library: &Path,
    console: &mut Console,
) -> Outcome {
    let outputs = flags.outputs()?;
    if flags.pystencils || flags.cache.is_some() || flags.c != Default::default() {
        return Err("--pystencils, --cache and the flags for C files are not for an executable: give it its own after --".into());
    }
    let mut options = flags.options();
    options.machines = flags.machine()?.map(machine::read).transpose()?;
    let following = flags
        .gpu
        .follow(process::name_of(program), library, &options)?;
    let report = process::Report {
        gpu: &flags.gpu,
        outputs: &outputs,
    };
    process::run(program, &flags.arguments, following, report, console)
}

pub(super) fn run_script(
    flags: &Flags,
    runner: &mut impl ScriptRunner,
    console: &mut Console,
) -> Outcome {
    if let Some(program) = flags.executable() {
        return run_executable(flags, &program, &own_library(), console);
    }
    let outputs = flags.outputs()?;
    if flags.c != Default::default() {
        return Err("-D, -I, --function, --line, -C and --compiler-flags are for C files: give a script its own after --".into());
    }
    let mut options = flags.options();
    options.machines = flags.machine()?.map(machine::read).transpose()?;
    let module = || Program::Module(flags.module.clone().unwrap_or_default());
    let job = script::Job {
        program: flags.script.clone().map_or_else(module, Program::Script),
        arguments: &flags.arguments,
        gpu: &flags.gpu,
        routes_pystencils: flags.pystencils,
        options,
        outputs,
    };
    script::run(job, runner, console)
}

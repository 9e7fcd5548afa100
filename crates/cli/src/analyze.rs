//! `kernroof analyze`: its flags. A script goes to `analyze_script`, and a C file to `analyze_c`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use clap::{Args, ValueEnum};
use kernroof_explain::analysis::Options;
use kernroof_explain::machine;
use kernroof_explain::profile::InvalidWork;
use kernroof_explain::profile::Nothing;
use kernroof_host::Files;
use kernroof_pictures::kinds;
use kernroof_timing::Cache;

use super::outputs::{self, Outputs};
use super::{Console, Program, ScriptRunner, Status, analyze_c, analyze_gpu, analyze_script};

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

impl Flags {
    /// The file, if it holds C: by its name, or by the flags if that says nothing, as a pipe's does.
    pub fn c_file(&self) -> Option<&Path> {
        self.script.as_deref().filter(|path| {
            let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
            match extension.to_str() {
                Some("c" | "h" | "i" | "cc" | "cpp" | "cxx") => true,
                Some("py") => false,
                _ => self.c != Default::default(),
            }
        })
    }

    fn machine(&self) -> Result<Option<&Path>, Refusal> {
        match (&self.script, &self.module, &self.machine) {
            (Some(_), Some(_), Some(_)) => Err(Refusal::TwoMachines),
            (Some(_), Some(machine), None) => Ok(Some(Path::new(machine))),
            (_, _, machine) => Ok(machine.as_deref()),
        }
    }

    fn outputs(&self) -> Result<Outputs, Refusal> {
        let (script, machine) = (self.script.as_deref(), self.machine()?);
        script.map(check_script).transpose()?;
        let mut files = Files::default()
            .reading("the script", script)
            .reading("the machine file", machine);
        let (json, html) = (self.json.as_deref(), self.html.as_deref());
        Ok(Outputs::new(&mut files, kinds::ANALYSES, json, html)?)
    }

    fn options(&self) -> Options {
        let mut options = Options::default();
        options.cache = self.cache.map(|state| match state {
            CacheState::Cold => Cache::Cold,
            CacheState::Warm => Cache::Warm,
        });
        options
    }

    fn c_job<'a>(&'a self, source: &'a Path) -> Result<analyze_c::Job<'a>, Refusal> {
        let outputs = self.outputs()?;
        if !self.arguments.is_empty() {
            return Err(Refusal::ArgumentsForC);
        }
        if self.pystencils || self.gpu.is_given() {
            return Err(Refusal::FlagsForScripts);
        }
        Ok(analyze_c::Job {
            source,
            machine: self.machine()?,
            outputs,
            options: self.options(),
        })
    }

    fn script_job(&self) -> Result<analyze_script::Job<'_>, Refusal> {
        let outputs = self.outputs()?;
        if self.c != Default::default() {
            return Err(Refusal::FlagsForC);
        }
        let mut options = self.options();
        options.machines = self.machine()?.map(machine::read).transpose()?;
        let module = || Program::Module(self.module.clone().unwrap_or_default());
        Ok(analyze_script::Job {
            program: self.script.clone().map_or_else(module, Program::Script),
            arguments: &self.arguments,
            gpu: &self.gpu,
            options,
            outputs,
        })
    }
}

pub(super) fn run_c(
    flags: &Flags,
    source: &Path,
    interrupted: &dyn Fn() -> bool,
    console: &mut Console,
) -> Status {
    match flags.c_job(source) {
        Ok(job) => analyze_c::run(&flags.c, job, interrupted, console),
        Err(refusal) => refuse(refusal, console),
    }
}

pub(super) fn run_script(
    flags: &Flags,
    runner: &mut impl ScriptRunner,
    console: &mut Console,
) -> Status {
    let outcome = flags.script_job().and_then(|job| {
        for (name, value) in job.gpu.environment() {
            runner.export(name, &value);
        }
        if flags.pystencils {
            runner.route_pystencils().map_err(Refusal::Pystencils)?;
        }
        analyze_script::run(job, runner, console)
    });
    outcome.unwrap_or_else(|refusal| refuse(refusal, console))
}

fn refuse(refusal: Refusal, console: &mut Console) -> Status {
    console.error(refusal);
    Status::Refused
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

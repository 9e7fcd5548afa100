//! The flags of `kernroof model`, which are kerncraft's and a few more.

use std::path::PathBuf;

use clap::{ArgAction, Args};
use kernroof_explain::model::Options;
use kernroof_results::prediction::{Model, Predictor, Unit};

use super::reading::Reading;

const EXAMPLES: &str = "\
Examples:
  kernroof model loop.c -D N 5000 -D M 5000
  kernroof model src/solver.c -I include --line 120 -D n 512
  kernroof model loop.c -p LC -m SandyBridgeEP_E5-2680.yml -D . 5000
  kernroof model loop.c -p ECM -p Benchmark -D M 1000 -D N 100-100000:7log --html sweep.html";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Flags {
    /// Loops in C: a bare fragment, or a file with functions
    #[arg(value_name = "LOOP.c")]
    pub(super) source: PathBuf,

    /// LC, ECMData, ECMCPU, ECM, RooflineFLOP, RooflineASM or Benchmark; repeat for several [default: LC and ECM]
    #[arg(
        short = 'p',
        long = "pmodel",
        value_name = "MODEL",
        value_delimiter = ','
    )]
    models: Vec<Model>,

    /// A file of kernroof probe or of kerncraft, or a shipped name such as h100 [default: this CPU, which is probed once]
    #[arg(short, long, value_name = "FILE")]
    pub(super) machine: Option<PathBuf>,

    /// A size, or a range START-STOP[:COUNT[log]]; the name . stands for all other sizes. -DNAME and -DNAME=TEXT define a macro
    #[arg(short = 'D', long = "define", num_args = 2, value_names = ["NAME", "VALUE"], allow_negative_numbers = true)]
    pub(super) sizes: Vec<String>,

    #[command(flatten)]
    pub(super) reading: Reading,

    /// LC or SIM [default: SIM, and LC for -p LC]
    #[arg(short = 'P', long, value_name = "NAME")]
    cache_predictor: Option<Predictor>,

    /// The cores that share the work
    #[arg(short, long, value_name = "N", default_value_t = 1)]
    cores: usize,

    /// cy/CL, cy/It, It/s or FLOP/s
    #[arg(short, long, default_value_t)]
    unit: Unit,

    /// Also show accesses and ports, and every case of a sweep in full; twice, the assembly
    #[arg(short, long, action = ArgAction::Count)]
    verbose: u8,

    /// Predict that arrays which are only written bypass the caches
    #[arg(long)]
    streaming_stores: bool,

    /// Start with empty caches, and not as a run before left them
    #[arg(long)]
    cold: bool,

    /// Also write the results to this file
    #[arg(long, value_name = "FILE")]
    pub(super) json: Option<PathBuf>,

    /// Also draw the results, as one page that needs no network
    #[arg(long, value_name = "FILE")]
    pub(super) html: Option<PathBuf>,

    /// The C compiler [default: the machine file's first that is installed, or CC]
    #[arg(short = 'C', long, help_heading = "In the core")]
    compiler: Option<String>,

    /// Its flags [default: the machine file's, or those for this CPU]
    #[arg(
        long,
        value_name = "FLAGS",
        allow_hyphen_values = true,
        help_heading = "In the core"
    )]
    compiler_flags: Option<String>,

    /// auto, LLVM-MCA or analytic
    #[arg(short, long, value_name = "NAME", help_heading = "In the core")]
    incore_model: Option<String>,

    /// auto, manual to list the compiled loops, or the number of one
    #[arg(long, value_name = "BLOCK", help_heading = "In the core")]
    asm_block: Option<String>,

    /// auto, or the bytes that the compiled loop advances
    #[arg(long, value_name = "BYTES", help_heading = "In the core")]
    pointer_increment: Option<String>,

    /// Take so many samples [default: until the median is known well]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), help_heading = "Benchmark")]
    iterations: Option<u32>,

    /// Build a program that times the loops, and write its source as PROGRAM.c
    #[arg(long, value_name = "PROGRAM", help_heading = "Benchmark")]
    pub(super) standalone: Option<PathBuf>,

    /// Put LIKWID's markers into that program
    #[arg(long, requires = "standalone", help_heading = "Benchmark")]
    likwid: bool,

    // kernroof leaves no files behind, makes no extra runs and stops at no warning.
    #[arg(long = "clean-intermediates", hide = true)]
    _clean_intermediates: bool,
    #[arg(long = "no-phenoecm", hide = true)]
    _no_phenoecm: bool,
    #[arg(long = "ignore-warnings", hide = true)]
    _ignore_warnings: bool,

    #[arg(long, hide = true)]
    store: Option<PathBuf>,
    #[arg(long, hide = true)]
    kernel_description: bool,
}

impl Flags {
    pub(super) fn options(&self) -> Result<Options, String> {
        if self.store.is_some() {
            return Err(
                "--store is not supported, since kernroof writes no pickles: use --json FILE"
                    .into(),
            );
        }
        if self.kernel_description {
            return Err("--kernel-description is not supported: write the loops in C, or use kernroof.model in Python".into());
        }
        let mut options = Options::default();
        options.models = self.models.clone();
        options.predictor = self.cache_predictor;
        options.cores = Some(self.cores);
        options.unit = self.unit;
        options.verbosity = self.verbose;
        options.streaming_stores = self.streaming_stores;
        options.cold = self.cold;
        options.compiler = self.compiler.clone();
        options.compiler_flags = self.compiler_flags.clone();
        options.samples = self.iterations.map(|count| count as usize);
        options.standalone = self
            .standalone
            .clone()
            .map(|program| (program, self.likwid));
        options.set_in_core(
            self.incore_model.as_deref(),
            self.asm_block.as_deref(),
            self.pointer_increment.as_deref(),
        )?;
        Ok(options)
    }
}

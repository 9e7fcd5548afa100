//! `kernroof bench`: runs a script that defines a suite, and passes NVBench's flags on to it.
//!
//! The flags are read only when the script asks for its benchmarks to be run, since they name
//! those and their axes, and since the script may have flags of its own.

use std::ffi::OsString;
use std::path::Path;

use clap::Args;

use crate::script::{ScriptRunner, check_script};
use crate::status::Outcome;

const USAGE: &str = "kernroof bench SCRIPT.py [FLAGS]";
const EXAMPLES: &str = "\
Examples:
  kernroof bench suite.py --list
  kernroof bench suite.py -b copy -a 'Elements[pow2]=[20:28:4]' --json results.json
  kernroof bench suite.py --html results.html";

#[derive(Args)]
#[command(override_usage = USAGE, after_help = format!("{}\n{EXAMPLES}", kernroof_bench::help()))]
pub(super) struct Flags {
    /// A Python script that registers benchmarks with kernroof.bench or cuda.bench, then its flags
    #[arg(value_name = "SCRIPT.py", required = true, trailing_var_arg = true)]
    script_and_flags: Vec<OsString>,
}

pub(super) fn run(flags: &Flags, runner: &mut impl ScriptRunner) -> Outcome {
    let (script, arguments) = flags.script_and_flags.split_first().ok_or(USAGE)?;
    check_script(Path::new(script))?;
    Ok(runner.run_suite(Path::new(script), arguments).into())
}

//! The `kernroof` binary.

use std::process::ExitCode;

fn main() -> ExitCode {
    kernroof_cli::run_alone(std::env::args_os().skip(1).collect()).into()
}

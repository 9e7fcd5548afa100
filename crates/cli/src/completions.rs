//! `kernroof completions`: prints the script that lets a shell complete the command.

use clap::{Args, Command};
use clap_complete::{Shell, generate};

use crate::console::Console;
use crate::status::Status;

const EXAMPLES: &str = "\
Examples:
  source <(kernroof completions bash)
  kernroof completions bash > ~/.local/share/bash-completion/completions/kernroof
  kernroof completions zsh > ~/.zfunc/_kernroof
  kernroof completions fish > ~/.config/fish/completions/kernroof.fish";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Flags {
    /// The shell to complete in
    shell: Shell,
}

pub(super) fn run(flags: &Flags, command: Command, console: &mut Console) -> Status {
    // A suite reads its own flags, so the command does not know them.
    let of_suites = kernroof_bench::flags().filter(|flag| flag.get_id() != "help");
    let mut command = command.mut_subcommand("bench", |bench| bench.args(of_suites));
    let mut script = Vec::new();
    generate(flags.shell, &mut command, "kernroof", &mut script);
    console.result(String::from_utf8_lossy(&script).trim_end());
    Status::Done
}

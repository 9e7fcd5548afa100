//! The flags that say how a C file is read, for `model` and `analyze` alike.

use std::path::PathBuf;

use clap::Args;
use kernroof_explain::model::SourceOptions;

#[derive(Args, Default, PartialEq)]
#[group(skip)]
pub(crate) struct Reading {
    /// Also seek headers in this folder [default: those that a compile_commands.json has for the file]
    #[arg(short = 'I', long, value_name = "FOLDER", value_parser = folder)]
    include: Vec<PathBuf>,

    /// Take the loops of this function [default: the one that computes most]
    #[arg(long, value_name = "NAME")]
    function: Option<String>,

    /// Take only the loop that starts in this line, or the nest around it
    #[arg(long, value_name = "N")]
    line: Option<usize>,

    /// What a -D becomes that gives no size.
    #[arg(long = "macro", num_args = 2, allow_hyphen_values = true, hide = true)]
    macros: Vec<String>,
}

impl Reading {
    pub fn options(&self, compiler: Option<&str>, flags: Option<&str>) -> SourceOptions {
        let mut options = SourceOptions::default();
        options.function = self.function.clone();
        options.line = self.line;
        options.include = self.include.clone();
        let pairs = self.macros.chunks_exact(2);
        options.macros = pairs
            .map(|pair| (pair[0].clone(), pair[1].clone()))
            .collect();
        options.compiler = compiler.map(str::to_owned);
        options.compiler_flags = flags.map(str::to_owned);
        options
    }
}

fn folder(text: &str) -> Result<PathBuf, &'static str> {
    let path = Some(PathBuf::from(text)).filter(|path| !path.is_file());
    path.ok_or("this is a file: give the folder that has it")
}

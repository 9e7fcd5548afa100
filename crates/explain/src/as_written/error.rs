//! Why loops cannot be compiled, analysed or run.

use std::io;

use kernroof_model::in_core::ChoiceError;
use kernroof_units::Bytes;

/// A reason, with what to do about it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error(
        "the compiler's flags define {0}, but the loops are read before it runs: give -D {0} VALUE to kernroof itself, or #define it in the file"
    )]
    LateMacro(String),
    #[error("--compiler-flags {0:?} has a quote that is not closed: close it")]
    OpenQuote(String),

    #[error(
        "the C compiler `{command}` cannot be run ({reason}): give -C another, or leave it out"
    )]
    ChosenCompiler { command: String, reason: String },

    #[error("the loops are not run, since that may be unsafe: {0}")]
    Unsafe(#[from] kernroof_cfront::Error),

    #[error("the arrays take {needed}, and {free} of memory is free: give smaller sizes")]
    TooLarge { needed: Bytes, free: Bytes },

    #[error("{bytes} cannot be allocated ({reason}): give smaller sizes")]
    Allocation { bytes: Bytes, reason: io::Error },

    #[error(
        "the loops cannot run on {asked} cores, since this process may use {usable}: ask for fewer"
    )]
    TooManyCores { asked: usize, usable: usize },

    #[error(
        "the code was compiled with {flag}, which this processor may not be able to run: time it on \
         that processor, or give --compiler-flags '-O3 -march=native'"
    )]
    OtherProcessor { flag: String },

    #[error("choose a loop by giving --asm-block one of these numbers:\n{0}")]
    ChooseBlock(String),

    #[error(transparent)]
    Choice(#[from] ChoiceError),

    #[error(transparent)]
    Output(#[from] kernroof_host::Refusal),

    #[error(
        "the benchmark cannot be built with LIKWID: install it, or set LIKWID_INCLUDE and LIKWID_LIB to its -I and -L flags ({0})"
    )]
    NoLikwid(kernroof_toolchain::Error),

    #[error(
        "the loops crashed ({0}). Look for an integer division by zero, a large local array, a \
         compiler flag that sets traps, or too little memory"
    )]
    Crashed(io::Error),

    #[error("interrupted")]
    Interrupted,

    #[error("the loops could not be timed: {0}")]
    Timing(String),

    #[error(transparent)]
    Toolchain(#[from] kernroof_toolchain::Error),
}

//! Why loops cannot be compiled, analysed or run.

use std::io;

use kernroof_host::Crash;
use kernroof_model::in_core::ChoiceError;
use kernroof_units::Bytes;

/// A reason, with what to do about it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error("--compiler-flags {0:?} has a quote that is not closed: close it")]
    OpenQuote(String),

    #[error(
        "the C compiler `{command}` cannot be run ({reason}): give -C another, or leave it out"
    )]
    ChosenCompiler { command: String, reason: String },

    #[error("the loops are not run, since C may leave their result undefined: {0}")]
    Undefined(#[from] kernroof_cfront::Error),

    #[error("the arrays take {needed}, and {free} of memory is free: give smaller sizes")]
    TooLarge { needed: Bytes, free: Bytes },

    #[error("{bytes} cannot be allocated ({reason}): give smaller sizes")]
    Allocation { bytes: Bytes, reason: io::Error },

    #[error(
        "the loops cannot run on {asked} cores, since this process may use {usable}: ask for fewer"
    )]
    TooManyCores { asked: usize, usable: usize },

    #[error(
        "OpenMP starts only {started} of {asked} threads: unset OMP_THREAD_LIMIT, or ask for fewer"
    )]
    FewerThreads { asked: usize, started: usize },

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

    #[error("the loops crashed ({crash}): {}", advice(*crash))]
    Crashed { crash: Crash },

    /// Any of the others, which the child process has sent as text.
    #[error("{0}")]
    InChild(String),

    #[error("interrupted")]
    Interrupted,

    #[error("the loops could not be timed: {0}")]
    Timing(String),

    #[error(transparent)]
    Toolchain(#[from] kernroof_toolchain::Error),
}

fn advice(crash: Crash) -> &'static str {
    match crash {
        Crash::Arithmetic => "look for an integer division by zero",
        Crash::Instruction => {
            "if they were compiled for another processor, time them on that one, or give \
             --compiler-flags '-O3 -march=native'"
        }
        Crash::Killed => "memory may have run out, so give smaller sizes",
        Crash::Memory | Crash::Other => "try them without --compiler-flags",
    }
}

//! Why a suite, or a request of one of its benchmarks, was refused.

use crate::Kind;

/// A mistake in a suite's definition or flags, or something that it needs and lacks.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error("{0}")]
    Usage(String),

    #[error("no benchmark is registered: pass a function to register() first")]
    NoBenchmarks,

    #[error("there is no benchmark {name:?}: give one of {known}, or its index in --list")]
    UnknownBenchmark { name: String, known: String },

    #[error("there is no axis {name:?}: the axes are {known}")]
    UnknownAxis { name: String, known: String },

    #[error("the benchmark already has an axis {0:?}: give this one another name")]
    RepeatedAxis(String),

    #[error("the axis {name:?} holds {found} values, not {wanted} ones")]
    AxisKind {
        name: String,
        found: Kind,
        wanted: Kind,
    },

    #[error("2^{0} is no int64: a power-of-two axis takes exponents from 0 to 62")]
    Exponent(i64),

    #[error("{flag} {text:?}: {reason}")]
    Specification {
        flag: &'static str,
        text: String,
        reason: String,
    },

    #[error(
        "{benchmark:?} takes the run beyond {most} states: narrow its axes with --axis, or \
         choose benchmarks with --benchmark"
    )]
    TooManyStates { benchmark: String, most: usize },

    #[error("{name} must be {expected}, not {found}")]
    BadSetting {
        name: String,
        expected: &'static str,
        found: String,
    },

    #[error("there is no {what} {name:?}: give one of {known}")]
    UnknownName {
        what: &'static str,
        name: String,
        known: String,
    },

    #[error(
        "{parameter} belongs to the stopping criterion {owner}, but {chosen} was chosen: leave \
         out one of the two"
    )]
    ForeignParameter {
        parameter: &'static str,
        owner: &'static str,
        chosen: &'static str,
    },

    #[error("kernroof never changes a GPU's settings, so {flag} is refused. Run `{command}` first")]
    DeviceSetting { flag: &'static str, command: String },

    #[error(
        "the benchmark {benchmark:?} cannot run: {reason}. If it needs no GPU, mark it with \
         set_is_cpu_only(True); to leave it out, choose others with --benchmark"
    )]
    NoGpu {
        benchmark: String,
        reason: kernroof_cuda::Error,
    },

    #[error("this state has been measured already: call exec once, and vary the rest by an axis")]
    MeasuredTwice,

    #[error("--jsonbin writes sample files beside the JSON file: give it a path, or use --json")]
    SamplesToStream,

    #[error(transparent)]
    Output(#[from] kernroof_host::Refusal),

    #[error(transparent)]
    Cuda(#[from] kernroof_cuda::Error),
}

/// Names for a message.
pub(crate) fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut quoted = Vec::new();
    for name in names.into_iter().map(|name| format!("{name:?}")) {
        if !quoted.contains(&name) {
            quoted.push(name);
        }
    }
    match quoted[..] {
        [] => "none".into(),
        _ => quoted.join(", "),
    }
}

//! What to predict, and how. Names are kerncraft's, in any letter case.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use kernroof_model::cpu;

use crate::as_written::{AsmBlock, InCoreOptions, Tool};

/// A performance model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Model {
    /// `LC`: which reuse each cache keeps.
    LayerConditions,
    /// `ECMData`: the time of each link.
    EcmData,
    /// `ECMCPU`: the time in the core.
    EcmCpu,
    /// `ECM`: both together, with scaling and advice.
    Ecm,
    /// `RooflineFLOP`: with the peak rate of arithmetic.
    RooflineFlop,
    /// `RooflineASM`: with the time in the core.
    RooflineAsm,
    /// `Benchmark`: runs the loops, beside the ECM model.
    Benchmark,
}

/// How traffic is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Predictor {
    /// `LC`.
    LayerConditions,
    /// `SIM`.
    Simulator,
}

/// What a report gives times in. JSON is not affected.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unit {
    /// `cy/CL`.
    #[default]
    CyclesPerLine,
    /// `cy/It`.
    CyclesPerIteration,
    /// `It/s`.
    IterationsPerSecond,
    /// `FLOP/s`.
    FlopsPerSecond,
}

fn by_name<T: Copy>(text: &str, kind: &str, names: &[(&str, T)]) -> Result<T, String> {
    let found = names
        .iter()
        .find(|it| it.0.eq_ignore_ascii_case(text.trim()));
    let all = || Vec::from_iter(names.iter().map(|it| it.0)).join(", ");
    (found.map(|it| it.1)).ok_or_else(|| format!("{text:?} is no {kind}: give one of {}", all()))
}

macro_rules! named {
    ($type:ident, $kind:literal, $($name:literal => $variant:ident),+) => {
        impl $type {
            const NAMES: &[(&str, Self)] = &[$(($name, Self::$variant)),+];
        }

        impl FromStr for $type {
            type Err = String;
            fn from_str(text: &str) -> Result<Self, String> {
                by_name(text, $kind, Self::NAMES)
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(Self::NAMES.iter().find(|it| it.1 == *self).map_or("", |it| it.0))
            }
        }
    };
}

named!(Model, "model", "LC" => LayerConditions, "ECMData" => EcmData, "ECMCPU" => EcmCpu, "ECM" => Ecm,
    "RooflineFLOP" => RooflineFlop, "Roofline" => RooflineFlop, "RooflineASM" => RooflineAsm,
    "RooflineIACA" => RooflineAsm, "Benchmark" => Benchmark);
named!(Predictor, "cache predictor", "LC" => LayerConditions, "SIM" => Simulator);
named!(Unit, "unit", "cy/CL" => CyclesPerLine, "cy/It" => CyclesPerIteration,
    "It/s" => IterationsPerSecond, "FLOP/s" => FlopsPerSecond);

/// What to predict, and how.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// With none: layer conditions and ECM.
    pub models: Vec<Model>,
    /// With none: the simulator, unless the models are only LC and ECMCPU.
    pub predictor: Option<Predictor>,
    /// The cores that share the work. With none: one, or those that a kernel would run on here.
    pub cores: Option<usize>,
    /// For the report.
    pub unit: Unit,
    /// 1 adds accesses, ports and each loop to the report, and 2 the assembly.
    pub verbosity: u8,
    /// Whether arrays that are only written bypass the caches.
    pub streaming_stores: bool,
    /// Whether the caches are empty at the start, and not as a run before left them.
    pub cold: bool,
    /// The C compiler.
    pub compiler: Option<String>,
    /// Its flags.
    pub compiler_flags: Option<String>,
    pub(crate) in_core: InCoreOptions,
    /// The benchmark's number of samples.
    #[doc(hidden)]
    pub samples: Option<usize>,
    /// Where to build the standalone benchmark, and whether with LIKWID's markers.
    #[doc(hidden)]
    pub standalone: Option<(PathBuf, bool)>,
    /// Whether to search for the sizes at which layer conditions break.
    #[doc(hidden)]
    pub limits: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            models: Vec::new(),
            predictor: None,
            cores: None,
            unit: Unit::default(),
            verbosity: 0,
            streaming_stores: false,
            cold: false,
            compiler: None,
            compiler_flags: None,
            in_core: InCoreOptions::default(),
            samples: None,
            standalone: None,
            limits: true,
        }
    }
}

impl Options {
    /// Whether a model is about the compiled loops.
    pub(super) fn needs_compiler(&self) -> bool {
        self.wants(&[
            Model::EcmCpu,
            Model::Ecm,
            Model::RooflineAsm,
            Model::Benchmark,
        ])
    }

    /// Sets how the compiled loop is found and priced, from the values of `--incore-model`,
    /// `--asm-block` and `--pointer-increment`.
    #[doc(hidden)]
    pub fn set_in_core(
        &mut self,
        tool: Option<&str>,
        block: Option<&str>,
        increment: Option<&str>,
    ) -> Result<(), String> {
        let word = |it: Option<&str>| it.unwrap_or("auto").trim().to_lowercase();
        self.in_core.tool = match &*word(tool) {
            "osaca" | "iaca" => return Err(
                "kernroof runs neither OSACA nor IACA: give the in-core model LLVM-MCA or analytic"
                    .into(),
            ),
            other => {
                let tools = [
                    ("auto", Tool::Auto),
                    ("LLVM-MCA", Tool::Mca),
                    ("analytic", Tool::Analytic),
                ];
                by_name(other, "in-core model", &tools)?
            }
        };
        self.in_core.block = word(block).parse::<AsmBlock>()?;
        self.in_core.increment = match &*word(increment) {
            "auto" | "auto_with_manual_fallback" => None,
            other => Some(other.parse().ok().filter(|&it| it > 0).ok_or_else(|| {
                format!("the pointer increment cannot be {other:?}: give auto, or the bytes that the compiled loop advances, which -vv shows")
            })?),
        };
        Ok(())
    }

    pub(super) fn cores(&self) -> usize {
        self.cores.unwrap_or(1)
    }

    /// Whether any of `models` was asked for.
    pub(super) fn wants(&self, models: &[Model]) -> bool {
        let asked = match &self.models[..] {
            [] => &[Model::LayerConditions, Model::Ecm],
            asked => asked,
        };
        asked.iter().any(|it| models.contains(it))
    }

    pub(super) fn for_cpu(&self) -> cpu::Options {
        let is_quick = |it: &Model| matches!(it, Model::LayerConditions | Model::EcmCpu);
        let is_quick = !self.models.is_empty() && self.models.iter().all(is_quick);
        cpu::Options {
            cores: self.cores(),
            predictor: match (self.predictor, is_quick) {
                (Some(Predictor::LayerConditions), _) | (None, true) => {
                    cpu::Predictor::LayerConditions
                }
                _ => cpu::Predictor::Simulator,
            },
            streaming_stores: self.streaming_stores,
            cold: self.cold,
            ..cpu::Options::default()
        }
    }
}

//! What to predict, and how.

use std::path::PathBuf;

use kernroof_model::cpu;
use kernroof_results::prediction::{Model, Predictor, Unit};

use crate::as_written::{AsmBlock, InCoreOptions, Tool};

/// What to predict, and how.
#[derive(Clone, Debug, Default)]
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
    /// Leaves out the search for the sizes at which layer conditions break.
    #[doc(hidden)]
    pub skips_limits: bool,
    /// Whether the runtime chooses blocks, stores and the order of loops, which then need no advice.
    pub(super) is_as_run: bool,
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
        let word = |given: Option<&str>| given.unwrap_or("auto").trim().to_lowercase();
        self.in_core.tool = match &*word(tool) {
            "osaca" | "iaca" => return Err(
                "kernroof runs neither OSACA nor IACA: give the in-core model LLVM-MCA or analytic"
                    .into(),
            ),
            "auto" => Tool::Auto,
            "llvm-mca" => Tool::Mca,
            "analytic" => Tool::Analytic,
            other => {
                return Err(format!(
                    "{other:?} is no in-core model: give one of auto, LLVM-MCA, analytic"
                ));
            }
        };
        self.in_core.block = word(block).parse::<AsmBlock>()?;
        self.in_core.increment = match &*word(increment) {
            "auto" | "auto_with_manual_fallback" => None,
            other => Some(other.parse().ok().filter(|&bytes| bytes > 0).ok_or_else(|| {
                format!("the pointer increment cannot be {other:?}: give auto, or the bytes that the compiled loop advances, which -vv shows")
            })?),
        };
        Ok(())
    }

    pub(super) fn cores(&self) -> usize {
        self.cores.unwrap_or(1)
    }

    pub(super) fn chosen(&self) -> &[Model] {
        match &self.models[..] {
            [] => &[Model::LayerConditions, Model::Ecm],
            chosen => chosen,
        }
    }

    /// Whether any of `models` was asked for.
    pub(super) fn wants(&self, models: &[Model]) -> bool {
        self.chosen().iter().any(|model| models.contains(model))
    }

    pub(super) fn for_cpu(&self) -> cpu::Options {
        let is_quick = |model: &Model| matches!(model, Model::LayerConditions | Model::EcmCpu);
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

//! The ways to take the steps of a program in passes on a GPU: a depth, a pipeline for the core, and
//! a size for the patches.

use std::fmt;

use kernroof_codegen::gpu::staged::{Passes, Patching, Tiles};
use kernroof_model::gpu::{Device, Fusion, PatchCosts, predict_fused};
use kernroof_units::Seconds;
use kernroof_units::text::binary_size;
use serde::{Deserialize, Serialize};

use crate::choice::Candidate;
use crate::pipelines::{DEPTHS, pipelines};
use crate::processor::LAUNCH;

/// The threads and the kibibytes of a patch.
const PATCHES: [(i64, i64); 9] = [
    (128, 13),
    (128, 27),
    (256, 27),
    (256, 55),
    (512, 55),
    (256, 112),
    (512, 112),
    (512, 226),
    (1024, 226),
];
/// Deeper passes are not looked at once one is this much slower than the best.
const HOPELESS: f64 = 1.3;
/// A pass whose core is at least this much quicker than its launch has no use for it.
const BRIEF_CORE: f64 = 8.0;

/// A way to run the passes of a program.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Patched {
    /// The steps of a pass.
    pub steps: u64,
    /// Its pipeline takes all those as one. Without it, patches cover the grid.
    pub core: Option<Fusion>,
    /// For all other cells.
    pub patching: Patching,
}

/// The passes of one depth.
struct Depth<'a> {
    passes: &'a Passes,
    costs: &'a PatchCosts<'a>,
    device: &'a Device,
    steps: u64,
}

/// Those for a run of `steps` steps that fit `device`.
pub(crate) fn candidates(passes: &Passes, steps: u64, device: &Device) -> Vec<Candidate<Patched>> {
    let (costs, mut found) = (&PatchCosts::new(passes, device), Vec::new());
    let quickest = |all: &[Candidate<Patched>]| {
        (all.iter().map(|own| own.time)).fold(Seconds(f64::INFINITY), Seconds::min)
    };
    // Two passes bring the arrays back.
    for steps in DEPTHS
        .map(|depth| depth as u64)
        .into_iter()
        .filter(|&depth| 2 * depth <= steps && depth <= passes.most_depth())
    {
        let depth = Depth {
            passes,
            costs,
            device,
            steps,
        };
        let mut own = depth.with_cores();
        if own.is_empty() || quickest(&own) * (steps as f64) < LAUNCH * BRIEF_CORE {
            let patches = depth.patches(None).into_iter();
            own.extend(patches.map(|patches| depth.candidate(None, patches)));
        }
        if quickest(&own) >= quickest(&found) * HOPELESS {
            break;
        }
        found.append(&mut own);
    }
    found
}

impl Depth<'_> {
    /// Each pipeline with the best patches, and the best pipeline with the others.
    fn with_cores(&self) -> Vec<Candidate<Patched>> {
        let Some(core) = self.passes.core(self.steps) else {
            return Vec::new();
        };
        let cores = core.with_rule(|rule| pipelines(rule, &[1], self.device));
        let cores = Vec::from_iter(cores.into_iter().flatten().map(|fused| Candidate {
            schedule: fused.fusion,
            time: fused.step,
            registers: fused.registers,
        }));
        let best = cores.first().map(|best| best.schedule);
        let tiles = best.and_then(|fusion| core.tiles(fusion.pipeline, fusion.planes));
        let mut patches = tiles.map_or(Vec::new(), |_| self.patches(tiles));
        patches.dedup_by_key(|patches| patches.time);
        let Some((&best, others)) = patches.split_first() else {
            return Vec::new();
        };
        let with_best = cores.iter().map(|&core| self.candidate(Some(core), best));
        let with_others = others
            .iter()
            .map(|&own| self.candidate(Some(cores[0]), own));
        with_best.chain(with_others).collect()
    }

    /// Those that fit, the quickest first.
    fn patches(&self, core: Option<Tiles>) -> Vec<Candidate<Patching>> {
        let timed = PATCHES.into_iter().filter_map(|(threads, kibibytes)| {
            let bytes = kibibytes << 10;
            self.timed(core, Patching { threads, bytes })
        });
        let mut timed = Vec::from_iter(timed);
        timed.sort_by(|a, b| a.time.0.total_cmp(&b.time.0));
        timed
    }

    fn timed(&self, core: Option<Tiles>, patching: Patching) -> Option<Candidate<Patching>> {
        let work = self.passes.work(self.steps, core, patching)?;
        Some(Candidate::new(patching, self.costs.time(&work, patching)?))
    }

    /// No launch is quicker than the host can queue it.
    fn candidate(
        &self,
        core: Option<Candidate<Fusion>>,
        patches: Candidate<Patching>,
    ) -> Candidate<Patched> {
        let launches = core.iter().map(|core| core.time).chain([patches.time]);
        let launches = launches.filter(|time| time.0 > 0.0);
        let pass: Seconds = launches.map(|time| time.max(LAUNCH)).sum();
        Candidate {
            schedule: Patched {
                steps: self.steps,
                core: core.map(|core| core.schedule),
                patching: patches.schedule,
            },
            time: pass / self.steps as f64,
            registers: core.map_or(0, |core| core.registers),
        }
    }
}

impl Patched {
    /// The model's time for a step, if it fits.
    pub(crate) fn time(self, passes: &Passes, device: &Device) -> Option<Seconds> {
        let depth = Depth {
            costs: &PatchCosts::new(passes, device),
            steps: self.steps,
            passes,
            device,
        };
        let (mut timed, mut tiles) = (None, None);
        if let Some(fusion) = self.core {
            let core = passes.core(self.steps)?;
            let fused = core.with_rule(|rule| predict_fused(rule, fusion.pipeline, device))??;
            timed = Some(Candidate::new(fusion, fused.step));
            tiles = Some(core.tiles(fusion.pipeline, fusion.planes)?);
        }
        Some(
            depth
                .candidate(timed, depth.timed(tiles, self.patching)?)
                .time,
        )
    }
}

impl fmt::Display for Patched {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.steps == 1 { "" } else { "s" };
        write!(f, "{} step{plural} per pass, ", self.steps)?;
        if let Some(Fusion { pipeline, planes }) = self.core {
            write!(f, "{}, {planes} planes; the rest in ", pipeline.shape())?;
        }
        let Patching { threads, bytes } = self.patching;
        write!(
            f,
            "patches of {threads} threads and up to {}",
            binary_size(bytes as f64)
        )
    }
}

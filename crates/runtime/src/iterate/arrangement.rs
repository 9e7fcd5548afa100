//! What a run finds out about its stages before it chooses a schedule, and the passes that follow.
//!
//! Running, tuning and analysing all start from [`Arrangement::of`], so they see the same job.

use std::ops::Range;
use std::sync::Arc;

use kernroof_units::text::binary_size;

use super::columns;
use super::job::Job;
use crate::chain::Chain;
use crate::choice::ColumnLaunch;
use crate::levels::{Levels, Passes};
use crate::{Arguments, Error, Obstacle, Place};

/// On a grid with fewer bytes that change, fused stages gain less than their bookkeeping costs.
const LEAST_GRID_BYTES: u64 = 2 << 20;
/// A run that moves fewer would notice the time that it takes to arrange its stages.
const LEAST_RUN_BYTES: u64 = 256 << 20;
/// On a GPU, a run of fewer steps or bytes would notice the time that it takes to get second arrays.
pub(crate) const LEAST_GPU_STEPS: u64 = 16;
const LEAST_GPU_RUN_BYTES: u64 = 4 << 30;
/// A launch takes as long as moving this many.
const LAUNCH_BYTES: u64 = 8 << 20;
/// For each access of a list, the bytes of the grid and of the run that hide its being run alone, and
/// its being sorted.
const BYTES_PER_TOUCH: [u64; 2] = [128, 64 << 10];
const GPU_BYTES_PER_TOUCH: [u64; 2] = [64, 1 << 20];

/// How the stages of a job could be fused.
pub(super) enum Arrangement {
    /// It is one kernel, which follows a rule or does not.
    Kernel,
    /// Its only part is such a kernel, with these arguments.
    OnlyPart(Arguments),
    Levels(Box<Levels>),
    /// Runs of stages within each step, around an obstacle.
    Within(Vec<Levels>, Obstacle),
    Chain(Box<Chain>),
    /// Runs of stages within each step that a GPU takes column by column. There is at least one.
    Columns(Arc<[ColumnLaunch]>),
    Apart(Unfused),
}

/// Stages that go over memory together.
#[derive(Clone, Debug, PartialEq)]
pub struct Pass {
    /// The numbers of their kernels.
    pub stages: Range<usize>,
    /// The steps that they take meanwhile.
    pub steps: u64,
    /// Why it does not have the whole step, or has a stage to itself.
    pub unfused: Option<Unfused>,
}

/// Each message says why stages run apart, and what to change if anything helps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Unfused {
    #[error("{}{}", .0.stage.map(|stage| format!("in stage {stage}, ")).unwrap_or_default(), .0.cause)]
    Obstacle(Obstacle),
    #[error(
        "a kernel alone is fused only if it reads nearby cells of earlier steps, and writes its own cell of another array that it swaps with them"
    )]
    NoRule,
    #[error(
        "the arrays that change have {}, and fusing pays from {}",
        binary_size(*.bytes as f64),
        binary_size(LEAST_GRID_BYTES as f64)
    )]
    SmallGrid { bytes: u64 },
    #[error(
        "the run is too short to repay fusing; take {least} steps or more at once, and between two callbacks"
    )]
    ShortRun { least: u64 },
    #[error("the model predicts no clear gain from any pass that fits; tune() measures them")]
    NoGain,
    #[error("stages that are ordered along an axis share a pass only within a step")]
    Ordered,
    #[error("tune() has found plain steps to be fastest")]
    Tuned,
    #[error("there is no memory for the second arrays of a pass, or the run is shorter than two")]
    NoRoom,
}

impl Arrangement {
    /// For a run of so many steps.
    ///
    /// # Safety
    /// The job's layouts describe live arrays at its place.
    pub unsafe fn of(job: Job, steps: u64) -> Result<Self, Error> {
        let alone = match job.parts {
            [] => return Ok(Self::Kernel),
            [only] if !job.counting().counts() => Self::OnlyPart(only.arguments(job.arguments)),
            // SAFETY: the caller's promise.
            _ => return unsafe { Self::of_stages(job, steps) },
        };
        // A kernel that follows no rule, as it writes over its oldest input, can still be a stage.
        if !job.rotation.is_empty()
            && too_little_work(job.arguments.place, changing_bytes(job), steps).is_none()
            && alone.job(job).with_rule(|_, _| Ok(()))?.is_none()
            // SAFETY: the caller's promise.
            && let fused @ (Self::Levels(_) | Self::Chain(_)) = unsafe { Self::of_stages(job, steps) }?
        {
            return Ok(fused);
        }
        Ok(alone)
    }

    /// # Safety
    /// As for [`Self::of`].
    unsafe fn of_stages(job: Job, steps: u64) -> Result<Self, Error> {
        if let Place::Gpu(gpu) = job.arguments.place {
            let launches = columns::launches(job, gpu)?;
            if !launches.is_empty() {
                return Ok(Self::Columns(launches));
            }
        }
        // SAFETY: the caller's promise.
        unsafe { Self::on_one_grid(job, steps) }
    }

    /// # Safety
    /// As for [`Self::of`].
    pub unsafe fn on_one_grid(job: Job, steps: u64) -> Result<Self, Error> {
        let mut grid = changing_bytes(job);
        if job.arguments.place != Place::Host {
            grid = grid.max(LAUNCH_BYTES * job.parts.len() as u64);
        }
        if let Some(unfused) = too_little_work(job.arguments.place, grid, steps) {
            return Ok(Self::Apart(unfused));
        }
        let run = grid.saturating_mul(steps);
        if job.arguments.place != Place::Host {
            let most_touches = (grid / GPU_BYTES_PER_TOUCH[0]).min(run / GPU_BYTES_PER_TOUCH[1]);
            // SAFETY: the caller's promise.
            return Ok(match unsafe { job.find_chain(most_touches) }? {
                Ok(chain) => Self::Chain(chain.into()),
                Err(obstacle) => Self::Apart(Unfused::Obstacle(obstacle)),
            });
        }
        let most_touches = (grid / BYTES_PER_TOUCH[0]).min(run / BYTES_PER_TOUCH[1]);
        // SAFETY: the caller's promise.
        Ok(match unsafe { job.find_passes(most_touches) }? {
            Passes::Whole(levels) => Self::Levels(levels),
            Passes::Within(all, obstacle) if all.is_empty() => {
                Self::Apart(Unfused::Obstacle(obstacle))
            }
            Passes::Within(all, obstacle) => Self::Within(all, obstacle),
        })
    }

    /// The job that runs in place of the one that it was made for.
    pub fn job<'a>(&'a self, mut given: Job<'a>) -> Job<'a> {
        match self {
            Self::Kernel | Self::Apart(_) => {}
            // The arrays of the first part keep their numbers.
            Self::OnlyPart(own) => {
                given = Job::new(given.parts[0].part.executable_for(own), own, given.rotation);
                given.leaves_scratch = false;
            }
            Self::Levels(levels) => given.levels = Some(levels),
            Self::Within(all, _) => given.within = all,
            Self::Chain(chain) => given.chain = Some(chain),
            Self::Columns(launches) => given.columns = launches,
        }
        given
    }

    /// Why there is no pass of whole steps to choose.
    pub fn unfused(&self) -> Option<Unfused> {
        match *self {
            Self::Within(_, obstacle) => Some(Unfused::Obstacle(obstacle)),
            Self::Apart(unfused) => Some(unfused),
            Self::Chain(ref chain) => chain.obstacle.map(Unfused::Obstacle),
            Self::Columns(_) => Some(Unfused::Ordered),
            _ => None,
        }
    }

    /// The passes of a step of so many `stages`, in order. The schedule that was chosen has `depth`
    /// steps in a pass, or is plain for a reason. Plain steps fuse the stages that are `within`.
    pub fn passes(
        &self,
        stages: usize,
        depth: Result<u64, Unfused>,
        within: &[Range<usize>],
    ) -> Vec<Pass> {
        let apart = |unfused| {
            let around = |stage: usize| {
                let fused = within.iter().find(|fused| fused.contains(&stage));
                fused.cloned().unwrap_or(stage..stage + 1)
            };
            let mut all = Vec::from_iter((0..stages).map(around));
            all.dedup();
            Vec::from_iter(all.into_iter().map(|stages| Pass {
                stages,
                steps: 1,
                unfused: Some(unfused),
            }))
        };
        match (self.unfused(), depth) {
            (Some(unfused), _) | (_, Err(unfused)) => apart(unfused),
            (_, Ok(steps)) => vec![Pass {
                stages: 0..stages,
                steps,
                unfused: None,
            }],
        }
    }
}

/// Those of the arrays that change.
fn changing_bytes(job: Job) -> u64 {
    let (kernel, layouts) = (job.executable.kernel(), &job.arguments.layouts);
    let bytes = |at: usize| {
        let span = layouts[at].span(kernel.arrays[at].element.size());
        span.end.abs_diff(span.start)
    };
    let changes =
        |&at: &usize| job.executable.written()[at] || job.rotation.arrays().any(|own| own == at);
    (0..layouts.len()).filter(changes).map(bytes).sum()
}

/// Why fusing could not pay in so many steps on a `grid` of so many bytes.
fn too_little_work(place: Place, grid: u64, steps: u64) -> Option<Unfused> {
    if grid < LEAST_GRID_BYTES {
        return Some(Unfused::SmallGrid { bytes: grid });
    }
    let least = match place {
        Place::Host => LEAST_RUN_BYTES.div_ceil(grid),
        Place::Gpu(_) => LEAST_GPU_RUN_BYTES.div_ceil(grid).max(LEAST_GPU_STEPS),
    };
    (steps < least).then_some(Unfused::ShortRun { least })
}

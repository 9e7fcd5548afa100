//! The work of a call, of each stage of a step, and of the stages that share a pass.

use kernroof_ir::{Footprint, Kernel, Placement};
use kernroof_results::run;
use kernroof_runtime::{Arguments, ArrangedRun, Executable, Omission, Pass, inspect};
use kernroof_units::Seconds;

use super::error::Error;
use crate::work::{Work, reads_what_it_writes, scattered_array};

/// A kernel with its own arguments.
pub(super) type KernelCall<'a> = (&'a Executable, Arguments);

/// What the sweeps of a call say about it.
pub(super) struct Counted {
    pub work: Work,
    /// The name of an array that is not contiguous along a sweep.
    pub scattered: Option<String>,
    pub reads_what_it_writes: bool,
}

/// The step of a program.
pub(super) struct Step {
    pub stages: Vec<CountedStage>,
    pub passes: Vec<CountedPass>,
    pub omissions: Vec<Omission>,
    /// That of one pass through all stages.
    pub floor: Work,
}

pub(super) struct CountedStage {
    pub name: String,
    pub writes: Vec<String>,
    pub work: Work,
    pub time: Seconds,
}

pub(super) struct CountedPass {
    pub pass: Pass,
    /// The operations of one step, and the bytes that all its steps share.
    pub work: Work,
}

impl Counted {
    /// # Safety
    /// The arrays can be read.
    pub unsafe fn of(call: &KernelCall) -> Result<Self, Error> {
        let (executable, arguments) = call;
        let kernel = executable.kernel();
        // SAFETY: the caller's promise.
        let listed = unsafe { inspect::scattered(executable, arguments) }?;
        with_sweeps(std::slice::from_ref(call), |sweeps| {
            // No layout takes the parts of a complex number apart.
            let scattered = (sweeps.iter().find_map(scattered_array))
                .filter(|array| !kernel.arrays[array.0].is_complex);
            Self {
                work: Work::of(sweeps).with_scattered(kernel, listed.iter().flatten()),
                scattered: scattered.map(|array| kernel.arrays[array.0].name.clone()),
                reads_what_it_writes: reads_what_it_writes(sweeps),
            }
        })
    }
}

impl Step {
    /// `counted` and `times` have an entry for each of the run's stages.
    pub fn of(
        run: &ArrangedRun,
        counted: &[Counted],
        times: &[Seconds],
        passes: &[Pass],
    ) -> Result<Self, Error> {
        let calls = run.calls();
        let together = |stages: std::ops::Range<usize>| {
            if let [only] = &counted[stages.clone()] {
                return Ok(only.work);
            }
            let lasting = run.lasting(&stages);
            with_sweeps(&calls[stages], |sweeps| {
                Work::of(sweeps).moving(Footprint::of_step(sweeps, &lasting))
            })
        };
        let pass = |pass: &Pass| {
            let work = together(pass.stages.clone())?;
            Ok(CountedPass {
                pass: pass.clone(),
                work,
            })
        };
        let stage = |at: usize| CountedStage {
            name: calls[at].0.kernel().name.clone(),
            writes: names(run.whole().0.kernel(), &run.written_by(at)),
            work: counted[at].work,
            time: times[at],
        };
        Ok(Self {
            stages: (0..calls.len()).map(stage).collect(),
            passes: passes.iter().map(pass).collect::<Result<_, Error>>()?,
            omissions: run.omissions.clone(),
            floor: together(0..calls.len())?,
        })
    }

    pub fn stage_results(&self) -> Vec<run::Stage> {
        let total: Seconds = self.stages.iter().map(|stage| stage.time).sum();
        let result = |stage: &CountedStage| run::Stage {
            name: stage.name.clone(),
            writes: stage.writes.clone(),
            cells: stage.work.cells,
            bytes: stage.work.bytes(),
            flops: stage.work.flops(),
            time_s: stage.time,
            share: stage.time / total,
        };
        self.stages.iter().map(result).collect()
    }

    pub fn omission_results(&self) -> Vec<run::Omission> {
        let result = |omission: &Omission| run::Omission {
            name: omission.name.clone(),
            stage: omission.stage,
            unwritten: omission.unwritten.clone(),
            reason: omission.cause.to_string(),
        };
        self.omissions.iter().map(result).collect()
    }

    pub fn pass_results(&self) -> Vec<run::Pass> {
        let result = |CountedPass { pass, .. }: &CountedPass| run::Pass {
            stages: pass.stages.clone().collect(),
            steps: pass.steps,
            reason: pass.unfused.map(|reason| reason.to_string()),
        };
        self.passes.iter().map(result).collect()
    }
}

/// The members of a struct share theirs.
fn names(kernel: &Kernel, arrays: &[usize]) -> Vec<String> {
    let mut names = Vec::from_iter(arrays.iter().map(|&at| kernel.arrays[at].name.clone()));
    names.dedup();
    names
}

/// Calls `then` with sweeps that touch the same elements as the `calls` do, and compute as much.
fn with_sweeps<T>(calls: &[KernelCall], then: impl FnOnce(&[Placement]) -> T) -> Result<T, Error> {
    let nests = (calls.iter()).map(|(executable, arguments)| inspect::nests(executable, arguments));
    let (nests, mut sweeps) = (nests.collect::<Result<Vec<_>, _>>()?, Vec::new());
    for ((executable, own), nests) in calls.iter().zip(&nests) {
        for nest in nests {
            sweeps.push(Placement::new(
                executable.kernel(),
                nest,
                &own.layouts,
                &own.scalars,
            )?);
        }
    }
    Ok(then(&sweeps))
}

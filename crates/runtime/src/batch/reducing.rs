//! The problems of a batch that reduces. Each takes its terms in the order of a call of its own.
//!
//! On a GPU, small problems have the code of such a call, side by side in one launch. All others run in turn.

use std::sync::Arc;

use kernroof_codegen::{Problems, Shell};
use kernroof_ir::Layout;
use kernroof_schedule::GpuSweep;

use super::Single;
use crate::backends::Backends;
use crate::plan::PlannedStage;
use crate::stage::StageCall;
use crate::sweep::{Description, PlannedSweep};
use crate::{Arguments, Error, Gpu, Place, Target, gpu};

/// Such a batch, planned.
pub(crate) struct Reducing {
    pub single: Arc<Single>,
    /// That of all problems, unless they run in turn.
    launch: Option<gpu::Launch>,
    pub description: Description,
}

impl Reducing {
    /// The stages of these `calls`. The first does the work of all.
    pub fn stages(
        backends: Backends,
        single: &Arc<Single>,
        calls: Vec<StageCall>,
    ) -> Result<Vec<PlannedStage>, Error> {
        let nothing = |_| PlannedStage::Direct(PlannedSweep::Nothing);
        if single.count(calls[0].arguments) == 0 {
            return Ok(calls.iter().map(nothing).collect());
        }
        // No problem may touch what another writes.
        for call in &calls {
            call.with_shell(Target::Cpu, |_, _| Ok(()))?;
        }
        let all = PlannedStage::Reducing(Self::new(backends, single, calls[0])?.into());
        Ok([all]
            .into_iter()
            .chain(calls[1..].iter().map(nothing))
            .collect())
    }

    fn new(backends: Backends, single: &Arc<Single>, call: StageCall) -> Result<Self, Error> {
        let place = call.arguments.place;
        let (executable, own) = single.typical(call.arguments);
        let Description { threads, schedule } = executable.describe(&own)?;
        let launch = match (place, problems(call)) {
            (Place::Gpu(gpu), Some(problems)) => {
                side_by_side(backends, single, call, &problems, gpu)?
            }
            _ => None,
        };
        let order = launch.as_ref().map_or("in turn", |_| "side by side");
        Ok(Self {
            single: single.clone(),
            launch,
            description: Description {
                threads: threads.max(single.threads(call.arguments, threads)),
                schedule: format!("{schedule}, for the problems {order}"),
            },
        })
    }

    /// Whether each problem is a call of its own.
    pub fn is_in_turn(&self) -> bool {
        self.launch.is_none()
    }

    /// # Safety
    /// As for [`crate::Executable::run_plan`].
    pub unsafe fn run(&self, call: StageCall) -> Result<(), Error> {
        if let (Some(launch), Place::Gpu(gpu)) = (&self.launch, call.arguments.place) {
            let _context = gpu.context.enter()?;
            // SAFETY: the caller's promise, and the arrays' addresses are those of the first problem.
            return unsafe { launch.run(call.arguments, gpu) };
        }
        // SAFETY: the caller's promise.
        unsafe { self.single.run_in_turn(call) }
    }
}

/// Those of the call, if they lie evenly apart, and one launch has room for them.
fn problems(call: StageCall) -> Option<Problems> {
    let flat = call.arguments.with_one_batch_axis(call.kernel);
    let layouts = match &flat {
        Some(flat) => &flat.layouts,
        None => (call.kernel.batch_axes() == 1).then_some(&call.arguments.layouts)?,
    };
    let mut arrays = call.kernel.arrays.iter().zip(layouts);
    let is_aligned = arrays.all(|(array, layout)| layout.is_aligned(array.element.size()));
    let count = u16::try_from(layouts[0].shape[0]).ok()?;
    let is_sweep = !call.nest.body.is_indirect() && !call.nest.body.reduces_along_axes();
    (is_aligned && count > 0 && is_sweep).then(|| Problems {
        count,
        steps: layouts.iter().map(|layout| layout.strides[0]).collect(),
    })
}

/// `None` unless a call of one problem would have a thread for each cell.
fn side_by_side(
    backends: Backends,
    single: &Single,
    call: StageCall,
    problems: &Problems,
    gpu: Gpu,
) -> Result<Option<gpu::Launch>, Error> {
    let axes = call.kernel.batch_axes();
    let of_first = |layout: &Layout| Layout {
        address: layout.address,
        shape: layout.shape[axes..].to_vec(),
        strides: layout.strides[axes..].to_vec(),
    };
    let arguments = &Arguments {
        layouts: call.arguments.layouts.iter().map(of_first).collect(),
        ..call.arguments.clone()
    };
    let [(nest, borders)] = Vec::from_iter(single.loading.nests())[..] else {
        return Ok(None);
    };
    let first = StageCall {
        kernel: &single.loading.kernel,
        nest,
        borders,
        arguments,
    };
    first.with_shell(Target::Gpu, |Shell { sweep, borders }, _| {
        if !(GpuSweep { sweep }).is_small() || sweep.placement().cells() == 0 {
            return Ok(None);
        }
        let (sweep, _context) = (&sweep.first_of(problems), gpu.context.enter()?);
        let cells = [sweep.counts().iter().map(|&count| 0..count).collect()];
        (backends
            .gpu
            .compile_shell(Shell { sweep, borders }, &cells, gpu.device))
        .map(Some)
    })
}

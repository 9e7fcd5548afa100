//! Finds the runs of stages that a GPU takes column by column in one launch, and compiles them.

use std::ops::Range;
use std::sync::Arc;

use kernroof_codegen::Sweep;
use kernroof_codegen::gpu::ColumnPass;
use kernroof_ir::{ArrayId, Footprint, Layout, Meaning, Nest, Program};

use super::job::Job;
use crate::choice::ColumnLaunch;
use crate::stage::StageCall;
use crate::{Arguments, Error, Executable, Gpu, Target};

/// More would take long to compile.
const MOST_STAGES: usize = 12;
/// A few spilled registers cost less than a second trip through memory does.
const HARMLESS_SPILL_BYTES: u32 = 128;

/// Those of a job whose steps have been checked, in order.
pub(super) fn launches(job: Job, gpu: Gpu) -> Result<Arc<[ColumnLaunch]>, Error> {
    let (calls, mut key) = (job.calls(job.arguments), job.executable.key(job.arguments));
    key.extend((calls.iter()).map(|(kernel, _)| std::ptr::from_ref(*kernel).addr() as i64));
    key.extend(job.temporaries.iter().map(|array| array.0 as i64));
    key.extend(job.series.iter().map(|own| -1 - own.scalar.0 as i64));
    let make = || find(job, &calls, gpu).map(Arc::from);
    (job.executable.column_launches).get_or_make((key, job.rotation.clone()), make)
}

fn find(
    job: Job,
    calls: &[(&Executable, Arguments)],
    gpu: Gpu,
) -> Result<Vec<ColumnLaunch>, Error> {
    let (mut found, program) = (Vec::new(), job.counting());
    if !has_plain_arrays(job) {
        return Ok(found);
    }
    let nests =
        Vec::from_iter((0..calls.len()).map(|at| steady_nest(job, &program, at, &calls[at])));
    let check = |nest| {
        let call = StageCall {
            kernel: job.executable.kernel(),
            nest,
            borders: &[],
            arguments: job.arguments,
        };
        call.checked(Target::Gpu).ok()
    };
    let checked = Vec::from_iter(nests.iter().map(|nest| check(nest.as_ref()?)));
    let mut start = 0;
    while start < checked.len() {
        let sweeps = (checked[start..].iter().take(MOST_STAGES)).map_while(|own| {
            let (placement, dependences) = own.as_ref()?;
            (placement.cells() > 0).then(|| Sweep::new(placement, dependences))
        });
        let launch = longest(job, start, &Vec::from_iter(sweeps), gpu)?;
        start = launch.as_ref().map_or(start + 1, |own| own.parts.end);
        found.extend(launch);
    }
    Ok(found)
}

/// That of the most `sweeps` from the first on, which is the part of the number `start`.
fn longest(
    job: Job,
    start: usize,
    sweeps: &[Sweep],
    gpu: Gpu,
) -> Result<Option<ColumnLaunch>, Error> {
    for count in (2..=sweeps.len()).rev() {
        let parts = start..start + count;
        let Some(pass) = ColumnPass::new(&sweeps[..count], &unread(job, &parts)) else {
            continue;
        };
        let _context = gpu.context.enter()?;
        let launch = (job.executable.gpu).load(&sweeps[0], pass.generate(), gpu.device)?;
        // Older GPUs have less shared memory.
        if launch.spilled_bytes <= HARMLESS_SPILL_BYTES
            && let Ok(launch) = launch.share(pass.shared_bytes() as u32, gpu.device)
        {
            let traffic = traffic(job, &sweeps[..count], &parts);
            return Ok(Some(ColumnLaunch {
                parts,
                launch,
                traffic,
            }));
        }
    }
    Ok(None)
}

/// See [`ColumnLaunch::traffic`].
fn traffic(job: Job, sweeps: &[Sweep], parts: &Range<usize>) -> f64 {
    let placements = Vec::from_iter(sweeps.iter().map(|own| own.placement().clone()));
    let bytes = |footprint: Footprint| (footprint.loaded + footprint.stored) as f64;
    let alone: f64 = placements.iter().map(|own| bytes(own.footprint())).sum();
    bytes(Footprint::of_step(&placements, &lasting(job, parts))) / alone
}

/// The arrays whose new values a pass through these `parts` must leave in memory.
pub(super) fn lasting<'a>(job: Job<'a>, parts: &Range<usize>) -> Vec<&'a Layout> {
    let (unread, all) = (
        unread(job, parts),
        (0..).map(ArrayId).zip(&job.arguments.layouts),
    );
    Vec::from_iter(all.filter_map(|(array, layout)| (!unread.contains(&array)).then_some(layout)))
}

/// Whether each array that changes has memory of its own, and lies as those with which it takes turns do.
fn has_plain_arrays(job: Job) -> bool {
    let (layouts, written) = (&job.arguments.layouts, job.executable.written());
    let changes = |at: usize| written[at] || job.rotation.arrays().any(|own| own == at);
    let overlap = |a: usize, b: usize| {
        let [own, other] = [a, b].map(|at| job.addresses(ArrayId(at)));
        a != b && own.start < other.end && other.start < own.end
    };
    let fields = || (0..layouts.len()).filter(|&at| !layouts[at].shape.is_empty());
    let lie_alike = |pair: &[ArrayId]| {
        let (a, b) = (&layouts[pair[0].0], &layouts[pair[1].0]);
        a.shape == b.shape && a.strides == b.strides && a.address % 8 == b.address % 8
    };
    !fields().any(|a| changes(a) && fields().any(|b| overlap(a, b)))
        && (job.rotation.cycles().iter()).all(|cycle| cycle.windows(2).all(lie_alike))
}

/// That of a part on the program's arguments, if it is the same sweep in every step, and waits for no result.
fn steady_nest(
    job: Job,
    program: &Program,
    part: usize,
    (executable, own): &(&Executable, Arguments),
) -> Option<Nest> {
    let (linked, mut calls) = (&job.parts[part], executable.stage_calls(own));
    let (Some(call), None) = (calls.next(), calls.next()) else {
        return None;
    };
    let mut meanings = (linked.scalars.iter()).map(|own| program.kernel.scalars[own.0].meaning);
    let is_steady = call.borders.is_empty()
        && !call.nest.body.reduces_along_axes()
        && !linked.has_changing_divisor(program)
        && !meanings.any(|meaning| matches!(meaning, Meaning::Reduced(_)))
        && !(executable.index_scalars.iter()).any(|own| program.varies(linked.scalars[own.0]));
    is_steady.then(|| call.nest.renumbered(&linked.arrays, &linked.scalars))
}

/// The temporaries that no later part uses.
fn unread(job: Job, parts: &Range<usize>) -> Vec<ArrayId> {
    let is_used = |array: &ArrayId| {
        job.parts[parts.end..]
            .iter()
            .any(|own| own.arrays.contains(array))
            || job.rotation.arrays().any(|own| own == array.0)
    };
    Vec::from_iter(
        job.temporaries
            .iter()
            .copied()
            .filter(|array| !is_used(array)),
    )
}

//! Probing a GPU.

mod bench;
mod ceilings;
mod costs;
mod details;
mod kernels;
mod tensor;

use kernroof_cuda::Context;
use kernroof_machine::{Details, GpuDetails, Machine};
use kernroof_timing::OtherProfiler;

use self::bench::{Bench, Gpu};
pub use self::details::{Extra, stated};
use crate::error::Result;
use crate::store::Reuse;
use crate::survey::Observer;

/// The GPU that `context` belongs to. Work that is queued in it is waited for.
pub fn probe_gpu(context: Context, other_profiler: OtherProfiler, reuse: Reuse) -> Result<Machine> {
    let gpu = Gpu::enter(context, other_profiler)?;
    context.synchronize()?;
    let overhead = gpu.overhead()?;
    (gpu.store()?).ceilings(reuse, overhead, || Bench::new(&gpu)?.ceilings(overhead))
}

/// The whole description of the GPU that `context` belongs to.
///
/// With `cached`, an earlier survey will do. Otherwise every figure is measured now.
pub fn survey_gpu(
    context: Context,
    other_profiler: OtherProfiler,
    cached: bool,
    observer: Observer,
) -> Result<Machine> {
    let gpu = Gpu::enter(context, other_profiler)?;
    context.synchronize()?;
    (gpu.store()?).survey(cached, || Bench::new(&gpu)?.survey(observer))
}

/// Enough of a GPU to predict a kernel with these slow `operations`: an earlier survey if there is
/// one, and else its ceilings with a brief measurement of the rest.
pub fn survey_gpu_briefly(
    context: Context,
    other_profiler: OtherProfiler,
    operations: &[&str],
) -> Result<Machine> {
    let gpu = Gpu::enter(context, other_profiler)?;
    let store = gpu.store()?;
    if let Some(whole) = store.earlier(|details| details.gpu.iter().any(|gpu| gpu.costs.is_some()))
    {
        return Ok(whole);
    }
    let store = store.partial(&format!("brief {operations:?}"));
    store.survey(true, || {
        let ceilings = probe_gpu(context, other_profiler, Reuse::Any)?;
        let details = Some(Bench::new(&gpu)?.survey_briefly(&ceilings, operations)?);
        Ok(Machine {
            details,
            ..ceilings
        })
    })
}

/// The ceilings of a GPU, with those of `extras` that can be had. Each is measured once.
pub fn probe_gpu_with(
    context: Context,
    other_profiler: OtherProfiler,
    extras: &[Extra],
) -> Result<Machine> {
    let gpu = Gpu::enter(context, other_profiler)?;
    let ceilings = probe_gpu(context, other_profiler, Reuse::Any)?;
    let store = gpu.store()?;
    let with = |gpu: Option<GpuDetails>| Machine {
        details: gpu.is_some().then(|| Details {
            gpu,
            ..Details::default()
        }),
        ..ceilings.clone()
    };
    let gpu_of = |machine: Machine| machine.details?.gpu;
    let is_of_use = |gpu: &GpuDetails| extras.iter().any(|extra| extra.is_in(gpu));
    let whole = store.earlier(|details| details.gpu.iter().any(is_of_use));
    let mut found = whole.and_then(gpu_of);
    for &extra in extras {
        if found.iter().any(|all| extra.is_in(all)) {
            continue;
        }
        let measure = || Ok(with(Some(Bench::new(&gpu)?.survey_extra(extra)?)));
        let part = store.partial(&format!("{extra:?}")).survey(true, measure);
        match (&mut found, part.ok().and_then(gpu_of)) {
            (Some(all), Some(part)) => {
                all.host_link = all.host_link.or(part.host_link);
                all.tensor_cores.extend(part.tensor_cores);
            }
            (None, part) => found = part,
            (Some(_), None) => {}
        }
    }
    if found.is_none() {
        found = Some(stated(
            gpu.device.compute_capability()?,
            &gpu.device.properties()?,
        ));
    }
    Ok(with(found))
}

#[cfg(test)]
mod tests {
    use kernroof_toolchain::compile_cuda;

    use super::*;

    #[test]
    #[ignore = "needs NVRTC"]
    fn the_kernels_compile_without_spills_for_old_and_new_gpus_needing_nvrtc() {
        let division = costs::operation_source("divide", "(y + 1) / (x + 2)");
        let sources = [kernels::SOURCE, details::SOURCE, costs::SOURCE, &division];
        for (source, capability) in sources
            .map(|source| [(source, (7, 5)), (source, (9, 0))])
            .concat()
        {
            assert_eq!(
                compile_cuda(source, capability).unwrap().spilled_bytes,
                Some(0)
            );
        }
    }
}

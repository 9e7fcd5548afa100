//! Which calls share the winner of a tuning.

use std::sync::atomic::Ordering::Relaxed;

use kernroof_codegen::{Sweep, gpu};
use kernroof_ir::Rotation;
use kernroof_schedule::{Candidate, CpuSweep, GpuSweep, Space, Variant, Winners};
use kernroof_toolchain::{Key, host_identity};

use crate::{Arguments, Error, Executable, Place, cpu};

impl Executable {
    /// The variants of a sweep that calls with these arguments try on the CPU.
    pub(crate) fn cpu_variants(&self, sweep: &Sweep, arguments: &Arguments) -> Vec<Variant> {
        let threads = cpu::threads_for(sweep, self.options.threads);
        let space = CpuSweep { sweep, threads };
        space.variants(self.winner(&space, arguments, &Rotation::default()))
    }

    /// The schedule that frequent calls with these arguments get on a GPU.
    pub(crate) fn gpu_schedule(&self, sweep: &Sweep, arguments: &Arguments) -> gpu::Schedule {
        let space = GpuSweep { sweep };
        space.best(self.winner(&space, arguments, &Rotation::default()))
    }

    /// What tuning has found fastest in `space`, in any process.
    pub(crate) fn winner<S: Space>(
        &self,
        space: &S,
        arguments: &Arguments,
        rotation: &Rotation,
    ) -> Option<Candidate<S::Schedule>> {
        (self.winners).recall(space, || self.tuning_key(arguments, rotation).ok())
    }

    /// How often it has been tuned. A plan that is kept elsewhere is out of date once this rises.
    #[doc(hidden)]
    pub fn tunings(&self) -> u64 {
        self.tunings.load(Relaxed)
    }

    /// Makes the next calls look for their winners again.
    pub(crate) fn forget_choices(&self) {
        self.plans.clear();
        self.choices.clear();
        self.tunings.fetch_add(1, Relaxed);
    }

    /// A copy whose sweeps run by `schedule` wherever they can.
    #[doc(hidden)]
    pub fn held_to(&self, schedule: &impl serde::Serialize) -> Self {
        let mut copy = Self::new(self.kernel().clone(), self.options);
        (copy.borders, copy.winners) = (self.borders.clone(), Winners::only(schedule));
        copy
    }

    /// It leaves out alignment, which changes from one process to the next.
    pub(crate) fn tuning_key(
        &self,
        arguments: &Arguments,
        rotation: &Rotation,
    ) -> Result<Key, Error> {
        let (kernel, borders) = (self.kernel(), &self.borders);
        let device = match arguments.place {
            Place::Host => {
                let threads = cpu::most_threads(self.options.threads);
                format!("{:?} {threads}", host_identity())
            }
            Place::Gpu(gpu) => gpu.device.name()?,
        };
        let layouts = arguments.layouts.iter();
        let layouts = Vec::from_iter(layouts.map(|layout| (&layout.shape, &layout.strides)));
        let bounds = kernel.index_scalars().into_iter();
        let bounds = Vec::from_iter(bounds.map(|scalar| arguments.scalars[scalar.0]));
        let mut cycles = rotation.cycles().to_vec();
        cycles.sort();
        Ok(Key::new(concat!("tuning ", env!("CARGO_PKG_VERSION")))
            .with(format!("{:?} {:?}", kernel.arrays, kernel.nests))
            .with(format!("{layouts:?} {bounds:?} {cycles:?} {borders:?}"))
            .with(device))
    }
}

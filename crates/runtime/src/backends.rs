//! What planning a stage needs of its kernel: the code so far, and the winners of tunings.

use kernroof_codegen::{Sweep, gpu::Schedule};
use kernroof_ir::{Program, Rotation};
use kernroof_schedule::{Candidate, CpuSweep, GpuSweep, Space, Variant, Winners};
use kernroof_toolchain::Key;

use crate::{Arguments, Error, Place, Target, cpu, gpu};

/// Restrictions on how a kernel runs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Refuses arrays on any other kind of device.
    pub target: Option<Target>,
    /// The most threads to use on a CPU, in place of [`crate::threads::available`].
    pub threads: Option<usize>,
    /// Checks an index list only when its address is new, and lets a GPU run cells that meet.
    pub trusts_lists: bool,
}

/// One kernel's code for each device, its tunings, and the restrictions on it.
#[derive(Clone, Copy)]
pub(crate) struct Backends<'a> {
    pub program: &'a Program,
    pub winners: &'a Winners,
    pub cpu: &'a cpu::Backend,
    pub gpu: &'a gpu::Backend,
    pub options: Options,
}

impl Backends<'_> {
    /// The variants of a sweep that calls with these arguments try on the CPU.
    pub fn cpu_variants(&self, sweep: &Sweep, arguments: &Arguments) -> Vec<Variant> {
        let threads = cpu::threads_for(sweep, self.options.threads);
        let space = CpuSweep { sweep, threads };
        space.variants(self.winner(&space, arguments, &Rotation::default()))
    }

    /// The schedule that frequent calls with these arguments get on a GPU.
    pub fn gpu_schedule(&self, sweep: &Sweep, arguments: &Arguments) -> Schedule {
        let space = GpuSweep { sweep };
        space.best(self.winner(&space, arguments, &Rotation::default()))
    }

    /// What tuning has found fastest in `space`, in any process.
    pub fn winner<S: Space>(
        &self,
        space: &S,
        arguments: &Arguments,
        rotation: &Rotation,
    ) -> Option<Candidate<S::Schedule>> {
        (self.winners).recall(space, || self.tuning_key(arguments, rotation).ok())
    }

    /// It leaves out alignment, which changes from one process to the next.
    pub fn tuning_key(&self, arguments: &Arguments, rotation: &Rotation) -> Result<Key, Error> {
        let (kernel, stages) = (&self.program.kernel, &self.program.stages);
        let device = match arguments.place {
            Place::Host => {
                let threads = cpu::most_threads(self.options.threads);
                format!("{:?} {threads}", kernroof_host::identity())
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
            .with(format!("{layouts:?} {bounds:?} {cycles:?} {stages:?}"))
            .with(device))
    }
}

//! A sweep through fixed borders, planned for the device that its arrays are on.

use kernroof_ir::Rotation;
use kernroof_schedule::GpuSweep;

use crate::backends::Backends;
use crate::stage::StageCall;
use crate::{Error, Place, cpu, gpu};

/// How a call runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    /// The CPU threads that do the work; 1 for a GPU.
    pub threads: usize,
    /// The schedule, in words.
    pub schedule: String,
}

pub(crate) enum PlannedSweep {
    Nothing,
    Cpu(cpu::Stage),
    Gpu(Box<gpu::Stage>),
}

impl PlannedSweep {
    pub fn new(backends: Backends, call: StageCall) -> Result<Self, Error> {
        let place = call.arguments.place;
        call.with_sweep(place.target(), |sweep| {
            Ok(match place {
                _ if sweep.placement().cells() == 0 => Self::Nothing,
                Place::Host => {
                    let variants = backends.cpu_variants(sweep, call.arguments);
                    Self::Cpu(cpu::Stage::new(backends.cpu, sweep, variants)?)
                }
                Place::Gpu(_) => {
                    let space = GpuSweep { sweep };
                    let winner = backends.winner(&space, call.arguments, &Rotation::default());
                    Self::Gpu(gpu::Stage::new(backends.gpu, &space, winner).into())
                }
            })
        })
    }

    /// # Safety
    /// As for [`crate::Executable::run_plan`].
    #[inline]
    pub unsafe fn run(&self, backends: Backends, call: StageCall) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe {
            match (self, call.arguments.place) {
                (Self::Cpu(sweep), _) => sweep.run(backends.cpu, call),
                (Self::Gpu(sweep), Place::Gpu(gpu)) => sweep.run(backends.gpu, call, gpu),
                _ => Ok(()),
            }
        }
    }

    pub fn is_settled(&self) -> bool {
        match self {
            Self::Nothing => true,
            Self::Cpu(sweep) => sweep.is_settled(),
            Self::Gpu(sweep) => sweep.is_settled(),
        }
    }

    pub fn threads(&self) -> usize {
        match self {
            Self::Cpu(sweep) => sweep.threads(),
            _ => 1,
        }
    }

    pub fn describe(&self) -> Description {
        let schedule = match self {
            Self::Nothing => "no cells".to_owned(),
            Self::Cpu(sweep) => sweep.schedule().to_string(),
            Self::Gpu(sweep) => sweep.schedule().to_string(),
        };
        let threads = self.threads();
        Description { threads, schedule }
    }
}

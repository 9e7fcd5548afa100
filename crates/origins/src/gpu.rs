//! What an estimate has to know of the GPU.

use kernroof_cuda::{Device, Shape};
use kernroof_units::Bytes;

/// Data are still in L2 after the first share of its capacity has passed through it, and gone after the
/// second. Its two halves each keep a copy of what they read, and it does not always drop the oldest.
const SURVIVING: [f64; 2] = [0.25, 1.25];

#[derive(Clone, Copy)]
pub(crate) struct Gpu {
    pub l2: Bytes,
    pub multiprocessors: f64,
    pub threads_per_multiprocessor: f64,
}

impl Gpu {
    /// That of this thread's context. It takes milliseconds.
    pub fn current() -> Option<Self> {
        let properties = Device::current().and_then(Device::properties).ok()?;
        Some(Self {
            l2: Bytes(properties.l2_bytes as f64),
            multiprocessors: properties.multiprocessors.into(),
            threads_per_multiprocessor: properties.threads_per_multiprocessor.into(),
        })
    }

    /// The share of some data that L2 still has once `distance` has passed through it.
    pub fn surviving(self, distance: Bytes) -> f64 {
        let [all, none] = SURVIVING;
        ((none - distance / self.l2) / (none - all)).clamp(0.0, 1.0)
    }

    /// The share of a launch's threads that can run at once.
    pub fn resident(self, shape: Shape) -> f64 {
        (self.multiprocessors * self.threads_per_multiprocessor / shape.threads()).min(1.0)
    }
}

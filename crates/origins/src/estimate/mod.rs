//! The work of each kernel of an operator, from its shapes and types. Runs nothing.
//!
//! The operator says what has to be done, and the kernels' names who does which part. Where either is
//! not known, a kernel has no estimate: none is better than a wrong one.

mod accesses;
mod call;
mod products;
mod rereads;
mod streams;
#[cfg(test)]
pub(crate) mod tests;

pub(crate) use accesses::Accesses;
pub(crate) use call::{Call, Kernel};

use crate::gpu::Gpu;
use crate::source::Estimate;

/// A call's work, shared among its kernels.
#[derive(Clone, Default)]
pub(crate) struct Shares {
    pub estimates: Vec<Option<Estimate>>,
    /// Whether each kernel works on what the one before it did.
    pub continues: Vec<bool>,
    /// Whether they touch all of the call's tensors, and not only chosen parts.
    pub is_whole: bool,
}

impl Call<'_> {
    /// They know nothing of what earlier kernels left in L2.
    pub fn shares(&self, gpu: Option<Gpu>) -> Shares {
        let known = match products::parts(self) {
            Some(parts) => products::share(self, &parts),
            None => streams::estimates(self),
        };
        let mut estimates = known.unwrap_or_else(|| vec![None; self.kernels.len()]);
        for (estimate, kernel) in estimates.iter_mut().zip(&self.kernels) {
            if let Some((estimate, gpu)) = estimate.as_mut().zip(gpu) {
                estimate.read_again = rereads::of(self, kernel, estimate, gpu).unwrap_or_default();
            }
        }
        // Launches of one kernel each take another part.
        let continues = |(at, kernel): (usize, &Kernel)| {
            let is_new = |earlier: &Kernel| earlier.symbol != kernel.symbol;
            self.kernels[..at].iter().all(is_new) && !products::rearranges_an_operand(kernel)
        };
        Shares {
            estimates,
            continues: self.kernels.iter().enumerate().map(continues).collect(),
            is_whole: !streams::is_indexed(self.name()),
        }
    }

    /// Whether a compiler, or else an optimiser's fused step, could merge it with its neighbours.
    pub fn is_fusible(&self, is_in_optimizer: bool) -> bool {
        let name = self.name();
        let is_fused = name.starts_with("_fused_") && streams::is_on_lists(self);
        !is_fused
            && (is_in_optimizer || !streams::is_on_lists(self))
            && !streams::is_indexed(name)
            && products::parts(self).is_none()
            && streams::estimates(self).is_some()
    }
}

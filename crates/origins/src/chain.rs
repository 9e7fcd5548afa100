//! The traffic that a run of elementwise operators and reductions would have as one kernel.
//!
//! That kernel reads each tensor from outside once, and writes each that it changes once. A result
//! that a later operator of the run reads is taken for a temporary, which is never stored. A run ends
//! at any other kernel, and where a loop comes round.

use kernroof_cuda::OriginId;
use kernroof_units::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::estimate::Accesses;
use crate::source::Fusion;

#[derive(Default)]
pub(crate) struct Chain {
    is_optimizer: bool,
    calls: FxHashSet<OriginId>,
    /// The tensors from outside that were read, and those that were changed.
    read: FxHashSet<(usize, i64, i64)>,
    changed: FxHashSet<(usize, i64, i64)>,
    /// The storages of results, with the bytes that are stored unless they are read.
    results: FxHashMap<usize, Bytes>,
}

impl Chain {
    /// `is_optimizer` is `None` for a call that cannot be fused.
    pub fn extend(
        &mut self,
        call: OriginId,
        accesses: &Accesses,
        is_optimizer: Option<bool>,
    ) -> Option<Fusion> {
        if is_optimizer != Some(self.is_optimizer) || self.calls.contains(&call) {
            self.calls.clear();
            self.read.clear();
            self.changed.clear();
            self.results.clear();
        }
        self.is_optimizer = is_optimizer?;
        self.calls.insert(call);

        let mut bytes = Bytes(0.0);
        for tensor in &accesses.read {
            if let Some(stored) = self.results.get_mut(&tensor.address.storage) {
                bytes = bytes - std::mem::take(stored);
            } else if self.read.insert(tensor.identity()) {
                bytes = bytes + tensor.bytes();
            }
        }
        for tensor in &accesses.written {
            let storage = tensor.address.storage;
            if accesses.is_in_place && !self.results.contains_key(&storage) {
                if self.changed.insert(tensor.identity()) {
                    bytes = bytes + tensor.bytes();
                }
            } else {
                self.results.insert(storage, tensor.bytes());
                bytes = bytes + tensor.bytes();
            }
        }
        Some(Fusion {
            bytes,
            launches: f64::from(self.calls.len() == 1),
            is_optimizer: self.is_optimizer,
        })
    }
}

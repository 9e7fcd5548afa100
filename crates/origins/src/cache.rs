//! What L2 holds from one kernel to the next.
//!
//! Time is told by the bytes that have passed through it. A kernel finds a share of each tensor that an
//! earlier one touched, by the distance between the middles of the two. What it brings in pushes out
//! earlier results, so it pays for its own only as far as it finds as many there as it leaves.

use kernroof_units::Bytes;
use rustc_hash::FxHashMap;

use crate::estimate::{Accesses, Shares};
use crate::gpu::Gpu;
use crate::operator::Tensor;
use crate::source::Estimate;

/// The share of L2 that results can fill before they are written to memory.
const MOST_DIRTY: f64 = 0.5;
/// At so many storages, those that have left L2 are forgotten.
const MOST_STORAGES: usize = 1 << 12;
/// A kernel that moves less than this share of the one before it does not take its place.
const MINOR: f64 = 0.25;

#[derive(Clone, Default)]
pub(crate) struct Cache {
    clock: Bytes,
    /// The results that memory has not got yet.
    dirty: Bytes,
    /// By storage.
    touches: FxHashMap<usize, Touch>,
}

/// A part of a storage, and when it was read or written.
#[derive(Clone, Copy)]
struct Touch {
    start: Bytes,
    end: Bytes,
    time: Bytes,
}

impl Touch {
    fn of(tensor: &Tensor, time: Bytes) -> Self {
        let start = Bytes(tensor.address.offset as f64 * f64::from(tensor.dtype.size));
        let end = start + tensor.bytes();
        Self { start, end, time }
    }

    /// What a `later` one finds of it.
    fn left_for(self, later: Self, gpu: Gpu) -> Bytes {
        let common = self.end.min(later.end) - self.start.max(later.start);
        common.max(Bytes(0.0)) * gpu.surviving(later.time - self.time)
    }
}

impl Cache {
    /// After a kernel of which nothing is known.
    pub fn forget_tensors(&mut self) {
        self.touches.clear();
    }

    /// Tells each kernel of a call what L2 spares it.
    pub fn run(&mut self, gpu: Gpu, accesses: &Accesses, shares: &mut Shares) {
        let (start, mut previous) = (self.clock, None::<Touch>);
        for (estimate, &continues) in shares.estimates.iter_mut().zip(&shares.continues) {
            let Some(estimate) = estimate else { continue };
            let footprint = footprint(estimate, accesses);
            let reading = Touch {
                start: Bytes(0.0),
                end: estimate.read,
                time: self.clock + footprint / 2.0,
            };
            let earlier = previous.filter(|_| continues);
            let inherited = earlier.map(|earlier| earlier.left_for(reading, gpu));
            let found = self.found(gpu, accesses, reading.time);
            estimate.read_cached = found.max(inherited.unwrap_or_default()).min(estimate.read);
            estimate.written_cached = self.write(gpu, estimate, accesses);
            self.clock = self.clock + footprint;
            if previous.is_none_or(|previous| reading.end >= previous.end * MINOR) {
                previous = Some(reading);
            }
        }
        if previous.is_none() {
            self.pass_over(accesses);
        } else if shares.is_whole {
            self.remember(gpu, accesses, (start + self.clock) / 2.0);
        }
    }

    /// For a copy, which has no kernel.
    pub fn copy(&mut self, gpu: Gpu, accesses: &Accesses) {
        let start = self.clock;
        self.pass_over(accesses);
        self.remember(gpu, accesses, (start + self.clock) / 2.0);
    }

    fn pass_over(&mut self, accesses: &Accesses) {
        let all = accesses.estimate();
        self.clock = self.clock + all.read + all.written;
    }

    fn found(&self, gpu: Gpu, accesses: &Accesses, time: Bytes) -> Bytes {
        let of_tensor = |tensor: &&Tensor| {
            let earlier = self.touches.get(&tensor.address.storage)?;
            Some(earlier.left_for(Touch::of(tensor, time), gpu))
        };
        accesses.read.iter().filter_map(of_tensor).sum()
    }

    /// Returns the part of a kernel's results that makes no traffic.
    fn write(&mut self, gpu: Gpu, estimate: &Estimate, accesses: &Accesses) -> Bytes {
        let mut fresh = estimate.written;
        if accesses.is_update && estimate.read.0 > 0.0 {
            fresh = fresh * (1.0 - estimate.read_cached / estimate.read);
        }
        let (incoming, room) = (
            footprint(estimate, accesses) - estimate.read_cached,
            gpu.l2 * MOST_DIRTY,
        );
        let mut gained = Bytes(0.0);
        if incoming.0 > 0.0 {
            let steady = room * (fresh / incoming).min(1.0);
            gained = (steady - self.dirty) * (1.0 - (-(incoming / room)).exp());
        }
        self.dirty = self.dirty + gained;
        (estimate.written - fresh + gained)
            .max(Bytes(0.0))
            .min(estimate.written)
    }

    fn remember(&mut self, gpu: Gpu, accesses: &Accesses, time: Bytes) {
        if self.touches.len() >= MOST_STORAGES {
            (self.touches).retain(|_, touch| gpu.surviving(time - touch.time) > 0.0);
            if self.touches.len() >= MOST_STORAGES / 2 {
                self.touches.clear();
            }
        }
        for tensor in accesses.read.iter().chain(&accesses.written) {
            (self.touches).insert(tensor.address.storage, Touch::of(tensor, time));
        }
    }
}

/// What a kernel takes up in L2.
fn footprint(estimate: &Estimate, accesses: &Accesses) -> Bytes {
    let fetched = estimate.read + estimate.read_again;
    if accesses.is_update {
        fetched.max(estimate.written)
    } else {
        fetched + estimate.written
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::estimate::tests::{GPU, float32, operator, shares};
    use crate::operator::Value;

    /// So many sixteenths of L2.
    fn tensor(sixteenths: i64) -> Value {
        float32(&[sixteenths * GPU.l2.0 as i64 / 64])
    }

    /// The share of its reads and of its writes that reaches memory, for each kernel.
    fn run(
        cache: &mut Cache,
        name: &str,
        from: &Value,
        to: &Value,
        kernels: &[&str],
    ) -> Vec<[f64; 2]> {
        let (operator, outputs) = (operator(name, [from.clone()]), [to.clone()]);
        let mut shares = shares(&operator, &outputs, kernels);
        cache.run(GPU, &Accesses::of(&operator, &outputs), &mut shares);
        Vec::from_iter(shares.estimates.into_iter().flatten().map(|estimate| {
            let [read, written] = estimate.in_memory();
            [read / estimate.read, written / estimate.written]
        }))
    }

    fn negate(cache: &mut Cache, from: &Value, to: &Value) -> [f64; 2] {
        run(cache, "neg", from, to, &["elementwise"])[0]
    }

    #[test]
    fn a_kernel_finds_the_result_of_the_one_before_if_both_are_small() {
        for (size, missed) in [(1, 0.0), (6, 0.5), (16, 1.0)] {
            let (cache, [x, y, z]) = (&mut Cache::default(), [size; 3].map(tensor));
            assert_eq!(negate(cache, &x, &y)[0], 1.0);
            assert_eq!(negate(cache, &y, &z)[0], missed);
        }
    }

    #[test]
    fn another_tensor_of_that_size_is_not_found_nor_one_that_was_pushed_out() {
        let (cache, [x, y, z]) = (&mut Cache::default(), [1; 3].map(tensor));
        negate(cache, &x, &y);
        assert_eq!(negate(cache, &z, &tensor(1))[0], 1.0);
        negate(cache, &tensor(16), &tensor(16));
        assert_eq!(negate(cache, &y, &z)[0], 1.0);
        cache.forget_tensors();
        assert_eq!(negate(cache, &z, &x)[0], 1.0);
    }

    #[test]
    fn a_clean_cache_keeps_results_and_a_stream_of_kernels_pays_for_all() {
        let cache = &mut Cache::default();
        let written = [0; 40].map(|_| negate(cache, &tensor(1), &tensor(1))[1]);
        assert!(written[0] < 0.15 && written[39] > 0.99, "{written:?}");
    }

    #[test]
    fn an_update_of_what_is_there_moves_nothing() {
        let (cache, x) = (&mut Cache::default(), tensor(2));
        negate(cache, &tensor(2), &x);
        assert_eq!(run(cache, "neg_", &x, &x, &["elementwise"]), [[0.0, 0.0]]);
    }

    #[test]
    fn a_second_pass_finds_what_the_first_read_but_a_second_part_does_not() {
        let (x, y) = (tensor(2), tensor(2));
        let passes = ["collect_statistics", "batch_norm_transform_input"];
        let norm = run(&mut Cache::default(), "native_batch_norm", &x, &y, &passes);
        assert_eq!([norm[0][0], norm[1][0]], [1.0, 0.0]);
        let split = run(&mut Cache::default(), "neg", &x, &y, &["elementwise"; 2]);
        assert_eq!([split[0][0], split[1][0]], [1.0, 1.0]);
    }
}

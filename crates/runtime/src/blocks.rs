//! Cuts a sweep into blocks, and shares them among threads.
//!
//! Each thread starts on its own run of blocks, the same in every call, so that it finds its data
//! in its cache and on its memory node. One that finishes early takes blocks from the others.

use std::sync::atomic::{AtomicI64, Ordering};

use kernroof_codegen::Sweep;
use kernroof_codegen::cpu::NARROWEST_REDUCED_BLOCK;
use smallvec::SmallVec;

use crate::threads;

/// Enough blocks for each thread that a slow one can be helped.
const BLOCKS_PER_THREAD: i64 = 4;

/// A sweep with reductions is cut into blocks of at least so many instructions, and into no more than
/// so many for the sake of threads.
const FIXED_INSTRUCTIONS: i64 = 1 << 16;
const FIXED_BLOCKS: i64 = 256;

/// For each loop, outermost first: the first pass, and the one after the last.
type Block = SmallVec<[i64; 8]>;

pub(crate) struct Blocks {
    /// For each loop, outermost first: its passes, and the number of parts that they are cut into.
    axes: Vec<(i64, i64)>,
    threads: usize,
}

/// On a cache line of its own, as each thread counts on one.
#[repr(align(128))]
struct Next(AtomicI64);

impl Blocks {
    /// Blocks of at most `shape`, with at least `narrowest` passes of the innermost loop.
    pub fn new(counts: &[i64], shape: &[i64], narrowest: i64, threads: usize) -> Self {
        Self::cut(counts, shape, narrowest, Self::wanted_by(threads), None).shared_by(threads)
    }

    /// The same for a sweep, none of whose columns is cut.
    pub fn of(sweep: &Sweep, shape: &[i64], narrowest: i64, threads: usize) -> Self {
        let (wanted, column) = (Self::wanted_by(threads), sweep.column_depth());
        Self::cut(&sweep.counts(), shape, narrowest, wanted, column).shared_by(threads)
    }

    /// The blocks and the slabs that suit so many threads.
    fn wanted_by(threads: usize) -> [i64; 2] {
        let wanted = if threads > 1 {
            threads as i64 * BLOCKS_PER_THREAD
        } else {
            1
        };
        // The outermost loop is cut evenly among the threads, whose runs are then slabs.
        [wanted, threads as i64]
    }

    /// Blocks for so many passes of the loops of a sweep with reductions. They decide the order of its
    /// terms, so they are the same for any number of threads. If `shape` cuts nothing, one thread runs
    /// the cells in order.
    pub fn fixed(sweep: &Sweep, counts: &[i64], shape: &[i64], threads: usize) -> Self {
        let cell = sweep.placement().nest().body.len() as i64;
        let work = counts
            .iter()
            .fold(cell, |all, &count| all.saturating_mul(count));
        let wanted = (work / FIXED_INSTRUCTIONS).clamp(1, FIXED_BLOCKS);
        Self::cut(
            counts,
            shape,
            NARROWEST_REDUCED_BLOCK,
            [wanted, 1],
            sweep.column_depth(),
        )
        .shared_by(threads)
    }

    /// At least `wanted` blocks if it can be, with the outermost loop in a multiple of `slabs` parts. The
    /// loop at the depth that stays `whole` is not cut.
    fn cut(
        counts: &[i64],
        shape: &[i64],
        narrowest: i64,
        [wanted, slabs]: [i64; 2],
        whole: Option<usize>,
    ) -> Self {
        let parts = |count: i64, size: i64| (count + size - 1) / size.max(1);
        let mut axes: Vec<_> = counts
            .iter()
            .zip(shape)
            .map(|(&count, &size)| (count, parts(count, size)))
            .collect();
        if let Some(whole) = whole {
            axes[whole].1 = 1;
        }
        for at in (0..axes.len()).filter(|&at| Some(at) != whole) {
            let others = axes.iter().map(|axis| axis.1).product::<i64>() / axes[at].1;
            let (count, cuts) = axes[at];
            let most = if at + 1 == axes.len() {
                count / narrowest
            } else {
                count
            };
            let unit = if at == 0 { slabs } else { 1 };
            let cuts = parts(parts(wanted, others).max(cuts), unit) * unit;
            axes[at].1 = cuts.min(most).max(1);
        }
        Self { axes, threads: 1 }
    }

    fn shared_by(self, threads: usize) -> Self {
        let threads = threads.min(self.count());
        Self { threads, ..self }
    }

    pub fn count(&self) -> usize {
        self.axes.iter().map(|axis| axis.1 as usize).product()
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// The passes of each loop in the largest block.
    pub fn shape(&self) -> Vec<i64> {
        (self
            .axes
            .iter()
            .map(|&(count, cuts)| (count + cuts - 1) / cuts))
        .collect()
    }

    /// Calls `work` once for each block; in order if there is one thread.
    pub fn for_each(&self, work: impl Fn(&[i64]) + Sync) {
        self.for_each_numbered(|_, block| work(block));
    }

    /// The same, with each block's place in that order.
    pub fn for_each_numbered(&self, work: impl Fn(usize, &[i64]) + Sync) {
        let blocks = self.count() as i64;
        let work = |number: i64| work(number as usize, &self.block(number));
        if self.threads == 1 {
            return (0..blocks).for_each(work);
        }
        let first = |thread: usize| part(blocks, self.threads as i64, thread as i64);
        let next: Vec<_> = (0..self.threads)
            .map(|thread| Next(first(thread).into()))
            .collect();
        threads::run(self.threads, &|thread| {
            for owner in (thread..self.threads).chain(0..thread) {
                let (next, end) = (&next[owner].0, first(owner + 1));
                let take = |number| (number < end).then_some(number + 1);
                while let Ok(number) = next.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take)
                {
                    work(number);
                }
            }
        });
    }

    fn block(&self, mut number: i64) -> Block {
        let mut block = Block::from_elem(0, 2 * self.axes.len());
        for (range, &(count, cuts)) in block.chunks_mut(2).zip(&self.axes).rev() {
            if cuts == 1 {
                range[1] = count;
                continue;
            }
            range.copy_from_slice(&[0, 1].map(|end| part(count, cuts, number % cuts + end)));
            number /= cuts;
        }
        block
    }
}

/// Where the `index`-th of `parts` even parts of `total` starts.
fn part(total: i64, parts: i64, index: i64) -> i64 {
    (i128::from(total) * i128::from(index) / i128::from(parts)) as i64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_cover_every_cell_once_and_are_never_too_narrow() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..300 {
            let counts = [random.i64(1..9), random.i64(1..9), random.i64(8..40)];
            let shape = counts.map(|count| random.i64(1..=count));
            let visits = std::sync::Mutex::new(vec![0; counts.iter().product::<i64>() as usize]);
            Blocks::new(&counts, &shape, 8, random.usize(1..5)).for_each(|block| {
                assert!(block[5] - block[4] >= 8);
                for (z, y) in
                    (block[0]..block[1]).flat_map(|z| (block[2]..block[3]).map(move |y| (z, y)))
                {
                    for x in block[4]..block[5] {
                        visits.lock().unwrap()[((z * counts[1] + y) * counts[2] + x) as usize] += 1;
                    }
                }
            });
            assert!(visits.into_inner().unwrap().iter().all(|&count| count == 1));
        }
    }
}

//! What blocks ask of L1 and L2, counted from the addresses of a sample of them.
//!
//! A block's warps advance in step, and its loads pass through its share of L1, which keeps the
//! lines that were used last. Stores are written through, a warp's instruction at a time.

use std::num::NonZero;

use kernroof_codegen::gpu::{Mapping, Transfer};
use kernroof_units::Bytes;
use lru::LruCache;

use super::hardware::{LINE, SECTOR, WARP};

/// Bounds the time that a sample takes.
const SAMPLED_TRANSFERS: u64 = 1 << 16;
const SAMPLED_THREADS: u64 = 1 << 13;
const BANKS: u64 = 32;
/// The lines whose tags L1 looks up in a cycle.
const TAGS_PER_CYCLE: usize = 4;

/// Sums over all blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct BlockTraffic {
    /// Warps with something to do.
    pub warps: f64,
    /// Passes through L1, each of up to a line.
    pub wavefronts: f64,
    pub loaded_sectors: f64,
    /// Sectors that one instruction writes whole.
    pub stored_sectors: f64,
    pub partly_stored_sectors: f64,
}

impl BlockTraffic {
    /// `room` is what L1 holds for each resident block.
    pub fn of(mapping: &Mapping, room: Bytes) -> Self {
        if let Some(brick) = mapping.brick {
            return Self {
                warps: brick.bricks * f64::from(mapping.threads()) / WARP as f64,
                wavefronts: brick.bricks * brick.passes,
                loaded_sectors: brick.bricks * brick.loaded_sectors,
                stored_sectors: brick.bricks * brick.stored_sectors,
                partly_stored_sectors: brick.bricks * brick.partly_stored_sectors,
            };
        }
        let per_block = u64::from(mapping.threads()) * mapping.transfers.len().max(1) as u64;
        let samples = (SAMPLED_TRANSFERS / per_block)
            .max(13)
            .min(mapping.blocks());
        let (blocks, threads) = (mapping.blocks(), mapping.threads());
        let busy = |block| {
            (0..threads)
                .filter_map(move |thread| mapping.corner(block, thread))
                .count()
        };
        let (sampled, weight) = if samples == blocks {
            (Vec::from_iter(0..blocks), 1.0)
        } else {
            // Blocks at the ends of rows may be all but idle, and a few samples cannot tell how
            // many are. So the sample is scaled by its busy threads, which are cheap to count.
            let drawn = (0..64 * samples).map(|draw| spread(draw, 0, blocks));
            let sampled = Vec::from_iter(
                drawn
                    .filter(|&block| busy(block) > 0)
                    .take(samples as usize),
            );
            let thread = |draw| spread(draw, 1, threads.into()) as u32;
            let found = (0..SAMPLED_THREADS)
                .filter_map(|draw| mapping.corner(spread(draw, 2, blocks), thread(draw)));
            let all = found.count().max(1) as f64 / SAMPLED_THREADS as f64
                * blocks as f64
                * f64::from(threads);
            let in_sample: usize = sampled.iter().map(|&block| busy(block)).sum();
            (sampled, all / in_sample.max(1) as f64)
        };
        let mut total = Self::default();
        for block in sampled {
            total.add_block(mapping, block, weight, room);
        }
        total
    }

    fn add_block(&mut self, mapping: &Mapping, block: u64, weight: f64, room: Bytes) {
        let corners =
            Vec::from_iter((0..mapping.threads()).map(|thread| mapping.corner(block, thread)));
        let is_busy = |warp: &&[Option<_>]| warp.iter().any(Option::is_some);
        let warps = Vec::from_iter(corners.chunks(WARP as usize).filter(is_busy));
        self.warps += weight * warps.len() as f64;
        let lines = NonZero::new(room.0 as usize / LINE as usize);
        let mut l1 = LruCache::new(lines.unwrap_or(NonZero::<usize>::MIN));
        let mut addresses = Vec::new();
        for transfer in &mapping.transfers {
            let address = |corner: &[i64; 3]| {
                let steps = corner.iter().zip(transfer.strides).map(|(a, b)| a * b);
                transfer.address.wrapping_add_signed(steps.sum())
            };
            for warp in &warps {
                addresses.clear();
                addresses.extend(warp.iter().flatten().map(address));
                addresses.sort_unstable();
                addresses.dedup();
                self.wavefronts += weight * wavefronts(&addresses, transfer) as f64;
                for line in addresses.chunk_by(|a, b| a / LINE == b / LINE) {
                    if !transfer.is_store {
                        self.loaded_sectors += weight * f64::from(load(&mut l1, line));
                        continue;
                    }
                    for sector in line.chunk_by(|a, b| a / SECTOR == b / SECTOR) {
                        if sector.len() as u64 * transfer.bytes >= SECTOR {
                            self.stored_sectors += weight
                        } else {
                            self.partly_stored_sectors += weight
                        }
                    }
                }
            }
        }
    }
}

/// Loads addresses of one line into `l1`, which has a bit for each sector. Gives the missing sectors.
fn load(l1: &mut LruCache<u64, u8>, addresses: &[u64]) -> u32 {
    let wanted = (addresses.iter()).fold(0, |all, address| all | 1 << (address % LINE / SECTOR));
    let held = l1.get_or_insert_mut(addresses[0] / LINE, || 0);
    (wanted & !std::mem::replace(held, *held | wanted)).count_ones()
}

/// The cycles that L1 takes for one instruction on these distinct, sorted addresses.
fn wavefronts(addresses: &[u64], transfer: &Transfer) -> usize {
    let mut banks = [0; BANKS as usize];
    for word in addresses.chunk_by(|a, b| a / 4 == b / 4) {
        for part in 0..transfer.bytes.div_ceil(4) {
            banks[((word[0] / 4 + part) % BANKS) as usize] += 1;
        }
    }
    let conflicts = banks.into_iter().max().unwrap_or(0);
    let lines = addresses.chunk_by(|a, b| a / LINE == b / LINE).count();
    // A run of addresses that starts inside a line takes one pass more.
    (lines.div_ceil(TAGS_PER_CYCLE)).max(lines.clamp(conflicts, conflicts + 1))
}

/// Sample number `sample` of `0..count`, from a sequence that is even in each of several `axis`es
/// together: multiples of the roots of primes.
pub(super) fn spread(sample: u64, axis: usize, count: u64) -> u64 {
    const PRIMES: [f64; 6] = [2.0, 3.0, 5.0, 7.0, 11.0, 13.0];
    let share = (0.5 + sample as f64 * PRIMES[axis % PRIMES.len()].sqrt()).fract();
    ((share * count as f64) as u64).min(count - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cycles(first: u64, stride: u64, bytes: u64) -> usize {
        let transfer = Transfer {
            address: 0,
            strides: [0; 3],
            bytes,
            is_store: false,
        };
        wavefronts(
            &Vec::from_iter((0..32).map(|lane| first + lane * stride)),
            &transfer,
        )
    }

    #[test]
    fn l1_takes_a_cycle_for_each_line_or_bank_conflict() {
        assert_eq!([cycles(0, 4, 4), cycles(4, 4, 4)], [1, 2]);
        assert_eq!([cycles(0, 16, 16), cycles(16, 16, 16)], [4, 5]);
        assert_eq!(cycles(0, 128, 4), 32);
        assert_eq!(cycles(0, 132, 4), 8);
    }
}

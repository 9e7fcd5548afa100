//! Which sweeps need bricks, and of what size.
//!
//! Each thread's pack from a row of components, or from a transposed array, would take a pass through
//! L1 of its own. A larger brick reads less around its cells, but leaves room for fewer blocks, whose
//! copies and arithmetic overlap.

use super::{Brick, Plan};
use crate::gpu::schedule::{MAX_INSTRUCTIONS, VECTOR_BYTES, band_rows, instructions, side_by_side};
use crate::sweep::{Sweep, three};

/// What every GPU since Volta gives a block.
pub(in crate::gpu) const MOST_SHARED_BYTES: i64 = 64 << 10;

/// Those that suit a sweep whose layout needs them, the most promising first.
pub(in crate::gpu) fn candidates(sweep: &Sweep) -> Vec<Brick> {
    let streams = sweep.leading_loads();
    let stores = Vec::from_iter(sweep.body().stores().map(|(store, _)| store));
    let is_awkward = streams.iter().any(|load| sweep.is_transposed(load))
        || [streams, stores].iter().any(|accesses| {
            side_by_side(sweep, accesses).is_some_and(|cell| VECTOR_BYTES % cell != 0)
        });
    if !is_awkward || sweep.reduces() {
        return Vec::new();
    }
    let mut bricks = Vec::new();
    let planes = three(&sweep.counts(), 1)[0];
    for rows in [4, 8, 16, 32, 64] {
        for width in [16, 32, 64, 128] {
            let own = (rows * width / 256).clamp(1, 4);
            let brick = Brick {
                cells: [planes.min(8), rows, width],
                tile: [1, own],
                threads: (rows * width / own).min(256),
                band: band_rows(sweep, 8),
                overlaps: true,
            };
            let cost = Plan::new(sweep, brick).cost();
            if cost.shared_bytes <= MOST_SHARED_BYTES
                && own * instructions(sweep) <= MAX_INSTRUCTIONS
            {
                bricks.push((
                    cost.bricks * (cost.loaded_sectors + 2.0 * cost.partly_stored_sectors),
                    brick,
                ));
            }
        }
    }
    bricks.sort_by(|a, b| a.0.total_cmp(&b.0));
    bricks.into_iter().map(|(_, brick)| brick).collect()
}

//! Which sweeps need bricks, and of what size.
//!
//! Each thread's pack from a row of components, or from a transposed array, would take a pass through
//! L1 of its own. A larger brick reads less around its cells, but leaves room for fewer blocks, whose
//! copies and arithmetic overlap. The factors come from sweeps over sizes on an H100.

use kernroof_ir::Access;

use super::{Brick, Plan};
use crate::gpu::schedule::VECTOR_BYTES;
use crate::sweep::{Sweep, divide_up, three};

/// What a block can have on every GPU since Ampere. On others a brick shrinks.
const MOST_SHARED_BYTES: i64 = 99 << 10;
/// Up to so much, three and four blocks fit an H100's multiprocessor.
const THIRD_BYTES: i64 = 74 << 10;
const QUARTER_BYTES: i64 = 55 << 10;
/// The most results and instructions of a tile.
const MOST_RESULT_BYTES: i64 = 128;
const MOST_INSTRUCTIONS: i64 = 2048;
/// Fewer blocks leave much of a large GPU idle in their last wave.
const FEWEST_BLOCKS: i64 = 2048;
/// A layer of bricks that is larger leaves L2 before the next one reads its last planes.
const KEPT_BYTES: i64 = 32 << 20;
/// A warp's instruction, or its pass through shared memory, takes as long as so many sectors through L2.
const SECTORS_PER_INSTRUCTION: f64 = 0.125;

/// Those that suit all `strands` if the first one's layout needs bricks, the most promising first.
pub(in crate::gpu) fn candidates(strands: &[Sweep]) -> Vec<Brick> {
    let (sweep, mut bricks) = (&strands[0], Vec::new());
    if !is_awkward(sweep) || sweep.reduces() || sweep.order.len() > 3 {
        return bricks;
    }
    let [planes, all_rows, all_cells] = three(&sweep.counts(), 1);
    let is_kept = (all_rows * all_cells).saturating_mul(4 * sweep.bytes_per_cell()) <= KEPT_BYTES;
    let (deep, most_together) = match reach(sweep) {
        2.. => (planes.min(32), 4),
        _ => (planes.min(if is_kept { 4 } else { 16 }), 2),
    };
    let results: i64 = (sweep.body().stores())
        .map(|(store, _)| sweep.size(store))
        .sum();
    let most_cells =
        (MOST_RESULT_BYTES / results).min(MOST_INSTRUCTIONS / sweep.operations().max(1));
    let most_together = deep.min(most_together).min(most_cells.max(1));
    for together in [1, 2, 4].into_iter().filter(|&own| own <= most_together) {
        for (rows, width) in (2..7).flat_map(|rows| (4..8).map(move |width| (rows, width))) {
            // What a flat sweep lacks in rows, it gets in width.
            let lacking = rows - rows.min(all_rows.ilog2());
            let (rows, width) = (1 << (rows - lacking), 1 << (width + lacking));
            let own = (rows * width / 128).min(most_cells / together);
            let own = 1 << own.clamp(1, rows.min(4)).ilog2();
            let layer =
                divide_up(all_rows, rows) * divide_up(all_cells, width) * strands.len() as i64;
            let turns = (deep.min(planes * layer / FEWEST_BLOCKS) / together).max(1);
            bricks.push(Brick {
                cells: [turns * together, rows, width],
                tile: [together, own],
                threads: (rows * width / own).min(256),
            });
        }
    }
    let fits = |&brick: &Brick| shared_bytes(strands, brick) <= MOST_SHARED_BYTES;
    bricks.retain(fits);
    bricks.sort_by_cached_key(|&brick| effort(sweep, brick) as u64);
    bricks
}

/// What a block needs, whichever strand it has.
pub(in crate::gpu) fn shared_bytes(strands: &[Sweep], brick: Brick) -> i64 {
    let bytes = |strand| Plan::new(strand, brick).shared_bytes();
    strands.iter().map(bytes).fold(0, i64::max)
}

/// The planes that a cell reads on either side.
fn reach(sweep: &Sweep) -> i64 {
    (three(&sweep.reuse_distances(), 0)[0] + 1) / 2
}

fn is_awkward(sweep: &Sweep) -> bool {
    let streams = sweep.leading_loads();
    let stores = Vec::from_iter(sweep.body().stores().map(|(store, _)| store));
    let has_wide_cells = |accesses: &[&Access]| {
        (sweep.side_by_side(accesses)).is_some_and(|cell| VECTOR_BYTES % cell != 0)
    };
    streams.iter().any(|load| sweep.is_transposed(load))
        || has_wide_cells(&streams)
        || has_wide_cells(&stores)
}

/// The sectors that pass through L2, with a surcharge for what keeps them waiting.
fn effort(sweep: &Sweep, brick: Brick) -> f64 {
    let plan = Plan::new(sweep, brick);
    let (cost, blocks) = (plan.cost(), f64::from(plan.blocks.grid().blocks[0]));
    let is_transposed = sweep.body().loads().any(|load| sweep.is_transposed(load));
    let is_wide = reach(sweep) >= 2;
    let surcharges = [
        (cost.shared_bytes > QUARTER_BYTES, 1.03),
        (brick.tile[0] < brick.cells[0].min(2), 1.08),
        (brick.cells[2] < 32, 1.1),
        (brick.threads < 128, 1.1),
        (is_wide && brick.tile[0] < brick.cells[0].min(4), 1.08),
        (!is_wide && cost.shared_bytes > THIRD_BYTES, 1.1),
        (!is_wide && is_transposed && brick.cells[1] < 64, 1.1),
    ];
    let idle = 1.0 + FEWEST_BLOCKS as f64 / 16.0 / blocks;
    let factors = surcharges.map(|(applies, factor)| if applies { factor } else { 1.0 });
    let whole = cost.loaded_sectors + cost.stored_sectors;
    let sectors = if is_wide {
        // Its deep bricks leave a partly written sector to memory, and its instructions count too.
        let operations = sweep.operations() * brick.cells.iter().product::<i64>();
        let warps = (operations as f64 + cost.instructions * brick.threads as f64) / 32.0;
        let core = (warps + cost.passes) * SECTORS_PER_INSTRUCTION;
        core.hypot(whole + 6.0 * cost.partly_stored_sectors)
    } else {
        whole + 2.0 * cost.partly_stored_sectors
    };
    // A brick that sticks out of the sweep saves its arithmetic, but not its copies.
    blocks * sectors * idle * factors.iter().product::<f64>()
}

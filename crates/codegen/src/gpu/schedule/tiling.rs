//! Chooses the tile of a sweep from its shape, its streams and its stencil.

use super::{LINE_BYTES, MAX_INSTRUCTIONS, SECTOR_BYTES, Tile, VECTOR_BYTES};
use crate::sweep::{Sweep, divide_up, three};

/// Beyond this many streams, a thread has enough loads in flight with one cell.
const FEW_STREAMS: usize = 8;
/// From this many fields on, with so few loads of each, the caches keep up without a tile.
const SEVERAL_FIELDS: usize = 4;
const LOADS_PER_FIELD: usize = 4;
/// A box has more loads than this of each field if it is larger than 3 × 3 × 3.
const LARGE_BOX: usize = 30;
/// A row of no more vectors than this leaves too many of their lanes idle at its ends.
const SHORT_ROW: i64 = 8;
/// What the planes in use may take of the L2 cache, and the size from which they need bands.
const BAND_BYTES: i64 = 8 << 20;
const UNBANDED_BYTES: i64 = 20 << 20;
const FEWEST_THREADS: i64 = 32;
/// A sweep that moves no more stays in the L2 cache.
const CACHED_BYTES: u64 = 40 << 20;
const MOST_TURNS: u64 = 8;
/// Turns must leave enough blocks for several waves on a large GPU.
const FEWEST_BLOCKS: u64 = 4096;
const UNLIMITED: i64 = 1 << 40;

pub(super) fn choose_tile(sweep: &Sweep) -> Tile {
    let (body, anchor) = (sweep.body(), sweep.anchor());
    let streams = sweep.leading_loads();
    let stores = Vec::from_iter(body.stores().map(|(store, _)| store));
    // Components that fit a vector side by side are like one wide element.
    let cell = sweep
        .side_by_side(&stores)
        .filter(|cell| VECTOR_BYTES % cell == 0);
    let sizes = body.accesses().map(|access| sweep.size(access));
    let widest = sizes.chain(cell).max().unwrap_or(8);
    let [plane_reuse, row_reuse, _] = three(&sweep.reuse_distances(), 0);
    let strides = sweep.strides(anchor);
    let rows_are_lines = strides[..strides.len() - 1]
        .iter()
        .all(|stride| stride % LINE_BYTES == 0);
    let lanes = (VECTOR_BYTES / widest).min(8);
    let [planes, _, width] = three(&sweep.counts(), 1);
    let has_tiny_rows = planes > 1 && !rows_are_lines && lanes > 2 && width <= SHORT_ROW * lanes;
    let fields = streams
        .iter()
        .filter(|load| !sweep.strides(load).contains(&0));
    let components = cell.map_or(1, |cell| cell / sweep.size(anchor)) as usize;
    let (fields, loads) = (
        fields.count() / components,
        body.loads().count() / components,
    );
    let base = Tile {
        lanes: if has_tiny_rows { lanes / 2 } else { lanes },
        rows: 1,
        planes: 1,
        threads: 256,
        resident_blocks: None,
        strip: 32,
        band: UNLIMITED,
        // No load of an array can be issued before an earlier store to it.
        stores_last: sweep.is_in_place(),
        prefetch_ends: false,
        wide_fetch: false,
        interleaves: false,
        prefetch_tile: false,
        turns: 1,
    };
    let ragged = !rows_are_lines && !sweep.is_in_place();
    let star = 1 + sweep.reuse_distances().iter().sum::<i64>() as usize;
    let is_large_box = !sweep.reduces() && loads > LARGE_BOX.max(2 * star) * fields.max(1);
    // Where rows are far apart or not aligned alike, a second one gains less than its registers cost.
    let column = Tile {
        planes: 4,
        threads: 128,
        resident_blocks: Some(4),
        prefetch_ends: ragged,
        prefetch_tile: cell.is_none(),
        ..base
    };
    let mut tile = match (plane_reuse, row_reuse, loads) {
        _ if !sweep.is_contiguous(anchor) && cell.is_none() => Tile { lanes: 1, ..base },
        // One cell of so few bytes would keep too little in flight.
        _ if streams.len() / components > FEW_STREAMS && widest == 2 => Tile {
            lanes: 4,
            threads: 128,
            resident_blocks: Some(4),
            strip: UNLIMITED,
            prefetch_ends: !sweep.is_in_place() && !rows_fill_sectors(sweep),
            wide_fetch: true,
            ..base
        },
        // Loads that a condition picks are only issued together if they have the registers.
        _ if streams.len() / components > FEW_STREAMS && widest == 4 && 2 * loads > 3 * fields => {
            Tile {
                lanes: 1,
                threads: 512,
                resident_blocks: Some(2),
                strip: UNLIMITED,
                prefetch_ends: !sweep.is_in_place() && !rows_fill_sectors(sweep),
                ..base
            }
        }
        // A large block keeps each of the many streams sequential for longer.
        _ if streams.len() / components > FEW_STREAMS => Tile {
            lanes: 1,
            threads: if widest < 8 { 1024 } else { 512 },
            strip: UNLIMITED,
            wide_fetch: true,
            ..base
        },
        // A square patch uses whole sectors of both arrays.
        _ if streams.iter().any(|load| sweep.is_transposed(load)) => Tile {
            rows: 4,
            strip: 8,
            stores_last: true,
            ..base
        },
        // Many threads with a row each keep more loads in flight than few with a tile.
        _ if planes > 1 && fields >= SEVERAL_FIELDS && loads <= LOADS_PER_FIELD * fields => Tile {
            resident_blocks: Some(if has_tiny_rows { 6 } else { 4 }),
            strip: UNLIMITED,
            ..base
        },
        // A large box's neighbourhood does not fit the registers, but its partial sums do.
        _ if is_large_box => Tile {
            planes: planes.min(2),
            rows: if planes > 1 { 2 } else { 4 },
            resident_blocks: Some(4),
            strip: UNLIMITED,
            stores_last: true,
            interleaves: true,
            prefetch_ends: ragged,
            ..base
        },
        (0, 0, _) => Tile {
            strip: UNLIMITED,
            ..base
        },
        (0, ..=2, _) => Tile {
            rows: 2,
            strip: UNLIMITED,
            stores_last: true,
            ..base
        },
        (0, ..) => Tile {
            rows: 4,
            stores_last: true,
            ..base
        },
        (..=2, _, ..=10) if rows_are_lines => Tile { planes: 2, ..base },
        (..=2, _, ..=10) => Tile {
            planes: 2,
            strip: UNLIMITED,
            prefetch_ends: ragged,
            ..base
        },
        (..=4, _, ..=18) if rows_are_lines => Tile { planes: 4, ..base },
        (..=4, _, ..=18) if !ragged => Tile {
            planes: 4,
            strip: 64,
            resident_blocks: Some(3),
            ..base
        },
        (..=4, ..) if !rows_are_lines => column,
        (..=2, ..) if widest <= 4 => Tile {
            planes: 4,
            rows: 2,
            resident_blocks: Some(3),
            strip: UNLIMITED,
            ..base
        },
        (..=4, ..) => Tile {
            planes: 4,
            rows: 2,
            threads: 128,
            ..base
        },
        (_, _, 11..) if !sweep.is_in_place() => Tile {
            planes: 8,
            ..column
        },
        _ => column,
    };
    // Memory is slow over a sector that is partly written, and short rows have many.
    tile.prefetch_ends |= sweep.bytes() > CACHED_BYTES
        && sweep.has_short_rows()
        && !sweep.is_in_place()
        && !rows_fill_sectors(sweep);
    if sweep.reduces() {
        // The tile decides the order of terms, so it cannot shrink if it spills: give it all registers.
        tile.threads = tile.threads.min(256);
        tile.resident_blocks = None;
        // Blocks that share rows must run at about the same time.
        if (plane_reuse, row_reuse) == (0, 0) {
            let blocks = sweep.placement.cells() / (tile.threads * tile.lanes * tile.rows) as u64;
            tile.turns = (blocks / FEWEST_BLOCKS).clamp(1, MOST_TURNS) as u32;
        }
    }
    while tile.cells() * sweep.operations() > MAX_INSTRUCTIONS {
        let threads = tile.threads.min(256);
        match (Tile { threads, ..tile }).roomier() {
            Some(smaller) => tile = smaller,
            None => break,
        }
    }
    // A block has only one layer of tiles, which the small problems of a batch would not fill.
    let [_, rows, _] = three(&sweep.counts(), 1);
    let layer = divide_up(rows, tile.rows) * (divide_up(width, tile.lanes) + 1);
    while planes > 1
        && !sweep.reduces()
        && tile.threads > FEWEST_THREADS
        && 2 * layer <= tile.threads
    {
        tile.threads /= 2;
    }
    tile.band = band(sweep, tile);
    tile
}

/// Whether each row of the first result starts and ends where a sector does.
fn rows_fill_sectors(sweep: &Sweep) -> bool {
    let anchor = sweep.anchor();
    let [plane, row, cell] = three(&sweep.strides(anchor), 0);
    let [_, _, width] = three(&sweep.counts(), 1);
    let bytes = [sweep.start(anchor) as i64, plane, row, width * cell];
    bytes.iter().all(|bytes| bytes % SECTOR_BYTES == 0)
}

pub(super) fn band(sweep: &Sweep, tile: Tile) -> i64 {
    let [plane_reuse, row_reuse, _] = three(&sweep.reuse_distances(), 0);
    let [_, rows, width] = three(&sweep.counts(), 1);
    let row_bytes =
        width.saturating_mul(sweep.loaded_bytes_per_cell() * (tile.planes + plane_reuse));
    if plane_reuse == 0 || rows.saturating_mul(row_bytes) <= UNBANDED_BYTES {
        return UNLIMITED;
    }
    (BAND_BYTES / row_bytes).max(8 * row_reuse.max(1))
}

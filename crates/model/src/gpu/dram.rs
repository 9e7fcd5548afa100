//! The bytes that pass between L2 and memory, estimated from a sample of cache lines.
//!
//! For each line, the addresses are solved for all the cells that touch it. That tells which of its
//! sectors are read, written or only partly written, and which blocks read them. A line is read
//! again if so many blocks lie between two of those that it has left L2. Lines are drawn by cell
//! and access, so each counts in inverse proportion to its number of accesses. The cost does not
//! depend on the size of the arrays.

use kernroof_codegen::Sweep;
use kernroof_codegen::gpu::Mapping;
use kernroof_ir::Op;
use kernroof_units::Bytes;

use super::blocks::spread;
use super::hardware::{LINE, SECTOR};

/// Memory sends a pair of sectors for a load.
const FETCH: u64 = 64;
/// Bounds the time that a sample takes.
const SAMPLED_ACCESSES: usize = 1 << 16;

/// An access, as the addresses that it passes.
struct Walk {
    start: i128,
    /// The lowest address, and the end of the highest element.
    span: [i128; 2],
    size: i128,
    /// By loop.
    strides: Vec<i64>,
    counts: Vec<i64>,
    /// The loops that move it, the one with the longest stride first.
    moving: Vec<usize>,
    /// How many cells share each element.
    repeats: f64,
    is_store: bool,
}

/// What all cells do to one line.
#[derive(Default)]
struct Line {
    accesses: f64,
    /// A bit for each byte.
    loaded: u128,
    stored: u128,
    /// The blocks that read it, and the times that they do so again for a loop that leaves it alone.
    readers: Vec<u64>,
    rereads: Vec<(u64, f64)>,
}

/// The bytes read and written, with `capacity` bytes of L2. With `prefetches`, a partly written
/// line is fetched whole.
pub(super) fn traffic(
    sweep: &Sweep,
    mapping: &Mapping,
    capacity: Bytes,
    prefetches: bool,
) -> [Bytes; 2] {
    let (counts, body) = (sweep.counts(), sweep.body());
    let is_carried = |op: &Op| matches!(op, Op::Load(load) if sweep.is_carried(load));
    let walks = Vec::from_iter(
        (body.iter().filter(|(_, own)| !is_carried(&own.op)))
            .filter_map(|(_, instruction)| Walk::of(sweep, &instruction.op, &counts)),
    );
    let rounds =
        (SAMPLED_ACCESSES / walks.len().pow(2).max(1)).clamp(1024 / walks.len().max(1) + 1, 4096);
    let weight = sweep.placement().cells() as f64 / rounds as f64;
    let mut lines = Vec::new();
    for (sample, walk) in (0..).zip(walks.iter().cycle().take(rounds * walks.len())) {
        // Each walk gets a sequence of its own, spread evenly over the cells.
        let sample = sample / walks.len() as u64 + sample % walks.len() as u64 * rounds as u64;
        let axes = counts.iter().zip(&walk.strides).rev().enumerate();
        let offsets = axes.map(|(axis, (&count, &stride))| {
            i128::from(spread(sample, axis, count as u64)) * i128::from(stride)
        });
        let address = walk.start + offsets.sum::<i128>();
        let mut line = Line::default();
        for walk in &walks {
            line.add(walk, address - address % i128::from(LINE), &counts, mapping);
        }
        line.readers.sort_unstable();
        // Where a view overlaps itself, not every cell is found.
        line.accesses = line.accesses.max(1.0);
        lines.push(line);
    }
    let total = |window: f64| {
        lines.iter().fold([0.0; 2], |sum, line| {
            let bytes = line.bytes(window, prefetches);
            [0, 1].map(|way| sum[way] + bytes[way] * weight / line.accesses)
        })
    };
    // Lines that are read twice take room twice, and so shorten each other's stay.
    let mut bytes = total(f64::INFINITY);
    for _ in 0..2 {
        bytes = total(capacity.0 / (bytes[0] + bytes[1]) * mapping.blocks() as f64);
    }
    let least = sweep.placement().footprint();
    let most = sweep.placement().cells() as f64 * walks.len() as f64 * LINE as f64;
    let bounded = |bytes: f64, least: u64| Bytes(bytes.max(least as f64).min(most));
    [
        bounded(bytes[0], least.loaded),
        bounded(bytes[1], least.stored),
    ]
}

/// The first pass after 0 and before `end` that `is_beyond` a block, whose passes lie together.
fn first_pass(end: i64, is_beyond: impl Fn(i64) -> bool) -> Option<i64> {
    let (mut inside, mut beyond) = (0, end);
    while beyond - inside > 1 {
        // Most blocks are thin.
        let pass = (2 * inside + 1).min(inside.midpoint(beyond));
        *(if is_beyond(pass) {
            &mut beyond
        } else {
            &mut inside
        }) = pass;
    }
    (beyond < end).then_some(beyond)
}

impl Walk {
    fn of(sweep: &Sweep, op: &Op, counts: &[i64]) -> Option<Self> {
        let access = op.access()?;
        let (start, strides) = (i128::from(sweep.start(access)), sweep.strides(access));
        let size = i128::from(sweep.size(access));
        let reaches =
            || (strides.iter().zip(counts)).map(|(&a, &b)| i128::from(a) * i128::from(b - 1));
        let (mut moving, still): (Vec<_>, Vec<_>) =
            (0..counts.len()).partition(|&axis| strides[axis] != 0);
        moving.sort_by_key(|&axis| std::cmp::Reverse(strides[axis].unsigned_abs()));
        Some(Self {
            start,
            span: [
                start + reaches().map(|reach| reach.min(0)).sum::<i128>(),
                start + reaches().map(|reach| reach.max(0)).sum::<i128>() + size,
            ],
            size,
            moving,
            repeats: still.iter().map(|&axis| counts[axis] as f64).product(),
            is_store: matches!(op, Op::Store(..)),
            strides,
            counts: counts.into(),
        })
    }

    /// Calls `visit` with each cell whose element starts in `bytes`, and that element's offset from
    /// the start of the span. The loops that are not `open` are settled, and amount to `offset`.
    fn solve(
        &self,
        open: &[usize],
        offset: i128,
        bytes: [i128; 2],
        cell: &mut [i64],
        visit: &mut impl FnMut(&[i64], i128),
    ) {
        let Some((&axis, rest)) = open.split_first() else {
            return visit(cell, offset);
        };
        let stride_of = |axis: usize| i128::from(self.strides[axis]).abs();
        let last_of = |axis: usize| i128::from(self.counts[axis] - 1);
        let inner: i128 = rest.iter().map(|&at| stride_of(at) * last_of(at)).sum();
        let (stride, end) = (stride_of(axis), last_of(axis));
        let first = (bytes[0] - offset - inner + stride - 1).div_euclid(stride);
        let last = (bytes[1] - 1 - offset).div_euclid(stride);
        for pass in (first.max(0)..=last.min(end)).take(2 * LINE as usize) {
            let rises = self.strides[axis] > 0;
            cell[axis] = if rises { pass } else { end - pass } as i64;
            self.solve(rest, offset + pass * stride, bytes, cell, visit);
        }
    }
}

impl Line {
    fn add(&mut self, walk: &Walk, first: i128, counts: &[i64], mapping: &Mapping) {
        let bytes = [first, first + i128::from(LINE)].map(|end| end - walk.span[0]);
        if bytes[1] <= 0 || first >= walk.span[1] {
            return;
        }
        let (mut ends, mut mask) = (None::<[Vec<i64>; 2]>, 0);
        let mut cell = vec![0; counts.len()];
        let mut visit = |cell: &[i64], offset| {
            self.accesses += walk.repeats;
            mask |= ((1_u128 << walk.size) - 1) << (offset - bytes[0]);
            ends.get_or_insert_with(|| [cell.into(), cell.into()])[1].copy_from_slice(cell);
        };
        walk.solve(&walk.moving, 0, bytes, &mut cell, &mut visit);
        let Some(ends) = ends else { return };
        let blocks = ends.each_ref().map(|cell| mapping.block_of(cell));
        if walk.is_store {
            self.stored |= mask;
            return;
        }
        self.loaded |= mask;
        self.readers.extend(blocks);
        for axis in (0..counts.len()).filter(|&axis| walk.strides[axis] == 0 && counts[axis] > 1) {
            let block_at = |pass| {
                let mut cell = ends[0].clone();
                cell[axis] = pass;
                mapping.block_of(&cell)
            };
            let next = first_pass(counts[axis].min(1024), |pass| block_at(pass) != blocks[0]);
            let later = |pass| block_at(pass).abs_diff(blocks[0]);
            let reread = |pass| (later(pass), (counts[axis] / pass) as f64);
            self.rereads.extend(next.map(reread));
        }
    }

    /// The bytes read and written, if it stays in L2 while `window` blocks start.
    fn bytes(&self, window: f64, prefetches: bool) -> [f64; 2] {
        let stays = |blocks: &[u64]| {
            let gaps = blocks
                .windows(2)
                .filter(|pair| (pair[1] - pair[0]) as f64 > window);
            1.0 + gaps.count() as f64
        };
        let again = self
            .rereads
            .iter()
            .filter(|&&(distance, _)| distance as f64 > window);
        let reads = stays(&self.readers) * again.map(|&(_, share)| share).fold(1.0, f64::max);
        let part = |mask: u128, at: u64, size: u64| (mask >> at) & (u128::MAX >> (LINE - size));
        let (mut read, mut written) = (0.0, 0.0);
        let is_whole = |at| part(self.stored, at, SECTOR).count_ones() == SECTOR as u32;
        let sectors = || (0..LINE).step_by(SECTOR as usize);
        let is_ragged = !sectors().all(is_whole) && self.stored != 0;
        for at in sectors() {
            let is_stored = part(self.stored, at, SECTOR) != 0;
            written += f64::from(is_stored);
            if part(self.loaded, at - at % FETCH, FETCH) != 0 {
                read += reads;
            } else if (is_stored && !is_whole(at)) || (prefetches && is_ragged) {
                read += 1.0;
            }
        }
        [read, written].map(|sectors| sectors * SECTOR as f64)
    }
}

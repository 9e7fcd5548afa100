//! Which schedules are worth trying for a sweep, and on which blocks.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use kernroof_ir::{Access, Variable};

use super::components::Component;
use super::packing::Packing;
use super::schedule::{Cpu, LINE_BYTES, Schedule, Stores, Vectors};
use super::strands::Strand;
use crate::carried::Carried;
use crate::sweep::Sweep;

/// A pointer for each of more rows than this no longer fits the registers.
const FEW_ROWS: usize = 10;

/// A block of at most so many planes, and of few streams, takes a row of each in turn. They then share
/// their neighbours in the first-level cache.
pub const FEW_PLANES: i64 = 8;
/// So many do that in a single sweep, where each is also a stream from memory.
const PLANES_IN_TURN: i64 = 3;

/// Their runs take 160 kB of the stack.
const MAX_STAGED_OUTPUTS: usize = 64;
/// With so many instructions for each store, reading its line first takes no time of its own.
const HEAVY_STORE: usize = 100;

/// What packed inputs take of the stack.
const PACKED_BYTES: RangeInclusive<u64> = 32 << 10..=384 << 10;

impl Sweep<'_> {
    /// Whether a core can follow them all, even in several planes at a time.
    pub fn has_few_streams(&self) -> bool {
        Strand::whole(self).has_few_streams(self)
    }
}

impl Vectors {
    /// As wide as the sweep's types allow, and nothing else.
    pub(super) fn simplest(sweep: &Sweep, cpu: Cpu) -> Self {
        let widest = sweep.varying().map(|(_, value)| value.ty.size()).max();
        let lanes = (cpu.vector_bytes / widest.unwrap_or(8).max(4)) as i64;
        Self {
            lanes,
            group: lanes,
            stores: Stores::Cached,
            prefetch: false,
            one_layout: false,
            windows: false,
            planes: 1,
            parts_outputs: false,
            by_pairs: false,
            packed_bytes: 0,
            minds_aliases: false,
        }
    }

    /// Those that go straight to the arrays, if the sweep has vectors at all.
    fn direct(sweep: &Sweep, cpu: Cpu) -> Option<Self> {
        Self::along_rows(sweep, cpu).filter(|_| sweep.vectorisable)
    }

    /// The same, also if cells are ordered along one loop.
    fn along_rows(sweep: &Sweep, cpu: Cpu) -> Option<Self> {
        let simplest = Self::simplest(sweep, cpu);
        let width = sweep.counts().last().copied().unwrap_or(0);
        let has_vectors = sweep.vectorisable || sweep.column.is_some();
        (has_vectors && width >= simplest.lanes).then(|| Self {
            windows: cpu.vector_bytes as i64 == LINE_BYTES && !sweep.is_in_place(),
            by_pairs: sweep.has_only_pairs(simplest.lanes),
            ..simplest
        })
    }

    /// The same with its inputs packed, if that can gain. With it comes whether some are transposed.
    fn packed(self, sweep: &Sweep, cpu: Cpu, strands: &[Strand]) -> Option<(Self, bool)> {
        if sweep.bytes() <= cpu.core_cache_bytes / 8 || sweep.reduces() || sweep.is_dense() {
            return None;
        }
        let room = (cpu.core_cache_bytes * 3 / 4).clamp(*PACKED_BYTES.start(), *PACKED_BYTES.end());
        let packed = Self {
            packed_bytes: room as i64,
            by_pairs: false,
            windows: false,
            ..self
        };
        let packing = |strand| Packing::new(sweep, strand, packed);
        let all = Vec::from_iter(strands.iter().map(packing));
        (!all.iter().all(Packing::is_empty))
            .then(|| (packed, all.iter().any(Packing::is_transposed)))
    }

    /// The same with each kind of streaming stores that could gain.
    fn streaming(self, sweep: &Sweep, strands: &[Strand]) -> Vec<Self> {
        let Some(pitch) = streamed_pitch(sweep) else {
            return Vec::new();
        };
        let group = (LINE_BYTES / (pitch & -pitch).min(LINE_BYTES)).max(self.lanes);
        let (mut outputs, mut in_step, mut is_light) = (0, true, false);
        for strand in strands {
            let stores = strand.stores(sweep).len();
            outputs = outputs.max(stores);
            in_step &= sweep.is_contiguous(sweep.anchor()) && fill_lines_together(sweep, strand);
            is_light |= strand.len() < HEAVY_STORE * stores;
        }
        let can_stage = (outputs > 4 || !in_step) && outputs <= MAX_STAGED_OUTPUTS;
        let pays = is_light
            && sweep
                .counts()
                .last()
                .is_some_and(|&width| width >= 4 * group);
        let kinds = [
            (in_step, Stores::StreamedLines),
            (can_stage, Stores::StreamedRuns),
        ];
        let kinds = kinds.into_iter().filter(|&(suits, _)| suits && pays);
        Vec::from_iter(kinds.map(|(_, stores)| Self {
            group,
            stores,
            windows: false,
            ..self
        }))
    }

    /// Those that take turns block by block.
    pub(super) fn strands(self, sweep: &Sweep) -> Vec<Strand> {
        if self.parts_outputs {
            Strand::unrelated(sweep)
        } else {
            vec![Strand::whole(sweep)]
        }
    }
}

impl Schedule {
    /// The schedules that could be fastest; they all give the same bits. There are several only
    /// for a sweep too large for the cores' own caches, where it depends on the processor, on the
    /// number of threads and on the addresses which of them wins. The first has ordinary stores.
    pub fn candidates(sweep: &Sweep, cpu: Cpu, threads: usize) -> Vec<Self> {
        let Some(direct) = Vectors::direct(sweep, cpu) else {
            return Self::for_columns(sweep, cpu, threads).unwrap_or_else(|| vec![Self::Plain]);
        };
        if !is_large(sweep, cpu, threads) {
            let packed = direct.packed(sweep, cpu, &direct.strands(sweep));
            return vec![Self::Vectors(packed.map_or(direct, |(packed, _)| packed))];
        }
        let strands = Strand::unrelated(sweep);
        let cached = Vectors {
            prefetch: strands.iter().all(|strand| strand.has_few_streams(sweep)),
            one_layout: strands
                .iter()
                .any(|strand| has_many_pointers(sweep, strand)),
            parts_outputs: strands.len() > 1,
            ..direct
        };
        let mut found = match cached.packed(sweep, cpu, &strands) {
            Some((packed, true)) => vec![packed],
            Some((packed, false)) => vec![packed, cached],
            None => vec![cached],
        };
        if cpu.vector_bytes >= 32 {
            let streaming = found.iter().flat_map(|own| own.streaming(sweep, &strands));
            found.extend(Vec::from_iter(streaming));
        }
        let last = found[found.len() - 1];
        if !cached.prefetch && sweep.is_dense() && !sweep.only_reduces() {
            found.push(Vectors {
                prefetch: true,
                ..cached
            });
        }
        let is_light = strands[0].len() < HEAVY_STORE;
        if cached.prefetch && found[0] == cached && is_light {
            // Many threads fill the memory system by themselves, and prefetching may only crowd it.
            // Some processors also follow a stream that is read anyway better without help.
            if threads >= 4 || last == cached {
                found.push(Vectors {
                    prefetch: false,
                    ..cached
                });
            }
            if sweep.order.len() > 2 && !sweep.reduces() {
                found.push(Vectors {
                    planes: PLANES_IN_TURN,
                    prefetch: last != cached,
                    ..last
                });
            }
        }
        found.into_iter().map(Self::Vectors).collect()
    }

    /// Those of a sweep that is ordered along one loop. Unless that is the innermost, the cells of a row are
    /// independent, and find those of the level before in a cache.
    fn for_columns(sweep: &Sweep, cpu: Cpu, threads: usize) -> Option<Vec<Self>> {
        let column = sweep
            .column
            .filter(|own| own.loads_first && !sweep.reduces())?;
        if sweep.order.last() != Some(&column.along)
            && let Some(direct) = Vectors::along_rows(sweep, cpu)
        {
            let may_prefetch = is_large(sweep, cpu, threads) && sweep.has_few_streams();
            let ways = [true, false].into_iter().skip(usize::from(!may_prefetch));
            let rows = |prefetch| Self::Vectors(Vectors { prefetch, ..direct });
            return Some(ways.map(rows).collect());
        }
        let simplest = Vectors::simplest(sweep, cpu);
        Carried::of(sweep)?.lane_loop(simplest.lanes)?;
        let is_light = sweep.body().len() < HEAVY_STORE && (cpu.vector_bytes as i64) < LINE_BYTES;
        Some(vec![Self::Columns(Vectors {
            group: simplest.lanes * if is_light { 2 } else { 1 },
            ..simplest
        })])
    }

    /// The schedule for the blocks of fused steps, whose data is in a cache. They have so many `planes`, or all
    /// if that is zero.
    pub fn within_caches(sweep: &Sweep, cpu: Cpu, planes: i64) -> Self {
        let Some(direct) = Vectors::direct(sweep, cpu) else {
            return Self::Plain;
        };
        let take_turns = sweep.order().len() == 3
            && sweep.has_few_streams()
            && (2..=FEW_PLANES).contains(&planes);
        Self::Vectors(Vectors {
            planes: if take_turns { FEW_PLANES } else { 1 },
            one_layout: is_large(sweep, cpu, 1) && has_many_pointers(sweep, &Strand::whole(sweep)),
            minds_aliases: true,
            ..direct
        })
    }

    /// The cells that are computed at a time.
    pub fn lanes(sweep: &Sweep, cpu: Cpu) -> i64 {
        let has_vectors =
            Vectors::direct(sweep, cpu).is_some() || Self::for_columns(sweep, cpu, 1).is_some();
        if has_vectors {
            Vectors::simplest(sweep, cpu).lanes
        } else {
            1
        }
    }

    /// The shapes of block that could be fastest: for the core's own cache, and for a share of the
    /// next one, which on some processors is quick enough that longer runs through memory win.
    pub fn block_shapes(self, sweep: &Sweep, cpu: Cpu) -> Vec<Vec<i64>> {
        if sweep.reduces() {
            // Blocks decide the order of terms, so they are the same on every call and processor.
            return vec![block_shape(sweep, 1 << 20, 1)];
        }
        if let Some(depth) = sweep.column_depth() {
            return vec![column_block_shape(sweep, depth, cpu.core_cache_bytes)];
        }
        let (mut own, mut planes) = (cpu.core_cache_bytes, 1);
        if let Self::Vectors(vectors) = self {
            let strands = vectors.strands(sweep);
            let packing = Packing::new(sweep, &strands[0], vectors);
            if !packing.is_empty() {
                return vec![packing.block_shape(sweep)];
            }
            (own, planes) = (own * strands.len() as u64, vectors.planes);
        }
        let caches = [own, 8 * own].into_iter().skip(usize::from(planes > 1));
        let mut shapes = Vec::from_iter(caches.map(|bytes| block_shape(sweep, bytes, planes)));
        shapes.dedup();
        shapes
    }
}

/// Whether it is far too large for the own caches of so many cores.
fn is_large(sweep: &Sweep, cpu: Cpu, threads: usize) -> bool {
    sweep.bytes() > 8 * cpu.core_cache_bytes * threads as u64
}

/// Whether the rows that a strand touches in each cell are too many for the registers.
fn has_many_pointers(sweep: &Sweep, strand: &Strand) -> bool {
    let inner = Variable::Counter(sweep.order[sweep.order.len() - 1]);
    let row = |(access, _): (&Access, _)| {
        let mut row = Component::of(sweep, access).first;
        (row.subscripts).retain(|subscript| subscript.coefficient(inner) == 0);
        row
    };
    let rows = HashSet::<_>::from_iter(strand.accesses(sweep).map(row));
    rows.len() > FEW_ROWS || !strand.has_few_streams(sweep)
}

/// The most passes that a block should have in each loop, outermost first, so that what a
/// stencil reads again is still in a cache: the layer condition.
fn block_shape(sweep: &Sweep, cache_bytes: u64, planes: i64) -> Vec<i64> {
    let mut shape = sweep.counts();
    let reuse = sweep.reuse_distances();
    let Some(outer) = (0..shape.len().saturating_sub(1)).find(|&at| reuse[at] > 0 && shape[at] > 1)
    else {
        return shape;
    };
    let per_cell = planes * sweep.bytes_per_cell() + reuse[outer] * sweep.loaded_bytes_per_cell();
    let mut cells = (cache_bytes as i64 * 3 / 4 / per_cell).max(1);
    for at in (outer + 1..shape.len()).rev().filter(|_| sweep.independent) {
        // Short rows starve the prefetcher, and thin blocks read their halo too often.
        let fewest = if at + 1 == shape.len() {
            2048
        } else {
            8 * reuse[at].max(1)
        };
        shape[at] = shape[at].min(cells.max(fewest));
        cells /= shape[at].max(1);
    }
    shape
}

/// Whole columns, which lie at this `depth`, and so few that two levels of them stay in a cache.
fn column_block_shape(sweep: &Sweep, depth: usize, cache_bytes: u64) -> Vec<i64> {
    let mut shape = sweep.counts();
    let mut cells = (cache_bytes as i64 / 4 / sweep.bytes_per_cell().max(1)).max(2048);
    for passes in shape[depth + 1..].iter_mut().rev() {
        *passes = (*passes).min(cells.max(1));
        cells /= (*passes).max(1);
    }
    shape
}

/// The bytes from cell to cell, if all stores fill whole lines at that pace, and none of those is read.
fn streamed_pitch(sweep: &Sweep) -> Option<i64> {
    if sweep.only_reduces() || !sweep.is_aligned() || sweep.is_in_place() {
        return None;
    }
    let (anchor, stores) = (sweep.anchor(), || {
        sweep.body().stores().map(|(store, _)| store)
    });
    let pace = |store| (sweep.pitch(store), sweep.size(store));
    let components = Vec::from_iter(stores().map(|store| Component::in_row(sweep, store)));
    let mut cells = components.iter().flatten();
    sweep.pitch(anchor).filter(|_| {
        stores().all(|store| pace(store) == pace(anchor))
            && cells.all(|own| own.whole_cell(&components).is_some())
    })
}

/// Whether all stores complete their lines in the same cells.
fn fill_lines_together(sweep: &Sweep, strand: &Strand) -> bool {
    let phases = |access| {
        let moves = [sweep.strides(access), vec![sweep.start(access) as i64]].concat();
        Vec::from_iter(moves.iter().map(|bytes| bytes.rem_euclid(LINE_BYTES)))
    };
    (strand.stores(sweep).windows(2)).all(|pair| phases(pair[0]) == phases(pair[1]))
}

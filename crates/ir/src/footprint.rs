//! The fewest bytes that a sweep must move: each element that it touches, counted once.

use std::collections::BTreeMap;

use crate::{Access, ArrayId, Placement};

/// Distinct bytes touched by a sweep.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    /// Bytes read.
    pub loaded: u64,
    /// Bytes written.
    pub stored: u64,
    /// Bytes read, written or both: what a cache must hold.
    pub resident: u64,
}

/// The half-open range of positions on each axis.
type Block = Vec<(i128, i128)>;

impl Placement<'_> {
    /// Counts the distinct bytes. It is exact where each subscript follows at most one counter, and
    /// arrays are either the same view or share nothing. Arrays that are accessed indirectly are left out.
    pub fn footprint(&self) -> Footprint {
        if self.cells() == 0 {
            return Footprint::default();
        }
        let (body, touches) = (&self.nest().body, self.nest().body.touches());
        let is_direct = |access: &&Access| touches.iter().all(|touch| touch.array != access.array);
        Footprint {
            loaded: self.distinct_bytes(body.inputs().filter(is_direct)),
            stored: self.distinct_bytes(body.stores().map(|store| store.0).filter(is_direct)),
            resident: self.distinct_bytes(body.accesses().filter(is_direct)),
        }
    }

    fn distinct_bytes<'a>(&self, accesses: impl Iterator<Item = &'a Access>) -> u64 {
        // Strided accesses can only share elements if they are on the same sub-lattice.
        let mut lattices: BTreeMap<_, Vec<Block>> = BTreeMap::new();
        for access in accesses {
            let layout = self.layout(access.array);
            let (mut lattice, mut block) = (Vec::new(), Block::new());
            for (subscript, &stride) in access.subscripts.iter().zip(&layout.strides) {
                let mut counters = subscript.counters();
                let step =
                    (counters.next()).map(|(along, slope)| slope * self.ranges()[along.0].step);
                let step = i128::from(step.unwrap_or(1).abs());
                let [low, high] = if stride == 0 {
                    [0, 0]
                } else {
                    self.extremes(subscript)
                };
                lattice.push((step, low % step));
                block.push((low / step, high / step + 1));
            }
            let mut arrays = (0..access.array.0).map(ArrayId);
            let view = arrays.find(|&other| self.layout(other) == layout);
            let key = (view.unwrap_or(access.array), lattice);
            lattices.entry(key).or_default().push(block);
        }
        let mut elements: BTreeMap<ArrayId, u64> = BTreeMap::new();
        for ((array, _), blocks) in &lattices {
            let blocks: Vec<_> = blocks.iter().map(Vec::as_slice).collect();
            let count = elements.entry(*array).or_default();
            *count = count.saturating_add(union_volume(&blocks));
        }
        // The elements of a view may overlap, as those of a sliding window do.
        let bytes = elements.into_iter().map(|(array, count)| {
            let size = self.element_size(array);
            let span = self.layout(array).span(size);
            count
                .saturating_mul(size as u64)
                .min(span.end.abs_diff(span.start))
        });
        bytes.fold(0, u64::saturating_add)
    }
}

/// Cuts the first axis at every block's ends, and measures each slab by its cross-section.
fn union_volume(blocks: &[&[(i128, i128)]]) -> u64 {
    if blocks.first().is_none_or(|block| block.is_empty()) {
        return blocks.len().min(1) as u64;
    }
    let mut cuts: Vec<_> = blocks
        .iter()
        .flat_map(|block| [block[0].0, block[0].1])
        .collect();
    cuts.sort_unstable();
    cuts.dedup();
    let slabs = cuts.windows(2).map(|slab| {
        let covering = blocks
            .iter()
            .filter(|block| (block[0].0..block[0].1).contains(&slab[0]));
        let section: Vec<_> = covering.map(|block| &block[1..]).collect();
        union_volume(&section).saturating_mul((slab[1] - slab[0]) as u64)
    });
    slabs.fold(0, u64::saturating_add)
}

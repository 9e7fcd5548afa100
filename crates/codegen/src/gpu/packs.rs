//! Covers the elements that a thread touches with few, wide, aligned memory operations.

use std::collections::BTreeSet;
use std::ops::Range;

/// What is known of a pointer at compile time: it is `remainder` past a multiple of `modulus`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Alignment {
    pub modulus: i64,
    pub remainder: i64,
}

/// Elements of `size` bytes, at `offsets` from a pointer of known alignment.
pub(super) struct Elements<'a> {
    pub offsets: &'a BTreeSet<i64>,
    pub size: i64,
    pub alignment: Alignment,
}

impl Elements<'_> {
    /// The bytes to load for the element at `offset`: the narrowest aligned pack that holds all
    /// elements that can be had together with it.
    pub fn load(&self, offset: i64) -> Range<i64> {
        let wanted = |pack: &Range<i64>| self.offsets.range(pack.clone()).count();
        let most = self.packs(offset).map(|pack| wanted(&pack)).max();
        let narrowest = self.packs(offset).find(|pack| Some(wanted(pack)) == most);
        narrowest.unwrap_or(offset..offset + self.size)
    }

    /// The bytes to store with the element at `offset`: the widest aligned pack without a gap.
    pub fn store(&self, offset: i64) -> Range<i64> {
        let is_full = |pack: &Range<i64>| {
            self.offsets.range(pack.clone()).count() as i64 * self.size == pack.end - pack.start
        };
        self.packs(offset)
            .filter(is_full)
            .last()
            .unwrap_or(offset..offset + self.size)
    }

    /// The aligned packs that hold the element at `offset`, narrowest first.
    fn packs(&self, offset: i64) -> impl Iterator<Item = Range<i64>> {
        let Alignment { modulus, remainder } = self.alignment;
        let widths = std::iter::successors(Some(self.size), |width| Some(2 * width));
        widths
            .take_while(move |&width| width <= modulus)
            .map(move |width| {
                let start = offset - (offset + remainder).rem_euclid(width);
                start..start + width
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn floats(offsets: &BTreeSet<i64>, remainder: i64) -> Elements<'_> {
        Elements {
            offsets,
            size: 4,
            alignment: Alignment {
                modulus: 16,
                remainder,
            },
        }
    }

    #[test]
    fn a_row_with_its_two_neighbours_takes_one_wide_and_two_narrow_loads() {
        let offsets = BTreeSet::from([-4, 0, 4, 8, 12, 16]);
        let loads = [-4, 8, 16].map(|offset| floats(&offsets, 0).load(offset));
        assert_eq!(loads, [-4..0, 0..16, 16..20]);
    }

    #[test]
    fn a_misaligned_store_is_split_and_never_covers_a_gap() {
        let offsets = BTreeSet::from([0, 4, 8, 12]);
        let stores = [0, 4, 8, 12].map(|offset| floats(&offsets, 4).store(offset));
        assert_eq!(stores, [0..4, 4..12, 4..12, 12..16]);
    }
}

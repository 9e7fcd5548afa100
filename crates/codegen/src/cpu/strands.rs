//! Parts of a body that take turns along each row.
//!
//! Large arrays tend to start at the same offset in a page, and rows of 1024 floats do so too. Their
//! lines then compete for one set of the first-level cache, and if there are more than it has ways, each
//! is evicted before its second use. Outputs that share little work get a loop each instead.

use std::collections::BTreeSet;

use kernroof_ir::{Access, ValueId};

use super::schedule::LINE_BYTES;
use crate::sweep::Sweep;

/// Addresses this far apart compete for the ways of one set.
const WAY_BYTES: u64 = 4096;
const WAYS: usize = 8;

/// Some stores, and all that they are computed from.
#[derive(Clone)]
pub(super) struct Strand(BTreeSet<ValueId>);

impl Strand {
    pub fn whole(sweep: &Sweep) -> Self {
        Self(sweep.body().iter().map(|(value, _)| value).collect())
    }

    /// They may run in any order. There is only one unless that gains.
    pub fn all(sweep: &Sweep) -> Vec<Self> {
        let whole = Self::whole(sweep);
        let crowding = whole.crowding(sweep);
        if sweep.reduces() || crowding <= WAYS {
            return vec![whole];
        }
        let mut strands = Vec::<Self>::new();
        for (store, _) in (sweep.body().iter()).filter(|(_, each)| each.op.is_effect()) {
            let own = Self::of_store(sweep, store);
            let is_tied = |other: &mut Self| {
                own.overwrites(other, sweep) || other.overwrites(&own, sweep) || own.repeats(other)
            };
            let tied = Vec::from_iter(strands.extract_if(.., is_tied));
            strands.push(tied.iter().fold(own, Self::joined));
        }
        let mut packed = Vec::<Self>::new();
        for own in strands {
            let has_room = |other: &&mut Self| own.clone().joined(other).crowding(sweep) <= WAYS;
            match packed.iter_mut().find(has_room) {
                Some(other) => *other = own.joined(other),
                None => packed.push(own),
            }
        }
        if packed.iter().all(|own| own.crowding(sweep) < crowding) {
            packed
        } else {
            vec![whole]
        }
    }

    fn of_store(sweep: &Sweep, store: ValueId) -> Self {
        let (is_behind, varying) = (sweep.body().behind([store]), sweep.varying());
        let values = varying.map(|(value, _)| value);
        Self((values.filter(|value| is_behind[value.0]).chain([store])).collect())
    }

    pub fn has(&self, value: ValueId) -> bool {
        self.0.contains(&value)
    }

    /// The number of its instructions.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    fn joined(mut self, other: &Self) -> Self {
        self.0.extend(&other.0);
        self
    }

    /// Whether half of its work or more is also the other's.
    fn repeats(&self, other: &Self) -> bool {
        2 * self.0.intersection(&other.0).count() >= self.len()
    }

    fn accesses<'a>(&self, sweep: &Sweep<'a>) -> impl Iterator<Item = (&'a Access, bool)> {
        let ops = self.0.iter().map(|&value| &sweep.body()[value].op);
        ops.filter_map(|op| Some((op.access()?, op.is_effect())))
    }

    /// Whether it may store to what the other touches. That is then in the same cell.
    fn overwrites(&self, other: &Self, sweep: &Sweep) -> bool {
        let meet = |a: &Access, b: &Access| {
            let size = sweep.size(a).max(sweep.size(b)) as u64;
            sweep.placement.spans_overlap(a.array, b.array)
                && (sweep.strides(a) != sweep.strides(b)
                    || sweep.start(a).abs_diff(sweep.start(b)) < size)
        };
        let mut stores = self.accesses(sweep).filter(|&(_, is_store)| is_store);
        stores.any(|(store, _)| other.accesses(sweep).any(|(access, _)| meet(store, access)))
    }

    /// Whether a load, such as a left neighbour's, has the offset in a page of the store of the vector
    /// before. The processor then takes it to depend on that, and waits.
    pub fn follows_own_stores(&self, sweep: &Sweep, lanes: i64) -> bool {
        let reach = |store: &Access| lanes * sweep.size(store);
        self.loads_behind_stores(sweep, reach).contains(&true)
    }

    /// Whether more than two thirds of its loads have the offsets of stores of the last few vectors.
    pub fn mostly_follows_own_stores(&self, sweep: &Sweep) -> bool {
        let loads = self.loads_behind_stores(sweep, |_| 2 * LINE_BYTES);
        3 * loads.iter().filter(|&&is_behind| is_behind).count() > 2 * loads.len()
    }

    /// For each load, whether its offset in a page lies within the `reach` of a store's, and before it.
    fn loads_behind_stores(&self, sweep: &Sweep, reach: impl Fn(&Access) -> i64) -> Vec<bool> {
        let (stores, loads): (Vec<_>, Vec<_>) =
            self.accesses(sweep).partition(|&(_, is_store)| is_store);
        let is_behind = |(load, _)| {
            stores.iter().any(|&(store, _)| {
                let behind = sweep.start(store).wrapping_sub(sweep.start(load)) % WAY_BYTES;
                (1..=reach(store)).contains(&(behind as i64))
            })
        };
        loads.into_iter().map(is_behind).collect()
    }

    /// Whether it needs more lines in one set than that has ways.
    pub fn is_crowded(&self, sweep: &Sweep) -> bool {
        self.crowding(sweep) > WAYS
    }

    /// The most lines that it needs in one set at a time.
    fn crowding(&self, sweep: &Sweep) -> usize {
        let line = LINE_BYTES as u64;
        let starts = self.accesses(sweep).map(|(access, _)| sweep.start(access));
        let mut streams = Vec::from_iter(BTreeSet::from_iter(starts));
        streams.dedup_by(|next, first| *next - *first < line);
        let rivals = |&own: &u64| {
            let is_rival = |other: &&u64| other.wrapping_sub(own) % WAY_BYTES < line;
            streams.iter().filter(is_rival).count()
        };
        streams.iter().map(rivals).max().unwrap_or(0)
    }
}

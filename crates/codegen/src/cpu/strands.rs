//! Parts of a body that take turns along each row.
//!
//! Large arrays tend to start at the same offset in a page, and rows of 1024 floats do so too. Their
//! lines then compete for one set of the first-level cache, and if there are more than it has ways, each
//! is evicted before its second use. Outputs that share little work get a loop each instead. Those that
//! share nothing can even take turns block by block, each with the caches to itself.

use std::collections::BTreeSet;

use kernroof_ir::{Access, ValueId};

use super::components::Component;
use super::schedule::LINE_BYTES;
use crate::sweep::{Sweep, by_stream, same_stream};

/// Addresses this far apart compete for the ways of one set.
const WAY_BYTES: u64 = 4096;
const WAYS: usize = 8;
/// With more streams than this, prefetch instructions cost more than they save, and a pointer
/// for each no longer fits the registers.
const FEW_STREAMS: usize = 8;
/// More outputs take too long to compare with each other.
const MOST_PARTED_STORES: usize = 64;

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
        let strands = Self::tied_by(sweep, Self::repeats);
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

    /// Those that share neither a value nor a stream. They may run in any order.
    pub fn unrelated(sweep: &Sweep) -> Vec<Self> {
        if sweep.reduces() || !(2..=MOST_PARTED_STORES).contains(&sweep.body().stores().count()) {
            return vec![Self::whole(sweep)];
        }
        Self::tied_by(sweep, |own, other| {
            let streams = |strand: &Self| {
                let leaders = strand.leading_loads(sweep).into_iter();
                let all = leaders.chain(strand.leading_stores(sweep));
                Vec::from_iter(all.map(|access| Component::of(sweep, access).first))
            };
            !own.0.is_disjoint(&other.0) || {
                let others = streams(other);
                (streams(own).iter()).any(|a| others.iter().any(|b| same_stream(a, b)))
            }
        })
    }

    /// One for each store, but those that have to stay together or that `are_tied` are joined.
    fn tied_by(sweep: &Sweep, are_tied: impl Fn(&Self, &Self) -> bool) -> Vec<Self> {
        let mut strands = Vec::<Self>::new();
        for (store, _) in (sweep.body().iter()).filter(|(_, each)| each.op.is_effect()) {
            let own = Self::of_store(sweep, store);
            let is_tied = |other: &mut Self| {
                are_tied(&own, other)
                    || own.overwrites(other, sweep)
                    || other.overwrites(&own, sweep)
            };
            let tied = Vec::from_iter(strands.extract_if(.., is_tied));
            strands.push(tied.iter().fold(own, Self::joined));
        }
        strands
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

    /// Each with whether it is a store.
    pub fn accesses<'a>(&self, sweep: &Sweep<'a>) -> impl Iterator<Item = (&'a Access, bool)> {
        let ops = self.0.iter().map(|&value| &sweep.body()[value].op);
        ops.filter_map(|op| Some((op.access()?, op.is_effect())))
    }

    pub fn loads<'a>(&self, sweep: &Sweep<'a>) -> Vec<&'a Access> {
        let loads = self.accesses(sweep).filter(|&(_, is_store)| !is_store);
        loads.map(|(load, _)| load).collect()
    }

    pub fn stores<'a>(&self, sweep: &Sweep<'a>) -> Vec<&'a Access> {
        let stores = self.accesses(sweep).filter(|&(_, is_store)| is_store);
        stores.map(|(store, _)| store).collect()
    }

    /// As [`Sweep::leading_loads`], but components that lie side by side are one stream.
    pub fn leading_loads<'a>(&self, sweep: &Sweep<'a>) -> Vec<&'a Access> {
        leaders(sweep, self.loads(sweep))
    }

    pub fn leading_stores<'a>(&self, sweep: &Sweep<'a>) -> Vec<&'a Access> {
        leaders(sweep, self.stores(sweep))
    }

    /// Whether a core can follow them all, even in several planes at a time.
    pub fn has_few_streams(&self, sweep: &Sweep) -> bool {
        self.leading_loads(sweep).len() + self.leading_stores(sweep).len() <= FEW_STREAMS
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

/// Of each stream, the access that is furthest ahead in memory.
fn leaders<'a>(sweep: &Sweep, accesses: Vec<&'a Access>) -> Vec<&'a Access> {
    let streams = by_stream(accesses, |access| Component::of(sweep, access).first);
    streams.iter().map(|stream| sweep.leader(stream)).collect()
}

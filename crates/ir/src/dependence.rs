//! Which cells may run at the same time, judged from the addresses that they touch.
//!
//! Working on addresses, not on subscripts, answers for a field that is updated in place, for two
//! names of one array and for interleaved views alike.

use std::collections::BTreeSet;

use crate::lattice::{Term, can_reach, can_reach_by_moving};
use crate::rewrite::{Sharing, with_stores_last};
use crate::{Access, Address, ArrayId, LoopId, Nest, Op, Placement};

/// How freely the cells of a placement can be scheduled.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dependences {
    /// A field that one cell writes and another touches. Cells must then run in the nest's order.
    pub ordered_by: Option<ArrayId>,
    /// The loop along which they must, if there is only one. The cells that differ in nothing but its
    /// counter are a *column*, and columns are independent.
    pub column: Option<LoopId>,
    /// An equivalent nest that loads each element once, and stores only after all loads, if cells or
    /// columns are independent and there is one. Vector schedules need this form.
    pub reordered: Option<Nest>,
}

/// The arrays of a call overlap so that the result would depend on the schedule.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Race {
    /// Two arguments share memory.
    #[error(
        "'{written}' overlaps '{other}' in memory, so one cell would overwrite what another uses; \
         expected separate arrays: pass a copy for one of them"
    )]
    Arrays {
        /// The array that is stored to.
        written: String,
        /// The array that it overlaps.
        other: String,
    },
    /// A destination overlaps itself, as a broadcast array does.
    #[error(
        "'{written}' is written, but with strides {strides:?} (in bytes) its elements overlap each \
         other; expected an array with memory of its own for every cell: pass a copy"
    )]
    Elements {
        /// The array that is stored to.
        written: String,
        /// Its strides.
        strides: Vec<i64>,
    },
}

/// The cells that touch the same elements.
#[derive(Default)]
pub(crate) struct Meetings {
    /// A field in which they do.
    pub field: Option<ArrayId>,
    /// The loops in whose counters they differ.
    pub loops: BTreeSet<LoopId>,
    /// Whether their distance changes from cell to cell.
    is_irregular: bool,
}

impl Meetings {
    /// The dependences of a nest that runs as it is written.
    pub fn as_written(&self) -> Dependences {
        Dependences {
            ordered_by: self.field,
            column: self
                .loops
                .first()
                .copied()
                .filter(|_| self.loops.len() == 1),
            reordered: None,
        }
    }
}

/// An access, resolved.
struct Walk<'a> {
    access: &'a Access,
    address: Address,
    start: i128,
    size: i128,
}

impl Placement<'_> {
    /// Finds how freely cells can be scheduled, as far as their affine accesses go.
    pub fn dependences(&self) -> Result<Dependences, Race> {
        let (meetings, body) = (self.meetings()?, &self.nest().body);
        let mut dependences = meetings.as_written();
        dependences.column.take_if(|_| body.is_indirect());
        let is_parallel = meetings.field.is_none() || dependences.column.is_some();
        if is_parallel && !meetings.is_irregular {
            let sharing = |a: &Access, b: &Access| self.sharing_in_one_cell(a, b);
            dependences.reordered = with_stores_last(body, sharing).map(|body| Nest {
                loops: self.nest().loops.clone(),
                body,
            });
        }
        Ok(dependences)
    }

    pub(crate) fn meetings(&self) -> Result<Meetings, Race> {
        self.check_results()?;
        let body = &self.nest().body;
        if body.is_indirect() && self.cells() > 0 {
            self.check_indirect_arrays()?;
        }
        let instructions = body.iter().filter(|_| self.cells() > 0);
        let walks: Vec<_> = instructions
            .filter_map(|(_, instruction)| {
                Some((self.walk(instruction.op.access()?), &instruction.op))
            })
            .collect();
        let mut meetings = Meetings::default();
        for (store, _) in walks.iter().filter(|(_, op)| matches!(op, Op::Store(..))) {
            for (other, _) in &walks {
                if self.meet_in_other_cells(store, other) {
                    self.check_one_field(store.access.array, other.access.array)?;
                    meetings.field = Some(store.access.array);
                    meetings.is_irregular |= store.address.strides != other.address.strides;
                    let loops = (0..self.ranges().len()).map(LoopId);
                    let apart = loops.filter(|&along| self.meet_across(along, store, other));
                    meetings.loops.extend(apart);
                }
            }
        }
        Ok(meetings)
    }

    /// Whether the two accesses touch an element in the same or in different cells.
    pub(crate) fn meet(&self, a: &Access, b: &Access) -> bool {
        let (a, b) = (self.walk(a), self.walk(b));
        self.spans_overlap(a.access.array, b.access.array)
            && can_reach(&self.distances(&a, &b, None), window(&a, &b))
    }

    fn walk<'a>(&self, access: &'a Access) -> Walk<'a> {
        let address = self.address(access);
        Walk {
            access,
            start: i128::from(self.layout(access.array).address) + i128::from(address.offset),
            size: self.element_size(access.array) as i128,
            address,
        }
    }

    /// A dependence is part of the rule only if it is within one field with distinct elements.
    pub(crate) fn check_one_field(&self, written: ArrayId, other: ArrayId) -> Result<(), Race> {
        let name = |array: ArrayId| self.kernel().arrays[array.0].name.clone();
        if written != other {
            let (written, other) = (name(written), name(other));
            return Err(Race::Arrays { written, other });
        }
        let layout = self.layout(written);
        let moves = differences(&layout.strides, layout.shape.iter().copied());
        let reach = self.element_size(written) as i128 - 1;
        if can_reach_by_moving(&moves, -reach..=reach) {
            let (written, strides) = (name(written), layout.strides.clone());
            return Err(Race::Elements { written, strides });
        }
        Ok(())
    }

    fn meet_in_other_cells(&self, a: &Walk, b: &Walk) -> bool {
        if !self.spans_overlap(a.access.array, b.access.array) {
            return false;
        }
        let counts = || self.ranges().iter().map(|range| range.count);
        if a.address.strides == b.address.strides {
            return can_reach_by_moving(&differences(&a.address.strides, counts()), window(a, b));
        }
        // Walks of different shapes that meet at all are taken to meet in different cells.
        can_reach(&self.distances(a, b, None), window(a, b))
    }

    /// For walks that meet: whether they may do so in different passes of one loop.
    fn meet_across(&self, along: LoopId, a: &Walk, b: &Walk) -> bool {
        let (stride, last) = (a.address.strides[along.0], self.ranges()[along.0].count - 1);
        if stride != b.address.strides[along.0] || last == 0 {
            return last > 0;
        }
        [stride, -stride].into_iter().any(|stride| {
            let mut terms = self.distances(a, b, Some(along));
            terms.push(Term {
                stride: stride.into(),
                low: 1,
                high: last.into(),
            });
            can_reach(&terms, window(a, b))
        })
    }

    /// How far `a` can have moved beyond `b`, by all loops but the one that is `left_out`.
    fn distances(&self, a: &Walk, b: &Walk, left_out: Option<LoopId>) -> Vec<Term> {
        let loops = || (0..self.ranges().len()).filter(|&at| Some(LoopId(at)) != left_out);
        let terms = [(a, 1), (b, -1)].into_iter().flat_map(|(walk, sign)| {
            loops().map(move |at| Term {
                stride: sign * i128::from(walk.address.strides[at]),
                low: 0,
                high: (self.ranges()[at].count - 1).into(),
            })
        });
        terms.collect()
    }

    /// For a store and another access, which meet in different cells only at a fixed distance.
    fn sharing_in_one_cell(&self, a: &Access, b: &Access) -> Sharing {
        if a == b {
            return Sharing::Same;
        }
        if self.cells() == 0 || !self.spans_overlap(a.array, b.array) {
            return Sharing::Disjoint;
        }
        let element = |access: &Access| self.kernel().arrays[access.array.0].element;
        let same_type = element(a) == element(b);
        let (a, b) = (self.walk(a), self.walk(b));
        if a.address.strides != b.address.strides || !window(&a, &b).contains(&0) {
            Sharing::Disjoint
        } else if a.start == b.start && same_type {
            Sharing::Same
        } else {
            Sharing::Partial
        }
    }
}

/// How far `a` must have moved beyond `b` for their elements to share a byte.
fn window(a: &Walk, b: &Walk) -> std::ops::RangeInclusive<i128> {
    let distance = b.start - a.start;
    distance - a.size + 1..=distance + b.size - 1
}

/// The distances between any two points of a grid.
fn differences(strides: &[i64], counts: impl Iterator<Item = i64>) -> Vec<Term> {
    let term = |(&stride, count): (&i64, i64)| Term {
        stride: stride.into(),
        low: (1 - count).into(),
        high: (count - 1).into(),
    };
    strides.iter().zip(counts).map(term).collect()
}

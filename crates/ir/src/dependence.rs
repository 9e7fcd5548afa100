//! Which cells may run at the same time, judged from the addresses that they touch.
//!
//! Working on addresses, not on subscripts, answers for a field that is updated in place, for two
//! names of one array and for interleaved views alike.

use crate::lattice::{Term, can_reach, can_reach_by_moving};
use crate::rewrite::{Sharing, with_stores_last};
use crate::{Access, Address, ArrayId, Nest, Op, Placement};

/// How freely the cells of a placement can be scheduled.
#[derive(Clone, Debug, PartialEq)]
pub struct Dependences {
    /// A field that one cell writes and another touches. Cells must then run in the nest's order.
    pub ordered_by: Option<ArrayId>,
    /// An equivalent nest that loads each element once, and stores only after all loads, if cells
    /// are independent and there is one. Vector schedules need this form.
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
        let mut ordered_by = None;
        for (store, _) in walks.iter().filter(|(_, op)| matches!(op, Op::Store(..))) {
            for (other, _) in &walks {
                if self.meet_in_other_cells(store, other) {
                    self.check_one_field(store.access.array, other.access.array)?;
                    ordered_by = Some(store.access.array);
                }
            }
        }
        let sharing = |a: &Access, b: &Access| self.sharing_in_one_cell(a, b);
        let body = ordered_by
            .is_none()
            .then(|| with_stores_last(body, sharing));
        let reordered = body.flatten().map(|body| Nest {
            loops: self.nest().loops.clone(),
            body,
        });
        Ok(Dependences {
            ordered_by,
            reordered,
        })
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
        let terms = [(a, 1), (b, -1)].into_iter().flat_map(|(walk, sign)| {
            let loops = walk.address.strides.iter().zip(counts());
            loops.map(move |(&stride, count)| Term {
                stride: sign * i128::from(stride),
                low: 0,
                high: (count - 1).into(),
            })
        });
        can_reach(&terms.collect::<Vec<_>>(), window(a, b))
    }

    /// For a store and another access, when it is known that different cells do not meet.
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

//! The cells of a nest with constant bounds, and the elements that its accesses reach.

use std::ops::Range as Span;

use crate::{Access, Affine, Loop, LoopId, Nest, Range, Variable};

/// A span of each axis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cuboid(pub Vec<Span<i64>>);

impl Cuboid {
    /// All of an array.
    pub fn whole(shape: &[i64]) -> Self {
        Self(shape.iter().map(|&length| 0..length).collect())
    }

    /// The number of its cells.
    pub fn volume(&self) -> i64 {
        let lengths = self.0.iter().map(|span| (span.end - span.start).max(0));
        lengths.product()
    }

    /// What is left of it around an `inner` one, in slabs that do not overlap.
    pub fn around(&self, inner: &Self) -> Vec<Self> {
        if inner.volume() == 0 {
            return vec![self.clone()];
        }
        let (mut rest, mut slabs) = (self.clone(), Vec::new());
        for (axis, (own, inner)) in self.0.iter().zip(&inner.0).enumerate() {
            for end in [own.start..inner.start, inner.end..own.end] {
                rest.0[axis] = end;
                slabs.extend((rest.volume() > 0).then(|| rest.clone()));
            }
            rest.0[axis] = inner.clone();
        }
        slabs
    }

    pub(super) fn holds(&self, other: &Self) -> bool {
        (self.0.iter().zip(&other.0)).all(|(a, b)| a.start <= b.start && b.end <= a.end)
    }

    pub(super) fn meets(&self, other: &Self) -> bool {
        (self.0.iter().zip(&other.0)).all(|(a, b)| a.start.max(b.start) < a.end.min(b.end))
    }

    /// The one that `parts` fill, each cell once.
    pub(super) fn tiled_by(parts: &[Self]) -> Option<Self> {
        let mut hull = parts.first()?.clone();
        for (at, part) in parts.iter().enumerate() {
            (!parts[..at].iter().any(|other| other.meets(part))).then_some(())?;
            for (all, own) in hull.0.iter_mut().zip(&part.0) {
                *all = all.start.min(own.start)..all.end.max(own.end);
            }
        }
        (parts.iter().map(Self::volume).sum::<i64>() == hull.volume()).then_some(hull)
    }

    pub(super) fn loops(&self) -> Vec<Loop> {
        let along = |span: &Span<i64>| Loop {
            start: span.start.into(),
            stop: span.end.into(),
            step: 1,
        };
        self.0.iter().map(along).collect()
    }
}

/// The values of each loop, in their order. There is at least one cell.
#[derive(Clone)]
pub(super) struct Cells(pub Vec<Range>);

impl Cells {
    pub fn of(nest: &Nest) -> Self {
        Self::of_loops(&nest.loops)
    }

    pub fn of_loops(loops: &[Loop]) -> Self {
        let range =
            |own: &Loop| Range::of_loop(own.start.constant(), own.stop.constant(), own.step);
        Self(loops.iter().map(range).collect())
    }

    /// By loop.
    pub fn hull(&self) -> Cuboid {
        let span = |range: &Range| range.rising().first..range.rising().last() + 1;
        Cuboid(self.0.iter().map(span).collect())
    }

    pub fn have_gaps(&self) -> bool {
        (self.0.iter()).any(|range| range.count > 1 && range.step.abs() > 1)
    }

    /// The same cells, with `is_turned` loops from their last value to their first.
    pub fn loops(&self, is_turned: impl Fn(LoopId) -> bool) -> Vec<Loop> {
        let mut loops = self.hull().loops();
        for (at, (along, range)) in loops.iter_mut().zip(&self.0).enumerate() {
            along.step = range.step * if is_turned(LoopId(at)) { -1 } else { 1 };
        }
        loops
    }

    pub fn rising_loops(&self) -> Vec<Loop> {
        self.loops(|along| self.0[along.0].step < 0)
    }

    /// The loops with several passes that do not move `access`.
    pub fn idle_loops(&self, access: &Access) -> Vec<LoopId> {
        let is_idle = |along: &LoopId| {
            let mut counters = access.subscripts.iter().flat_map(Affine::counters);
            self.0[along.0].count > 1 && counters.all(|(own, _)| own != *along)
        };
        (0..self.0.len()).map(LoopId).filter(is_idle).collect()
    }

    /// All that `access` may reach. An axis that follows a scalar has no bounds.
    pub fn reached_by(&self, access: &Access) -> Cuboid {
        let span = |subscript: &Affine| {
            if subscript.has_other_variables() {
                return i64::MIN..i64::MAX;
            }
            let (mut low, mut high) = (subscript.constant(), subscript.constant());
            for (along, slope) in subscript.counters() {
                let range = self.0[along.0];
                let (first, last) = (slope * range.first, slope * range.last());
                (low, high) = (low + first.min(last), high + first.max(last));
            }
            low..high + 1
        };
        Cuboid(access.subscripts.iter().map(span).collect())
    }

    /// The elements of `access`, if they leave no gaps and each belongs to one cell.
    pub fn filled_by(&self, access: &Access) -> Option<Cuboid> {
        let (reached, cells) = (self.reached_by(access), self.0.iter().map(|own| own.count));
        let is_bounded = reached.0.iter().all(|span| span.end < i64::MAX);
        let is_distinct = is_separable(access) && self.idle_loops(access).is_empty();
        (is_bounded && is_distinct && reached.volume() == cells.product()).then_some(reached)
    }

    /// Whether two accesses never touch the same element.
    pub fn keep_apart(&self, a: &Access, b: &Access) -> bool {
        let interleave = |(a, b): (&Affine, &Affine)| match a.terms() {
            &[(Variable::Counter(along), slope)] if a.terms() == b.terms() => {
                (a.constant() - b.constant()) % (slope * self.0[along.0].step) != 0
            }
            _ => false,
        };
        a.array != b.array
            || !self.reached_by(a).meets(&self.reached_by(b))
            || a.subscripts.iter().zip(&b.subscripts).any(interleave)
    }
}

/// Whether no subscript has two counters, and no counter is in two subscripts.
pub(super) fn is_separable(access: &Access) -> bool {
    let mut seen = Vec::new();
    access.subscripts.iter().all(|subscript| {
        let mut counters = subscript.counters();
        match (counters.next(), counters.next()) {
            (None, _) => true,
            (Some((along, _)), None) if !seen.contains(&along) => {
                seen.push(along);
                true
            }
            _ => false,
        }
    })
}

//! Finds the perfect, rectangular nest in a loop: assignments of scalars sink into the innermost
//! body, tiles are undone, and short inner loops are left to be unrolled.

use kernroof_ir::outline::{Compound, Term};
use kernroof_ir::{self as ir, Affine, LoopId, Nest, Variable};

use super::affine::affine;
use super::cell::Cell;
use super::{LoweredNest, Lowering, refuse};
use crate::error::Result;
use crate::routine::{Loop, Place, Statement, Uses, arrays, variables};

/// An inner loop with a fixed start and at most so many passes is part of the cell.
const SHORT: i64 = 9;

/// The inner loop, if all else in the body can move into it without changing what happens.
fn inner(outer: &Loop) -> Option<(&[Statement], &Loop)> {
    let (Statement::Loop(inner), before) = outer.body.split_last()? else {
        return None;
    };
    let is_short =
        inner.first.parts.is_empty() && inner.passes().is_some_and(|passes| passes <= SHORT);
    if is_short && !inner.body.iter().any(Statement::has_loop) {
        return None;
    }
    let inside = Uses::of(&inner.body).writes;
    let (mut later, changed, stored) = (
        variables(&Uses::of(before).writes),
        variables(&inside),
        arrays(&inside),
    );
    for statement in before {
        let Statement::Assign(Place::Variable(variable), ..) = statement else {
            return None;
        };
        let reads = Uses::of(std::slice::from_ref(statement)).reads;
        let read = variables(&reads);
        let repeats = read.is_disjoint(&changed)
            && read.is_disjoint(&later)
            && arrays(&reads).is_disjoint(&stored);
        if !repeats || changed.contains(variable) {
            return None;
        }
        later.remove(variable);
    }
    // With no pass of the inner loop, the assignments would be lost.
    (before.is_empty() || inner.passes() != Some(0)).then_some((before, inner))
}

/// If `point` runs through one tile of `tile`, which is at `depth`: its first and last value over
/// all tiles.
fn untiled(tile: &Loop, depth: usize, point: &Loop) -> Option<(i64, i64)> {
    let start = Term::counter(depth);
    let end = start
        .offset(tile.step - 1)
        .filter(|_| point.first == start && point.step == 1 && tile.step > 1)?;
    let limit = match point.last.as_compound() {
        _ if point.last == end => i64::MAX,
        Some(Compound::Minimum(a, b)) if *a == end => b.as_constant()?,
        Some(Compound::Minimum(a, b)) if *b == end => a.as_constant()?,
        // `min(start + size, n)` as the end that is not reached.
        _ => match point.last.offset(1)?.as_compound()? {
            Compound::Minimum(a, b) if a.offset(-1)? == end => b.as_constant()? - 1,
            Compound::Minimum(a, b) if b.offset(-1)? == end => a.as_constant()? - 1,
            _ => return None,
        },
    };
    let last = tile.last.as_constant()?.checked_add(tile.step - 1)?;
    Some((tile.first.as_constant()?, last.min(limit)))
}

impl<'a> Lowering<'a> {
    /// For one loop, or for statements without one.
    pub(super) fn nest(&mut self, run: &'a [Statement], depth: usize) -> Result<LoweredNest> {
        let (mut loops, mut body) = (Vec::new(), Vec::new());
        if let [Statement::Loop(outermost)] = run {
            let mut current = outermost;
            while let Some((before, next)) = inner(current) {
                loops.push(current);
                body.extend(before);
                current = next;
            }
            loops.push(current);
            body.extend(&current.body);
        } else {
            body.extend(run);
        }
        let (mut counters, mut ranges) = (vec![None; depth], Vec::new());
        let mut add = |start: i64, stop: i64, step| {
            ranges.push(ir::Loop {
                start: start.into(),
                stop: stop.into(),
                step,
            });
            Affine::from(Variable::Counter(LoopId(ranges.len() - 1)))
        };
        let (mut whole, mut is_reordered) = (vec![None; loops.len()], false);
        for (at, own) in loops.iter().enumerate() {
            if !own.swaps.is_empty() {
                return refuse(
                    "pointers trade arrays in a loop that is not the outermost time loop",
                    own.at,
                );
            }
            let points = (at + 1..loops.len())
                .find_map(|point| Some((point, untiled(own, depth + at, loops[point])?)));
            let counter = match (points, whole[at], own.passes()) {
                (Some((point, range)), ..) => {
                    (whole[point], is_reordered) = (Some(range), true);
                    counters.push(None);
                    continue;
                }
                (None, Some((first, last)), _) => Some(add(first, last + 1, 1)),
                (None, None, Some(_)) if own.step > 0 && own.first.parts.is_empty() => Some(add(
                    own.first.constant,
                    own.last.constant.saturating_add(1),
                    own.step,
                )),
                (None, None, Some(passes))
                    if self.ascends && own.step < 0 && own.first.parts.is_empty() =>
                {
                    is_reordered = true;
                    let lowest = own.first.constant + (passes - 1) * own.step;
                    Some(add(lowest, own.first.constant + 1, -own.step))
                }
                (None, None, Some(passes)) => affine(&own.first, &counters)
                    .and_then(|first| first.plus(own.step, &add(0, passes, 1))),
                (None, None, None) => None,
            };
            if counter.is_none() {
                return refuse(
                    "this loop's bounds depend on an outer counter, and kernroof compiles only rectangular nests",
                    own.at,
                );
            }
            counters.push(counter);
        }
        if ranges.is_empty() {
            ranges.push(ir::Loop {
                start: 0.into(),
                stop: 1.into(),
                step: 1,
            });
        }
        let body = Cell::lower(self, counters, &body, run[0].at())?;
        let (nest, at) = (
            Nest {
                loops: ranges,
                body,
            },
            run[0].at(),
        );
        Ok(LoweredNest {
            nest,
            at,
            is_reordered,
        })
    }
}

//! Checks that a step needs nothing of what its temporaries held before it.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::Program;
use crate::{Access, ArrayId, Border, Bordered, Constant, Layout, Op, Placement, Range};

/// A temporary is read where the step has not written it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum TemporaryError {
    #[error(
        "the temporary '{field}' is read at {index:?} before a stage of the step has written it there; write it first and on those cells, give the program borders, or pass it as an ordinary field"
    )]
    Unwritten { field: String, index: Vec<i64> },
    #[error(
        "the temporary '{field}' is read at points of a list, so the step must first write all of it, but leaves out {index:?}; write it with ghost_layers=0, or pass it as an ordinary field"
    )]
    Listed { field: String, index: Vec<i64> },
    #[error(
        "the temporary '{0}' is read before a stage of the step has reduced into it; put that stage first, or pass it as an ordinary result"
    )]
    Unreduced(String),
}

/// The indices of some elements, by axis.
type Elements = Vec<Range>;

impl Program {
    /// Checks one step with these arguments, up to a stage that cannot run on them at all. The results
    /// of reductions among the `temporaries` are taken to start each step afresh.
    pub fn check_temporaries(
        &self,
        temporaries: &[ArrayId],
        layouts: &[Layout],
        scalars: &[Constant],
    ) -> Result<(), TemporaryError> {
        let mut written = vec![Vec::new(); layouts.len()];
        let name = |array: ArrayId| self.kernel.arrays[array.0].name.clone();
        for (nest, borders) in self.nests() {
            let Ok(bordered) = Bordered::new(&self.kernel, nest, layouts, scalars, borders) else {
                break;
            };
            let Ok(placement) = bordered.placement() else {
                break;
            };
            let (mut stored, mut own) = (HashSet::new(), Vec::new());
            let instructions = nest.body.iter().zip(bordered.centred().body.iter());
            for ((_, instruction), (_, centred)) in instructions {
                let op = &instruction.op;
                let array = (op.array().or(op.target())).or(self.kernel.result_read_by(op));
                let Some(array) = array.filter(|array| temporaries.contains(array)) else {
                    continue;
                };
                let missing = |read: &Elements| first_missing(read, &written[array.0]);
                match (op, centred.op.access()) {
                    (Op::Reduce(..), _) => own.push((array, Elements::new())),
                    _ if placement.cells() == 0 => {}
                    (Op::Store(access, _), _) => {
                        stored.insert(access);
                        own.extend(
                            fills_box(access).then(|| (array, elements(&placement, access))),
                        );
                    }
                    (Op::Load(access), _) if starts_from_constant(&placement, access, borders) => {}
                    (Op::Load(access), Some(centred)) if !stored.contains(access) => {
                        // A recurrence finds its own results, after its first passes.
                        let lag = placement
                            .lag_behind_store(centred)
                            .filter(|_| access == centred);
                        let first = lag.map(|(along, passes)| placement.shortened(along, passes));
                        let cells = first.as_ref().unwrap_or(&placement);
                        if let Some(index) = missing(&elements(cells, centred)) {
                            let field = name(array);
                            return Err(TemporaryError::Unwritten { field, index });
                        }
                    }
                    (Op::Gather(_), _) => {
                        let lengths = layouts[array.0].shape.iter();
                        let all = lengths.map(|&length| Range::up_to(0, length, 1)).collect();
                        if let Some(index) = missing(&all) {
                            let field = name(array);
                            return Err(TemporaryError::Listed { field, index });
                        }
                    }
                    (Op::Variable(_), _) if written[array.0].is_empty() => {
                        return Err(TemporaryError::Unreduced(name(array)));
                    }
                    _ => {}
                }
            }
            for (array, elements) in own {
                written[array.0].push(elements);
            }
        }
        Ok(())
    }
}

/// Whether `load` finds only a constant border and what earlier passes have stored, as a recursive filter does.
fn starts_from_constant(placement: &Placement, load: &Access, borders: &[Border]) -> bool {
    let lag = placement.lag_behind_store(load);
    lag.is_some_and(|(along, _)| matches!(borders.get(along.0), Some(Border::Constant(_))))
}

/// Whether it touches all of its [`elements`], as one on a diagonal does not.
fn fills_box(access: &Access) -> bool {
    let mut seen = HashSet::new();
    access.subscripts.iter().all(|subscript| {
        subscript.counters().count() <= 1
            && subscript.counters().all(|(along, _)| seen.insert(along))
    })
}

/// Among them are all that `access` touches.
fn elements(placement: &Placement, access: &Access) -> Elements {
    let indices = access.subscripts.iter().map(|subscript| {
        let [low, high] = placement.extremes(subscript);
        let step = match Vec::from_iter(subscript.counters())[..] {
            [(along, slope)] => slope.saturating_mul(placement.ranges()[along.0].step),
            _ => 1,
        };
        Range::up_to(low as i64, high as i64 + 1, step.saturating_abs())
    });
    indices.collect()
}

/// An element of `read` that is in none of `written`.
fn first_missing(read: &[Range], written: &[Elements]) -> Option<Vec<i64>> {
    let has = |range: Range, index: i64| {
        (range.first..=range.last()).contains(&index) && (index - range.first) % range.step == 0
    };
    let holds_all = |elements: &Elements| {
        elements.iter().zip(read).all(|(&own, read)| {
            has(own, read.first) && has(own, read.last()) && read.step % own.step == 0
        })
    };
    if written.iter().any(holds_all) {
        return None;
    }
    // One index stands for all that lie in the same ones of `written`, on the axes so far.
    let mut classes = BTreeMap::from([(vec![true; written.len()], Vec::new())]);
    for (axis, range) in read.iter().enumerate() {
        let (mut along, mut holders) = (BTreeMap::new(), Vec::new());
        for index in telling_indices(*range, written.iter().map(|elements| elements[axis])) {
            holders.clear();
            holders.extend(written.iter().map(|elements| has(elements[axis], index)));
            if !along.contains_key(&holders) {
                along.insert(holders.clone(), index);
            }
        }
        let mut refined = BTreeMap::new();
        for (before, start) in &classes {
            for (holders, &index) in &along {
                let both = Vec::from_iter(before.iter().zip(holders).map(|(a, b)| a & b));
                refined.insert(both, [&start[..], &[index]].concat());
            }
        }
        classes = refined;
    }
    classes.remove(&vec![false; written.len()])
}

/// Some indices of `read`, with the first of all those that lie in the same ones of `written`.
fn telling_indices(read: Range, written: impl Iterator<Item = Range> + Clone) -> BTreeSet<i64> {
    // Between two ends of ranges, the pattern repeats after this many indices.
    let steps = BTreeSet::from_iter(written.clone().map(|own| own.step));
    let period = steps.into_iter().fold(1, i64::saturating_mul);
    let ends = written.flat_map(|own| [own.first, own.last() + 1]);
    let after = |end: i64| {
        let start = ((end - read.first).max(0) + read.step - 1) / read.step;
        (start..read.count.min(start.saturating_add(period))).map(|at| read.first + at * read.step)
    };
    ends.chain([read.first]).flat_map(after).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_element_is_found_whenever_a_walk_over_all_finds_one() {
        let range = |n: i64| Range::up_to(n % 4, 4 + n / 4 % 3 * 5, 1 + n / 12 % 3);
        let all = |own: Range| (0..own.count).map(move |at| own.first + at * own.step);
        for n in 0..36 * 36 * 36 {
            let (read, written) = (range(n), [range(n / 36), range(n / 36 / 36)]);
            let is_missing = |index: &i64| !written.into_iter().flat_map(all).any(|i| i == *index);
            assert_eq!(
                first_missing(&[read], &written.map(|own| vec![own])),
                all(read).find(is_missing).map(|index| vec![index]),
            );
        }
    }

    #[test]
    fn a_gap_is_found_in_an_axis_too_long_to_walk() {
        let [half, end] = [1 << 50, 1 << 51];
        let written = [(0, half), (half + 1, end)].map(|(a, b)| vec![Range::up_to(a, b, 1)]);
        let read = [Range::up_to(0, end, 1)];
        assert_eq!(first_missing(&read, &written), Some(vec![half]));
        assert_eq!(first_missing(&read, &[]), Some(vec![0]));
    }
}

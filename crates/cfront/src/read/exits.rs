//! Finds the pass in which a jump leaves a loop, which is then the loop's last.
//!
//! A jump's condition is a choice among sets of inequalities. Within one set, the first pass that
//! meets all those that become true is the only one at which the others can still be.

use kernroof_ir::outline::{Compound, Condition, Term};

use super::header::Header;
use super::reader::Reader;
use super::state::{Destination, Jump};
use crate::routine::distance;

const MOST_ALTERNATIVES: usize = 64;
/// The passes that are tried in turn where a condition is not linear.
const MOST_TRIED: i64 = 1 << 20;

/// How a loop ends.
pub struct Exit {
    /// The counter's last value.
    pub last: Term,
    /// Whether some jump is always made.
    pub is_sure: bool,
    /// The jumps that go further, with conditions on the counters outside the loop.
    pub onward: Vec<Jump>,
}

/// Lists of terms, of one of which none is negative.
fn alternatives(condition: &Condition) -> Option<Vec<Vec<&Term>>> {
    let all = match condition {
        Condition::NotNegative(term) => vec![vec![term]],
        Condition::Any(parts) => {
            Option::<Vec<_>>::from_iter(parts.iter().map(alternatives))?.concat()
        }
        Condition::All(parts) => parts.iter().try_fold(vec![Vec::new()], |so_far, part| {
            let more = alternatives(part)?;
            let joined = |a: Vec<_>| more.iter().map(move |b| [&a[..], b].concat());
            let pairs = so_far.into_iter().flat_map(joined);
            Some(Vec::from_iter(pairs)).filter(|all| all.len() <= MOST_ALTERNATIVES)
        })?,
        Condition::Unknown => return None,
    };
    (all.len() <= MOST_ALTERNATIVES).then_some(all)
}

impl Reader<'_> {
    /// For the loop that is about to be entered. `None` if a condition cannot be solved.
    pub(super) fn exit(&self, header: &Header, jumps: &[Jump]) -> Option<Exit> {
        let depth = self.context.levels.len();
        let (mut last, mut hits) = (header.last.clone(), Vec::new());
        for jump in jumps {
            for candidate in self.candidates(header, &jump.when)? {
                let holds = jump.when.with_counter(depth, &candidate)?;
                let is_reached = Condition::NotNegative(distance(&candidate, &last, header.step)?);
                let hit = self.decided(&Condition::all([holds, is_reached]));
                last = Term::choice(&hit, &candidate, &last)?;
                hits.push(hit);
            }
        }
        let (is_left, mut onward) = (Condition::any(hits), Vec::new());
        let goes_on = |jump: &&Jump| jump.to != Destination::AfterLoop;
        for jump in jumps.iter().filter(goes_on) {
            let is_this = match jumps {
                [_] => true.into(),
                _ => jump.when.with_counter(depth, &last)?,
            };
            let when = self.decided(&Condition::all([is_left.clone(), is_this]));
            if when.as_constant() != Some(false) {
                let jump = jump.clone();
                onward.push(Jump { when, ..jump });
            }
        }
        let is_sure = is_left.as_constant() == Some(true);
        Some(Exit {
            last,
            is_sure,
            onward,
        })
    }

    /// Values of the counter, among which is the first at which `condition` holds, if it ever does.
    fn candidates(&self, header: &Header, condition: &Condition) -> Option<Vec<Term>> {
        let depth = self.context.levels.len();
        let solve = |terms: &Vec<&Term>| {
            let mut passes = Term::from(0);
            for term in terms {
                let growth = term.slope(depth)?.checked_mul(header.step)?;
                if growth > 0 {
                    let lack = term.with_counter(depth, &header.first)?.times(-1)?;
                    let needed =
                        Compound::Quotient(lack.offset(growth - 1)?, growth.into()).term()?;
                    let is_later = self.decided(&Condition::exceeds(&needed, &passes, 0));
                    passes = Term::choice(&is_later, &needed, &passes)?;
                }
            }
            header.first.plus(header.step, &passes)
        };
        let solved = alternatives(condition).and_then(|all| all.iter().map(solve).collect());
        solved.or_else(|| tried(header, condition, depth))
    }

    /// Without the comparisons whose outcome is the same in all passes of the open loops.
    fn decided(&self, condition: &Condition) -> Condition {
        condition.rewritten(&|part| {
            let range = match part {
                Condition::NotNegative(term) => self.prover().range(term),
                _ => None,
            };
            match range {
                Some(range) if range.low >= 0 => true.into(),
                Some(range) if range.high < 0 => false.into(),
                _ => part.clone(),
            }
        })
    }
}

/// The first value at which a condition on nothing but this counter holds, if there is one.
fn tried(header: &Header, condition: &Condition, depth: usize) -> Option<Vec<Term>> {
    let uses_outer = |term: &&Term| (0..depth).any(|outer| term.uses_counter(outer));
    let (first, last) = (header.first.as_constant()?, header.last.as_constant()?);
    let mut counters = vec![first; depth + 1];
    if condition.terms().iter().any(uses_outer) {
        return None;
    }
    for _ in 0..MOST_TRIED {
        if counters[depth].cmp(&last) == header.step.cmp(&0) {
            return Some(Vec::new());
        } else if condition.holds(&counters) {
            return Some(vec![counters[depth].into()]);
        }
        counters[depth] = counters[depth].checked_add(header.step)?;
    }
    None
}

//! How often a condition on the counters holds in a nest.
//!
//! Each loop is cut where a comparison changes, and each piece is split by the remainders that are
//! tested. One pass then stands for all of its class, unless the loops inside depend on the counter
//! in some other way. Then the passes are all taken, or an even sample if they are many.

use kernroof_ir::outline::{Atom, Compound, Condition, Term};

use crate::routine::Loop;

/// The points of a nest that may be looked at.
const BUDGET: f64 = 65536.0;
/// The samples that one loop takes at most.
const MOST_SAMPLES: f64 = 1024.0;
/// Multiples of it fall evenly between whole numbers, and follow no period.
const GOLDEN: f64 = 0.618_033_988_749_895;

/// How one loop's counter enters the conditions and the bounds further in.
struct Dependence<'a> {
    depth: usize,
    /// Terms that are linear in it, and whose signs matter.
    edges: Vec<&'a Term>,
    period: i64,
    /// Whether nothing else changes from pass to pass.
    is_steady: bool,
}

impl<'a> Dependence<'a> {
    fn add_condition(&mut self, condition: &'a Condition) {
        for term in condition.terms() {
            self.add_sign(term);
        }
    }

    fn add_sign(&mut self, term: &'a Term) {
        let mut uses_inner = false;
        term.visit(&mut |atom| {
            uses_inner |= matches!(*atom, Atom::Counter(depth) if depth > self.depth)
        });
        match term.slope(self.depth) {
            Some(0) => {}
            Some(_) if !uses_inner => self.edges.push(term),
            _ => self.add_value(term),
        }
    }

    fn add_value(&mut self, term: &'a Term) {
        for (atom, _) in &term.parts {
            let Atom::Compound(compound, _) = atom else {
                self.is_steady &= *atom != Atom::Counter(self.depth);
                continue;
            };
            match &**compound {
                Compound::Choice(condition, a, b) => {
                    self.add_condition(condition);
                    self.add_value(a);
                    self.add_value(b);
                }
                Compound::Remainder(a, divisor)
                    if divisor.as_constant() > Some(0)
                        && a.slope(self.depth).is_some_and(|slope| slope != 0) =>
                {
                    if self.period % divisor.constant != 0 {
                        self.period = self.period.saturating_mul(divisor.constant);
                    }
                    // A remainder has the sign of its dividend.
                    self.add_sign(a);
                }
                other => other.terms().iter().for_each(|a| self.add_value(a)),
            }
        }
    }
}

/// The passes in which a first condition holds, and those in which a second does too.
#[derive(Clone, Copy, Default)]
struct Tally {
    given: f64,
    both: f64,
}

struct Counting<'a> {
    loops: &'a [&'a Loop],
    given: &'a Condition,
    condition: &'a Condition,
    dependences: Vec<Dependence<'a>>,
}

/// Of the passes of the last of `loops` in which `given` holds, the share in which `condition` does.
pub fn share(loops: &[&Loop], given: &Condition, condition: &Condition) -> f64 {
    if let Some(holds) = condition.as_constant() {
        return holds.into();
    }
    let dependence = |depth: usize| {
        let mut found = Dependence {
            depth,
            edges: Vec::new(),
            period: 1,
            is_steady: true,
        };
        found.add_condition(given);
        found.add_condition(condition);
        for inner in &loops[depth + 1..] {
            found.add_value(&inner.first);
            found.add_value(&inner.last);
        }
        found
    };
    let dependences = (0..loops.len()).map(dependence).collect();
    let counting = Counting {
        loops,
        given,
        condition,
        dependences,
    };
    let tally = counting.within(&mut Vec::new(), BUDGET);
    if tally.given > 0.0 {
        tally.both / tally.given
    } else {
        1.0
    }
}

impl Counting<'_> {
    fn within(&self, counters: &mut Vec<i64>, budget: f64) -> Tally {
        let Some(own) = self.loops.get(counters.len()) else {
            let is_given = self.given.holds(counters);
            let both = is_given && self.condition.holds(counters);
            return Tally {
                given: is_given.into(),
                both: both.into(),
            };
        };
        let (first, mut sum) = (own.first.value(counters), Tally::default());
        let samples = self.samples(own, counters, budget);
        for &(pass, weight) in &samples {
            counters.push(first.wrapping_add(own.step.wrapping_mul(pass)));
            let inside = self.within(counters, budget / samples.len() as f64);
            counters.pop();
            sum.given += inside.given * weight;
            sum.both += inside.both * weight;
        }
        sum
    }

    /// Passes of a loop, each with the number of those that it stands for.
    fn samples(&self, own: &Loop, counters: &[i64], budget: f64) -> Vec<(i64, f64)> {
        let (depth, first) = (counters.len(), own.first.value(counters));
        let (dependence, step) = (&self.dependences[depth], i128::from(own.step));
        let ahead = (i128::from(own.last.value(counters)) - i128::from(first)) * step.signum();
        let passes = (ahead.div_euclid(step.abs()) + 1).clamp(0, i64::MAX.into());
        let (mut cuts, start) = (vec![0, passes as i64], [counters, &[first]].concat());
        for edge in &dependence.edges {
            let growth = i128::from(edge.coefficient(&Atom::Counter(depth))) * step;
            let root = (-i128::from(edge.value(&start)) * growth.signum()).div_euclid(growth.abs());
            cuts.extend([root, root + 1].map(|cut| cut.clamp(0, passes) as i64));
        }
        cuts.sort_unstable();
        cuts.dedup();
        let classes = |period: i64| {
            let of_piece = |piece: &[i64]| period.min(piece[1] - piece[0]) as f64;
            cuts.windows(2).map(of_piece).sum::<f64>()
        };
        let is_periodic = classes(dependence.period) <= budget;
        let period = if is_periodic { dependence.period } else { 1 };
        let unsteady = self.dependences[depth + 1..]
            .iter()
            .filter(|inner| !inner.is_steady);
        let allowed = budget
            .powf(1.0 / (1 + unsteady.count()) as f64)
            .min(MOST_SAMPLES);
        let mut samples = Vec::new();
        for piece in cuts.windows(2) {
            for start in piece[0]..piece[1].min(piece[0].saturating_add(period)) {
                let members = (piece[1] - start - 1) / period + 1;
                let wanted = if dependence.is_steady && (is_periodic || dependence.period == 1) {
                    1
                } else {
                    (allowed * members as f64 / passes as f64).ceil() as i64
                };
                let strata = wanted.clamp(1, members);
                let border = |stratum: i64| {
                    (i128::from(members) * i128::from(stratum) / i128::from(strata)) as i64
                };
                for stratum in 0..strata {
                    let (low, size) = (border(stratum), border(stratum + 1) - border(stratum));
                    let turn = stratum as f64 + counters.last().map_or(0.0, |&outer| outer as f64);
                    let offset = (size as f64 * (turn * GOLDEN).rem_euclid(1.0)) as i64;
                    samples.push((start + (low + offset.min(size - 1)) * period, size as f64));
                }
            }
        }
        samples
    }
}

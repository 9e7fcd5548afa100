//! Finds a range that holds every value that a term takes in its loops and branches.
//!
//! Interval arithmetic is exact for a linear term in a rectangular nest. Elsewhere the loops and
//! branches become linear inequalities, with a case for each side of a minimum or choice, and
//! Fourier-Motzkin elimination projects them onto the term. Leaving out a fact only widens the
//! range, so that is what happens whenever a number or the effort grows too large.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use kernroof_ir::outline::{Atom, Compound, Condition, Term};

const FAR: i128 = 1 << 100;
const MAX_CASES: usize = 128;
const MAX_INEQUALITIES: usize = 128;
/// Parts of inequalities that all proofs about one function may handle.
pub const EFFORT: usize = 3_000_000;

/// Inclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub low: i128,
    pub high: i128,
}

impl Interval {
    pub const ALL: Self = Self {
        low: -FAR,
        high: FAR,
    };

    pub fn new(low: impl Into<i128>, high: impl Into<i128>) -> Self {
        let (low, high) = (low.into(), high.into());
        // A value this large fits no type, which is refused whatever follows from it.
        let [low, high] = [low, high].map(|it| it.clamp(-FAR, FAR));
        Self { low, high }
    }

    pub fn of_type(ty: kernroof_ir::Type) -> Self {
        Self::new(*ty.integer_range().start(), *ty.integer_range().end())
    }

    /// A value of `self` that `allowed` lacks.
    pub fn outside(self, allowed: Self) -> Option<i128> {
        let below = (self.low < allowed.low).then_some(self.low);
        below.or((self.high > allowed.high).then_some(self.high))
    }

    pub fn meet(self, other: Self) -> Self {
        Self::new(self.low.max(other.low), self.high.min(other.high))
    }

    fn hull(self, other: Self) -> Self {
        Self::new(self.low.min(other.low), self.high.max(other.high))
    }

    /// For an operation whose extremes lie at the corners.
    fn corners(self, other: Self, operation: fn(i128, i128) -> i128) -> Self {
        let row = |a| [other.low, other.high].map(|b| operation(a, b));
        let ([a, b], [c, d]) = (row(self.low), row(self.high));
        Self::new(a.min(b).min(c).min(d), a.max(b).max(c).max(d))
    }

    fn magnitude(self) -> i128 {
        self.low.abs().max(self.high.abs())
    }
}

/// A loop: its counter takes `first`, `first + step` and so on, and does not pass `last`.
#[derive(Clone, Debug)]
pub struct Level {
    pub first: Term,
    pub last: Term,
    pub step: i64,
    /// It holds all those values.
    pub span: Interval,
}

/// What is known at a place in the code.
#[derive(Clone, Debug, Default)]
pub struct Context {
    pub levels: Vec<Level>,
    pub guards: Vec<Condition>,
}

pub struct Prover<'a> {
    pub context: &'a Context,
    /// The values that an integer array holds.
    pub contents: &'a dyn Fn(usize) -> Interval,
    pub effort: &'a Cell<usize>,
}

impl Prover<'_> {
    /// A quick range, which treats all counters as independent.
    pub fn interval(&self, term: &Term) -> Interval {
        let start = Interval::new(term.constant, term.constant);
        term.parts.iter().fold(start, |sum, (atom, factor)| {
            let factor = Interval::new(*factor, *factor);
            let part = self.of_atom(atom).corners(factor, i128::saturating_mul);
            Interval::new(sum.low + part.low, sum.high + part.high)
        })
    }

    fn of_atom(&self, atom: &Atom) -> Interval {
        let compound = match atom {
            Atom::Compound(compound, _) => compound,
            Atom::Counter(depth) if *depth < self.context.levels.len() => {
                return self.context.levels[*depth].span;
            }
            _ => return Interval::ALL,
        };
        let both = |a, b| (self.interval(a), self.interval(b));
        match &**compound {
            Compound::Loaded(array, _) => (self.contents)(*array),
            Compound::Choice(_, a, b) => self.interval(a).hull(self.interval(b)),
            Compound::Product(a, b) => match both(a, b) {
                (x, _) if a == b => Interval::new(0, x.corners(x, i128::saturating_mul).high),
                (a, b) => a.corners(b, i128::saturating_mul),
            },
            Compound::Minimum(a, b) => self.interval(a).corners(self.interval(b), i128::min),
            Compound::Maximum(a, b) => self.interval(a).corners(self.interval(b), i128::max),
            Compound::Quotient(a, b) => match both(a, b) {
                (a, b) if b.low.min(b.high) > 0 => a.corners(b, |a, b| a / b),
                (a, _) => Interval::new(-a.magnitude(), a.magnitude()),
            },
            Compound::Remainder(a, b) => {
                let (a, b) = both(a, b);
                let most = (b.magnitude() - 1).max(0);
                Interval::new(a.low.clamp(-most, 0), a.high.clamp(0, most))
            }
        }
    }

    /// A value outside `allowed` that the term may take.
    pub fn escape(&self, term: &Term, allowed: Interval) -> Option<i128> {
        self.interval(term).outside(allowed)?;
        self.range(term)?.outside(allowed)
    }

    /// The range, or `None` if the place is never reached.
    pub fn range(&self, term: &Term) -> Option<Interval> {
        let (rough, Context { levels, guards }) = (self.interval(term), self.context);
        if levels.iter().any(|it| it.span.low > it.span.high) {
            return None;
        }
        let is_fixed = |it: &Level| it.first.parts.is_empty() && it.last.parts.is_empty();
        let is_linear = (term.parts.iter()).all(|it| matches!(it.0, Atom::Counter(_)));
        let is_exact = is_linear && guards.is_empty() && levels.iter().all(is_fixed);
        if is_exact || !self.spend(1) {
            return Some(rough);
        }
        let mut cases = MAX_CASES;
        let found = self.cases(self.facts(term), Vec::new(), Vec::new(), &mut cases)?;
        Some(found.meet(rough)).filter(|it| it.low <= it.high)
    }

    fn spend(&self, effort: usize) -> bool {
        self.effort.set(self.effort.get().saturating_sub(effort));
        self.effort.get() > 0
    }

    fn facts(&self, goal: &Term) -> Vec<Condition> {
        let mut facts = self.context.guards.clone();
        for (depth, level) in self.context.levels.iter().enumerate() {
            let counter = Term::counter(depth);
            let (low, high) = match level.step > 0 {
                true => (&level.first, &level.last),
                false => (&level.last, &level.first),
            };
            facts.push(Condition::exceeds(&counter, low, 0));
            facts.push(Condition::exceeds(high, &counter, 0));
            let stepped = level.first.plus(level.step, &Atom::Passes(depth).into());
            let stepped = stepped.filter(|_| level.step.abs() > 1);
            facts.extend(stepped.map(|it| Condition::equal(&counter, &it)));
        }
        facts.push(Condition::equal(&Atom::Goal.into(), goal));
        let (mut defined, mut next) = (BTreeSet::new(), 0);
        while next < facts.len() && self.spend(facts[next].terms().iter().map(|it| it.size()).sum())
        {
            let terms = facts[next].terms();
            let atoms = terms.iter().flat_map(|it| &it.parts).map(|it| it.0.clone());
            for atom in Vec::from_iter(atoms.filter(|it| defined.insert(it.clone()))) {
                facts.extend(self.definition(&atom));
            }
            next += 1;
        }
        facts
    }

    fn definition(&self, atom: &Atom) -> Option<Condition> {
        let Atom::Compound(compound, _) = atom else {
            return None;
        };
        let value = &Term::from(atom.clone());
        let (at_least, is) = (
            |a, b| Condition::exceeds(a, b, 0),
            |it| Condition::equal(value, it),
        );
        let between = |term: &Term, Interval { low, high }| {
            let [low, high] = [low, high].map(|it| i64::try_from(it).ok().map(Term::from));
            let low = low.map(|it| Condition::exceeds(term, &it, 0));
            let high = high.map(|it| Condition::exceeds(&it, term, 0));
            Condition::All(low.into_iter().chain(high).collect())
        };
        let is_positive = |it: &Term| it.as_constant().is_some_and(|it| it > 0);
        let mut facts = vec![between(value, self.of_atom(atom))];
        match &**compound {
            Compound::Minimum(a, b) => {
                let either = Condition::Any(vec![is(a), is(b)]);
                facts.extend([at_least(a, value), at_least(b, value), either]);
            }
            Compound::Maximum(a, b) => {
                let either = Condition::Any(vec![is(a), is(b)]);
                facts.extend([at_least(value, a), at_least(value, b), either]);
            }
            Compound::Choice(condition, a, b) => facts.push(Condition::Any(vec![
                Condition::All(vec![condition.clone(), is(a)]),
                Condition::All(vec![condition.opposite(), is(b)]),
            ])),
            Compound::Quotient(a, b) if is_positive(b) => {
                let (rest, most) = (a.plus(-b.constant, value)?, b.constant - 1);
                let is_natural = Condition::NotNegative(a.clone());
                let down = vec![
                    is_natural.opposite(),
                    between(&rest, Interval::new(-most, 0)),
                ];
                let up = Condition::All(vec![is_natural, between(&rest, Interval::new(0, most))]);
                facts.push(match self.interval(a).low {
                    0.. => up,
                    _ => Condition::Any(vec![up, Condition::All(down)]),
                });
            }
            Compound::Remainder(a, b) if is_positive(b) => {
                let quotient = Compound::Quotient(a.clone(), b.clone()).term()?;
                facts.push(Condition::equal(value, &a.plus(-b.constant, &quotient)?));
            }
            _ => {}
        }
        Some(Condition::All(facts))
    }

    /// The hull of the goal's ranges over all ways to take one part of each alternative.
    fn cases(
        &self,
        mut facts: Vec<Condition>,
        mut alternatives: Vec<Vec<Condition>>,
        mut inequalities: Vec<Term>,
        cases: &mut usize,
    ) -> Option<Interval> {
        while let Some(fact) = facts.pop() {
            match fact {
                Condition::NotNegative(term) => inequalities.push(term),
                Condition::All(all) => facts.extend(all),
                Condition::Any(any) => alternatives.insert(0, any),
                Condition::Unknown => {}
            }
        }
        let so_far = self.project(&inequalities)?;
        let affordable = |it: &Vec<_>| it.len() <= *cases && self.spend(inequalities.len());
        let Some(parts) = alternatives.pop().filter(affordable) else {
            return Some(so_far);
        };
        *cases -= parts.len();
        let case = |part| {
            self.cases(
                vec![part],
                alternatives.clone(),
                inequalities.clone(),
                cases,
            )
        };
        parts.into_iter().filter_map(case).reduce(Interval::hull)
    }

    /// Eliminates every atom but the goal from terms that are not negative.
    fn project(&self, inequalities: &[Term]) -> Option<Interval> {
        let mut rows = inequalities.to_vec();
        loop {
            rows = tightened(rows)?;
            let mut signs = BTreeMap::<&Atom, [usize; 2]>::new();
            for (atom, factor) in rows.iter().flat_map(|it| &it.parts) {
                signs.entry(atom).or_default()[usize::from(*factor > 0)] += 1;
            }
            signs.remove(&Atom::Goal);
            // Passes go last, as rounding them is what accounts for a loop's step.
            let cost =
                |it: &(&Atom, [usize; 2])| (matches!(it.0, Atom::Passes(_)), it.1[0] * it.1[1]);
            let Some((atom, [lower, upper])) = signs.into_iter().min_by_key(cost) else {
                break;
            };
            let widest = rows.iter().map(|it| it.parts.len()).max().unwrap_or(0);
            if !self.spend((rows.len() + lower * upper) * widest) {
                return Some(Interval::ALL);
            }
            let with = |sign| {
                rows.iter()
                    .filter(move |it| it.coefficient(atom).signum() == sign)
            };
            let combine = |a: &Term, b: &Term| {
                let (x, y) = (a.coefficient(atom), -b.coefficient(atom));
                a.times(y / gcd(x, y))?.plus(x / gcd(x, y), b)
            };
            let combined = with(1).flat_map(|a| with(-1).filter_map(move |b| combine(a, b)));
            rows = with(0).cloned().chain(combined).collect();
        }
        let bound = |it: &Term| match it.parts[0].1 {
            1 => Interval::new(-i128::from(it.constant), FAR),
            _ => Interval::new(-FAR, it.constant),
        };
        let range = rows.iter().map(bound).fold(Interval::ALL, Interval::meet);
        (range.low <= range.high).then_some(range)
    }
}

/// Divides each inequality by its common factor, rounding as integers allow, and keeps the
/// strongest of those that are parallel. `None` if one cannot hold.
fn tightened(rows: Vec<Term>) -> Option<Vec<Term>> {
    let mut strongest = BTreeMap::<Vec<(Atom, i64)>, i64>::new();
    for Term {
        mut parts,
        constant,
    } in rows
    {
        match parts.iter().fold(0, |all, it| gcd(all, it.1.abs())) {
            0 if constant < 0 => return None,
            0 => {}
            factor => {
                parts.iter_mut().for_each(|it| it.1 /= factor);
                let kept = strongest.entry(parts).or_insert(i64::MAX);
                *kept = constant.div_euclid(factor).min(*kept);
            }
        }
    }
    let rows = (strongest.into_iter()).map(|(parts, constant)| Term { parts, constant });
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|it| it.parts.len());
    rows.truncate(MAX_INEQUALITIES);
    Some(rows)
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

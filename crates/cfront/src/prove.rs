//! Finds a range that holds every value that a term takes in its loops and branches.
//!
//! Interval arithmetic is exact for a linear term in a rectangular nest. Elsewhere the loops and
//! branches become linear inequalities, with a case for each side of a minimum or choice, and
//! Fourier-Motzkin elimination projects them onto the term. Leaving out a fact only widens the
//! range, so that is what happens whenever a number or the effort grows too large.

use std::collections::{BTreeMap, BTreeSet};

use kernroof_ir::Interval;
use kernroof_ir::outline::{Atom, Compound, Condition, Term};

use crate::limits::Effort;
use crate::routine::Array;

const MAX_CASES: usize = 128;
const MAX_INEQUALITIES: usize = 128;
const MAX_POINTS: i128 = 1 << 17;

/// A loop: its counter takes `first`, `first + step` and so on, and does not pass `last`.
#[derive(Clone, Debug)]
pub struct Level {
    pub first: Term,
    pub last: Term,
    pub step: i64,
    /// It holds all those values.
    pub span: Interval,
}

impl Level {
    /// The lowest value and the highest.
    pub fn ends(&self) -> [&Term; 2] {
        match self.step {
            1.. => [&self.first, &self.last],
            _ => [&self.last, &self.first],
        }
    }
}

/// What is known at a place in the code.
#[derive(Clone, Debug, Default)]
pub struct Context {
    pub levels: Vec<Level>,
    pub guards: Vec<Condition>,
}

pub struct Prover<'a> {
    pub context: &'a Context,
    pub arrays: &'a [Array],
    pub effort: &'a Effort,
}

/// The search for one range.
struct Search {
    /// Those that may still be looked at.
    cases: usize,
    /// What interval arithmetic gives.
    rough: Interval,
    /// A case that stays within this need not be split.
    enough: Option<Interval>,
}

impl Search {
    fn is_content_with(&self, range: Interval) -> bool {
        let range = range.meet(self.rough);
        (self.enough).is_some_and(|enough| range.outside(enough).is_none())
    }
}

impl Prover<'_> {
    /// A quick range, which treats all counters as independent.
    pub fn interval(&self, term: &Term) -> Interval {
        let start = Interval::point(term.constant);
        term.parts.iter().fold(start, |sum, (atom, factor)| {
            let part = self.of_atom(atom).times(Interval::point(*factor));
            sum.corners(part, i128::saturating_add)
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
        let of = |term| self.interval(term);
        match &**compound {
            Compound::Loaded(array, _) => self.arrays[*array].values(),
            Compound::Choice(_, a, b) => of(a).hull(of(b)),
            Compound::Product(a, b) if a == b => {
                let range = of(a);
                Interval::new(0, range.times(range).high)
            }
            Compound::Product(a, b) => of(a).times(of(b)),
            Compound::Minimum(a, b) => of(a).corners(of(b), i128::min),
            Compound::Maximum(a, b) => of(a).corners(of(b), i128::max),
            Compound::Quotient(a, b) => of(a).quotient(of(b)),
            Compound::Remainder(a, b) => of(a).remainder(of(b)),
        }
    }

    /// A value outside `allowed` that the term may take.
    pub fn escape(&self, term: &Term, allowed: Interval) -> Option<i128> {
        self.interval(term).outside(allowed)?;
        self.range_beyond(term, Some(allowed))?.outside(allowed)
    }

    /// The highest value, if that is above `known`.
    pub fn highest_above(&self, term: &Term, known: i128) -> Option<i128> {
        let enough = Interval::new(i128::MIN, known);
        self.interval(term).outside(enough)?;
        Some(self.range_beyond(term, Some(enough))?.high).filter(|&high| high > known)
    }

    /// The range, or `None` if the place is never reached.
    pub fn range(&self, term: &Term) -> Option<Interval> {
        self.range_beyond(term, None)
    }

    /// A range that is as tight as [`Self::range`] only where it is not within `enough`.
    fn range_beyond(&self, term: &Term, enough: Option<Interval>) -> Option<Interval> {
        let (rough, Context { levels, guards }) = (self.interval(term), self.context);
        if levels.iter().any(|level| level.span.is_empty()) {
            return None;
        }
        let is_fixed = |level: &Level| level.ends().iter().all(|end| end.parts.is_empty());
        let is_exact = term.is_linear() && guards.is_empty() && levels.iter().all(is_fixed);
        if is_exact || !self.effort.spend(1) {
            return Some(rough);
        }
        let mut search = Search {
            cases: MAX_CASES,
            rough,
            enough,
        };
        let found = self.cases(self.facts(term), Vec::new(), Vec::new(), &mut search)?;
        let mut found = found.meet(rough);
        if enough.is_some() && !search.is_content_with(found) {
            found = self.tried(term).map_or(found, |all| all.meet(found));
        }
        Some(found).filter(|range| !range.is_empty())
    }

    /// For a product of counters, which inequalities cannot follow: its range from trying all their
    /// values, if those are few.
    fn tried(&self, term: &Term) -> Option<Interval> {
        let (levels, mut has_product) = (&self.context.levels, false);
        term.visit(&mut |atom| {
            has_product |=
                matches!(atom, Atom::Compound(own, _) if matches!(**own, Compound::Product(..)));
        });
        let (mut terms, mut depths, mut points) = (vec![term], Vec::new(), 1_i128);
        for (depth, level) in levels.iter().enumerate().rev() {
            if terms.iter().any(|own| own.uses_counter(depth)) {
                terms.extend(level.ends());
                depths.insert(0, depth);
                points = points.saturating_mul(
                    level
                        .span
                        .high
                        .saturating_sub(level.span.low)
                        .saturating_add(1),
                );
            }
        }
        // Values wrap around where they leave 64 bits.
        let fits = self
            .interval(term)
            .outside(Interval::new(-1_i64 << 48, 1_i64 << 48))
            .is_none();
        let is_worth = has_product && fits && term.loads().is_empty() && points <= MAX_POINTS;
        (is_worth && self.effort.spend(points as usize))
            .then(|| self.hull(term, &depths, &mut vec![0; levels.len()]))?
    }

    fn hull(&self, term: &Term, depths: &[usize], counters: &mut [i64]) -> Option<Interval> {
        let Some((&depth, inner)) = depths.split_first() else {
            return Some(Interval::point(term.value(counters)));
        };
        let [low, high] = self.context.levels[depth]
            .ends()
            .map(|end| end.value(counters));
        let at = |value| {
            counters[depth] = value;
            self.hull(term, inner, counters)
        };
        (low..=high).filter_map(at).reduce(Interval::hull)
    }

    fn facts(&self, goal: &Term) -> Vec<Condition> {
        let mut facts = self.context.guards.clone();
        for (depth, level) in self.context.levels.iter().enumerate() {
            let (counter, [low, high]) = (Term::counter(depth), level.ends());
            facts.push(Condition::exceeds(&counter, low, 0));
            facts.push(Condition::exceeds(high, &counter, 0));
            let stepped = level.first.plus(level.step, &Atom::Passes(depth).into());
            let stepped = stepped.filter(|_| level.step.abs() > 1);
            facts.extend(stepped.map(|value| Condition::equal(&counter, &value)));
        }
        facts.push(Condition::equal(&Atom::Goal.into(), goal));
        let (mut defined, mut next) = (BTreeSet::new(), 0);
        let size = |fact: &Condition| fact.terms().iter().map(|term| term.size()).sum();
        while next < facts.len() && self.effort.spend(size(&facts[next])) {
            let parts = facts[next].terms().into_iter().flat_map(|term| &term.parts);
            let new = parts.filter(|(atom, _)| defined.insert(atom.clone()));
            let definitions = Vec::from_iter(new.filter_map(|(atom, _)| self.definition(atom)));
            facts.extend(definitions);
            next += 1;
        }
        facts
    }

    fn definition(&self, atom: &Atom) -> Option<Condition> {
        let Atom::Compound(compound, _) = atom else {
            return None;
        };
        let value = &Term::from(atom.clone());
        let at_least = |a, b| Condition::exceeds(a, b, 0);
        let is = |term| Condition::equal(value, term);
        let is_positive = |term: &Term| term.as_constant() > Some(0);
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
                let within = |low, high| between(&rest, Interval::new(low, high));
                let down = vec![is_natural.opposite(), within(-most, 0)];
                let up = Condition::All(vec![is_natural, within(0, most)]);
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
        search: &mut Search,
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
        if search.is_content_with(so_far) {
            return Some(so_far);
        }
        let is_affordable =
            |parts: &Vec<_>| parts.len() <= search.cases && self.effort.spend(inequalities.len());
        let Some(parts) = alternatives.pop().filter(is_affordable) else {
            return Some(so_far);
        };
        search.cases -= parts.len();
        let case = |part| {
            let (alternatives, inequalities) = (alternatives.clone(), inequalities.clone());
            self.cases(vec![part], alternatives, inequalities, search)
        };
        parts.into_iter().filter_map(case).reduce(Interval::hull)
    }

    /// Eliminates every atom but the goal from terms that are not negative.
    fn project(&self, inequalities: &[Term]) -> Option<Interval> {
        let mut rows = tightened(inequalities.to_vec())?;
        while let Some((atom, pairs)) = cheapest(&rows) {
            let widest = rows.iter().map(|row| row.parts.len()).max().unwrap_or(0);
            if !self.effort.spend((rows.len() + pairs) * widest) {
                return Some(Interval::ALL);
            }
            let sign = |row: &Term| row.coefficient(atom).signum();
            let with = |wanted| rows.iter().filter(move |row| sign(row) == wanted);
            let combine = |a: &Term, b: &Term| {
                let (x, y) = (a.coefficient(atom), -b.coefficient(atom));
                a.times(y / gcd(x, y))?.plus(x / gcd(x, y), b)
            };
            let combined = with(1).flat_map(|a| with(-1).filter_map(move |b| combine(a, b)));
            rows = tightened(with(0).cloned().chain(combined).collect())?;
        }
        let bound = |row: &Term| match row.coefficient(&Atom::Goal) {
            1 => Interval::new(-i128::from(row.constant), i128::MAX),
            _ => Interval::new(i128::MIN, row.constant),
        };
        let range = rows.iter().map(bound).fold(Interval::ALL, Interval::meet);
        (!range.is_empty()).then_some(range)
    }
}

fn between(term: &Term, Interval { low, high }: Interval) -> Condition {
    let [low, high] = [low, high].map(|end| i64::try_from(end).ok().map(Term::from));
    let low = low.map(|low| Condition::exceeds(term, &low, 0));
    let high = high.map(|high| Condition::exceeds(&high, term, 0));
    Condition::All(low.into_iter().chain(high).collect())
}

/// The atom to eliminate next, with its pairs of a lower and an upper bound. Passes go last, as
/// rounding them is what accounts for a loop's step.
fn cheapest(rows: &[Term]) -> Option<(&Atom, usize)> {
    let mut signs = BTreeMap::<&Atom, [usize; 2]>::new();
    for (atom, factor) in rows.iter().flat_map(|row| &row.parts) {
        signs.entry(atom).or_default()[usize::from(*factor > 0)] += 1;
    }
    signs.remove(&Atom::Goal);
    let all = signs.into_iter().map(|(atom, [a, b])| (atom, a * b));
    all.min_by_key(|&(atom, pairs)| (matches!(atom, Atom::Passes(_)), pairs))
}

/// Divides each inequality by its common factor, rounding as integers allow, and keeps the
/// strongest of those that are parallel. `None` if one cannot hold.
fn tightened(rows: Vec<Term>) -> Option<Vec<Term>> {
    let mut strongest = BTreeMap::<Vec<(Atom, i64)>, i64>::new();
    for mut row in rows {
        match row.parts.iter().map(|(_, own)| own.abs()).fold(0, gcd) {
            0 if row.constant < 0 => return None,
            0 => {}
            factor => {
                row.parts.iter_mut().for_each(|(_, own)| *own /= factor);
                let kept = strongest.entry(row.parts).or_insert(i64::MAX);
                *kept = row.constant.div_euclid(factor).min(*kept);
            }
        }
    }
    let rows = (strongest.into_iter()).map(|(parts, constant)| Term { parts, constant });
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|row| row.parts.len());
    rows.truncate(MAX_INEQUALITIES);
    Some(rows)
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

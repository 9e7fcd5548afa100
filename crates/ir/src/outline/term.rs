//! Integers as functions of the loop counters, the outermost being number 0, and conditions on them:
//! an outline's bounds, subscripts and guards.
//!
//! A term has the value of exact arithmetic. That C's arithmetic gives the same is proved apart.
//! An operation gives `None` if a coefficient overflows or the result is too large to handle.

#![allow(missing_docs, reason = "the names are those of arithmetic and logic")]

use std::sync::Arc;

/// The most parts of one bound or subscript.
const MAX_SIZE: usize = 600;

/// A constant plus multiples of atoms. The parts are sorted, and none is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Term {
    pub parts: Vec<(Atom, i64)>,
    pub constant: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Atom {
    /// The counter of the loop at this depth.
    Counter(usize),
    /// With its size.
    Compound(Arc<Compound>, usize),
    /// In a proof: how many passes the loop at this depth has made.
    Passes(usize),
    /// In a proof: the value whose range is sought.
    Goal,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Compound {
    Product(Term, Term),
    /// As in C.
    Quotient(Term, Term),
    /// As in C.
    Remainder(Term, Term),
    Minimum(Term, Term),
    Maximum(Term, Term),
    /// The condition has no unknown part.
    Choice(Condition, Term, Term),
    /// An array and subscripts.
    Loaded(usize, Vec<Term>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Condition {
    NotNegative(Term),
    All(Vec<Condition>),
    Any(Vec<Condition>),
    /// It depends on data. Nothing follows from it, or from its opposite.
    Unknown,
}

impl From<i64> for Term {
    fn from(constant: i64) -> Self {
        let parts = Vec::new();
        Self { parts, constant }
    }
}

impl From<Atom> for Term {
    fn from(atom: Atom) -> Self {
        let parts = vec![(atom, 1)];
        Self { parts, constant: 0 }
    }
}

impl Compound {
    pub fn terms(&self) -> Vec<&Term> {
        match self {
            Self::Product(a, b)
            | Self::Quotient(a, b)
            | Self::Remainder(a, b)
            | Self::Minimum(a, b)
            | Self::Maximum(a, b) => vec![a, b],
            Self::Choice(condition, a, b) => [condition.terms(), vec![a, b]].concat(),
            Self::Loaded(_, subscripts) => subscripts.iter().collect(),
        }
    }

    fn terms_mut(&mut self) -> Vec<&mut Term> {
        match self {
            Self::Product(a, b)
            | Self::Quotient(a, b)
            | Self::Remainder(a, b)
            | Self::Minimum(a, b)
            | Self::Maximum(a, b) => vec![a, b],
            Self::Choice(condition, a, b) => {
                condition.terms_mut().into_iter().chain([a, b]).collect()
            }
            Self::Loaded(_, subscripts) => subscripts.iter_mut().collect(),
        }
    }

    /// The term for it, which is a constant if its operands are.
    pub fn term(self) -> Option<Term> {
        let constants =
            Option::<Vec<_>>::from_iter(self.terms().iter().map(|term| term.as_constant()));
        let folded = match (&self, constants.as_deref()) {
            (Self::Product(a, b), _) if a.parts.is_empty() => return b.times(a.constant),
            (Self::Product(a, b), _) if b.parts.is_empty() => return a.times(b.constant),
            (Self::Quotient(a, b), _) if b.as_constant() == Some(1) => return Some(a.clone()),
            (Self::Quotient(..), Some(&[a, b])) => a.checked_div(b).unwrap_or(0),
            (Self::Remainder(..), Some(&[a, b])) => a.checked_rem(b).unwrap_or(0),
            (Self::Minimum(..), Some(&[a, b])) => a.min(b),
            (Self::Maximum(..), Some(&[a, b])) => a.max(b),
            _ => {
                let size = 1 + self.terms().iter().map(|term| term.size()).sum::<usize>();
                return (size <= MAX_SIZE).then(|| Atom::Compound(self.into(), size).into());
            }
        };
        Some(folded.into())
    }

    /// The term for it with each operand replaced.
    pub fn with_terms(&self, new: impl Fn(&Term) -> Option<Term>) -> Option<Term> {
        let mut changed = self.clone();
        for term in changed.terms_mut() {
            *term = new(term)?;
        }
        match changed {
            Self::Choice(test, a, b) => Term::choice(&test.rewritten(&Condition::clone), &a, &b),
            other => other.term(),
        }
    }

    fn evaluate(&self, counters: &[i64], loaded: &impl Fn(usize, &[i64]) -> i64) -> i64 {
        let of = |term: &Term| term.evaluate(counters, loaded);
        match self {
            Self::Product(a, b) => of(a).wrapping_mul(of(b)),
            Self::Quotient(a, b) => of(a).checked_div(of(b)).unwrap_or(0),
            Self::Remainder(a, b) => of(a).checked_rem(of(b)).unwrap_or(0),
            Self::Minimum(a, b) => of(a).min(of(b)),
            Self::Maximum(a, b) => of(a).max(of(b)),
            Self::Choice(test, a, b) => of(if test.holds_by(&of) { a } else { b }),
            Self::Loaded(array, subscripts) => {
                loaded(*array, &Vec::from_iter(subscripts.iter().map(of)))
            }
        }
    }
}

impl Term {
    pub fn counter(depth: usize) -> Self {
        Atom::Counter(depth).into()
    }

    /// `constant + Σ slopes[depth] * counter[depth]`.
    pub fn linear(constant: i64, slopes: impl IntoIterator<Item = i64>) -> Self {
        let parts = (0..).map(Atom::Counter).zip(slopes);
        let parts = parts.filter(|&(_, slope)| slope != 0).collect();
        Self { parts, constant }
    }

    pub fn as_constant(&self) -> Option<i64> {
        self.parts.is_empty().then_some(self.constant)
    }

    pub fn as_compound(&self) -> Option<&Compound> {
        match &self.parts[..] {
            [(Atom::Compound(compound, _), 1)] if self.constant == 0 => Some(compound),
            _ => None,
        }
    }

    pub fn size(&self) -> usize {
        let size = |atom: &Atom| match atom {
            Atom::Compound(_, size) => *size,
            _ => 1,
        };
        1 + self.parts.iter().map(|(atom, _)| size(atom)).sum::<usize>()
    }

    pub fn coefficient(&self, atom: &Atom) -> i64 {
        let part = self.parts.iter().find(|(own, _)| own == atom);
        part.map_or(0, |&(_, factor)| factor)
    }

    pub fn without(&self, atom: &Atom) -> Self {
        let mut rest = self.clone();
        rest.parts.retain(|(own, _)| own != atom);
        rest
    }

    /// `self + factor * other`.
    pub fn plus(&self, factor: i64, other: &Self) -> Option<Self> {
        // The most negative integer is left out, so that every coefficient can be negated.
        let add = |a: i64, b: i64| {
            let sum = a.checked_add(b.checked_mul(factor)?);
            sum.filter(|&sum| sum != i64::MIN)
        };
        let mut sum = self.clone();
        sum.constant = add(sum.constant, other.constant)?;
        for (atom, coefficient) in &other.parts {
            match sum.parts.binary_search_by(|(own, _)| own.cmp(atom)) {
                Ok(at) => sum.parts[at].1 = add(sum.parts[at].1, *coefficient)?,
                Err(at) => sum.parts.insert(at, (atom.clone(), add(0, *coefficient)?)),
            }
        }
        sum.parts.retain(|&(_, factor)| factor != 0);
        (sum.size() <= 2 * MAX_SIZE).then_some(sum)
    }

    pub fn times(&self, factor: i64) -> Option<Self> {
        Self::default().plus(factor, self)
    }

    pub fn offset(&self, by: i64) -> Option<Self> {
        self.plus(1, &by.into())
    }

    /// `a` if the condition holds, else `b`.
    pub fn choice(condition: &Condition, a: &Self, b: &Self) -> Option<Self> {
        match condition.as_constant() {
            Some(holds) => return Some(if holds { a } else { b }.clone()),
            None if a == b => return Some(a.clone()),
            None if !condition.is_known() => return None,
            None => {}
        }
        let is_at_least = |a: &Self, b: &Self| {
            let Condition::NotNegative(tested) = condition else {
                return false;
            };
            let slack = a.plus(-1, b).and_then(|gap| gap.plus(-1, tested));
            matches!(slack.and_then(|slack| slack.as_constant()), Some(0 | 1))
        };
        match (a.clone(), b.clone()) {
            (a, b) if is_at_least(&a, &b) => Compound::Maximum(a, b),
            (a, b) if is_at_least(&b, &a) => Compound::Minimum(a, b),
            (a, b) => Compound::Choice(condition.clone(), a, b),
        }
        .term()
    }

    /// With `value` in place of the counter at `depth`.
    pub fn with_counter(&self, depth: usize, value: &Self) -> Option<Self> {
        let add = |sum: Self, (atom, factor): &(Atom, i64)| match atom {
            Atom::Counter(own) if *own == depth => sum.plus(*factor, value),
            Atom::Compound(compound, _) => sum.plus(
                *factor,
                &compound.with_terms(|term| term.with_counter(depth, value))?,
            ),
            other => sum.plus(*factor, &other.clone().into()),
        };
        self.parts.iter().try_fold(self.constant.into(), add)
    }

    /// Gives each counter another depth, and each array another number.
    pub fn renumber(&mut self, depth: &impl Fn(usize) -> usize, array: &impl Fn(usize) -> usize) {
        for (atom, _) in &mut self.parts {
            match atom {
                Atom::Counter(own) => *own = depth(*own),
                Atom::Compound(compound, _) => {
                    let compound = Arc::make_mut(compound);
                    if let Compound::Loaded(own, _) = compound {
                        *own = array(*own);
                    }
                    for term in compound.terms_mut() {
                        term.renumber(depth, array);
                    }
                }
                Atom::Passes(_) | Atom::Goal => {}
            }
        }
        self.parts.sort();
    }

    /// Whatever else it has than these counters is taken for zero.
    pub fn value(&self, counters: &[i64]) -> i64 {
        self.evaluate(counters, &|_, _| 0)
    }

    /// The value for these counters, wrapping around on overflow. `loaded` stands in for memory:
    /// it is given an array and subscripts.
    pub fn evaluate(&self, counters: &[i64], loaded: &impl Fn(usize, &[i64]) -> i64) -> i64 {
        let parts = self.parts.iter().map(|(atom, factor)| {
            factor.wrapping_mul(match atom {
                Atom::Counter(depth) => counters.get(*depth).copied().unwrap_or(0),
                Atom::Compound(compound, _) => compound.evaluate(counters, loaded),
                Atom::Passes(_) | Atom::Goal => 0,
            })
        });
        parts.fold(self.constant, i64::wrapping_add)
    }

    /// Whether it has only multiples of counters, and a constant.
    pub fn is_linear(&self) -> bool {
        (self.parts.iter()).all(|(atom, _)| matches!(atom, Atom::Counter(_)))
    }

    /// Its factor, if it has the counter at `depth` in no other way.
    pub fn slope(&self, depth: usize) -> Option<i64> {
        let counter = Atom::Counter(depth);
        (!self.without(&counter).uses_counter(depth)).then(|| self.coefficient(&counter))
    }

    /// Calls `visit` with every atom, the nested ones too.
    pub fn visit<'a>(&'a self, visit: &mut impl FnMut(&'a Atom)) {
        for (atom, _) in &self.parts {
            if let Atom::Compound(compound, _) = atom {
                compound.terms().iter().for_each(|term| term.visit(visit));
            }
            visit(atom);
        }
    }

    pub fn uses_counter(&self, depth: usize) -> bool {
        let mut found = false;
        self.visit(&mut |atom| found |= *atom == Atom::Counter(depth));
        found
    }

    /// The elements that it reads, each as an array and subscripts.
    pub fn loads(&self) -> Vec<(usize, &[Self])> {
        let mut loads = Vec::new();
        self.visit(&mut |atom| {
            if let Atom::Compound(compound, _) = atom
                && let Compound::Loaded(array, subscripts) = &**compound
            {
                loads.push((*array, &subscripts[..]));
            }
        });
        loads
    }
}

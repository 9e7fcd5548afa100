//! Gives pointers the extents that their accesses need, and proves all that reading has logged.
//!
//! kernroof fills the arrays, so it can choose the values of one that is used for subscripts: they
//! get the widest range that keeps every use in bounds.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use kernroof_ir::outline::{Atom, Compound, Term};

use super::findings::{Failure, Requirement};
use super::{Declared, Finding};
use crate::error::{Reason, Refusal, Result};
use crate::program::Numeric;
use crate::prove::{Context, Interval, Prover};
use crate::text::Syntax;

const MAX_BYTES: i128 = 1 << 56;

pub struct Shapes {
    /// For the arrays that are used.
    pub shapes: BTreeMap<usize, Vec<i64>>,
    /// For those that hold subscripts or divisors, their values.
    pub contents: BTreeMap<usize, Interval>,
    pub written: BTreeSet<usize>,
    /// Pointers whose extents only indirect accesses decide.
    pub guessed: BTreeSet<usize>,
    /// Why running the loops is not safe.
    pub danger: Option<Refusal>,
}

struct Proof<'a> {
    syntax: &'a Syntax,
    pointers: &'a [Declared],
    log: &'a [Finding],
    effort: &'a Cell<usize>,
    found: Shapes,
}

pub fn settle(
    syntax: &Syntax,
    pointers: &[Declared],
    log: &[Finding],
    effort: &Cell<usize>,
) -> Result<Shapes> {
    let found = Shapes {
        shapes: BTreeMap::new(),
        contents: BTreeMap::new(),
        written: BTreeSet::new(),
        guessed: BTreeSet::new(),
        danger: None,
    };
    let mut proof = Proof {
        syntax,
        pointers,
        log,
        effort,
        found,
    };
    proof.list_arrays();
    proof.grow_to_direct_accesses();
    proof.grow_to_indirect_accesses();
    proof.equalize_swapped()?;
    proof.check_sizes()?;
    proof.narrow_contents();
    proof.found.danger = proof.prove().err();
    Ok(proof.found)
}

/// For `factor * array[...] + rest`, with a positive factor.
fn gathered(term: &Term) -> Option<(usize, i128, Term)> {
    term.parts.iter().find_map(|(atom, factor)| match atom {
        Atom::Compound(compound, _) if *factor > 0 => match **compound {
            Compound::Loaded(array, _) => Some((array, (*factor).into(), term.without(atom))),
            _ => None,
        },
        _ => None,
    })
}

impl<'a> Proof<'a> {
    fn with_prover<T>(&self, context: &Context, ask: impl FnOnce(&Prover) -> T) -> T {
        let any = |array: usize| Interval::of_type(self.pointers[array].ty.element.part);
        let contents = |it| {
            self.found
                .contents
                .get(&it)
                .copied()
                .unwrap_or_else(|| any(it))
        };
        let effort = self.effort;
        ask(&Prover {
            context,
            contents: &contents,
            effort,
        })
    }

    /// Each subscript of each access, with its array and axis.
    fn subscripts(&self) -> impl Iterator<Item = (usize, usize, &'a Term, &'a Context)> + use<'a> {
        let accesses = self.log.iter().filter_map(|it| match it {
            Finding::Access(access, context, _) => Some((access, &**context)),
            _ => None,
        });
        accesses.flat_map(|(access, context)| {
            let axes = access.subscripts.iter().enumerate();
            axes.map(move |(axis, term)| (access.array, axis, term, context))
        })
    }

    fn requirements(&self) -> impl Iterator<Item = &'a Requirement> + use<'a> {
        self.log.iter().filter_map(|it| match it {
            Finding::Requires(it) => Some(it),
            _ => None,
        })
    }

    /// An axis that is not declared starts at length zero.
    fn list_arrays(&mut self) {
        for finding in self.log {
            match *finding {
                Finding::Follows { array, .. } => {
                    let axes = self.pointers[array].ty.axes.iter();
                    let shape = || axes.map(|it| it.length().unwrap_or(0)).collect();
                    self.found.shapes.entry(array).or_insert_with(shape);
                }
                Finding::Stores(array) => _ = self.found.written.insert(array),
                _ => {}
            }
        }
        let terms = self
            .subscripts()
            .map(|it| it.2)
            .chain(self.requirements().map(|it| &it.term));
        for (array, _) in terms.flat_map(Term::loads) {
            let any = Interval::of_type(self.pointers[array].ty.element.part);
            self.found
                .contents
                .insert(array, any.meet(Interval::new(0, i32::MAX)));
        }
    }

    fn grow(&mut self, array: usize, axis: usize, last: i128) {
        if self.pointers[array].ty.axes[axis].extent().is_none()
            && let Some(shape) = self.found.shapes.get_mut(&array)
        {
            shape[axis] = shape[axis].max((last + 1).clamp(0, MAX_BYTES + 1) as i64);
        }
    }

    fn grow_to_direct_accesses(&mut self) {
        for (array, axis, term, context) in self.subscripts() {
            if self.pointers[array].ty.axes[axis].extent().is_none()
                && term.loads().is_empty()
                && let Some(range) = self.with_prover(context, |it| it.range(term))
            {
                self.grow(array, axis, range.high);
            }
        }
    }

    /// Where nothing else says how far indices go, there is an element for each of them.
    fn grow_to_indirect_accesses(&mut self) {
        for (array, axis, term, context) in self.subscripts().filter(|it| !it.2.loads().is_empty())
        {
            let high = |term: &Term| {
                self.with_prover(context, |it| it.range(term))
                    .map_or(0, |it| it.high)
            };
            let is_open =
                self.found.shapes[&array][axis] == 0 || self.found.guessed.contains(&array);
            let last = match gathered(term) {
                Some((indices, factor, rest)) if is_open => {
                    let lengths = self.found.shapes[&indices].iter().map(|&it| i128::from(it));
                    let count = lengths.fold(1, i128::saturating_mul).clamp(1, MAX_BYTES);
                    high(term).min(factor * (count - 1) + high(&rest))
                }
                Some((_, _, rest)) => high(&rest),
                None => high(term),
            };
            if is_open && gathered(term).is_some() {
                self.found.guessed.insert(array);
            }
            self.grow(array, axis, last);
        }
        for length in self.found.shapes.values_mut().flatten() {
            *length = (*length).max(1);
        }
    }

    /// Arrays that take each other's place must each pass the proofs of the others.
    fn equalize_swapped(&mut self) -> Result<()> {
        let swaps = Vec::from_iter(self.log.iter().filter_map(|it| match *it {
            Finding::Swaps(a, b, at) => Some((a, b, at)),
            _ => None,
        }));
        for _ in 0..swaps.len().min(64) {
            for (a, b) in swaps.iter().flat_map(|it| [(it.0, it.1), (it.1, it.0)]) {
                let rank = self.found.shapes[&b].len();
                for (axis, length) in self.found.shapes[&a]
                    .clone()
                    .into_iter()
                    .enumerate()
                    .take(rank)
                {
                    self.grow(b, axis, i128::from(length) - 1);
                }
                if self.found.written.contains(&a) || self.found.contents.contains_key(&a) && a != b
                {
                    self.found.written.insert(b);
                }
            }
        }
        match swaps
            .iter()
            .find(|it| self.found.shapes[&it.0] != self.found.shapes[&it.1])
        {
            Some(it) => Err(Reason::Invalid("this loop swaps arrays of different shapes").at(it.2)),
            None => Ok(()),
        }
    }

    fn check_sizes(&self) -> Result<()> {
        for (&array, shape) in &self.found.shapes {
            let Declared { ty, at, .. } = &self.pointers[array];
            let lengths = shape.iter().map(|&it| i128::from(it));
            let value = lengths.fold(ty.element.size() as i128, i128::saturating_mul);
            if value > MAX_BYTES {
                let (what, expected) = ("the number of bytes of this array", "at most 2^56");
                return Err(Reason::BadSize {
                    what,
                    value,
                    expected,
                }
                .at(*at));
            }
        }
        Ok(())
    }

    fn narrow_contents(&mut self) {
        let within = |it: (usize, usize, _, _)| {
            (
                it.2,
                Interval::new(0, self.found.shapes[&it.0][it.1] - 1),
                it.3,
            )
        };
        let required = self
            .requirements()
            .map(|it| (&it.term, it.allowed, &*it.context));
        for (term, allowed, context) in
            Vec::from_iter(self.subscripts().map(within).chain(required))
        {
            let Some((array, factor, rest)) = gathered(term) else {
                continue;
            };
            if let Some(rest) = self.with_prover(context, |it| it.range(&rest)) {
                let low = -(rest.low - allowed.low).div_euclid(factor);
                let high = (allowed.high - rest.high).div_euclid(factor);
                let narrowed = self.found.contents[&array].meet(Interval::new(low, high));
                if narrowed.low <= narrowed.high {
                    self.found.contents.insert(array, narrowed);
                }
            }
        }
    }

    /// An overflow comes first if it is what lets an index go astray, and a plain index otherwise.
    fn prove(&self) -> Result<()> {
        let is_counter = |it: &&Requirement| matches!(it.failure, Failure::CounterOverflow(_));
        self.requirements()
            .filter(is_counter)
            .try_for_each(|it| self.prove_requirement(it))?;
        for finding in self.log {
            if let Finding::Access(access, context, span) = finding {
                let (name, shape) = (
                    &self.pointers[access.array].name,
                    &self.found.shapes[&access.array],
                );
                for (axis, (term, &length)) in access.subscripts.iter().zip(shape).enumerate() {
                    let escape = self
                        .with_prover(context, |it| it.escape(term, Interval::new(0, length - 1)));
                    if let Some(index) = escape {
                        let lengths = String::from_iter(shape.iter().map(|it| format!("[{it}]")));
                        let reason = Reason::OutOfBounds {
                            access: self.syntax.quote(*span),
                            index,
                            axis: if shape.len() > 1 {
                                format!(" in subscript {}", axis + 1)
                            } else {
                                String::new()
                            },
                            valid: match index {
                                ..0 => format!("{name} starts at index 0"),
                                _ => format!("the array is {name}{lengths}"),
                            },
                        };
                        return Err(reason.at(access.at));
                    }
                }
            }
        }
        self.requirements()
            .try_for_each(|it| self.prove_requirement(it))?;
        if let Some(&array) = self
            .found
            .contents
            .keys()
            .find(|it| self.found.written.contains(it))
        {
            let why = "they change this array, whose values they use as subscripts or divisors";
            return Err(Reason::Unsafe(why).at(self.pointers[array].at));
        }
        self.log.iter().try_for_each(|it| match it {
            Finding::Hazard(refusal) => Err(refusal.clone()),
            _ => Ok(()),
        })
    }

    fn prove_requirement(&self, it: &Requirement) -> Result<()> {
        let Some(value) =
            self.with_prover(&it.context, |prover| prover.escape(&it.term, it.allowed))
        else {
            return Ok(());
        };
        let overflow = |what, ty| Reason::Overflow {
            what,
            value,
            ty: Numeric::from(ty).c_name(),
        };
        let reason = match it.failure {
            Failure::Overflow(ty) => overflow("this integer".to_owned(), ty),
            Failure::CounterOverflow(ty) => overflow("this loop's counter".to_owned(), ty),
            Failure::Unsafe(why) => Reason::Unsafe(why),
            Failure::LocalBounds => Reason::OutOfBounds {
                access: self.syntax.quote(it.span),
                index: value,
                axis: String::new(),
                valid: format!("only 0 to {} exist", it.allowed.high),
            },
        };
        Err(reason.at(self.syntax.at(it.span)))
    }
}

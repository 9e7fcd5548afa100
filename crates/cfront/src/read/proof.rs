//! Gives pointers the extents that their accesses need, and proves what reading has required.
//!
//! Where a requirement fails, C leaves the result undefined and a compiler may drop any of the work,
//! so a time would mean nothing. kernroof fills the arrays, so it can choose the values of one that is
//! used for subscripts: they get the widest range that keeps every use in bounds.

use kernroof_ir::Interval;
use kernroof_ir::outline::{Atom, Compound, Term};

use super::findings::{Finding, Requirement, Rule};
use super::reader::Reader;
use crate::error::{Reason, Refusal, Result};
use crate::prove::{Context, Prover};
use crate::routine::{Array, BY_DATA};
use crate::spelling::{c_axes, c_type};

const MAX_BYTES: i128 = 1 << 56;

/// `factor * indices[...] + rest`, with a positive factor.
struct Gather {
    indices: usize,
    factor: i128,
    rest: Term,
}

fn gather(term: &Term) -> Option<Gather> {
    term.parts.iter().find_map(|&(ref atom, factor)| {
        let Atom::Compound(compound, _) = atom else {
            return None;
        };
        match **compound {
            Compound::Loaded(indices, _) if factor > 0 => Some(Gather {
                indices,
                factor: factor.into(),
                rest: term.without(atom),
            }),
            _ => None,
        }
    })
}

fn product(shape: &[i64]) -> i128 {
    let lengths = shape.iter().map(|&length| length.into());
    lengths.fold(1, i128::saturating_mul)
}

impl Reader<'_> {
    /// Gives why C may leave what the loops do undefined, if it may.
    pub(super) fn shape_and_prove(&mut self) -> Result<Option<Refusal>> {
        let mut all = self.list_arrays();
        // An overflow comes first if it is what lets an index go astray, and a plain index otherwise.
        all.sort_by_key(|requirement| match requirement.rule {
            Rule::Counter(_) => 0,
            Rule::Subscript { .. } => 1,
            _ => 2,
        });
        let is_direct = |requirement: &&Requirement| requirement.term.loads().is_empty();
        let (direct, indirect): (Vec<_>, Vec<_>) = all.iter().partition(is_direct);
        direct.iter().for_each(|access| self.grow_to_direct(access));
        indirect
            .iter()
            .for_each(|access| self.grow_to_indirect(access));
        self.equalize_swapped()?;
        self.finish_shapes()?;
        indirect.iter().for_each(|rule| self.narrow_contents(rule));
        all.retain(|requirement| !matches!(requirement.rule, Rule::Divisor));
        let broken = all.iter().find_map(|requirement| self.broken(requirement));
        Ok(broken.or_else(|| self.changed_indices(&all)))
    }

    /// Marks the arrays that are used, written and read for indices, and gives the requirements.
    /// An axis that is not declared starts at length zero.
    fn list_arrays(&mut self) -> Vec<Requirement> {
        let mut requirements = Vec::new();
        for finding in &self.log {
            match *finding {
                Finding::Follows { array, .. } if self.pointers[array].storage.is_none() => {
                    let axes = self.pointers[array].ty.axes.iter();
                    let lengths = axes.map(|axis| axis.length().unwrap_or(0));
                    self.arrays[array].shape = lengths.chain(self.arrays[array].width).collect();
                }
                Finding::Stores(array) => {
                    let home = self.arrays[array].home.unwrap_or(array);
                    self.arrays[array].is_written = true;
                    self.arrays[home].is_written = true;
                }
                Finding::Requires(ref requirement) => {
                    let loads = requirement.term.loads().into_iter();
                    for (array, _) in loads.filter(|&(array, _)| array != BY_DATA) {
                        let any = Interval::of_type(self.arrays[array].element.part);
                        self.arrays[array].contents = Some(any.meet(Interval::new(0, i32::MAX)));
                    }
                    requirements.push(requirement.clone());
                }
                _ => {}
            }
        }
        requirements
    }

    fn prover_at<'b>(&'b self, context: &'b Context) -> Prover<'b> {
        Prover {
            context,
            ..self.prover()
        }
    }

    fn is_open(&self, array: usize, axis: usize) -> bool {
        let declared = self.pointers[array].ty.axes.get(axis);
        declared.is_some_and(|axis| axis.length().is_none())
    }

    fn grow(&mut self, array: usize, axis: usize, last: i128) {
        if self.is_open(array, axis) {
            let length = &mut self.arrays[array].shape[axis];
            *length = (last + 1).clamp((*length).into(), MAX_BYTES + 1) as i64;
        }
    }

    fn grow_to_direct(&mut self, access: &Requirement) {
        if let Rule::Subscript { array, axis } = access.rule
            && self.is_open(array, axis)
            && let last = i128::from(self.arrays[array].shape[axis]) - 1
            && let Some(high) = (self.prover_at(&access.context)).highest_above(&access.term, last)
        {
            self.grow(array, axis, high);
        }
    }

    /// Where nothing else says how far indices go, there is an element for each of them. A sparse
    /// matrix is taken to be square.
    fn grow_to_indirect(&mut self, access: &Requirement) {
        let Rule::Subscript { array, axis } = access.rule else {
            return;
        };
        let prover = self.prover_at(&access.context);
        let high = |term| prover.range(term).map_or(0, |range| range.high);
        let is_free = self.arrays[array].shape[axis] == 0 || self.arrays[array].is_guessed;
        let gather = gather(&access.term);
        let last = match &gather {
            Some(gather) if is_free => {
                let indices =
                    &self.arrays[self.arrays[gather.indices].home.unwrap_or(gather.indices)];
                let count = product(&indices.shape) / i128::from(indices.width.unwrap_or(1));
                let starts = self.arrays.iter().find_map(|array| array.row_starts);
                let rows = starts.map(|starts| (starts.first + starts.rows).into());
                let count = rows.unwrap_or(count).clamp(1, MAX_BYTES);
                high(&access.term).min(gather.factor * (count - 1) + high(&gather.rest))
            }
            Some(gather) => high(&gather.rest),
            None => high(&access.term),
        };
        self.arrays[array].is_guessed |= is_free && gather.is_some();
        self.grow(array, axis, last);
    }

    /// Arrays that take each other's place must each pass the proofs of the others.
    fn equalize_swapped(&mut self) -> Result<()> {
        let swaps = Vec::from_iter(self.log.iter().filter_map(|finding| match *finding {
            Finding::Swaps(pair, at) => Some((pair, at)),
            _ => None,
        }));
        let pairs = swaps.iter().flat_map(|&([a, b], _)| [(a, b), (b, a)]);
        for (a, b) in std::iter::repeat_n(pairs, swaps.len().min(64)).flatten() {
            for axis in 0..self.arrays[a].shape.len().min(self.arrays[b].shape.len()) {
                self.grow(b, axis, (self.arrays[a].shape[axis] - 1).max(0).into());
            }
            let has_values = |own: &Array| own.contents.is_some() || own.row_starts.is_some();
            let loses_indices = has_values(&self.arrays[a]) && a != b;
            for member in self.arrays.iter_mut().filter(|own| own.home == Some(a)) {
                member.is_written = true;
            }
            self.arrays[b].is_written |= self.arrays[a].is_written || loses_indices;
        }
        for ([a, b], at) in swaps {
            if self.arrays[a].shape != self.arrays[b].shape {
                return Err(Reason::Invalid("this loop swaps arrays of different shapes").at(at));
            }
        }
        Ok(())
    }

    /// Numbers the arrays that are used, and gives each at least one element.
    fn finish_shapes(&mut self) -> Result<()> {
        let all = self.arrays.iter_mut().zip(&self.pointers);
        let used = all.filter(|(array, _)| !array.shape.is_empty());
        for (number, (array, declared)) in used.enumerate() {
            array.public = Some(number);
            for length in &mut array.shape {
                *length = (*length).max(1);
            }
            let bytes = product(&array.shape).saturating_mul(array.element.size() as i128);
            if bytes > MAX_BYTES {
                return Err(Reason::LargeArray(bytes).at(declared.at));
            }
        }
        Ok(())
    }

    fn narrow_contents(&mut self, requirement: &Requirement) {
        let rising = |sign| Some((sign, gather(&requirement.term.times(sign)?)?));
        if let Some((sign, gather)) = rising(1).or_else(|| rising(-1))
            && let Some(rest) = self.prover_at(&requirement.context).range(&gather.rest)
        {
            let allowed = self.allowed(requirement.rule).times(Interval::point(sign));
            let low = -(rest.low - allowed.low).div_euclid(gather.factor);
            let high = (allowed.high - rest.high).div_euclid(gather.factor);
            let indices = &mut self.arrays[gather.indices];
            let narrowed = indices.values().meet(Interval::new(low, high));
            if !narrowed.is_empty() {
                indices.contents = Some(narrowed);
            }
        }
    }

    fn broken(&self, requirement: &Requirement) -> Option<Refusal> {
        let Requirement { term, rule, .. } = requirement;
        let prover = self.prover_at(&requirement.context);
        let value = prover.escape(term, self.allowed(*rule))?;
        let access = self.syntax.quote(requirement.span);
        let reason = match *rule {
            Rule::Counter(ty) => Reason::Overflow("this loop's counter", value, c_type(ty)),
            Rule::Fits(ty) => Reason::Overflow("this integer", value, c_type(ty)),
            Rule::Within(_, otherwise) => Reason::Undefined(otherwise),
            Rule::Divisor => return None,
            Rule::Table(length) => Reason::OutOfBounds(
                access,
                format!("{value}, but only 0 to {} exist", length - 1),
            ),
            Rule::Subscript { array, axis } => {
                let (name, shape) = (&self.arrays[array].name, &self.arrays[array].shape);
                let mut index = value.to_string();
                if shape.len() > 1 {
                    index += &format!(" in subscript {}", axis + 1);
                }
                index += &match value {
                    ..0 => format!(", but {name} starts at index 0"),
                    _ => format!(", but the array is {name}{}", c_axes(shape)),
                };
                Reason::OutOfBounds(access, index)
            }
        };
        Some(reason.at(self.at(requirement.span)))
    }

    /// The proof takes an array of indices to keep the values that it was given.
    fn changed_indices(&self, requirements: &[Requirement]) -> Option<Refusal> {
        let loads = requirements.iter().flat_map(|proved| proved.term.loads());
        let read = loads.map(|(array, _)| array);
        let array = read.filter(|&array| self.arrays[array].is_written).min()?;
        let why = "the loops change this array, whose values they use as subscripts";
        Some(Reason::Undefined(why).at(self.pointers[array].at))
    }
}

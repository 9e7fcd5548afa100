//! Sizes that lie in memory.
//!
//! What an array of integers is shows only in its uses, so reading starts with a guess and is repeated
//! when that changes. An array that is only read at fixed places, as `dims[0]` or `*n`, holds
//! scalars. One whose neighbours bound a loop holds the starts of a sparse matrix's rows, and any other
//! that bounds a loop holds one length throughout. The data for a run are made up to match.

use kernroof_ir::outline::{Compound, Term};
use kernroof_ir::{Interval, Type};
use lang_c::span::Span;

use super::findings::{Finding, Rule};
use super::names::{Binding, Meaning, Provided, plain_name};
use super::reader::Reader;
use super::values::{Known, Number, Pointer};
use crate::error::{Reason, Result};
use crate::limits;
use crate::routine::{Access, BY_DATA, Expression, Place};
use crate::unit::RowStarts;

/// The name of the number of a sparse matrix's entries.
const NON_ZEROS: &str = "nnz";

impl Reader<'_> {
    pub(super) fn treat_as_memory(&mut self, array: usize) {
        let name = &self.arrays[array].name;
        if !self.roles.in_memory.contains(name) {
            self.roles.in_memory.insert(name.clone());
            self.roles.are_new |= self.pointers[array].storage.is_some();
        }
    }

    /// The element as a scalar, if its array may hold only such.
    pub(super) fn scalar_at(&mut self, pointer: &Pointer, span: Span) -> Result<Option<Number>> {
        let (array, name) = (pointer.array, self.arrays[pointer.array].name.clone());
        let ty = self.arrays[array].element;
        let is_open = pointer.inside.is_none() && !self.roles.in_memory.contains(&name);
        let index = match &pointer.subscripts[..] {
            [index] if is_open && !ty.is_float() && !self.objects.contains_key(&array) => index,
            _ => return Ok(None),
        };
        let length = self.pointers[array].ty.axes[0].length().unwrap_or(i64::MAX);
        let places = 0..length.min(limits::LOCAL_ELEMENTS);
        let is_guess = pointer.doubts.iter().any(|doubt| doubt.is_missing());
        let index = index.as_constant();
        let Some(index) = index.filter(|index| is_guess || places.contains(index)) else {
            return Ok(None);
        };
        self.rely_on(&pointer.doubts, span);
        let path = match self.syntax.tokens(span) {
            [star, _] if star.is("*") && index == 0 && !name.contains(['.', '>']) => {
                format!("*{name}")
            }
            _ => format!("{name}[{index}]"),
        };
        let variable = self.size_named(&path, ty.part, true, span)?;
        let storage = &mut self.pointers[array].storage;
        *storage = (*storage).max(Some(index + 1));
        let mut known = self.first_value(variable);
        // Which element it is shows only once the subscript is given.
        if let Some(known) = known.as_mut().filter(|_| is_guess) {
            known.doubts.clone_from(&pointer.doubts);
        }
        let read = Expression::Read(Place::Variable(variable));
        Ok(Some(Number::new(read, ty, known)))
    }

    /// A variable that nothing declares and nothing assigns, which the text may have to set.
    fn size_named(&mut self, name: &str, ty: Type, is_set: bool, span: Span) -> Result<usize> {
        let (key, at) = (plain_name(name), self.at(span));
        if !self.unnamed.contains_key(&key) {
            let variable = self.new_input(name, ty.into(), None, at)?;
            let provided = is_set.then_some(Provided::Scalar(variable));
            let binding = self.binding(name, Meaning::Variable(variable), provided, at);
            self.unnamed.insert(key.clone(), binding);
        }
        let binding: Binding = self.unnamed[&key].clone();
        match self.used(binding)? {
            Meaning::Variable(variable) => Ok(variable),
            _ => self.refuse(Reason::Undeclared(key), span),
        }
    }

    /// For a loop whose bounds are read from memory: finds what the array is, and refuses for now.
    pub(super) fn bounded_by_memory<T>(&mut self, ends: [&Term; 2], span: Span) -> Result<T> {
        let [first, last] = ends;
        let passes = last.plus(-1, first).unwrap_or_default();
        let loads = passes.loads();
        let name = |array: usize| self.arrays[array].name.clone();
        let is_of_counters = |subscripts: &[Term]| {
            subscripts.iter().all(|term| term.loads().is_empty())
                && subscripts.iter().any(|term| !term.parts.is_empty())
        };
        match loads[..] {
            [(array, a @ [one]), (same, [other])] if array == same && is_of_counters(a) => {
                let apart = other.plus(-1, one).and_then(|apart| apart.as_constant());
                let row = if apart == Some(1) { one } else { other };
                let rows = self.prover().range(row).unwrap_or(Interval::new(0, 0));
                if matches!(apart, Some(1 | -1)) && array != BY_DATA {
                    self.roles.are_new |= self.roles.row_starts.insert(name(array), rows).is_none();
                }
            }
            [.., (array, subscripts)] if array != BY_DATA && first.loads().is_empty() => {
                let varies = subscripts.iter().any(|term| !term.parts.is_empty());
                self.roles.are_new |= varies && self.roles.lengths.insert(name(array));
            }
            _ => {}
        }
        let why = "a bound is read from memory, or data decide it; only an element that never \
                   changes, a length for each row, or a row's start and the next are followed";
        self.refuse(Reason::NotCounted(why), span)
    }

    /// Gives a number that has been loaded the value that its array is made up to have, if any.
    pub(super) fn made_up(&mut self, number: Number, span: Span) -> Result<Number> {
        let Expression::Read(Place::Memory(access @ Access { array, .. })) = &number.expression
        else {
            return Ok(number);
        };
        let name = self.arrays[*array].name.clone();
        let mut known = if let Some(&rows) = self.roles.row_starts.get(&name) {
            self.row_start(access, rows, span)?
        } else if self.roles.lengths.contains(&name) {
            let name = if name.contains("[]") {
                name
            } else {
                name + "[]"
            };
            let variable = self.size_named(&name, number.ty.part, false, span)?;
            let value = self.variables[variable].value;
            self.arrays[*array].contents = value.map(|value| Interval::point(value.to_integer()));
            self.first_value(variable)
        } else {
            return Ok(number);
        };
        self.log.push(Finding::MakesUp(*array, self.at(span)));
        if let Some(known) = &mut known {
            self.doubt(known, Rule::Fits(number.ty.part), span);
        }
        // The load is made all the same.
        let loaded = self.copy(
            Number {
                known: None,
                ..number
            },
            span,
        )?;
        Ok(Number::new(loaded.expression, loaded.ty, known))
    }

    fn row_start(&mut self, at: &Access, rows: Interval, span: Span) -> Result<Option<Known>> {
        // The last start, as in `rows[n]`, says the same if they count from zero.
        let own = format!("{}[", plain_name(&self.arrays[at.array].name));
        let is_last = |name: &&String| {
            let subscript = plain_name(name).strip_prefix(&own).map(str::to_owned);
            rows.low == 0 && subscript.is_some_and(|rest| rest.starts_with(char::is_alphabetic))
        };
        let name = self
            .given
            .keys()
            .find(is_last)
            .map_or(NON_ZEROS, String::as_str);
        let variable = self.size_named(name, Type::Int64, false, span)?;
        let Some(Known { term, doubts }) = self.first_value(variable) else {
            return Ok(None);
        };
        let (Ok(first), Ok(count)) = (rows.low.try_into(), (rows.high - rows.low + 1).try_into())
        else {
            return Ok(None);
        };
        if term.constant < 0 || !at.subscripts[0].loads().is_empty() {
            let why = "expected -D nnz of at least 0, and rows that the counters choose";
            return self.refuse(Reason::NotCounted(why), span);
        }
        let starts = RowStarts {
            first,
            rows: count,
            entries: term.constant,
        };
        self.arrays[at.array].row_starts = Some(starts);
        let start = |row: &Term| {
            let before = row.offset(-first)?;
            let longer = match starts.entries % count {
                0 => 0.into(),
                longer => Compound::Minimum(before.clone(), longer.into()).term()?,
            };
            longer.plus(starts.entries / count, &before)?.offset(first)
        };
        Ok(start(&at.subscripts[0]).map(|term| Known { term, doubts }))
    }

    /// Made-up values hold only as long as nothing changes them.
    pub(super) fn check_made_up(&self) -> Result<()> {
        for finding in &self.log {
            if let Finding::MakesUp(array, at) = *finding
                && self.arrays[array].is_written
            {
                let why = "its bound is read from an array that the loops change or swap";
                return Err(Reason::NotCounted(why).at(at));
            }
        }
        Ok(())
    }
}

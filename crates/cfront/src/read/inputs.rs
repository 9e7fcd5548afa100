//! The scalars that the loops start with, and where their values come from.

use kernroof_ir::Constant;
use lang_c::span::Span;

use super::names::{Meaning, Provided, plain_name};
use super::reader::{Reader, UNDECLARED};
use super::values::Known;
use crate::error::{Position, Reason, Result};
use crate::routine::{Numeric, Variable};
use crate::text::Fixed;

impl<'a> Reader<'a> {
    /// A variable whose value comes from `-D`, or else is `initial`, or else the caller's.
    pub fn new_input(
        &mut self,
        name: &str,
        ty: Numeric,
        initial: Option<Constant>,
        at: Position,
    ) -> Result<usize> {
        let number = self.new_variable(name, ty, at)?;
        let value = self.given_value(name, ty, at)?;
        let variable = &mut self.variables[number];
        (variable.is_outer, variable.is_input, variable.value) = (true, true, value);
        self.state.integers[number] = self.first_value(number);
        if let (None, Some(initial)) = (value, initial) {
            self.fix(number, initial, at);
        }
        Ok(number)
    }

    /// Gives an input the value that the file has for it at this place.
    pub fn fix(&mut self, variable: usize, value: Constant, at: Position) {
        self.variables[variable].value = Some(value);
        self.variables[variable].fixed_at = Some(at);
        self.state.integers[variable] = self.first_value(variable);
    }

    /// Gives an input what the file has for its name, unless a `-D` has been given.
    pub fn take_from_file(&mut self, input: usize, fixed: Fixed) {
        let Variable { ty, ref name, .. } = self.variables[input];
        match fixed {
            _ if ty.is_float() || self.is_given(name) => {}
            Fixed::To(value, at) if ty.part.integer_range().contains(&value.into()) => {
                self.fix(input, Constant::from_integer(ty.part, value.into()), at);
            }
            Fixed::Changed(_) | Fixed::Shared => {
                self.variables[input].value = None;
                self.state.integers[input] = self.first_value(input);
            }
            _ => {}
        }
    }

    /// For the name that is declared here.
    pub fn fixed(&self, span: Span) -> Fixed {
        (self.syntax.tokens(span).first()).map_or(Fixed::No, |name| name.fixed)
    }

    pub fn first_value(&self, input: usize) -> Option<Known> {
        let Variable { ty, value, .. } = self.variables[input];
        match value {
            _ if ty.is_float() => None,
            Some(value) => Known::constant(value),
            None => Some(Known::missing(input, ty.part)),
        }
    }

    /// A new input with a name in the innermost scope.
    pub fn bind_input(
        &mut self,
        name: &'a str,
        ty: Numeric,
        initial: Option<Constant>,
        at: Position,
    ) -> Result<usize> {
        let number = self.new_input(name, ty, initial, at)?;
        let meaning = match self.scopes.len() - 1 {
            UNDECLARED => Meaning::Undeclared(number),
            _ => Meaning::Variable(number),
        };
        self.bind(name, meaning, Some(Provided::Scalar(number)), at);
        Ok(number)
    }

    pub fn is_given(&self, name: &str) -> bool {
        self.plainly_given.contains_key(&plain_name(name))
    }

    pub fn given_value(&self, name: &str, ty: Numeric, at: Position) -> Result<Option<Constant>> {
        let Some(&value) = self.plainly_given.get(&plain_name(name)) else {
            return Ok(None);
        };
        if ty.is_complex || !(ty.is_float() || ty.part.integer_range().contains(&value.into())) {
            let (name, ty) = (name.to_owned(), ty.c_name());
            return Err(Reason::SizeOutOfRange { name, value, ty }.at(at));
        }
        Ok(Some(Constant::from_integer(ty.part, value.into())))
    }

    /// An integer that has just been computed from floats can be given with `-D`, if it is needed.
    pub fn ask_if_unknown(&mut self, variable: usize) {
        let ty = self.variables[variable].ty;
        if self.state.integers[variable].is_none() && !ty.is_float() {
            self.state.integers[variable] = Some(Known::missing(variable, ty.part));
        }
    }
}

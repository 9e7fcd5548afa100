//! Tables and small local arrays, whose elements are variables.

use kernroof_ir::Constant;
use lang_c::ast::{Expression, Initializer, InitializerListItem};
use lang_c::span::{Node, Span};

use super::ctype::{Axis, Base, CType};
use super::declarations::{Entry, Site};
use super::names::{Meaning, Table};
use super::reader::Reader;
use super::values::{Known, fold};
use crate::error::{Reason, Result};
use crate::limits;
use crate::routine::{Element, Place};
use crate::spelling::{c_axes, c_literal};

impl<'a> Reader<'a> {
    pub(super) fn define_table(
        &mut self,
        entry: &Entry<'a>,
        ty: CType,
        list: &'a [Node<InitializerListItem>],
    ) -> Result<String> {
        let mut table = self.new_table(entry.name, &ty, list.len(), entry.span)?;
        table.is_static = self.is_static(entry);
        let (variables, shape) = (table.start.variables.clone(), table.shape.clone());
        let (mut values, mut literals) = (Vec::new(), Vec::new());
        if entry.initializer.is_some() {
            self.flatten(list, &shape, &mut values)?;
        }
        let (is_global, element) = (entry.site == Site::File, self.variables[variables.start].ty);
        let part = element.part;
        for (index, (variable, value)) in variables.zip(values).enumerate() {
            let name = entry.name.to_owned() + &c_axes(&subscripts(index, &shape));
            let given = self.given_value(&name, element, self.at(entry.span))?;
            if given.is_some() && !is_global {
                return self.unsupported("a -D for this table", "change its values", entry.span);
            }
            let number = match value {
                _ if given.is_some() => given.unwrap_or(false.into()).into(),
                Some(value) if is_global => self.constant(value, part)?.into(),
                Some(value) => self.number(value)?,
                None => Constant::from_integer(part, 0).into(),
            };
            literals.extend(fold(&number.expression).map(c_literal));
            self.store(Place::Variable(variable), number, entry.span);
            if given.is_none() && !element.is_float() && self.has_lost_values(entry) {
                self.variables[variable].name = name;
                self.state.integers[variable] = Some(Known::missing(variable, part));
            }
        }
        let head = format!("{} {}{}", ty.element.c_name(), entry.name, c_axes(&shape));
        let text = match entry.initializer.filter(|_| !is_global) {
            // An initialiser's tokens begin with its `=`.
            Some(initializer) => format!("{head} {}; ", self.edited(initializer.span)),
            None => format!("static const {head} = {{{}}}; ", literals.join(", ")),
        };
        Ok(self.keep(entry, Meaning::Table(table), text))
    }

    pub(super) fn new_table(
        &mut self,
        name: &str,
        ty: &CType,
        rows: usize,
        span: Span,
    ) -> Result<Table> {
        let Base::Number(element) = ty.element else {
            let fix = "declare it at the top of the function, without values";
            return self.unsupported("a table or local array of structs", fix, span);
        };
        let (shape, first) = (self.table_shape(ty, rows, span)?, self.variables.len());
        for _ in 0..shape.iter().product() {
            self.new_variable(name, element, self.at(span))?;
        }
        let (variables, index) = (first..self.variables.len(), 0.into());
        Ok(Table {
            start: Element { variables, index },
            shape,
            is_static: false,
        })
    }

    /// A first axis without a length has one for each of the `rows`.
    fn table_shape(&mut self, ty: &CType, rows: usize, span: Span) -> Result<Vec<i64>> {
        self.rely_on_extents(&ty.axes)?;
        let length = |axis: &Axis| axis.length().unwrap_or(0);
        let mut shape = Vec::from_iter(ty.axes.iter().map(length));
        shape[0] = ty.axes[0].length().unwrap_or(rows as i64);
        if shape.iter().any(|&length| length < 1) {
            return self.unsupported("this table", "list numbers, in rows of one length", span);
        }
        match shape.iter().copied().fold(1, i64::saturating_mul) {
            ..=limits::LOCAL_ELEMENTS => Ok(shape),
            count => self.refuse(Reason::LargeTable(count), span),
        }
    }

    /// Adds a value, or `None` for zero, for each element.
    fn flatten(
        &self,
        list: &'a [Node<InitializerListItem>],
        shape: &[i64],
        values: &mut Vec<Option<&'a Node<Expression>>>,
    ) -> Result<()> {
        let end = values.len() + shape.iter().product::<i64>() as usize;
        for item in list {
            let fits = item.node.designation.is_empty() && values.len() < end;
            match &item.node.initializer.node {
                Initializer::Expression(value) if fits && (shape.len() == 1 || list.len() == 1) => {
                    values.push(Some(value));
                }
                Initializer::List(row) if fits && shape.len() > 1 => {
                    self.flatten(row, &shape[1..], values)?
                }
                _ => {
                    let fix = "list the values in order, with braces around each row";
                    return self.unsupported("this initialiser", fix, item.span);
                }
            }
        }
        values.resize(end, None);
        Ok(())
    }
}

/// Those of the element with this number.
fn subscripts(mut index: usize, shape: &[i64]) -> Vec<i64> {
    let mut all = vec![0; shape.len()];
    for (subscript, &length) in all.iter_mut().zip(shape).rev() {
        (*subscript, index) = (index as i64 % length, index / length as usize);
    }
    all
}

//! Tables and small local arrays, whose elements are variables.

use kernroof_ir::Constant;
use lang_c::ast::{Expression, Initializer, InitializerListItem};
use lang_c::span::Node;

use super::declarations::{Entry, Site};
use super::places::Target;
use super::values::{Value, fold};
use super::{Axis, CType, Meaning, Reader};
use crate::error::{Reason, Result, unsupported};
use crate::limits;
use crate::program::Place;
use crate::spelling::c_literal;

impl<'a> Reader<'a> {
    pub(super) fn define_elements(
        &mut self,
        entry: &Entry<'a>,
        ty: CType,
        list: &'a [Node<InitializerListItem>],
    ) -> Result<String> {
        let at = self.at(entry.span);
        self.rely_on_extents(&ty.axes)?;
        let first_length = ty.axes[0].length().unwrap_or(list.len() as i64);
        let lengths = ty.axes[1..].iter().map(Axis::length);
        let shape = Option::<Vec<_>>::from_iter(std::iter::once(Some(first_length)).chain(lengths));
        let Some(shape) = shape.filter(|it| it.iter().all(|&it| it > 0)) else {
            return unsupported("this table", "list numbers, in rows of one length", at);
        };
        let count = shape.iter().fold(1_i64, |all, &it| all.saturating_mul(it));
        if count > limits::LOCAL_ELEMENTS {
            let (what, value) = (
                "the number of elements of this table or local array",
                count.into(),
            );
            let expected = "at most 1024; declare it at the top of the function, without values";
            return Err(Reason::BadSize {
                what,
                value,
                expected,
            }
            .at(at));
        }
        let first = self.variables.len();
        for _ in 0..count {
            self.new_variable(entry.name, ty.element, at)?;
        }
        let mut values = Vec::new();
        if entry.initializer.is_some() {
            self.flatten(list, &shape, &mut values)?;
        }
        let mut literals = Vec::new();
        for (offset, value) in values.into_iter().enumerate() {
            let number = match value {
                Some(it) if entry.site == Site::File => self.constant(it, ty.element.part)?.into(),
                Some(it) => self.number(it)?,
                None => Constant::from_integer(ty.element.part, 0).into(),
            };
            literals.extend(fold(&number.expression).map(c_literal));
            let target = Target::Place(Place::Variable(first + offset));
            self.assign(target, Value::Number(number), entry.span)?;
        }
        let values = match entry.initializer {
            // An initialiser's tokens begin with its `=`.
            Some(it) if entry.site != Site::File => self.spell(it.span),
            _ => format!("= {{{}}}", literals.join(", ")),
        };
        let axes = String::from_iter(shape.iter().map(|it| format!("[{it}]")));
        let prefix = if entry.site == Site::File {
            "static const "
        } else {
            ""
        };
        let text = format!(
            "{prefix}{} {}{axes} {values}; ",
            ty.element.c_name(),
            entry.name
        );
        let is_fixed = entry.is_static;
        let meaning = Meaning::Elements {
            first,
            shape,
            is_fixed,
        };
        Ok(self.keep(entry.name, entry.span, entry.site, meaning, text))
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
                Initializer::Expression(it) if fits && (shape.len() == 1 || list.len() == 1) => {
                    values.push(Some(it));
                }
                Initializer::List(row) if fits && shape.len() > 1 => {
                    self.flatten(row, &shape[1..], values)?
                }
                _ => {
                    let fix = "list the values in order, with braces around each row";
                    return unsupported("this initialiser", fix, self.at(item.span));
                }
            }
        }
        values.resize(end, None);
        Ok(())
    }
}

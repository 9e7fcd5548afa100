//! What can be read and assigned: variables, elements and pointers.

use kernroof_ir::outline::{Compound, Condition, Term};
use lang_c::ast::{self, BinaryOperator, UnaryOperator};
use lang_c::span::{Node, Span};

use super::findings::Failure;
use super::types::STRUCTS;
use super::values::{Known, Number, Pointer, Test, Value, joined};
use super::{Axis, CType, Finding, Meaning, Reader};
use crate::error::{Reason, Result, unsupported};
use crate::program::{Access, Element, Expression, Numeric, Place, Statement};
use crate::prove::Interval;

#[derive(Clone)]
pub enum Target {
    Place(Place),
    /// An integer that nothing declares.
    Undeclared(usize),
    /// A pointer variable.
    Pointer(usize),
    /// An element whose address may be all that is wanted.
    Pointee(Pointer),
    /// A table, or some rows of one.
    Rows(Element, Vec<i64>, bool),
    /// It cannot be assigned.
    Value(Value),
}

impl<'a> Reader<'a> {
    pub(super) fn target(&mut self, node: &'a Node<ast::Expression>) -> Result<Target> {
        let span = node.span;
        self.spend(1, span)?;
        match &node.node {
            ast::Expression::Identifier(name) => self.named(&name.node.name, span),
            ast::Expression::BinaryOperator(it)
                if it.node.operator.node == BinaryOperator::Index =>
            {
                let base = self.target(&it.node.lhs)?;
                let index = self.number(&it.node.rhs)?;
                if let Target::Rows(element, shape, is_fixed) = base {
                    let index = self.subscript(index, it.node.rhs.span)?;
                    return self.row(element, &shape, is_fixed, index, span);
                }
                let pointer = self.pointer_in(base, it.node.lhs.span)?;
                let moved = self.moved(pointer, 1, index, it.node.rhs.span)?;
                Ok(self.pointee(moved))
            }
            ast::Expression::UnaryOperator(it)
                if it.node.operator.node == UnaryOperator::Indirection =>
            {
                let base = self.target(&it.node.operand)?;
                let pointer = self.pointer_in(base, it.node.operand.span)?;
                Ok(self.pointee(pointer))
            }
            ast::Expression::Member(_) => {
                unsupported("a member of a struct", STRUCTS, self.at(span))
            }
            _ => Ok(Target::Value(self.computed(node)?)),
        }
    }

    fn named(&mut self, name: &str, span: Span) -> Result<Target> {
        Ok(match self.look_up(name, span)? {
            Meaning::Variable(it) => Target::Place(Place::Variable(it)),
            Meaning::Undeclared(it) => Target::Undeclared(it),
            Meaning::Constant(it) => Target::Value(Value::Number(it.into())),
            Meaning::Pointer(it) => Target::Pointer(it),
            Meaning::Elements {
                first,
                shape,
                is_fixed,
            } => {
                let variables = first..first + shape.iter().product::<i64>() as usize;
                Target::Rows(
                    Element {
                        variables,
                        index: 0.into(),
                    },
                    shape,
                    is_fixed,
                )
            }
            _ => return Err(Reason::Invalid("expected a value").at(self.at(span))),
        })
    }

    fn pointer_in(&mut self, target: Target, span: Span) -> Result<Pointer> {
        if let Target::Undeclared(it) = target {
            return Err(Reason::Undeclared(self.variables[it].name.clone()).at(self.at(span)));
        }
        match self.load(target, span)? {
            Value::Pointer(pointer) => Ok(pointer),
            _ => Err(Reason::Invalid(
                "this is neither an array nor a pointer, or has too many subscripts",
            )
            .at(self.at(span))),
        }
    }

    fn subscript(&mut self, index: Number, span: Span) -> Result<Known> {
        let known = self.settled(index, span).known;
        known.ok_or_else(|| Reason::NotFollowed("subscript").at(self.at(span)))
    }

    pub(super) fn moved(
        &mut self,
        mut pointer: Pointer,
        sign: i64,
        by: Number,
        span: Span,
    ) -> Result<Pointer> {
        let by = self.subscript(by, span)?;
        pointer.doubts = joined(&pointer.doubts, &by.doubts);
        let offset = (pointer.stride()).and_then(|it| pointer.offset().plus(sign * it, &by.term));
        let offset = offset.ok_or_else(|| Reason::NotFollowed("subscript").at(self.at(span)))?;
        Ok(pointer.with_offset(offset))
    }

    fn pointee(&self, mut pointer: Pointer) -> Target {
        if !pointer.rows.is_empty() {
            pointer.rows.remove(0);
        } else if pointer.subscripts.len() < self.pointers[pointer.array].ty.axes.len() {
            pointer.subscripts.push(0.into());
        } else {
            return Target::Pointee(pointer);
        }
        Target::Value(Value::Pointer(pointer))
    }

    fn row(
        &mut self,
        mut element: Element,
        shape: &[i64],
        is_fixed: bool,
        index: Known,
        span: Span,
    ) -> Result<Target> {
        let Some((&length, rest)) = shape.split_first() else {
            return Err(Reason::Invalid("this has too many subscripts").at(self.at(span)));
        };
        self.rely_on(&index.doubts, span);
        self.require(
            &index.term,
            Interval::new(0, length - 1),
            Failure::LocalBounds,
            span,
        );
        let flat = element.index.plus(rest.iter().product(), &index.term);
        element.index = flat.ok_or_else(|| Reason::NotFollowed("subscript").at(self.at(span)))?;
        Ok(Target::Rows(element, rest.to_vec(), is_fixed))
    }

    /// The place that a target stands for, with the access logged.
    fn place(&mut self, target: Target, span: Span) -> Result<Place> {
        match target {
            Target::Place(place) => Ok(place),
            Target::Undeclared(it) => Ok(Place::Variable(it)),
            Target::Rows(element, shape, _) if shape.is_empty() => Ok(element.place()),
            Target::Rows(..) => unsupported(
                "a pointer into a table or local array",
                "subscript it",
                self.at(span),
            ),
            Target::Pointee(pointer) => {
                self.rely_on(&pointer.doubts, span);
                self.steps += pointer.subscripts.iter().map(Term::size).sum::<usize>();
                let access = Access {
                    array: pointer.array,
                    subscripts: pointer.subscripts,
                    is_conditional: self.frame.is_conditional,
                    at: self.at(span),
                };
                (self.log).push(Finding::Access(access.clone(), self.context.clone(), span));
                Ok(Place::Memory(access))
            }
            Target::Pointer(_) | Target::Value(_) => {
                Err(Reason::Invalid("this cannot be assigned to").at(self.at(span)))
            }
        }
    }

    fn type_of(&self, place: &Place) -> Numeric {
        match place {
            Place::Memory(access) => self.pointers[access.array].ty.element,
            _ => self.variables[place.variables().start].ty,
        }
    }

    pub(super) fn load(&mut self, target: Target, span: Span) -> Result<Value> {
        match target {
            Target::Value(value) => return Ok(value),
            Target::Pointer(pointer) => return self.follow(pointer, span).map(Value::Pointer),
            Target::Undeclared(it) => {
                let known = self.state.integers[it].clone().filter(Known::lacks_size);
                self.rely_on(&known.map_or(Vec::new(), |it| it.doubts), span);
            }
            _ => {}
        }
        let place = self.place(target, span)?;
        let ty = self.type_of(&place);
        let known = match &place {
            _ if ty.is_float() => None,
            Place::Variable(it) => self.state.integers[*it].clone(),
            Place::Element(element) => self.looked_up(element),
            Place::Memory(it) => {
                (Compound::Loaded(it.array, it.subscripts.clone()).term()).map(Known::from)
            }
        };
        Ok(Value::Number(Number::new(
            Expression::Read(place),
            ty,
            known,
        )))
    }

    fn looked_up(&mut self, element: &Element) -> Option<Known> {
        self.steps += element.variables.len();
        let mut values = self.state.integers[element.variables.clone()]
            .iter()
            .enumerate()
            .rev();
        let last = values.next()?.1.clone()?;
        values.try_fold(last, |later, (offset, value)| {
            let condition = Condition::exceeds(&(offset as i64).into(), &element.index, 0);
            Test {
                condition,
                doubts: Vec::new(),
            }
            .choose(value.as_ref(), Some(&later))
        })
    }

    fn follow(&mut self, pointer: usize, span: Span) -> Result<Pointer> {
        let Some(value) = self.state.pointers[pointer].clone() else {
            let fix = "compute it from an array and the counters in each pass";
            return unsupported(
                "a pointer whose target is not known here",
                fix,
                self.at(span),
            );
        };
        self.log.push(Finding::Follows {
            pointer,
            array: value.array,
        });
        self.rely_on_extents(&self.pointers[value.array].ty.axes.clone())?;
        Ok(value)
    }

    /// The pointer as a `ty`, which may give rows to a flat array.
    pub(super) fn retyped(&self, mut pointer: Pointer, ty: &CType, span: Span) -> Result<Pointer> {
        let array = &self.pointers[pointer.array];
        let own = array.ty.axes[pointer.subscripts.len()..]
            .iter()
            .map(Axis::length);
        let wanted = ty.axes.iter().skip(1).map(Axis::length);
        let rows = match own.len() {
            0 => wanted.collect(),
            _ => own.eq(wanted).then(Vec::new),
        };
        let rows = rows.filter(|_| ty.element == array.ty.element && !ty.axes.is_empty());
        pointer.rows =
            rows.ok_or_else(|| Reason::PointerType(array.name.clone()).at(self.at(span)))?;
        Ok(pointer)
    }

    /// Gives the value of the assignment, which is good until the next statement.
    pub(super) fn assign(&mut self, target: Target, value: Value, span: Span) -> Result<Value> {
        let at = self.at(span);
        let number = match (&target, value) {
            (&Target::Pointer(it), Value::Pointer(pointer)) if self.pointers[it].is_assignable => {
                let ty = self.pointers[it].ty.clone();
                self.rely_on_extents(&ty.axes[1..])?;
                let pointer = self.retyped(pointer, &ty, span)?;
                if pointer.array != it {
                    self.log.push(Finding::Repoints(it));
                }
                self.state.pointers[it] = Some(pointer.clone());
                return Ok(Value::Pointer(pointer));
            }
            (&Target::Undeclared(it), Value::Number(Number { known: None, .. })) => {
                return Err(Reason::Undeclared(self.variables[it].name.clone()).at(at));
            }
            (Target::Rows(_, _, true), _) => {
                return unsupported("a store to a static table", "declare it without values", at);
            }
            (Target::Pointer(_) | Target::Value(_), _)
            | (_, Value::Pointer(_) | Value::Nothing) => {
                return unsupported(
                    "this assignment",
                    "assign a number to an element or a variable, or an array to a pointer",
                    at,
                );
            }
            (_, Value::Number(number)) => number,
        };
        let place = self.place(target, span)?;
        let ty = self.type_of(&place);
        let number = self.convert(number, ty, span);
        let Number {
            expression, known, ..
        } = self.settled(number, span);
        self.steps += place.variables().len();
        match &place {
            Place::Variable(it) => self.state.integers[*it].clone_from(&known),
            Place::Element(it) => self.state.integers[it.variables.clone()].fill(None),
            Place::Memory(it) => self.log.push(Finding::Stores(it.array)),
        }
        self.block
            .push(Statement::Assign(place.clone(), expression, at));
        Ok(Value::Number(Number::new(
            Expression::Read(place),
            ty,
            known,
        )))
    }

    /// A copy that later assignments leave alone.
    pub(super) fn kept(&mut self, value: Value, span: Span) -> Result<Value> {
        let Value::Number(Number { ty, .. }) = value else {
            return Ok(value);
        };
        let variable = self.new_variable("temporary", ty, self.at(span))?;
        self.assign(Target::Place(Place::Variable(variable)), value, span)
    }
}

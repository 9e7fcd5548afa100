//! What can be read and assigned: variables, elements and pointers.

use kernroof_ir::outline::{Compound, Condition};
use lang_c::ast::{self, BinaryOperator, UnaryOperator};
use lang_c::span::{Node, Span};

use super::ctype::{Axis, Base, CType};
use super::findings::{Finding, Rule};
use super::names::{Meaning, Table};
use super::reader::Reader;
use super::tree::infix;
use super::values::{Known, Number, Pointer, Test, Value, joined};
use crate::error::{Reason, Result};
use crate::limits;
use crate::routine::{Access, Element, Expression, Numeric, Place, Statement, decisions};

#[derive(Clone)]
pub enum Target {
    Place(Place),
    /// An integer that nothing declares.
    Undeclared(usize),
    /// A pointer variable.
    Pointer(usize),
    /// An element whose address may be all that is wanted.
    Pointee(Pointer),
    Table(Table),
    /// It cannot be assigned, unless it is a struct.
    Value(Value),
}

impl<'a> Reader<'a> {
    pub(super) fn target(&mut self, node: &'a Node<ast::Expression>) -> Result<Target> {
        let span = node.span;
        self.spend(1, span)?;
        if let Some((BinaryOperator::Index, left, right)) = infix(node) {
            let (base, index) = (self.target(left)?, self.number(right)?);
            if let Target::Table(table) = base {
                let index = self.subscript(index, right.span)?;
                return self.row(table, index, span).map(Target::Table);
            }
            let pointer = self.pointer_in(base, left.span)?;
            let moved = self.moved(pointer, 1, index, right.span)?;
            return Ok(self.pointee(moved));
        }
        match &node.node {
            ast::Expression::Identifier(name) => {
                let meaning = self.look_up(&name.node.name, span)?;
                self.meant(meaning, span)
            }
            ast::Expression::UnaryOperator(unary)
                if unary.node.operator.node == UnaryOperator::Indirection =>
            {
                let base = self.target(&unary.node.operand)?;
                let pointer = self.pointer_in(base, unary.node.operand.span)?;
                Ok(self.pointee(pointer))
            }
            ast::Expression::Member(member) => self.member_expression(&member.node),
            _ => Ok(Target::Value(self.computed(node)?)),
        }
    }

    pub(super) fn meant(&self, meaning: Meaning, span: Span) -> Result<Target> {
        Ok(match meaning {
            Meaning::Pointer(object) if self.pointers[object].ty.axes.is_empty() => {
                Target::Value(Value::Struct(Pointer::start(object)))
            }
            Meaning::Variable(variable) => Target::Place(Place::Variable(variable)),
            Meaning::Undeclared(variable) => Target::Undeclared(variable),
            Meaning::Constant(value) => Target::Value(Value::Number(value.into())),
            Meaning::Pointer(pointer) => Target::Pointer(pointer),
            Meaning::Table(table) => Target::Table(table),
            _ => return self.refuse(Reason::Invalid("expected a value"), span),
        })
    }

    fn undeclared<T>(&self, variable: usize, span: Span) -> Result<T> {
        let name = self.variables[variable].name.clone();
        self.refuse(Reason::Undeclared(name), span)
    }

    pub(super) fn pointer_in(&mut self, target: Target, span: Span) -> Result<Pointer> {
        if let Target::Undeclared(variable) = target {
            return self.undeclared(variable, span);
        }
        let why = "this is neither an array nor a pointer, or has too many subscripts";
        match self.load(target, span)? {
            Value::Pointer(pointer) => Ok(pointer),
            _ => self.refuse(Reason::Invalid(why), span),
        }
    }

    fn subscript(&mut self, index: Number, span: Span) -> Result<Known> {
        let known = self.settled(index, span).known;
        self.followed(known, "subscript", span)
    }

    pub(super) fn moved(
        &mut self,
        mut from: Pointer,
        sign: i64,
        by: Number,
        span: Span,
    ) -> Result<Pointer> {
        let by = self.subscript(by, span)?;
        from.doubts = joined(&from.doubts, &by.doubts);
        let offset = (from.stride()).and_then(|stride| from.offset().plus(sign * stride, &by.term));
        Ok(from.with_offset(self.followed(offset, "subscript", span)?))
    }

    pub(super) fn pointee(&self, mut pointer: Pointer) -> Target {
        if !pointer.rows.is_empty() {
            pointer.rows.remove(0);
        } else if pointer.subscripts.len() < self.pointers[pointer.array].ty.axes.len() {
            pointer.subscripts.push(0.into());
        } else if let Base::Struct(_) = self.base_of(&pointer) {
            return Target::Value(Value::Struct(pointer));
        } else if let Some(variable) = self.addressed(&pointer) {
            return Target::Place(Place::Variable(variable));
        } else {
            return Target::Pointee(pointer);
        }
        Target::Value(Value::Pointer(pointer))
    }

    fn row(&mut self, mut table: Table, index: Known, span: Span) -> Result<Table> {
        if table.shape.is_empty() {
            return self.refuse(Reason::Invalid("this has too many subscripts"), span);
        }
        self.rely_on(&index.doubts, span);
        self.require(&index.term, Rule::Table(table.shape.remove(0)), span);
        let stride = table.shape.iter().product();
        let flat = table.start.index.plus(stride, &index.term);
        table.start.index = self.followed(flat, "subscript", span)?;
        Ok(table)
    }

    /// The place that a target stands for, with the access logged.
    fn place(&mut self, target: Target, span: Span) -> Result<Place> {
        match target {
            Target::Place(place) => Ok(place),
            Target::Undeclared(variable) => Ok(Place::Variable(variable)),
            Target::Table(table) if table.shape.is_empty() => Ok(table.start.place()),
            Target::Table(_) => {
                let what = "a pointer into a table or local array";
                self.unsupported(what, "subscript it", span)
            }
            Target::Pointee(pointer @ Pointer { array, .. }) => {
                let is_varied = decisions(&pointer.subscripts).len() > limits::DECISIONS;
                if is_varied || self.objects.contains_key(&array) {
                    return self.followed(None, "subscript", span);
                }
                self.treat_as_memory(array);
                self.rely_on(&pointer.doubts, span);
                for (axis, subscript) in pointer.subscripts.iter().enumerate() {
                    self.work += subscript.size();
                    self.require(subscript, Rule::Subscript { array, axis }, span);
                }
                let array = match (&pointer.inside, self.base_of(&pointer)) {
                    (Some(inside), Base::Number(ty)) => self.member_array(array, &inside.path, ty),
                    _ => array,
                };
                Ok(Place::Memory(Access {
                    array,
                    subscripts: pointer.subscripts,
                    is_conditional: self.frame.is_conditional,
                    at: self.at(span),
                }))
            }
            Target::Pointer(_) | Target::Value(_) => {
                self.refuse(Reason::Invalid("this cannot be assigned to"), span)
            }
        }
    }

    fn type_of(&self, place: &Place) -> Numeric {
        match place {
            Place::Memory(access) => self.arrays[access.array].element,
            _ => self.variables[place.variables().start].ty,
        }
    }

    pub(super) fn load(&mut self, target: Target, span: Span) -> Result<Value> {
        match target {
            Target::Value(value) => return Ok(value),
            Target::Pointer(pointer) => return self.follow(pointer, span).map(Value::Pointer),
            Target::Undeclared(variable) => {
                let known = self.state.integers[variable].clone();
                if let Some(size) = known.filter(Known::lacks_size) {
                    self.rely_on(&size.doubts, span);
                }
            }
            Target::Pointee(ref pointer) => {
                if let Some(scalar) = self.scalar_at(pointer, span)? {
                    return Ok(Value::Number(scalar));
                }
            }
            _ => {}
        }
        let place = self.place(target, span)?;
        let number = self.read(place);
        self.made_up(number, span).map(Value::Number)
    }

    pub(super) fn read(&mut self, place: Place) -> Number {
        let ty = self.type_of(&place);
        let known = match &place {
            _ if ty.is_float() => None,
            Place::Variable(variable) => self.state.integers[*variable].clone(),
            Place::Element(element) => self.looked_up(element),
            Place::Memory(access) => {
                let loaded = Compound::Loaded(access.array, access.subscripts.clone());
                loaded.term().map(Known::from)
            }
        };
        Number::new(Expression::Read(place), ty, known)
    }

    /// A chain of choices by the index.
    fn looked_up(&mut self, element: &Element) -> Option<Known> {
        self.work += element.variables.len();
        let (last, others) = self.state.integers[element.variables.clone()].split_last()?;
        let mut others = others.iter().enumerate();
        others.try_rfold(last.clone()?, |later, (offset, value)| {
            let is_reached = Condition::exceeds(&(offset as i64).into(), &element.index, 0);
            Test::from(is_reached).choose(value.as_ref(), Some(&later))
        })
    }

    pub(super) fn follow(&mut self, pointer: usize, span: Span) -> Result<Pointer> {
        let Some(value @ Pointer { array, .. }) = self.state.pointers[pointer].clone() else {
            let fix = "compute it from an array and the counters in each pass";
            return self.unsupported("a pointer whose target is not known here", fix, span);
        };
        self.log.push(Finding::Follows { pointer, array });
        self.rely_on_extents(&self.pointers[array].ty.axes.clone())?;
        Ok(value)
    }

    /// The pointer as a `ty`, which may give rows to a flat array.
    pub(super) fn retyped(&self, pointer: Pointer, ty: &CType, span: Span) -> Result<Pointer> {
        let array = &self.arrays[pointer.array];
        let axes = &self.pointers[pointer.array].ty.axes;
        let own = axes.get(pointer.subscripts.len()..).unwrap_or_default();
        let wanted = ty.axes.iter().skip(1).map(Axis::length);
        let rows = match own {
            [] => wanted.collect(),
            _ => own.iter().map(Axis::length).eq(wanted).then(Vec::new),
        };
        match rows.filter(|_| ty.element == self.base_of(&pointer) && !ty.axes.is_empty()) {
            Some(rows) => Ok(Pointer { rows, ..pointer }),
            None => self.refuse(Reason::PointerType(array.name.clone()), span),
        }
    }

    /// Gives the value of the assignment, which is good until the next statement.
    pub(super) fn assign(&mut self, target: Target, value: Value, span: Span) -> Result<Value> {
        match (&target, value) {
            (&Target::Pointer(own), Value::Pointer(value)) if self.pointers[own].is_assignable => {
                let ty = self.pointers[own].ty.clone();
                self.rely_on_extents(&ty.axes[1..])?;
                let value = self.retyped(value, &ty, span)?;
                self.log
                    .extend((value.array != own).then_some(Finding::Repoints(own)));
                self.log.push(Finding::Moves(own));
                self.state.pointers[own] = Some(value.clone());
                Ok(Value::Pointer(value))
            }
            (Target::Value(Value::Struct(to)), Value::Struct(from)) => {
                self.copy_struct(to, &from, span)?;
                Ok(Value::Struct(to.clone()))
            }
            (&Target::Undeclared(variable), Value::Number(Number { known: None, .. })) => {
                self.undeclared(variable, span)
            }
            (Target::Table(table), _) if table.is_static => {
                let fix = "declare it without values";
                self.unsupported("a store to a static table", fix, span)
            }
            (Target::Pointer(_) | Target::Value(_), _)
            | (_, Value::Pointer(_) | Value::Struct(_) | Value::Nothing) => {
                let fix = "assign a number to an element or a variable, or an array to a pointer";
                self.unsupported("this assignment", fix, span)
            }
            (_, Value::Number(number)) => {
                let place = self.place(target, span)?;
                Ok(Value::Number(self.store(place, number, span)))
            }
        }
    }

    pub(super) fn store(&mut self, place: Place, number: Number, span: Span) -> Number {
        let (ty, at) = (self.type_of(&place), self.at(span));
        let number = self.convert(number, ty, span);
        let number = self.settled(number, span);
        self.work += place.variables().len();
        match &place {
            Place::Variable(variable) => self.state.integers[*variable].clone_from(&number.known),
            Place::Element(element) => self.state.integers[element.variables.clone()].fill(None),
            Place::Memory(access) => self.log.push(Finding::Stores(access.array)),
        }
        let assignment = Statement::Assign(place.clone(), number.expression, at);
        self.block.push(assignment);
        Number::new(Expression::Read(place), ty, number.known)
    }

    /// One that later assignments leave alone.
    pub(super) fn copy(&mut self, number: Number, span: Span) -> Result<Number> {
        let variable = self.new_variable("temporary", number.ty, self.at(span))?;
        Ok(self.store(Place::Variable(variable), number, span))
    }
}

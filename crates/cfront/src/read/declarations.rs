//! Declarations. Those outside all loops and blocks become the generated function's parameters;
//! the others stay as they are written.

use kernroof_ir::{Constant, Type};
use lang_c::ast::*;
use lang_c::span::{Node, Span};

use super::places::Target;
use super::types::{declared_name, type_specifiers};
use super::values::{Pointer, Value, fold};
use super::{Axis, CType, Declared, Meaning, Note, OuterKind, Reader};
use crate::emit::declaration;
use crate::error::{Reason, Result, unsupported, within};
use crate::limits;
use crate::program::Place;
use crate::spelling::c_literal;

#[derive(Clone, Copy, PartialEq)]
pub enum Site {
    File,
    Parameter,
    /// Directly in the function's body.
    Top,
    Inner,
}

/// One name of a declaration.
pub struct Entry<'a> {
    pub name: &'a str,
    pub span: Span,
    pub site: Site,
    pub initializer: Option<&'a Node<Initializer>>,
    pub is_const: bool,
    pub is_static: bool,
    pub is_restricted: bool,
}

impl<'a> Reader<'a> {
    pub(super) fn declaration(&mut self, node: &'a Node<Declaration>, site: Site) -> Result<()> {
        let specifiers = type_specifiers(&node.node.specifiers);
        let words = node.node.specifiers.iter();
        let words = Vec::from_iter(words.flat_map(|it| self.syntax.tokens(it.span).first()));
        let says = |word| words.iter().any(|it| it.is(word));
        let mut text = String::new();
        for specifier in &specifiers {
            if let TypeSpecifier::Enum(it) = &specifier.node {
                text += &self.enumeration(&it.node, site)?;
            }
        }
        for declarator in &node.node.declarators {
            self.spend(1, declarator.span)?;
            let Some(name) = declared_name(&declarator.node.declarator.node) else {
                continue;
            };
            let entry = Entry {
                name: &name.node.name,
                span: name.span,
                site,
                initializer: declarator.node.initializer.as_ref(),
                is_const: says("const"),
                is_static: says("static") || says("extern") || site == Site::File,
                is_restricted: true,
            };
            let declared = self.attempt(|it| {
                let ty = it.full_type(&specifiers, Some(&declarator.node.declarator), name.span)?;
                match says("typedef") {
                    true => it.define_type(&entry, ty),
                    false => it.define(&entry, ty),
                }
            });
            match declared {
                Ok(more) => text += &more,
                Err(refusal) if site == Site::Inner => return Err(refusal),
                Err(mut refusal) => {
                    // The typedef that stands in for a header's.
                    if self
                        .spell(node.span)
                        .starts_with(&format!("typedef struct {0} {0}", entry.name))
                    {
                        *refusal.reason = Reason::UnknownType(entry.name.into());
                    }
                    self.bind(
                        entry.name,
                        Meaning::Unusable(refusal),
                        None,
                        self.at(name.span),
                    );
                }
            }
        }
        if site == Site::Top {
            self.edit(node.span, &text);
        }
        Ok(())
    }

    /// Binds a name whose definition stays in the text, and gives that.
    pub(super) fn keep(
        &mut self,
        name: &'a str,
        span: Span,
        site: Site,
        meaning: Meaning,
        text: String,
    ) -> String {
        let kind = (site == Site::File).then(|| OuterKind::FileScope(text.clone()));
        self.bind(name, meaning, kind, self.at(span));
        text
    }

    fn enumeration(&mut self, enumeration: &'a EnumType, site: Site) -> Result<String> {
        let (mut next, mut text) = (0, String::new());
        for Node { node, span } in &enumeration.enumerators {
            let name = &node.identifier.node.name;
            let given = self.given_value(name, Type::Int32.into(), self.at(*span))?;
            let value = match (given.filter(|_| site != Site::Inner), &node.expression) {
                (Some(value), _) => value,
                (None, Some(it)) => self.constant(it, Type::Int32)?,
                (None, None) => Constant::from_integer(Type::Int32, next),
            };
            next = value.to_integer() + 1;
            let definition = format!("enum {{ {name} = {value} }}; ");
            text += &self.keep(name, *span, site, Meaning::Constant(value), definition);
        }
        Ok(text)
    }

    pub(super) fn constant(&mut self, node: &'a Node<Expression>, ty: Type) -> Result<Constant> {
        let number = self.rehearse(|it| it.number(node))?;
        let value = fold(&number.expression).map(|it| it.convert(ty));
        value.ok_or_else(|| Reason::Invalid("expected a real constant").at(self.at(node.span)))
    }

    fn define_type(&mut self, entry: &Entry<'a>, ty: CType) -> Result<String> {
        self.rely_on_extents(&ty.axes)?;
        let text = declaration(&ty, entry.name, &mut |it| it.length.to_string());
        let text = format!("typedef {text}; ");
        Ok(self.keep(entry.name, entry.span, entry.site, Meaning::Type(ty), text))
    }

    /// Gives the text that stands for it at the top of the function.
    pub(super) fn define(&mut self, entry: &Entry<'a>, ty: CType) -> Result<String> {
        let is_array =
            matches!(ty.axes.first(), Some(Axis::Array(_))) && entry.site != Site::Parameter;
        let at = self.at(entry.span);
        let initializer = match entry.initializer.map(|it| &it.node) {
            // `= {0}` clears an array of data.
            Some(Initializer::List(list)) if is_array => {
                let has_length = ty.axes[0].extent().is_some();
                let clears = has_length && entry.initializer.is_some_and(is_one_value);
                if entry.site == Site::Inner || !(list.is_empty() || clears) {
                    return self.define_elements(entry, ty, list);
                }
                None
            }
            Some(Initializer::Expression(it)) if !is_array => Some(&**it),
            Some(_) => {
                return unsupported(
                    "this initialiser",
                    "give a value, or a list for an array",
                    at,
                );
            }
            None if is_array && entry.site == Site::Inner => {
                return self.define_elements(entry, ty, &[]);
            }
            None => None,
        };
        if entry.site == Site::Inner && entry.is_static && !entry.is_const {
            return unsupported(
                "a static variable in here",
                "declare it before the loops",
                at,
            );
        }
        let target = match (ty.axes.is_empty(), entry.site) {
            (true, Site::Inner) => {
                let variable = self.new_variable(entry.name, ty.element, at)?;
                self.bind(entry.name, Meaning::Variable(variable), None, at);
                Target::Place(Place::Variable(variable))
            }
            (true, Site::File) => return self.define_global(entry, &ty, initializer),
            (true, _) => {
                let variable = self.new_input(entry.name, ty.element, None, at)?;
                let kind = OuterKind::Scalar {
                    variable,
                    is_input: true,
                };
                self.bind(entry.name, Meaning::Variable(variable), Some(kind), at);
                Target::Place(Place::Variable(variable))
            }
            (false, _) => Target::Pointer(self.define_pointer(entry, ty, !is_array)?),
        };
        match initializer.filter(|_| entry.site != Site::File) {
            Some(value) => self.initialize(entry, target, value),
            None => Ok(String::new()),
        }
    }

    fn define_global(
        &mut self,
        entry: &Entry<'a>,
        ty: &CType,
        value: Option<&'a Node<Expression>>,
    ) -> Result<String> {
        let (name, at, ty) = (entry.name, self.at(entry.span), ty.element);
        let value = value.filter(|_| !ty.is_complex);
        let value = value.and_then(|it| self.constant(it, ty.part).ok());
        match self.given_value(name, ty, at)?.or(value) {
            Some(value) if entry.is_const => {
                let text = format!(
                    "static const {} {name} = {};",
                    ty.c_name(),
                    c_literal(value)
                );
                self.keep(name, entry.span, Site::File, Meaning::Constant(value), text);
            }
            _ => {
                let variable = self.new_input(name, ty, value, at)?;
                let kind = OuterKind::Scalar {
                    variable,
                    is_input: true,
                };
                self.bind(name, Meaning::Variable(variable), Some(kind), at);
            }
        }
        Ok(String::new())
    }

    pub(super) fn define_pointer(
        &mut self,
        entry: &Entry<'a>,
        ty: CType,
        is_assignable: bool,
    ) -> Result<usize> {
        let (pointer, at, is_outer) = (
            self.pointers.len(),
            self.at(entry.span),
            entry.site != Site::Inner,
        );
        within(pointer, limits::VARIABLES, "pointers", at)?;
        if !is_outer {
            self.rely_on_extents(&ty.axes)?;
        }
        let is_global_pointer = entry.site == Site::File && is_assignable;
        self.pointers.push(Declared {
            name: entry.name.to_owned(),
            ty,
            is_restricted: entry.is_restricted && !is_global_pointer,
            is_assignable,
            at,
        });
        (self.state.pointers).push(is_outer.then(|| Pointer::start(pointer)));
        let kind = is_outer.then_some(OuterKind::Pointer(pointer));
        self.bind(entry.name, Meaning::Pointer(pointer), kind, at);
        Ok(pointer)
    }

    /// At the top of a function, a value that comes from outside, as from `malloc` or `atoi`,
    /// leaves the variable an input.
    fn initialize(
        &mut self,
        entry: &Entry<'a>,
        target: Target,
        value: &'a Node<Expression>,
    ) -> Result<String> {
        let is_pointer = matches!(target, Target::Pointer(_));
        let is_top = entry.site == Site::Top;
        if is_top
            && (self.given.contains_key(entry.name)
                || (is_pointer && self.spell(value.span) == "0"))
        {
            return Ok(String::new());
        }
        let assigned = self.attempt(|it| {
            it.look_up(entry.name, entry.span)?;
            let value = it.value(value)?;
            it.assign(target.clone(), value, entry.span)
        });
        match assigned {
            Ok(_) => {
                let outer = self.find(entry.name).and_then(|it| it.outer);
                let reads_itself = self
                    .syntax
                    .tokens(value.span)
                    .iter()
                    .any(|it| it.is(entry.name));
                if let Some(OuterKind::Scalar { is_input, .. }) =
                    outer.map(|it| &mut self.outer[it].kind)
                {
                    *is_input = reads_itself;
                }
                return Ok(format!("{} = {}; ", entry.name, self.spell(value.span)));
            }
            Err(_) if is_top && (!is_pointer || self.calls_outside(value.span)) => {}
            Err(_) if is_top && self.calls_loops(value.span) => {}
            Err(_) if !is_pointer && self.may_leave_out() && self.calls_outside(value.span) => {
                self.replace_expression(value.span, 1);
                self.note(Note::LeftOut, value.span);
                let one = Value::Number(Constant::from(1.0).into());
                self.assign(target, one, entry.span)?;
            }
            Err(refusal) => return Err(refusal),
        }
        Ok(String::new())
    }
}

fn is_one_value(initializer: &Node<Initializer>) -> bool {
    match &initializer.node {
        Initializer::Expression(_) => true,
        Initializer::List(list) => {
            matches!(&list[..], [only] if is_one_value(&only.node.initializer))
        }
    }
}

//! Declarations. Those outside all loops and blocks become the generated function's parameters;
//! the others stay as they are written.

use kernroof_ir::{Constant, Type};
use lang_c::ast::*;
use lang_c::span::{Node, Span};

use super::ctype::{Axis, Base, CType};
use super::findings::{Finding, Note};
use super::names::{Meaning, Provided};
use super::places::Target;
use super::reader::Reader;
use super::tree::{declared_name, parameters, type_specifiers};
use super::values::{Pointer, Value, fold};
use crate::error::{Reason, Result, within};
use crate::limits;
use crate::routine::{Numeric, Place};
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
    specifiers: &'a [Node<DeclarationSpecifier>],
    declarator: &'a Node<Declarator>,
    pub initializer: Option<&'a Node<Initializer>>,
    is_restricted: bool,
}

impl<'a> Entry<'a> {
    fn new(
        specifiers: &'a [Node<DeclarationSpecifier>],
        declarator: &'a Node<Declarator>,
        site: Site,
    ) -> Option<Self> {
        let name = declared_name(declarator)?;
        Some(Self {
            name: &name.node.name,
            span: name.span,
            site,
            specifiers,
            declarator,
            initializer: None,
            is_restricted: true,
        })
    }
}

impl<'a> Reader<'a> {
    pub(super) fn declaration(&mut self, node: &'a Node<Declaration>, site: Site) -> Result<()> {
        let mut text = String::new();
        for specifier in type_specifiers(&node.node.specifiers) {
            match &specifier.node {
                TypeSpecifier::Enum(own) => text += &self.enumeration(&own.node, site)?,
                // A refusal comes again where the type is used.
                TypeSpecifier::Struct(ty) => _ = self.struct_type(ty),
                _ => {}
            }
        }
        for Node { node: one, span } in &node.node.declarators {
            self.spend(1, *span)?;
            let Some(mut entry) = Entry::new(&node.node.specifiers, &one.declarator, site) else {
                continue;
            };
            entry.initializer = one.initializer.as_ref();
            match self.attempt(|reader| reader.define(&entry)) {
                Ok(more) => text += &more,
                Err(refusal) if site == Site::Inner => return Err(refusal),
                Err(refusal) => self.bind_unusable(entry.name, refusal),
            }
        }
        if site == Site::Top {
            self.edit(node.span, &text);
        }
        Ok(())
    }

    /// One variable of a foreign type, such as a timer's, is left out where statements may be.
    pub(super) fn inner_declaration(&mut self, node: &'a Node<Declaration>) -> Result<()> {
        let Err(refusal) = self.declaration(node, Site::Inner) else {
            return Ok(());
        };
        let is_foreign = self.spell(node.span).starts_with("struct")
            || matches!(*refusal.reason, Reason::UnknownType(_));
        if let [only] = &node.node.declarators[..]
            && let Some(name) = declared_name(&only.node.declarator)
            && (is_foreign && self.may_leave_out() && !self.has_loops(node.span))
        {
            self.bind_unusable(&name.node.name, refusal);
            self.edit(node.span, ";");
            return Ok(());
        }
        Err(refusal)
    }

    pub(super) fn parameter_entries(
        &self,
        function: &'a FunctionDefinition,
        site: Site,
    ) -> Vec<Entry<'a>> {
        let entry = |Node { node, span }: &'a Node<ParameterDeclaration>| {
            let mut entry = Entry::new(&node.specifiers, node.declarator.as_ref()?, site)?;
            entry.is_restricted = self.mentions(*span, &["restrict"]);
            Some(entry)
        };
        parameters(function).into_iter().filter_map(entry).collect()
    }

    /// Whether a specifier starts with one of the words.
    fn says(&self, entry: &Entry, words: &[&str]) -> bool {
        let specifiers = entry.specifiers.iter();
        let mut starts =
            specifiers.filter_map(|specifier| self.syntax.tokens(specifier.span).first());
        starts.any(|token| token.is_any(words))
    }

    pub(super) fn is_static(&self, entry: &Entry) -> bool {
        entry.site == Site::File || self.says(entry, &["static", "extern"])
    }

    /// Whether it is a global that may have lost the values of its initialiser.
    pub(super) fn has_lost_values(&self, entry: &Entry) -> bool {
        self.fixed(entry.span).is_open() && !self.says(entry, &["const"])
    }

    pub(super) fn declared_type(&mut self, entry: &Entry<'a>) -> Result<CType> {
        let specifiers = type_specifiers(entry.specifiers);
        self.full_type(&specifiers, Some(entry.declarator), entry.span)
    }

    /// Binds a name whose definition stays in the text, and gives that.
    pub(super) fn keep(&mut self, entry: &Entry<'a>, meaning: Meaning, text: String) -> String {
        let provided = (entry.site == Site::File).then(|| Provided::Definition(text.clone()));
        self.bind(entry.name, meaning, provided, self.at(entry.span));
        text
    }

    fn enumeration(&mut self, enumeration: &'a EnumType, site: Site) -> Result<String> {
        let (mut next, mut text) = (0, String::new());
        for Node { node, span } in &enumeration.enumerators {
            let (name, at) = (&node.identifier.node.name, self.at(*span));
            let given = self.given_value(name, Type::Int32.into(), at)?;
            let value = match (given.filter(|_| site != Site::Inner), &node.expression) {
                (Some(value), _) => value,
                (None, Some(expression)) => self.constant(expression, Type::Int32)?,
                (None, None) => Constant::from_integer(Type::Int32, next),
            };
            next = value.to_integer() + 1;
            let definition = format!("enum {{ {name} = {value} }}; ");
            text += &definition;
            let provided = (site == Site::File).then_some(Provided::Definition(definition));
            self.bind(name, Meaning::Constant(value), provided, at);
        }
        Ok(text)
    }

    pub(super) fn constant(&mut self, node: &'a Node<Expression>, ty: Type) -> Result<Constant> {
        match fold(&self.rehearse(|reader| reader.number(node))?.expression) {
            Some(value) => Ok(value.convert(ty)),
            None => self.refuse(Reason::Invalid("expected a real constant"), node.span),
        }
    }

    /// Gives the text that stands for it at the top of the function.
    pub(super) fn define(&mut self, entry: &Entry<'a>) -> Result<String> {
        let (ty, is_inner) = (self.declared_type(entry)?, entry.site == Site::Inner);
        if self.says(entry, &["typedef"]) {
            self.rely_on_extents(&ty.axes)?;
            let text = ty.declare(entry.name, |extent| extent.length.to_string());
            return Ok(self.keep(entry, Meaning::Type(ty), format!("typedef {text}; ")));
        }
        let is_array = !matches!(ty.axes.first(), None | Some(Axis::Pointer));
        let is_array = is_array && entry.site != Site::Parameter;
        let is_struct = ty.axes.is_empty() && ty.as_number().is_none();
        let value = match entry.initializer.map(|initializer| &initializer.node) {
            Some(Initializer::List(_)) if is_struct => None,
            Some(Initializer::List(list)) if is_array => {
                // `= {0}` clears an array of data.
                let clears =
                    list.is_empty() || (ty.axes[0].length().is_some() && is_one_value(list));
                if is_inner || !clears {
                    return self.define_table(entry, ty, list);
                }
                None
            }
            Some(Initializer::Expression(value)) if !is_array => Some(&**value),
            Some(_) => {
                let fix = "give a value, or a list for an array";
                return self.unsupported("this initialiser", fix, entry.span);
            }
            None if is_array && is_inner => return self.define_table(entry, ty, &[]),
            None => None,
        };
        if is_inner && self.is_static(entry) && !self.says(entry, &["const"]) {
            let fix = "declare it before the loops";
            return self.unsupported("a static variable in here", fix, entry.span);
        }
        if let (Site::File, Some(number)) = (entry.site, ty.as_number()) {
            return self.define_global(entry, number, value);
        }
        let target = self.define_variable(entry, ty, !is_array)?;
        if entry.initializer.is_none() || is_array || self.has_lost_values(entry) {
            return Ok(String::new());
        }
        let mark = self.log.len();
        self.look_up(entry.name, entry.span)?;
        let text = match (&target, entry.initializer.map(|own| &own.node), value) {
            (Target::Value(Value::Struct(whole)), Some(Initializer::List(list)), _) => {
                self.initialize_struct(whole, list, entry.site, entry.span)?
            }
            (.., Some(value)) if entry.site != Site::File => {
                self.initialize(entry.name, entry.site, target, value)?
            }
            _ => String::new(),
        };
        // What is not assigned in the text need not be provided.
        if text.is_empty() && !is_inner {
            let notes = self.log.split_off(mark).into_iter();
            self.log
                .extend(notes.filter(|own| matches!(own, Finding::Note(..))));
        }
        Ok(text)
    }

    fn define_global(
        &mut self,
        entry: &Entry<'a>,
        ty: Numeric,
        value: Option<&'a Node<Expression>>,
    ) -> Result<String> {
        let (name, at) = (entry.name, self.at(entry.span));
        let value = value.filter(|_| !ty.is_complex);
        let value = value.and_then(|value| self.constant(value, ty.part).ok());
        match self.given_value(name, ty, at)?.or(value) {
            Some(value) if self.says(entry, &["const"]) => {
                let text = format!(
                    "static const {} {name} = {};",
                    ty.c_name(),
                    c_literal(value)
                );
                Ok(self.keep(entry, Meaning::Constant(value), text))
            }
            _ => {
                let input = self.bind_input(name, ty, value, at)?;
                self.take_from_file(input, self.fixed(entry.span));
                self.globals.push((input, self.says(entry, &["static"])));
                Ok(String::new())
            }
        }
    }

    /// A scalar, a pointer or an array, without a value yet.
    pub(super) fn define_variable(
        &mut self,
        entry: &Entry<'a>,
        ty: CType,
        is_assignable: bool,
    ) -> Result<Target> {
        let (name, at, is_outer) = (entry.name, self.at(entry.span), entry.site != Site::Inner);
        match ty.as_number() {
            Some(number) if is_outer => {
                let input = self.bind_input(name, number, None, at)?;
                self.take_from_file(input, self.fixed(entry.span));
            }
            Some(number) => {
                let variable = self.new_variable(name, number, at)?;
                self.bind(name, Meaning::Variable(variable), None, at);
            }
            None => {
                let pointer = self.new_pointer(name, ty, entry.site, entry.span)?;
                let is_global_pointer = entry.site == Site::File && is_assignable;
                self.pointers[pointer].is_restricted = entry.is_restricted && !is_global_pointer;
                self.pointers[pointer].is_assignable = is_assignable;
                let provided = is_outer.then_some(Provided::Pointer(pointer));
                self.bind(name, Meaning::Pointer(pointer), provided, at);
                self.define_object(pointer, entry.site, entry.span)?;
            }
        }
        match self.meaning(name).cloned() {
            Some(Meaning::Unusable(refusal)) => Err(refusal),
            meaning => self.meant(
                meaning.unwrap_or(Meaning::Constant(false.into())),
                entry.span,
            ),
        }
    }

    /// A pointer, an array or a struct. One from outside the loops starts at an array of its own.
    pub(super) fn new_pointer(
        &mut self,
        name: &str,
        ty: CType,
        site: Site,
        span: Span,
    ) -> Result<usize> {
        within(
            self.pointers.len(),
            limits::VARIABLES,
            "pointers",
            self.at(span),
        )?;
        if site == Site::Inner {
            self.rely_on_extents(&ty.axes)?;
        }
        if let Base::Struct(tag) = &ty.element {
            self.record(tag, span)?;
        }
        let pointer = self.new_array(name, ty, self.at(span));
        self.state.pointers[pointer] = (site != Site::Inner).then(|| Pointer::start(pointer));
        Ok(pointer)
    }

    /// At the top of a function, a value that comes from outside, as from `malloc`, `atoi` or a
    /// pointer to `void`, leaves the variable an input.
    pub(super) fn initialize(
        &mut self,
        name: &str,
        site: Site,
        target: Target,
        value: &'a Node<Expression>,
    ) -> Result<String> {
        let (is_top, span) = (site == Site::Top, value.span);
        let is_pointer = matches!(target, Target::Pointer(_));
        let is_null = is_pointer && self.is_null(span);
        if (is_top && self.is_given(name)) || is_null {
            return Ok(String::new());
        }
        let assigned = self.attempt(|reader| {
            let value = reader.value(value)?;
            reader.assign(target.clone(), value, span)
        });
        let Err(refusal) = assigned else {
            if let Target::Place(Place::Variable(variable)) = target {
                self.variables[variable].is_input = self.mentions(span, &[name]);
                if is_top && !self.calls_loops(span) {
                    self.ask_if_unknown(variable);
                }
            }
            return Ok(format!("{name} = {}; ", self.edited(span)));
        };
        let is_foreign = *refusal.reason == Reason::Untyped || self.calls_outside(span);
        if is_top && (!is_pointer || is_foreign || self.calls_loops(span)) {
            if self.calls_loops(span) {
                self.note(Note::LeftOut, span);
            }
            return Ok(String::new());
        }
        if is_pointer || !self.may_leave_out() || !self.calls_outside(span) {
            return Err(refusal);
        }
        self.replace_expression(span, 1);
        self.note(Note::LeftOut, span);
        let one = Value::Number(Constant::from(1.0).into());
        self.assign(target, one, span).map(|_| String::new())
    }

    fn is_null(&self, span: Span) -> bool {
        ["0", "( void * ) 0"].contains(&&*self.spell(span))
    }
}

fn is_one_value(list: &[Node<InitializerListItem>]) -> bool {
    let [only] = list else { return false };
    match &only.node.initializer.node {
        Initializer::Expression(_) => true,
        Initializer::List(inner) => is_one_value(inner),
    }
}

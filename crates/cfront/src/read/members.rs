//! The members of structs.
//!
//! A struct that stands alone is an *object*: each member is a variable or a pointer of its own,
//! named as in `grid->nx`. An array of structs is memory, with a last axis that runs through one
//! struct. Each member of it is an array that lies in that one, so that it has its own type and values.

use std::collections::BTreeMap;
use std::sync::Arc;

use kernroof_ir::Constant;
use lang_c::ast::{self, Designator, Initializer, InitializerListItem, MemberOperator};
use lang_c::span::{Node, Span};

use super::ctype::{Axis, Base, CType, Member};
use super::declarations::Site;
use super::findings::Finding;
use super::names::{Binding, Meaning, Provided};
use super::places::Target;
use super::reader::Reader;
use super::records::grain;
use super::values::{Inside, Pointer, Value};
use crate::error::{Reason, Result};
use crate::routine::{Array, Numeric, Place};

/// How many pointers lead to an object at most.
const DEEPEST: usize = 3;

impl<'a> Reader<'a> {
    /// Gives the struct that `array` stands for its members, unless it is an array of them.
    pub(super) fn define_object(&mut self, array: usize, site: Site, span: Span) -> Result<()> {
        let (ty, name) = (&self.pointers[array].ty, self.arrays[array].name.clone());
        let Base::Struct(tag) = ty.element.clone() else {
            return Ok(());
        };
        let may_be_one = site != Site::Inner && !self.roles.in_memory.contains(&name);
        let operator = match ty.axes[..] {
            [] => ".",
            [Axis::Pointer] if may_be_one && name.matches("->").count() < DEEPEST => "->",
            _ => return Ok(()),
        };
        let mut members = BTreeMap::new();
        // Structs that point at each other have countless members, of which the source names few.
        let last = name.rsplit_once(['.', '>']).filter(|_| operator == "->");
        let is_reached = last.is_none_or(|(_, member)| self.selected.contains(member));
        let all = self.record(&tag, span)?.members.clone();
        for member in all.into_iter().filter(|_| is_reached) {
            self.spend(8, span)?;
            let path = format!("{name}{operator}{}", member.name);
            let binding = self.define_member(&path, &member, site, span);
            let unusable = |refusal| Meaning::Unusable(refusal).into();
            members.insert(member.name, binding.unwrap_or_else(unusable));
        }
        if site == Site::Inner {
            self.keep_layout(&tag);
        }
        self.pointers[array].storage = Some(1);
        self.objects.insert(array, members);
        Ok(())
    }

    fn define_member(
        &mut self,
        path: &str,
        member: &Member,
        site: Site,
        span: Span,
    ) -> Result<Binding> {
        let (ty, at) = (member.ty.clone()?, self.at(span));
        let is_pointer = matches!(ty.axes.first(), Some(Axis::Pointer));
        let (meaning, provided) = match ty.as_number() {
            Some(number) if site == Site::Inner => (
                Meaning::Variable(self.new_variable(path, number, at)?),
                None,
            ),
            Some(number) => {
                let variable = self.new_input(path, number, None, at)?;
                self.take_from_file(variable, member.fixed);
                (
                    Meaning::Variable(variable),
                    Some(Provided::Scalar(variable)),
                )
            }
            None if site == Site::Inner && !is_pointer && !ty.axes.is_empty() => {
                (Meaning::Table(self.new_table(path, &ty, 0, span)?), None)
            }
            None => {
                let is_provided = site != Site::Inner && !ty.axes.is_empty();
                let pointer = self.new_pointer(path, ty, site, span)?;
                self.pointers[pointer].is_assignable = is_pointer;
                self.pointers[pointer].is_restricted = member.is_restricted || !is_pointer;
                let provided = is_provided.then_some(Provided::Pointer(pointer));
                (Meaning::Pointer(pointer), provided)
            }
        };
        let binding = self.binding(path, meaning, provided, at);
        if let Meaning::Pointer(inner) = binding.meaning {
            self.define_object(inner, site, span)?;
        }
        Ok(binding)
    }

    pub(super) fn member_expression(&mut self, node: &'a ast::MemberExpression) -> Result<Target> {
        let (mut whole, span) = (self.target(&node.expression)?, node.expression.span);
        if node.operator.node == MemberOperator::Indirect {
            let pointer = self.pointer_in(whole, span)?;
            whole = self.pointee(pointer);
        }
        match whole {
            Target::Value(Value::Struct(whole)) => {
                self.member(whole, &node.identifier.node.name, span)
            }
            _ => self.refuse(Reason::Invalid("expected a struct"), span),
        }
    }

    /// What a pointer points at, within its rows.
    pub(super) fn base_of(&self, pointer: &Pointer) -> Base {
        match &pointer.inside {
            Some(inside) => inside.element.clone(),
            None => self.pointers[pointer.array].ty.element.clone(),
        }
    }

    fn tag_of(&self, whole: &Pointer) -> Arc<str> {
        match self.base_of(whole) {
            Base::Struct(tag) => tag,
            Base::Number(_) => "".into(),
        }
    }

    fn member(&mut self, whole: Pointer, name: &str, span: Span) -> Result<Target> {
        let tag = self.tag_of(&whole);
        let mut members = self.record(&tag, span)?.members.iter();
        let Some(member) = members.find(|member| member.name == name).cloned() else {
            let what = "a member that is unknown, a bit field or part of a union";
            return self.unsupported(what, "copy it to a variable before the loops", span);
        };
        let Some(members) = self.objects.get(&whole.array) else {
            return self.member_in_memory(whole, &member, span);
        };
        if !whole.is_start() {
            self.treat_as_memory(whole.array);
            return self.refuse(Reason::Invalid("this is one struct, and no array"), span);
        }
        let meaning = self.used(members[name].clone())?;
        if let Meaning::Pointer(pointer) = meaning
            && matches!(self.pointers[pointer].ty.axes[..], [Axis::Array(_), ..])
        {
            self.taken_apart.push((tag, span));
        }
        self.meant(meaning, span)
    }

    fn member_in_memory(&mut self, mut whole: Pointer, own: &Member, span: Span) -> Result<Target> {
        let ty = own.ty.clone()?;
        if !ty.is_inline() {
            let fix = "take the function that works on one of these structs, with --function";
            return self.unsupported("a pointer in an array of structs", fix, span);
        }
        let mut path = whole.inside.take().map(|inside| inside.path);
        if path.is_none() {
            self.lay_out(whole.array, span)?;
            whole.subscripts.push(0.into());
        }
        path.get_or_insert_default().extend([".", &own.name]);
        let grain = self.arrays[whole.array].element.size() as i64;
        let rows = Vec::from_iter(ty.axes.iter().filter_map(Axis::length));
        let bytes = self.layout(&ty).map_or(grain, |layout| layout.size);
        let inside = Inside {
            element: ty.element,
            path: path.unwrap_or_default(),
            grains: bytes / rows.iter().product::<i64>() / grain,
        };
        let offset = self.followed(whole.offset().offset(own.offset / grain), "member", span)?;
        let member = Pointer {
            rows,
            inside: Some(inside),
            ..whole.with_offset(offset)
        };
        Ok(self.pointee(member))
    }

    /// Gives an array of structs its element and its last axis.
    pub(super) fn lay_out(&mut self, array: usize, span: Span) -> Result<()> {
        if let Base::Struct(tag) = self.pointers[array].ty.element.clone()
            && self.arrays[array].width.is_none()
        {
            let (leaves, bytes) = self.leaves(&tag, span)?;
            let array = &mut self.arrays[array];
            array.element = grain(&leaves);
            if bytes % array.element.size() as i64 != 0 || array.element.is_complex {
                array.element = array.element.part.into();
            }
            array.width = Some(bytes / array.element.size() as i64);
            array.leaves = leaves;
            self.keep_layout(&tag);
        }
        Ok(())
    }

    /// The array that stands for one member of all the structs in `home`.
    pub(super) fn member_array(&mut self, home: usize, path: &str, ty: Numeric) -> usize {
        let name = format!("{}[]{path}", self.arrays[home].name);
        let is_it = |array: &Array| array.home == Some(home) && array.name == name;
        self.arrays.iter().position(is_it).unwrap_or_else(|| {
            let array = self.new_array(&name, ty.into(), self.pointers[home].at);
            self.arrays[array].home = Some(home);
            array
        })
    }

    /// One that only the reader names.
    pub(super) fn temporary_struct(&mut self, ty: CType, span: Span) -> Result<Pointer> {
        let object = self.new_pointer("temporary", ty, Site::Inner, span)?;
        self.define_object(object, Site::Inner, span)?;
        Ok(Pointer::start(object))
    }

    fn usable_members(&self, whole: &Pointer, span: Span) -> Result<Vec<Member>> {
        let members = self.record(&self.tag_of(whole), span)?.members.iter();
        Ok(members.filter(|own| own.ty.is_ok()).cloned().collect())
    }

    pub(super) fn copy_struct(&mut self, to: &Pointer, from: &Pointer, span: Span) -> Result<()> {
        if self.tag_of(to) != self.tag_of(from) {
            return self.refuse(Reason::Invalid("these structs differ in type"), span);
        }
        for member in self.usable_members(to, span)? {
            if matches!(member.ty?.axes[..], [Axis::Array(_) | Axis::Open, ..]) {
                let what = "a copy of a struct that holds an array";
                return self.unsupported(what, "use a pointer to it", span);
            }
            let source = self.member(from.clone(), &member.name, span)?;
            let value = self.load(source, span)?;
            let target = self.member(to.clone(), &member.name, span)?;
            self.assign(target, value, span)?;
        }
        Ok(())
    }

    /// Sets the members that a list names, and clears the other numbers of a struct in the loops.
    /// Gives the text that does the same at the top of the function.
    pub(super) fn initialize_struct(
        &mut self,
        whole: &Pointer,
        list: &'a [Node<InitializerListItem>],
        site: Site,
        span: Span,
    ) -> Result<String> {
        let members = self.record(&self.tag_of(whole), span)?.members.clone();
        let (mut values, mut next) = (vec![None; members.len()], 0);
        for item in list {
            let place = match &item.node.designation[..] {
                [] => Some(next),
                [
                    Node {
                        node: Designator::Member(name),
                        ..
                    },
                ] => members.iter().position(|own| own.name == name.node.name),
                _ => None,
            };
            let Some(place) = place.filter(|&place| place < members.len()) else {
                return self.unsupported("this initialiser", BY_MEMBER, item.span);
            };
            (values[place], next) = (Some(&item.node.initializer.node), place + 1);
        }
        let mut text = String::new();
        for (member, value) in members.iter().zip(values) {
            let value = value.filter(|_| site != Site::File || !member.fixed.is_open());
            if value.is_some() || (site == Site::Inner && member.ty.is_ok()) {
                let target = self.member(whole.clone(), &member.name, span)?;
                text += &self.initialize_member(target, value, site, span)?;
            }
        }
        Ok(text)
    }

    fn initialize_member(
        &mut self,
        target: Target,
        value: Option<&'a Initializer>,
        site: Site,
        span: Span,
    ) -> Result<String> {
        match (target, value) {
            (Target::Value(Value::Struct(inner)), None) => {
                self.initialize_struct(&inner, &[], site, span)
            }
            (Target::Value(Value::Struct(inner)), Some(Initializer::List(list))) => {
                self.initialize_struct(&inner, list, site, span)
            }
            (Target::Place(place), None) => {
                self.store(place, Constant::from(false).into(), span);
                Ok(String::new())
            }
            (Target::Place(Place::Variable(own)), Some(Initializer::Expression(value)))
                if site == Site::File =>
            {
                let ty = self.variables[own].ty;
                let value = self.constant(value, ty.part)?;
                if !self.is_given(&self.variables[own].name) && !ty.is_complex {
                    self.fix(own, value, self.at(span));
                }
                Ok(String::new())
            }
            (Target::Pointer(_), _) if site == Site::File => Ok(String::new()),
            (target, Some(Initializer::Expression(value))) if site != Site::File => {
                let name = match &target {
                    Target::Place(place) => self.variables[place.variables().start].name.clone(),
                    &Target::Pointer(array)
                    | &Target::Value(Value::Struct(Pointer { array, .. })) => {
                        self.arrays[array].name.clone()
                    }
                    _ => return self.unsupported("this initialiser", BY_MEMBER, span),
                };
                self.initialize(&name, site, target, value)
            }
            (_, None) => Ok(String::new()),
            _ => self.unsupported("this initialiser", BY_MEMBER, span),
        }
    }

    /// A pointer to a variable, which is read as an object with one member that has no name.
    pub(super) fn address_of(&mut self, variable: usize, span: Span) -> Pointer {
        let (name, ty) = (
            self.variables[variable].name.clone(),
            self.variables[variable].ty,
        );
        let array = self.new_array(&name, ty.into(), self.at(span));
        let members = [(String::new(), Meaning::Variable(variable).into())];
        self.objects.insert(array, members.into());
        Pointer::start(array)
    }

    /// The variable that a pointer from [`Self::address_of`] points at.
    pub(super) fn addressed(&self, pointer: &Pointer) -> Option<usize> {
        match self.objects.get(&pointer.array)?.get("")?.meaning {
            Meaning::Variable(variable) if pointer.is_start() => Some(variable),
            _ => None,
        }
    }

    /// The text cannot both hold an array in a struct and allocate it apart.
    pub(super) fn check_structs(&mut self) -> Result<()> {
        let mut parted = self.taken_apart.iter();
        if let Some(&(_, span)) = parted.find(|(tag, _)| self.laid_out.contains(tag)) {
            let what = "an array in a struct that is used both as an input and in the loops";
            return self.unsupported(what, "give the loops that array itself", span);
        }
        let followed = self.log.iter().filter_map(|finding| match *finding {
            Finding::Follows { array, .. } if !self.objects.contains_key(&array) => Some(array),
            _ => None,
        });
        for array in Vec::from_iter(followed) {
            let at = self.pointers[array].at;
            let laid_out = self.lay_out(array, Span::none());
            laid_out.map_err(|refusal| refusal.reason.at(at))?;
        }
        Ok(())
    }
}

const BY_MEMBER: &str = "give a value for each member, with braces around those of an inner struct";

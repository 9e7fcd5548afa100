//! The definitions of structs: their members, their layout, and their text.

use std::sync::Arc;

use kernroof_ir::Type;
use lang_c::ast::{DerivedDeclarator, StructDeclaration, StructField, StructKind, StructType};
use lang_c::span::{Node, Span};

use super::ctype::{Axis, Base, CType, Layout, Member, Record};
use super::reader::Reader;
use super::tree::{declared_name, member_specifiers};
use crate::error::{Reason, Result};
use crate::routine::{Leaf, Numeric};
use crate::text::LAYOUT;

const POINTER: Layout = Layout { size: 8, align: 8 };
/// The bytes of a struct that is the element of an array.
const LARGEST_ELEMENT: i64 = 1 << 16;

impl<'a> Reader<'a> {
    /// Gives its tag. One without a name gets one.
    pub(super) fn struct_type(&mut self, ty: &'a Node<StructType>) -> Result<Arc<str>> {
        let Node { node, span } = ty;
        if node.kind.node == StructKind::Union {
            return self.unsupported("a union", "give each member a place of its own", *span);
        }
        let tag: Arc<str> = match &node.identifier {
            Some(name) => name.node.name.as_str().into(),
            None => format!("kernroof_struct{}", span.start).into(),
        };
        let Some(declarations) = &node.declarations else {
            return Ok(tag);
        };
        match self.records.iter().find(|record| record.tag == tag) {
            Some(record) if record.start == span.start => return Ok(tag),
            Some(_) => return self.unsupported("a second struct of this name", "rename it", *span),
            None => {}
        }
        let mut record = Record {
            tag: tag.clone(),
            start: span.start,
            members: Vec::new(),
            layout: (!self.is_packed(*span)).then_some(Layout { size: 0, align: 1 }),
            is_outer: self.frame.calls == 0 && self.context.levels.is_empty(),
        };
        for declaration in declarations {
            if let StructDeclaration::Field(field) = &declaration.node {
                self.add_members(&mut record, field);
            }
        }
        if let Some(layout) = &mut record.layout {
            layout.size = aligned(layout.size, layout.align);
        }
        self.records.push(record);
        Ok(tag)
    }

    /// Whether an attribute or a pragma may change its layout.
    fn is_packed(&self, span: Span) -> bool {
        self.syntax
            .tokens(span)
            .iter()
            .any(|token| token.has_pragma(LAYOUT))
    }

    fn add_members(&mut self, record: &mut Record, field: &'a Node<StructField>) {
        let specifiers = member_specifiers(&field.node.specifiers);
        if field.node.declarators.is_empty() {
            record.layout = None;
        }
        for Node { node, span } in &field.node.declarators {
            let declarator = node
                .declarator
                .as_ref()
                .filter(|_| node.bit_width.is_none());
            let Some((declarator, name)) = declarator.zip(declarator.and_then(declared_name))
            else {
                record.layout = None;
                continue;
            };
            let ty = self.full_type(&specifiers, Some(declarator), *span);
            let ty = ty.and_then(|ty| match &ty.element {
                Base::Struct(tag) if !matches!(ty.axes[..], [Axis::Pointer]) => {
                    self.record(tag, *span).map(|_| ty.clone())
                }
                _ => Ok(ty),
            });
            let is_star =
                |part: &Node<DerivedDeclarator>| matches!(part.node, DerivedDeclarator::Pointer(_));
            let own = match (&ty, &declarator.node.derived[..]) {
                (Ok(ty), _) => self.layout(ty),
                (Err(_), [_, ..]) if declarator.node.derived.iter().all(is_star) => Some(POINTER),
                _ => None,
            };
            let mut offset = 0;
            record.layout = record.layout.zip(own).map(|(so_far, own)| {
                offset = aligned(so_far.size, own.align);
                Layout {
                    size: offset.saturating_add(own.size),
                    align: so_far.align.max(own.align),
                }
            });
            record.members.push(Member {
                name: name.node.name.clone(),
                ty,
                offset,
                fixed: self.fixed(name.span),
                is_restricted: self.mentions(*span, &["restrict"]),
            });
        }
    }

    pub(super) fn record(&self, tag: &str, span: Span) -> Result<&Record> {
        let found = self.records.iter().find(|record| *record.tag == *tag);
        found.ok_or_else(|| Reason::UnknownType(tag.into()).at(self.at(span)))
    }

    /// `None` if it is not known.
    pub(super) fn layout(&self, ty: &CType) -> Option<Layout> {
        let mut count = 1_i64;
        let mut element = None;
        for axis in &ty.axes {
            match axis {
                Axis::Array(extent) if extent.doubts.is_empty() && extent.length > 0 => {
                    count = count.saturating_mul(extent.length);
                }
                Axis::Pointer => {
                    element = Some(POINTER);
                    break;
                }
                _ => return None,
            }
        }
        let mut layout = element.or_else(|| match &ty.element {
            Base::Number(number) => Some(Layout {
                size: number.size() as i64,
                align: number.part.size() as i64,
            }),
            Base::Struct(tag) => self.record(tag, Span::none()).ok()?.layout,
        })?;
        layout.size = layout.size.saturating_mul(count);
        Some(layout)
    }

    /// For an array of these structs: the numbers in one, and its bytes.
    pub(super) fn leaves(&self, tag: &str, span: Span) -> Result<(Vec<Leaf>, i64)> {
        let layout = self.record(tag, span)?.layout;
        let Some(layout) = layout.filter(|layout| (1..=LARGEST_ELEMENT).contains(&layout.size))
        else {
            let what = "an array of structs that have bit fields, unions or attributes such as packed, or over 64 KiB,";
            return self.unsupported(what, "give the loops an array for each member", span);
        };
        let mut leaves = Vec::new();
        self.add_leaves(tag, "", 0, &mut leaves);
        Ok((leaves, layout.size))
    }

    fn add_leaves(&self, tag: &str, path: &str, start: i64, leaves: &mut Vec<Leaf>) {
        let record = self.record(tag, Span::none());
        for member in record.iter().flat_map(|record| &record.members) {
            let path = format!("{path}.{}", member.name);
            let Some(ty) = member.ty.as_ref().ok().filter(|ty| ty.is_inline()) else {
                continue;
            };
            let count: i64 = ty.axes.iter().filter_map(Axis::length).product();
            let size = self.layout(ty).map_or(0, |layout| layout.size) / count;
            for offset in (0..count).map(|at| start + member.offset + at * size) {
                match &ty.element {
                    Base::Struct(inner) => self.add_leaves(inner, &path, offset, leaves),
                    &Base::Number(ty) => leaves.push(Leaf {
                        path: path.clone(),
                        offset,
                        ty,
                    }),
                }
            }
        }
    }

    /// Has the text define this struct, and those in it, with their arrays in place.
    pub(super) fn keep_layout(&mut self, tag: &Arc<str>) {
        let record = self.record(tag, Span::none());
        let members = record.iter().flat_map(|record| &record.members);
        let types = members.filter_map(|member| member.ty.clone().ok());
        for ty in Vec::from_iter(types.filter(CType::is_inline)) {
            if let Base::Struct(inner) = &ty.element
                && !self.laid_out.contains(inner)
            {
                self.keep_layout(inner);
            }
        }
        self.laid_out.insert(tag.clone());
    }

    /// The definitions for the generated text. In a struct that only holds the loops' inputs, an
    /// array becomes a pointer, as each array is allocated apart.
    pub(super) fn struct_definitions(&self) -> String {
        let mut text = String::new();
        for record in self.records.iter().filter(|record| record.is_outer) {
            text += &format!("struct {} {{ ", record.tag);
            for member in &record.members {
                let Ok(mut ty) = member.ty.clone() else {
                    text += &format!("void *{}; ", member.name);
                    continue;
                };
                if !ty.axes.is_empty() && !self.laid_out.contains(&record.tag) {
                    ty.axes[0] = Axis::Pointer;
                }
                text += &ty.declare(&member.name, |extent| extent.length.to_string());
                text += "; ";
            }
            text += "};\n";
        }
        text
    }
}

/// The type in which an array of structs is counted: that of all their numbers, or else an unsigned
/// integer that divides each.
pub fn grain(leaves: &[Leaf]) -> Numeric {
    match leaves {
        [first, others @ ..] if others.iter().all(|leaf| leaf.ty == first.ty) => first.ty,
        _ => match leaves.iter().map(|leaf| leaf.ty.part.size()).min() {
            Some(1) => Type::UInt8.into(),
            Some(2) => Type::UInt16.into(),
            Some(4) => Type::UInt32.into(),
            _ => Type::UInt64.into(),
        },
    }
}

fn aligned(offset: i64, align: i64) -> i64 {
    offset.saturating_add(align - 1) / align * align
}

//! Reads the types of declarations and casts.

use kernroof_ir::Type;
use lang_c::ast::*;
use lang_c::span::{Node, Span};

use super::ctype::{Axis, Base, CType, Extent};
use super::names::Meaning;
use super::reader::Reader;
use super::tree::member_specifiers;
use crate::error::{Reason, Result, within};
use crate::limits;
use crate::routine::Numeric;
use crate::text::Token;

impl<'a> Reader<'a> {
    /// `None` is `void`.
    pub(super) fn base_type(&mut self, all: &[&'a Node<TypeSpecifier>]) -> Result<Option<CType>> {
        use TypeSpecifier as S;
        let has = |wanted: S| all.iter().any(|specifier| specifier.node == wanted);
        for &&Node { ref node, span } in all {
            match node {
                S::Void => return Ok(None),
                S::TypedefName(name) => return self.named_type(name).map(Some),
                S::Struct(ty) => {
                    let (element, axes) = (Base::Struct(self.struct_type(ty)?), Vec::new());
                    return Ok(Some(CType { element, axes }));
                }
                S::Double if has(S::Long) => {
                    return self.unsupported("long double", "use double", span);
                }
                S::Atomic(_) | S::TypeOf(_) | S::TS18661Float(_) => {
                    return self.unsupported("this type", "use a standard arithmetic type", span);
                }
                _ => {}
            }
        }
        let integer = |signed, unsigned| if has(S::Unsigned) { unsigned } else { signed };
        let part = match () {
            () if has(S::Float) => Type::Float32,
            () if has(S::Double) || has(S::Complex) => Type::Float64,
            () if has(S::Bool) => Type::Bool,
            () if has(S::Char) && !has(S::Signed) && std::ffi::c_char::MIN == 0 => Type::UInt8,
            () if has(S::Char) => integer(Type::Int8, Type::UInt8),
            () if has(S::Short) => integer(Type::Int16, Type::UInt16),
            () if has(S::Long) => integer(Type::Int64, Type::UInt64),
            () => integer(Type::Int32, Type::UInt32),
        };
        let is_complex = has(S::Complex);
        Ok(Some(Numeric { part, is_complex }.into()))
    }

    fn named_type(&mut self, name: &Node<Identifier>) -> Result<CType> {
        match self.look_up(&name.node.name, name.span) {
            Ok(Meaning::Type(ty)) => Ok(ty),
            Err(refusal)
                if matches!(
                    *refusal.reason,
                    Reason::Unsupported { .. } | Reason::Untyped
                ) =>
            {
                self.refuse(*refusal.reason, name.span)
            }
            _ => self.refuse(Reason::UnknownType(name.node.name.clone()), name.span),
        }
    }

    pub(super) fn full_type(
        &mut self,
        specifiers: &[&'a Node<TypeSpecifier>],
        declarator: Option<&'a Node<Declarator>>,
        span: Span,
    ) -> Result<CType> {
        let Some(mut ty) = self.base_type(specifiers)? else {
            return self.refuse(Reason::Untyped, span);
        };
        if let Some(declarator) = declarator {
            ty.axes.splice(..0, self.axes(&declarator.node)?);
        }
        within(ty.axes.len(), limits::DEPTH, "axes", self.at(span))?;
        let inner = ty.axes.get(1..).unwrap_or_default();
        let is_dense = inner.iter().all(|axis| axis.length().is_some());
        if !is_dense && !inner.iter().all(|axis| matches!(axis, Axis::Pointer)) {
            let what = "this mix of pointers and arrays";
            return self.unsupported(what, "use one kind of row", span);
        }
        Ok(ty)
    }

    pub(super) fn type_name(&mut self, name: &'a Node<TypeName>) -> Result<CType> {
        let specifiers = member_specifiers(&name.node.specifiers);
        let ty = self.full_type(&specifiers, name.node.declarator.as_ref(), name.span)?;
        self.rely_on_extents(&ty.axes)?;
        Ok(ty)
    }

    fn axes(&mut self, declarator: &'a Declarator) -> Result<Vec<Axis>> {
        let mut axes = match &declarator.kind.node {
            DeclaratorKind::Declarator(inner) => self.axes(&inner.node)?,
            _ => Vec::new(),
        };
        let mut pointers = Vec::new();
        for &Node { ref node, span } in &declarator.derived {
            match node {
                DerivedDeclarator::Pointer(_) => pointers.push(Axis::Pointer),
                DerivedDeclarator::Array(array) => axes.push(match &array.node.size {
                    ArraySize::VariableExpression(size) | ArraySize::StaticExpression(size) => {
                        Axis::Array(self.extent(size)?)
                    }
                    _ => Axis::Open,
                }),
                _ => return self.unsupported("a function as a value", "call it by its name", span),
            }
        }
        Ok([axes, pointers].concat())
    }

    fn extent(&mut self, size: &'a Node<Expression>) -> Result<Extent> {
        let span = size.span;
        let (number, effects) = self.collect(|reader| reader.number(size));
        let known = self.settled(number?, span).known;
        let Some(known) = known.filter(|known| known.term.parts.is_empty() && effects.is_empty())
        else {
            let what = "an array whose length changes, or is no integer,";
            return self.unsupported(what, "make it a size", span);
        };
        let has_names = self.syntax.tokens(span).iter().any(Token::is_word);
        Ok(Extent {
            length: known.term.constant,
            formula: has_names.then(|| self.spell(span)),
            doubts: known.doubts,
            span,
        })
    }

    pub(super) fn rely_on_extents(&mut self, axes: &[Axis]) -> Result<()> {
        for axis in axes {
            let Axis::Array(extent) = axis else { continue };
            self.rely_on(&extent.doubts, extent.span);
            if extent.length < 1 && extent.doubts.is_empty() {
                return self.refuse(Reason::EmptyAxis(extent.length), extent.span);
            }
        }
        Ok(())
    }
}

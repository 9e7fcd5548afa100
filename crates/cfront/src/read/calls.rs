//! Calls of the maths library, and of the file's own functions, which are read in place.

use kernroof_ir::{Math, Type, Unary};
use lang_c::ast::{self, BinaryOperator, DerivedDeclarator, Expression, FunctionDefinition};
use lang_c::span::{Node, Span};

use super::arithmetic::int;
use super::declarations::{Entry, Site};
use super::jumps::Destination;
use super::places::Target;
use super::statements::Tail;
use super::types::{declared_name, type_specifiers};
use super::values::{Number, Value};
use super::{Finding, Frame, Meaning, Reader};
use crate::error::{Reason, Result, unsupported, within};
use crate::limits;
use crate::program::{Numeric, Operator, Place};
use crate::text::has_loop;

const MATHS: [Math; 23] = {
    use Math::*;
    [
        Exp, Expm1, Log, Log1p, Log2, Log10, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh,
        Asinh, Acosh, Atanh, Erf, Erfc, Atan2, Pow, Fmod,
    ]
};

/// A library function.
struct Signature {
    operator: Operator,
    operands: Vec<Numeric>,
    result: Numeric,
}

fn library(name: &str) -> Option<Signature> {
    let for_float = || of_type(name.strip_suffix('f')?, Type::Float32);
    of_type(name, Type::Float64).or_else(for_float)
}

fn of_type(name: &str, part: Type) -> Option<Signature> {
    let (real, complex) = (
        part.into(),
        Numeric {
            part,
            is_complex: true,
        },
    );
    let (operator, arity, operand, result) = match name {
        "sqrt" => (Operator::Unary(Unary::Sqrt), 1, real, real),
        "fabs" => (Operator::Unary(Unary::Abs), 1, real, real),
        "floor" => (Operator::Unary(Unary::Floor), 1, real, real),
        "ceil" => (Operator::Unary(Unary::Ceil), 1, real, real),
        "fmin" => (Operator::Minimum, 2, real, real),
        "fmax" => (Operator::Maximum, 2, real, real),
        "fma" => (Operator::MultiplyAdd, 3, real, real),
        "round" | "trunc" | "rint" | "nearbyint" => (Operator::OtherInstruction, 1, real, real),
        "copysign" | "fdim" => (Operator::OtherInstruction, 2, real, real),
        "cbrt" | "exp2" | "tgamma" | "lgamma" => (Operator::OtherCall, 1, real, real),
        "hypot" | "remainder" => (Operator::OtherCall, 2, real, real),
        "creal" | "cimag" => (Operator::OtherInstruction, 1, complex, real),
        "conj" => (Operator::OtherInstruction, 1, complex, complex),
        "cabs" | "carg" => (Operator::OtherCall, 1, complex, real),
        "cexp" | "clog" | "csqrt" | "csin" | "ccos" => (Operator::OtherCall, 1, complex, complex),
        _ => {
            let math = MATHS.iter().find(|it| it.c_name(Type::Float64) == name)?;
            (Operator::Call(*math), math.arity(), real, real)
        }
    };
    let operands = vec![operand; arity];
    Some(Signature {
        operator,
        operands,
        result,
    })
}

fn absolute_value_type(name: &str) -> Option<Numeric> {
    match name {
        "abs" => Some(Type::Int32.into()),
        "labs" | "llabs" => Some(Type::Int64.into()),
        _ => None,
    }
}

pub fn parameters(function: &FunctionDefinition) -> Vec<&Node<ast::ParameterDeclaration>> {
    let lists = function.declarator.node.derived.iter();
    let all = lists.flat_map(|it| match &it.node {
        DerivedDeclarator::Function(it) => &it.node.parameters[..],
        _ => &[],
    });
    all.filter(|it| it.node.declarator.is_some()).collect()
}

impl<'a> Reader<'a> {
    fn called(&self, span: Span) -> impl Iterator<Item = &'a str> {
        let pairs = self.syntax.tokens(span).windows(2);
        let calls = pairs.filter(|it| it[0].is_word() && it[1].is("("));
        let names =
            calls.filter(|it| !it[0].is_any(&["if", "else", "for", "while", "return", "switch"]));
        names.map(|it| &*it[0].text)
    }

    /// Whether it calls a function of the file that has a loop.
    pub(super) fn calls_loops(&self, span: Span) -> bool {
        self.called(span).any(|it| self.with_loops.contains(it))
    }

    pub(super) fn has_loops(&self, span: Span) -> bool {
        has_loop(self.syntax.tokens(span)) || self.calls_loops(span)
    }

    /// Whether it calls something that may be input, output or a timer.
    pub(super) fn calls_outside(&self, span: Span) -> bool {
        let is_outside = |it| library(it).is_none() && absolute_value_type(it).is_none();
        self.called(span).any(is_outside) && !self.calls_loops(span)
    }

    pub(super) fn call(&mut self, call: &'a Node<ast::CallExpression>) -> Result<Value> {
        let (span, at, arguments) = (call.span, self.at(call.span), &call.node.arguments);
        let Expression::Identifier(name) = &call.node.callee.node else {
            return unsupported(
                "a call through a pointer",
                "call the function by its name",
                at,
            );
        };
        let name = name.node.name.as_str();
        let is_hidden = self
            .find(name)
            .is_some_and(|it| !matches!(it.meaning, Meaning::Undeclared(_)));
        let expect = |count: usize| match arguments.len() == count {
            true => Ok(()),
            false => Err(Reason::Syntax(format!("'{name}' takes {count} arguments")).at(at)),
        };
        if is_hidden {
            return Err(Reason::UnknownCall(name.into()).at(at));
        }
        if let Some(&function) = self.functions.get(name) {
            expect(parameters(&function.node).len())?;
            return self.inline(function, arguments, span);
        }
        if let Some(ty) = absolute_value_type(name) {
            expect(1)?;
            let prototype = format!("#define {name} __builtin_{name}");
            self.log.push(Finding::Library(prototype));
            let number = self.number(&arguments[0])?;
            let number = Value::Number(self.convert(number, ty, span));
            let Value::Number(number) = self.kept(number, span)? else {
                return Ok(Value::Nothing);
            };
            let is_negative = self.binary(&BinaryOperator::Less, number.clone(), int(0), span)?;
            let (condition, negated) = (
                self.truth(is_negative, span),
                self.negate(number.clone(), span),
            );
            return Ok(Value::Number(self.select(condition, negated, number, span)));
        }
        let signature = library(name).ok_or_else(|| Reason::UnknownCall(name.into()).at(at))?;
        expect(signature.operands.len())?;
        let types = Vec::from_iter(signature.operands.iter().map(|it| it.c_name())).join(", ");
        // kerncraft's machine files ask for -ffreestanding, which would make a call even of `fabs`.
        let prototype = format!(
            "{} {name}({types});\n#if defined __GNUC__ && !__STDC_HOSTED__\n\
             #define {name}(...) __builtin_{name}(__VA_ARGS__)\n#endif",
            signature.result.c_name()
        );
        self.log.push(Finding::Library(prototype));
        let mut operands = Vec::new();
        for (argument, ty) in arguments.iter().zip(signature.operands) {
            let number = self.number(argument)?;
            operands.push(self.convert(number, ty, span));
        }
        Ok(Value::Number(Number::opaque(
            signature.operator,
            signature.result,
            operands,
        )))
    }

    fn inline(
        &mut self,
        function: &'a Node<FunctionDefinition>,
        arguments: &'a [Node<Expression>],
        span: Span,
    ) -> Result<Value> {
        let at = self.at(span);
        within(
            self.frame.calls + 1,
            limits::DEPTH,
            "nested or recursive calls",
            at,
        )?;
        self.spend(self.syntax.range(function.span).len(), span)?;
        let values = Result::<Vec<_>>::from_iter(arguments.iter().map(|it| self.value(it)))?;
        let caller = self.frame;
        self.frame = Frame {
            first_scope: self.scopes.len(),
            calls: caller.calls + 1,
            result: None,
            in_outer_loop: None,
            first_level: self.context.levels.len(),
            data_branch: None,
            ..caller
        };
        let labels = std::mem::take(&mut self.state.labels);
        let result = self.scoped(|it| it.called_body(&function.node, values, span));
        self.land(&Destination::End);
        (self.frame, self.state.labels) = (caller, labels);
        self.log
            .push(Finding::Calls(self.syntax.range(function.span)));
        match result? {
            Some(variable) => self.load(Target::Place(Place::Variable(variable)), span),
            None => Ok(Value::Nothing),
        }
    }

    fn called_body(
        &mut self,
        function: &'a FunctionDefinition,
        values: Vec<Value>,
        span: Span,
    ) -> Result<Option<usize>> {
        let (at, returned) = (
            self.at(span),
            self.base_type(&type_specifiers(&function.specifiers))?,
        );
        if function.declarator.node.derived.len() != 1
            || returned.as_ref().is_some_and(|it| !it.axes.is_empty())
        {
            return unsupported("a function that returns a pointer", "use a macro", at);
        }
        if let Some(ty) = returned {
            self.frame.result = Some(self.new_variable("result", ty.element, at)?);
        }
        for (parameter, value) in parameters(function).into_iter().zip(values) {
            let Some(entry) = self.parameter_entry(parameter, Site::Inner) else {
                continue;
            };
            let specifiers = type_specifiers(&parameter.node.specifiers);
            let ty = self.full_type(&specifiers, parameter.node.declarator.as_ref(), entry.span)?;
            let target = match ty.axes.is_empty() {
                true => {
                    self.define(&entry, ty)?;
                    Target::Place(Place::Variable(self.variables.len() - 1))
                }
                false => Target::Pointer(self.define_pointer(&entry, ty, true)?),
            };
            self.assign(target, value, span)?;
        }
        self.statement(&function.statement, Tail::Function)?;
        Ok(self.frame.result)
    }

    pub(super) fn parameter_entry(
        &self,
        parameter: &'a Node<ast::ParameterDeclaration>,
        site: Site,
    ) -> Option<Entry<'a>> {
        let name = declared_name(&parameter.node.declarator.as_ref()?.node)?;
        Some(Entry {
            name: &name.node.name,
            span: name.span,
            site,
            initializer: None,
            is_const: false,
            is_static: false,
            is_restricted: self
                .syntax
                .tokens(parameter.span)
                .iter()
                .any(|it| it.is("restrict")),
        })
    }
}

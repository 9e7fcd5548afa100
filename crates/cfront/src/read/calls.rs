//! Calls of the maths library, and of the file's own functions, which are read in place.

use std::collections::HashSet;

use kernroof_ir::{Math, Type, Unary};
use lang_c::ast::{self, BinaryOperator, Expression, FunctionDefinition};
use lang_c::span::{Node, Span};

use super::arithmetic::int;
use super::declarations::Site;
use super::findings::Finding;
use super::names::Meaning;
use super::reader::Reader;
use super::state::{Destination, Frame, Tail};
use super::tree::type_specifiers;
use super::values::{Number, Pointer, Value};
use crate::error::{Reason, Result, within};
use crate::limits;
use crate::routine::{Numeric, Operator, Place};
use crate::text::{Token, has_loop};

const NO_VALUE: &str = "this is given a string or nothing; expected a number, an array or a struct";

/// A library function.
struct Signature {
    operator: Operator,
    operands: Vec<Numeric>,
    result: Numeric,
}

impl Signature {
    /// kerncraft's machine files ask for -ffreestanding, which would make a call even of `fabs`.
    fn prototype(&self, name: &str) -> String {
        let types = Vec::from_iter(self.operands.iter().map(|ty| ty.c_name())).join(", ");
        format!(
            "{} {name}({types});\n#if defined __GNUC__ && !__STDC_HOSTED__\n\
             #define {name}(...) __builtin_{name}(__VA_ARGS__)\n#endif",
            self.result.c_name()
        )
    }
}

fn library(name: &str) -> Option<Signature> {
    let for_float = || of_type(name.strip_suffix('f')?, Type::Float32);
    of_type(name, Type::Float64).or_else(for_float)
}

fn of_type(name: &str, part: Type) -> Option<Signature> {
    let (real, complex) = (part.into(), Numeric::complex(part));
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
            let math = Math::ALL
                .iter()
                .find(|math| math.c_name(Type::Float64) == name)?;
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

impl<'a> Reader<'a> {
    fn called(&self, span: Span) -> impl Iterator<Item = &'a str> {
        const KEYWORDS: [&str; 7] = ["if", "else", "for", "while", "return", "switch", "sizeof"];
        let pairs = self.syntax.tokens(span).windows(2);
        let calls = pairs.filter(|pair| pair[0].is_word() && pair[1].is("("));
        let words = calls.map(|pair| &*pair[0].text);
        words.filter(|word| !KEYWORDS.contains(word))
    }

    /// Whether it calls a function of the file that has a loop.
    pub(super) fn calls_loops(&self, span: Span) -> bool {
        self.called(span).any(|name| self.with_loops.contains(name))
    }

    pub(super) fn has_loops(&self, span: Span) -> bool {
        has_loop(self.syntax.tokens(span)) || self.calls_loops(span)
    }

    /// Whether it calls something that may be input, output or a timer.
    pub(super) fn calls_outside(&self, span: Span) -> bool {
        let is_outside = |name| library(name).is_none() && absolute_value_type(name).is_none();
        self.called(span).any(is_outside) && !self.calls_loops(span)
    }

    /// Whether all that it does is to call functions that print, and assign only their own scalars.
    pub(super) fn only_reports(&self, span: Span) -> bool {
        const OUTPUT: [&str; 5] = ["printf", "fprintf", "puts", "fputs", "fwrite"];
        const CHANGES: [&str; 7] = ["=", "+=", "-=", "*=", "/=", "++", "--"];
        let bodies = self.bodies(&self.reached(span));
        let parts = || bodies.iter().map(|body| body.span).chain([span]);
        let stores = |words: &[Token]| {
            let is_scalar = words[1].is_name() && !words[0].is_any(&["*", ".", "->"]);
            words[2].is_any(&CHANGES) && !is_scalar && !words[1].is(";")
        };
        !parts().any(|part| self.syntax.tokens(part).windows(3).any(stores))
            && parts().any(|part| self.mentions(part, &OUTPUT))
            && !self.mentions(span, &CHANGES)
            && !self.may_leave(span)
    }

    /// The functions that it calls, also through those of the file.
    pub(super) fn reached(&self, span: Span) -> HashSet<&'a str> {
        let (mut unread, mut seen) = (vec![span], HashSet::new());
        while let Some(part) = unread.pop() {
            let new = self.called(part).filter(|name| seen.insert(*name));
            unread
                .extend(new.filter_map(|name| Some(self.functions.get(name)?.node.statement.span)));
        }
        seen
    }

    /// Those of the `functions` that the file has.
    pub(super) fn bodies(&self, functions: &HashSet<&'a str>) -> Vec<&'a Node<ast::Statement>> {
        let own = functions.iter().filter_map(|name| self.functions.get(name));
        own.map(|function| &function.node.statement).collect()
    }

    pub(super) fn call(&mut self, call: &'a Node<ast::CallExpression>) -> Result<Value> {
        let (span, at, arguments) = (call.span, self.at(call.span), &call.node.arguments);
        let Expression::Identifier(name) = &call.node.callee.node else {
            let fix = "call the function by its name";
            return self.unsupported("a call through a pointer", fix, span);
        };
        let name = name.node.name.as_str();
        let expect = |count: usize| {
            let wrong = || Reason::Syntax(format!("'{name}' takes {count} arguments")).at(at);
            (arguments.len() == count).then_some(()).ok_or_else(wrong)
        };
        let unknown = Err(Reason::UnknownCall(name.into()).at(at));
        if !matches!(self.meaning(name), None | Some(Meaning::Undeclared(_))) {
            unknown
        } else if let Some(&function) = self.functions.get(name) {
            expect(self.parameter_entries(&function.node, Site::Inner).len())?;
            self.inline(function, arguments, span)
        } else if let Some(ty) = absolute_value_type(name) {
            expect(1)?;
            let prototype = format!("#define {name} __builtin_{name}");
            self.log.push(Finding::Library(prototype));
            self.absolute_value(&arguments[0], ty, span)
                .map(Value::Number)
        } else if let Some(signature) = library(name) {
            expect(signature.operands.len())?;
            self.log.push(Finding::Library(signature.prototype(name)));
            let mut operands = Vec::new();
            for (argument, ty) in arguments.iter().zip(signature.operands) {
                let number = self.number(argument)?;
                operands.push(self.convert(number, ty, span));
            }
            let result = Number::opaque(signature.operator, signature.result, operands);
            Ok(Value::Number(result))
        } else {
            unknown
        }
    }

    fn absolute_value(
        &mut self,
        node: &'a Node<Expression>,
        ty: Numeric,
        span: Span,
    ) -> Result<Number> {
        let number = self.number(node)?;
        let number = self.convert(number, ty, span);
        let number = self.copy(number, span)?;
        let is_negative = self.binary(&BinaryOperator::Less, number.clone(), int(0), span)?;
        let negated = self.negate(number.clone(), span);
        Ok(self.select(is_negative, negated, number, span))
    }

    fn inline(
        &mut self,
        function: &'a Node<FunctionDefinition>,
        arguments: &'a [Node<Expression>],
        span: Span,
    ) -> Result<Value> {
        let (caller, at) = (self.frame, self.at(span));
        let calls = caller.calls + 1;
        within(calls, limits::DEPTH, "nested or recursive calls", at)?;
        let tokens = self.syntax.range(function.span);
        self.spend(tokens.len(), span)?;
        let values = Result::from_iter(arguments.iter().map(|argument| match argument.node {
            Expression::StringLiteral(_) => Ok(Value::Nothing),
            _ => self.value(argument),
        }))?;
        self.frame = Frame {
            first_scope: self.scopes.len(),
            calls,
            is_outside: self.may_leave_out() && self.has_loops(function.span),
            is_repeated: true,
            is_conditional: caller.is_conditional,
            first_level: self.context.levels.len(),
            ..Frame::default()
        };
        let labels = std::mem::take(&mut self.state.labels);
        let outcome = self.scoped(|reader| reader.called_body(&function.node, values, span));
        let result = self.frame.result.map(Place::Variable);
        let object = self.frame.struct_result.map(Pointer::start);
        self.land(&Destination::End);
        (self.frame, self.state.labels) = (caller, labels);
        self.log.push(Finding::Calls(tokens));
        outcome?;
        let number = result.map(|place| Value::Number(self.read(place)));
        Ok(number
            .or(object.map(Value::Struct))
            .unwrap_or(Value::Nothing))
    }

    fn called_body(
        &mut self,
        function: &'a FunctionDefinition,
        values: Vec<Value>,
        span: Span,
    ) -> Result<()> {
        let returned = self.base_type(&type_specifiers(&function.specifiers))?;
        if function.declarator.node.derived.len() != 1
            || returned.as_ref().is_some_and(|ty| !ty.axes.is_empty())
        {
            return self.unsupported("a function that returns a pointer", "use a macro", span);
        }
        match returned.map(|ty| (ty.as_number(), ty)) {
            Some((Some(ty), _)) => {
                self.frame.result = Some(self.new_variable("result", ty, self.at(span))?);
            }
            Some((_, ty)) => {
                self.frame.struct_result = Some(self.temporary_struct(ty, span)?.array)
            }
            None => {}
        }
        let entries = self.parameter_entries(function, Site::Inner);
        for (entry, value) in entries.into_iter().zip(values) {
            let ty = match self.declared_type(&entry) {
                // Such as a label for output, which does no harm until it is used.
                _ if matches!(value, Value::Nothing) => {
                    Err(Reason::Invalid(NO_VALUE).at(self.at(entry.span)))
                }
                ty => ty,
            };
            match ty {
                Ok(ty) => {
                    let target = self.define_variable(&entry, ty, true)?;
                    self.assign(target, value, span)?;
                }
                Err(refusal) => self.bind_unusable(entry.name, refusal),
            }
        }
        self.statement(&function.statement, Tail::Function)
    }
}

//! C's conversions and operators, on both the expression and what is known about it.

use kernroof_ir::outline::{Compound, Condition, Term};
use kernroof_ir::{Binary, Comparison, Constant, Type, Unary};
use lang_c::ast::BinaryOperator as B;
use lang_c::span::Span;

use super::Reader;
use super::findings::Failure;
use super::values::{Known, Number, Test, joined};
use crate::error::{Reason, Result};
use crate::program::{Numeric, Operator};
use crate::prove::Interval;

pub fn promoted(ty: Numeric) -> Numeric {
    if ty.part.size() < 4 {
        Type::Int32.into()
    } else {
        ty
    }
}

/// The usual arithmetic conversions.
pub fn common(a: Numeric, b: Numeric) -> Numeric {
    let rank = |it: &Type| (it.is_float(), it.size(), !it.is_signed());
    Numeric {
        part: std::cmp::max_by_key(promoted(a).part, promoted(b).part, rank),
        is_complex: a.is_complex || b.is_complex,
    }
}

pub fn comparison(operator: &B, a: &Term, b: &Term) -> Option<Condition> {
    Some(match operator {
        B::Less => Condition::exceeds(b, a, 1),
        B::LessOrEqual => Condition::exceeds(b, a, 0),
        B::Greater => Condition::exceeds(a, b, 1),
        B::GreaterOrEqual => Condition::exceeds(a, b, 0),
        B::Equals => Condition::equal(a, b),
        B::NotEquals => Condition::equal(a, b).opposite(),
        _ => return None,
    })
}

/// A truth value.
pub fn tested(operator: Operator, operands: Vec<Number>, test: Test) -> Number {
    let plain = Number::opaque(operator, Type::Bool.into(), operands);
    let known = test.choose(Some(&Term::from(1).into()), Some(&Term::from(0).into()));
    Number {
        test: Some(test),
        ..Number::new(plain.expression, plain.ty, known)
    }
}

/// The conjunction or disjunction of two truth values.
pub fn connected(is_and: bool, operands: Vec<Number>, [left, right]: [Test; 2]) -> Number {
    let doubts = joined(&left.doubts, &right.doubts);
    let parts = vec![left.condition, right.condition];
    let (kind, condition) = if is_and {
        (Binary::And, Condition::All(parts))
    } else {
        (Binary::Or, Condition::Any(parts))
    };
    let test = match condition.terms().len() {
        0..64 => Test { condition, doubts },
        _ => Test::UNKNOWN,
    };
    tested(Operator::Binary(kind), operands, test)
}

impl Reader<'_> {
    /// With a term that is the value itself, or with a doubt about that.
    pub(super) fn settled(&mut self, mut number: Number, span: Span) -> Number {
        if !number.wraps {
            return number;
        }
        let ty = number.ty.part;
        if let Some(known) = &mut number.known {
            self.doubt(known, Interval::of_type(ty), Failure::Overflow(ty), span);
        }
        Number::new(number.expression, number.ty, number.known)
    }

    /// The result of an integer operation whose exact value is `known`.
    fn integer(&mut self, mut result: Number, known: Option<Known>, span: Span) -> Number {
        let is_modest = |it: &Known| {
            let range = self.with_prover(|prover| prover.interval(&it.term));
            range
                .outside(Interval::new(-1_i128 << 96, 1_i128 << 96))
                .is_none()
        };
        (result.known, result.wraps) = (known.filter(is_modest), true);
        match result.ty.part.is_signed() {
            true => self.settled(result, span),
            false => result,
        }
    }

    pub(super) fn convert(&mut self, number: Number, ty: Numeric, span: Span) -> Number {
        if number.ty == ty {
            return number;
        }
        if ty.part == Type::Bool {
            return self.truth(number, span).0;
        }
        let mut number = self.settled(number, span);
        let test = number.test.take().filter(|_| number.ty.part == Type::Bool);
        let known = number.known.take();
        let result = Number::opaque(Operator::Convert, ty, vec![number]);
        match ty.is_float() {
            true => result,
            false => Number {
                test,
                ..self.integer(result, known, span)
            },
        }
    }

    /// Whether it is not zero.
    pub(super) fn truth(&mut self, number: Number, span: Span) -> (Number, Test) {
        let mut number = self.settled(number, span);
        let from_term = |it: &Known| Test {
            condition: Condition::equal(&it.term, &0.into()).opposite(),
            doubts: it.doubts.clone(),
        };
        let test = number.test.take().or(number.known.as_ref().map(from_term));
        let test = test.unwrap_or(Test::UNKNOWN);
        if number.ty.part == Type::Bool {
            number.test = Some(test.clone());
            return (number, test);
        }
        (tested(Operator::Convert, vec![number], test.clone()), test)
    }

    pub(super) fn negate(&mut self, number: Number, span: Span) -> Number {
        let ty = promoted(number.ty);
        let mut number = self.convert(number, ty, span);
        let known = number.known.take();
        let known = known.and_then(|it| {
            Some(Known {
                term: it.term.times(-1)?,
                ..it
            })
        });
        let result = Number::opaque(Operator::Unary(Unary::Negate), ty, vec![number]);
        match ty.is_float() {
            true => result,
            false => self.integer(result, known, span),
        }
    }

    pub(super) fn binary(
        &mut self,
        operator: &B,
        a: Number,
        b: Number,
        span: Span,
    ) -> Result<Number> {
        if matches!(operator, B::BitwiseAnd | B::BitwiseOr)
            && common(a.ty, b.ty).part == Type::Int32
            && let (Some(left), Some(right)) = (a.test.clone(), b.test.clone())
        {
            let operands = vec![self.truth(a, span).0, self.truth(b, span).0];
            let truth = connected(*operator == B::BitwiseAnd, operands, [left, right]);
            return Ok(self.convert(truth, Type::Int32.into(), span));
        }
        let is_shift = matches!(operator, B::ShiftLeft | B::ShiftRight);
        let ty = if is_shift {
            promoted(a.ty)
        } else {
            common(a.ty, b.ty)
        };
        let has_float = a.ty.is_float() || b.ty.is_float();
        let (mut a, mut b) = (self.convert(a, ty, span), self.convert(b, ty, span));
        let kind = match operator {
            B::Plus => Binary::Add,
            B::Minus => Binary::Subtract,
            B::Multiply => Binary::Multiply,
            B::Divide => Binary::Divide,
            B::Modulo => Binary::Remainder,
            B::BitwiseAnd => Binary::And,
            B::BitwiseOr => Binary::Or,
            B::BitwiseXor => Binary::Xor,
            B::ShiftLeft => Binary::ShiftLeft,
            B::ShiftRight => Binary::ShiftRight,
            _ => return Ok(self.compare(operator, a, b, span)),
        };
        let is_modular = matches!(kind, Binary::Add | Binary::Subtract | Binary::Multiply);
        if has_float {
            return match is_modular || kind == Binary::Divide {
                true => Ok(Number::opaque(Operator::Binary(kind), ty, vec![a, b])),
                false => Err(Reason::Invalid("this operator takes integers").at(self.at(span))),
            };
        }
        if !is_modular {
            b = self.settled(b, span);
            a = if kind == Binary::And {
                a
            } else {
                self.settled(a, span)
            };
        }
        if matches!(kind, Binary::Divide | Binary::Remainder) {
            self.check_divisor(b.known.as_ref(), span);
        }
        let known = a.known.take().zip(b.known.take());
        let known = known.and_then(|(a, b)| self.exact(kind, a, b, ty.part, span));
        let result = Number::opaque(Operator::Binary(kind), ty, vec![a, b]);
        let result = self.integer(result, known, span);
        // A compiler may take the overflow of a signed counter's multiple to end, or not end, a loop.
        let is_of_counters = |it: &&Known| !it.lacks_size() && it.term.loads().is_empty();
        if let Some(known) = result.known.as_ref().filter(is_of_counters)
            && ty.part.is_signed()
            && !known.doubts.is_empty()
        {
            self.require(
                &known.term,
                Interval::of_type(ty.part),
                Failure::Overflow(ty.part),
                span,
            );
        }
        Ok(result)
    }

    /// This keeps zeros out of an array of divisors. One that is computed from data is left to the run.
    fn check_divisor(&mut self, divisor: Option<&Known>, span: Span) {
        const ZERO: &str = "this integer division may be by zero";
        let Some(Known { term, doubts }) = divisor else {
            return;
        };
        self.rely_on(doubts, span);
        if term.as_constant().is_none_or(|it| it > -2) {
            self.require(
                term,
                Interval::new(1, u64::MAX),
                Failure::Unsafe(ZERO),
                span,
            );
        }
    }

    fn exact(
        &mut self,
        kind: Binary,
        mut a: Known,
        b: Known,
        ty: Type,
        span: Span,
    ) -> Option<Known> {
        let power = b
            .term
            .as_constant()
            .filter(|it| (0..(ty.bits() - 1).into()).contains(it));
        let modulus = b.term.as_constant().and_then(|it| it.checked_add(1));
        let modulus = modulus
            .filter(|&it| it > 0 && it.count_ones() == 1)
            .map(Term::from);
        if kind == Binary::ShiftRight {
            let failure = Failure::Unsafe("this shifts a value that may be negative");
            self.doubt(&mut a, Interval::new(0, u64::MAX), failure, span);
        }
        let doubts = joined(&a.doubts, &b.doubts);
        let (a, b) = (a.term, b.term);
        let term = match (kind, a.as_constant().zip(b.as_constant())) {
            (Binary::Add, _) => a.plus(1, &b),
            (Binary::Subtract, _) => a.plus(-1, &b),
            (Binary::Multiply, _) => Compound::Product(a, b).term(),
            (Binary::Divide, _) => Compound::Quotient(a, b).term(),
            (Binary::Remainder, _) => Compound::Remainder(a, b).term(),
            (Binary::ShiftLeft, _) => a.times(1 << power?),
            (Binary::ShiftRight, _) => Compound::Quotient(a, (1 << power?).into()).term(),
            (Binary::And, Some((a, b))) => Term::from(a & b).times(1),
            (Binary::Or, Some((a, b))) => Term::from(a | b).times(1),
            (Binary::Xor, Some((a, b))) => Term::from(a ^ b).times(1),
            (Binary::And, None) => {
                let (modulus, low) = (modulus?, self.with_prover(|it| it.interval(&a).low));
                let rest = Compound::Remainder(a, modulus.clone()).term()?;
                match low {
                    0.. => Some(rest),
                    _ => Compound::Remainder(rest.plus(1, &modulus)?, modulus).term(),
                }
            }
            (Binary::Or | Binary::Xor, None) => None,
        }?;
        Some(Known { term, doubts })
    }

    fn compare(&mut self, operator: &B, a: Number, b: Number, span: Span) -> Number {
        let (a, b) = (self.settled(a, span), self.settled(b, span));
        let test = a.known.as_ref().zip(b.known.as_ref()).and_then(|(a, b)| {
            let condition = comparison(operator, &a.term, &b.term)?;
            let doubts = joined(&a.doubts, &b.doubts);
            Some(Test { condition, doubts })
        });
        let (kind, operands) = match operator {
            B::Less => (Comparison::Less, vec![a, b]),
            B::LessOrEqual => (Comparison::LessOrEqual, vec![a, b]),
            B::Greater => (Comparison::Less, vec![b, a]),
            B::GreaterOrEqual => (Comparison::LessOrEqual, vec![b, a]),
            B::Equals => (Comparison::Equal, vec![a, b]),
            _ => (Comparison::NotEqual, vec![a, b]),
        };
        tested(
            Operator::Compare(kind),
            operands,
            test.unwrap_or(Test::UNKNOWN),
        )
    }

    /// `a` if the condition holds, else `b`, for operands without effects.
    pub(super) fn select(
        &mut self,
        (condition, test): (Number, Test),
        a: Number,
        b: Number,
        span: Span,
    ) -> Number {
        let ty = common(a.ty, b.ty);
        let [a, b] = [a, b].map(|it| {
            let converted = self.convert(it, ty, span);
            self.settled(converted, span)
        });
        if let Some(holds) = test
            .condition
            .as_constant()
            .filter(|_| test.doubts.is_empty())
        {
            return if holds { a } else { b };
        }
        let known = test.choose(a.known.as_ref(), b.known.as_ref());
        let plain = Number::opaque(Operator::Select, ty, vec![condition, a, b]);
        Number::new(plain.expression, ty, known)
    }
}

pub fn int(value: i128) -> Number {
    Constant::from_integer(Type::Int32, value).into()
}

//! C's conversions and operators, on both the expression and what is known about it.

use kernroof_ir::outline::{Compound, Condition, Term};
use kernroof_ir::{Binary, Comparison, Constant, Interval, Type, Unary};
use lang_c::ast::BinaryOperator as B;
use lang_c::span::Span;

use super::findings::Rule;
use super::reader::Reader;
use super::values::{Known, Number, Test, joined};
use crate::error::{Reason, Result};
use crate::routine::{BY_DATA, Numeric, Operator, compared};

pub fn int(value: i128) -> Number {
    Constant::from_integer(Type::Int32, value).into()
}

/// The usual arithmetic conversions.
pub fn common(a: Numeric, b: Numeric) -> Numeric {
    let rank = |ty: &Type| (ty.is_float(), ty.size(), !ty.is_signed());
    Numeric {
        part: std::cmp::max_by_key(a.promoted().part, b.promoted().part, rank),
        is_complex: a.is_complex || b.is_complex,
    }
}

/// The comparison that an operator makes, with the operands in its order.
pub fn comparison<T>(operator: &B, a: T, b: T) -> Option<(Comparison, [T; 2])> {
    Some(match operator {
        B::Less => (Comparison::Less, [a, b]),
        B::LessOrEqual => (Comparison::LessOrEqual, [a, b]),
        B::Greater => (Comparison::Less, [b, a]),
        B::GreaterOrEqual => (Comparison::LessOrEqual, [b, a]),
        B::Equals => (Comparison::Equal, [a, b]),
        B::NotEquals => (Comparison::NotEqual, [a, b]),
        _ => return None,
    })
}

/// Any other operator on two numbers.
fn operation(operator: &B) -> Option<Binary> {
    Some(match operator {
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
pub fn connected(kind: Binary, a: Number, b: Number) -> Number {
    let (left, right) = (a.test(), b.test());
    let doubts = joined(&left.doubts, &right.doubts);
    let condition = match kind {
        Binary::And => Condition::All(vec![left.condition, right.condition]),
        _ => Condition::Any(vec![left.condition, right.condition]),
    };
    let test = match condition.terms().len() {
        0..64 => Test { condition, doubts },
        _ => Condition::Unknown.into(),
    };
    tested(Operator::Binary(kind), vec![a, b], test)
}

impl Reader<'_> {
    /// With a term that is the value itself, or with a doubt about that.
    pub(super) fn settled(&mut self, mut number: Number, span: Span) -> Number {
        if !number.wraps {
            return number;
        }
        if let Some(known) = &mut number.known {
            self.doubt(known, Rule::Fits(number.ty.part), span);
        }
        Number::new(number.expression, number.ty, number.known)
    }

    /// An operation whose exact value is `known`, if it is on integers.
    fn operated(&mut self, mut result: Number, known: Option<Known>, span: Span) -> Number {
        if result.ty.is_float() {
            return result;
        }
        let modest = Interval::new(-1_i128 << 96, 1_i128 << 96);
        let is_modest = |known: &Known| {
            self.prover()
                .interval(&known.term)
                .outside(modest)
                .is_none()
        };
        (result.known, result.wraps) = (known.filter(is_modest), true);
        if result.ty.part.is_signed() {
            result = self.settled(result, span);
        }
        result
    }

    pub(super) fn convert(&mut self, number: Number, ty: Numeric, span: Span) -> Number {
        if number.ty == ty {
            return number;
        }
        if ty.part == Type::Bool {
            return self.truth(number, span);
        }
        let mut number = self.settled(number, span);
        let stays_truth = number.ty.part == Type::Bool && !ty.is_float();
        let (test, known) = (number.test.take(), number.known.take());
        let result = Number::opaque(Operator::Convert, ty, vec![number]);
        Number {
            test: test.filter(|_| stays_truth),
            ..self.operated(result, known, span)
        }
    }

    /// A test that data decide. It stands for an unknown element, so that all that it chooses is
    /// known to be one of two, and to be chosen together.
    fn by_data(&mut self) -> Test {
        self.decisions += 1;
        let outcome = Compound::Loaded(BY_DATA, vec![self.decisions.into()]).term();
        outcome
            .map_or(Condition::Unknown, Condition::NotNegative)
            .into()
    }

    /// Whether it is not zero.
    pub(super) fn truth(&mut self, number: Number, span: Span) -> Number {
        let mut number = self.settled(number, span);
        if let (None, Some(Known { term, doubts })) = (&number.test, number.known.clone()) {
            let condition = compared(Comparison::NotEqual, &term, &0.into());
            number.test = Some(Test { condition, doubts });
        }
        let test = number.test.clone().unwrap_or_else(|| self.by_data());
        if number.ty.part == Type::Bool {
            number.test = Some(test);
            return number;
        }
        tested(Operator::Convert, vec![number], test)
    }

    pub(super) fn negate(&mut self, number: Number, span: Span) -> Number {
        let ty = number.ty.promoted();
        let mut number = self.convert(number, ty, span);
        let negated = |Known { term, doubts }| term.times(-1).map(|term| Known { term, doubts });
        let known = number.known.take().and_then(negated);
        let result = Number::opaque(Operator::Unary(Unary::Negate), ty, vec![number]);
        self.operated(result, known, span)
    }

    pub(super) fn binary(
        &mut self,
        operator: &B,
        a: Number,
        b: Number,
        span: Span,
    ) -> Result<Number> {
        let (kind, has_float) = (operation(operator), a.ty.is_float() || b.ty.is_float());
        let ty = match kind {
            Some(Binary::ShiftLeft | Binary::ShiftRight) => a.ty.promoted(),
            _ => common(a.ty, b.ty),
        };
        if let Some(kind @ (Binary::And | Binary::Or)) = kind
            && (ty.part == Type::Int32 && a.test.is_some() && b.test.is_some())
        {
            let truth = connected(kind, self.truth(a, span), self.truth(b, span));
            return Ok(self.convert(truth, ty, span));
        }
        let (a, b) = (self.convert(a, ty, span), self.convert(b, ty, span));
        match kind {
            None => self.compare(operator, a, b, span),
            Some(kind) if !has_float => Ok(self.on_integers(kind, a, b, span)),
            Some(kind @ (Binary::Add | Binary::Subtract | Binary::Multiply | Binary::Divide)) => {
                Ok(Number::opaque(Operator::Binary(kind), ty, vec![a, b]))
            }
            Some(_) => self.refuse(Reason::Invalid("this operator takes integers"), span),
        }
    }

    fn on_integers(&mut self, kind: Binary, mut a: Number, mut b: Number, span: Span) -> Number {
        // Sums, products and masks may take operands that have wrapped around.
        if !matches!(kind, Binary::Add | Binary::Subtract | Binary::Multiply) {
            b = self.settled(b, span);
            if kind != Binary::And {
                a = self.settled(a, span);
            }
        }
        if let (Binary::Divide | Binary::Remainder, Some(divisor)) = (kind, &b.known) {
            self.check_divisor(divisor, span);
        }
        let (ty, known) = (a.ty, a.known.take().zip(b.known.take()));
        let known = known.and_then(|(a, b)| self.exact(kind, a, b, ty.part, span));
        let result = Number::opaque(Operator::Binary(kind), ty, vec![a, b]);
        let result = self.operated(result, known, span);
        // A compiler may take the overflow of a signed counter's multiple to end, or not end, a loop.
        if let Some(known) = &result.known
            && (ty.part.is_signed() && !known.doubts.is_empty())
            && (!known.lacks_size() && known.term.loads().is_empty())
        {
            self.require(&known.term, Rule::Fits(ty.part), span);
        }
        result
    }

    /// A compiler that sees a division by zero may drop the work around it, so one of counters and
    /// sizes is refused. One by data is left to the run.
    fn check_divisor(&mut self, Known { term, doubts }: &Known, span: Span) {
        if !term.loads().is_empty() {
            self.ask_for_sizes(doubts, span);
            return self.require(term, Rule::Divisor, span);
        }
        self.rely_on(doubts, span);
        if self.prover().interval(term).high >= 0 {
            let otherwise = "this integer division may be by zero";
            self.require(
                term,
                Rule::Within(Interval::new(1, u64::MAX), otherwise),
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
        let right = b.term.as_constant();
        let power = right.filter(|count| (0..(ty.bits() - 1).into()).contains(count));
        if kind == Binary::ShiftRight {
            let otherwise = "this shifts a value that may be negative";
            self.doubt(&mut a, Rule::not_negative(otherwise), span);
        }
        let doubts = joined(&a.doubts, &b.doubts);
        let is_guess = b.lacks_size();
        let (a, b) = (a.term, b.term);
        // A stand-in is too large for a shift.
        let power = power.or(is_guess.then_some(1));
        let term = match (kind, a.as_constant().zip(right)) {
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
            (Binary::And, None) => self.masked(a, right?),
            (Binary::Or | Binary::Xor, None) => None,
        }?;
        Some(Known { term, doubts })
    }

    /// For a mask of low bits, this is a remainder that is never negative.
    fn masked(&self, term: Term, mask: i64) -> Option<Term> {
        let modulus = mask
            .checked_add(1)
            .filter(|&next| next > 0 && next.count_ones() == 1)?;
        let is_natural = self.prover().interval(&term).low >= 0;
        let rest = Compound::Remainder(term, modulus.into()).term()?;
        if is_natural {
            return Some(rest);
        }
        Compound::Remainder(rest.offset(modulus)?, modulus.into()).term()
    }

    fn compare(&mut self, operator: &B, a: Number, b: Number, span: Span) -> Result<Number> {
        let (a, b) = (self.settled(a, span), self.settled(b, span));
        let Some((kind, operands)) = comparison(operator, a, b) else {
            return self.refuse(Reason::Invalid("expected a comparison"), span);
        };
        let test = match (&operands[0].known, &operands[1].known) {
            (Some(a), Some(b)) => Test {
                condition: compared(kind, &a.term, &b.term),
                doubts: joined(&a.doubts, &b.doubts),
            },
            _ => self.by_data(),
        };
        Ok(tested(Operator::Compare(kind), operands.into(), test))
    }

    /// `a` if the condition holds, else `b`, for operands without effects.
    pub(super) fn select(&mut self, condition: Number, a: Number, b: Number, span: Span) -> Number {
        let (ty, test) = (common(a.ty, b.ty), condition.test());
        let [a, b] = [a, b].map(|side| {
            let converted = self.convert(side, ty, span);
            self.settled(converted, span)
        });
        if let Some(holds) = test.outcome() {
            return if holds { a } else { b };
        }
        let known = test.choose(a.known.as_ref(), b.known.as_ref());
        let plain = Number::opaque(Operator::Select, ty, vec![condition, a, b]);
        Number::new(plain.expression, ty, known)
    }
}

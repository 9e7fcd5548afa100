//! The derivatives of the maths functions.

use crate::{Binary, Builder, Comparison, Constant, Math, Op, Type, Unary, ValueId};

/// What the derivative of a call is computed from. Only what is asked for has to be kept for it.
pub(super) trait Call {
    fn builder(&mut self) -> &mut Builder;
    fn operand(&mut self, number: usize) -> ValueId;
    fn result(&mut self) -> ValueId;
}

struct Formula<'a, C> {
    call: &'a mut C,
    ty: Type,
}

/// That of `math` by its operand of this `number`.
pub(super) fn partial(call: &mut impl Call, math: Math, number: usize, ty: Type) -> ValueId {
    let mut formula = Formula { call, ty };
    match math {
        Math::Exp | Math::Expm1 | Math::Tan | Math::Tanh => formula.by_result(math),
        Math::Atan2 | Math::Pow | Math::Fmod => formula.of_two(math, number),
        _ => formula.by_operand(math),
    }
}

impl<C: Call> Formula<'_, C> {
    fn by_result(&mut self, math: Math) -> ValueId {
        let result = self.call.result();
        match math {
            Math::Expm1 => self.plus(result, 1.0),
            Math::Tan => self.square_plus_one(result),
            Math::Tanh => self.one_less_square(result),
            _ => result,
        }
    }

    fn by_operand(&mut self, math: Math) -> ValueId {
        use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10};
        let x = self.call.operand(0);
        let divisor = match math {
            Math::Sin => return self.apply(Math::Cos, &[x]),
            Math::Cos => return self.times(-1.0, |own| own.apply(Math::Sin, &[x])),
            Math::Sinh => return self.apply(Math::Cosh, &[x]),
            Math::Cosh => return self.apply(Math::Sinh, &[x]),
            Math::Erf | Math::Erfc => {
                let sign = if math == Math::Erf { 1.0 } else { -1.0 };
                let exponent = self.times(-1.0, |own| own.binary(Binary::Multiply, x, x));
                return self.times(sign * FRAC_2_SQRT_PI, |own| {
                    own.apply(Math::Exp, &[exponent])
                });
            }
            Math::Log1p => self.plus(x, 1.0),
            Math::Log2 => self.times(LN_2, |_| x),
            Math::Log10 => self.times(LN_10, |_| x),
            Math::Atan => self.square_plus_one(x),
            Math::Atanh => self.one_less_square(x),
            Math::Asin => self.root(|own| own.one_less_square(x)),
            Math::Acos => self.times(-1.0, |own| own.root(|own| own.one_less_square(x))),
            Math::Asinh => self.root(|own| own.square_plus_one(x)),
            Math::Acosh => self.root(|own| own.times(-1.0, |own| own.one_less_square(x))),
            _ => x,
        };
        let one = self.number(1.0);
        self.binary(Binary::Divide, one, divisor)
    }

    fn of_two(&mut self, math: Math, number: usize) -> ValueId {
        if (math, number) == (Math::Fmod, 0) {
            return self.number(1.0);
        }
        let [a, b] = [0, 1].map(|number| self.call.operand(number));
        match (math, number) {
            (Math::Atan2, _) => {
                let square = self.binary(Binary::Multiply, b, b);
                let squares = (self.call.builder()).add(Op::MultiplyAdd(a, a, square), self.ty);
                let above = if number == 0 {
                    b
                } else {
                    self.times(-1.0, |_| a)
                };
                self.binary(Binary::Divide, above, squares)
            }
            (Math::Pow, 0) => {
                let less = self.plus(b, -1.0);
                let lower = self.apply(Math::Pow, &[a, less]);
                self.unless_zero(b, b, lower)
            }
            (Math::Pow, _) => {
                let (result, logarithm) = (self.call.result(), self.apply(Math::Log, &[a]));
                self.unless_zero(a, result, logarithm)
            }
            _ => {
                let result = self.call.result();
                let taken = self.binary(Binary::Subtract, result, a);
                self.binary(Binary::Divide, taken, b)
            }
        }
    }

    /// `a * b`, but zero where `test` is.
    fn unless_zero(&mut self, test: ValueId, a: ValueId, b: ValueId) -> ValueId {
        let (zero, product) = (self.number(0.0), self.binary(Binary::Multiply, a, b));
        let builder = self.call.builder();
        let is_zero = builder.compare(Comparison::Equal, test, zero);
        builder.select(is_zero, zero, product)
    }

    fn square_plus_one(&mut self, x: ValueId) -> ValueId {
        let one = self.number(1.0);
        self.call.builder().add(Op::MultiplyAdd(x, x, one), self.ty)
    }

    fn one_less_square(&mut self, x: ValueId) -> ValueId {
        let (one, builder) = (self.number(1.0), self.call.builder());
        let negated = builder.unary(Unary::Negate, x);
        builder.add(Op::MultiplyAdd(negated, x, one), self.ty)
    }

    fn root(&mut self, of: impl FnOnce(&mut Self) -> ValueId) -> ValueId {
        let square = of(self);
        self.call.builder().unary(Unary::Sqrt, square)
    }

    fn times(&mut self, factor: f64, other: impl FnOnce(&mut Self) -> ValueId) -> ValueId {
        let (factor, other) = (self.number(factor), other(self));
        self.binary(Binary::Multiply, factor, other)
    }

    fn plus(&mut self, x: ValueId, number: f64) -> ValueId {
        let number = self.number(number);
        self.binary(Binary::Add, x, number)
    }

    fn apply(&mut self, math: Math, operands: &[ValueId]) -> ValueId {
        (self.call.builder()).add(Op::Call(math, operands.to_vec()), self.ty)
    }

    fn binary(&mut self, op: Binary, a: ValueId, b: ValueId) -> ValueId {
        self.call.builder().binary(op, a, b)
    }

    fn number(&mut self, value: f64) -> ValueId {
        (self.call.builder()).constant(Constant::from_float(self.ty, value))
    }
}

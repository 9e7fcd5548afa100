//! The meaning of each operation. Generated code is right when it agrees with this file.

use crate::op::maths_functions;
use crate::{Binary, Comparison, Constant, Math, Op, Type, Unary, ValueId};

/// The result of `op`, or `None` if it depends on memory, arguments or an unknown operand.
pub(crate) fn evaluate(
    op: &Op,
    ty: Type,
    value: impl Fn(ValueId) -> Option<Constant>,
) -> Option<Constant> {
    Some(match *op {
        Op::Variable(_) | Op::Load(_) | Op::Store(..) => return None,
        Op::Reduce(..) | Op::Combine(..) | Op::Gather(_) | Op::Scatter(..) => return None,
        Op::Lookup(ref table, a) => *table.get(usize::try_from(value(a)?.to_integer()).ok()?)?,
        Op::Constant(constant) => constant,
        Op::Unary(op, a) => unary(op, value(a)?),
        Op::Binary(op, a, b) if ty.is_float() => float_binary(op, value(a)?, value(b)?)?,
        Op::Binary(op, a, b) => integer_binary(op, value(a)?, value(b)?),
        Op::MultiplyAdd(a, b, c) => multiply_add(value(a)?, value(b)?, value(c)?),
        Op::Compare(op, a, b) => compare(op, value(a)?, value(b)?).into(),
        Op::Select(condition, a, b) => value(if value(condition)?.bits() != 0 { a } else { b })?,
        Op::Convert(a) => value(a)?.convert(ty),
        Op::Call(math, ref operands) => {
            let operands = operands.iter().map(|&operand| value(operand));
            call(math, ty, &operands.collect::<Option<Vec<_>>>()?)
        }
    })
}

// `float32` arithmetic is done in `float64` and rounded. That is exact for the five basic
// operations, because 53 bits are more than twice 24 plus two (Figueroa, 1995).

fn unary(op: Unary, a: Constant) -> Constant {
    let float = |result| Constant::from_float(a.ty(), result);
    match op {
        Unary::Not => (a.bits() == 0).into(),
        Unary::Negate if a.ty().is_float() => float(-a.to_float()),
        Unary::Negate => Constant::from_integer(a.ty(), -a.to_integer()),
        Unary::Abs => float(a.to_float().abs()),
        Unary::Sqrt => float(a.to_float().sqrt()),
        Unary::Floor => float(a.to_float().floor()),
        Unary::Ceil => float(a.to_float().ceil()),
    }
}

fn float_binary(op: Binary, a: Constant, b: Constant) -> Option<Constant> {
    let (x, y) = (a.to_float(), b.to_float());
    let result = match op {
        Binary::Add => x + y,
        Binary::Subtract => x - y,
        Binary::Multiply => x * y,
        Binary::Divide => x / y,
        _ => return None,
    };
    Some(Constant::from_float(a.ty(), result))
}

fn integer_binary(op: Binary, a: Constant, b: Constant) -> Constant {
    let (x, y) = (a.to_integer(), b.to_integer());
    let count = y.rem_euclid(a.ty().bits().into());
    let result = match op {
        Binary::Add => x + y,
        Binary::Subtract => x - y,
        Binary::Multiply => x.wrapping_mul(y),
        Binary::Divide => x.checked_div(y).unwrap_or(0),
        Binary::Remainder => x.checked_rem(y).unwrap_or(0),
        Binary::And => x & y,
        Binary::Or => x | y,
        Binary::Xor => x ^ y,
        Binary::ShiftLeft => x << count,
        Binary::ShiftRight => x >> count,
    };
    Constant::from_integer(a.ty(), result)
}

fn multiply_add(a: Constant, b: Constant, c: Constant) -> Constant {
    let (x, y, z) = (a.to_float(), b.to_float(), c.to_float());
    match a.ty() {
        Type::Float32 => (x as f32).mul_add(y as f32, z as f32).into(),
        _ => x.mul_add(y, z).into(),
    }
}

fn compare(op: Comparison, a: Constant, b: Constant) -> bool {
    use std::cmp::Ordering::{Equal, Less};
    let order = if a.ty().is_float() {
        a.to_float().partial_cmp(&b.to_float())
    } else {
        Some(a.to_integer().cmp(&b.to_integer()))
    };
    match op {
        Comparison::Equal => order == Some(Equal),
        Comparison::NotEqual => order != Some(Equal),
        Comparison::Less => order == Some(Less),
        Comparison::LessOrEqual => matches!(order, Some(Less | Equal)),
    }
}

macro_rules! define_call {
    ($($variant:ident $double:ident $float:ident ($($parameter:ident),+),)+) => {
        // The system's library, not Rust's versions of it: that is what generated C calls.
        #[link(name = "m")]
        unsafe extern "C" {
            $(safe fn $double($($parameter: f64),+) -> f64;
            safe fn $float($($parameter: f32),+) -> f32;)+
        }

        fn call(math: Math, ty: Type, operands: &[Constant]) -> Constant {
            let mut operands = operands.iter().map(|operand| operand.to_float());
            match math {
                $(Math::$variant => {
                    $(let $parameter = operands.next().unwrap_or(f64::NAN);)+
                    match ty {
                        Type::Float32 => $float($($parameter as f32),+).into(),
                        _ => $double($($parameter),+).into(),
                    }
                })+
            }
        }
    };
}
maths_functions!(define_call);

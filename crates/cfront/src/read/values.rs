//! The values of expressions.

use kernroof_ir::outline::{Condition, Term};
use kernroof_ir::{Builder, Constant, Type};

use super::ctype::Base;
use crate::routine::{Expression, Numeric, Operator};

/// Why a term may differ from what C computes. It matters only if something relies on the term.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    /// This variable has a stand-in for a value.
    Missing(usize),
    /// Such as that a sum fits its type.
    Unproved(usize),
}

impl Doubt {
    pub fn is_missing(&self) -> bool {
        matches!(self, Self::Missing(_))
    }
}

pub fn joined(a: &[Doubt], b: &[Doubt]) -> Vec<Doubt> {
    let mut all = [a, b].concat();
    all.sort_unstable();
    all.dedup();
    all
}

#[derive(Clone, Debug, PartialEq)]
pub struct Known {
    pub term: Term,
    pub doubts: Vec<Doubt>,
}

impl From<Term> for Known {
    fn from(term: Term) -> Self {
        let doubts = Vec::new();
        Self { term, doubts }
    }
}

impl Known {
    pub fn constant(value: Constant) -> Option<Self> {
        let integer = i64::try_from(value.to_integer()).ok()?;
        (integer != i64::MIN && !value.ty().is_float()).then(|| Term::from(integer).into())
    }

    /// Reading goes on with a stand-in, so that all missing sizes are found at once.
    pub fn missing(variable: usize, ty: Type) -> Self {
        Self {
            term: if ty == Type::Bool { 1 } else { 96 }.into(),
            doubts: vec![Doubt::Missing(variable)],
        }
    }

    pub fn lacks_size(&self) -> bool {
        self.doubts.first().is_some_and(Doubt::is_missing)
    }
}

/// When a value is not zero.
#[derive(Clone, Debug)]
pub struct Test {
    pub condition: Condition,
    pub doubts: Vec<Doubt>,
}

impl From<Condition> for Test {
    fn from(condition: Condition) -> Self {
        let doubts = Vec::new();
        Self { condition, doubts }
    }
}

impl Test {
    /// Whether it holds, if that is sure.
    pub fn outcome(&self) -> Option<bool> {
        let holds = self.condition.as_constant()?;
        self.doubts.is_empty().then_some(holds)
    }

    pub fn choose(&self, a: Option<&Known>, b: Option<&Known>) -> Option<Known> {
        match self.outcome() {
            _ if a == b => a.cloned(),
            Some(holds) => if holds { a } else { b }.cloned(),
            _ => Some(Known {
                term: Term::choice(&self.condition, &a?.term, &b?.term)?,
                doubts: joined(&self.doubts, &joined(&a?.doubts, &b?.doubts)),
            }),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Number {
    pub expression: Expression,
    pub ty: Numeric,
    pub known: Option<Known>,
    /// Whether the term is right only modulo the size of an unsigned type, as sums of them are.
    pub wraps: bool,
    /// It can say more than `known`, as for `i > 0 && a[i] > 0`.
    pub test: Option<Test>,
}

impl From<Constant> for Number {
    fn from(value: Constant) -> Self {
        let known = Known::constant(value);
        Self::new(Expression::Constant(value), value.ty().into(), known)
    }
}

impl Number {
    /// An integer that surely follows from the counters forgets how it was computed.
    pub fn new(expression: Expression, ty: Numeric, known: Option<Known>) -> Self {
        let sure = known.as_ref().filter(|known| known.doubts.is_empty());
        let expression = match sure.map(|known| &known.term) {
            Some(term) if term.parts.is_empty() => {
                Expression::Constant(Constant::from_integer(ty.part, term.constant.into()))
            }
            Some(term) if ty.part != Type::Bool && term.loads().is_empty() => {
                Expression::Index(term.clone(), ty.part)
            }
            // A variable that holds a test of counters.
            Some(term) if term.loads().is_empty() && matches!(expression, Expression::Read(_)) => {
                let truth = Expression::Index(term.clone(), Type::Int32);
                Expression::Operation(Operator::Convert, ty, vec![truth])
            }
            _ => expression,
        };
        Self {
            expression,
            ty,
            known,
            wraps: false,
            test: None,
        }
    }

    /// An operation about whose result nothing is known.
    pub fn opaque(operator: Operator, ty: Numeric, operands: Vec<Self>) -> Self {
        let operands = operands.into_iter().map(|operand| operand.expression);
        let operation = Expression::Operation(operator, ty, operands.collect());
        Self::new(operation, ty, None)
    }

    pub fn test(&self) -> Test {
        self.test.clone().unwrap_or(Condition::Unknown.into())
    }
}

/// The value of an expression of literals.
pub fn fold(expression: &Expression) -> Option<Constant> {
    let (operator, ty, operands) = match expression {
        Expression::Constant(value) => return Some(*value),
        Expression::Operation(operator, ty, operands) if !ty.is_complex => (operator, ty, operands),
        _ => return None,
    };
    let mut builder = Builder::default();
    let operands = operands.iter().map(|a| Some(builder.constant(fold(a)?)));
    let operands = Option::<Vec<_>>::from_iter(operands)?;
    let value = crate::kernel::operate(&mut builder, *operator, ty.part, &operands)?;
    builder.as_constant(value)
}

/// A place in an array.
#[derive(Clone, Debug, PartialEq)]
pub struct Pointer {
    pub array: usize,
    /// It moves along the last of these.
    pub subscripts: Vec<Term>,
    pub doubts: Vec<Doubt>,
    /// The rows that a cast has given a flat array, or those of an array in a struct.
    pub rows: Vec<i64>,
    pub inside: Option<Inside>,
}

/// A member of an array's struct.
#[derive(Clone, Debug, PartialEq)]
pub struct Inside {
    pub element: Base,
    /// Such as `.position.x`.
    pub path: String,
    /// How many of the array's elements one of its own covers.
    pub grains: i64,
}

impl Pointer {
    pub fn start(array: usize) -> Self {
        Self {
            array,
            subscripts: vec![0.into()],
            doubts: Vec::new(),
            rows: Vec::new(),
            inside: None,
        }
    }

    pub fn is_start(&self) -> bool {
        self.subscripts == [0.into()] && self.doubts.is_empty()
    }

    pub fn offset(&self) -> &Term {
        &self.subscripts[self.subscripts.len() - 1]
    }

    pub fn known_offset(&self) -> Known {
        let (term, doubts) = (self.offset().clone(), self.doubts.clone());
        Known { term, doubts }
    }

    pub fn with_offset(mut self, offset: Term) -> Self {
        self.subscripts.pop();
        self.subscripts.push(offset);
        self
    }

    /// Whether only their offsets differ.
    pub fn has_row_of(&self, other: &Self) -> bool {
        let beside = self.clone().with_offset(other.offset().clone());
        beside.array == other.array && beside.subscripts == other.subscripts
    }

    /// What adding one adds to the offset.
    pub fn stride(&self) -> Option<i64> {
        let grains = self.inside.as_ref().map_or(1, |inside| inside.grains);
        self.rows.iter().copied().try_fold(grains, i64::checked_mul)
    }
}

#[derive(Clone, Debug)]
pub enum Value {
    Number(Number),
    Pointer(Pointer),
    /// Where it lies.
    Struct(Pointer),
    /// What a function without a result gives.
    Nothing,
}

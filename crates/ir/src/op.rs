//! The straight-line code of one cell, in static single assignment form.
//!
//! Operands come earlier in the body and, but for conditions and conversions, have the type of the
//! operation. Every operation is total: none traps and none is undefined, so a schedule may
//! compute lanes that it throws away. Only those of `indirect.rs` need their subscripts checked.
//! `evaluate.rs` defines what each one means.

use crate::{Access, ArrayId, Constant, Reduction, Site, Table, Type, Variable};
use std::collections::HashSet;

/// The result of an instruction, by its position in the [`Body`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ValueId(pub usize);

/// What an instruction does.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// A literal.
    Constant(Constant),
    /// A scalar argument of any type, or a counter or extent as `int64`.
    Variable(Variable),
    /// Reads an element.
    Load(Access),
    /// Writes an element.
    Store(Access, ValueId),
    /// Combines a value into an array of rank zero, by the time that the nest ends. In a
    /// [batch](crate::Batch), the array has an element for each problem.
    Reduce(Reduction, ArrayId, ValueId),
    /// The old value of an element that several cells store to, and the cell's term for it. It is only
    /// stored there, and `axis_reduction.rs` gives the order of the terms.
    Combine(Reduction, ValueId, ValueId),
    /// Reads an element whose subscripts depend on data.
    Gather(Site),
    /// Writes such an element.
    Scatter(Site, ValueId),
    /// The entry of a table at an `int64` index.
    Lookup(Table, ValueId),
    /// An operation on one value.
    Unary(Unary, ValueId),
    /// An operation on two values.
    Binary(Binary, ValueId, ValueId),
    /// `a * b + c`, rounded once.
    MultiplyAdd(ValueId, ValueId, ValueId),
    /// Compares two values of one type, giving a `bool`.
    Compare(Comparison, ValueId, ValueId),
    /// A condition, the value if it holds and the value if not.
    Select(ValueId, ValueId, ValueId),
    /// Converts to the instruction's type, as [`Constant::convert`] does.
    Convert(ValueId),
    /// Calls the device's maths library.
    Call(Math, Vec<ValueId>),
}

/// Operations on one value. `Not` is for `bool`; all others but `Negate` are for floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Unary {
    Negate,
    Not,
    Abs,
    Sqrt,
    Floor,
    Ceil,
}

/// Operations on two values. Integers are at least 32 bits wide here, and wrap around.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Binary {
    Add,
    Subtract,
    Multiply,
    /// Integers truncate, and give zero for a zero divisor.
    Divide,
    /// For integers; it has the dividend's sign, and is zero for a zero divisor.
    Remainder,
    And,
    Or,
    Xor,
    /// The count is taken modulo the width.
    ShiftLeft,
    /// The count is taken modulo the width; a signed value keeps its sign.
    ShiftRight,
}

/// Comparisons. Only `NotEqual` holds for a NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
}

/// Calls `$receiver!` with every maths function: its variant, its C names and its parameters.
macro_rules! maths_functions {
    ($receiver:ident) => {
        $receiver! {
            Exp exp expf (x), Expm1 expm1 expm1f (x), Log log logf (x), Log1p log1p log1pf (x),
            Log2 log2 log2f (x), Log10 log10 log10f (x), Sin sin sinf (x), Cos cos cosf (x),
            Tan tan tanf (x), Asin asin asinf (x), Acos acos acosf (x), Atan atan atanf (x),
            Sinh sinh sinhf (x), Cosh cosh coshf (x), Tanh tanh tanhf (x), Asinh asinh asinhf (x),
            Acosh acosh acoshf (x), Atanh atanh atanhf (x), Erf erf erff (x), Erfc erfc erfcf (x),
            Atan2 atan2 atan2f (y, x), Pow pow powf (x, y), Fmod fmod fmodf (x, y),
        }
    };
}
pub(crate) use maths_functions;

macro_rules! define_math {
    ($($variant:ident $double:ident $float:ident ($($parameter:ident),+),)+) => {
        /// A function of the C maths library.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        #[serde(rename_all = "lowercase")]
        #[allow(missing_docs)]
        pub enum Math {
            $($variant,)+
        }

        impl Math {
            /// Every one.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The C name of the function for operands of `ty`.
            pub fn c_name(self, ty: Type) -> &'static str {
                match (self, ty) {
                    $((Self::$variant, Type::Float32) => stringify!($float),
                    (Self::$variant, _) => stringify!($double),)+
                }
            }

            /// The number of operands.
            pub fn arity(self) -> usize {
                match self {
                    $(Self::$variant => [$(stringify!($parameter)),+].len(),)+
                }
            }
        }
    };
}
maths_functions!(define_math);

impl Op {
    /// The values that it reads.
    pub fn operands(&self) -> Vec<ValueId> {
        let mut operands = Vec::new();
        self.map_operands(|operand| {
            operands.push(operand);
            operand
        });
        operands
    }

    /// The same operation on other values.
    pub fn map_operands(&self, mut map: impl FnMut(ValueId) -> ValueId) -> Self {
        let mut moved = |site: &Site| Site {
            subscripts: site.subscripts.iter().copied().map(&mut map).collect(),
            ..*site
        };
        match *self {
            Self::Gather(ref site) => Self::Gather(moved(site)),
            Self::Scatter(ref site, a) => Self::Scatter(moved(site), map(a)),
            Self::Lookup(ref table, a) => Self::Lookup(table.clone(), map(a)),
            Self::Constant(_) | Self::Variable(_) | Self::Load(_) => self.clone(),
            Self::Store(ref access, a) => Self::Store(access.clone(), map(a)),
            Self::Reduce(kind, result, a) => Self::Reduce(kind, result, map(a)),
            Self::Combine(kind, a, b) => Self::Combine(kind, map(a), map(b)),
            Self::Unary(unary, a) => Self::Unary(unary, map(a)),
            Self::Binary(binary, a, b) => Self::Binary(binary, map(a), map(b)),
            Self::MultiplyAdd(a, b, c) => Self::MultiplyAdd(map(a), map(b), map(c)),
            Self::Compare(comparison, a, b) => Self::Compare(comparison, map(a), map(b)),
            Self::Select(a, b, c) => Self::Select(map(a), map(b), map(c)),
            Self::Convert(a) => Self::Convert(map(a)),
            Self::Call(math, ref all) => Self::Call(math, all.iter().copied().map(map).collect()),
        }
    }

    /// Whether it stores or reduces.
    pub fn is_effect(&self) -> bool {
        matches!(self, Self::Store(..) | Self::Scatter(..) | Self::Reduce(..))
    }

    /// The array that it stores to, or reduces into.
    pub fn target(&self) -> Option<ArrayId> {
        match self {
            Self::Store(Access { array, .. }, _)
            | Self::Scatter(Site { array, .. }, _)
            | Self::Reduce(_, array, _) => Some(*array),
            _ => None,
        }
    }

    /// The element that it loads or stores.
    pub fn access(&self) -> Option<&Access> {
        match self {
            Self::Load(access) | Self::Store(access, _) => Some(access),
            _ => None,
        }
    }
}

/// An operation with the type of its result (for a store, of the element).
#[derive(Clone, Debug, PartialEq)]
pub struct Instruction {
    /// What it does.
    pub op: Op,
    /// The type of the result.
    pub ty: Type,
    /// Whether the result can differ from cell to cell. If not, it is computed once per sweep.
    pub varies: bool,
}

/// The instructions of one cell, in order. Made by a [`crate::Builder`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Body(pub(crate) Vec<Instruction>);

impl Body {
    /// The instructions, each with the value that it defines.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (ValueId, &Instruction)> {
        self.0
            .iter()
            .enumerate()
            .map(|(at, instruction)| (ValueId(at), instruction))
    }

    /// The number of instructions.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// A measure of what it takes to compile: its instructions, with more for those that cost more.
    pub fn weight(&self) -> usize {
        let weight = |instruction: &Instruction| match instruction.op {
            Op::Call(..) => 32,
            Op::Constant(_) => 2,
            Op::Load(_) | Op::Store(..) | Op::Gather(_) | Op::Scatter(..) => 12,
            _ => 1,
        };
        self.0.iter().map(weight).sum()
    }

    /// Whether a cell does nothing.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Every element loaded or stored, in order.
    pub fn accesses(&self) -> impl Iterator<Item = &Access> {
        self.0
            .iter()
            .filter_map(|instruction| instruction.op.access())
    }

    /// Every element loaded, in order.
    pub fn loads(&self) -> impl Iterator<Item = &Access> {
        self.0
            .iter()
            .filter_map(|instruction| match &instruction.op {
                Op::Load(access) => Some(access),
                _ => None,
            })
    }

    /// The loads that can find something other than what the cell has just stored.
    pub fn inputs(&self) -> impl Iterator<Item = &Access> {
        let mut stored = std::collections::HashSet::new();
        self.0
            .iter()
            .filter_map(move |instruction| match &instruction.op {
                Op::Load(access) if !stored.contains(access) => Some(access),
                Op::Store(access, _) => {
                    stored.insert(access);
                    None
                }
                _ => None,
            })
    }

    /// Every element stored with its new value, in order.
    pub fn stores(&self) -> impl Iterator<Item = (&Access, ValueId)> {
        self.0
            .iter()
            .filter_map(|instruction| match &instruction.op {
                Op::Store(access, value) => Some((access, *value)),
                _ => None,
            })
    }

    /// For each value, whether it is one of `results`, or one of them is computed from it.
    pub fn behind(&self, results: impl IntoIterator<Item = ValueId>) -> Vec<bool> {
        let (mut pending, mut is_reached) = (Vec::from_iter(results), vec![false; self.len()]);
        while let Some(value) = pending.pop() {
            if !std::mem::replace(&mut is_reached[value.0], true) {
                pending.extend(self[value].op.operands());
            }
        }
        is_reached
    }

    /// The loads and gathers that `value` is computed from.
    pub fn reads_behind(&self, value: ValueId) -> HashSet<ValueId> {
        let is_reached = self.behind([value]);
        let is_read = |read: &ValueId| {
            is_reached[read.0] && matches!(self[*read].op, Op::Load(_) | Op::Gather(_))
        };
        (0..value.0 + 1).map(ValueId).filter(is_read).collect()
    }

    /// Whether it stores to `array`, or reduces into it.
    pub fn writes(&self, array: ArrayId) -> bool {
        (self.0.iter()).any(|instruction| instruction.op.target() == Some(array))
    }
}

impl std::ops::Index<ValueId> for Body {
    type Output = Instruction;

    fn index(&self, value: ValueId) -> &Instruction {
        &self.0[value.0]
    }
}

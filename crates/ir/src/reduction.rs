//! Reductions: each cell gives a term, and the terms are combined into an array of one element.
//!
//! The IR leaves their order open. Integer reductions, minima and maxima do not depend on it. Every
//! schedule keeps the roundings between a term and a floating-point sum below [`SUM_DEPTH`].

use serde::Deserialize;

use crate::evaluate::evaluate;
use crate::{ArrayId, Binary, Body, Constant, Op, Placement, Race, Type, ValueId};

/// The most additions that a term passes through. So a sum is off by at most this many unit
/// roundoffs times the sum of the terms' magnitudes.
pub const SUM_DEPTH: u32 = 100;

/// How terms are combined. Integers wrap around.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum Reduction {
    Sum,
    Product,
    /// NaN if a term is, and -0 is below +0.
    Min,
    /// Likewise.
    Max,
}

/// One [`Op::Reduce`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reduce {
    /// How terms are combined.
    pub kind: Reduction,
    /// The array of rank zero that they are combined into.
    pub result: ArrayId,
    /// The cell's term.
    pub term: ValueId,
    /// The type of both; never `bool`.
    pub ty: Type,
}

impl Reduce {
    /// Whether terms give the same bits in any order, as those of a sum of floats do not.
    pub fn is_exact(self) -> bool {
        self.ty.is_integer() || matches!(self.kind, Reduction::Min | Reduction::Max)
    }
}

impl Reduction {
    /// Its name for users, and in generated code.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sum => "sum",
            Self::Product => "product",
            Self::Min => "min",
            Self::Max => "max",
        }
    }

    /// The term that changes nothing, not even the sign of a zero.
    pub fn identity(self, ty: Type) -> Constant {
        let value = match self {
            Self::Sum => -0.0,
            Self::Product => 1.0,
            Self::Min => f64::INFINITY,
            Self::Max => f64::NEG_INFINITY,
        };
        Constant::from_float(ty, value)
    }

    /// Combines two values of one type.
    pub fn combine(self, a: Constant, b: Constant) -> Constant {
        let arithmetic = |op| {
            let op = Op::Binary(op, ValueId(0), ValueId(1));
            evaluate(&op, a.ty(), |operand| Some([a, b][operand.0]))
                .expect("both operands are known")
        };
        let order = || {
            if a.ty().is_float() {
                a.to_float().total_cmp(&b.to_float())
            } else {
                a.to_integer().cmp(&b.to_integer())
            }
        };
        match self {
            Self::Sum => arithmetic(Binary::Add),
            Self::Product => arithmetic(Binary::Multiply),
            _ if a.to_float().is_nan() => a,
            _ if b.to_float().is_nan() => b,
            _ if order().is_lt() == (self == Self::Min) => a,
            _ => b,
        }
    }

    /// Combines values as a balanced tree, in an order that follows from their number.
    pub fn fold(self, ty: Type, values: &[Constant]) -> Constant {
        match values {
            [] => self.identity(ty),
            [only] => *only,
            _ => {
                let (low, high) = values.split_at(values.len() / 2);
                self.combine(self.fold(ty, low), self.fold(ty, high))
            }
        }
    }

    /// How far apart two schedules may be on these terms. It is infinite if a partial result can
    /// leave the type's range, since whether one does depends on the order.
    pub(crate) fn tolerance(self, ty: Type, terms: &[Constant]) -> f64 {
        let (epsilon, least, most) = match ty {
            Type::Float32 => [f32::EPSILON, f32::MIN_POSITIVE, f32::MAX]
                .map(f64::from)
                .into(),
            Type::Float64 => (f64::EPSILON, f64::MIN_POSITIVE, f64::MAX),
            _ => return 0.0,
        };
        let sizes = || terms.iter().map(|term| term.to_float().abs());
        match self {
            _ if sizes().any(f64::is_nan) => 0.0,
            Self::Min | Self::Max => 0.0,
            Self::Sum => match sizes().sum::<f64>() {
                total if total < most => f64::from(SUM_DEPTH) * epsilon * total,
                _ => f64::INFINITY,
            },
            Self::Product => {
                let large: f64 = sizes().map(|size| size.max(1.0)).product();
                let small: f64 = sizes().map(|size| size.min(1.0)).product();
                if large < most && small > least {
                    terms.len() as f64 * epsilon * large * small
                } else {
                    f64::INFINITY
                }
            }
        }
    }
}

impl Body {
    /// Its reductions, in order. Those into one array are of one kind.
    pub fn reductions(&self) -> impl Iterator<Item = Reduce> {
        self.0
            .iter()
            .filter_map(|instruction| match instruction.op {
                Op::Reduce(kind, result, term) => Some(Reduce {
                    kind,
                    result,
                    term,
                    ty: instruction.ty,
                }),
                _ => None,
            })
    }

    /// Whether it has any.
    pub fn reduces(&self) -> bool {
        self.reductions().next().is_some()
    }
}

impl Placement<'_> {
    /// A result changes at a time that depends on the schedule, so nothing else may lie there.
    pub(crate) fn check_results(&self) -> Result<(), Race> {
        let arrays = &self.kernel().arrays;
        for Reduce { result, .. } in self.nest().body.reductions() {
            if self.cells() > 0 {
                self.check_one_field(result, result)?;
            }
            // The results of a batch may lie between other elements, as the parts of complex ones do.
            let overlaps = |other: ArrayId| {
                self.spans_overlap(result, other)
                    && (arrays[result.0].shape.is_empty() || self.share_bytes(result, other))
            };
            let mut others = (0..arrays.len()).map(ArrayId);
            if let Some(other) = others.find(|&other| other != result && overlaps(other)) {
                let [written, other] = [result, other].map(|array| arrays[array.0].name.clone());
                return Err(Race::Arrays { written, other });
            }
        }
        Ok(())
    }
}

//! What is known while one stencil is lowered. Each kind of expression adds its methods in its own file.

use std::collections::{HashMap, HashSet};

use super::planes::Planes;
use super::signature::Signature;
use super::typing::Inferred;
use super::{NodeId, Stencil, StencilError};
use crate::{Builder, Scalar, ScalarId, Type, ValueId};

pub(super) type Lowered = Result<ValueId, StencilError>;

/// How a node is to be computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Context {
    pub ty: Type,
    /// The result will be rounded or compared, where one ulp can change it by a whole step. So
    /// divisions stay divisions, also inside sums.
    pub exact: bool,
    /// Symbols without a declared type do not pass through the default float type.
    pub unrounded: bool,
}

impl Context {
    pub const UNROUNDED: Self = Self {
        unrounded: true,
        ..Self::exact(Type::Float64)
    };

    pub const fn exact(ty: Type) -> Self {
        Self {
            ty,
            exact: true,
            unrounded: false,
        }
    }
}

/// The current value of a symbol. Naming a value must not change how it is rounded or compared
/// later, so one without a declared type keeps the forms that are needed for that.
#[derive(Clone, Copy)]
pub(super) struct Binding {
    pub value: ValueId,
    pub inferred: Inferred,
    pub fraction: Option<Fraction>,
    pub signed: Option<Signed>,
    pub untyped_parameter: Option<ScalarId>,
    pub unrounded: Option<ValueId>,
}

impl Binding {
    pub fn new(value: ValueId, inferred: Inferred) -> Self {
        Self {
            value,
            inferred,
            fraction: None,
            signed: None,
            untyped_parameter: None,
            unrounded: None,
        }
    }
}

/// What is known about nodes during one statement; the next may see other values.
#[derive(Default)]
pub(super) struct Memo {
    pub inferred: HashMap<NodeId, Inferred>,
    pub values: HashMap<(NodeId, Context), ValueId>,
    pub fractions: HashMap<(NodeId, Type), Fraction>,
    pub residues: HashMap<(NodeId, i128, Type), ValueId>,
    pub signed: HashMap<NodeId, Signed>,
    pub choices: HashMap<(NodeId, Type), ValueId>,
    /// Logic with no truth value among its operands, which reads like arithmetic on bits.
    pub logic_on_numbers: HashSet<NodeId>,
}

pub(super) struct Lowering<'a> {
    pub stencil: &'a Stencil,
    pub signature: &'a Signature,
    pub builder: Builder,
    /// The coordinates that an index list gives the cell.
    pub listed: Vec<ValueId>,
    pub bindings: Vec<Option<Binding>>,
    /// Those of the signature, and then further readings of them.
    pub scalars: Vec<Scalar>,
    pub use_reciprocals: bool,
    /// For each reciprocal that cells share, whether it is in range.
    pub reciprocals: Vec<ValueId>,
    pub memo: Memo,
    pub planes: Planes,
    /// The name of what is being assigned, for errors.
    pub target: &'a str,
}

/// An integer numerator and denominator of one type.
#[derive(Clone, Copy)]
pub(super) struct Fraction {
    pub above: ValueId,
    pub below: ValueId,
    /// A bound on the numerator's magnitude before it wraps around.
    pub span: f64,
    /// A variable in the numerator has a factor that SymPy or a common denominator may have put there.
    pub is_scaled: bool,
}

/// The number `bits`, less 2⁶⁴ if it is `negative`.
#[derive(Clone, Copy)]
pub(super) struct Signed {
    pub bits: ValueId,
    pub negative: ValueId,
}

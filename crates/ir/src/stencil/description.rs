//! A stencil as data. The Python package writes it as JSON.

use serde::{Deserialize, Deserializer};

use crate::{Math, Part, Reduction, Span, Type};

/// An index into [`Stencil::nodes`].
pub type NodeId = usize;

/// Assignments that are carried out, in order, in every cell of a grid.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Stencil {
    /// The name in reports.
    pub name: String,
    /// The arrays.
    pub fields: Vec<Field>,
    /// Temporaries and scalar parameters. A symbol that is never assigned is a parameter.
    pub symbols: Vec<Symbol>,
    /// The expressions. A node refers only to earlier ones.
    pub nodes: Vec<Node>,
    /// The statements.
    pub assignments: Vec<Assignment>,
    /// The cells to visit.
    pub space: Space,
    /// The type of untyped fields and symbols. By default it is the widest float type that the
    /// stencil names, so that a `float32` stencil holds no doubles.
    pub default_dtype: Option<Type>,
    /// Whether an element may be assigned more than once.
    pub allow_double_writes: bool,
    /// Whether a field's neighbours may be read into another field while it is written.
    pub skip_independence_check: bool,
    /// Whether a clamp, a minimum or a maximum gives its limit for a NaN that the stencil has made from
    /// finite numbers, as pystencils' build does.
    pub limits_invalid_values: bool,
    /// For each counter of random numbers, the names of the parameters that it is computed from.
    pub counters: Vec<Vec<String>>,
    /// The symbols that stand for coordinates and lengths of a larger grid, and are treated like them.
    pub positions: Vec<usize>,
    /// The fields whose last axis holds the two [parts](Part) of the caller's complex numbers.
    pub complex_fields: Vec<usize>,
    /// The real and the imaginary part of each complex symbol. Both have its name.
    pub complex_symbols: Vec<[usize; 2]>,
    /// The ghost layers that fields of different [refinements](Sampling::refinement) all have.
    pub unrefined_layers: i64,
}

/// An array with spatial axes followed by component axes.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Field {
    /// Any text.
    pub name: String,
    /// The member that it stands for, if the array holds structs. All members have one name.
    #[serde(default)]
    pub member: Option<String>,
    /// How its shape relates to the cells.
    #[serde(default)]
    pub role: Role,
    /// What it covers of each spatial axis, if its role is [`Role::Region`].
    #[serde(default)]
    pub region: Vec<Span>,
    /// How each spatial axis lies on the grid, if its role is [`Role::Shaped`].
    #[serde(default)]
    pub axes: Vec<Sampling>,
    /// The type of its elements, or the default type.
    pub dtype: Option<Type>,
    /// 1, 2 or 3.
    pub spatial_dimensions: usize,
    /// The length of each axis, where it is fixed.
    pub shape: Vec<Option<i64>>,
    /// The strides in elements, if they are fixed.
    pub strides: Option<Vec<i64>>,
    /// The spatial axes, slowest first: the order of cells for a rule that depends on it.
    pub layout: Vec<usize>,
}

/// The elements of a field along one of its axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sampling {
    /// The axis of the grid that they lie along.
    pub along: usize,
    /// How many there are for each cell of the stencil's coarsest field.
    pub refinement: i64,
    /// Whether there is one more, as they lie on the faces.
    pub faces: bool,
}

impl Sampling {
    /// One for each cell.
    pub fn plain(along: usize) -> Self {
        Self {
            along,
            refinement: 1,
            faces: false,
        }
    }
}

/// How a field's shape relates to the cells.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// It has the shape of the grid.
    #[default]
    Grid,
    /// It has the shape of a part of the grid.
    Region,
    /// It lacks axes of the grid, lies on its faces or is finer.
    Shaped,
    /// It has an element for each entry of the index list.
    List,
    /// It has a shape of its own.
    Free,
}

/// A named value.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Symbol {
    /// Any text.
    pub name: String,
    /// Its type, if one was declared.
    pub dtype: Option<Type>,
}

/// An expression. Numbers are text in JSON, which has neither large integers nor infinities.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Node {
    /// A whole number.
    Integer(#[serde(deserialize_with = "from_text")] i128),
    /// A numerator and a positive denominator.
    Rational(
        #[serde(deserialize_with = "from_text")] i128,
        #[serde(deserialize_with = "from_text")] i128,
    ),
    /// A real number, which takes the precision of its surroundings.
    Float(#[serde(deserialize_with = "from_text")] f64),
    /// True or false.
    Boolean(bool),
    /// An index into [`Stencil::symbols`].
    Symbol(usize),
    /// The cell's index along a spatial axis.
    Coordinate(usize),
    /// The length of a field along an axis.
    Extent(usize, usize),
    /// An element of a field.
    Access(FieldAccess),
    /// Only as a target: the value is combined, over all cells, into this of [`Stencil::symbols`].
    Reduction(Reduction, usize),
    /// Only as a target: the value is combined into this access, along the axes that its field lacks.
    AxisReduction(Reduction, NodeId),
    /// An index, and the entries of the table that it picks from.
    Lookup(NodeId, Vec<NodeId>),
    /// An explicit conversion.
    Cast(NodeId, Type),
    /// A function of other nodes.
    Apply(Function, Vec<NodeId>),
}

/// An element of a field, relative to the cell.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FieldAccess {
    /// An index into [`Stencil::fields`].
    pub field: usize,
    /// For each spatial axis.
    pub offsets: Vec<NodeId>,
    /// For each component axis.
    pub components: Vec<NodeId>,
    /// The offsets count from the start of the array, and not from the cell.
    #[serde(default)]
    pub absolute: bool,
}

/// The functions of an expression. `Mod` has Python's sign rule; `IntDiv` and `IntRem` have C's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum Function {
    Add,
    Mul,
    Pow,
    Min,
    Max,
    Abs,
    Sign,
    Floor,
    Ceil,
    Mod,
    And,
    Or,
    Xor,
    Not,
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    /// A condition, the value if it holds and the value if not.
    Select,
    IntDiv,
    IntRem,
    BitAnd,
    BitOr,
    BitXor,
    ShiftLeft,
    ShiftRight,
    #[serde(untagged)]
    Math(Math),
}

/// `target = value`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Assignment {
    /// A symbol, a field access or a reduction.
    pub target: NodeId,
    /// Any expression.
    pub value: NodeId,
}

/// The cells that a stencil visits.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Space {
    /// All but as many layers as the largest offset, on both sides of every axis.
    #[default]
    Auto,
    /// All but so many layers at the low and the high end of each axis.
    GhostLayers(Vec<[i64; 2]>),
    /// A slice of each axis.
    Slices(Vec<Slice>),
    /// The entries of a list: for each axis, the field that holds their coordinates.
    List(Vec<usize>),
}

/// A part of one axis. Negative constants count from the end, as in Python.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Slice {
    /// Every `step`-th cell from `start` on, which ends before `stop`.
    Range {
        /// By default, the end of the axis from which the steps lead away.
        start: Option<NodeId>,
        /// By default, just beyond the other end.
        stop: Option<NodeId>,
        /// Negative for a sweep that runs backwards.
        step: i64,
    },
    /// One layer.
    Index(NodeId),
}

impl Stencil {
    /// The part of a complex symbol that `symbol` is.
    pub(super) fn part_of(&self, symbol: usize) -> Option<Part> {
        let mut parts = (self.complex_symbols.iter()).flat_map(|pair| pair.iter().zip(Part::BOTH));
        parts.find_map(|(&own, part)| (own == symbol).then_some(part))
    }
}

impl Field {
    /// How one of its spatial axes lies on the grid.
    pub(super) fn sampling(&self, axis: usize) -> Sampling {
        (self.axes.get(axis).copied()).unwrap_or(Sampling::plain(axis))
    }
}

impl Node {
    /// The nodes that it refers to.
    pub(super) fn children(&self) -> Vec<NodeId> {
        match self {
            Self::Access(access) => [&access.offsets[..], &access.components].concat(),
            Self::Lookup(index, entries) => [&[*index][..], entries].concat(),
            Self::Cast(operand, _) | Self::AxisReduction(_, operand) => vec![*operand],
            Self::Apply(_, operands) => operands.clone(),
            _ => Vec::new(),
        }
    }
}

impl Space {
    /// The nodes that it refers to.
    pub(super) fn nodes(&self) -> Vec<NodeId> {
        let Self::Slices(slices) = self else {
            return Vec::new();
        };
        let bounds = slices.iter().flat_map(|slice| match *slice {
            Slice::Range { start, stop, .. } => [start, stop],
            Slice::Index(index) => [Some(index), None],
        });
        bounds.flatten().collect()
    }
}

impl Function {
    /// Whether its operands must be integers.
    pub(super) fn needs_integers(self) -> bool {
        use Function::*;
        matches!(
            self,
            IntDiv | IntRem | BitAnd | BitOr | BitXor | ShiftLeft | ShiftRight
        )
    }

    /// Whether the low bits of its result depend on the signs of integer operands.
    pub(super) fn heeds_signs(self) -> bool {
        use Function::*;
        matches!(
            self,
            Min | Max | Abs | Sign | Floor | Ceil | Mod | IntDiv | IntRem
        )
    }

    /// Whether it gives a truth value.
    pub(super) fn is_logical(self) -> bool {
        use Function::*;
        matches!(self, And | Or | Xor | Not | Eq | Ne | Lt | Le | Gt | Ge)
    }

    pub(super) fn accepts(self, operands: usize) -> bool {
        use Function::*;
        match self {
            Add | Mul | Min | Max | And | Or | Xor | BitAnd | BitOr | BitXor => operands >= 1,
            Abs | Sign | Floor | Ceil | Not => operands == 1,
            Select => operands == 3,
            Math(math) => operands == math.arity(),
            _ => operands == 2,
        }
    }
}

fn from_text<'de, D: Deserializer<'de>, T>(deserializer: D) -> Result<T, D::Error>
where
    T: std::str::FromStr<Err: std::fmt::Display>,
{
    let text = String::deserialize(deserializer)?;
    text.parse().map_err(serde::de::Error::custom)
}

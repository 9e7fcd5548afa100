//! A kernel's structure: its arguments, and the loop nests that run over them.

use crate::{Affine, Body, Op, Part, Span, Type, Variable};

/// An index into [`Kernel::arrays`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ArrayId(pub usize);

/// An index into [`Kernel::scalars`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ScalarId(pub usize);

/// An index into [`Nest::loops`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LoopId(pub usize);

/// Loop nests that run one after the other over the same arguments.
#[derive(Clone, Debug, PartialEq)]
pub struct Kernel {
    /// Any text; it is for reports and never reaches generated code as it is.
    pub name: String,
    /// The array arguments.
    pub arrays: Vec<Array>,
    /// The scalar arguments.
    pub scalars: Vec<Scalar>,
    /// The work, in order.
    #[doc(hidden)]
    pub nests: Vec<Nest>,
}

/// An array argument.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    /// The keyword that passes it; any text.
    pub name: String,
    /// The member that it is, if the argument is an array of structs. All members have one name.
    pub member: Option<String>,
    /// The type of its elements.
    pub element: Type,
    /// Whether those are the [parts](Part) of the argument's complex numbers.
    pub is_complex: bool,
    /// What is required of each axis.
    pub shape: Vec<Extent>,
    /// The strides that it must have, in elements, apart from those of a batch.
    pub strides: Option<Vec<i64>>,
}

/// What a kernel requires of an array's length along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// Nothing.
    Any,
    /// Exactly this length.
    Fixed(i64),
    /// The length of that array along the same axis.
    Like(ArrayId),
    /// The length of this span of that array's same axis.
    Part(ArrayId, Span),
    /// The number of a [batch](crate::Batch)'s problems along this axis, which is alike in all arrays.
    Batch,
    /// A length that follows from that of any axis of another array.
    Scaled(Scaled),
}

/// So many `times` the length of an `axis` of an `array`, `plus` a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the type documents the fields")]
pub struct Scaled {
    pub array: ArrayId,
    pub axis: usize,
    pub times: i64,
    pub plus: i64,
}

impl Scaled {
    /// If the other array has this `length`.
    pub fn length(self, length: i64) -> i64 {
        self.times.saturating_mul(length).saturating_add(self.plus)
    }

    /// In words, for the other array's `name`.
    pub fn rule(self, name: &str) -> String {
        let other = format!("{name}.shape[{}]", self.axis);
        let multiple = match self.times {
            1 => other,
            times => format!("{times} * {other}"),
        };
        match self.plus {
            0 => multiple,
            plus @ 1.. => format!("{multiple} + {plus}"),
            minus => format!("{multiple} - {}", -minus),
        }
    }
}

/// A scalar argument.
#[derive(Clone, Debug, PartialEq)]
pub struct Scalar {
    /// The keyword that passes it; any text.
    pub name: String,
    /// The type that the caller's value is cast to.
    pub ty: Type,
    /// What it stands for. Scalars of one name come from one value of the caller's.
    pub meaning: Meaning,
}

/// What a scalar argument stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Meaning {
    /// The caller's value.
    #[default]
    Value,
    /// The caller's value, from which random numbers are drawn. It rises by one from step to step.
    Counter,
    /// The caller's value, which goes into such a counter, but is not known to count the steps.
    PartOfCounter,
    /// What the caller's value has beyond the nearest `float64`, if it is an integer.
    Excess,
    /// A part of the caller's value, which is complex.
    Part(Part),
    /// What this result of a reduction holds when the stage begins. The caller gives no value.
    Reduced(ArrayId),
}

/// Perfectly nested loops around straight-line code. One pass through the body is a *cell*.
#[derive(Clone, Debug, PartialEq)]
pub struct Nest {
    /// Outermost first. Where cells depend on each other, this order defines the result.
    pub loops: Vec<Loop>,
    /// What each cell does.
    pub body: Body,
}

/// `for (i = start; i < stop; i += step)` or, with a negative step,
/// `for (i = stop - 1; i >= start; i += step)`. The bounds use no counter.
#[derive(Clone, Debug, PartialEq)]
pub struct Loop {
    /// The counter is never below this.
    pub start: Affine,
    /// The counter stays below this.
    pub stop: Affine,
    /// Not zero.
    pub step: i64,
}

/// One element of an array, with a subscript for each axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    /// The array.
    pub array: ArrayId,
    /// Spatial axes and components alike.
    pub subscripts: Vec<Affine>,
}

impl Array {
    /// One of so many `axes` that may have any shape and strides.
    pub fn plain(name: &str, element: Type, axes: usize) -> Self {
        Self {
            name: name.into(),
            member: None,
            element,
            is_complex: false,
            shape: vec![Extent::Any; axes],
            strides: None,
        }
    }
}

impl Kernel {
    /// Whether any nest stores to `array`.
    pub fn writes(&self, array: ArrayId) -> bool {
        self.nests.iter().any(|nest| nest.body.writes(array))
    }

    /// Whether any nest can find in `array` what it held before.
    pub fn reads(&self, array: ArrayId) -> bool {
        let gathers = |op: &Op| matches!(op, Op::Gather(site) if site.array == array);
        self.nests.iter().any(|nest| {
            nest.body.inputs().any(|access| access.array == array)
                || nest
                    .body
                    .iter()
                    .any(|(_, instruction)| gathers(&instruction.op))
        })
    }

    /// The result of a reduction that `op` reads as a scalar.
    pub(crate) fn result_read_by(&self, op: &Op) -> Option<ArrayId> {
        let Op::Variable(Variable::Scalar(scalar)) = op else {
            return None;
        };
        match self.scalars[scalar.0].meaning {
            Meaning::Reduced(result) => Some(result),
            _ => None,
        }
    }

    /// The scalars that appear in a bound or a subscript, and so decide which cells are touched.
    pub fn index_scalars(&self) -> Vec<ScalarId> {
        let affines = self.nests.iter().flat_map(|nest| {
            let bounds = nest
                .loops
                .iter()
                .flat_map(|along| [&along.start, &along.stop]);
            bounds.chain(nest.body.accesses().flat_map(|access| &access.subscripts))
        });
        let mut scalars: Vec<_> = affines
            .flat_map(Affine::terms)
            .filter_map(|term| match term.0 {
                Variable::Scalar(scalar) => Some(scalar),
                _ => None,
            })
            .collect();
        scalars.sort_unstable();
        scalars.dedup();
        scalars
    }

    /// Whether it calls a maths library, whose last bits differ between devices.
    pub fn calls_maths_library(&self) -> bool {
        let mut instructions = self.nests.iter().flat_map(|nest| nest.body.iter());
        instructions.any(|(_, instruction)| matches!(instruction.op, Op::Call(..)))
    }
}

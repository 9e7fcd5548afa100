//! Many problems as one: a kernel with further leading axes, along which no cell reaches.
//!
//! Every array gets those axes, and so does each result of a reduction. An array that all problems share
//! has a stride of zero along them. A scalar that differs between problems becomes an array that has
//! only those axes. The operations of a cell stay as they are, and so do its bits.

use crate::{
    Access, Affine, Array, ArrayId, Body, Border, Builder, Extent, Kernel, Loop, LoopId, Meaning,
    Nest, Op, Part, Program, Scalar, ScalarId, Scaled, Type, ValueId, Variable,
};

/// How the arguments of many problems are passed at once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Batch {
    /// The number of leading axes that count the problems.
    pub axes: usize,
    /// The scalars that have a value for each problem. Their arrays follow the kernel's, in this order.
    pub scalars: Vec<ScalarArray>,
}

/// The array that is passed for the scalars of one name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ScalarArray {
    /// Theirs.
    pub name: String,
    /// The type of its elements, or of their parts.
    pub element: Type,
    /// Whether those are complex.
    pub is_complex: bool,
}

/// Where a batch has a scalar of one problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScalarSource {
    /// In this scalar, which all share.
    Shared(ScalarId),
    /// In the problem's element of this array, or in a part of that.
    Element(ArrayId, Option<Part>),
    /// Nowhere, as it is zero.
    Zero,
}

/// A kernel cannot run as such a batch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum BatchError {
    #[error("the kernel is a batch already; give that batch more axes")]
    Nested,
    #[error(
        "scalar '{0}' is part of a bound or an offset, so all problems must share it; pass one number"
    )]
    Index(String),
    #[error(
        "scalar '{0}' counts the steps, so all problems must share it; pass one number, and give random generators a seed for each problem"
    )]
    Counter(String),
    #[error(
        "scalar '{name}' is {expected}, so its values for each problem cannot be {found}; convert the array"
    )]
    Dtype {
        name: String,
        expected: &'static str,
        found: &'static str,
    },
}

impl Array {
    /// The number of its leading axes that count the problems of a batch.
    pub fn batch_axes(&self) -> usize {
        let extents = self.shape.iter();
        extents.take_while(|&&own| own == Extent::Batch).count()
    }

    /// Whether it has one element for each problem, as the result of a reduction has.
    pub fn is_single(&self) -> bool {
        self.shape.len() == self.batch_axes()
    }
}

impl Kernel {
    /// The number of axes that count the problems of a batch. They are those of its outermost loops.
    pub fn batch_axes(&self) -> usize {
        self.arrays
            .iter()
            .map(Array::batch_axes)
            .fold(0, usize::max)
    }
}

impl Batch {
    /// All problems at once, for the program of a `single` call, whose nests have the same borders.
    pub fn program(&self, single: &Program) -> Result<Program, BatchError> {
        let kernel = &single.kernel;
        if kernel.batch_axes() > 0 {
            return Err(BatchError::Nested);
        }
        self.check_scalars(kernel)?;
        let is_shared = |scalar: &&Scalar| self.array_of(scalar).is_none();
        let fields = kernel.arrays.iter().cloned();
        let arrays = fields.chain(self.scalars.iter().map(ScalarArray::declared));
        let with_axes = |mut array: Array| {
            let own = array.shape.iter().map(|&extent| self.extent(extent));
            array.shape = vec![Extent::Batch; self.axes]
                .into_iter()
                .chain(own)
                .collect();
            array
        };
        let program = Program::of(Kernel {
            name: kernel.name.clone(),
            arrays: arrays.map(with_axes).collect(),
            scalars: kernel.scalars.iter().filter(is_shared).cloned().collect(),
            nests: kernel
                .nests
                .iter()
                .map(|nest| self.nest(kernel, nest))
                .collect(),
        });
        let borders = single
            .nests()
            .next()
            .map_or(&[][..], |(_, borders)| borders);
        let outer = if borders.is_empty() { 0 } else { self.axes };
        Ok(program.with_borders(&[&vec![Border::Fixed; outer], borders].concat()))
    }

    /// Where it has a scalar of the `single` problem's kernel.
    pub fn source(&self, single: &Kernel, ScalarId(at): ScalarId) -> ScalarSource {
        let Some(number) = self.array_of(&single.scalars[at]) else {
            let before = single.scalars[..at].iter();
            let shared = before.filter(|other| self.array_of(other).is_none());
            return ScalarSource::Shared(ScalarId(shared.count()));
        };
        let array = ArrayId(single.arrays.len() + number);
        match (single.scalars[at].meaning, self.scalars[number].is_complex) {
            (Meaning::Part(part), true) => ScalarSource::Element(array, Some(part)),
            (Meaning::Part(Part::Imaginary) | Meaning::Excess, _) => ScalarSource::Zero,
            _ => ScalarSource::Element(array, None),
        }
    }

    /// What a variable of the `single` problem's kernel becomes, unless it differs between problems.
    pub(crate) fn variable(&self, single: &Kernel, variable: Variable) -> Option<Variable> {
        Some(match variable {
            Variable::Counter(LoopId(at)) => Variable::Counter(LoopId(self.axes + at)),
            Variable::Extent(array, axis) => Variable::Extent(array, self.axes + axis),
            Variable::Scalar(scalar) => match self.source(single, scalar) {
                ScalarSource::Shared(scalar) => Variable::Scalar(scalar),
                _ => return None,
            },
        })
    }

    /// What is required of an axis that has moved behind the batch's. All arrays' axes move alike.
    fn extent(&self, extent: Extent) -> Extent {
        match extent {
            Extent::Scaled(scaled) => Extent::Scaled(Scaled {
                axis: self.axes + scaled.axis,
                ..scaled
            }),
            Extent::Any | Extent::Fixed(_) | Extent::Like(_) | Extent::Part(..) | Extent::Batch => {
                extent
            }
        }
    }

    fn array_of(&self, scalar: &Scalar) -> Option<usize> {
        self.scalars.iter().position(|own| own.name == scalar.name)
    }

    fn check_scalars(&self, single: &Kernel) -> Result<(), BatchError> {
        let choosing = single.index_scalars();
        for (at, scalar) in single.scalars.iter().enumerate() {
            let Some(array) = self.array_of(scalar).map(|number| &self.scalars[number]) else {
                continue;
            };
            let name = scalar.name.clone();
            if choosing.contains(&ScalarId(at)) {
                return Err(BatchError::Index(name));
            } else if matches!(scalar.meaning, Meaning::Counter | Meaning::PartOfCounter) {
                return Err(BatchError::Counter(name));
            } else if !array.can_give(scalar) {
                let is_excess = scalar.meaning == Meaning::Excess;
                return Err(BatchError::Dtype {
                    name,
                    expected: if is_excess { Type::Float64 } else { scalar.ty }.name(),
                    found: array.declared().dtype(),
                });
            }
        }
        Ok(())
    }

    fn nest(&self, single: &Kernel, nest: &Nest) -> Nest {
        let all_problems = |axis| Loop {
            start: 0.into(),
            stop: Variable::Extent(ArrayId(0), axis).into(),
            step: 1,
        };
        let moved = |along: &Loop| {
            let mut along = along.clone();
            along.start = self.affine(single, &along.start);
            along.stop = self.affine(single, &along.stop);
            along
        };
        let loops = (0..self.axes).map(all_problems);
        Nest {
            loops: loops.chain(nest.loops.iter().map(moved)).collect(),
            body: self.body(single, &nest.body),
        }
    }

    fn body(&self, single: &Kernel, body: &Body) -> Body {
        let (mut builder, mut renamed) = (Builder::default(), Vec::<ValueId>::new());
        for (_, instruction) in body.iter() {
            let mut op = instruction.op.map_operands(|operand| renamed[operand.0]);
            match &mut op {
                Op::Variable(Variable::Scalar(scalar)) => {
                    renamed.push(self.scalar(&mut builder, single, *scalar));
                    continue;
                }
                Op::Variable(own) => *own = self.variable(single, *own).unwrap_or(*own),
                Op::Load(access) | Op::Store(access, _) => {
                    let inner = access.subscripts.iter().map(|own| self.affine(single, own));
                    access.subscripts = self.counters().map(Affine::from).chain(inner).collect();
                }
                Op::Gather(site) | Op::Scatter(site, _) => {
                    let value = |counter| builder.add(Op::Variable(counter), Type::Int64);
                    site.subscripts.splice(..0, self.counters().map(value));
                }
                _ => {}
            }
            renamed.push(builder.add(op, instruction.ty));
        }
        builder.finish()
    }

    /// The value of a scalar in a cell's problem. It is rounded as [`crate::Constant::as_argument`] is.
    fn scalar(&self, builder: &mut Builder, single: &Kernel, scalar: ScalarId) -> ValueId {
        let ty = single.scalars[scalar.0].ty;
        let (array, part) = match self.source(single, scalar) {
            ScalarSource::Shared(own) => {
                return builder.add(Op::Variable(Variable::Scalar(own)), ty);
            }
            ScalarSource::Zero => return builder.integer(ty, 0),
            ScalarSource::Element(array, part) => (array, part),
        };
        let part = part.map(|part| Affine::from(part as i64));
        let subscripts = self.counters().map(Affine::from).chain(part).collect();
        let element = self.scalars[array.0 - single.arrays.len()].element;
        let mut value = builder.add(Op::Load(Access { array, subscripts }), element);
        if ty.is_float() && !element.is_float() {
            value = builder.convert(value, Type::Float64);
        }
        builder.convert(value, ty)
    }

    fn counters(&self) -> impl Iterator<Item = Variable> + use<> {
        (0..self.axes).map(|at| Variable::Counter(LoopId(at)))
    }

    /// The scalars of bounds and subscripts are known to be shared.
    fn affine(&self, single: &Kernel, affine: &Affine) -> Affine {
        affine.renamed(|own| self.variable(single, own).unwrap_or(own))
    }
}

impl ScalarArray {
    /// That of one problem.
    fn declared(&self) -> Array {
        Array {
            name: self.name.clone(),
            member: None,
            element: self.element,
            is_complex: self.is_complex,
            shape: Vec::from_iter(self.is_complex.then_some(Extent::Fixed(2))),
            strides: None,
        }
    }

    /// Whether a call would take each of its values for a `scalar`, and lose nothing that it needs.
    fn can_give(&self, scalar: &Scalar) -> bool {
        let fits_integer = || {
            let (own, room) = (self.element.integer_range(), scalar.ty.integer_range());
            room.contains(own.start()) && room.contains(own.end())
        };
        match scalar.meaning {
            Meaning::Part(_) => true,
            _ if self.is_complex => false,
            Meaning::Excess => self.element.is_float() || self.element.size() < 8,
            _ => scalar.ty.is_float() || (!self.element.is_float() && fits_integer()),
        }
    }
}

//! A nest together with the arguments of one call.
//!
//! A placement exists only if every access of every cell stays inside its array. Everything that
//! runs a kernel starts from one, and relies on that.

use crate::{Access, Affine, ArrayId, Constant, Kernel, Layout, LoopId, Nest, Variable};

/// The values that one loop's counter takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    /// The first value.
    pub first: i64,
    /// The number of values.
    pub count: i64,
    /// The distance between values.
    pub step: i64,
}

impl Range {
    /// Every `step`-th value from `first` on that is below `stop`. The step is positive.
    pub(crate) fn up_to(first: i64, stop: i64, step: i64) -> Self {
        let count = ((stop - first).max(0) as u64).div_ceil(step as u64) as i64;
        Self { first, count, step }
    }

    /// Those of a [`crate::Loop`] with these bounds.
    pub(crate) fn of_loop(start: i64, stop: i64, step: i64) -> Self {
        Self {
            first: if step < 0 { stop - 1 } else { start },
            step,
            ..Self::up_to(start, stop, step.abs())
        }
    }

    /// The same values from the lowest to the highest.
    pub fn rising(self) -> Self {
        if self.step < 0 { self.reversed() } else { self }
    }

    /// Keeps a value that is beyond any array small enough for sums of bounds not to overflow.
    pub(crate) fn bound(value: i128) -> i64 {
        value.clamp(-1 << 61, 1 << 61) as i64
    }

    /// Those of its rising values that lie in `bounds`.
    pub(crate) fn within(self, bounds: &std::ops::Range<i64>) -> Self {
        let skipped = Self::up_to(self.first, bounds.start, self.step).count;
        let stop = bounds.end.min(self.last() + 1);
        Self::up_to(self.first + skipped * self.step, stop, self.step)
    }

    /// The last value of a range that is not empty.
    pub fn last(self) -> i64 {
        self.first + (self.count - 1) * self.step
    }

    /// The same values from last to first.
    pub fn reversed(self) -> Self {
        Self {
            first: self.last(),
            step: -self.step,
            ..self
        }
    }
}

/// Where an access lands: at `offset + Σ strides[l] * n[l]` bytes from its array's address, in the
/// `n[l]`-th pass of each loop `l`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// In the first cell.
    pub offset: i64,
    /// For each loop; zero for one that runs once.
    pub strides: Vec<i64>,
}

/// An access would leave its array.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the kernel would access '{array}' at index {index} on axis {axis}, but the array has shape \
     {shape:?}{}",
    remedy(region.as_deref())
)]
pub struct BoundsError {
    pub(crate) array: String,
    pub(crate) axis: usize,
    index: i128,
    shape: Vec<i64>,
    region: Option<Box<str>>,
}

fn remedy(region: Option<&str>) -> String {
    let inside = "keep the kernel inside it with ghost_layers or iteration_slice";
    match region {
        Some(region) => {
            format!(" and covers only the region {region}; widen the region, or {inside}")
        }
        None => format!("; pass a larger array, or {inside}"),
    }
}

/// A nest on given arrays, known to stay inside them.
#[derive(Clone, Debug)]
pub struct Placement<'a> {
    kernel: &'a Kernel,
    nest: &'a Nest,
    layouts: &'a [Layout],
    scalars: &'a [Constant],
    ranges: Vec<Range>,
}

impl<'a> Placement<'a> {
    /// Places `nest`. There must be a layout of the declared rank for each of the kernel's arrays,
    /// and a value for each of its scalars.
    pub fn new(
        kernel: &'a Kernel,
        nest: &'a Nest,
        layouts: &'a [Layout],
        scalars: &'a [Constant],
    ) -> Result<Self, BoundsError> {
        let mut placement = Self {
            kernel,
            nest,
            layouts,
            scalars,
            ranges: Vec::new(),
        };
        for along in &nest.loops {
            let bound = |affine| Range::bound(placement.evaluate(affine, |_| 0));
            let range = Range::of_loop(bound(&along.start), bound(&along.stop), along.step);
            placement.ranges.push(range);
        }
        if placement.cells() > 0 {
            let mut accesses = nest.body.accesses();
            accesses.try_for_each(|access| placement.check_bounds(access))?;
        }
        Ok(placement)
    }

    fn check_bounds(&self, access: &Access) -> Result<(), BoundsError> {
        let shape = &self.layout(access.array).shape;
        for (axis, subscript) in access.subscripts.iter().enumerate() {
            for index in self.extremes(subscript) {
                if !(0..shape[axis].into()).contains(&index) {
                    let array = &self.kernel.arrays[access.array.0];
                    return Err(BoundsError {
                        array: array.name.clone(),
                        region: array.region().map(Box::from),
                        axis,
                        index,
                        shape: shape.clone(),
                    });
                }
            }
        }
        Ok(())
    }

    /// The lowest and the highest value of `affine` over all cells.
    pub fn extremes(&self, affine: &Affine) -> [i128; 2] {
        [-1, 1].map(|direction| {
            self.evaluate(affine, |along| {
                let range = self.ranges[along.0];
                let slope =
                    affine.coefficient(Variable::Counter(along)).signum() * range.step.signum();
                if slope == direction {
                    range.last()
                } else {
                    range.first
                }
            })
        })
    }

    /// The value of `affine` for the given counters.
    pub fn evaluate(&self, affine: &Affine, counter: impl Fn(LoopId) -> i64) -> i128 {
        affine.evaluate(|variable| match variable {
            Variable::Counter(along) => counter(along).into(),
            Variable::Extent(array, axis) => self.layout(array).shape[axis].into(),
            Variable::Scalar(scalar) => self.scalars[scalar.0].to_integer(),
        })
    }

    /// Where `access` lands.
    pub fn address(&self, access: &Access) -> Address {
        let mut address = Address {
            offset: 0,
            strides: vec![0; self.ranges.len()],
        };
        // In bounds nothing overflows; the placement of an empty sweep is never dereferenced.
        for (subscript, &stride) in access
            .subscripts
            .iter()
            .zip(&self.layout(access.array).strides)
        {
            let index = self.evaluate(subscript, |along| self.ranges[along.0].first) as i64;
            address.offset = address.offset.wrapping_add(index.wrapping_mul(stride));
            for (at, range) in self
                .ranges
                .iter()
                .enumerate()
                .filter(|(_, range)| range.count > 1)
            {
                let slope = subscript.coefficient(Variable::Counter(LoopId(at)));
                let step = slope.wrapping_mul(range.step).wrapping_mul(stride);
                address.strides[at] = address.strides[at].wrapping_add(step);
            }
        }
        address
    }

    /// The number of cells.
    pub fn cells(&self) -> u64 {
        let counts = self.ranges.iter().map(|range| range.count as u64);
        counts.fold(1, u64::saturating_mul)
    }

    /// The same cells with one loop run backwards.
    pub fn reversed(mut self, along: LoopId) -> Self {
        self.ranges[along.0] = self.ranges[along.0].reversed();
        self
    }

    /// The cells in the first `passes` of one loop.
    pub(crate) fn shortened(&self, along: LoopId, passes: i64) -> Self {
        let mut shortened = self.clone();
        shortened.ranges[along.0].count = passes.min(self.ranges[along.0].count);
        shortened
    }

    /// The same cells with a body that touches no further elements, such as
    /// [`crate::Dependences::reordered`].
    pub fn with_nest<'b>(&self, nest: &'b Nest) -> Placement<'b>
    where
        'a: 'b,
    {
        Placement {
            nest,
            ..self.clone()
        }
    }

    /// The kernel that the nest belongs to.
    pub fn kernel(&self) -> &'a Kernel {
        self.kernel
    }

    /// The nest.
    pub fn nest(&self) -> &'a Nest {
        self.nest
    }

    /// Each loop's values.
    pub fn ranges(&self) -> &[Range] {
        &self.ranges
    }

    /// Where `array` lies.
    pub fn layout(&self, array: ArrayId) -> &'a Layout {
        &self.layouts[array.0]
    }

    /// The size of `array`'s elements in bytes.
    pub fn element_size(&self, array: ArrayId) -> usize {
        self.kernel.arrays[array.0].element.size()
    }

    /// The scalar arguments.
    pub fn scalars(&self) -> &'a [Constant] {
        self.scalars
    }

    /// Whether the spans of two arrays intersect. They need not share an element if so.
    pub fn spans_overlap(&self, a: ArrayId, b: ArrayId) -> bool {
        let [a, b] = [a, b].map(|array| self.layout(array).addresses(self.element_size(array)));
        a.start.max(b.start) < a.end.min(b.end)
    }
}

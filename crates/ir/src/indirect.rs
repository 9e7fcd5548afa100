//! Accesses whose subscripts depend on data, as those of an index list do.
//!
//! A placement cannot know where they land, so each subscript is checked while the nest runs. The
//! values that subscripts are computed from *steer* the cell. They never come from memory that the
//! nest writes, so a schedule may compute and check all of them before it stores anything.
//!
//! The index of a table needs no check if it cannot leave the table, whatever the data are. Such a
//! look-up is an operation like any other, and every schedule has it.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::sync::Arc;

use crate::lattice::{Term, can_reach};
use crate::{
    Access, Affine, Array, ArrayId, Binary, Body, Builder, Constant, Kernel, Loop, LoopId, Nest,
    Op, Placement, Race, ScalarId, Type, ValueId, Variable,
};

/// One element of an array, with an `int64` value for each axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    /// The array.
    pub array: ArrayId,
    /// Spatial axes and components alike.
    pub subscripts: Vec<ValueId>,
}

/// Finite constants of one type, at least one.
pub type Table = Arc<[Constant]>;

/// A subscript that must lie from zero up to a length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guard {
    /// The first instruction that relies on it.
    pub before: ValueId,
    /// The subscript.
    pub index: ValueId,
    /// What it must stay below.
    pub limit: Limit,
}

/// The length that a subscript must stay below.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Limit {
    /// That of an array along an axis.
    Axis(ArrayId, usize),
    /// That of a table.
    Table(usize),
}

/// A load or store of an array that is also accessed indirectly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Touch {
    /// The instruction.
    pub at: ValueId,
    /// Its array.
    pub array: ArrayId,
    /// Whether it writes.
    pub is_store: bool,
}

impl Op {
    /// The element that it gathers or scatters to.
    pub fn site(&self) -> Option<&Site> {
        match self {
            Self::Gather(site) | Self::Scatter(site, _) => Some(site),
            _ => None,
        }
    }

    /// The array that it loads from or stores to, directly or not.
    pub fn array(&self) -> Option<ArrayId> {
        (self.access().map(|access| access.array)).or(self.site().map(|site| site.array))
    }

    /// The values that choose its element or its entry of a table.
    fn subscripts(&self) -> Vec<(ValueId, Limit)> {
        match self {
            Self::Lookup(table, index) => vec![(*index, Limit::Table(table.len()))],
            Self::Gather(site) | Self::Scatter(site, _) => (site.subscripts.iter().zip(0..))
                .map(|(&index, axis)| (index, Limit::Axis(site.array, axis)))
                .collect(),
            _ => Vec::new(),
        }
    }

    pub(crate) fn is_indirect(&self) -> bool {
        matches!(self, Self::Gather(_) | Self::Scatter(..) | Self::Lookup(..))
    }
}

impl Body {
    /// Whether any subscript depends on data, and has to be checked.
    pub fn is_indirect(&self) -> bool {
        !self.guards().is_empty() || self.has_sites()
    }

    /// Whether it gathers or scatters, as a list does.
    pub fn has_sites(&self) -> bool {
        self.iter()
            .any(|(_, instruction)| instruction.op.site().is_some())
    }

    /// The distinct checks that a cell needs, in order.
    pub fn guards(&self) -> Vec<Guard> {
        let mut known = HashSet::new();
        let all = self.iter().flat_map(|(before, instruction)| {
            let guard = move |(index, limit)| Guard {
                before,
                index,
                limit,
            };
            instruction.op.subscripts().into_iter().map(guard)
        });
        let intervals = LazyCell::new(|| self.intervals());
        let can_fail = |guard: &Guard| match guard.limit {
            Limit::Axis(..) => true,
            Limit::Table(length) => {
                let index = intervals[guard.index.0];
                index.low < 0 || index.high >= length as i128
            }
        };
        let distinct = all.filter(|guard| known.insert((guard.index, guard.limit)));
        distinct.filter(can_fail).collect()
    }

    /// For each value, whether a checked subscript is computed from it.
    pub fn steering(&self) -> Vec<bool> {
        self.behind(self.guards().iter().map(|guard| guard.index))
    }

    /// The scalars that checked subscripts are computed from.
    pub fn steering_scalars(&self) -> impl Iterator<Item = ScalarId> {
        let marked = self.iter().zip(self.steering());
        marked.filter_map(|((_, instruction), steers)| match instruction.op {
            Op::Variable(Variable::Scalar(scalar)) if steers => Some(scalar),
            _ => None,
        })
    }

    /// The arrays that subscripts are computed from.
    pub fn steering_arrays(&self) -> Vec<ArrayId> {
        let steering = self
            .iter()
            .zip(self.steering())
            .filter(|&(_, steers)| steers);
        let mut arrays =
            Vec::from_iter(steering.filter_map(|((_, instruction), _)| instruction.op.array()));
        arrays.sort_unstable();
        arrays.dedup();
        arrays
    }

    /// Whether the same cells meet in every step, although these arrays and scalars change: what those move,
    /// they move alike for all cells.
    pub fn meets_alike(
        &self,
        changes: impl Fn(ArrayId) -> bool,
        varies: impl Fn(ScalarId) -> bool,
    ) -> bool {
        self.guards().iter().all(|guard| {
            let behind = self.iter().zip(self.behind([guard.index]));
            let mut sources =
                behind.filter_map(|((_, own), is_behind)| is_behind.then_some(&own.op));
            !self[guard.index].varies
                || !sources.any(|op| match op {
                    Op::Variable(Variable::Scalar(scalar)) => varies(*scalar),
                    Op::Load(access)
                        if access.subscripts.iter().any(Affine::has_other_variables) =>
                    {
                        true
                    }
                    op => op.array().is_some_and(&changes),
                })
        })
    }

    /// Every access of the arrays that are accessed indirectly, in order.
    pub fn touches(&self) -> Vec<Touch> {
        let sites = self
            .iter()
            .filter_map(|(_, instruction)| instruction.op.site());
        let indirect: HashSet<_> = sites.map(|site| site.array).collect();
        let touches = self.iter().filter_map(|(at, instruction)| {
            Some(Touch {
                at,
                array: instruction
                    .op
                    .array()
                    .filter(|array| indirect.contains(array))?,
                is_store: matches!(instruction.op, Op::Store(..) | Op::Scatter(..)),
            })
        });
        touches.collect()
    }
}

impl Builder {
    /// Its value, with these `counters` in place of the first loops' own.
    pub(crate) fn affine(
        &mut self,
        kernel: &Kernel,
        affine: &Affine,
        counters: &[ValueId],
    ) -> ValueId {
        let mut sum = self.integer(Type::Int64, affine.constant().into());
        for &(variable, factor) in affine.terms() {
            let own = match variable {
                Variable::Counter(LoopId(at)) if at < counters.len() => counters[at],
                Variable::Scalar(at) => self.add(Op::Variable(variable), kernel.scalars[at.0].ty),
                _ => self.add(Op::Variable(variable), Type::Int64),
            };
            let own = self.convert(own, Type::Int64);
            let factor = self.integer(Type::Int64, factor.into());
            let term = self.binary(Binary::Multiply, own, factor);
            sum = self.binary(Binary::Add, sum, term);
        }
        sum
    }

    /// Adds `op` as the cell with these `counters` has it.
    pub(crate) fn add_in_cell(
        &mut self,
        kernel: &Kernel,
        op: Op,
        ty: Type,
        counters: &[ValueId],
    ) -> ValueId {
        let mut site = |access: &Access| {
            let subscripts = access.subscripts.iter();
            let subscripts =
                Vec::from_iter(subscripts.map(|own| self.affine(kernel, own, counters)));
            Site {
                array: access.array,
                subscripts,
            }
        };
        let op = match op {
            Op::Variable(Variable::Counter(LoopId(at))) => return counters[at],
            Op::Load(access) if !access.subscripts.is_empty() => Op::Gather(site(&access)),
            Op::Store(access, value) => Op::Scatter(site(&access), value),
            op => op,
        };
        self.add(op, ty)
    }
}

impl Kernel {
    /// A kernel of one nest, for the cells whose counters are the rows of a further array of `int64`.
    pub fn with_listed_cells(&self) -> Self {
        let (mut kernel, list) = (self.clone(), ArrayId(self.arrays.len()));
        kernel
            .arrays
            .push(Array::plain("listed cells", Type::Int64, 2));
        for nest in &mut kernel.nests {
            let (mut builder, mut renamed) = (Builder::default(), Vec::<ValueId>::new());
            let counters = Vec::from_iter((0..nest.loops.len() as i64).map(|along| {
                let subscripts = vec![Variable::Counter(LoopId(0)).into(), along.into()];
                builder.add(
                    Op::Load(Access {
                        array: list,
                        subscripts,
                    }),
                    Type::Int64,
                )
            }));
            for (_, instruction) in nest.body.iter() {
                let op = instruction.op.map_operands(|operand| renamed[operand.0]);
                renamed.push(builder.add_in_cell(self, op, instruction.ty, &counters));
            }
            let (start, stop) = (Affine::default(), Variable::Extent(list, 0).into());
            (nest.loops, nest.body) = (
                vec![Loop {
                    start,
                    stop,
                    step: 1,
                }],
                builder.finish(),
            );
        }
        kernel
    }
}

impl Nest {
    /// With the index of each table clamped into it, unless it gathers or scatters. That nest is not
    /// indirect, and does the same wherever no guard fails.
    pub fn with_clamped_lookups(&self) -> Option<Self> {
        if self.body.has_sites() {
            return None;
        }
        let (mut builder, mut renamed) = (Builder::default(), Vec::<ValueId>::new());
        for (_, instruction) in self.body.iter() {
            let mut op = instruction.op.map_operands(|operand| renamed[operand.0]);
            if let Op::Lookup(table, index) = &mut op {
                let ty = builder.get(*index).ty;
                let [first, last] =
                    [0, table.len() - 1].map(|end| builder.integer(ty, end as i128));
                let not_negative = builder.maximum(first, *index);
                *index = builder.minimum(last, not_negative);
            }
            renamed.push(builder.add(op, instruction.ty));
        }
        Some(Self {
            loops: self.loops.clone(),
            body: builder.finish(),
        })
    }
}

impl Placement<'_> {
    /// Makes sure that cells can meet through indirect accesses only within one array, at equal
    /// addresses, and that nothing which steers them changes.
    pub(crate) fn check_indirect_arrays(&self) -> Result<(), Race> {
        let body = &self.nest().body;
        let mut touched = Vec::from_iter(body.touches().iter().map(|touch| touch.array));
        touched.dedup();
        let steering = body.steering_arrays();
        let arrays = || (0..self.kernel().arrays.len()).map(ArrayId);
        for written in arrays().filter(|&array| body.writes(array)) {
            if touched.contains(&written) {
                self.check_one_field(written, written)?;
            }
            for other in arrays().filter(|&array| array != written) {
                let matters = touched.contains(&written)
                    || touched.contains(&other)
                    || steering.contains(&other);
                if matters && self.share_bytes(written, other) {
                    self.check_one_field(written, other)?;
                }
            }
        }
        Ok(())
    }

    /// The members of one array of structs overlap in their spans, and yet share nothing.
    pub(crate) fn share_bytes(&self, a: ArrayId, b: ArrayId) -> bool {
        let terms = [(a, 1), (b, -1)].into_iter().flat_map(|(array, sign)| {
            let layout = self.layout(array);
            (layout.strides.iter().zip(&layout.shape)).map(move |(&stride, &length)| Term {
                stride: sign * i128::from(stride),
                low: 0,
                high: i128::from(length) - 1,
            })
        });
        let distance = i128::from(self.layout(b).address) - i128::from(self.layout(a).address);
        let [size_a, size_b] = [a, b].map(|array| self.element_size(array) as i128);
        let window = distance - size_a + 1..=distance + size_b - 1;
        self.spans_overlap(a, b) && can_reach(&Vec::from_iter(terms), window)
    }
}

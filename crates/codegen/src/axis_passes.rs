//! A reduction along axes, as passes that each combine *chunks* of neighbouring terms along one loop.
//!
//! A chunk's length is a power of two, so it is a branch of the tree that the IR defines, and any
//! length gives the same bits. Its total goes into *partials*, which the next pass takes as its terms.
//! The last pass has one chunk for each element, and combines that into the result.

use std::cmp::Reverse;

use kernroof_ir::{
    Access, Address, Array, ArrayId, BoundsError, Builder, Extent, Kernel, Layout, Loop, LoopId,
    Nest, Op, Placement, Reduce, Variable,
};

use crate::expression::Printer;
use crate::names;
use crate::reduce::combine;
use crate::sweep::{Sweep, divide_up};
use crate::writer::linear;

/// Where partials are taken to lie while code is generated, which is far from any array.
const NOWHERE: u64 = 1 << 62;

/// The code of all passes, which take the kernel's arrays, then the partials, and then its scalars.
pub struct AxisPasses<Code> {
    /// In order.
    pub passes: Vec<Code>,
    /// With addresses that are offsets into scratch memory.
    pub partials: Vec<Layout>,
    /// The size of that.
    pub scratch_bytes: u64,
}

/// One pass, before its chunk is chosen.
#[derive(Clone, Copy)]
pub(crate) struct Terms<'a> {
    /// Its loops are in the order of memory, and none is reversed.
    pub sweep: &'a Sweep<'a>,
    pub along: LoopId,
}

/// One pass. The reductions of its sweep name the arrays that it writes.
pub(crate) struct AxisPass<'a> {
    pub terms: Terms<'a>,
    pub chunk: i64,
    /// By reduction: where a total goes. The stride of the reduced loop is from chunk to chunk.
    targets: &'a [Address],
    is_last: bool,
}

/// The passes so far.
struct Planner<'a> {
    placement: &'a Placement<'a>,
    /// With the partials.
    kernel: Kernel,
    layouts: Vec<Layout>,
    /// The first address beyond the partials.
    end: u64,
    planned: Vec<PlannedPass>,
}

struct PlannedPass {
    nest: Nest,
    along: LoopId,
    chunk: i64,
    targets: Vec<Address>,
}

impl Terms<'_> {
    /// The passes of a loop.
    pub fn count(&self, along: LoopId) -> i64 {
        self.sweep.placement.ranges()[along.0].count
    }

    /// The shortest chunk that holds all terms along the loop.
    pub fn whole_chunk(&self) -> i64 {
        (self.count(self.along) as u64).next_power_of_two() as i64
    }
}

impl<Code> AxisPasses<Code> {
    /// For a placement with cells whose nest reduces along axes.
    pub(crate) fn new(
        placement: &Placement,
        choose_chunk: impl Fn(&Terms) -> i64,
        generate: impl Fn(&AxisPass) -> Code,
    ) -> Result<Self, BoundsError> {
        let arrays = 0..placement.kernel().arrays.len();
        let mut planner = Planner {
            placement,
            kernel: placement.kernel().clone(),
            layouts: Vec::from_iter(
                arrays
                    .clone()
                    .map(|at| placement.layout(ArrayId(at)).clone()),
            ),
            end: NOWHERE,
            planned: Vec::new(),
        };
        let mut next = Some(placement.nest().terms());
        while let Some(nest) = next {
            next = planner.add_pass(&nest, &choose_chunk)?;
        }
        let generate = |(at, own): (usize, &PlannedPass)| {
            let (sweep, along) = (&planner.sweep(&own.nest)?, own.along);
            Ok(generate(&AxisPass {
                terms: Terms { sweep, along },
                chunk: own.chunk,
                targets: &own.targets,
                is_last: at + 1 == planner.planned.len(),
            }))
        };
        let passes = planner.planned.iter().enumerate().map(generate);
        let passes = passes.collect::<Result<_, _>>()?;
        let mut partials = planner.layouts.split_off(arrays.end);
        partials.iter_mut().for_each(|own| own.address -= NOWHERE);
        Ok(Self {
            passes,
            partials,
            scratch_bytes: planner.end - NOWHERE,
        })
    }
}

impl Planner<'_> {
    fn sweep<'a>(&'a self, nest: &'a Nest) -> Result<Sweep<'a>, BoundsError> {
        Placement::new(&self.kernel, nest, &self.layouts, self.placement.scalars())
            .map(in_memory_order)
    }

    /// Plans the pass over the terms of `nest`, and gives the nest of the next pass if one is needed.
    fn add_pass(
        &mut self,
        nest: &Nest,
        choose_chunk: impl Fn(&Terms) -> i64,
    ) -> Result<Option<Nest>, BoundsError> {
        let (sweep, whole) = (&self.sweep(nest)?, self.placement.nest());
        let mut counts = Vec::from_iter(sweep.placement.ranges().iter().map(|own| own.count));
        let (order, reduced) = (sweep.order.clone(), whole.reduced_loops());
        let next_loop = |counts: &[i64]| reduced.iter().copied().rfind(|own| counts[own.0] > 1);
        let along = next_loop(&counts).unwrap_or(reduced[0]);
        let chunk = choose_chunk(&Terms { sweep, along });
        counts[along.0] = divide_up(counts[along.0], chunk);

        let (reductions, is_last) = (nest.body.reductions(), next_loop(&counts).is_none());
        let target = |(reduce, result): (Reduce, &Access)| {
            if is_last {
                (result.array, self.placement.address(result))
            } else {
                self.add_partials(reduce, &counts, &order)
            }
        };
        let (arrays, targets): (Vec<_>, _) = reductions
            .zip(whole.body.axis_results())
            .map(target)
            .unzip();
        self.planned.push(PlannedPass {
            nest: nest.reducing_into(&arrays),
            along,
            chunk,
            targets,
        });
        Ok((!is_last).then(|| over_partials(nest, &arrays, &counts)))
    }

    /// A dense array with an axis for each loop, which lie in this `order`.
    fn add_partials(
        &mut self,
        reduce: Reduce,
        counts: &[i64],
        order: &[LoopId],
    ) -> (ArrayId, Address) {
        let (size, order) = (
            reduce.ty.size(),
            Vec::from_iter(order.iter().map(|own| own.0)),
        );
        let layout = Layout::dense(self.end, counts, size, &order);
        let (offset, strides) = (0, layout.strides.clone());
        self.end = layout.addresses(size).end.next_multiple_of(256);
        self.layouts.push(layout);
        self.kernel.arrays.push(Array {
            name: "partials".into(),
            member: None,
            element: reduce.ty,
            is_complex: false,
            shape: vec![Extent::Any; counts.len()],
            strides: None,
        });
        (ArrayId(self.layouts.len() - 1), Address { offset, strides })
    }
}

fn in_memory_order(placement: Placement) -> Sweep {
    let loads = placement.nest().body.loads();
    let strides = loads.map(|load| placement.address(load).strides);
    let widest = strides.min_by_key(|own| own.iter().filter(|&&stride| stride == 0).count());
    let mut sweep = Sweep::in_order(placement);
    if let Some(strides) = widest {
        // A loop that moves nothing goes outside.
        (sweep.order).sort_by_key(|own| Reverse(strides[own.0].unsigned_abs().wrapping_sub(1)));
    }
    sweep
}

/// The reductions of `nest` again, with the elements of these `arrays` as their terms.
fn over_partials(nest: &Nest, arrays: &[ArrayId], counts: &[i64]) -> Nest {
    let mut builder = Builder::default();
    for (reduce, &array) in nest.body.reductions().zip(arrays) {
        let counters = (0..counts.len()).map(|at| Variable::Counter(LoopId(at)).into());
        let subscripts = counters.collect();
        let term = builder.add(Op::Load(Access { array, subscripts }), reduce.ty);
        builder.add(Op::Reduce(reduce.kind, reduce.result, term), reduce.ty);
    }
    let along = |&count: &i64| Loop {
        start: 0.into(),
        stop: count.into(),
        step: 1,
    };
    Nest {
        loops: counts.iter().map(along).collect(),
        body: builder.finish(),
    }
}

impl AxisPass<'_> {
    /// For each loop in their order: its passes, or its chunks if it is the reduced one.
    pub fn counts(&self) -> Vec<i64> {
        let count = |&own: &LoopId| {
            let chunk = if own == self.terms.along {
                self.chunk
            } else {
                1
            };
            divide_up(self.terms.count(own), chunk)
        };
        self.terms.sweep.order.iter().map(count).collect()
    }

    /// The names and values of the words that [`Self::target`] needs.
    pub fn words(&self) -> Vec<(String, i64)> {
        let mut words = Vec::new();
        for (at, Address { offset, strides }) in self.targets.iter().enumerate() {
            words.push((format!("target{at}"), *offset));
            let strides = strides.iter().enumerate();
            words.extend(strides.map(|(along, &stride)| (format!("target{at}_{along}"), stride)));
        }
        words
    }

    /// The address for the total of a reduction, in a scope that has the number of each pass or chunk.
    pub fn target(&self, printer: Printer, at: usize, reduce: Reduce) -> String {
        let start = [
            names::array(printer.kernel, reduce.result),
            format!("target{at}"),
        ];
        let moves = (0..printer.sweep.order.len()).map(|own| format!("n{own} * target{at}_{own}"));
        linear(start.into_iter().chain(moves).map(|term| (term, 1)), 0)
    }

    /// What an element that holds `old` gets for a `total`.
    pub fn new_value(&self, reduce: Reduce, old: &str, total: &str) -> String {
        if self.is_last {
            format!("{}({old}, {total})", combine(reduce))
        } else {
            total.to_owned()
        }
    }
}

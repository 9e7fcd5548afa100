//! A small copy of a call, on which the interpreter is quick and the same schedule still applies.
//!
//! Loops keep their first value and lose passes at the end; arrays shrink to what is left. Strides
//! keep their order and sign, and like addresses they keep their value modulo [`ALIGNMENT`].

use kernroof_codegen::Sweep;
use kernroof_ir::{Affine, ArrayId, Kernel, Layout, Loop, Nest, Placement, Variable};

use crate::executable::ALIGNMENT;
use crate::{ArgumentError, Arguments};

/// For the three innermost loops, innermost first: enough for whole tiles and a ragged one.
const PASSES: [i64; 3] = [269, 11, 19];

pub(crate) struct Miniature {
    /// One nest, with constant bounds.
    pub kernel: Kernel,
    /// With addresses that are offsets into memory of [`Self::bytes`] bytes.
    pub layouts: Vec<Layout>,
    pub bytes: u64,
}

impl Miniature {
    pub fn of(sweep: &Sweep, nest: &Nest, arguments: &Arguments) -> Result<Self, ArgumentError> {
        let original = sweep.placement();
        let mut loops = nest.loops.clone();
        for (depth, along) in sweep.order().iter().rev().enumerate() {
            let range = original.ranges()[along.0];
            let (start, step) = (range.first.min(range.last()), range.step.abs());
            // A long body leaves less time for long rows.
            let most = if depth == 0 && nest.body.len() > 100 {
                77
            } else {
                *PASSES.get(depth).unwrap_or(&2)
            };
            let stop = start + (range.count.min(most) - 1) * step + 1;
            loops[along.0] = Loop {
                start: start.into(),
                stop: stop.into(),
                step: nest.loops[along.0].step,
            };
        }
        let nests = vec![Nest {
            loops,
            body: nest.body.clone(),
        }];
        let kernel = Kernel {
            nests,
            ..original.kernel().clone()
        };
        let placement = Placement::new(
            &kernel,
            &kernel.nests[0],
            &arguments.layouts,
            &arguments.scalars,
        )?;

        let (mut layouts, mut bytes) = (Vec::<Layout>::new(), 0u64);
        for (at, layout) in arguments.layouts.iter().enumerate() {
            let size = placement.element_size(ArrayId(at));
            let is_twin = |other: usize| {
                arguments.layouts[other] == *layout
                    && placement.element_size(ArrayId(other)) == size
            };
            if let Some(twin) = (0..at).find(|&other| is_twin(other)) {
                layouts.push(layouts[twin].clone());
                continue;
            }
            let mut shape = vec![1; layout.shape.len()];
            for access in nest
                .body
                .accesses()
                .filter(|access| is_twin(access.array.0))
            {
                for (axis, subscript) in access.subscripts.iter().enumerate() {
                    // One more layer, where there is one, shows a stray write.
                    let needed = placement.extremes(subscript)[1] as i64 + 2;
                    let shrinks = !uses_length(nest, axis)
                        && (subscript.terms().iter())
                            .all(|(variable, _)| !matches!(variable, Variable::Extent(..)));
                    let extent = if shrinks {
                        needed.min(layout.shape[axis])
                    } else {
                        layout.shape[axis]
                    };
                    shape[axis] = shape[axis].max(extent);
                }
            }
            let mut small = Layout {
                address: 0,
                strides: packed_strides(layout, &shape, size),
                shape,
            };
            let span = small.span(size);
            small.address = congruent(
                bytes.saturating_add(span.start.unsigned_abs()),
                layout.address,
            );
            bytes = small.address.saturating_add(span.end as u64);
            layouts.push(small);
        }
        Ok(Self {
            kernel,
            layouts,
            bytes,
        })
    }
}

/// Whether a subscript depends on an array's length along `axis`, as those of a region at its end do.
fn uses_length(nest: &Nest, axis: usize) -> bool {
    let subscripts = nest.body.accesses().flat_map(|access| &access.subscripts);
    (subscripts.flat_map(Affine::terms))
        .any(|&(variable, _)| matches!(variable, Variable::Extent(_, own) if own == axis))
}

fn packed_strides(layout: &Layout, shape: &[i64], element_size: usize) -> Vec<i64> {
    let mut axes: Vec<_> = (0..shape.len())
        .filter(|&axis| layout.strides[axis] != 0)
        .collect();
    axes.sort_by_key(|&axis| layout.strides[axis].unsigned_abs());
    let (mut strides, mut filled) = (vec![0; shape.len()], element_size as u64);
    for axis in axes {
        let original = layout.strides[axis];
        let stride = congruent(filled, original.unsigned_abs());
        strides[axis] = stride as i64 * original.signum();
        filled = filled.saturating_add(stride.saturating_mul(shape[axis] as u64 - 1));
    }
    strides
}

/// The least number from `least` on that is aligned as `like` is.
fn congruent(least: u64, like: u64) -> u64 {
    least.saturating_add(like.wrapping_sub(least) % ALIGNMENT)
}

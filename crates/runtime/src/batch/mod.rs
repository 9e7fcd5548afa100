//! Many problems in one call.
//!
//! A [`Batch`] is a kernel with further loops, and runs by the schedules of any other. But the order of a
//! sum follows from all the cells of a sweep, so problems that reduce have a plan of their own, in `reducing`.

mod in_turn;
mod reducing;

use std::sync::Arc;

use kernroof_ir::{Array, Batch, Kernel, Layout, Program};

pub(crate) use self::in_turn::Single;
pub(crate) use self::reducing::Reducing;
use crate::{ArgumentError, Arguments, Executable, Part};

impl Part {
    /// The kernel of many problems, each of which gets the bits of a call of its own. An array that
    /// lacks the batch's axes is shared.
    pub fn batched(self, batch: &Batch) -> Result<Self, ArgumentError> {
        let make = || self.new_batch(batch);
        let batched = self.executable.batched.get_or_make(batch.clone(), make)?;
        Ok(Self {
            names: self.names,
            ..batched
        })
    }

    /// Its program, with cells that find out themselves whether they need true quotients.
    fn for_any_divisor(&self) -> Program {
        let mut program = self.executable.program().clone();
        if let Some((test, exact)) = &self.true_quotients {
            program.kernel = test.in_each_cell(&program.kernel, exact.kernel()).into();
        }
        program
    }

    fn new_batch(&self, batch: &Batch) -> Result<Self, ArgumentError> {
        let (single, options) = (self.executable.program(), self.executable.options);
        let of = |single: &Program| {
            batch
                .program(single)
                .map(|all| Executable::of(all, options))
        };
        let (mut executable, mut true_quotients) = (of(single)?, None);
        if single.nests().any(|(nest, _)| nest.body.reduces()) {
            executable.single = Some(Single::new(self, batch)?.into());
        } else if let Some((test, exact)) = &self.true_quotients {
            if let Some(test) = test.of_batch(batch, &single.kernel) {
                true_quotients = Some((test, of(exact.program())?.into()));
            } else {
                executable = of(&self.for_any_divisor())?;
            }
        }
        Ok(Self {
            executable: Arc::new(executable),
            true_quotients,
            names: Default::default(),
        })
    }
}

impl Executable {
    /// Checks that the arrays have the same problems, and gives those that are shared the batch's axes.
    pub(crate) fn share_among_problems(&self, layouts: &mut [Layout]) -> Result<(), ArgumentError> {
        let (kernel, axes) = (self.kernel(), self.batch_axes);
        let has_axes = |array: &Array, layout: &Layout| {
            array.batch_axes() > 0 && layout.shape.len() == array.shape.len()
        };
        let mut arrays = kernel.arrays.iter().zip(&*layouts);
        let first = arrays.find(|(array, layout)| has_axes(array, layout));
        let first = first.map(|(array, layout)| (&array.name, layout.shape[..axes].to_vec()));
        for ((array, layout), &written) in kernel.arrays.iter().zip(layouts).zip(self.written()) {
            let field = || array.name.clone();
            let is_shared =
                array.batch_axes() > 0 && layout.shape.len() + axes == array.shape.len();
            if is_shared && written {
                return Err(ArgumentError::SharedOutput { field: field() });
            }
            let Some((other, problems)) = &first else {
                continue;
            };
            if is_shared {
                layout.shape.splice(..0, problems.iter().copied());
                layout.strides.splice(..0, vec![0; axes]);
            } else if has_axes(array, layout) && layout.shape[..axes] != problems[..] {
                return Err(ArgumentError::UnequalBatches {
                    field: field(),
                    other: other.to_string(),
                    expected: problems.clone(),
                    found: layout.shape[..axes].to_vec(),
                });
            }
        }
        Ok(())
    }
}

impl Arguments {
    /// Those of a batch of this `kernel` with its several axes as one, if all arrays lie so. More schedules
    /// suit fewer loops.
    pub fn with_one_batch_axis(&self, kernel: &Kernel) -> Option<Self> {
        let (axes, mut flat) = (kernel.batch_axes(), self.clone());
        (axes > 1 && self.check_layouts(kernel).is_ok()).then_some(())?;
        for Layout { shape, strides, .. } in &mut flat.layouts {
            let (mut problems, mut stride) = (1, 0);
            for axis in (0..axes).rev().filter(|&axis| shape[axis] != 1) {
                if problems == 1 {
                    stride = strides[axis];
                }
                (stride.checked_mul(problems) == Some(strides[axis])).then_some(())?;
                problems = shape[axis].checked_mul(problems)?;
            }
            shape.splice(..axes, [problems]);
            strides.splice(..axes, [stride]);
        }
        Some(flat)
    }
}

//! The problems of a batch, each as a call of its own.

use std::sync::{Arc, Mutex, PoisonError};

use kernroof_ir::{ArrayId, Batch, BatchError, Constant, Layout, Program, ScalarId, ScalarSource};

use crate::stage::StageCall;
use crate::{Arguments, Error, Executable, Part, Place, cpu, threads};

/// Fewer cells are not worth another thread.
const THREAD_CELLS: i64 = 1 << 14;

/// The kernel of one problem.
pub(crate) struct Single {
    part: Part,
    axes: usize,
    /// By its scalars.
    sources: Vec<ScalarSource>,
    /// The same with the batch's arguments, whose cells load the scalars that differ between problems.
    pub loading: Program,
}

impl Single {
    pub fn new(part: &Part, batch: &Batch) -> Result<Self, BatchError> {
        // The original keeps its batches, and would never be freed if one of them kept it.
        let copy = |own: &Executable| Arc::new(Executable::of(own.program().clone(), own.options));
        let (kernel, quotients) = (part.executable.kernel(), part.true_quotients.as_ref());
        let source = |at| batch.source(kernel, ScalarId(at));
        let without_axes = Batch {
            axes: 0,
            ..batch.clone()
        };
        Ok(Self {
            loading: without_axes.program(&part.for_any_divisor())?,
            part: Part {
                executable: copy(&part.executable),
                true_quotients: quotients.map(|(test, exact)| (test.clone(), copy(exact))),
                names: Default::default(),
            },
            axes: batch.axes,
            sources: (0..kernel.scalars.len()).map(source).collect(),
        })
    }

    /// The number of problems.
    pub fn count(&self, all: &Arguments) -> i64 {
        all.layouts[0].shape[..self.axes].iter().product()
    }

    /// A call like those of all problems. A scalar that differs between them is one.
    pub fn typical(&self, all: &Arguments) -> (&Executable, Arguments) {
        self.call(all, 0, |_, _| Constant::from(1.0_f64))
    }

    /// Whether a call waits for the values of scalars.
    pub fn reads_scalars(&self) -> bool {
        (self.sources.iter()).any(|source| matches!(source, ScalarSource::Element(..)))
    }

    /// Those that share the problems, if each problem has `own` threads.
    pub fn threads(&self, all: &Arguments, own: usize) -> usize {
        if own > 1 || all.place != Place::Host {
            return 1;
        }
        let cells = (all.layouts.iter()).map(|layout| layout.shape.iter().product::<i64>());
        let shares = (cells.fold(0, i64::max) / THREAD_CELLS).min(self.count(all));
        cpu::team(shares as usize, self.part.executable.options.threads)
    }

    /// # Safety
    /// As for [`Executable::run_plan`].
    pub unsafe fn run_in_turn(&self, call: StageCall) -> Result<(), Error> {
        let all = call.arguments;
        // SAFETY: the caller's promise.
        let values = unsafe { self.scalar_arrays(call) }?;
        let value = |ArrayId(at): ArrayId, offset: i64| {
            let element = call.kernel.arrays[at].element;
            let first = all.layouts[at].span(element.size()).start;
            Constant::read(element, &values[at][(offset - first) as usize..])
        };
        let (mut calls, mut own_threads) = (Vec::new(), 1);
        for problem in 0..self.count(all) {
            let (executable, own) = self.call(all, problem, value);
            let plan = executable.plan(&own)?;
            if call.kernel.nests.iter().any(|nest| nest.body.is_indirect()) {
                // SAFETY: the caller's promise.
                unsafe { executable.check_indices(&own) }?;
            }
            own_threads = own_threads.max(plan.threads());
            calls.push((executable, plan, own));
        }
        let (shares, failure) = (self.threads(all, own_threads), Mutex::new(Ok(())));
        threads::run(shares, &|share| {
            let [first, end] = [share, share + 1].map(|share| calls.len() * share / shares);
            // SAFETY: the caller's promise, and no problem touches what another writes.
            let outcome = (calls[first..end].iter())
                .try_for_each(|(executable, plan, own)| unsafe { executable.run_plan(plan, own) });
            if outcome.is_err() {
                *failure.lock().unwrap_or_else(PoisonError::into_inner) = outcome;
            }
        });
        failure.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    /// That of the `problem` of this number. `value` reads an array of scalars at an offset in bytes.
    fn call(
        &self,
        all: &Arguments,
        problem: i64,
        value: impl Fn(ArrayId, i64) -> Constant,
    ) -> (&Executable, Arguments) {
        let kernel = self.part.executable.kernel();
        let own = |layout: &Layout| Layout {
            address: (layout.address).wrapping_add_signed(self.offset(layout, problem)),
            shape: layout.shape[self.axes..].to_vec(),
            strides: layout.strides[self.axes..].to_vec(),
        };
        let scalars = self.sources.iter().zip(&kernel.scalars);
        let scalars = scalars.map(|(source, scalar)| match *source {
            ScalarSource::Shared(own) => all.scalars[own.0],
            ScalarSource::Zero => Constant::from_integer(scalar.ty, 0),
            ScalarSource::Element(array, part) => {
                let layout = &all.layouts[array.0];
                let within = part.map_or(0, |part| part as i64 * layout.strides[self.axes]);
                let value = value(array, self.offset(layout, problem) + within);
                if scalar.ty.is_float() {
                    value.as_argument(scalar.ty)
                } else {
                    value.convert(scalar.ty)
                }
            }
        });
        let arguments = Arguments {
            layouts: all.layouts[..kernel.arrays.len()].iter().map(own).collect(),
            scalars: scalars.collect(),
            place: all.place,
        };
        (self.part.executable_for(&arguments), arguments)
    }

    /// The bytes from an array's address to that of its part for the `problem` of this number.
    fn offset(&self, layout: &Layout, mut problem: i64) -> i64 {
        let mut offset = 0;
        for axis in (0..self.axes).rev() {
            let length = layout.shape[axis].max(1);
            offset += problem % length * layout.strides[axis];
            problem /= length;
        }
        offset
    }

    /// By array, the bytes that it spans if it holds scalars, once the work that is queued has finished.
    ///
    /// # Safety
    /// The arrays can be read.
    unsafe fn scalar_arrays(&self, call: StageCall) -> Result<Vec<Vec<u8>>, Error> {
        let mut values = vec![Vec::new(); self.part.executable.kernel().arrays.len()];
        for array in (values.len()..call.kernel.arrays.len()).map(ArrayId) {
            let span = call.arguments.addresses(call.kernel, array);
            let mut bytes = vec![0; (span.end - span.start) as usize];
            // SAFETY: the caller's promise.
            unsafe { call.arguments.place.read(span.start, &mut bytes) }?;
            values.push(bytes);
        }
        Ok(values)
    }
}

//! The kernels of a `Program`, linked. Python has chosen their names, and brings every array.

use std::collections::HashMap;
use std::sync::Arc;

use kernroof_ir::stencil::Space;
use kernroof_ir::{ArrayId, Meaning, Rotation, ScalarId, Series};
use kernroof_runtime::{self as runtime, Lender, RunSettings};
use pyo3::exceptions::{PyKeyboardInterrupt, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::batch::batch_of;
use crate::call::Call;
use crate::compiled::{Compiled, invalid};
use crate::errors::from_runtime;
use crate::iterate::{Iteration, Progress, read_budget};
use crate::kernel::Kernel;
use crate::keywords::Keywords;
use crate::observer::current_observer;
use crate::options::{read_borders, read_swap};
use crate::scalars;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Linked>()
}

/// Kernels that run in order in each step.
#[pyclass(module = "kernroof._native", frozen)]
pub struct Linked {
    pub linked: Arc<runtime::Linked>,
    pub derivations: runtime::Derivations,
    pub whole: Compiled,
    swap: Rotation,
    temporaries: Vec<ArrayId>,
}

/// The program's `Stage`.
#[derive(FromPyObject)]
struct Stage<'py> {
    kernel: Bound<'py, Kernel>,
    /// Its own.
    borders: Option<Bound<'py, PyAny>>,
    names: HashMap<String, String>,
    /// Its kernel has the axes of the batch already.
    covers_batch: bool,
}

/// That of the library which these arguments' arrays come from.
#[derive(Debug)]
struct Pool(Py<PyDict>);

impl Lender for Pool {
    fn lend(&self, bytes: u64) -> Option<(u64, Box<dyn Send>)> {
        Python::attach(|py| {
            let module = py.import("kernroof.stencils._beside");
            let lent = module.and_then(|module| module.call_method1("borrow", (&self.0, bytes)));
            match lent.and_then(|lent| lent.extract::<Option<(u64, Py<PyAny>)>>()) {
                Ok(lent) => lent.map(|(address, owner)| (address, Box::new(owner) as _)),
                Err(error) => {
                    if error.is_instance_of::<PyKeyboardInterrupt>(py) {
                        // SAFETY: it only notes the signal again, for the run to find.
                        unsafe { pyo3::ffi::PyErr_SetInterrupt() };
                    }
                    None
                }
            }
        })
    }
}

/// By name, the values of each step of a run.
pub type Values<'py> = HashMap<String, Vec<Bound<'py, PyAny>>>;

#[pymethods]
impl Linked {
    /// `borders` are for the sweeps that have none of their own. In a batch, the `values` tell which
    /// scalars differ between problems.
    #[new]
    #[pyo3(signature = (stages, swap, borders, temporaries, batch_axes=0, values=None))]
    fn new(
        py: Python<'_>,
        stages: Vec<Stage<'_>>,
        swap: Option<&Bound<'_, PyAny>>,
        borders: Option<&Bound<'_, PyAny>>,
        temporaries: Vec<String>,
        batch_axes: usize,
        values: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Self> {
        let (common, mut parts) = (borders.map(read_borders).transpose()?, Vec::new());
        for stage in stages {
            let kernel = stage.kernel.get();
            let own = stage.borders.as_ref().map(read_borders).transpose()?;
            let common = common
                .as_deref()
                .filter(|_| !matches!(kernel.stencil.space, Space::List(_)));
            let mut part = kernel.part(own.as_deref().or(common), stage.names.clone());
            if batch_axes > 0 && !stage.covers_batch {
                let batch = batch_of(kernel, batch_axes, |own| {
                    let name = stage.names.get(own).map_or(own, String::as_str);
                    values.map_or(Ok(None), |values| values.get_item(name))
                })?;
                part = part.and_then(|part| part.batched(&batch));
            }
            parts.push(part.map_err(|error| from_runtime(py, error))?);
        }
        let linked = runtime::Linked::new(&name_of(&parts), parts);
        let linked = Arc::new(linked.map_err(invalid)?);
        let (cycles, _) = swap.map(read_swap).transpose()?.unwrap_or_default();
        let swap = (linked.whole().swap(&cycles)).map_err(|error| from_runtime(py, error))?;
        let temporary = |name: &String| {
            let arrays = &linked.whole().kernel().arrays;
            let is_plain = |&at: &usize| {
                (arrays[at].member.is_none() || arrays[at].is_complex)
                    && swap.arrays().all(|turning| turning != at)
            };
            // A complex result has an array for each part.
            let named = (0..arrays.len()).filter(|&at| arrays[at].name == *name);
            let written = named.filter(|&at| linked.whole().written()[at]);
            let found = Vec::from_iter(written.filter(is_plain).map(ArrayId));
            (!found.is_empty()).then_some(found).ok_or_else(|| {
                PyValueError::new_err(format!(
                    "temporaries names '{name}', but a temporary is a field or result that a stage writes, is not swapped, and holds no structs"
                ))
            })
        };
        Ok(Self {
            temporaries: temporaries
                .iter()
                .map(temporary)
                .collect::<PyResult<Vec<_>>>()?
                .concat(),
            whole: Compiled::of_linked(py, linked.whole())?,
            derivations: runtime::Derivations::of(linked.clone()),
            linked,
            swap,
        })
    }

    /// The scalars that rise by one in each step.
    #[getter]
    fn counters(&self) -> Vec<&str> {
        let scalars = self.linked.whole().kernel().scalars.iter();
        let counters = scalars.filter(|scalar| scalar.meaning == Meaning::Counter);
        counters.map(|scalar| scalar.name.as_str()).collect()
    }

    /// By the name of each result: its dtype, and the term that changes nothing.
    #[getter]
    fn results(&self, py: Python<'_>) -> PyResult<HashMap<&str, (&'static str, Py<PyAny>)>> {
        let kernel = self.linked.whole().kernel();
        let reductions = kernel.nests.iter().flat_map(|nest| nest.body.reductions());
        let results = reductions.map(|reduce| {
            let identity = scalars::number(py, reduce.kind.identity(reduce.ty))?;
            let result = &kernel.arrays[reduce.result.0];
            Ok((result.name.as_str(), (result.dtype(), identity)))
        });
        results.collect()
    }

    /// The names that take turns.
    #[getter]
    fn cycles(&self) -> Vec<Vec<&str>> {
        self.swap.names(self.linked.whole().kernel())
    }

    /// The pairs of names to swap, one after the other, to leave the arrays where `steps` steps do.
    fn swaps(&self, steps: u64) -> Vec<[&str; 2]> {
        let name = |array: ArrayId| self.linked.whole().kernel().arrays[array.0].name.as_str();
        self.swap.swaps(steps).map(|pair| pair.map(name)).collect()
    }

    /// Raises what `run` would raise before its first step.
    fn check(&self, steps: u64, arguments: &Bound<'_, PyDict>, series: Values<'_>) -> PyResult<()> {
        let (iteration, steps) = (self.iteration(arguments)?, self.steps(steps, &series)?);
        // SAFETY: the call keeps the arrays alive.
        (iteration.call).detached(|_, arguments| unsafe { self.linked.check(arguments, &steps) })
    }

    /// Measures the ways to take that run, and remembers the fastest.
    fn tune<'py>(
        &self,
        steps: u64,
        arguments: &Bound<'py, PyDict>,
        series: Values<'_>,
        budget: &Bound<'_, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (iteration, steps) = (self.iteration(arguments)?, self.steps(steps, &series)?);
        let budget = read_budget(budget)?;
        iteration.tuned(|_, arguments, interrupted| {
            // SAFETY: the call keeps the arrays alive.
            unsafe {
                (self.linked).with_arranged(arguments, &steps, |run| run.tune(budget, interrupted))
            }?
        })
    }

    /// The code that such a run takes.
    fn source(
        &self,
        steps: u64,
        arguments: &Bound<'_, PyDict>,
        series: Values<'_>,
    ) -> PyResult<String> {
        let (iteration, steps) = (self.iteration(arguments)?, self.steps(steps, &series)?);
        // SAFETY: the call keeps the arrays alive.
        (iteration.call).detached(|_, arguments| unsafe {
            self.linked
                .with_arranged(arguments, &steps, |run| run.source())
        }?)
    }

    /// Adds the steps that it takes to `tally.steps`, where no exception can lose them. If it `waits`,
    /// a GPU has finished them.
    fn run(
        slf: &Bound<'_, Self>,
        steps: u64,
        arguments: &Bound<'_, PyDict>,
        series: Values<'_>,
        progress: Option<Bound<'_, PyAny>>,
        waits: bool,
        tally: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let this = slf.get();
        let (iteration, mut steps) = (this.iteration(arguments)?, this.steps(steps, &series)?);
        steps.lender = Some(Arc::new(Pool(arguments.clone().unbind())));
        let progress = Progress::read(progress, steps.count)?;
        let before: u64 = tally.getattr("steps")?.extract()?;
        let (taken, failure) =
            iteration.drive(steps.count, &progress, waits, |_, arguments, observe| {
                // SAFETY: as in a call, and the arrays that take turns are writable.
                unsafe { this.linked.iterate(arguments, &steps, observe) }
            })?;
        tally.setattr("steps", before + taken)?;
        if let Some(observer) = current_observer(slf.py()).filter(|_| taken > 0) {
            observer.call_method1("ran", (slf, taken, arguments, series))?;
        }
        failure.map_or(Ok(()), Err)
    }
}

impl Linked {
    pub fn iteration<'py>(&self, arguments: &Bound<'py, PyDict>) -> PyResult<Iteration<'_, 'py>> {
        let call = Call::of(arguments.py(), &self.whole, Keywords::fixed(arguments))?;
        Iteration::new(call, self.swap.clone())
    }

    pub fn steps(&self, count: u64, values: &Values<'_>) -> PyResult<RunSettings> {
        let mut series = Vec::new();
        for (at, scalar) in self.linked.whole().kernel().scalars.iter().enumerate() {
            if let Some(values) = values.get(&scalar.name) {
                let values = values.iter().map(|value| scalars::read(scalar, value));
                series.push(Series {
                    scalar: ScalarId(at),
                    values: values.collect::<PyResult<_>>()?,
                });
            }
        }
        Ok(RunSettings {
            count,
            swap: self.swap.clone(),
            series,
            temporaries: self.temporaries.clone(),
            lender: None,
        })
    }
}

/// The names of their kernels, by which `kernroof analyze -k` finds the program.
fn name_of(parts: &[runtime::Part]) -> String {
    let mut names = Vec::new();
    for name in parts.iter().map(|part| &*part.executable.kernel().name) {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    names.join(" + ")
}

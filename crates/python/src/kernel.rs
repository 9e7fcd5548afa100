//! The callable kernel classes.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use kernroof_ir::stencil::{Reciprocals, Stencil};
use kernroof_runtime::{Arguments, Executable, Options, Target, threads};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{PyTraverseError, PyVisit};

use crate::call::{Call, Keyword, Keywords};
use crate::errors::{KernelConstraintsError, from_runtime};
use crate::repeat::Repeat;
use crate::{iterate, slips};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Kernel>()?;
    module.add_class::<BoundKernel>()?;
    module.add_function(wrap_pyfunction!(observe_calls, module)?)
}

/// A kernel that is called with arrays and scalars as keywords. It runs where the arrays are.
#[pyclass(module = "kernroof._native", frozen, subclass, weakref)]
pub struct Kernel {
    pub(crate) executable: Arc<Executable>,
    /// When that may run, if not always, and the kernel that runs otherwise.
    true_quotients: Option<(Reciprocals, Arc<Executable>)>,
    /// The names of the arrays, and then of the scalars.
    pub(crate) keywords: Vec<Keyword>,
    /// The number of distinct ones: the members of a struct share theirs.
    pub(crate) parameters: usize,
    /// No parameter of its own is named `stream`.
    pub(crate) takes_stream: bool,
}

impl Kernel {
    /// The kernel that divides in each cell, if a shared reciprocal of these arguments is out of range.
    pub(crate) fn with_true_quotients_for(&self, arguments: &Arguments) -> Option<Arc<Executable>> {
        let (reciprocals, executable) = self.true_quotients.as_ref()?;
        (!reciprocals.suit(&arguments.layouts, &arguments.scalars)).then(|| executable.clone())
    }

    pub(crate) fn has_parameter(&self, name: &str) -> bool {
        let kernel = self.executable.kernel();
        kernel.arrays.iter().any(|it| it.name == name)
            || kernel.scalars.iter().any(|it| it.name == name)
    }

    pub(crate) fn parameter_names(&self) -> Vec<String> {
        let mut names = Vec::from_iter(self.signature().into_iter().map(|parameter| parameter.0));
        names.dedup();
        names
    }
}

#[pymethods]
impl Kernel {
    #[new]
    #[pyo3(signature = (description, target=None, threads=None, trusts_lists=false))]
    fn new(
        py: Python<'_>,
        description: &str,
        target: Option<&str>,
        threads: Option<i64>,
        trusts_lists: bool,
    ) -> PyResult<Self> {
        let refuse =
            |error: &dyn std::fmt::Display| KernelConstraintsError::new_err(error.to_string());
        let stencil: Stencil = serde_json::from_str(description).map_err(|error| refuse(&error))?;
        let (kernel, reciprocals) = stencil
            .lower_with_reciprocals()
            .map_err(|error| refuse(&error))?;
        let options = Options {
            target: target.map(parse_target).transpose()?,
            threads: threads.map(thread_count).transpose()?,
            trusts_lists,
        };
        let mut true_quotients = None;
        if let Some(reciprocals) = reciprocals {
            let kernel = stencil.lower().map_err(|error| refuse(&error))?;
            true_quotients = Some((reciprocals, Arc::new(Executable::new(kernel, options))));
        }
        let arrays = kernel.arrays.iter().map(|it| it.name.as_str());
        let scalars = kernel.scalars.iter().map(|it| it.name.as_str());
        let names: Vec<_> = arrays.chain(scalars).collect();
        Ok(Self {
            keywords: Keyword::of_all(py, &names)?,
            parameters: HashSet::<_>::from_iter(&names).len(),
            takes_stream: !names.contains(&"stream"),
            executable: Arc::new(Executable::new(kernel, options)),
            true_quotients,
        })
    }

    #[pyo3(signature = (*args, **kwargs))]
    fn __call__(
        slf: &Bound<'_, Self>,
        args: &Bound<'_, PyTuple>,
        kwargs: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<()> {
        call(
            slf,
            args,
            Keywords {
                given: kwargs,
                fixed: None,
            },
        )
    }

    /// The kernel with some arguments fixed. A call may add the others, and override these.
    #[pyo3(signature = (**fixed))]
    fn bind(slf: &Bound<'_, Self>, fixed: Option<&Bound<'_, PyDict>>) -> PyResult<BoundKernel> {
        BoundKernel::new(
            slf,
            Keywords {
                given: fixed,
                fixed: None,
            },
        )
    }

    /// Takes `steps` steps, with the arrays of `swap` taking turns, and returns the one that holds the last.
    #[pyo3(signature = (*args, **kwargs), text_signature = "($self, steps, /, **arguments)")]
    fn iterate<'py>(
        slf: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        iterate::iterate(
            slf,
            args,
            Keywords {
                given: kwargs,
                fixed: None,
            },
        )
    }

    /// Measures schedules of steps, or without `swap` of a call, for `budget` seconds, and remembers the fastest.
    #[pyo3(signature = (**arguments))]
    fn tune<'py>(
        slf: &Bound<'py, Self>,
        arguments: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        iterate::tune(
            slf,
            Keywords {
                given: arguments,
                fixed: None,
            },
        )
    }

    /// The code for "cpu" or "gpu": what these arguments would run, or else the generic code.
    #[pyo3(signature = (target, /, **arguments))]
    fn source(
        slf: &Bound<'_, Self>,
        target: &str,
        arguments: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<String> {
        let (executable, target) = (&slf.get().executable, parse_target(target)?);
        let source = match arguments.filter(|it| !it.is_empty()) {
            None => executable.generic_source(target),
            given => executable.source(
                target,
                Call::of(slf, Keywords { given, fixed: None })?.arguments(),
            ),
        };
        source.map_err(|error| from_runtime(slf.py(), error))
    }

    /// The name in reports.
    #[getter]
    fn name(&self) -> &str {
        &self.executable.kernel().name
    }

    /// Each parameter's name and dtype, and whether it is an array. A struct has an entry for each member.
    #[getter(_signature)]
    fn signature(&self) -> Vec<(String, &'static str, bool)> {
        let kernel = self.executable.kernel();
        let arrays = kernel
            .arrays
            .iter()
            .map(|it| (it.name.clone(), it.element.name(), true));
        let mut names = HashSet::new();
        arrays
            .chain(
                kernel
                    .scalars
                    .iter()
                    .filter(|scalar| names.insert(&scalar.name))
                    .map(|it| (it.name.clone(), it.ty.name(), false)),
            )
            .collect()
    }

    /// Checks a run of `steps` steps that is taken in parts, each field having an array of its own, and
    /// gives the parameters that count up.
    #[pyo3(signature = (steps, swaps, /))]
    fn _check_steps(&self, py: Python<'_>, steps: u64, swaps: bool) -> PyResult<Vec<&str>> {
        let (executable, raise) = (&self.executable, |error| from_runtime(py, error));
        if !swaps {
            executable.check_in_place(steps).map_err(raise)?;
        }
        let name = |at: usize| executable.kernel().scalars[at].name.as_str();
        Ok(executable
            .counters(steps)
            .map_err(raise)?
            .into_iter()
            .map(name)
            .collect())
    }

    /// What one cell does, by kind of operation.
    #[getter]
    fn operation_count(&self) -> std::collections::BTreeMap<String, u64> {
        let mut totals = std::collections::BTreeMap::new();
        for nest in &self.executable.kernel().nests {
            let counts = serde_json::json!(nest.body.operation_counts());
            for (kind, count) in counts.as_object().into_iter().flatten() {
                *totals.entry(kind.clone()).or_default() += count.as_u64().unwrap_or(0);
            }
        }
        totals
    }

    fn __repr__(&self) -> String {
        format!(
            "<kernel {}({})>",
            self.name(),
            self.parameter_names().join(", ")
        )
    }
}

/// A kernel with some arguments fixed. It keeps them alive, and checks them in every call.
#[pyclass(module = "kernroof._native", frozen, weakref)]
pub struct BoundKernel {
    /// The kernel that was bound.
    #[pyo3(get)]
    pub(crate) kernel: Py<Kernel>,
    pub(crate) fixed: Py<PyDict>,
    /// Empty while a thread is using it.
    repeat: Mutex<Option<Box<Repeat>>>,
}

impl BoundKernel {
    fn new<'py>(kernel: &Bound<'py, Kernel>, keywords: Keywords<'_, 'py>) -> PyResult<Self> {
        slips::refuse(kernel.get(), keywords)?;
        Ok(Self {
            kernel: kernel.clone().unbind(),
            fixed: keywords.merged(kernel)?.unbind(),
            repeat: Mutex::default(),
        })
    }

    /// Runs it with its fixed arguments alone.
    fn run(&self, py: Python<'_>) -> PyResult<()> {
        let (kernel, fixed) = (self.kernel.bind(py), self.fixed.bind(py));
        let slot = || self.repeat.lock().unwrap_or_else(PoisonError::into_inner);
        let mut repeat = slot().take();
        if !repeat
            .as_mut()
            .map_or(Ok(false), |it| it.run(kernel.get(), fixed))?
        {
            let call = Call::of(kernel, Keywords::fixed(fixed))?;
            call.run()?;
            repeat = Repeat::of(&call, kernel.get(), fixed)?.map(Box::new);
        }
        *slot() = repeat;
        Ok(())
    }
}

#[pymethods]
impl BoundKernel {
    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<()> {
        let py = args.py();
        if args.is_empty() && kwargs.is_none() && !OBSERVED.load(Ordering::Relaxed) {
            return self.run(py);
        }
        call(
            self.kernel.bind(py),
            args,
            Keywords {
                given: kwargs,
                fixed: Some(self.fixed.bind(py)),
            },
        )
    }

    /// Takes `steps` steps, with the arrays of `swap` taking turns, and returns the one that holds the last.
    #[pyo3(signature = (*args, **kwargs), text_signature = "($self, steps, /, **arguments)")]
    fn iterate<'py>(
        slf: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, own) = (slf.py(), slf.get());
        iterate::iterate(
            own.kernel.bind(py),
            args,
            Keywords {
                given: kwargs,
                fixed: Some(own.fixed.bind(py)),
            },
        )
    }

    /// Measures schedules of steps, or without `swap` of a call, for `budget` seconds, and remembers the fastest.
    #[pyo3(signature = (**arguments))]
    fn tune<'py>(
        slf: &Bound<'py, Self>,
        arguments: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, own) = (slf.py(), slf.get());
        iterate::tune(
            own.kernel.bind(py),
            Keywords {
                given: arguments,
                fixed: Some(own.fixed.bind(py)),
            },
        )
    }

    /// A copy of the fixed arguments.
    #[getter]
    fn _fixed<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.fixed.bind(py).copy()
    }

    /// The kernel with further arguments fixed.
    #[pyo3(signature = (**fixed))]
    fn bind<'py>(&self, py: Python<'py>, fixed: Option<&Bound<'py, PyDict>>) -> PyResult<Self> {
        Self::new(
            self.kernel.bind(py),
            Keywords {
                given: fixed,
                fixed: Some(self.fixed.bind(py)),
            },
        )
    }

    fn __repr__(&self) -> String {
        self.kernel.get().__repr__().replacen('<', "<bound ", 1)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.kernel)?;
        visit.call(&self.fixed)
    }
}

fn call<'py>(
    kernel: &Bound<'py, Kernel>,
    args: &Bound<'py, PyTuple>,
    keywords: Keywords<'_, 'py>,
) -> PyResult<()> {
    if !args.is_empty() {
        let names = kernel.get().parameter_names().join("=..., ");
        return Err(PyTypeError::new_err(format!(
            "a kernel takes only keyword arguments: call it as kernel({names}=...)"
        )));
    }
    Call::of(kernel, keywords)?.run()?;
    notify(kernel, keywords, None)
}

/// Tells the observer of a call, or of so many steps.
pub(crate) fn notify<'py>(
    kernel: &Bound<'py, Kernel>,
    keywords: Keywords<'_, 'py>,
    steps: Option<u64>,
) -> PyResult<()> {
    if OBSERVED.load(Ordering::Relaxed) {
        let py = kernel.py();
        let observer = OBSERVER
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .as_ref()
            .map(|it| it.clone_ref(py));
        if let Some(observer) = observer {
            observer.call1(py, (kernel, keywords.merged(kernel)?, steps))?;
        }
    }
    Ok(())
}

static OBSERVED: AtomicBool = AtomicBool::new(false);
static OBSERVER: Mutex<Option<Py<PyAny>>> = Mutex::new(None);

/// Has `observer(kernel, arguments, steps)` called after every kernel call that succeeds, with the
/// steps of `iterate` or else `None`. `None` stops it.
#[pyfunction]
#[pyo3(signature = (observer, /))]
fn observe_calls(observer: Option<Py<PyAny>>) {
    OBSERVED.store(observer.is_some(), Ordering::Relaxed);
    // The old one is dropped after the lock is released, as that can run Python code.
    let _old = std::mem::replace(
        &mut *OBSERVER.lock().unwrap_or_else(PoisonError::into_inner),
        observer,
    );
}

pub(crate) fn parse_target(name: &str) -> PyResult<Target> {
    match name {
        "cpu" => Ok(Target::Cpu),
        "gpu" => Ok(Target::Gpu),
        _ => Err(PyValueError::new_err(format!(
            "the target must be 'cpu' or 'gpu', but got '{name}'"
        ))),
    }
}

fn thread_count(count: i64) -> PyResult<usize> {
    let most = threads::MAX_THREADS;
    let valid = usize::try_from(count)
        .ok()
        .filter(|count| (1..=most).contains(count));
    valid.ok_or_else(|| {
        PyValueError::new_err(format!(
            "the number of threads must be from 1 to {most}, but got {count}"
        ))
    })
}

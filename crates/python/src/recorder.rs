//! The observer of `kernroof analyze`, which logs what a script calls.
//!
//! Its lock is never held while Python code runs, which could hand over to a thread that wants it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use kernroof_cli::{CallLog, Callee, Handling, NamedArray, NamedScalar, Scope, Steps};
use kernroof_ir::{Constant, Meaning, Type};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat};

use crate::arrays::{Reader, split_complex};
use crate::call::Call;
use crate::compiled::Compiled;
use crate::iterate::Iteration;
use crate::kernel::{Kernel, call_of};
use crate::keywords::Keywords;
use crate::linked::Linked;

type Dict<'py> = Bound<'py, PyDict>;

/// What it takes to make a call or a run again.
pub enum Kept {
    Kernel {
        kernel: Py<Kernel>,
        arguments: Py<PyDict>,
    },
    Program(KeptProgram),
}

/// Python's `Rehearsal`.
#[derive(FromPyObject)]
pub struct KeptProgram {
    pub linked: Py<Linked>,
    pub steps: u64,
    pub arguments: Py<PyDict>,
    pub series: Py<PyDict>,
}

#[pyclass(frozen)]
#[derive(Default)]
pub struct Recorder(Mutex<CallLog<Kept>>);

impl Recorder {
    pub fn log(&self) -> MutexGuard<'_, CallLog<Kept>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `arguments` has the `arrays` among others, and keeps them alive.
    fn follow(
        &self,
        (callee, object): (Callee, &Bound<'_, PyAny>),
        arguments: &Dict<'_>,
        arrays: Vec<NamedArray>,
        scalars: Vec<NamedScalar>,
    ) -> PyResult<()> {
        let names = Vec::from_iter(arrays.iter().map(|array| array.name.clone()));
        // SAFETY: the arguments keep the arrays alive.
        let Some(call) = (unsafe { self.log().trail.record(callee, arrays, scalars) }) else {
            return Ok(());
        };
        let scopes = object.py().import("kernroof.stencils._scopes")?;
        match scopes.call_method1("scope_of", (object, arguments, names)) {
            // An odd object of the script's costs the advice its names, and must not stop the script.
            Err(error) if error.is_instance_of::<PyException>(object.py()) => {}
            scope => {
                let scope = read_scope(&scope?)?;
                self.log().trail.add_scope(call, scope);
            }
        }
        Ok(())
    }

    fn record_run(&self, call: &Call, steps: Steps, kept: Kept) {
        let mut log = self.log();
        let callee = log.record(call.executable(), call.arguments(), Some(steps), || kept);
        // SAFETY: there are no arrays.
        unsafe { log.trail.record(callee, Vec::new(), Vec::new()) };
    }
}

#[pymethods]
impl Recorder {
    fn calling<'py>(&self, kernel: &Bound<'py, Kernel>, arguments: &Dict<'py>) -> PyResult<()> {
        if self.log().trail.is_watching() {
            let call = call_of(kernel, arguments)?;
            if is_followed(&call) {
                // SAFETY: the call keeps the arrays alive.
                unsafe { self.log().trail.expect(&arrays_of(&call)) };
            }
        }
        Ok(())
    }

    fn called<'py>(&self, kernel: &Bound<'py, Kernel>, arguments: &Dict<'py>) -> PyResult<()> {
        drop_stream(kernel.get(), arguments)?;
        let call = call_of(kernel, arguments)?;
        let keep = || Kept::of(kernel, arguments);
        let callee = self
            .log()
            .record(call.executable(), call.arguments(), None, keep);
        if !is_followed(&call) {
            return Ok(());
        }
        let scalars = scalars_of(&call, arguments)?;
        self.follow((callee, kernel), arguments, arrays_of(&call), scalars)
    }

    fn iterated<'py>(
        &self,
        kernel: &Bound<'py, Kernel>,
        arguments: &Dict<'py>,
        count: u64,
    ) -> PyResult<()> {
        drop_stream(kernel.get(), arguments)?;
        let Iteration { call, swap, .. } =
            Iteration::of(kernel.py(), kernel.get(), Keywords::fixed(arguments))?;
        let steps = Steps {
            count,
            swap,
            temporaries: None,
        };
        self.record_run(&call, steps, Kept::of(kernel, arguments));
        Ok(())
    }

    /// A program has taken so many steps.
    fn ran<'py>(
        &self,
        linked: &Bound<'py, Linked>,
        count: u64,
        arguments: &Dict<'py>,
        series: &Dict<'py>,
    ) -> PyResult<()> {
        let arguments = arguments.copy()?;
        drop_stream(&linked.get().whole, &arguments)?;
        let (call, settings) = (
            linked.get().iteration(&arguments)?.call,
            linked.get().steps(count, &Default::default())?,
        );
        let steps = Steps {
            count,
            swap: settings.swap,
            temporaries: Some(settings.temporaries),
        };
        let kept = KeptProgram {
            linked: linked.clone().unbind(),
            steps: count,
            arguments: arguments.unbind(),
            series: series.clone().unbind(),
        };
        self.record_run(&call, steps, Kept::Program(kept));
        Ok(())
    }

    /// A boundary handling or a synchronization is about to work on these arrays.
    fn entering(&self, arrays: &Dict<'_>) -> PyResult<()> {
        let arrays = read_arrays(arrays)?;
        // SAFETY: the dictionary keeps them alive.
        unsafe { self.log().trail.expect_stage(&arrays) };
        Ok(())
    }

    fn left<'py>(&self, stage: &Bound<'py, PyAny>, arrays: &Dict<'py>) -> PyResult<()> {
        let callee = Callee::Stage(stage.as_ptr().addr());
        self.follow((callee, stage), arrays, read_arrays(arrays)?, Vec::new())
    }
}

impl Kept {
    fn of(kernel: &Bound<'_, Kernel>, arguments: &Dict<'_>) -> Self {
        Self::Kernel {
            kernel: kernel.clone().unbind(),
            arguments: arguments.clone().unbind(),
        }
    }
}

/// A stream that is named by its handle may be gone when the script has ended.
fn drop_stream(kernel: &Compiled, arguments: &Dict<'_>) -> PyResult<()> {
    if kernel.parameters.takes_stream && arguments.contains("stream")? {
        arguments.del_item("stream")?;
    }
    Ok(())
}

/// A trail holds only real scalars of single problems. To it, any other call is work of the script's own.
fn is_followed(call: &Call) -> bool {
    let kernel = call.executable().kernel();
    kernel.batch_axes() == 0
        && (kernel.scalars.iter()).all(|scalar| kernel.part_of(scalar).is_none())
}

/// The first member of a struct stands for all.
fn arrays_of(call: &Call) -> Vec<NamedArray> {
    let (declared, arguments) = (&call.executable().kernel().arrays, call.arguments());
    let mut arrays: Vec<NamedArray> = Vec::new();
    for (array, layout) in declared.iter().zip(&arguments.layouts) {
        if arrays.iter().all(|known| known.name != array.name) {
            arrays.push(NamedArray {
                name: array.name.clone(),
                layout: layout.clone(),
                element: array.element,
                place: arguments.place,
            });
        }
    }
    arrays
}

fn read_arrays(arrays: &Dict<'_>) -> PyResult<Vec<NamedArray>> {
    let (mut reader, mut found) = (Reader::default(), Vec::new());
    for (name, object) in arrays {
        let name: String = name.extract()?;
        // What no kernel could take, no loop of kernels has.
        if let Ok(array) = reader
            .read(&name, object)
            .map(|view| split_complex(view.array))
            && let Ok(element) = array.element
        {
            found.push(NamedArray {
                name,
                layout: array.layout,
                element,
                place: array.place,
            });
        }
    }
    Ok(found)
}

/// One for each name, with its value before any kernel has rounded it.
fn scalars_of(call: &Call, arguments: &Dict<'_>) -> PyResult<Vec<NamedScalar>> {
    let mut scalars: Vec<NamedScalar> = Vec::new();
    for scalar in &call.executable().kernel().scalars {
        let counts = matches!(scalar.meaning, Meaning::Counter | Meaning::PartOfCounter);
        let meaning = if counts {
            scalar.meaning
        } else {
            Meaning::Value
        };
        match scalars.iter_mut().find(|known| known.name == scalar.name) {
            Some(known) if counts => known.meaning = meaning,
            Some(_) => {}
            None => scalars.push(NamedScalar {
                name: scalar.name.clone(),
                meaning,
                value: number(&arguments.as_any().get_item(&scalar.name)?)?,
            }),
        }
    }
    Ok(scalars)
}

fn number(object: &Bound<'_, PyAny>) -> PyResult<Constant> {
    let whole = (!object.is_instance_of::<PyFloat>()).then(|| object.extract::<i128>().ok());
    let types = [Type::Int64, Type::UInt64].into_iter();
    let mut exact = types.filter_map(|ty| {
        let whole = whole
            .flatten()
            .filter(|whole| ty.integer_range().contains(whole))?;
        Some(Constant::from_integer(ty, whole))
    });
    exact
        .next()
        .map_or_else(|| object.extract::<f64>().map(Constant::from), Ok)
}

fn read_scope(scope: &Bound<'_, PyAny>) -> PyResult<Scope> {
    let read_handling = |handling: Bound<'_, PyAny>| -> PyResult<Handling> {
        Ok(Handling {
            variable: handling.getattr("variable")?.extract()?,
            held: handling.getattr("held")?.extract()?,
            is_periodic: handling.getattr("is_periodic")?.extract()?,
            walls: handling.getattr("walls")?.extract()?,
        })
    };
    let handling = Some(scope.getattr("handling")?).filter(|handling| !handling.is_none());
    Ok(Scope {
        place: scope.getattr("place")?.extract()?,
        is_internal: scope.getattr("is_internal")?.extract()?,
        callee: scope.getattr("callee")?.extract()?,
        variables: scope.getattr("variables")?.extract()?,
        arrays: scope.getattr("arrays")?.extract()?,
        stand_in: scope.getattr("stand_in")?.extract()?,
        synchronises: scope.getattr("synchronises")?.extract()?,
        handling: handling.map(read_handling).transpose()?,
    })
}

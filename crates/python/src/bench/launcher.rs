//! A benchmark's launcher as a workload, and the timer with which it marks what counts.
//!
//! The timer holds nothing. While a launcher runs, its thread knows where the marks go; at any
//! other time, and on any other thread, the timer refuses.

use std::cell::Cell;
use std::ptr::NonNull;

use kernroof::timing::{Mark, Workload};
use pyo3::exceptions::{PyRuntimeError, PyTypeError};
use pyo3::prelude::*;

use crate::measure::Callable;

const USAGE: &str = "a launcher has to call timer.start() once, and then timer.stop() once";

/// The engine's end of a call in progress.
struct Marks<'a> {
    mark: &'a mut dyn FnMut(Mark),
    due: Option<Mark>,
    /// Whether a mark waits for the GPU, and so should release the GIL.
    waits: bool,
}

thread_local! {
    /// Points to a `Marks` in a frame of `run_marked` that has not returned.
    static ACTIVE: Cell<Option<NonNull<()>>> = const { Cell::new(None) };
}

/// Makes some marks this thread's until it is dropped.
struct Activation(Option<NonNull<()>>);

impl Drop for Activation {
    fn drop(&mut self) {
        ACTIVE.set(self.0);
    }
}

/// Marks the part of a launcher that is timed, under `State.exec(..., timer=True)`.
#[pyclass(frozen, module = "kernroof.bench")]
pub struct Timer;

#[pymethods]
impl Timer {
    #[new]
    fn new() -> PyResult<Self> {
        Err(PyTypeError::new_err(
            "No constructor defined! A Timer is given to the launcher by State.exec",
        ))
    }

    /// Starts the timed part, on a GPU after waiting for it and flushing its cache.
    fn start(&self, py: Python<'_>) -> PyResult<()> {
        send(py, Mark::Start)
    }

    /// Ends the timed part, and waits for the GPU.
    fn stop(&self, py: Python<'_>) -> PyResult<()> {
        send(py, Mark::Stop)
    }
}

fn send(py: Python<'_>, mark: Mark) -> PyResult<()> {
    let deliver = |may_wait: bool| {
        let pointer = ACTIVE.get().ok_or(
            "Timer is no longer valid: use it only in its launcher, on the thread that runs that",
        )?;
        // SAFETY: `run_marked` is still running further up this thread's stack, and leaves its
        // marks alone meanwhile. A mark runs no Python, so this is the only reference.
        let marks = unsafe { pointer.cast::<Marks<'_>>().as_mut() };
        if marks.due != Some(mark) {
            return Err(USAGE);
        }
        let is_now = may_wait || !marks.waits;
        if is_now {
            marks.due = (mark == Mark::Start).then_some(Mark::Stop);
            (marks.mark)(mark);
        }
        Ok(is_now)
    };
    match deliver(false) {
        Ok(false) => py.detach(|| deliver(true)),
        outcome => outcome,
    }
    .map(drop)
    .map_err(PyRuntimeError::new_err)
}

pub struct Launcher<'py> {
    callable: Callable<'py>,
    has_timer: bool,
    is_on_gpu: bool,
}

impl<'py> Launcher<'py> {
    pub fn new(function: &Bound<'py, PyAny>, has_timer: bool, is_on_gpu: bool) -> PyResult<Self> {
        let functools = function.py().import("functools")?;
        let function = if has_timer {
            functools.call_method1("partial", (function, Timer))?
        } else {
            function.clone()
        };
        Ok(Self {
            callable: Callable::new(&function, None)?,
            has_timer,
            is_on_gpu,
        })
    }
}

impl Workload for Launcher<'_> {
    type Error = PyErr;

    #[inline]
    fn run(&mut self) -> PyResult<()> {
        if self.has_timer {
            self.run_marked(&mut drop)
        } else {
            self.callable.run()
        }
    }

    #[inline]
    fn finish(&mut self) -> PyResult<()> {
        self.callable.finish()
    }

    fn marks_its_part(&self) -> bool {
        self.has_timer
    }

    fn run_marked(&mut self, mark: &mut dyn FnMut(Mark)) -> PyResult<()> {
        let mut marks = Marks {
            mark,
            due: Some(Mark::Start),
            waits: self.is_on_gpu,
        };
        let activation = Activation(ACTIVE.replace(Some(NonNull::from(&mut marks).cast())));
        self.callable.run()?;
        drop(activation);
        (marks.due).map_or(Ok(()), |_| Err(PyRuntimeError::new_err(USAGE)))
    }

    fn check_interrupt(&mut self) -> PyResult<()> {
        self.callable.check_interrupt()
    }

    fn while_waiting<T: Send>(&mut self, wait: impl FnOnce() -> T + Send) -> T {
        self.callable.while_waiting(wait)
    }
}

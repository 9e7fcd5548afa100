//! A state, while its benchmark's function runs.
//!
//! Python gets a copy, which is copied back afterwards, so a script may keep it without harm.

use kernroof_bench::{Kind, Launches, State, Traffic};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use super::launcher::Launcher;
use super::{from_bench, from_value, to_value};
use crate::measure::{from_timing, other_profiler};
use crate::streams;

#[pyclass(module = "kernroof._native")]
pub struct BenchState {
    state: State,
    may_exec: bool,
}

impl BenchState {
    pub fn lend(
        py: Python<'_>,
        state: &mut State,
        function: impl FnOnce(&Bound<'_, Self>) -> PyResult<()>,
    ) -> PyResult<()> {
        let copy = Self {
            state: state.clone(),
            may_exec: true,
        };
        let copy = Bound::new(py, copy)?;
        let outcome = function(&copy);
        let mut copy = copy.try_borrow_mut()?;
        copy.may_exec = false;
        *state = copy.state.clone();
        outcome
    }
}

#[pymethods]
impl BenchState {
    #[getter]
    fn device(&self) -> Option<u32> {
        self.state.device()
    }

    #[getter]
    fn name(&self) -> String {
        self.state.name()
    }

    #[getter]
    fn description(&self) -> String {
        self.state.description()
    }

    #[getter]
    fn criterion(&self) -> &'static str {
        self.state.settings.criterion.name()
    }

    #[getter]
    fn skip_reason(&self) -> Option<&str> {
        self.state.skip_reason()
    }

    #[getter]
    fn elements(&self) -> u64 {
        self.state.elements
    }

    #[setter]
    fn set_elements(&mut self, count: u64) {
        self.state.elements = count;
    }

    #[getter]
    fn stream(&self) -> PyResult<usize> {
        Ok(self.state.stream().map_err(from_bench)?.raw())
    }

    #[setter]
    fn set_stream(&mut self, handle: usize) {
        self.state.set_stream(streams::from_handle(handle));
    }

    fn values<'py>(&self, py: Python<'py>) -> PyResult<Vec<(&str, Bound<'py, PyAny>)>> {
        let values = self.state.values();
        (values.map(|(name, value)| Ok((name, from_value(py, value)?)))).collect()
    }

    #[pyo3(signature = (kind, name, /))]
    fn value<'py>(&self, py: Python<'py>, kind: &str, name: &str) -> PyResult<Bound<'py, PyAny>> {
        let kind = match kind {
            "int64" => Kind::Integer,
            "float64" => Kind::Float,
            _ => Kind::Text,
        };
        from_value(py, self.state.value(name, kind).map_err(from_bench)?)
    }

    #[pyo3(signature = (name, /))]
    fn get<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        from_value(py, &self.state.settings.get(name).map_err(from_bench)?)
    }

    #[pyo3(signature = (name, value, /))]
    fn set(&mut self, name: &str, value: &Bound<'_, PyAny>) -> PyResult<()> {
        (self.state.settings.set(name, &to_value(value)?)).map_err(from_bench)
    }

    #[pyo3(signature = (count, column, /))]
    fn add_elements(&mut self, count: u64, column: &str) {
        self.state.add_elements(count, column);
    }

    #[pyo3(signature = (bytes, column, /))]
    fn add_reads(&mut self, bytes: u64, column: &str) {
        self.state.add_traffic(Traffic::Reads, bytes, column);
    }

    #[pyo3(signature = (bytes, column, /))]
    fn add_writes(&mut self, bytes: u64, column: &str) {
        self.state.add_traffic(Traffic::Writes, bytes, column);
    }

    #[pyo3(signature = (name, value, /))]
    fn add_column(&mut self, name: &str, value: &Bound<'_, PyAny>) -> PyResult<()> {
        self.state.add_column(name, to_value(value)?);
        Ok(())
    }

    #[pyo3(signature = (reason, /))]
    fn skip(&mut self, reason: &str) {
        self.state.skip(reason);
    }

    /// Measures `launcher()`, or with `has_timer` the marked part of `launcher(timer)`.
    #[pyo3(signature = (launcher, is_batched, has_timer, /))]
    fn exec(
        this: &Bound<'_, Self>,
        launcher: &Bound<'_, PyAny>,
        is_batched: bool,
        has_timer: bool,
    ) -> PyResult<()> {
        let launches = if is_batched {
            Launches::Batched
        } else {
            Launches::Single
        };
        if !this.try_borrow()?.may_exec {
            return Err(PyRuntimeError::new_err(
                "exec has to be called by the benchmark's function, before that returns and not \
                 from within a launcher",
            ));
        }
        let Some(mut trial) = (this.try_borrow()?.state.trial(launches)).map_err(from_bench)?
        else {
            return Ok(());
        };
        trial.other_profiler = other_profiler(this.py());
        let is_on_gpu = this.try_borrow()?.state.device().is_some();
        let mut launcher = Launcher::new(launcher, has_timer, is_on_gpu)?;

        // The state is not borrowed meanwhile, since the launcher may read it.
        this.try_borrow_mut()?.may_exec = false;
        let record = kernroof_explain::profile::run_trial(&trial, &mut launcher);
        let mut this = this.try_borrow_mut()?;
        this.may_exec = true;
        this.state.record(record.map_err(from_timing)?);
        Ok(())
    }
}

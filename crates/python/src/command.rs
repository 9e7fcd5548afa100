//! The `kernroof` command, with this interpreter to run its scripts.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use kernroof::timing::OtherProfiler;
use kernroof::{AnalysisOptions, Error, Place};
use kernroof_cli::{
    Argument, CallError, CallLog, Callee, CheckOptions, Ending, Program, ScriptRunner, Source,
    TimeLoop, Value,
};
use kernroof_explain::analysis::{Gain, analyze_run, predict_gain};
use kernroof_results::finding::Finding;
use kernroof_runtime::ArrangedRun;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::analyze::{analyze_call, with_run};
use crate::call::Call;
use crate::errors::from_cuda;
use crate::kernel::call_of;
use crate::measure::other_profiler;
use crate::recorder::{Kept, KeptProgram, Recorder};
use crate::scalars::number;
use crate::signals::Signals;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(run_command, module)?)
}

/// Runs the command, and returns its exit status. See `kernroof._script.run` for `run_script`.
#[pyfunction]
#[pyo3(signature = (arguments, run_script, /))]
fn run_command(arguments: Vec<OsString>, run_script: Bound<'_, PyAny>) -> u8 {
    let py = run_script.py();
    kernroof_cli::run(
        arguments,
        &|| py.check_signals().is_err(),
        &mut Interpreter {
            run_script,
            routing: None,
        },
    )
}

struct Interpreter<'py> {
    run_script: Bound<'py, PyAny>,
    /// What `kernroof.stencils.install` gave.
    routing: Option<Bound<'py, PyAny>>,
}

impl Interpreter<'_> {
    fn try_run(
        &self,
        program: &Program,
        arguments: &[OsString],
        log: &mut CallLog<Kept>,
    ) -> PyResult<Ending> {
        let observer = Bound::new(self.run_script.py(), Recorder::default())?;
        let (name, is_module) = match program {
            Program::Script(path) => (path.as_os_str(), false),
            Program::Module(name) => (name.as_os_str(), true),
        };
        let ending = self
            .run_script
            .call1((name, arguments, &observer, is_module));
        *log = std::mem::take(&mut observer.get().log());
        read_ending(&ending?)
    }

    fn try_analyze(
        &self,
        kept: &Kept,
        mut options: AnalysisOptions,
    ) -> PyResult<Result<Finding, Error>> {
        let py = self.run_script.py();
        match kept {
            Kept::Kernel { kernel, arguments } => {
                let call = call_of(kernel.bind(py), arguments.bind(py))?;
                wait_for_script(&call)?;
                analyze_call(py, &call, options)
            }
            Kept::Program(kept) => {
                options.other_profiler = other_profiler(py);
                rehearse(py, kept, |run, signals| {
                    analyze_run(run, &options, || signals.interrupted())
                })
            }
        }
    }

    /// The program of a loop, on the arrays of the `calls` that were kept for its cases.
    fn program_of(&self, time_loop: &TimeLoop, calls: &[&Kept]) -> PyResult<KeptProgram> {
        let (py, mut stages) = (self.run_script.py(), Vec::new());
        for stage in &time_loop.stages {
            let stand_in = if let Callee::Kernel(case) = stage.callee
                && let Kept::Kernel { kernel, arguments } = calls[case]
            {
                (kernel, arguments).into_py_any(py)
            } else {
                stage.stand_in.into_py_any(py)
            };
            stages.push((stand_in?, keywords(py, &stage.bound)?));
        }
        let TimeLoop {
            swap,
            steps,
            first_step,
            arguments,
            ..
        } = time_loop;
        let step = (stages, swap, steps, first_step, keywords(py, arguments)?);
        py.import("kernroof.stencils._scopes")?
            .call_method1("rehearsal", step)?
            .extract()
    }
}

/// An array is its stage and address, and a series a list.
fn keywords<'py>(py: Python<'py>, arguments: &[Argument]) -> PyResult<Bound<'py, PyDict>> {
    let keywords = PyDict::new(py);
    for Argument { name, value } in arguments {
        let value = match value {
            Value::Array { stage, address } => (stage, address).into_py_any(py),
            &Value::Number(value) => number(py, value),
            Value::Series(values) => {
                let numbers = values.iter().map(|&value| number(py, value));
                numbers.collect::<PyResult<Vec<_>>>()?.into_py_any(py)
            }
        };
        keywords.set_item(name, value?)?;
    }
    Ok(keywords)
}

/// The script may have left work on any of its streams.
fn wait_for_script(call: &Call) -> PyResult<()> {
    if let Place::Gpu(gpu) = call.arguments().place {
        call.py
            .detach(|| gpu.context.synchronize())
            .map_err(from_cuda)?;
    }
    Ok(())
}

fn rehearse<T: Send>(
    py: Python<'_>,
    kept: &KeptProgram,
    then: impl FnOnce(&ArrangedRun, &Signals) -> Result<T, Error> + Send,
) -> PyResult<Result<T, Error>> {
    let linked = kept.linked.get();
    let call = linked.iteration(kept.arguments.bind(py))?.call;
    wait_for_script(&call)?;
    let settings = linked.steps(kept.steps, &kept.series.extract(py)?)?;
    with_run(linked, &call, &settings, then)
}

fn read_ending(name: &Bound<'_, PyAny>) -> PyResult<Ending> {
    Ok(match name.extract::<String>()?.as_str() {
        "finished" => Ending::Finished,
        "interrupted" => Ending::Interrupted,
        "terminated" => Ending::Terminated,
        "invalid" => Ending::Invalid,
        _ => Ending::Failed,
    })
}

/// For an error that came from running a script, and not from the script.
fn show(py: Python<'_>, error: &PyErr) -> Ending {
    error.display(py);
    if error.is_instance_of::<PyKeyboardInterrupt>(py) {
        Ending::Interrupted
    } else {
        Ending::Failed
    }
}

impl ScriptRunner for Interpreter<'_> {
    type Call = Kept;

    fn export(&mut self, name: &str, value: Option<&OsStr>) {
        let py = self.run_script.py();
        let change = |os: Bound<'_, PyModule>| match value {
            Some(value) => os.getattr("environ")?.set_item(name, value),
            None => (os
                .getattr("environ")?
                .call_method1("pop", (name, py.None())))
            .map(drop),
        };
        if let Err(error) = py.import("os").and_then(change) {
            error.display(py);
        }
    }

    fn fork(&mut self) -> Option<u32> {
        let script = self.run_script.py().import("kernroof._script").ok()?;
        script.call_method0("fork").ok()?.extract().ok()
    }

    fn run(&mut self, program: &Program, arguments: &[OsString]) -> (Ending, CallLog<Kept>) {
        let (py, mut log) = (self.run_script.py(), CallLog::default());
        let ending = self.try_run(program, arguments, &mut log);
        let ending = ending.unwrap_or_else(|error| show(py, &error));
        (ending, log)
    }

    fn other_profiler(&self) -> OtherProfiler {
        other_profiler(self.run_script.py())
    }

    fn route_pystencils(&mut self) -> Result<(), String> {
        let py = self.run_script.py();
        let routing = py
            .import("kernroof.stencils")
            .and_then(|stencils| stencils.call_method0("install"));
        self.routing = Some(routing.map_err(|error| error.value(py).to_string())?);
        Ok(())
    }

    fn fallbacks(&mut self) -> Vec<(String, String)> {
        let listed = self
            .routing
            .as_ref()
            .map(|routing| routing.getattr("fell_back")?.extract());
        listed.and_then(Result::ok).unwrap_or_default()
    }

    fn run_suite(&mut self, script: &Path, arguments: &[OsString]) -> Ending {
        let py = self.run_script.py();
        let module = py.import("kernroof.bench._command");
        (module.and_then(|module| module.call_method1("run", (script.as_os_str(), arguments))))
            .and_then(|ending| read_ending(&ending))
            .unwrap_or_else(|error| show(py, &error))
    }

    fn start_check(
        &mut self,
        reference: &Source,
        candidate: &Source,
        options: &CheckOptions,
        progress: &Path,
    ) -> Result<u32, String> {
        let py = self.run_script.py();
        let start = || {
            let keywords = PyDict::new(py);
            keywords.set_item("budget", options.budget)?;
            keywords.set_item("threshold", options.threshold)?;
            keywords.set_item("seed", options.seed)?;
            keywords.set_item("rtol", options.rtol)?;
            keywords.set_item("atol", options.atol)?;
            keywords.set_item("device", &options.device)?;
            keywords.set_item("dtype", &options.dtype)?;
            keywords.set_item("keeps_signs", options.keeps_signs)?;
            keywords.set_item("keeps_weights", options.keeps_weights)?;
            keywords.set_item("profiles", options.profiles)?;
            keywords.set_item("machine", &options.machine)?;
            let [reference, candidate] =
                [reference, candidate].map(|source| (&source.path, &source.name));
            py.import("kernroof._checking.process")?
                .call_method("start", (reference, candidate, progress), Some(&keywords))?
                .extract()
        };
        start().map_err(|error: PyErr| error.to_string())
    }

    fn predict(
        &mut self,
        time_loop: &TimeLoop,
        calls: &[&Kept],
        threads: Option<usize>,
        options: &AnalysisOptions,
    ) -> Result<Option<Gain>, Error> {
        let (py, mut options) = (self.run_script.py(), options.clone());
        options.other_profiler = other_profiler(py);
        let gain = (self.program_of(time_loop, calls)).and_then(|kept| {
            rehearse(py, &kept, |run, signals| {
                predict_gain(run, threads, &options, || signals.interrupted())
            })
        });
        match gain {
            Err(raised) if raised.is_instance_of::<PyKeyboardInterrupt>(py) => {
                Err(Error::Interrupted)
            }
            gain => Ok(gain.ok().and_then(Result::ok)),
        }
    }

    fn analyze(&mut self, kept: Kept, options: &AnalysisOptions) -> Result<Finding, CallError> {
        let py = self.run_script.py();
        match self.try_analyze(&kept, options.clone()) {
            Ok(outcome) => Ok(outcome?),
            Err(raised) if raised.is_instance_of::<PyKeyboardInterrupt>(py) => {
                Err(Error::Interrupted.into())
            }
            Err(raised) => Err(CallError::Stale(raised.to_string())),
        }
    }
}

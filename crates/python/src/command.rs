//! The `kernroof` command, with this interpreter to run its scripts.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use kernroof::timing::OtherProfiler;
use kernroof::{AnalysisOptions, Error, Place};
use kernroof_cli::{CallError, CallLog, Ending, Program, ScriptRunner};
use kernroof_results::finding::Finding;
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::analyze::analyze_call;
use crate::errors::from_cuda;
use crate::iterate::Iteration;
use crate::kernel::{Kernel, call_of};
use crate::keywords::Keywords;
use crate::measure::other_profiler;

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

struct KeptCall {
    kernel: Py<Kernel>,
    arguments: Py<PyDict>,
}

/// Is told of every kernel call that the script makes.
#[pyclass(frozen)]
#[derive(Default)]
struct Observer(Mutex<CallLog<KeptCall>>);

impl Observer {
    fn log(&self) -> MutexGuard<'_, CallLog<KeptCall>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Observer {
    #[pyo3(signature = (kernel, arguments, steps))]
    fn __call__<'py>(
        &self,
        kernel: Bound<'py, Kernel>,
        arguments: Bound<'py, PyDict>,
        steps: Option<u64>,
    ) -> PyResult<()> {
        // A stream that is named by its handle may be gone when the script has ended.
        if kernel.get().parameters.takes_stream && arguments.contains("stream")? {
            arguments.del_item("stream")?;
        }
        let (call, iterate) = match steps {
            None => (call_of(&kernel, &arguments)?, None),
            Some(steps) => {
                let run = Iteration::of(kernel.py(), kernel.get(), Keywords::fixed(&arguments))?;
                (run.call, Some((run.swap, steps)))
            }
        };
        let keep = || KeptCall {
            kernel: kernel.clone().unbind(),
            arguments: arguments.clone().unbind(),
        };
        self.log()
            .record(call.executable(), call.arguments(), iterate, keep);
        Ok(())
    }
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
        log: &mut CallLog<KeptCall>,
    ) -> PyResult<Ending> {
        let observer = Bound::new(self.run_script.py(), Observer::default())?;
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
        kept: &KeptCall,
        options: AnalysisOptions,
    ) -> PyResult<Result<Finding, Error>> {
        let py = self.run_script.py();
        let call = call_of(kept.kernel.bind(py), kept.arguments.bind(py))?;
        // The script may have left work on any of its streams.
        if let Place::Gpu(gpu) = call.arguments().place {
            py.detach(|| gpu.context.synchronize()).map_err(from_cuda)?;
        }
        analyze_call(py, &call, options)
    }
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
    type Call = KeptCall;

    fn export(&mut self, name: &str, value: &OsStr) {
        let py = self.run_script.py();
        let set = |os: Bound<'_, PyModule>| os.getattr("environ")?.set_item(name, value);
        if let Err(error) = py.import("os").and_then(set) {
            error.display(py);
        }
    }

    fn run(&mut self, program: &Program, arguments: &[OsString]) -> (Ending, CallLog<KeptCall>) {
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

    fn analyze(&mut self, kept: KeptCall, options: &AnalysisOptions) -> Result<Finding, CallError> {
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

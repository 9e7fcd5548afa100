//! The files that Python code writes: the pytest fixture's, checkpoints and VTK images.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::path::{Path, PathBuf};

use kernroof_host::{Files, Kind, Output, Refusal};
use kernroof_report::kinds;
use kernroof_results::Document;
use kernroof_results::measured::{Failure, Measurements};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<RecordFile>()?;
    module.add_class::<Draft>()
}

const CHECKPOINT: Kind = Kind {
    name: "a checkpoint of kernroof's",
    recognises: |file| {
        file.head().starts_with("PK") && file.tail().contains("kernroof checkpoint {")
    },
};

const VTK_IMAGE: Kind = Kind {
    name: "a VTK image",
    recognises: |file| file.head().contains("<VTKFile") && file.head().contains("<ImageData"),
};

/// An `OSError` of the fitting class.
pub fn from_output(refusal: Refusal) -> PyErr {
    io::Error::from(refusal).into()
}

/// An output that has no others beside it.
pub fn only_output(flag: &'static str, path: &Path, kind: Kind) -> PyResult<Output> {
    (Files::default().output(flag, path, kind)).map_err(from_output)
}

/// The file of `pytest --kernroof-json`.
#[pyclass(frozen, module = "kernroof._native")]
struct RecordFile(Output);

#[pymethods]
impl RecordFile {
    #[new]
    #[pyo3(signature = (path, /))]
    fn new(path: PathBuf) -> PyResult<Self> {
        let output =
            Files::default()
                .making_folders()
                .output("--kernroof-json", &path, kinds::MEASUREMENTS);
        output.map(Self).map_err(from_output)
    }

    /// Saves the records, and the name and reason of each failed test. Returns any warning.
    #[pyo3(signature = (records, failures, /, *, is_last))]
    fn save(
        &self,
        records: Vec<String>,
        failures: Vec<(String, String)>,
        is_last: bool,
    ) -> PyResult<Option<String>> {
        let results = records.iter().map(|json| serde_json::from_str(json));
        let results = (results.collect::<Result<_, _>>())
            .map_err(|error| PyValueError::new_err(format!("a record is damaged: {error}")))?;
        let failures = failures.into_iter();
        let failed = Vec::from_iter(failures.map(|(name, reason)| Failure { name, reason }));
        let document = Document::Measurements(Measurements { results, failed }).to_json();
        let saved = if records.is_empty() && is_last {
            self.0.write_without_result(document)
        } else if !records.is_empty() && (is_last || self.0.is_replaceable()) {
            self.0.write(document).map(|()| None)
        } else {
            Ok(None)
        };
        saved.map_err(from_output)
    }
}

/// A large file that is being written. It takes the place of an earlier one once it is finished.
#[pyclass(module = "kernroof._native")]
struct Draft {
    output: Output,
    /// `None` once it is finished or discarded.
    draft: Option<kernroof_host::Draft>,
}

impl Draft {
    fn new(flag: &'static str, path: &Path, kind: Kind) -> PyResult<Self> {
        let output = only_output(flag, path, kind)?;
        let draft = Some(output.draft().map_err(from_output)?);
        Ok(Self { output, draft })
    }
}

fn closed() -> PyErr {
    PyValueError::new_err("the draft is closed")
}

#[pymethods]
impl Draft {
    #[staticmethod]
    #[pyo3(signature = (path, /))]
    fn of_checkpoint(path: PathBuf) -> PyResult<Self> {
        Self::new("save_all", &path, CHECKPOINT)
    }

    #[staticmethod]
    #[pyo3(signature = (path, /))]
    fn of_vtk_image(path: PathBuf) -> PyResult<Self> {
        Self::new("the VTK writer", &path, VTK_IMAGE)
    }

    /// What to write to. It stays the draft's own.
    fn fileno(&self) -> PyResult<RawFd> {
        Ok(self.draft.as_ref().ok_or_else(closed)?.file().as_raw_fd())
    }

    fn finish(&mut self, py: Python<'_>) -> PyResult<()> {
        let (draft, output) = (self.draft.take().ok_or_else(closed)?, &self.output);
        py.detach(|| output.finish(draft).map(drop).map_err(from_output))
    }

    /// Discards it, unless it was finished.
    fn close(&mut self) {
        self.draft = None;
    }
}

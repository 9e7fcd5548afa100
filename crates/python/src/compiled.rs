//! A stencil, lowered, with the keywords that call it.

use std::sync::Arc;

use kernroof_ir::stencil::{Reciprocals, Stencil};
use kernroof_runtime::{Arguments, Executable, Options};
use pyo3::prelude::*;

use crate::errors::KernelConstraintsError;
use crate::keywords::Parameters;

pub struct Compiled {
    pub stencil: Arc<Stencil>,
    pub options: Options,
    pub executable: Arc<Executable>,
    /// When that may run, if not always, and the kernel that runs otherwise.
    true_quotients: Option<(Reciprocals, Arc<Executable>)>,
    pub parameters: Parameters,
}

impl Compiled {
    pub fn of(py: Python<'_>, stencil: Stencil, options: Options) -> PyResult<Self> {
        let executable = |kernel| Arc::new(Executable::new(kernel, options));
        let (kernel, reciprocals) = stencil.lower_with_reciprocals().map_err(invalid)?;
        let true_quotients =
            reciprocals.map(|test| stencil.lower().map(|exact| (test, executable(exact))));
        Ok(Self {
            true_quotients: true_quotients.transpose().map_err(invalid)?,
            parameters: Parameters::of(py, &kernel)?,
            executable: executable(kernel),
            stencil: stencil.into(),
            options,
        })
    }

    /// The kernel that divides in each cell, if a shared reciprocal of these arguments is out of range.
    pub fn with_true_quotients_for(&self, arguments: &Arguments) -> Option<Arc<Executable>> {
        let (reciprocals, executable) = self.true_quotients.as_ref()?;
        (!reciprocals.suit(&arguments.layouts, &arguments.scalars)).then(|| executable.clone())
    }
}

pub fn invalid(cause: impl ToString) -> PyErr {
    KernelConstraintsError::new_err(cause.to_string())
}

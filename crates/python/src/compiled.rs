//! A stencil, lowered, with the keywords that call it.

use std::collections::HashMap;
use std::sync::Arc;

use kernroof_ir::Border;
use kernroof_ir::stencil::{Reciprocals, Stencil};
use kernroof_runtime::{ArgumentError, Arguments, Executable, Options, Part};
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

    /// What reads the keywords of linked kernels. No one stencil describes those.
    pub fn of_linked(py: Python<'_>, whole: &Arc<Executable>) -> PyResult<Self> {
        Ok(Self {
            stencil: Arc::default(),
            options: Options::default(),
            executable: whole.clone(),
            true_quotients: None,
            parameters: Parameters::of(py, whole.kernel())?,
        })
    }

    /// The kernel as a stage, under its `borders` if it has any.
    pub fn part(
        &self,
        borders: Option<&[Border]>,
        names: HashMap<String, String>,
    ) -> Result<Part, ArgumentError> {
        let bordered = |plain: &Arc<Executable>| {
            borders.map_or_else(|| Ok(plain.clone()), |borders| plain.with_borders(borders))
        };
        let true_quotients = self.true_quotients.as_ref();
        let true_quotients =
            true_quotients.map(|(test, exact)| bordered(exact).map(|exact| (test.clone(), exact)));
        Ok(Part {
            executable: bordered(&self.executable)?,
            true_quotients: true_quotients.transpose()?,
            names,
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

//! A kernel's parameters, and the keywords that a call gives for them.
//!
//! Keywords that it does not know are ignored, since a data handling passes all that it has. But where
//! one may have been meant for an option, or for a parameter whose bound value would then stay in
//! force, it is refused.

use pyo3::exceptions::{PyKeyError, PyTypeError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString, PyTuple};

const OPTIONS: [&str; 7] = [
    "batch_axes",
    "borders",
    "swap",
    "stream",
    "steps",
    "progress",
    "budget",
];
/// Those that change the result. They take names.
const DECISIVE_OPTIONS: [&str; 2] = ["borders", "swap"];

/// One for each of a kernel's arrays, and then one for each of its scalars.
pub struct Parameters {
    all: Vec<Parameter>,
    /// Their distinct names: the members of a struct share theirs, and so do readings of one scalar.
    pub names: Vec<String>,
    /// For each of those, the number of the first that has it.
    firsts: Vec<usize>,
    /// None is named `stream`.
    pub takes_stream: bool,
}

struct Parameter {
    name: Py<PyString>,
    /// Python normalises identifiers, so a call that says `ϕ=` passes `φ`.
    normalised: Option<Py<PyString>>,
}

/// Keyword arguments, over those of a bound kernel.
#[derive(Clone, Copy)]
pub struct Keywords<'a, 'py> {
    pub given: Option<&'a Bound<'py, PyDict>>,
    pub fixed: Option<&'a Bound<'py, PyDict>>,
}

impl Parameters {
    /// No name stands in for one of the others.
    pub fn of(py: Python<'_>, kernel: &kernroof_ir::Kernel) -> PyResult<Self> {
        let arrays = kernel.arrays.iter().map(|array| &array.name);
        let declared =
            Vec::from_iter(arrays.chain(kernel.scalars.iter().map(|scalar| &scalar.name)));
        let (mut all, mut names, mut firsts) = (Vec::new(), Vec::new(), Vec::new());
        for &name in &declared {
            let mut normalised = None;
            if !name.is_ascii() {
                let normal = py
                    .import("unicodedata")?
                    .call_method1("normalize", ("NFKC", name))?;
                let normal: String = normal.extract()?;
                normalised =
                    (!declared.contains(&&normal)).then(|| PyString::intern(py, &normal).unbind());
            }
            all.push(Parameter {
                name: PyString::intern(py, name).unbind(),
                normalised,
            });
            if !names.contains(name) {
                names.push(name.clone());
                firsts.push(all.len() - 1);
            }
        }
        let takes_stream = names.iter().all(|name| name != "stream");
        Ok(Self {
            all,
            names,
            firsts,
            takes_stream,
        })
    }

    fn has(&self, name: &str) -> bool {
        self.names.iter().any(|own| own == name)
    }
}

impl Parameter {
    fn find<'py>(&self, keywords: &Bound<'py, PyDict>) -> PyResult<Option<Bound<'py, PyAny>>> {
        match (keywords.get_item(&self.name)?, &self.normalised) {
            (None, Some(normalised)) => keywords.get_item(normalised),
            (value, _) => Ok(value),
        }
    }
}

impl<'a, 'py> Keywords<'a, 'py> {
    /// Those of a kernel that is not bound.
    pub fn given(given: Option<&'a Bound<'py, PyDict>>) -> Self {
        Self { given, fixed: None }
    }

    /// Only those of a bound kernel.
    pub fn fixed(fixed: &'a Bound<'py, PyDict>) -> Self {
        Self {
            given: None,
            fixed: Some(fixed),
        }
    }

    fn layers(self) -> impl DoubleEndedIterator<Item = &'a Bound<'py, PyDict>> {
        [self.given, self.fixed].into_iter().flatten()
    }

    /// The value of `name`, unless it is `None`.
    pub fn get(self, name: &Bound<'py, PyString>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let found = self
            .layers()
            .find_map(|layer| layer.get_item(name).transpose());
        Ok(found.transpose()?.filter(|value| !value.is_none()))
    }

    /// An option that is not `None`. It yields to a parameter of the same name.
    pub fn option(
        self,
        parameters: &Parameters,
        name: &str,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        match self.layers().next() {
            Some(layer) if !parameters.has(name) => self.get(&PyString::new(layer.py(), name)),
            _ => Ok(None),
        }
    }

    /// Their number, with those that are overridden.
    pub fn count(self) -> usize {
        self.layers().map(|layer| layer.len()).sum()
    }

    /// The value of the parameter of this number.
    pub fn require(self, at: usize, parameters: &Parameters) -> PyResult<Bound<'py, PyAny>> {
        let parameter = &parameters.all[at];
        let found = self
            .layers()
            .find_map(|layer| parameter.find(layer).transpose());
        found.unwrap_or_else(|| {
            Err(PyKeyError::new_err(format!(
                "missing argument '{}': the kernel takes {}, as keywords",
                parameter.name,
                parameters.names.join(", ")
            )))
        })
    }

    /// The value of a parameter that has this name.
    pub fn require_named(self, name: &str, parameters: &Parameters) -> PyResult<Bound<'py, PyAny>> {
        let at = parameters.names.iter().position(|own| own == name);
        self.require(at.map_or(0, |at| parameters.firsts[at]), parameters)
    }

    /// All of them in a new dictionary, with each parameter under its own name.
    pub fn merged(self, py: Python<'py>, parameters: &Parameters) -> PyResult<Bound<'py, PyDict>> {
        let merged = PyDict::new(py);
        for layer in self.layers().rev() {
            merged.update(layer.as_mapping())?;
        }
        for (at, parameter) in parameters.all.iter().enumerate() {
            if parameter.normalised.is_some()
                && let Ok(value) = self.require(at, parameters)
            {
                merged.set_item(&parameter.name, value)?;
            }
        }
        Ok(merged)
    }

    /// Checks the keywords that are given.
    pub fn refuse_slips(self, parameters: &Parameters) -> PyResult<()> {
        for (key, value) in self.given.into_iter().flatten() {
            let takes_names = value.is_instance_of::<PyString>()
                || value.is_instance_of::<PyTuple>()
                || value.is_instance_of::<PyList>();
            // SciPy's option, and borders that are a number, would change the result too.
            let is_decisive = takes_names
                || key.eq(intern!(key.py(), "cval"))?
                || key.eq(intern!(key.py(), "border"))?;
            if !is_decisive && self.fixed.is_none() {
                continue;
            }
            let name = key.cast::<PyString>()?.to_str()?;
            let mut normalised = parameters
                .all
                .iter()
                .filter_map(|own| own.normalised.as_ref());
            let is_known = parameters.has(name)
                || OPTIONS.contains(&name)
                || normalised.any(|own| key.eq(own).unwrap_or(false));
            if is_known || value.is_none() {
                continue;
            }
            let remedy = if name == "cval" {
                Some(format!(
                    "a constant border is its value, as in borders={value}"
                ))
            } else if is_decisive {
                let meant = DECISIVE_OPTIONS
                    .iter()
                    .find(|option| is_alike(name, option));
                meant.map(|option| format!("the option is '{option}'"))
            } else {
                self.left_in_force(parameters, name)?.map(|meant| {
                    format!("the bound value of '{meant}' would stay in force, so correct the name, or leave it out")
                })
            };
            if let Some(remedy) = remedy {
                return Err(PyTypeError::new_err(format!(
                    "the kernel has no parameter '{name}'; {remedy}"
                )));
            }
        }
        Ok(())
    }

    /// The bound parameter that `name` is most likely meant for.
    fn left_in_force(self, parameters: &Parameters, name: &str) -> PyResult<Option<String>> {
        let (Some(given), Some(fixed)) = (self.given, self.fixed) else {
            return Ok(None);
        };
        let mut candidates = Vec::new();
        for parameter in &parameters.all {
            let own = parameter.name.to_str(given.py())?;
            if is_alike(name, own)
                && !fixed.contains(name)?
                && parameter.find(given)?.is_none()
                && parameter.find(fixed)?.is_some()
            {
                candidates.push(own.to_owned());
            }
        }
        Ok(candidates
            .into_iter()
            .min_by_key(|own| strsim::osa_distance(name, own)))
    }
}

/// Whether two names differ only in case, or by slips of the hand in a third of their letters. Of
/// names as short as `dx` and `dt`, one letter may be added or missing, but not another.
fn is_alike(a: &str, b: &str) -> bool {
    let (a, b) = (a.to_lowercase(), b.to_lowercase());
    let lengths = [&a, &b].map(|name| name.chars().count());
    let slips = (lengths[0].max(lengths[1]) / 3).max(usize::from(lengths[0] != lengths[1]));
    strsim::osa_distance(&a, &b) <= slips
}

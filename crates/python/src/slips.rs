//! Keywords that a kernel does not know.
//!
//! They are ignored, since a data handling passes all that it has. But where one may have been meant
//! for an option, or for a parameter whose bound value would then stay in force, it is refused.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString, PyTuple};

use crate::call::Keywords;
use crate::kernel::Kernel;

const OPTIONS: [&str; 6] = ["borders", "swap", "stream", "steps", "progress", "budget"];
/// Those that change the result. They take names.
const DECISIVE_OPTIONS: [&str; 2] = ["borders", "swap"];

/// Checks the keywords that are given.
pub fn refuse(kernel: &Kernel, keywords: Keywords<'_, '_>) -> PyResult<()> {
    let Some(given) = keywords.given else {
        return Ok(());
    };
    for (key, value) in given {
        let takes_names = value.is_instance_of::<PyString>()
            || value.is_instance_of::<PyTuple>()
            || value.is_instance_of::<PyList>();
        if !takes_names && keywords.fixed.is_none() {
            continue;
        }
        let name = key.cast::<PyString>()?.to_str()?;
        let is_known = kernel.has_parameter(name)
            || OPTIONS.contains(&name)
            || (kernel.keywords.iter()).any(|keyword| keyword.is_normalised_as(&key));
        if is_known || value.is_none() {
            continue;
        }
        let refuse = |remedy: String| {
            let text = format!("the kernel has no parameter '{name}'; {remedy}");
            Err(PyTypeError::new_err(text))
        };
        let option = DECISIVE_OPTIONS
            .iter()
            .find(|option| is_alike(name, option));
        if let (Some(option), true) = (option, takes_names) {
            return refuse(format!("the option is '{option}'"));
        }
        if let Some(fixed) = keywords.fixed.filter(|_| !takes_names)
            && !fixed.contains(&key)?
            && let Some(meant) = left_in_force(kernel, given, fixed, name)?
        {
            return refuse(format!(
                "the bound value of '{meant}' would stay in force, so correct the name, or leave it out"
            ));
        }
    }
    Ok(())
}

/// The bound parameter that `name` is most likely meant for.
fn left_in_force<'a>(
    kernel: &'a Kernel,
    given: &Bound<'_, PyDict>,
    fixed: &Bound<'_, PyDict>,
    name: &str,
) -> PyResult<Option<&'a str>> {
    let declared = kernel.executable.kernel();
    let arrays = declared.arrays.iter().map(|array| &array.name);
    let scalars = declared.scalars.iter().map(|scalar| &scalar.name);
    let mut candidates = Vec::new();
    for (own, keyword) in arrays.chain(scalars).zip(&kernel.keywords) {
        if keyword.find(given)?.is_none() && keyword.find(fixed)?.is_some() && is_alike(name, own) {
            candidates.push(own.as_str());
        }
    }
    Ok(candidates
        .into_iter()
        .min_by_key(|own| strsim::osa_distance(name, own)))
}

/// Whether two names differ only in case, or by slips of the hand in a third of their letters. Of
/// names as short as `dx` and `dt`, one letter may be added or missing, but not another.
fn is_alike(a: &str, b: &str) -> bool {
    let (a, b) = (a.to_lowercase(), b.to_lowercase());
    let lengths = [&a, &b].map(|name| name.chars().count());
    let slips = (lengths[0].max(lengths[1]) / 3).max(usize::from(lengths[0] != lengths[1]));
    strsim::osa_distance(&a, &b) <= slips
}

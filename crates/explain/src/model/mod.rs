//! Predicts loops without running them: layer conditions, cache simulation, ECM and Roofline.

pub(crate) mod as_run;
mod c_source;
mod error;
mod figures;
mod gpu;
mod inspection;
mod json;
mod kernel;
mod limits;
mod machine;
mod options;
mod study;
mod text;

use std::fmt;

pub use c_source::CSource;
pub use error::Error;
pub use kernel::{arguments_of_shape, of_kernel};
use kernroof_units::Seconds;
pub use machine::Machine;
pub use options::{Model, Options, Predictor, Unit};
use serde::Serialize;

/// A prediction. It prints as a report.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// Of one run, if a model was asked for that gives it.
    pub time: Option<Seconds>,
    /// From L1-L2 outward.
    pub links: Vec<Link>,
    /// Why the figures may be off.
    pub warnings: Vec<String>,
    text: String,
    /// Headings and cells, for a table of many reports.
    row: Vec<(String, String)>,
    json: serde_json::Value,
}

/// The path between two levels, for each cache line of work.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Link {
    /// Such as `L1-L2`.
    pub name: String,
    /// Toward the core.
    pub loaded_lines: f64,
    /// Away from it.
    pub stored_lines: f64,
    /// How long the link is busy, if the machine file gives its speed.
    pub cycles: Option<f64>,
}

impl Report {
    /// The document that `kernroof model --json` writes, with this as its one result.
    pub fn to_json(&self) -> String {
        document(std::slice::from_ref(self))
    }

    /// The report without its warnings.
    #[doc(hidden)]
    pub fn summary(&self) -> &str {
        &self.text
    }

    #[doc(hidden)]
    pub fn row(&self) -> &[(String, String)] {
        &self.row
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)?;
        (self.warnings.iter()).try_for_each(|it| write!(f, "\n  warning: {it}"))
    }
}

/// The JSON of several predictions.
pub fn document(reports: &[Report]) -> String {
    let results = Vec::from_iter(reports.iter().map(|it| &it.json));
    format!(
        "{:#}\n",
        serde_json::json!({ "format": 1, "results": results })
    )
}

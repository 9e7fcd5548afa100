//! Predicts loops without running them: layer conditions, cache simulation, ECM and Roofline.
//!
//! ```
//! use kernroof::model::{CSource, Machine, Model, Options};
//!
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../model/tests/cpu/small.yml");
//! let machine = Machine::read(path.as_ref())?;
//! let copy = "double a[N], b[N]; for (int i = 0; i < N; ++i) b[i] = a[i];";
//! let source = CSource::parse("copy.c", copy.as_bytes(), None)?;
//! let mut options = Options::default();
//! options.models = vec![Model::EcmData];
//! let sizes = [("N".to_owned(), 10_000_000)].into();
//! let report = source.model(&sizes, &machine, &options, &mut || false)?;
//! assert_eq!(report.links[0].loaded_lines.round(), 2.0);
//! println!("{report}");
//! # Ok::<(), kernroof::model::Error>(())
//! ```

use std::collections::BTreeMap;
use std::path::Path;

use kernroof_explain::model;
pub use kernroof_explain::model::{Error, Machine, Options, SourceOptions, arguments_of_shape};
use kernroof_report::text;
use kernroof_results::Document;
pub use kernroof_results::prediction::{Link, Model, Prediction, Predictor, Unit};
use kernroof_runtime::{Arguments, Executable, Target};

/// A prediction. It prints as a report.
pub type Report = crate::report::Report<Prediction>;

/// Loops in C, whose sizes may still be open.
#[derive(Clone, Debug)]
pub struct CSource(model::CSource);

impl CSource {
    /// Reads a file. `function` chooses among several that have loops.
    pub fn read(path: &Path, function: Option<&str>) -> Result<Self, Error> {
        Self::read_with(path, &of_function(function))
    }

    /// The same with folders of headers, macros, the line of a loop or another compiler.
    pub fn read_with(path: &Path, options: &SourceOptions) -> Result<Self, Error> {
        model::CSource::read(path, options).map(Self)
    }

    /// Reads a file's contents. `name` is for reports.
    pub fn parse(name: &str, bytes: &[u8], function: Option<&str>) -> Result<Self, Error> {
        Self::parse_with(name, bytes, &of_function(function))
    }

    /// The same with the options of [`Self::read_with`].
    pub fn parse_with(name: &str, bytes: &[u8], options: &SourceOptions) -> Result<Self, Error> {
        model::CSource::parse(name, bytes, options).map(Self)
    }

    /// The names that need a value.
    pub fn sizes(&self) -> &[String] {
        self.0.sizes()
    }

    /// Predicts the loops at these sizes. `interrupted` is asked now and then.
    pub fn model(
        &self,
        sizes: &BTreeMap<String, i64>,
        machine: &Machine,
        options: &Options,
        interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<Report, Error> {
        let prediction = self.0.model(sizes, machine, options, interrupted)?;
        Ok(report(prediction, options))
    }
}

fn of_function(function: Option<&str>) -> SourceOptions {
    let mut options = SourceOptions::default();
    options.function = function.map(str::to_owned);
    options
}

/// Predicts one call, on `target` or else where the arrays are. No array is read.
pub fn of_kernel(
    executable: &Executable,
    arguments: &Arguments,
    target: Option<Target>,
    machine: &Machine,
    options: &Options,
    interrupted: &mut dyn FnMut() -> bool,
) -> Result<Report, Error> {
    let prediction =
        model::of_kernel(executable, arguments, target, machine, options, interrupted)?;
    Ok(report(prediction, options))
}

fn report(result: Prediction, options: &Options) -> Report {
    let text = text::prediction(&result, options.unit, options.verbosity);
    Report {
        text: text::with_warnings(text, &result.warnings),
        document: Document::Predictions(vec![result.clone()]),
        result,
    }
}

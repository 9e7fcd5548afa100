//! A page for each kind of document.

mod analysis;
mod check;
mod comparison;
mod conditions;
mod copies;
mod kernel;
mod machine;
mod measurements;
mod prediction;
mod profile;
mod sizes;
mod suite;

use kernroof_results::Document;

use crate::error::Error;
use crate::page::Page;

impl Page {
    /// Draws a JSON document that kernroof or NVBench wrote.
    pub fn of(json: &str) -> Result<Self, Error> {
        Ok(Self::from(&Document::parse(json)?))
    }
}

impl From<&Document> for Page {
    fn from(document: &Document) -> Self {
        let mut page = match document {
            Document::Analyses(analyses) => analysis::page(analyses),
            Document::Measurements(measurements) => measurements::page(measurements),
            Document::Predictions(predictions) => sizes::page(predictions),
            Document::Machines(machines) => machine::page(machines),
            Document::Suite(suite) => suite::page(suite),
            Document::Comparison(comparison) => comparison::page(comparison),
            Document::Checks(checks) => check::page(checks),
            Document::CopySummaries(summaries) => copies::summaries(summaries),
            Document::CopySamples(samples) => copies::sweep(samples),
            Document::Empty => Self::headed("No results".into(), String::new(), Vec::new()),
        };
        page.number_charts();
        page
    }
}

//! Predictions at many sizes as a table, whose rows are printed as they come.

use std::collections::BTreeMap;

use kernroof_results::prediction::{Model, Prediction, Unit};

use super::ecm::InUnit;
use super::prediction::gpu_totals;
use crate::table::{Align, Table};

/// The first row fixes the widths of the columns.
pub struct SizeTable<'a> {
    cases: &'a [BTreeMap<String, i64>],
    unit: Unit,
    widths: Vec<usize>,
}

impl<'a> SizeTable<'a> {
    /// `cases` are the sizes of all rows that will come.
    pub fn new(cases: &'a [BTreeMap<String, i64>], unit: Unit) -> Self {
        let widths = Vec::new();
        Self {
            cases,
            unit,
            widths,
        }
    }

    /// The next row, with the headings above it if it is the first.
    pub fn row(&mut self, prediction: &Prediction) -> String {
        let unit = self.unit;
        let (headings, cells): (Vec<_>, Vec<_>) = cells(InUnit {
            of: prediction,
            unit,
        })
        .into_iter()
        .unzip();
        let is_first = self.widths.is_empty();
        if is_first {
            let width = |(heading, cell): (&String, &String)| {
                let sizes = self.cases.iter().filter_map(|case| case.get(heading));
                let widest = sizes.map(|size| size.to_string().len()).max();
                widest.unwrap_or(cell.chars().count() + 2)
            };
            self.widths = headings.iter().zip(&cells).map(width).collect();
        }
        let align = |at| Align::Right(self.widths.get(at).copied().unwrap_or(0));
        let mut lines = Table::new(&headings, [cells]).lines(align);
        if is_first && !prediction.is_for_gpu() {
            lines.insert(
                0,
                "Lines are loaded+stored, per cache line of work (CL).".into(),
            );
        }
        lines[usize::from(!is_first)..].join("\n")
    }
}

/// Each with its heading.
fn cells(figures: InUnit) -> Vec<(String, String)> {
    let prediction = figures.of;
    let mut cells = Vec::from_iter(
        (prediction.constants.iter()).map(|(name, size)| (name.clone(), size.to_string())),
    );
    if prediction.is_for_gpu() {
        let headings = ["time", "rate", "limiter"].map(String::from);
        cells.extend(headings.into_iter().zip(gpu_totals(prediction)));
        return cells;
    }
    let wants = |model| prediction.models.contains(&model);
    for link in &prediction.links {
        let lines = format!("{:.2}+{:.2}", link.loaded_lines, link.stored_lines);
        cells.push((format!("{} lines", link.name), lines));
        let cycles = link.cycles.filter(|_| wants(Model::EcmData));
        cells.extend(cycles.map(|cycles| (figures.term_unit().to_string(), figures.term(cycles))));
    }
    let mut add = |heading: &str, cycles| cells.push((heading.into(), figures.speed(cycles)));
    if let Some(loops) = prediction.in_core.as_ref().filter(|_| wants(Model::EcmCpu)) {
        let each = loops
            .iter()
            .map(|core| core.cycles() * figures.scale(core) * core.iterations);
        add("in the core", each.sum::<f64>() / prediction.iterations);
    }
    (prediction.rooflines.iter()).for_each(|roofline| add(&roofline.model, roofline.cycles));
    prediction.ecm.iter().for_each(|ecm| add("ECM", ecm.cycles));
    (prediction.benchmark.iter()).for_each(|run| add("measured", run.cycles));
    cells
}

//! The page of `kernroof check`: a row for each candidate.

use kernroof_results::check::{Checked, Checks};

use crate::page::{Block, Page, Section};
use crate::text::check::{cause, gain};
use crate::words::{cell, counted, percent, separated, shown};

pub(super) fn page(Checks { reference, results }: &Checks) -> Page {
    let row = |checked: &Checked| {
        let fault = checked.fault.iter().map(|fault| fault.text.clone());
        vec![
            checked.name.clone(),
            checked.verdict.to_string(),
            gain(checked),
            shown(checked.time_s),
            cell(checked.fraction_of_roof, percent),
            separated(fault.chain(checked.causes.iter().map(cause)), " "),
        ]
    };
    let headings = ["Candidate", "Verdict", "Gain", "Time", "Of roof", "Why"];
    let mut blocks = vec![Block::table(&headings, results.iter().map(row))];
    for Checked { name, warnings, .. } in results {
        let named = |warning| Block::Warning(format!("{name}: {warning}"));
        blocks.extend(warnings.iter().map(named));
    }
    let passed = results.iter().filter(|checked| checked.passes()).count();
    let candidates = counted(results.len(), "candidate");
    Page {
        title: format!("{passed} of {candidates} right and no slower"),
        subtitle: format!("against {reference}"),
        sections: vec![Section::new("", reference, blocks)],
    }
}

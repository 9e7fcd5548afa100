//! The nests of C loops, as the table that text and pages share.

use kernroof_results::finding::{Finding, Nest, Subject};

use crate::table::Table;
use crate::words::percent;

/// `None` unless they were timed apart.
pub(crate) fn table(finding: &Finding) -> Option<Table> {
    let Subject::AsWritten(loops) = &finding.subject else {
        return None;
    };
    let row = |nest: &Nest| {
        vec![
            nest.line.to_string(),
            nest.writes.join(", "),
            nest.runs.to_string(),
            nest.time_s.to_string(),
            percent(nest.share),
            nest.predicted_s.to_string(),
            (nest.bytes / nest.time_s).to_string(),
            (nest.flops / nest.time_s).to_string(),
            percent(nest.roof_s / nest.time_s),
        ]
    };
    let headings = [
        "line",
        "writes",
        "runs",
        "time",
        "share",
        "model",
        "traffic",
        "arithmetic",
        "of roof",
    ];
    (!loops.nests.is_empty()).then(|| Table::new(&headings, loops.nests.iter().map(row)))
}

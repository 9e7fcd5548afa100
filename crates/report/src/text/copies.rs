//! The summary of a GPU's copies.

use kernroof_results::copies::{CopySummary, Pinning, Rates};

use super::paragraphs::paragraphs;
use crate::table::{Align, Table};
use crate::words::{dotted, said, shown, size};

/// A table with advice.
pub fn copies(summary: &CopySummary) -> String {
    let bytes = size(summary.bytes as f64);
    let link = summary.link.as_ref().zip(summary.nominal);
    let headline = dotted([
        summary.device.clone(),
        shown(link.map(|(link, nominal)| format!("{link}, nominal {nominal} each way"))),
        format!("node {} · {bytes} · data verified", summary.memory_node),
    ]);
    let mut advice = (summary.pinning).map_or_else(Vec::new, |pinning| advice(pinning, &bytes));
    advice.push(said(
        "  A kernel waits ",
        summary.load_latency,
        " for a load from pinned memory.",
    ));
    paragraphs([vec![headline], table(summary), advice])
}

fn table(summary: &CopySummary) -> Vec<String> {
    let row = |rates: &Rates| {
        let share = rates.best_over_link().zip(summary.nominal);
        let share = share.map(|(best, nominal)| format!("{:.0}%", 100.0 * (best / nominal)));
        let star = if rates.transfers_overlap { ' ' } else { '*' };
        vec![
            rates.mem_type.by(rates.engine),
            rates.to_device.to_string(),
            rates.to_host.to_string(),
            format!("{}{star}", rates.both_ways),
            share.unwrap_or("-".into()),
            rates.latency.to_string(),
            size(rates.half_rate_bytes as f64),
        ]
    };
    let headings = [
        "memory",
        "to device",
        "to host",
        "both ways ",
        "of link",
        "latency",
        "half rate at",
    ];
    let align = |at| {
        if at == 0 {
            Align::Left(0)
        } else {
            Align::Right(0)
        }
    };
    let mut lines = Table::new(&headings, summary.rates.iter().map(row)).indented(align);
    if summary.rates.iter().any(|rates| !rates.transfers_overlap) {
        lines.push("  * The two directions did not overlap.".into());
    }
    lines
}

fn advice(
    Pinning {
        pin,
        speedup,
        pays_after_copies,
    }: Pinning,
    bytes: &str,
) -> Vec<String> {
    let pays = match pays_after_copies {
        Some(0 | 1) => "has paid for itself with the first copy".into(),
        Some(copies) => format!("has paid for itself after {copies} copies"),
        None => "does not pay here".into(),
    };
    vec![
        format!("  Pinned, a copy to the device is {speedup:.1}× as fast as from System memory."),
        format!("  Pinning {bytes} takes {pin}, and {pays}."),
    ]
}

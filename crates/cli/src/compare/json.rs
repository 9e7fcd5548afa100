//! The report for programs. Keys may be added, but never changed.

use serde_json::json;

use super::summary::Summary;

pub(super) fn render(summary: &Summary) -> String {
    let comparison = summary.comparison;
    let [old, new] = [0, 1].map(|side| {
        json!({
            "path": summary.paths[side].to_string_lossy(),
            "devices": comparison.devices[side],
            "timers": comparison.timers[side],
            "origins": summary.origins[side],
        })
    });
    let document = json!({
        "format": 1,
        "threshold": summary.threshold,
        "old": old,
        "new": new,
        "results": comparison.rows,
        "unmatched": comparison.unmatched,
        "warnings": summary.caveats(),
    });
    format!("{document:#}\n")
}

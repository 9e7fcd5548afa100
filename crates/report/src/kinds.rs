//! How to know the files again that hold or show results: an output replaces only its own kind.

use kernroof_host::{Contents, Kind};
use kernroof_results::Document::{self, *};

use crate::html::FOOTER;

/// The JSON of some kinds of document. One without results has no kind, and nothing to lose.
macro_rules! json {
    ($name:literal, $kinds:pat) => {
        Kind {
            name: $name,
            recognises: |file| matches!(document(file), Some(Empty | $kinds)),
        }
    };
}

/// What [`crate::Page::to_html`] gives.
pub const PAGE: Kind = Kind {
    name: "a page that kernroof drew",
    recognises: |file| file.tail().contains(&format!("<footer>{FOOTER}")),
};

/// What [`crate::Page::to_svg`] gives.
pub const CHART: Kind = Kind {
    name: "a chart that kernroof drew",
    recognises: |file| {
        let head = file.head();
        head.starts_with(r#"<svg xmlns="http://www.w3.org/2000/svg" role="img" "#)
            && head.contains(r#"><rect class="paper" "#)
    },
};

/// What [`crate::timeline`] gives.
pub const TIMELINE: Kind = Kind {
    name: "a timeline that kernroof wrote",
    recognises: |file| file.head().starts_with(crate::trace::HEAD),
};

/// The JSON of `analyze`.
pub const ANALYSES: Kind = json!("a JSON file of analyses", Analyses(_));

/// The JSON of the pytest fixture.
pub const MEASUREMENTS: Kind = json!("a JSON file of measurements", Measurements(_));

/// The JSON of `model`.
pub const PREDICTIONS: Kind = json!("a JSON file of predictions", Predictions(_));

/// The JSON of `probe`.
pub const MACHINES: Kind = json!("a machine file of kernroof's", Machines(_));

/// The JSON of `bench`.
pub const SUITE: Kind = json!("a JSON file of a suite", Suite(_));

/// The JSON of `compare`.
pub const COMPARISON: Kind = json!("a JSON file of a comparison", Comparison(_));

/// The JSON of `check`.
pub const CHECKS: Kind = json!("a JSON file of checks", Checks(_));

/// The JSON of `copy`.
pub const COPIES: Kind = json!("a JSON file of copies", CopySummaries(_) | CopySamples(_));

/// The Markdown of `compare`.
pub const COMPARISON_MARKDOWN: Kind = Kind {
    name: "the Markdown of a comparison",
    recognises: |file| {
        let head = file.head();
        let tally = head.lines().nth(2).unwrap_or_default();
        head.starts_with("### ")
            && tally.contains(" cannot tell, ")
            && tally.ends_with(" unmatched.")
    },
};

/// The Markdown of `bench`.
pub const SUITE_MARKDOWN: Kind = Kind {
    name: "the Markdown of a suite",
    recognises: |file| {
        let is_start = |start| file.head().starts_with(start);
        ["# Devices\n\n## [", "# Log\n\n```\n"]
            .into_iter()
            .any(is_start)
            && file.whole().contains("```\n\n# Benchmark Results\n")
    },
};

/// The CSV of `bench`.
pub const SUITE_CSV: Kind = Kind {
    name: "a CSV file of a suite",
    recognises: |file| file.head().starts_with("Benchmark,Device,Device Name,"),
};

/// The CSV of `copy`.
pub const COPIES_CSV: Kind = Kind {
    name: "a CSV file of copies",
    recognises: |file| {
        file.head()
            .starts_with("hostname,device_codename,mem_type,")
    },
};

fn document(file: &Contents) -> Option<Document> {
    let is_json = file.head().starts_with('{');
    is_json.then(|| Document::parse(&file.whole()).ok())?
}

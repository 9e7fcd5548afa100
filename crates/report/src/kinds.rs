//! How to know the files again that hold or show results: an output replaces only its own kind.

use kernroof_host::{Contents, Kind};
use kernroof_results::Document;

use crate::html::FOOTER;

/// A document without results has no kind, and nothing to lose.
macro_rules! holds {
    ($file:ident, $kind:pat) => {
        matches!(document($file), Some(Document::Empty | $kind))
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

/// The JSON of `analyze`.
pub const ANALYSES: Kind = Kind {
    name: "a JSON file of analyses",
    recognises: |file| holds!(file, Document::Analyses(_)),
};

/// The JSON of the pytest fixture.
pub const MEASUREMENTS: Kind = Kind {
    name: "a JSON file of measurements",
    recognises: |file| holds!(file, Document::Measurements(_)),
};

/// The JSON of `model`.
pub const PREDICTIONS: Kind = Kind {
    name: "a JSON file of predictions",
    recognises: |file| holds!(file, Document::Predictions(_)),
};

/// The JSON of `probe`.
pub const MACHINES: Kind = Kind {
    name: "a machine file of kernroof's",
    recognises: |file| holds!(file, Document::Machines(_)),
};

/// The JSON of `bench`.
pub const SUITE: Kind = Kind {
    name: "a JSON file of a suite",
    recognises: |file| holds!(file, Document::Suite(_)),
};

/// The JSON of `compare`.
pub const COMPARISON: Kind = Kind {
    name: "a JSON file of a comparison",
    recognises: |file| holds!(file, Document::Comparison(_)),
};

/// The JSON of `copy`.
pub const COPIES: Kind = Kind {
    name: "a JSON file of copies",
    recognises: |file| holds!(file, Document::CopySummaries(_) | Document::CopySamples(_)),
};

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

//! How to know the files again that can be drawn, or were: an output replaces only its own kind.

use kernroof_host::{Contents, Kind as FileKind};

use crate::html::FOOTER;
use crate::read::{Document, Kind};

/// What [`crate::Page::to_html`] gives.
pub const PAGE: FileKind = FileKind {
    name: "a page that kernroof drew",
    recognises: |file| file.tail().contains(&format!("<footer>{FOOTER}")),
};

/// What [`crate::Page::to_svg`] gives.
pub const CHART: FileKind = FileKind {
    name: "a chart that kernroof drew",
    recognises: |file| {
        let head = file.head();
        head.starts_with(r#"<svg xmlns="http://www.w3.org/2000/svg" role="img" "#)
            && head.contains(r#"><rect class="paper" "#)
    },
};

/// The JSON of `analyze`.
pub const ANALYSES: FileKind = FileKind {
    name: "a JSON file of analyses",
    recognises: |file| holds(file, &[Kind::Analyses]),
};

/// The JSON of the pytest fixture.
pub const MEASUREMENTS: FileKind = FileKind {
    name: "a JSON file of measurements",
    recognises: |file| holds(file, &[Kind::Timings]),
};

/// The JSON of `model`.
pub const PREDICTIONS: FileKind = FileKind {
    name: "a JSON file of predictions",
    recognises: |file| holds(file, &[Kind::Predictions]),
};

/// The JSON of `probe`.
pub const MACHINES: FileKind = FileKind {
    name: "a machine file of kernroof's",
    recognises: |file| holds(file, &[Kind::Machines]),
};

/// The JSON of `bench`.
pub const SUITE: FileKind = FileKind {
    name: "a JSON file of a suite",
    recognises: |file| holds(file, &[Kind::Suite]),
};

/// The JSON of `compare`.
pub const COMPARISON: FileKind = FileKind {
    name: "a JSON file of a comparison",
    recognises: |file| holds(file, &[Kind::Comparison]),
};

/// The JSON of `copy`.
pub const COPIES: FileKind = FileKind {
    name: "a JSON file of copies",
    recognises: |file| holds(file, &[Kind::CopySummaries, Kind::CopySamples]),
};

/// A document without results has no kind, and nothing to lose.
fn holds(file: &Contents, kinds: &[Kind]) -> bool {
    let mut document = Document::default();
    file.head().starts_with('{')
        && document.add(&file.whole()).is_ok()
        && (document.kind == Kind::Nothing || kinds.contains(&document.kind))
}

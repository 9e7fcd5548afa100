//! A page for each kind of document.

mod analysis;
mod comparison;
mod conditions;
mod copies;
mod machine;
mod prediction;
mod suite;
mod sweep;
mod timings;

use serde_json::Value;

use crate::page::{Block, Page};
use crate::read::{Document, Kind, Lenient, distinct};

pub(crate) fn of(document: &Document) -> Page {
    let results = document.value["results"].items();
    match document.kind {
        Kind::Analyses => analysis::page(results, &document.value["profile"]),
        Kind::Timings => timings::page(results, document.value["failed"].items()),
        Kind::Predictions => sweep::page(results),
        Kind::Machines => machine::page(results),
        Kind::Suite => suite::page(&document.value),
        Kind::Comparison => comparison::page(&document.value),
        Kind::CopySummaries => copies::summaries(results),
        Kind::CopySamples => copies::sweep(results),
        Kind::Nothing => Page {
            title: "No results".into(),
            ..Page::default()
        },
    }
}

/// Each is a string, or has a message.
fn warnings(result: &Value) -> impl Iterator<Item = Block> {
    result["warnings"].items().iter().map(|it| {
        let message = it.as_str().or(it["message"].as_str());
        Block::Warning(message.map_or_else(|| it["kind"].text().replace('_', " "), String::from))
    })
}

/// The first few different ones.
fn listed(names: impl IntoIterator<Item = String>) -> String {
    const MOST: usize = 4;
    let mut names = distinct(names.into_iter().filter(|it| !it.is_empty()));
    if names.len() > MOST {
        let more = names.split_off(MOST - 1).len();
        names.push(format!("{more} more"));
    }
    names.join("; ")
}

/// The device of a result, with its threads.
fn device(result: &Value) -> String {
    let name = result["device"].text();
    match result["threads"].number() {
        Some(threads) => format!("{name}, {}", crate::words::counted(threads, "thread")),
        None => name.into(),
    }
}

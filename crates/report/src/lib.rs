//! Results as people read them: text, Markdown, CSV, timelines, and HTML pages that need no network
//! and no script, whose charts are also SVG files.
//!
//! Everything is printed from the documents of `kernroof_results` alone, so a page that is made
//! later, on another computer, is the one that the command would have made. For a page, a module of
//! `pages` arranges a document in `figures`, and `chart` and `html` draw those. In every format,
//! users' text stays text.

mod chart;
pub mod csv;
mod error;
mod figures;
mod html;
pub mod kinds;
mod listing;
mod lists;
pub mod markdown;
mod nests;
mod page;
mod pages;
mod profile_rows;
mod sortable;
mod stages;
mod table;
#[cfg(test)]
mod tests;
pub mod text;
mod trace;
mod words;

pub use error::{Error, check_svg_name};
pub use page::Page;
pub use trace::timeline;

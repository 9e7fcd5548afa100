//! Results as pictures: one HTML page that needs no network and no script, or single charts as SVG.
//!
//! Everything is drawn from the JSON documents that kernroof writes, so a page that is made later,
//! on another computer, is the one that the command would have made. `read` tells what a document
//! holds, a module of `pages` arranges it in `figures`, and `chart` and `html` draw those. A key that
//! a document lacks leaves out only what needs it.

mod chart;
mod error;
mod figures;
mod html;
pub mod kinds;
mod page;
mod pages;
mod read;
#[cfg(test)]
mod tests;
mod words;

pub use error::Error;
pub use figures::samples::ranked_samples;
pub use page::Page;
pub use read::Document;

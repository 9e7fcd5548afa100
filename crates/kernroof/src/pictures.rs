//! Results as HTML pages and SVG charts, drawn from their JSON.
//!
//! ```
//! use kernroof::machine::{shipped, to_json};
//! use kernroof::pictures::Page;
//!
//! let page = Page::of(&to_json(&[shipped("h100").unwrap()]))?;
//! assert!(page.to_svg(Some("roofline"))?.contains("memory 3.06 TB/s"));
//! assert!(page.to_html().starts_with("<!DOCTYPE html>"));
//! # Ok::<(), kernroof::pictures::Error>(())
//! ```

pub use kernroof_compare::gather::{ReadError, add, add_path};
pub use kernroof_report::{Error, Page};

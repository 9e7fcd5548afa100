//! What the code of each kernel shows.
//!
//! In the process that launches it, a `reader` keeps the cubins and has a few launches inspected, and
//! `shares` turns instructions into lines. Whoever makes the report adds their `text`.

mod language;
mod reader;
mod shares;
mod text;

pub(super) use language::is_a_librarys;
pub(super) use reader::Reader;
pub(super) use shares::Found;
pub(super) use text::Texts;
pub use text::set_string_finder;

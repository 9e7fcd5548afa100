//! Results as Markdown.

mod comparison;
pub mod suite;

pub use comparison::comparison;

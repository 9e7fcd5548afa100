//! Results as typed, versioned documents: what kernroof computes, saves, compares and draws.
//!
//! A field is its JSON key. Keys may be added, but never changed. In a file that is read, a missing
//! key and a null mean the same, and leave out only what needs them. A value of the wrong type is
//! refused with its place.

#![allow(missing_docs, reason = "docs/reference/formats.md describes each key")]

/// Lets enums without data print as they are spelt in JSON.
macro_rules! prints_as_in_json {
    ($($name:ty),*) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, f)
            }
        }
    )*};
}

pub mod causes;
pub mod check;
pub mod code;
pub mod comparison;
pub mod copies;
mod document;
pub mod encoding;
mod error;
pub mod finding;
pub mod launches;
pub mod measured;
mod nest;
mod partial;
pub mod places;
pub mod prediction;
pub mod profile;
pub mod roof;
pub mod rows;
pub mod run;
pub mod suite;

pub use document::Document;
pub use error::Error;

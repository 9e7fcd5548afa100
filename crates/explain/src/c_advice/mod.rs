//! Advice on C loops that kernroof follows itself before it gives it.
//!
//! A change to the text or the flags gives a `variant`, which is compiled and predicted as the loops
//! are. The `search` keeps the changes that a judge accepts, each on top of those before it: the
//! model alone for `kernroof model`, and a clock and a comparison of results for `kernroof analyze`.

mod changes;
mod search;
mod variant;
mod wording;

pub(crate) use search::{Draft, LEAST_GAIN, Measured, Verdict, advise};
pub(crate) use variant::{Forecast, Reason, Variant};
pub(crate) use wording::untried;

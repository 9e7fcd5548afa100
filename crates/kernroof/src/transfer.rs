//! Copies between host and GPU, as `kernroof copy` measures them.
//!
//! ```no_run
//! use kernroof::transfer::{MemoryType, Combinations, Progress, parse_sizes, summary, sweep};
//!
//! println!("{}", summary(0, || false)?);
//!
//! let mut combinations = Combinations::default();
//! combinations.memory_types = vec![MemoryType::System, MemoryType::Pinned];
//! combinations.sizes = parse_sizes("4KiB..1GiB")?;
//! sweep(&combinations, |progress| {
//!     match progress {
//!         Progress::Row(row) if !row.warm_up => println!("{} B: {} ns", row.bytes, row.copy_ns),
//!         Progress::Failed(case, error) => eprintln!("{case}: {error}"),
//!         _ => {}
//!     }
//!     std::ops::ControlFlow::Continue(())
//! })?;
//! # Ok::<(), kernroof::transfer::Error>(())
//! ```

use kernroof_results::Document;
pub use kernroof_transfer::{
    Case, Combinations, CsvWriter, Direction, Engine, Error, Medians, MemoryType, PageType,
    Pinning, Progress, Rates, Row, Summary, Timed, Warning, parse_sizes, sweep,
};

use crate::report::Report;

/// Surveys a GPU, in its primary context. `interrupted` is asked between copies.
pub fn summary(device: u32, interrupted: impl FnMut() -> bool) -> Result<Report<Summary>, Error> {
    let result = kernroof_transfer::summary(device, interrupted)?;
    Ok(Report {
        text: kernroof_report::text::copies(&result.figures),
        document: Document::CopySummaries(vec![result.figures.clone()]),
        result,
    })
}

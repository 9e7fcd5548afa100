//! Copies between host and GPU, as `kernroof copy` measures them.
//!
//! ```no_run
//! use kernroof::transfer::{MemoryType, Plan, Progress, parse_sizes, summary, sweep};
//!
//! println!("{}", summary(0, || false)?);
//!
//! let mut plan = Plan::default();
//! plan.memory_types = vec![MemoryType::System, MemoryType::Pinned];
//! plan.sizes = parse_sizes("4KiB..1GiB")?;
//! sweep(&plan, |progress| {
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
    Case, Combinations as Plan, CsvWriter, Direction, Engine, Error, Medians, MemoryType, PageType,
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

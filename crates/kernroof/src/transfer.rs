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

pub use kernroof_transfer::{
    Case, Combinations, CsvWriter, Direction, Engine, Error, Medians, MemoryType, PageType,
    Pinning, Progress, Rates, Row, Summary, Timed, Warning, parse_sizes, summary, sweep,
};

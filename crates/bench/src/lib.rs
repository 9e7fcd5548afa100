//! Benchmark suites, with NVBench's flags and result files and kernroof's timer.
//!
//! A [`Benchmark`] has axes, and a [`State`] for each GPU and each combination of their values.
//! [`run`] reads the flags and hands one state after another to the benchmark's function. That
//! prepares its data, and has a [`Trial`] time its launcher. The files follow each state.
//!
//! ```
//! use kernroof_bench::{Axis, Benchmark, Ending, Kind, Launches, Value, run};
//!
//! let mut sum = Benchmark::new("sum");
//! sum.is_cpu_only = true;
//! sum.add_axis(Axis::powers_of_two("Elements", &[8, 12])?)?;
//!
//! let ending = run(&[sum], &["--quiet".into()], |_, state| {
//!     let Ok(&Value::Integer(elements)) = state.value("Elements", Kind::Integer) else {
//!         unreachable!("the axis was declared above");
//!     };
//!     let numbers = vec![1.0_f64; elements as usize];
//!     let mut launcher = || _ = std::hint::black_box(numbers.iter().sum::<f64>());
//!     if let Some(trial) = state.trial(Launches::Batched).unwrap() {
//!         state.record(trial.run(&mut launcher).unwrap());
//!     }
//!     Ok(())
//! })?;
//! assert_eq!(ending, Ending::Finished);
//! # Ok::<(), kernroof_bench::Error>(())
//! ```

mod axis;
mod benchmark;
mod criterion;
mod error;
mod flags;
mod gpu;
mod log;
mod range;
mod record;
mod report;
mod run;
mod settings;
mod specification;
mod state;
mod summary;
mod trial;
mod worklist;

pub use axis::Axis;
pub use benchmark::Benchmark;
pub use criterion::Criterion;
pub use error::Error;
pub use flags::{flags, help};
pub use kernroof_results::suite::{Kind, Value};
pub use record::Record;
pub use run::{Ending, Failure, run};
pub use settings::Settings;
pub use state::{State, Traffic};
pub use trial::{Launches, Trial};

//! How fast is a kernel, how fast could it be, and what closes the gap?
//!
//! A [`stencil::Stencil`] is lowered to a [`Kernel`], and an [`Executable`] runs that on a GPU or
//! the CPU. [`analyze`] checks a call, times it and finds its roof. [`measure`] times anything
//! else, and [`profile`] explains the GPU kernels that it launches.
//!
//! ```
//! use kernroof::stencil::Stencil;
//! use kernroof::{Arguments, Executable, Layout, Place, analyze};
//!
//! // dst[i] = src[i]
//! let stencil: Stencil = serde_json::from_str(r#"{
//!     "name": "copy",
//!     "fields": [
//!         {"name": "dst", "spatial_dimensions": 1, "shape": [null], "layout": [0]},
//!         {"name": "src", "spatial_dimensions": 1, "shape": [null], "layout": [0]}
//!     ],
//!     "nodes": [
//!         {"integer": "0"},
//!         {"access": {"field": 0, "offsets": [0], "components": []}},
//!         {"access": {"field": 1, "offsets": [0], "components": []}}
//!     ],
//!     "assignments": [{"target": 1, "value": 2}],
//!     "default_dtype": "float64"
//! }"#)?;
//! let executable = Executable::new(stencil.lower()?, Default::default());
//!
//! let (dst, src) = (vec![0.0_f64; 1000], vec![1.0_f64; 1000]);
//! let layout = |array: &[f64]| Layout::row_major(array.as_ptr() as u64, &[1000], 8);
//! let arguments = Arguments {
//!     layouts: vec![layout(&dst), layout(&src)],
//!     scalars: vec![],
//!     place: Place::Host,
//! };
//! // SAFETY: the layouts are those of two vectors that outlive the call.
//! let analysis = unsafe { analyze(&executable, &arguments, &Default::default(), || false) }?;
//! assert_eq!(analysis.bytes().0, 16_000.0);
//! println!("{analysis}");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`measure`] takes a closure. It follows the work to a GPU, whichever library launches it.
//!
//! ```
//! use kernroof::timing::{Options, with_setup};
//!
//! let numbers = std::cell::RefCell::new(Vec::new());
//! let refill = || *numbers.borrow_mut() = Vec::from_iter((0..1000).rev());
//! let mut sort = with_setup(refill, || numbers.borrow_mut().sort());
//! let options = Options { samples: Some(50), ..Options::default() };
//! let measurement = kernroof::measure(&mut sort, &options)?;
//! assert_eq!(measurement.samples.len(), 50);
//! println!("{measurement}");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Compatibility
//!
//! What these pages show is kept, unless CHANGELOG.md gives a step to upgrade. Enums may gain variants
//! and structs may gain fields, so match with a `_` arm, and build options from their defaults. The
//! `kernroof-*` crates are internal.

pub mod machine;
pub mod model;
pub mod pictures;
mod report;
pub mod transfer;

pub use kernroof_explain::analysis::{Error, NoCeilings, Options as AnalysisOptions};
pub use kernroof_explain::profile::{
    Declared, InvalidWork, KernelFilter, Options as ProfileOptions,
};
pub use kernroof_ir::{Border, Constant, Kernel, Layout, Rotation, Type, stencil};
pub use kernroof_results as results;
pub use kernroof_results::causes::{Cause, CauseKind};
pub use kernroof_results::roof::Limiter;
pub use kernroof_runtime::{
    ArgumentError, Arguments, ArrayArgument, Check, Effort, Error as KernelError, Executable, Gpu,
    Options as KernelOptions, Place, Target, Trial, Tuning,
};
pub use kernroof_timing as timing;
pub use kernroof_timing::{Measurement, measure};
pub use report::{Analysis, Profile, Report, analyze, profile};

/// Physical quantities as types. Each holds SI base units, and prints with a decimal prefix.
pub mod units {
    pub use kernroof_units::{
        Bytes, BytesPerSecond, Cycles, Flops, FlopsPerSecond, Hertz, Seconds,
    };
}

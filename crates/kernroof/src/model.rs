//! Predicts loops without running them: layer conditions, cache simulation, ECM and Roofline.
//!
//! ```
//! use kernroof::model::{CSource, Machine, Model, Options};
//!
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../model/tests/cpu/small.yml");
//! let machine = Machine::read(path.as_ref())?;
//! let copy = "double a[N], b[N]; for (int i = 0; i < N; ++i) b[i] = a[i];";
//! let source = CSource::parse("copy.c", copy.as_bytes(), None)?;
//! let mut options = Options::default();
//! options.models = vec![Model::EcmData];
//! let sizes = [("N".to_owned(), 10_000_000)].into();
//! let report = source.model(&sizes, &machine, &options, &mut || false)?;
//! assert_eq!(report.links[0].loaded_lines.round(), 2.0);
//! println!("{report}");
//! # Ok::<(), kernroof::model::Error>(())
//! ```

pub use kernroof_explain::model::{
    CSource, Error, Link, Machine, Model, Options, Predictor, Report, Unit, arguments_of_shape,
    of_kernel,
};

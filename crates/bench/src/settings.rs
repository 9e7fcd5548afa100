//! How a state is measured. A benchmark's settings are copied to each of its states.
//!
//! Scripts and flags set them by name, so that each is checked in one place.

use kernroof_units::Seconds;

use crate::range::Range;
use crate::{Criterion, Error, Value};

/// The settings of a benchmark or a state, with NVBench's names and defaults.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    /// When to stop sampling.
    pub criterion: Criterion,
    pub(crate) min_samples: usize,
    pub(crate) timeout: Seconds,
    /// Negative for none, like the next.
    pub(crate) skip_time: Seconds,
    pub(crate) cold_max_warmup_walltime: Seconds,
    pub(crate) cold_warmup_runs: usize,
    pub(crate) batch_target_time: Seconds,
    pub(crate) throttle_threshold: f64,
    pub(crate) throttle_recovery_delay: Seconds,
    pub(crate) run_once: bool,
    pub(crate) profile: bool,
    pub(crate) no_batch: bool,
    pub(crate) no_roof: bool,
    /// Only kept for scripts to read, like the next: kernroof's timers cannot deadlock.
    disable_blocking_kernel: bool,
    blocking_kernel_timeout: Seconds,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            criterion: Criterion::default(),
            min_samples: 10,
            timeout: Seconds(15.0),
            skip_time: Seconds(-1.0),
            cold_max_warmup_walltime: Seconds(-1.0),
            cold_warmup_runs: 1,
            batch_target_time: Seconds(0.5),
            throttle_threshold: 0.75,
            throttle_recovery_delay: Seconds(0.05),
            run_once: false,
            profile: false,
            no_batch: false,
            no_roof: false,
            disable_blocking_kernel: false,
            blocking_kernel_timeout: Seconds(30.0),
        }
    }
}

enum Field<'a> {
    Number(&'a mut f64, Range),
    Count(&'a mut usize),
    Switch(&'a mut bool),
}

impl Settings {
    /// Changes a setting, such as `min_samples`. A switch takes 0 or 1.
    pub fn set(&mut self, name: &str, value: &Value) -> Result<(), Error> {
        match self.field(name)? {
            Field::Number(field, range) => *field = range.check(name, value)?,
            Field::Count(field) => *field = Range::Count.check(name, value)? as usize,
            Field::Switch(field) => *field = Range::Finite.check(name, value)? != 0.0,
        }
        // The first call compiles and allocates, so it never counts.
        self.cold_warmup_runs = self.cold_warmup_runs.max(1);
        Ok(())
    }

    /// Reads a setting.
    pub fn get(mut self, name: &str) -> Result<Value, Error> {
        Ok(match self.field(name)? {
            Field::Number(field, _) => Value::Float(*field),
            Field::Count(field) => Value::Integer(*field as i64),
            Field::Switch(field) => Value::Integer((*field).into()),
        })
    }

    fn field(&mut self, name: &str) -> Result<Field<'_>, Error> {
        use Field::{Count, Number, Switch};
        use Range::{Finite, Fraction, NotNegative, Positive};
        Ok(match name {
            "min_samples" => Count(&mut self.min_samples),
            "timeout" => Number(&mut self.timeout.0, NotNegative),
            "skip_time" => Number(&mut self.skip_time.0, Finite),
            "cold_max_warmup_walltime" => Number(&mut self.cold_max_warmup_walltime.0, Finite),
            "cold_warmup_runs" => Count(&mut self.cold_warmup_runs),
            "batch_target_time" => Number(&mut self.batch_target_time.0, Positive),
            "throttle_threshold" => Number(&mut self.throttle_threshold, Fraction),
            "throttle_recovery_delay" => Number(&mut self.throttle_recovery_delay.0, NotNegative),
            "run_once" => Switch(&mut self.run_once),
            "profile" => Switch(&mut self.profile),
            "no_batch" => Switch(&mut self.no_batch),
            "no_roof" => Switch(&mut self.no_roof),
            "disable_blocking_kernel" => Switch(&mut self.disable_blocking_kernel),
            "blocking_kernel_timeout" => Number(&mut self.blocking_kernel_timeout.0, Finite),
            _ => {
                return Err(Error::UnknownName {
                    what: "setting",
                    name: name.into(),
                    known: "the flags in --help, spelled with underscores".into(),
                });
            }
        })
    }
}

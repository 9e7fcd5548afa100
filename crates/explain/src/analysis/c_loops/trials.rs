//! Judges a piece of advice by running the loops that follow it.

use kernroof_cfront::Loops;
use kernroof_timing::Measurement;
use kernroof_units::Seconds;

use super::agreement::{Tolerance, compare_all};
use super::request::Request;
use crate::as_written::{self, Build, Data, Run, RunOptions};
use crate::c_advice::{Draft, LEAST_GAIN, Measured, Reason, Variant, Verdict};

/// Loops that take no longer are tried even if the model expects nothing.
const CHEAP: Seconds = Seconds(0.1);
/// The time for one trial's samples.
const BUDGET: Seconds = Seconds(0.1);
/// A smaller gain may be a change in the machine's load, so both sides are timed once more.
const CLEAR_GAIN: f64 = 1.5;

pub(super) struct Trials<'a> {
    pub request: &'a Request<'a>,
    /// Those of the loops as written.
    pub options: RunOptions,
    /// As they leave it.
    pub expected: &'a Data,
    /// With the advice that has been accepted.
    pub time: Seconds,
    pub improved: Option<Improved>,
}

/// The loops with the accepted advice that needs no other flags and reorders no sum.
pub(super) struct Improved {
    pub variant: Variant,
    pub measurement: Measurement,
    /// From the result as written.
    pub difference: f64,
}

impl Trials<'_> {
    pub fn judge(&mut self, before: &Variant, draft: &Draft) -> Result<Verdict, Reason> {
        let after = &draft.variant;
        let predicted = before.prediction.time / after.prediction.time;
        if predicted < LEAST_GAIN && self.time > CHEAP {
            return Ok(Verdict::NoGain);
        }
        let run = match self.run(&after.loops, &after.build) {
            Err(as_written::Error::Interrupted) => Err(as_written::Error::Interrupted)?,
            Err(_) => return Ok(Verdict::NoGain),
            Ok(run) => run,
        };
        let (mut time, mut gain) = (run.measurement.median, self.time / run.measurement.median);
        let is_in_doubt = gain < CLEAR_GAIN || predicted < LEAST_GAIN;
        if gain >= LEAST_GAIN && is_in_doubt && self.time <= CHEAP {
            let old = self.run(&before.loops, &before.build)?.measurement.median;
            time = self.run(&after.loops, &after.build)?.measurement.median;
            gain = gain.min(old / time);
        }
        if gain < LEAST_GAIN {
            return Ok(Verdict::NoGain);
        }
        Ok(match self.difference(draft, run.data)? {
            Ok(difference) => {
                self.time = time;
                if draft.is_exact() {
                    self.improved = Some(Improved {
                        variant: after.clone(),
                        measurement: run.measurement,
                        difference,
                    });
                }
                Verdict::Accepted(Some(Measured { gain, difference }))
            }
            Err(how) => Verdict::Differs(gain, how),
        })
    }

    fn run(&self, loops: &Loops, build: &Build) -> Result<Run, as_written::Error> {
        let mut options = self.options;
        (options.values, options.times_nests) = (Some(self.expected.values()), false);
        (options.timing.budget, options.timing.time_limit) = (BUDGET, BUDGET * 3.0);
        as_written::run(loops, build, &options, &mut || (self.request.interrupted)())
    }

    fn difference(&self, draft: &Draft, found: Data) -> Result<Result<f64, String>, Reason> {
        let Request { loops, build, .. } = *self.request;
        if draft.reorders() {
            let terms = draft.variant.prediction.traffic.passes();
            let tolerance = Tolerance::of_sums(terms).at_most(1e-2);
            return Ok(compare_all(&found, self.expected, tolerance));
        }
        if let Ok(difference) = compare_all(&found, self.expected, Tolerance::USUAL) {
            return Ok(Ok(difference));
        }
        // Rounding can grow without bound, or flip a branch. Without fused operations there is none.
        drop(found);
        let found = self.run(&draft.variant.loops, &build.strict())?.data;
        let expected = self.run(loops, &build.strict())?.data;
        Ok(compare_all(&found, &expected, Tolerance::USUAL))
    }
}

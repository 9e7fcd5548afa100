//! What the figures mean, and what to try next.
//!
//! The roof names a ceiling, which is the kernel's real limit only if the kernel comes near it.
//! Further below, the words say so, and offer only causes that the kernel is known to have.

use std::fmt;

use kernroof_ir::Type;
use kernroof_units::{Bytes, Seconds};

use super::findings::{Analysis, CEILING_ERROR};
use super::roof::{Limiter, time_through_memory};

/// From this share of the roof on, there is little left to gain.
const NEAR: f64 = 0.85;
/// Below this share, something other than the roof's ceiling takes most of the time.
const FAR: f64 = 0.5;
/// A tiny kernel also waits for its first loads, so it stays further below its roof.
const FAR_FOR_OVERHEAD: f64 = 0.2;
/// A smaller predicted gain is within the error of the models.
const LEAST_GAIN: f64 = 1.05;
/// The share of the time from which overhead is worth a mention.
const NOTABLE_OVERHEAD: f64 = 0.1;

/// Where a kernel stands against its roof.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    Above,
    Tiny,
    Near,
    Below,
    FarBelow,
}

/// Something that the user can change.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Advice {
    MoreCells,
    Contiguous { array: String },
    FewerSlowOperations { per_cell: u64 },
    SinglePrecision,
    Tune,
    FitsBarely { resident: Bytes, uncached: Seconds },
}

impl Analysis {
    fn standing(&self) -> Standing {
        match self.fraction_of_roof() {
            share if self.limiter() == Limiter::Overhead && share >= FAR_FOR_OVERHEAD => {
                Standing::Tiny
            }
            share if share > 1.0 + CEILING_ERROR => Standing::Above,
            share if share >= NEAR => Standing::Near,
            share if share >= FAR => Standing::Below,
            _ => Standing::FarBelow,
        }
    }

    /// The conclusion, in one sentence.
    pub(crate) fn verdict(&self) -> String {
        if self.is_wrong() {
            return "THE RESULT IS WRONG: it differs from the reference interpreter's.".into();
        }
        let ceiling = match (self.limiter(), self.threads()) {
            (Limiter::Overhead, None) => "launch overhead".into(),
            (Limiter::Overhead, Some(_)) => "call overhead".into(),
            (Limiter::Compute, _) => "arithmetic".into(),
            (level, _) => format!("{level} bandwidth"),
        };
        let gain = 1.0 / self.fraction_of_roof();
        match self.standing() {
            Standing::Above => {
                format!("Faster than the measured {ceiling} allows: do not trust this roof.")
            }
            Standing::Tiny => format!("Limited by {ceiling}: each call has too little to do."),
            Standing::Near if self.fused().is_some() => {
                format!(
                    "Limited by {ceiling}: {} steps in a pass cannot get much faster.",
                    self.depth()
                )
            }
            Standing::FarBelow if self.fused().is_some() => format!(
                "The roof is set by {ceiling}, and would allow {gain:.1}×; it leaves out what fusing \
                 costs in overlap and in moves between neighbours."
            ),
            Standing::Near => format!("Limited by {ceiling}: one sweep cannot get much faster."),
            Standing::Below => {
                format!("The roof is set by {ceiling}, and leaves room for at most {gain:.1}×.")
            }
            Standing::FarBelow => {
                let cause = self
                    .modelled_cause()
                    .map_or("so something else limits it".into(), |it| {
                        format!("but most of the time goes to {it}")
                    });
                format!("Far below its roof: {ceiling} would allow {gain:.1}×, {cause}.")
            }
        }
    }

    /// The busiest resource, if the model accounts for the time and that resource for most of it.
    fn modelled_cause(&self) -> Option<&str> {
        let predicted = self.predicted.as_ref().ok()?;
        let busiest = predicted
            .parts
            .first()
            .filter(|it| it.time / self.time() >= FAR)?;
        (predicted.time / self.time() <= 1.0 / FAR).then_some(&busiest.name)
    }

    /// What to try, the most promising first.
    pub(crate) fn advice(&self) -> Vec<Advice> {
        let is_double = self.subject.types.contains(&Type::Float64);
        let per_cell = self.work.slow_operations;
        let is_short = self.machine.overhead / self.time() >= NOTABLE_OVERHEAD;
        let advice = match self.standing() {
            _ if self.is_wrong() => vec![],
            Standing::Above => vec![],
            Standing::Tiny if self.stepped.is_some() => vec![],
            Standing::Tiny => vec![Some(Advice::MoreCells)],
            Standing::Near => vec![is_double.then_some(Advice::SinglePrecision)],
            Standing::Below | Standing::FarBelow => vec![
                (self.subject.scattered.clone()).map(|array| Advice::Contiguous { array }),
                (per_cell > 0).then_some(Advice::FewerSlowOperations { per_cell }),
                self.fits_barely().filter(|_| self.fused().is_none()),
                self.fused().map(|_| Advice::Tune),
                (is_short && self.stepped.is_none()).then_some(Advice::MoreCells),
            ],
        };
        advice.into_iter().flatten().collect()
    }

    /// The advice with its predicted gains, without what would gain nothing, and the CPU model's own.
    pub(crate) fn advice_in_words(&self) -> Vec<String> {
        let predicted = self.predicted.as_ref().ok().filter(|_| !self.is_wrong());
        let words = |advice: Advice| {
            let gain = predicted.and_then(|it| match advice {
                Advice::Contiguous { .. } => it.if_dense.map(|gain| (gain, "")),
                Advice::FewerSlowOperations { .. } => it.if_simple.map(|gain| (gain, "up to ")),
                _ => None,
            });
            match gain {
                Some((..LEAST_GAIN, _)) => None,
                Some((gain, bound)) => {
                    Some(format!("{advice} Predicted {bound}{gain:.1}× faster."))
                }
                None => Some(advice.to_string()),
            }
        };
        let modelled = predicted
            .iter()
            .flat_map(|it| &it.advice)
            .map(ToString::to_string);
        (self
            .loop_advice
            .clone()
            .filter(|_| !self.is_wrong())
            .into_iter())
        .chain(self.advice().into_iter().filter_map(words))
        .chain(modelled)
        .collect()
    }

    /// Real caches keep less than the roof grants them once the data is near their size.
    fn fits_barely(&self) -> Option<Advice> {
        let capacity: Bytes = self.machine.caches.iter().map(|it| it.capacity).sum();
        let (resident, uncached) = (
            self.work.resident,
            time_through_memory(&self.machine, &self.work),
        );
        (resident > capacity / 2.0 && self.roof() < uncached * NEAR)
            .then_some(Advice::FitsBarely { resident, uncached })
    }
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MoreCells => f.write_str(
                "give each call more cells; bind() cuts what Python adds on top of this time.",
            ),
            Self::Contiguous { array } => write!(
                f,
                "neighbouring cells of {array:?} lie apart in memory; store all arrays densely, in \
                 one order of axes, with components outermost."
            ),
            Self::FewerSlowOperations { per_cell } => write!(
                f,
                "divisions, roots and maths functions ({per_cell} per cell) take far longer than \
                 the one operation that the roof counts; precompute what you can."
            ),
            Self::FitsBarely { resident, uncached } => write!(
                f,
                "the roof counts on caches that keep all they can of {resident}, which few do; \
                 through memory it would be {uncached}. Smaller arrays would stay in cache."
            ),
            Self::Tune => {
                f.write_str("tune() measures other depths and tiles, and keeps the fastest.")
            }
            Self::SinglePrecision => f.write_str(
                "float32 fields would halve the data and speed up the arithmetic, if their \
                 precision is enough.",
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use kernroof_runtime::Verdict;

    use super::super::fixtures::sweep;
    use super::*;

    #[test]
    fn only_a_kernel_near_its_roof_is_told_that_it_cannot_get_faster() {
        let verdicts =
            [4000.0, 7900.0, 9000.0, 12000.0, 80000.0].map(|it| Analysis::example(it).verdict());
        let expected = [
            "Faster than the measured memory bandwidth allows: do not trust this roof.",
            "Limited by memory bandwidth: one sweep cannot get much faster.",
            "Limited by memory bandwidth: one sweep cannot get much faster.",
            "The roof is set by memory bandwidth, and leaves room for at most 1.5×.",
            "Far below its roof: memory bandwidth would allow 10.0×, but most of the time goes to L2-MEM.",
        ];
        assert_eq!(verdicts, expected);
    }

    #[test]
    fn overhead_is_blamed_only_where_it_is_a_good_part_of_the_time() {
        let mut analysis = Analysis::example(30000.0);
        analysis.machine.overhead = Seconds(10000.0);
        assert!(analysis.verdict().starts_with("Limited by call overhead"));
        assert_eq!(analysis.advice(), [Advice::MoreCells]);
        analysis.timing.median = Seconds(1e6);
        assert!(analysis.verdict().starts_with("Far below"));
        assert_eq!(analysis.advice(), []);
    }

    #[test]
    fn data_near_the_size_of_the_caches_is_told_the_time_through_memory() {
        let advice = |half| {
            let mut analysis = Analysis::example(1200.0);
            analysis.work = sweep(half, half);
            analysis.advice()
        };
        let (resident, uncached) = (Bytes(1200.0), Seconds(600.0));
        assert_eq!(advice(600.0), [Advice::FitsBarely { resident, uncached }]);
        assert_eq!(advice(100.0), []);
    }

    #[test]
    fn causes_are_offered_only_where_there_is_a_gap() {
        let advice = |time, check| {
            let mut analysis = Analysis::example(time);
            analysis.subject.types = vec![Type::Float64];
            analysis.work.slow_operations = 2;
            analysis.check = check;
            analysis.advice()
        };
        assert_eq!(
            advice(8100.0, Verdict::Identical),
            [Advice::SinglePrecision]
        );
        assert_eq!(
            advice(1e5, Verdict::Identical),
            [Advice::FewerSlowOperations { per_cell: 2 }]
        );
        assert_eq!(advice(1e5, Verdict::Different(String::new())), []);
    }
}

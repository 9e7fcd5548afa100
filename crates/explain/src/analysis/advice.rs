//! What the figures mean, and what to try next.
//!
//! The roof names a ceiling, which is the kernel's real limit only if the kernel comes near it.
//! So it is if the kernel is as fast as a copy that was timed in turns with it. Further below, the
//! words name the model's limit, and offer only causes that the kernel is known to have.

use kernroof_results::finding::Finding;
use kernroof_results::roof::{Bound, Limiter};
use kernroof_units::Bytes;
use kernroof_units::text::counted;

use super::evidence::Evidence;
use crate::roof::{CEILING_ERROR, NEAR, Traffic, at_most, ceiling};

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
    /// As fast as the machine moves its bytes now, which is less than at its best.
    LikeCopy,
    Below,
    FarBelow,
}

/// The finding with its verdict and its advice.
pub(super) fn conclude(evidence: &Evidence) -> Finding {
    let mut finding = evidence.finding();
    if finding.is_wrong() {
        finding.verdict =
            "THE RESULT IS WRONG: it differs from the reference interpreter's.".into();
        return finding;
    }
    finding.verdict = verdict(evidence, &finding);
    let modelled = evidence
        .predicted
        .iter()
        .flat_map(|predicted| &predicted.advice);
    finding.advice = advice(evidence, &finding).into_iter().flatten().collect();
    finding.advice.extend(modelled.map(ToString::to_string));
    finding
}

fn standing(finding: &Finding) -> Standing {
    let of_copy = (finding.copy_time()).map_or(0.0, |copy| copy / finding.time_s);
    match finding.fraction_of_roof.unwrap_or(f64::INFINITY) {
        FAR_FOR_OVERHEAD.. if finding.limiter == Some(Limiter::Overhead) => Standing::Tiny,
        share if share > 1.0 + CEILING_ERROR => Standing::Above,
        NEAR.. => Standing::Near,
        _ if of_copy >= NEAR => Standing::LikeCopy,
        share if share.max(of_copy) >= FAR => Standing::Below,
        _ => Standing::FarBelow,
    }
}

/// The conclusion.
fn verdict(evidence: &Evidence, finding: &Finding) -> String {
    let standing = standing(finding);
    let is_limit = |bound: &&Bound| standing != Standing::LikeCopy || bound.bytes.is_some();
    let limiter = finding.bounds.iter().find(is_limit);
    let ceiling = match (
        limiter.map_or(Limiter::Overhead, |bound| bound.limiter),
        finding.threads,
    ) {
        (Limiter::Overhead, None) => "launch overhead".into(),
        (Limiter::Overhead, Some(_)) => "call overhead".into(),
        (limiter, _) => ceiling(limiter),
    };
    let gain = finding.time_s / finding.roof_s.unwrap_or_default();
    let passes = match finding.iterate() {
        Some(run) if run.passes.len() > 1 => "separate passes".into(),
        _ if finding.is_fused() => format!(
            "{} in a pass",
            counted(finding.fused_steps().unwrap_or(1), "step")
        ),
        _ => "one sweep".into(),
    };
    let cause = cause(evidence, finding).map(|cause| format!(" {cause}."));
    let copy = finding.copy_time().map(|copy| finding.time_s / copy);
    let copy = copy.map(|gain| format!(" A plain copy is {gain:.1}× as fast."));
    let cause = String::from_iter(copy.into_iter().chain(cause));
    match (standing, finding.is_fused()) {
        (Standing::Above, _) => {
            format!("Faster than the measured {ceiling} allows: do not trust this roof.")
        }
        (Standing::Tiny, _) => format!("Limited by {ceiling}: each call has too little to do."),
        (Standing::Near, _) => format!("Limited by {ceiling}: {passes} cannot get much faster."),
        (Standing::LikeCopy, _) => format!(
            "Limited by {ceiling}: it is about as fast as a plain copy. The roof, from this \
             machine's best samples, is {gain:.1}× as fast."
        ),
        // Operations can be spared, so only the traffic bounds every form of it.
        (Standing::Below, _) if finding.limiter == Some(Limiter::Compute) => {
            format!(
                "The roof is set by {ceiling}, and would allow {gain:.1}× with these operations.{cause}"
            )
        }
        (Standing::Below, _) => {
            format!(
                "The roof is set by {ceiling}, and leaves {passes} room for {}.{cause}",
                at_most(gain)
            )
        }
        (Standing::FarBelow, true) => format!(
            "The roof is set by {ceiling}, and would allow {gain:.1}×; it leaves out what fusing \
             costs in overlap and in moves between neighbours."
        ),
        (Standing::FarBelow, false) => {
            format!("Far below its roof: {ceiling} would allow {gain:.1}×.{cause}")
        }
    }
}

/// What limits a kernel that is below its roof, as far as the model and the times of stages tell.
fn cause(evidence: &Evidence, finding: &Finding) -> Option<String> {
    let stages = finding.iterate().into_iter().flat_map(|run| &run.stages);
    let slowest = stages.max_by(|a, b| a.share.total_cmp(&b.share));
    if let Some(stage) = slowest.filter(|stage| stage.share < 1.0 && !finding.is_fused()) {
        let (name, percent) = (&stage.name, 100.0 * stage.share);
        return Some(format!(
            "The longest stage is {name}, with {percent:.0}% of the time"
        ));
    }
    let predicted = evidence.predicted.as_ref().ok()?;
    let (limit, share) = (
        predicted.limit.as_ref()?,
        finding.prediction.as_ref()?.time_s / finding.time_s,
    );
    Some(if share >= FAR {
        format!("By the model, most time goes to {limit}")
    } else if predicted.leaps {
        "Its loads leap further than the prefetchers follow, and wait for memory's latency".into()
    } else {
        let percent = 100.0 * share;
        format!("The model explains only {percent:.0}% of the time, most of that by {limit}")
    })
}

/// What to try, the most promising first.
fn advice(evidence: &Evidence, finding: &Finding) -> Vec<Option<String>> {
    let is_short = evidence.ceilings.overhead / finding.time_s >= NOTABLE_OVERHEAD;
    let more_cells = (finding.iterate().is_none()).then(|| {
        "give each call more cells; bind() cuts what Python adds on top of this time.".into()
    });
    let narrower = evidence.is_double.then(|| {
        "float32 fields would halve the data and speed up the arithmetic, if their precision is \
         enough."
            .into()
    });
    match standing(finding) {
        Standing::Above => vec![],
        Standing::Tiny => vec![more_cells],
        Standing::Near => vec![narrower],
        Standing::LikeCopy => vec![narrower, fits_barely(evidence, finding)],
        Standing::Below | Standing::FarBelow => vec![
            contiguous(evidence),
            fewer_slow_operations(evidence),
            if finding.is_fused() {
                Some("tune() measures other depths and tiles, and keeps the fastest.".into())
            } else {
                fits_barely(evidence, finding)
            },
            more_cells.filter(|_| is_short),
        ],
    }
}

/// The advice with its predicted gain, unless that is nothing.
fn with_gain(advice: String, bound: &str, gain: Option<f64>) -> Option<String> {
    match gain {
        Some(..LEAST_GAIN) => None,
        Some(gain) => Some(format!("{advice} Predicted {bound}{gain:.1}× faster.")),
        None => Some(advice),
    }
}

fn contiguous(evidence: &Evidence) -> Option<String> {
    let array = evidence.scattered.as_ref()?;
    let advice = format!(
        "neighbouring cells of {array:?} lie apart in memory; store all arrays densely, in one \
         order of axes, with components outermost."
    );
    let predicted = evidence.predicted.as_ref().ok();
    with_gain(advice, "", predicted.and_then(|gains| gains.if_dense))
}

fn fewer_slow_operations(evidence: &Evidence) -> Option<String> {
    let per_cell = Some(evidence.work.slow_operations).filter(|&count| count > 0)?;
    let advice = format!(
        "divisions, roots and maths functions ({per_cell} per cell) take far longer than the one \
         operation that the roof counts; precompute what you can."
    );
    let predicted = evidence.predicted.as_ref().ok();
    with_gain(
        advice,
        "up to ",
        predicted.and_then(|gains| gains.if_simple),
    )
}

/// Real caches keep less than the roof grants them once the data is near their size.
fn fits_barely(Evidence { ceilings, work, .. }: &Evidence, finding: &Finding) -> Option<String> {
    let capacity: Bytes = ceilings.caches.iter().map(|cache| cache.capacity).sum();
    let all = Traffic {
        updated: work.updated,
        ..Traffic::new(Limiter::Memory, work.loaded, work.stored)
    };
    let (resident, uncached) = (work.resident, all.time(ceilings)?);
    let could_fit = resident > capacity / 2.0 && resident < capacity * 2.0;
    let matters = uncached / finding.time_s >= FAR;
    (could_fit && matters && finding.roof_s? < uncached * NEAR).then(|| {
        format!(
            "the roof counts on caches that keep all they can of {resident}, which few do; through \
             memory it would be {uncached}. Smaller arrays would stay in cache."
        )
    })
}

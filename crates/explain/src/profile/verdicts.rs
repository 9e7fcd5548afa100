//! Where a profile and its parts stand, in a sentence or two.
//!
//! "At most" is said only of the roof of the work that is needed. That of the work done says what limits
//! a kernel as it is.

use kernroof_cuda::Route;
use kernroof_results::causes::Cause;
use kernroof_results::finding::{BoundBy, Finding};
use kernroof_results::roof::Limiter;
use kernroof_units::Seconds;

use super::entry::Entry;
use super::whole::Whole;
use crate::roof::{ABOVE_ROOF, NEAR, at_most, ceiling};

/// A shorter kernel spends most of its time starting and ending.
const SHORT: Seconds = Seconds(10e-6);
/// Causes that promise less than this for the whole are left to the advice.
const NOTABLE: f64 = 1.1;
/// A bound that leaves less room than this is close enough to say that little is left.
const TIGHT: f64 = 1.5;

pub(super) fn on_part(entry: &Entry, finding: &Finding) -> String {
    let cause = entry
        .causes
        .first()
        .map(|cause| format!(" Its first cause is {}.", summary(cause)));
    place_under_roof(entry, finding) + &cause.unwrap_or_default()
}

/// Such as `spills, for about 3.1×`.
pub(super) fn summary(cause: &Cause) -> String {
    let gain = cause.gain.map(|gain| format!(", for about {gain:.1}×"));
    format!("{}{}", cause.kind, gain.unwrap_or_default())
}

fn place_under_roof(entry: &Entry, finding: &Finding) -> String {
    let Some((limiter, fraction)) = finding.limiter.zip(finding.fraction_of_roof) else {
        let why = entry.uncounted.as_ref().map(|why| format!(", {why}"));
        return format!("It has no roof{}.", why.unwrap_or_default());
    };
    let (ceiling, percent) = (ceiling(limiter), 100.0 * fraction);
    match limiter {
        Limiter::Memory if fraction > ABOVE_ROOF => {
            "It beats memory bandwidth, so L2 held data that came from memory when it was counted."
                .into()
        }
        _ if fraction > ABOVE_ROOF => {
            format!("It is faster than {ceiling} allows: do not trust this roof.")
        }
        Limiter::Overhead => "It has too little to do: merge it with its neighbours.".into(),
        _ if fraction >= NEAR => format!("It is limited by {ceiling}."),
        _ => {
            let remark = remark(entry, fraction).map(|remark| format!(": {remark}"));
            format!(
                "It is at {percent:.0}% of {ceiling}{}.",
                remark.unwrap_or_default()
            )
        }
    }
}

fn remark(entry: &Entry, fraction: f64) -> Option<String> {
    if entry.work.is_pageable {
        let gain = 1.0 / fraction;
        Some(format!(
            "the host memory is pageable, and pinning it gains up to {gain:.1}×"
        ))
    } else if matches!(entry.work.route, Route::ToDevice | Route::ToHost) {
        Some("fewer and larger copies come closer".into())
    } else {
        let is_short = entry.is_kernel() && entry.causes.is_empty() && entry.time < SHORT;
        is_short.then(|| "so short a kernel spends most of its time starting and ending".into())
    }
}

pub(super) fn on_whole(whole: &Whole, finding: &Finding) -> String {
    let idle = 100.0 * whole.usage().unwrap_or_default().idle_share();
    let idle = format!("the GPU is idle for {idle:.0}% of the time");
    match finding.whole().and_then(|subject| subject.bound_by) {
        Some(BoundBy::Launches) => format!("Bound by launches: {idle}."),
        Some(BoundBy::Host) => format!("Bound by the host: {idle}."),
        Some(BoundBy::Transfers) => {
            let percent = 100.0 * whole.share_of(Entry::crosses_link);
            format!("Bound by transfers: they take {percent:.0}% of the GPU's time.")
        }
        Some(BoundBy::Kernels) | None => match finding.limiter.zip(finding.fraction_of_roof) {
            Some((limiter, fraction)) => standing(whole, finding, limiter, fraction),
            None => why_no_roof(whole).into(),
        },
    }
}

fn standing(whole: &Whole, finding: &Finding, limiter: Limiter, fraction: f64) -> String {
    let (ceiling, is_declared) = (ceiling(limiter), !whole.options.declared.is_empty());
    let needed = finding.whole().and_then(|subject| subject.needed_roof_s);
    let most = needed.map(|roof| finding.time_s / roof);
    let room = most.map_or_else(String::new, |most| {
        let work = if is_declared {
            "The declared work"
        } else if whole.launches() > 1.0 {
            "Short of fusing, overlapping or other algorithms, the work that its kernels need"
        } else {
            "Short of another algorithm, the work that it needs"
        };
        format!(" {work} leaves room for {}.", at_most(most))
    });
    let mended = gain_by_causes(whole);
    match (limiter, fraction) {
        (_, ABOVE_ROOF..) => format!("Faster than {ceiling} allows: do not trust this roof."),
        _ if !whole.is_covered() => {
            "Only a part of the time has a roof, and the rest is taken as it is.".into()
        }
        _ if mended >= NOTABLE => {
            format!("Mending the causes gains about {mended:.1}×.{room}")
        }
        (Limiter::Overhead, _) => "There is too little work to come near any ceiling.".into(),
        (_, NEAR..) if is_declared => {
            format!("Limited by {ceiling}: it cannot get much faster.")
        }
        (_, NEAR..) if most.is_some_and(|most| most < TIGHT) => format!(
            "Limited by {ceiling}: only less work can make it much faster. Declare the bytes and \
                 flops that it needs, to see what fusing would gain."
        ),
        (_, NEAR..) => format!("Limited by {ceiling}, for the work that it does.{room}"),
        _ if is_declared => format!("The roof is set by {ceiling}.{room}"),
        _ => format!(
            "With each kernel on its roof, it would be {:.1}× as fast.{room}",
            1.0 / fraction
        ),
    }
}

/// That of the whole, if each kernel lost the first of its causes that its user can mend.
fn gain_by_causes(whole: &Whole) -> f64 {
    let sum = |part: fn(&Entry) -> Seconds| whole.entries.iter().map(part).sum::<Seconds>();
    let total = sum(|entry| entry.total);
    total / (total - sum(Entry::saving_by_cause))
}

fn why_no_roof(whole: &Whole) -> &'static str {
    let has_amounts = whole
        .entries
        .iter()
        .any(|entry| entry.is_kernel() && entry.bytes().is_some());
    if whole.entries.is_empty() && whole.is_filtered() {
        "No GPU kernel has such a name."
    } else if !whole.options.declared.is_empty() || has_amounts && whole.device().machine.is_none()
    {
        "There is no roof without the device's ceilings."
    } else {
        "There is no roof without counts. Declare the bytes and flops that it needs, with bytes= and \
         flops= in kernroof.analyze."
    }
}

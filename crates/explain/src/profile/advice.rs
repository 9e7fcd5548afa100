//! A profile's conclusions in words, and what to try, ranked by the time that it could save.

use kernroof_cuda::Route;
use kernroof_units::Seconds;
use kernroof_units::text::counted;

use super::Profile;
use super::ceilings::Place;
use super::entry::Entry;
use super::whole::{ABOVE_ROOF, BoundBy, Timing};
use crate::Limiter;

const MOST_STEPS: usize = 5;
/// A kernel that reaches this share of its roof is left alone.
const NEAR: f64 = 0.85;
/// Smaller savings, as a share of the GPU's time, are not mentioned.
const WORTHWHILE: f64 = 0.02;
const LOW_OCCUPANCY: f64 = 0.3;
const BUSY_ISSUING: f64 = 0.7;
/// Threads that move less than this keep too little in flight to fill the memory's bandwidth.
const FEW_BYTES: f64 = 20.0;
/// Traffic this far above the declared is worth fusing away.
const WASTEFUL: f64 = 1.25;

fn ceiling(limiter: Limiter) -> String {
    match limiter {
        Limiter::Compute => "arithmetic".into(),
        Limiter::Tensor => "the tensor cores".into(),
        Limiter::Link => "the link to the host".into(),
        Limiter::Overhead => "the time of an empty kernel".into(),
        level => format!("{level} bandwidth"),
    }
}

impl Entry {
    /// Where it stands, and why.
    pub fn verdict(&self, place: &Place) -> String {
        let (Some(roof), Some(fraction)) = (self.roof, self.fraction_of_roof()) else {
            let gap = self.gap.as_ref().map(|gap| format!(", {gap}"));
            return format!("It has no roof{}.", gap.unwrap_or_default());
        };
        let (ceiling, percent) = (ceiling(roof.limiter), 100.0 * fraction);
        match roof.limiter {
            Limiter::Memory if fraction > ABOVE_ROOF => {
                "It beats memory bandwidth, so L2 held data that came from memory when it was counted.".into()
            }
            _ if fraction > ABOVE_ROOF => format!("It is faster than {ceiling} allows: do not trust this roof."),
            Limiter::Overhead => "It has too little to do: merge it with its neighbours.".into(),
            _ if fraction >= NEAR => format!("It is limited by {ceiling}."),
            _ => {
                let cause = self.cause(place, fraction).map(|it| format!(": {it}"));
                format!("It is at {percent:.0}% of {ceiling}{}.", cause.unwrap_or_default())
            }
        }
    }

    fn cause(&self, place: &Place, fraction: f64) -> Option<String> {
        if self.work.is_pageable {
            let gain = 1.0 / fraction;
            return Some(format!(
                "the host memory is pageable, and pinning it gains up to {gain:.1}×"
            ));
        }
        if matches!(self.work.route, Route::ToDevice | Route::ToHost) {
            return Some("fewer and larger copies come closer".into());
        }
        let (counts, multiprocessors) = (self.counts.as_ref()?, place.multiprocessors()?);
        let blocks = self.work.shape.blocks();
        let bytes_of_a_thread = (self.roof?.bytes).map(|it| it.0 / self.work.shape.threads());
        if blocks < u64::from(multiprocessors) * 3 / 4 {
            let blocks = counted(blocks, "block");
            Some(format!(
                "it has {blocks} for {multiprocessors} multiprocessors"
            ))
        } else if counts.issue_share >= BUSY_ISSUING {
            let percent = 100.0 * counts.issue_share;
            Some(format!(
                "it issues instructions in {percent:.0}% of the cycles, so it needs fewer of them"
            ))
        } else if counts.occupancy < LOW_OCCUPANCY && self.roof?.bytes.is_some() {
            let percent = 100.0 * counts.occupancy;
            Some(format!(
                "an occupancy of {percent:.0}% may keep too few loads in flight"
            ))
        } else if self.time < Seconds(10e-6) {
            Some("so short a kernel spends most of its time starting and ending".into())
        } else {
            let bytes = bytes_of_a_thread.filter(|it| (0.5..FEW_BYTES).contains(it))?;
            Some(format!(
                "each thread moves only {}, so give it more elements, in loads of 16 bytes",
                counted(bytes.round() as u64, "byte")
            ))
        }
    }
}

impl Profile {
    pub(super) fn verdict(&self) -> String {
        let usage = self.usage().unwrap_or_default();
        let idle = usage.launching + usage.waiting;
        let idle = format!(
            "the GPU is idle for {:.0}% of the time",
            100.0 * (idle / (idle + usage.busy))
        );
        match self.bound_by() {
            Some(BoundBy::Launches) => format!("Bound by launches: {idle}."),
            Some(BoundBy::Host) => format!("Bound by the host: {idle}."),
            Some(BoundBy::Transfers) => {
                let percent = 100.0 * self.share_of(Entry::crosses_link);
                format!("Bound by transfers: they take {percent:.0}% of the GPU's time.")
            }
            Some(BoundBy::Kernels) | None => match self.limiter().zip(self.fraction_of_roof()) {
                Some((limiter, fraction)) => self.standing(limiter, fraction),
                None => self.why_no_roof().into(),
            },
        }
    }

    fn standing(&self, limiter: Limiter, fraction: f64) -> String {
        let (ceiling, gain, is_declared) =
            (ceiling(limiter), 1.0 / fraction, !self.declared.is_empty());
        match (limiter, fraction) {
            (_, ABOVE_ROOF..) => format!("Faster than {ceiling} allows: do not trust this roof."),
            _ if !self.is_covered() => {
                "Only a part of the time has a roof, and the rest is taken as it is.".into()
            }
            (Limiter::Overhead, _) => "There is too little work to come near any ceiling.".into(),
            (_, NEAR..) if is_declared => {
                format!("Limited by {ceiling}: it cannot get much faster.")
            }
            (_, NEAR..) => format!(
                "Limited by {ceiling}: only less work can make it much faster. Declare the bytes and \
                 flops that it needs, to see what fusing would gain."
            ),
            _ if is_declared => {
                format!("The roof is set by {ceiling}, and leaves room for at most {gain:.1}×.")
            }
            _ => format!("Its kernels leave room for at most {gain:.1}×."),
        }
    }

    fn why_no_roof(&self) -> &'static str {
        let has_amounts = self.entries.iter().any(|it| it.counts.is_some());
        if self.entries.is_empty() && self.is_filtered {
            "No GPU kernel has such a name."
        } else if !self.declared.is_empty() || has_amounts && self.place().machine.is_none() {
            "There is no roof without the device's ceilings."
        } else {
            "There is no roof without counts. Declare the bytes and flops that it needs."
        }
    }

    /// The most promising first.
    pub(super) fn advice(&self) -> Vec<String> {
        let is_far = |it: &&Entry| it.fraction_of_roof().is_some_and(|it| it < NEAR);
        let mut steps = Vec::from_iter(self.entries.iter().filter(is_far).map(|entry| {
            let verdict = entry.verdict(&self.places[&entry.work.device]);
            (
                entry.saving(),
                format!("in {}. {verdict}", self.label(entry)),
            )
        }));
        steps.extend(self.idling().into_iter().flatten().chain(self.fusing()));
        steps.retain(|it| it.0 >= self.time() * WORTHWHILE);
        steps.sort_by(|a, b| b.0.0.total_cmp(&a.0.0));
        let steps = steps.into_iter().take(MOST_STEPS);
        steps
            .map(|(saving, text)| format!("save up to {saving} {text}"))
            .collect()
    }

    fn idling(&self) -> Option<[(Seconds, String); 2]> {
        let usage = self.usage()?;
        let launching = "between launches. Replay them as a CUDA graph, or fuse small kernels.";
        let waiting = match self.timing {
            Timing::Calls(..) => {
                "on the host. Profile its code, and look for calls that wait for the GPU."
            }
            Timing::Program(_) => {
                "on the host. If that is starting up and compiling, leave it out with --nvtx or --launch-skip."
            }
        };
        Some([
            (usage.launching, launching.into()),
            (usage.waiting, waiting.into()),
        ])
    }

    fn fusing(&self) -> Option<(Seconds, String)> {
        let (moved, needed, roof) = (self.bytes()?, self.declared.bytes?, self.roof()?);
        let fix = if self.launches() >= 2.0 {
            "fusing"
        } else {
            "more reuse"
        };
        (moved > needed * WASTEFUL).then(|| {
            let (waste, gain) = (moved / needed, self.time() / roof);
            let text = format!(
                "by {fix}. It moves {waste:.1}× the bytes that it needs, and without the rest could be {gain:.1}× as fast."
            );
            (self.time() - roof, text)
        })
    }
}

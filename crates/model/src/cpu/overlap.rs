//! Overlap by degrees, for a machine on which it was measured.
//!
//! The ECM model takes either the sum or the larger of two times. Real cores lie between, so here two
//! times `a` and `b` together take `(a^(1/s) + b^(1/s))^s`: their sum for a seriality `s` of 1, and the
//! larger for 0. The probe's blends give `s` for each level and each kind of work.

use kernroof_machine::{Blend, NearWork};
use kernroof_units::Cycles;

use crate::in_core::InCore;

/// Beyond 1, two kinds of work hinder each other.
const MOST_SERIAL: f64 = 1.25;

/// The seriality of a link's transfers with each kind of work nearer the core.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Overlap {
    /// With arithmetic.
    pub arithmetic: f64,
    /// With loads and stores.
    pub loads: f64,
    /// With the transfers further in.
    pub transfers: f64,
}

fn together(a: Cycles, b: Cycles, seriality: f64) -> Cycles {
    let (long, short) = (a.max(b), a.min(b));
    if short.0 > 0.0 && seriality > 0.0 {
        long * (1.0 + (short / long).powf(1.0 / seriality)).powf(seriality)
    } else {
        long
    }
}

/// The time that takes `whole` together with `part`.
pub(super) fn without(whole: Cycles, part: Cycles, seriality: f64) -> Cycles {
    match (part < whole, seriality > 0.0) {
        (true, true) => whole * (1.0 - (part / whole).powf(1.0 / seriality)).powf(seriality),
        (true, false) => whole,
        (false, _) => Cycles(0.0),
    }
}

impl Overlap {
    /// From a level's blends. Their loop's own `accesses` and `inner` transfers are in both of its
    /// parts, and count once. Without a blend, the classical rules hold.
    pub(super) fn measured(blends: &[Blend], accesses: Cycles, inner: Cycles) -> Self {
        let solve = |work, otherwise, time: &dyn Fn(&Blend, f64) -> Cycles| {
            let Some(blend) = blends.iter().find(|blend| blend.near_work == work) else {
                return otherwise;
            };
            let error = |&seriality: &f64| (time(blend, seriality) - blend.together).0.abs();
            let steps = (0..=250).map(|step| MOST_SERIAL * f64::from(step) / 250.0);
            steps
                .min_by(|a, b| error(a).total_cmp(&error(b)))
                .unwrap_or(otherwise)
        };
        let loads = solve(NearWork::Loads, 1.0, &|blend, s| {
            together(blend.near, without(blend.far, accesses, s), s)
        });
        let far = |blend: &Blend| without(blend.far, accesses, loads);
        Self {
            loads,
            arithmetic: solve(NearWork::Arithmetic, 0.0, &|blend, s| {
                together(blend.near, far(blend), s).max(blend.far)
            }),
            transfers: solve(NearWork::Transfers, 1.0, &|blend, s| {
                together(blend.near, without(far(blend), inner, s), s)
            }),
        }
    }
}

/// The time of these links together, from the innermost.
pub(super) fn transfers<'a>(links: impl Iterator<Item = (Cycles, &'a Overlap)>) -> Cycles {
    links.fold(Cycles(0.0), |inner, (time, overlap)| {
        together(inner, time, overlap.transfers)
    })
}

/// The time of a pass, counting no link, then one, and so on.
pub(super) fn by_level(in_core: &InCore, links: &[Cycles], overlap: &[Overlap]) -> Vec<Cycles> {
    let up_to = |count| {
        let links = || links.iter().copied().zip(overlap).take(count);
        // Each link has a say in the seriality by its share of the time.
        let mean = |of: fn(&Overlap) -> f64| {
            let all: f64 = links().map(|(time, _)| time.0).sum();
            links()
                .map(|(time, overlap)| time.0 * of(overlap))
                .sum::<f64>()
                / all.max(f64::MIN_POSITIVE)
        };
        let data = transfers(links());
        let computing = together(in_core.overlapping, data, mean(|serial| serial.arithmetic));
        computing.max(together(
            in_core.non_overlapping,
            data,
            mean(|serial| serial.loads),
        ))
    };
    let mut times = Vec::from_iter((0..=links.len()).map(up_to));
    for level in 1..times.len() {
        times[level] = times[level].max(times[level - 1]);
    }
    times
}

//! What is left to gain for a right candidate, from its profile.
//!
//! Its kernels may each sit on their roof, and still pass arrays between them that the result does not need. So
//! the roof is that of the result's own bytes, which the profile declares, or else that of the kernels'
//! arithmetic. Where the tolerance rules out the tensor cores, they count neither for the roof nor as a cause.

use std::collections::HashSet;

use kernroof_results::causes::{Cause, CauseKind};
use kernroof_results::check::{Checked, KernelCause};
use kernroof_results::finding::Finding;
use kernroof_results::profile::Profile;
use kernroof_results::roof::{Bound, Limiter};
use kernroof_units::Seconds;

const MOST_CAUSES: usize = 5;
/// A smaller gain of the whole call is not worth a change.
const WORTHWHILE: f64 = 1.02;
/// The typical error of a product whose factors have the 11 bits of float16 and TF32.
const ELEVEN_BITS: f64 = 2.5e-4;
/// The kind of warning that says why causes may be missing.
const NO_COUNTERS: &str = "no_counters";

/// Adds the roof, the causes and the advice, for results that may have a typical error of `allowed_error`.
pub fn add_profile(checked: &mut Checked, profile: &Profile, allowed_error: f64) {
    let Some(time) = checked.time_s else {
        return;
    };
    let whole = &profile.whole;
    let may_round = allowed_error >= ELEVEN_BITS;
    let bounds = [of_bytes(whole), of_arithmetic(profile, may_round)];
    let roof = (bounds.into_iter().flatten()).max_by(|a, b| a.time_s.0.total_cmp(&b.time_s.0));
    // Declared bytes that were beaten are not all needed.
    if let Some(roof) = roof.filter(|roof| roof.time_s <= time) {
        checked.roof_s = Some(roof.time_s);
        checked.fraction_of_roof = Some(roof.time_s / time);
        checked.limiter = Some(roof.limiter);
    }
    checked.causes = causes(profile, time.max(whole.time_s), may_round);
    // The profile's advice on a single kernel is in its causes, and it takes the declared bytes for all that is
    // needed.
    let launches = profile
        .parts()
        .filter_map(Finding::launches)
        .map(|all| all.launches);
    if launches.sum::<f64>() > 1.0 && !checked.limiter.is_some_and(is_arithmetic) {
        let kernels = profile.kernels.iter().filter_map(Finding::kernel);
        let causes = Vec::from_iter(kernels.flat_map(|kernel| &kernel.causes));
        let is_news = |advice: &&String| {
            !causes
                .iter()
                .any(|cause| advice.contains(cause.text.trim_end_matches('.')))
        };
        checked.advice = Vec::from_iter(whole.advice.iter().find(is_news).cloned());
    }
    let warnings = whole.warnings.iter();
    (checked.warnings).extend(
        warnings
            .filter(|warning| warning.kind == NO_COUNTERS)
            .cloned(),
    );
}

fn is_arithmetic(limiter: Limiter) -> bool {
    matches!(limiter, Limiter::Compute | Limiter::Tensor)
}

fn asks_for_rounding(cause: &Cause) -> bool {
    cause.kind == CauseKind::NoTensorCores
}

fn of_bytes(whole: &Finding) -> Option<Bound> {
    let declared = *whole.bounds.first()?;
    let time_s = whole.whole()?.needed_roof_s.unwrap_or(declared.time_s);
    Some(Bound { time_s, ..declared })
}

/// That of all kernels, with the limiter of the longest part.
fn of_arithmetic(profile: &Profile, may_round: bool) -> Option<Bound> {
    let of_kernel = |finding: &Finding| {
        let kernel = finding.kernel()?;
        let done = *(finding.bounds.iter()).find(|bound| is_arithmetic(bound.limiter))?;
        let is_in_reach = may_round
            || kernel.needed_limiter != Some(Limiter::Tensor)
                && !kernel.causes.iter().any(asks_for_rounding);
        let needed = kernel.needed_roof_s.filter(|_| is_in_reach);
        let needed = needed.map_or(done.time_s, |roof| roof.min(done.time_s));
        let time_s = needed.min(finding.time_s) * kernel.all.launches;
        Some(Bound { time_s, ..done })
    };
    let parts = Vec::from_iter(profile.kernels.iter().filter_map(of_kernel));
    let longest = parts
        .iter()
        .max_by(|a, b| a.time_s.0.total_cmp(&b.time_s.0))?;
    Some(Bound {
        time_s: parts.iter().map(|part| part.time_s).sum(),
        ..*longest
    })
}

/// With their gains for a call of this `time`.
fn causes(profile: &Profile, time: Seconds, may_round: bool) -> Vec<KernelCause> {
    let mut causes = Vec::new();
    for finding in &profile.kernels {
        let Some(kernel) = finding.kernel() else {
            continue;
        };
        let share = (kernel.all.total_s / time).min(1.0);
        for cause in (kernel.causes.iter()).filter(|cause| may_round || !asks_for_rounding(cause)) {
            let gain = cause.gain.map(|own| 1.0 / (1.0 - share + share / own));
            if gain.unwrap_or(1.0 / (1.0 - share)) >= WORTHWHILE {
                causes.push(KernelCause {
                    kernel: profile.label(finding),
                    cause: Cause {
                        gain,
                        ..cause.clone()
                    },
                });
            }
        }
    }
    let gain = |found: &KernelCause| found.cause.gain.unwrap_or(1.0);
    causes.sort_by(|a, b| gain(b).total_cmp(&gain(a)));
    // One kernel may have a row for each amount of work.
    let mut seen = HashSet::new();
    causes.retain(|found| seen.insert((found.kernel.clone(), found.cause.kind.to_string())));
    causes.truncate(MOST_CAUSES);
    causes
}

#[cfg(test)]
mod tests {
    use kernroof_results::Document;
    use serde_json::json;

    use super::*;

    /// A call of 100 s whose bytes need `moving`: a product of 60 s, and two launches of 20 s.
    fn with_profile(moving: f64, allowed_error: f64) -> Checked {
        let kernel = |name, time: f64, launches: f64, limiter, busy, gain| {
            json!({
                "name": name, "symbol": name, "time_s": time, "roof_s": busy,
                "launches": launches, "total_s": time * launches,
                "bounds": [{"limiter": limiter, "time_s": busy}],
                "causes": [{"kind": "spills", "gain": gain, "text": "Use fewer registers."}],
            })
        };
        let mut product = kernel("product", 60.0, 1.0, "compute", 30.0, 1.01);
        product["needed_roof_s"] = json!(3.0);
        product["causes"] = json!([{"kind": "no_tensor_cores", "gain": 3.0, "text": "Round."}]);
        let document = json!({
            "format": 1,
            "results": [
                product,
                kernel("bias", 20.0, 2.0, "compute", 1.0, 2.0),
            ],
            "profile": {
                "time_s": 100.0, "transfers": [], "bounds": [{"limiter": "memory", "time_s": moving}],
                "advice": ["bias: Use fewer registers.", "Fuse them."],
            },
        });
        let profile = Document::parse(&document.to_string()).unwrap().to_profile();
        let mut checked = Checked {
            time_s: Some(Seconds(100.0)),
            ..Checked::default()
        };
        add_profile(&mut checked, &profile.unwrap(), allowed_error);
        checked
    }

    #[test]
    fn the_roof_is_the_longer_of_the_results_bytes_and_the_kernels_arithmetic() {
        let roof = |checked: Checked| checked.fraction_of_roof.zip(checked.limiter);
        assert_eq!(
            roof(with_profile(10.0, 0.0)),
            Some((0.32, Limiter::Compute))
        );
        assert_eq!(roof(with_profile(50.0, 0.0)), Some((0.5, Limiter::Memory)));
        assert_eq!(roof(with_profile(500.0, 0.0)), None);
    }

    #[test]
    fn a_cause_is_given_once_with_its_gain_for_the_whole_call() {
        let Checked { causes, advice, .. } = with_profile(50.0, 0.0);
        let found = causes
            .iter()
            .map(|found| (&*found.kernel, found.cause.gain));
        assert_eq!(Vec::from_iter(found), [("bias", Some(1.25))]);
        assert_eq!(advice, ["Fuse them."]);
    }

    #[test]
    fn tensor_cores_count_where_the_tolerance_allows_them() {
        let checked = with_profile(1.0, 1e-3);
        assert_eq!(checked.fraction_of_roof, Some(0.05));
        assert_eq!(checked.causes[0].cause.kind, CauseKind::NoTensorCores);
    }
}

//! Why a GPU kernel is slow. Runs nothing.
//!
//! A kernel's `load` is the time for which it keeps each unit busy. A rule of `waste` takes one kind of
//! needless work out of that, and a rule of `starvation` gives the units enough to do at once. Either is a
//! cause only if the load explains the kernel's time and the change shortens it, so a flaw that costs
//! nothing is not named. Without counters, `uncounted` names what the launch and the code show.

mod atomics;
mod evidence;
mod load;
mod remedies;
mod residency;
mod starvation;
mod uncounted;
mod waste;

use kernroof_results::causes::{Cause, CauseKind};
use kernroof_results::code::Symptom;
use kernroof_units::Seconds;

pub use evidence::{Evidence, Gpu};
pub use waste::may_be_a_product;

use crate::load::Load;
use crate::remedies::Found;
use crate::waste::WORTHWHILE;

/// What a kernel takes to start and to end varies by about as much.
const LEAST_SAVING: Seconds = Seconds(3e-6);

/// The largest gain first. A healthy kernel has none.
pub fn causes(evidence: &Evidence) -> Vec<Cause> {
    let mut found = match Load::of(evidence) {
        Some(load) => {
            let mut found = waste::wastes(evidence, &load);
            found.extend(starvation::starvation(evidence, &load, &found));
            found
        }
        None => uncounted::suspects(evidence),
    };
    found.retain(|found| is_worthwhile(found.gain, evidence.time));
    found.sort_by(|a, b| b.gain.unwrap_or(0.0).total_cmp(&a.gain.unwrap_or(0.0)));
    (found.into_iter().map(|found| cause(found, evidence))).collect()
}

/// Lowers the gains of a kernel of this `time` to what the roof of its `needed` work allows, and drops the
/// causes that are then not worth naming.
pub fn bound_gains(causes: &mut Vec<Cause>, time: Seconds, needed: Seconds) {
    for cause in causes.iter_mut() {
        cause.gain = cause.gain.map(|gain| gain.min(time / needed));
    }
    causes.retain(|cause| is_worthwhile(cause.gain, time));
}

fn is_worthwhile(gain: Option<f64>, time: Seconds) -> bool {
    gain.is_none_or(|gain| gain >= WORTHWHILE && time * (1.0 - 1.0 / gain) >= LEAST_SAVING)
}

fn cause(found: Found, evidence: &Evidence) -> Cause {
    let kind = found.remedy.kind();
    let mut symptoms = symptoms(kind).iter();
    let line = symptoms.find_map(|&symptom| evidence.code?.line_of(symptom));
    let remedy = found.remedy.words(evidence.language);
    Cause {
        kind,
        gain: found.gain,
        text: format!("{}. {remedy}", found.figures),
        file: line.map(|line| line.file.clone()),
        line: line.map(|line| line.line),
    }
}

/// What marks the line of a cause, the surest first.
fn symptoms(kind: CauseKind) -> &'static [Symptom] {
    use Symptom::*;
    match kind {
        CauseKind::Uncoalesced => &[Uncoalesced],
        CauseKind::BankConflicts => &[BankConflicts],
        CauseKind::Spills => &[Spills],
        CauseKind::Atomics => &[Atomics],
        CauseKind::Divergence => &[Divergence],
        CauseKind::Float64 => &[Float64],
        CauseKind::LittleReuse => &[Loads],
        CauseKind::NoTensorCores => &[Arithmetic],
        CauseKind::Latency => &[Latency, Loads],
        CauseKind::Occupancy | CauseKind::SmallGrid | CauseKind::Tail | CauseKind::Other => {
            &[Time, Instructions]
        }
    }
}

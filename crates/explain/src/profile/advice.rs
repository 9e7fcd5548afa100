//! A profile's conclusions in words, and what to try, ranked by the time that it could save.

use std::path::Path;

use kernroof_results::causes::Cause;
use kernroof_results::code::Language;
use kernroof_results::finding::{Finding, Subject};
use kernroof_results::profile::Profile;

use super::remedies::{Advice, remedies};
use super::verdicts;
use super::whole::Whole;
use crate::roof::NEAR;

const MOST_ADVICE: usize = 5;
/// Smaller savings, as a share of the GPU's time, are not mentioned.
const WORTHWHILE: f64 = 0.02;
/// Traffic this far above the declared is worth fusing away.
const WASTEFUL: f64 = 1.25;

/// The findings on the whole and its parts, with their verdicts and the advice.
pub(super) fn conclude(whole: &Whole) -> Profile {
    let parts = whole.entries.iter().map(|entry| {
        let device = &whole.devices[&entry.work.device];
        let mut finding = entry.finding(device, whole.share(entry));
        finding.verdict = verdicts::on_part(entry, &finding);
        finding.advice = entry
            .causes
            .iter()
            .map(|cause| format!("mend {}", told(cause)))
            .collect();
        finding
    });
    let (kernels, transfers) = parts.partition(|part| part.kernel().is_some());
    let mut profile = Profile {
        whole: whole.finding(),
        kernels,
    };
    if let Subject::Whole(subject) = &mut profile.whole.subject {
        subject.transfers = transfers;
    }
    profile.whole.verdict = verdicts::on_whole(whole, &profile.whole);
    profile.whole.advice = advice(whole, &profile);
    profile
}

/// The most promising first.
fn advice(whole: &Whole, profile: &Profile) -> Vec<String> {
    let kernels = whole.entries.iter().filter(|entry| entry.is_kernel());
    let transfers = whole.entries.iter().filter(|entry| !entry.is_kernel());
    let (mut all, mut unweighed) = (Vec::new(), Vec::new());
    for (entry, part) in kernels.chain(transfers).zip(profile.parts()) {
        for cause in entry.mendable_causes() {
            let how = format!("in {}: {}", profile.label(part), told(cause));
            match cause.gain {
                Some(gain) => all.push(Advice::about(entry.total * (1.0 - 1.0 / gain), &how)),
                None if whole.share(entry) >= WORTHWHILE => unweighed.push(format!("look {how}")),
                None => {}
            }
        }
        let can_be_tuned = !entry.is_kernel() || entry.language() != Language::Library;
        if can_be_tuned
            && entry.causes.is_empty()
            && part
                .fraction_of_roof
                .is_some_and(|fraction| fraction < NEAR)
        {
            let how = format!(
                "in {}, by reaching its roof. {}",
                profile.label(part),
                part.verdict
            );
            all.push(Advice::up_to(entry.saving(), &how));
        }
    }
    all.extend(remedies(whole));
    all.extend(fusing(whole, &profile.whole));
    all.retain(|advice| advice.saving >= profile.whole.time_s * WORTHWHILE);
    all.sort_by(|a, b| b.saving.0.total_cmp(&a.saving.0));
    let words = |advice: Advice| format!("save {}", advice.text);
    let all = all.into_iter().map(words).take(MOST_ADVICE);
    all.chain(unweighed.into_iter().take(MOST_ADVICE)).collect()
}

/// Such as `spills, for about 3.1×, at step.cu:31.`, and its text.
fn told(cause: &Cause) -> String {
    let place = cause.file.as_deref().zip(cause.line).map(|(file, line)| {
        let name = Path::new(file).file_name().unwrap_or_default().display();
        format!(", at {name}:{line}")
    });
    let summary = verdicts::summary(cause);
    format!("{summary}{}. {}", place.unwrap_or_default(), cause.text)
}

fn fusing(whole: &Whole, finding: &Finding) -> Option<Advice> {
    let waste = whole.bytes()? / whole.options.declared.bytes?;
    let (saving, gain) = (
        finding.time_s - finding.roof_s?,
        finding.time_s / finding.roof_s?,
    );
    let fix = if whole.launches() >= 2.0 {
        "fusing"
    } else {
        "more reuse"
    };
    let text = format!(
        "by {fix}. It moves {waste:.1}× the bytes that it needs, and without the rest could be {gain:.1}× as fast."
    );
    (waste > WASTEFUL).then(|| Advice::up_to(saving, &text))
}

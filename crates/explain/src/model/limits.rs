//! The sizes at which layer conditions break, found by trying others.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use kernroof_cfront::Source;
use kernroof_model::cpu::{Condition, Reordering, conditions, largest};
use kernroof_results::prediction::Prediction;

use super::error::Error;
use super::study::Study;

/// No search goes beyond this.
const LARGEST_SIZE: i64 = 1 << 40;
/// No further size is tried after this.
const LONGEST_SEARCH: Duration = Duration::from_secs(5);

/// For each condition and cache, the largest value of each size with the others as they are.
pub(super) fn find_sizes(
    prediction: &mut Prediction,
    study: &Study,
    source: &Source,
    reorderings: &[Reordering],
    interrupted: &mut dyn FnMut() -> bool,
) -> Result<(), Error> {
    let (machine, options) = (study.machine, study.options.for_cpu());
    let (start, mut is_cut_short) = (Instant::now(), false);
    for (name, &now) in prediction
        .constants
        .iter()
        .filter(|(_, size)| (1..LARGEST_SIZE).contains(*size))
    {
        let mut known = HashMap::new();
        let mut at = |value: i64, like: &Condition| {
            if start.elapsed() > LONGEST_SEARCH {
                is_cut_short = true;
                return None;
            }
            let all = known.entry(value).or_insert_with(|| {
                let mut sizes = prediction.constants.clone();
                sizes.insert(name.clone(), value);
                let outline = source.sketch(&sizes);
                let outline = outline.map(|outline| Reordering::applied(reorderings, &outline));
                outline.map_or(Vec::new(), |outline| {
                    conditions(&outline, machine, &options)
                })
            });
            all.iter().find(|other| other.kept == like.kept).cloned()
        };
        for (condition, listed) in study
            .conditions()
            .iter()
            .zip(&mut prediction.layer_conditions)
        {
            if interrupted() {
                return Err(Error::Interrupted);
            }
            if at(2 * now, condition).is_some_and(|doubled| doubled.need <= condition.need * 1.05) {
                continue;
            }
            for cache in &mut listed.caches {
                let found = edge(now, cache.capacity_bytes.0, &mut |size| at(size, condition));
                cache
                    .largest_sizes
                    .extend(found.map(|size| (name.clone(), size)));
            }
        }
    }
    let note = "the search for the sizes at which layer conditions break was cut short";
    prediction
        .warnings
        .extend(is_cut_short.then(|| note.into()));
    Ok(())
}

/// The size at which a condition holds while it does not at the next. `at` gives the condition for
/// a size, if there is one: the smallest sizes have no loops, and the largest no addresses.
fn edge(now: i64, capacity: f64, at: &mut dyn FnMut(i64) -> Option<Condition>) -> Option<i64> {
    /// A need is nearly a power of the size, so a few guesses mostly leave nothing to bisect.
    const GUESSES: usize = 8;
    let (mut low, mut high, mut points) = (1, LARGEST_SIZE, Vec::new());
    let mut next = now;
    while low < high && points.len() < GUESSES {
        let Some(found) = at(next) else { break };
        if found.holds_in(capacity) {
            low = next;
        } else {
            high = next - 1;
        }
        points.push(((next as f64).ln(), found.need.0.ln()));
        let guess = match points[..] {
            [.., (x0, y0), (x1, y1)] => (x1 + (capacity.ln() - y1) * (x1 - x0) / (y1 - y0)).exp(),
            _ => (next as f64) * capacity / found.need.0,
        };
        next = (guess as i64).max(low + 1).min(high);
    }
    let mut holds = |size| at(size).map(|condition| condition.holds_in(capacity));
    let found = largest(low, high, |size| holds(size).unwrap_or(size < now))?;
    ([holds(found), holds(found + 1)] == [Some(true), Some(false)]).then_some(found)
}

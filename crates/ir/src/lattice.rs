//! Decides whether a sum of bounded integer multiples can fall into a window.
//!
//! "Do two strided walks through memory meet?" is that question. It is NP-hard in general, but
//! array strides nest, so a search from the largest stride down has few candidates at each level.

use std::ops::RangeInclusive;

/// Steps after which the search gives up and answers "perhaps", some milliseconds' worth.
const SEARCH_BUDGET: u32 = 1 << 18;

/// `stride * n` for any `n` in `low..=high`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Term {
    pub stride: i128,
    pub low: i128,
    pub high: i128,
}

/// Whether some choice of multiples sums to a value in `window`. May err towards `true`.
pub(crate) fn can_reach(terms: &[Term], window: RangeInclusive<i128>) -> bool {
    let mut merged: Vec<Term> = Vec::new();
    for term in descending(terms) {
        match merged.last_mut() {
            Some(last) if last.stride == term.stride => {
                last.low += term.low;
                last.high += term.high;
            }
            _ => merged.push(term),
        }
    }
    search(&merged, window, true, &mut { SEARCH_BUDGET })
}

/// The same, but not counting the choice in which every multiple is zero.
pub(crate) fn can_reach_by_moving(terms: &[Term], window: RangeInclusive<i128>) -> bool {
    search(&descending(terms), window, false, &mut { SEARCH_BUDGET })
}

/// The terms with strides made positive, largest first.
fn descending(terms: &[Term]) -> Vec<Term> {
    let positive = |&Term { stride, low, high }: &Term| match stride {
        ..0 => Term {
            stride: -stride,
            low: -high,
            high: -low,
        },
        _ => Term { stride, low, high },
    };
    let mut terms: Vec<_> = terms.iter().map(positive).collect();
    terms.sort_by_key(|term| -term.stride);
    terms
}

fn search(terms: &[Term], window: RangeInclusive<i128>, moved: bool, budget: &mut u32) -> bool {
    let (from, to) = (*window.start(), *window.end());
    let divisor = terms
        .iter()
        .fold(0, |divisor, term| gcd(divisor, term.stride));
    if divisor == 0 {
        let can_move = terms.iter().any(|term| term.low != 0 || term.high != 0);
        return window.contains(&0) && (moved || can_move);
    }
    if to.div_euclid(divisor) * divisor < from {
        return false;
    }
    let (term, rest) = (terms[0], &terms[1..]);
    let rest_low: i128 = rest.iter().map(|term| term.stride * term.low).sum();
    let rest_high: i128 = rest.iter().map(|term| term.stride * term.high).sum();
    let first = term.low.max(-(rest_high - from).div_euclid(term.stride));
    let last = term.high.min((to - rest_low).div_euclid(term.stride));
    (first..=last).any(|multiple| {
        *budget = budget.saturating_sub(1);
        let used = multiple * term.stride;
        *budget == 0
            || search(
                rest,
                from - used..=to - used,
                moved || multiple != 0,
                budget,
            )
    })
}

pub(crate) fn gcd(a: i128, b: i128) -> i128 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// Each way to pick one item from every list, with the last list fastest.
pub(crate) fn combinations<T: Clone>(lists: impl IntoIterator<Item = Vec<T>>) -> Vec<Vec<T>> {
    lists.into_iter().fold(vec![Vec::new()], |starts, list| {
        let longer = |start: &Vec<T>| {
            Vec::from_iter(
                list.iter()
                    .map(|item| [start, std::slice::from_ref(item)].concat()),
            )
        };
        starts.iter().flat_map(longer).collect()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_agrees_with_trying_every_choice() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let terms: Vec<_> = (0..random.usize(0..4))
                .map(|_| Term {
                    stride: random.i128(-30..30),
                    low: random.i128(-3..=0),
                    high: random.i128(0..=3),
                })
                .collect();
            let from = random.i128(-60..60);
            let window = from..=from + random.i128(0..4);
            let mut sums = vec![(0, false)];
            for term in &terms {
                let step = |&(sum, moved): &(i128, bool)| {
                    (term.low..=term.high).map(move |n| (sum + n * term.stride, moved || n != 0))
                };
                sums = sums.iter().flat_map(step).collect();
            }
            sums.retain(|sum| window.contains(&sum.0));
            assert_eq!(can_reach(&terms, window.clone()), !sums.is_empty());
            let moving = sums.iter().any(|sum| sum.1);
            assert_eq!(can_reach_by_moving(&terms, window), moving);
        }
    }
}

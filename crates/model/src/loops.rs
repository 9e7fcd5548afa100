//! Where the loops of an outline are in a pass, and where that puts an access.

use kernroof_ir::outline::{Repeat, Storage, Touch};

/// The first value of the counter, and the number of passes.
pub(crate) fn range(repeat: &Repeat, counters: &[i64]) -> (i64, u64) {
    let first = repeat.first.value(counters);
    let span = i128::from(repeat.last.value(counters)) - i128::from(first);
    let ahead = span * i128::from(repeat.step.signum());
    let trips = ahead.div_euclid(i128::from(repeat.step).abs().max(1)) + 1;
    (first, trips.clamp(0, i64::MAX.into()) as u64)
}

/// The counter's value in a pass.
pub(crate) fn counter(repeat: &Repeat, first: i64, pass: u64) -> i64 {
    first.wrapping_add(repeat.step.wrapping_mul(pass as i64))
}

/// The counters of `loops`, each in the pass that `pick` chooses by its depth and its number of passes.
pub(crate) fn counters<'a>(
    loops: impl IntoIterator<Item = &'a Repeat>,
    mut pick: impl FnMut(usize, u64) -> u64,
) -> Vec<i64> {
    let mut counters = Vec::new();
    for (depth, repeat) in loops.into_iter().enumerate() {
        let (first, trips) = range(repeat, &counters);
        counters.push(counter(repeat, first, pick(depth, trips)));
    }
    counters
}

/// The bytes from the start of its `array` to `touch`, if all that is read from memory is `loaded`.
pub(crate) fn offset(array: &Storage, touch: &Touch, counters: &[i64], loaded: i64) -> i64 {
    let axes = touch.subscripts.iter().zip(&array.strides);
    let offsets = axes.map(|(index, &stride)| {
        index
            .evaluate(counters, &|_, _| loaded)
            .wrapping_mul(stride)
    });
    offsets.fold(0, i64::wrapping_add)
}

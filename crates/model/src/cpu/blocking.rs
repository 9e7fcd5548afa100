//! The search for the sizes at which a layer condition breaks.

use kernroof_ir::outline::Outline;

use super::nest::Nest;
use super::{Condition, Hierarchy, Kept, Options, layers, rewrite};

/// A length for a loop at which a condition holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blocking {
    /// The loop's number.
    pub blocked: usize,
    /// Its counter.
    pub counter: String,
    /// The passes in a block.
    pub size: u64,
}

impl Condition {
    /// The longest blocks of a loop further in with which it holds in `capacity` bytes. It takes the
    /// outermost loop that is enough on its own, since long rows are what prefetchers need.
    pub fn blocking(
        &self,
        outline: &Outline,
        machine: &Hierarchy,
        options: &Options,
        capacity: f64,
    ) -> Option<Blocking> {
        /// Shorter blocks lose more at their edges than they gain.
        const SHORTEST: u64 = 4;
        let Kept::Across(carrier) = self.kept else {
            return None;
        };
        let outline = rewrite::share_of_one(outline, options.cores);
        let options = Options {
            cores: 1,
            ..*options
        };
        let band = rewrite::band(&outline, carrier)?;
        let mut inner = (carrier..).zip(band).skip(1);
        inner.find_map(|(blocked, (repeat, trips))| {
            let holds = |size: i64| {
                let short = rewrite::shortened(&outline, blocked, size as u64);
                let found = conditions(&short, machine, &options);
                let same = found.iter().find(|other| other.kept == self.kept);
                same.is_some_and(|same| same.holds_in(capacity))
            };
            Some(Blocking {
                blocked,
                counter: repeat.counter.clone(),
                size: largest(SHORTEST as i64, trips as i64 - 1, holds)? as u64,
            })
        })
    }
}

/// The conditions of an outline, by rising need. There are none if it has no closed form.
pub fn conditions(outline: &Outline, machine: &Hierarchy, options: &Options) -> Vec<Condition> {
    let outline = rewrite::as_cached(outline, options).0;
    match Nest::new(&outline, machine.line) {
        Ok(nest) if layers::obstacle(&nest).is_none() => {
            layers::analyse(&nest, machine, options, false).conditions
        }
        _ => Vec::new(),
    }
}

/// The largest number from `low` to `high` for which `holds`, if it does for `low`. It is taken to
/// hold for all smaller ones.
pub fn largest(mut low: i64, mut high: i64, mut holds: impl FnMut(i64) -> bool) -> Option<i64> {
    if low > high || !holds(low) {
        return None;
    }
    while low < high {
        // The answer's magnitude is found first, since `high` may be far above it.
        let middle = if high / 4 > low.max(1) {
            ((low.max(1) as f64 * high as f64).sqrt()) as i64
        } else {
            low + (high - low + 1) / 2
        };
        (low, high) = if holds(middle) {
            (middle, high)
        } else {
            (low, middle - 1)
        };
    }
    Some(low)
}

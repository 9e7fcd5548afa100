//! Foreseeing the origins of a program that repeats itself, so that its operators need no following.
//!
//! PyTorch's callbacks are most of what it costs to be followed. Without them a launch still has its
//! *look*: its kernel and shape, its line, module and ranges. Once a cycle of launches has come twice with
//! the same origins, each launch that looks as it did in the round before is given the same origin. The
//! first that does not ends the rest, and lacks its operator. A rest also ends after a while, since tensors
//! could have changed their shapes without any launch showing it.

use kernroof_cuda::OriginId;
use rustc_hash::FxHashSet;

/// Fewer launches than this are soon over. The latest so many are remembered.
const SHORTEST_RUN: usize = 1 << 10;
const LONGEST_RUN: usize = 1 << 16;
/// With so many looks in a cycle, new tensors are very likely to change one.
const FEWEST_LOOKS: usize = 8;
/// A rest lasts so many times the launches that led to it.
const REST: usize = 32;
/// A cycle is looked for whenever the launches have grown by one part in so many.
const SEARCHES: usize = 8;

/// A launch whose operator was followed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Seen {
    pub look: u64,
    pub origin: OriginId,
}

#[derive(Default)]
pub(crate) struct Cycles {
    history: Vec<Seen>,
    since_search: usize,
    /// The launches of the rests that have run out since the program last left a cycle.
    run: usize,
    /// The longest run that the program has left, although it was short. It was a loop within the cycle.
    inner_run: usize,
    rest: Option<Rest>,
}

struct Rest {
    cycle: Vec<Seen>,
    /// The launches of the run before the rest, and those since.
    followed: usize,
    foreseen: usize,
}

impl Rest {
    fn left(&self) -> usize {
        (REST * self.followed).saturating_sub(self.foreseen)
    }
}

impl Cycles {
    /// Whether operators may go unheard. The last round of a rest is heard again, so that the launches
    /// after it find their operators open and their forward lines known.
    pub fn is_resting(&self) -> bool {
        (self.rest.as_ref()).is_some_and(|rest| rest.left() > rest.cycle.len())
    }

    /// The origin of the next launch, if that is the one that the cycle has next.
    pub fn foresee(&mut self, look: u64) -> Option<OriginId> {
        let rest = self.rest.as_mut()?;
        let expected = rest.cycle[rest.foreseen % rest.cycle.len()];
        if expected.look == look && rest.left() > 0 {
            rest.foreseen += 1;
            return Some(expected.origin);
        }
        self.run += rest.followed + rest.foreseen;
        if expected.look != look {
            if self.run < LONGEST_RUN / 4 {
                self.inner_run = self.inner_run.max(self.run);
            }
            self.run = 0;
        }
        self.rest = None;
        None
    }

    /// Takes note of a launch that was not foreseen.
    pub fn note(&mut self, seen: Seen) {
        if self.history.len() == LONGEST_RUN {
            self.history.drain(..LONGEST_RUN / 4);
        }
        self.history.push(seen);
        self.since_search += 1;
        if self.since_search * SEARCHES > self.history.len().max(SHORTEST_RUN) {
            self.since_search = 0;
            self.rest = self.search();
            if self.rest.is_some() {
                self.history.clear();
            }
        }
    }

    /// Ends any rest, and starts anew.
    pub fn forget(&mut self) {
        (self.rest, self.history) = (None, Vec::new());
    }

    fn search(&self) -> Option<Rest> {
        let (followed, length) = longest_run(&self.history)?;
        let cycle = &self.history[self.history.len() - length..];
        let looks = FxHashSet::from_iter(cycle.iter().map(|seen| seen.look));
        let is_long = followed >= SHORTEST_RUN.max(self.inner_run + self.inner_run / 2);
        (is_long && looks.len() >= FEWEST_LOOKS).then(|| Rest {
            cycle: cycle.into(),
            followed,
            foreseen: 0,
        })
    }
}

/// The length of the longest end of `all` that holds a cycle twice or more, and that of its cycle.
/// It is Knuth, Morris and Pratt's table of borders, from the end backwards.
fn longest_run(all: &[Seen]) -> Option<(usize, usize)> {
    let back = |at: usize| all[all.len() - 1 - at];
    let (mut borders, mut border, mut found) = (vec![0; all.len()], 0, None);
    for at in 1..all.len() {
        while border > 0 && back(at) != back(border) {
            border = borders[border - 1];
        }
        border += usize::from(back(at) == back(border));
        borders[at] = border;
        if 2 * border > at {
            found = Some((at + 1, at + 1 - border));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What comes of following a program.
    #[derive(Debug, Default)]
    struct Outcome {
        heard: usize,
        without_operator: usize,
        wrong: usize,
    }

    /// Launches look alike if their origins differ by a multiple of a thousand.
    fn follow(origins: impl Iterator<Item = u32>) -> Outcome {
        let (mut cycles, mut outcome) = (Cycles::default(), Outcome::default());
        for origin in origins {
            let (look, is_heard) = (u64::from(origin % 1000), !cycles.is_resting());
            outcome.heard += usize::from(is_heard);
            match cycles.foresee(look) {
                Some(foreseen) => outcome.wrong += usize::from(foreseen.0 != origin),
                None => {
                    outcome.without_operator += usize::from(!is_heard);
                    let origin = OriginId(if is_heard { origin } else { 0 });
                    cycles.note(Seen { look, origin });
                }
            }
        }
        outcome
    }

    #[test]
    fn the_steps_of_a_model_are_foreseen_although_its_layers_repeat_and_it_logs() {
        for (layers, logs_every) in [
            (1, usize::MAX),
            (4, 10),
            (80, usize::MAX),
            (80, 3),
            (2, 500),
        ] {
            let step = |number: usize| {
                let layers = (0..layers).flat_map(|_| 1..40);
                layers
                    .chain(100..120)
                    .chain(((number + 1).is_multiple_of(logs_every)).then_some(777))
            };
            let outcome = follow((0..).flat_map(step).take(1_000_000));
            assert!(
                outcome.heard < 150_000,
                "{layers}, {logs_every}: {outcome:?}"
            );
            assert!(
                outcome.without_operator <= 20 && outcome.wrong == 0,
                "{outcome:?}"
            );
        }
    }

    #[test]
    fn shapes_that_change_without_showing_are_not_foreseen_or_soon_noticed() {
        let step = |shapes: u32| (1..50).map(move |at| at + 1000 * shapes);
        let growing = follow((0..500).flat_map(step));
        assert_eq!((growing.heard, growing.wrong), (500 * 49, 0));
        let sweep = follow((0..5).flat_map(|shapes| [1 + 1000 * shapes, 2].repeat(5000)));
        assert_eq!(sweep.wrong, 0);
        let late = follow((0..10_000).flat_map(|number| step(u32::from(number > 100))));
        assert!(late.wrong < 2 * REST * SHORTEST_RUN);
    }
}

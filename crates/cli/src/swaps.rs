//! Notices that a script swaps a kernel's arrays between one call and the next.

use kernroof_ir::Rotation;
use kernroof_runtime::{Arguments, Executable};

/// Fewer calls in a row are no time loop.
const LEAST_CALLS: u64 = 4;

/// Calls in a row, each with the last one's scalars and its arrays swapped in the same way.
#[derive(Clone, Default)]
struct Streak {
    /// For each array, the one whose memory it has in the next call.
    sources: Vec<usize>,
    calls: u64,
}

/// Follows the calls of one kernel.
#[derive(Default)]
pub(super) struct Swaps {
    last: Option<Arguments>,
    current: Streak,
    longest: Streak,
}

impl Swaps {
    /// `follows` says that no other kernel was called since the last of these calls.
    pub fn record(&mut self, arguments: &Arguments, follows: bool) {
        let last = self.last.replace(arguments.clone()).filter(|_| follows);
        match last.and_then(|last| sources(&last, arguments)) {
            Some(sources) if sources == self.current.sources => self.current.calls += 1,
            Some(sources) => self.current = Streak { sources, calls: 2 },
            None => self.current = Streak::default(),
        }
        if self.current.calls > self.longest.calls {
            self.longest.clone_from(&self.current);
        }
    }

    /// The longest loop, as what `iterate` would take in its place.
    pub fn longest(&self, executable: &Executable) -> Option<(Rotation, u64)> {
        let (kernel, calls) = (executable.kernel(), self.longest.calls);
        let rotation = Rotation::from_sources(kernel, &self.longest.sources)?;
        // Not all arrays can take turns.
        let rotation = executable.swap(&rotation.names(kernel)).ok()?;
        (calls >= LEAST_CALLS && !rotation.is_empty()).then_some((rotation, calls))
    }
}

/// `None` unless `next` has just the arrays and scalars of `last`.
fn sources(last: &Arguments, next: &Arguments) -> Option<Vec<usize>> {
    let source = |(at, layout)| {
        let stays = (last.layouts.get(at) == Some(layout)).then_some(at);
        stays.or_else(|| last.layouts.iter().position(|earlier| earlier == layout))
    };
    let sources = Option::<Vec<_>>::from_iter(next.layouts.iter().enumerate().map(source))?;
    let is_permutation = (0..sources.len()).all(|array| sources.contains(&array));
    (is_permutation && last.scalars == next.scalars).then_some(sources)
}

#[cfg(test)]
mod tests {
    use kernroof_ir::{Array, Constant, Kernel, Layout, Type};
    use kernroof_runtime::Place;

    use super::*;

    /// Each call has the addresses of the arrays a, b, c and d, and a scalar.
    fn found(calls: impl Iterator<Item = ([u64; 4], i128, bool)>) -> Option<(String, u64)> {
        let array = |name: &str| Array {
            name: name.into(),
            member: None,
            element: Type::Float32,
            shape: vec![],
            strides: None,
        };
        let arrays = ["a", "b", "c", "d"].map(array).into();
        let kernel = Kernel {
            name: String::new(),
            arrays,
            scalars: vec![],
            nests: vec![],
        };
        let (executable, mut swaps) = (
            Executable::new(kernel, Default::default()),
            Swaps::default(),
        );
        for (addresses, scalar, follows) in calls {
            let arguments = Arguments {
                layouts: addresses
                    .map(|address| Layout::row_major(address, &[], 4))
                    .into(),
                scalars: vec![Constant::from_integer(Type::Int32, scalar)],
                place: Place::Host,
            };
            swaps.record(&arguments, follows);
        }
        let (swap, calls) = swaps.longest(&executable)?;
        Some((swap.names(executable.kernel()).join(&"|").concat(), calls))
    }

    #[test]
    fn pairs_and_rotations_are_found_with_their_direction() {
        let pairs = (0..9).map(|n| ([n % 2, 2 + n % 2, 1 - n % 2, 3 - n % 2], 0, true));
        assert_eq!(found(pairs), Some(("ac|bd".into(), 9)));
        let rotation = |by: u64| {
            (0..7).map(move |n| ([by * n % 3, (by * n + 1) % 3, (by * n + 2) % 3, 9], 0, true))
        };
        assert_eq!(found(rotation(1)), Some(("abc".into(), 7)));
        assert_eq!(found(rotation(2)), Some(("acb".into(), 7)));
    }

    #[test]
    fn a_loop_that_iterate_could_not_replace_is_not_found() {
        let swapped = |n: u64| [n % 2, 1 - n % 2, 2, 3];
        assert_eq!(found((0..9).map(|n| (swapped(n), n.into(), true))), None);
        assert_eq!(found((0..9).map(|n| (swapped(n), 0, false))), None);
        assert_eq!(found((0..9).map(|_| (swapped(0), 0, true))), None);
        assert_eq!(found((0..9).map(|n| ([n, n + 1, 20, 30], 0, true))), None);
    }
}

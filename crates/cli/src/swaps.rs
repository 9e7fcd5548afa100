//! Notices that a script swaps a kernel's arrays between one call and the next.

use kernroof_runtime::{Arguments, Executable, Swap};

/// Fewer calls in a row are no time loop.
const LEAST_CALLS: u64 = 4;

/// For each array, the one whose memory it has in the next call.
type Turns = Vec<usize>;

/// The calls in a row, each with the last one's scalars and its arrays swapped in the same way.
#[derive(Default)]
pub(super) struct Swaps {
    last: Option<Arguments>,
    current: (Turns, u64),
    longest: (Turns, u64),
}

impl Swaps {
    /// `follows` says that no other kernel was called since the last of these calls.
    pub fn record(&mut self, arguments: &Arguments, follows: bool) {
        let last = self.last.replace(arguments.clone()).filter(|_| follows);
        self.current = match last.and_then(|last| turns(&last, arguments)) {
            Some(turns) if turns == self.current.0 => (turns, self.current.1 + 1),
            Some(turns) => (turns, 2),
            None => Default::default(),
        };
        if self.current.1 > self.longest.1 {
            self.longest.clone_from(&self.current);
        }
    }

    /// The longest loop, as what `iterate` would take in its place.
    pub fn longest(&self, executable: &Executable) -> Option<(Swap, u64)> {
        let (turns, calls) = (&self.longest.0, self.longest.1);
        let swap = Swap::from_sources(executable.kernel(), turns)?;
        // Not all arrays can take turns.
        let swap = executable.swap(&swap.names(executable.kernel())).ok()?;
        (calls >= LEAST_CALLS && !swap.is_empty()).then_some((swap, calls))
    }
}

/// `None` unless `next` has just the arrays and scalars of `last`.
fn turns(last: &Arguments, next: &Arguments) -> Option<Turns> {
    let source = |(at, layout)| {
        if last.layouts.get(at) == Some(layout) {
            Some(at)
        } else {
            last.layouts.iter().position(|earlier| earlier == layout)
        }
    };
    let turns: Turns = next
        .layouts
        .iter()
        .enumerate()
        .map(source)
        .collect::<Option<_>>()?;
    let is_permutation = (0..turns.len()).all(|array| turns.contains(&array));
    (is_permutation && last.scalars == next.scalars).then_some(turns)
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

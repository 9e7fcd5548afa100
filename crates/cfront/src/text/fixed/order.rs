//! Whether a run is sure to get to a place, and to which of two it gets first.

use super::{DEEPEST, Token, Values};

impl Values<'_> {
    /// Whether the assignment at this place is an initialiser, or is sure to be made before `now`.
    pub(super) fn has_run(&self, at: usize, now: usize) -> bool {
        if self.function_at(at).is_none() {
            return true;
        }
        let [first, second] = [at, now].map(|own| self.first_calls(own, 0));
        let root = |calls: &[usize]| self.function_at(calls[0]).map(|own| own.name);
        let comes_first = if root(&first) == root(&second) {
            first < second
        } else {
            root(&first) == Some("main")
        };
        comes_first && first.iter().all(|&own| self.is_always_run(own))
    }

    /// Whether an assignment or a call is under no loop or branch of its function.
    fn is_always_run(&self, mut at: usize) -> bool {
        let Some(function) = self.function_at(at) else {
            return false;
        };
        while at >= 2 && self.is(at - 1, &["="]) {
            at -= 2;
        }
        let before = &self.tokens[function.tokens.start..at];
        self.effort.spend(before.len() / 16)
            && before.iter().map(Token::nesting).sum::<isize>() == 1
            && self.is(at - 1, &[";", "{", "}"])
    }

    /// The places of the calls that first lead to this place, and then the place.
    fn first_calls(&self, at: usize, depth: usize) -> Vec<usize> {
        let function = self
            .function_at(at)
            .filter(|_| depth < DEEPEST && self.effort.spend(64));
        let uses = function.map_or(Vec::new(), |own| self.uses(own.name));
        let callers = uses.chunk_by(|&a, &b| {
            self.function_at(a)
                .is_some_and(|own| own.tokens.contains(&b))
        });
        let first = callers.map(|own| self.first_calls(own[0], depth + 1)).min();
        [first.unwrap_or_default(), vec![at]].concat()
    }
}

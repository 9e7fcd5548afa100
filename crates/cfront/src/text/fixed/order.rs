//! Whether a run is sure to get to a place, and to which of two it gets first.

use super::{DEEPEST, Token, Values};

impl Values<'_> {
    /// Whether an assignment is an initialiser, or under no loop or branch of a function that is used.
    pub(super) fn is_always_run(&self, mut at: usize) -> bool {
        let Some(function) = self.function_at(at) else {
            return true;
        };
        while at >= 2 && self.is(at - 1, &["="]) {
            at -= 2;
        }
        let before = &self.tokens[function.tokens.start..at];
        self.effort.spend(before.len() / 16)
            && before.iter().map(Token::nesting).sum::<isize>() == 1
            && self.is(at - 1, &[";", "{", "}"])
            && (function.name == "main" || !self.uses(function.name).is_empty())
    }

    /// Whether a run gets to the place `a` before it first gets to `b`.
    pub(super) fn comes_first(&self, a: usize, b: usize) -> bool {
        let [a, b] = [a, b].map(|at| self.first_calls(at, 0));
        let root = |calls: &[usize]| self.function_at(calls[0]).map(|own| own.name);
        root(&a) == root(&b) && a < b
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

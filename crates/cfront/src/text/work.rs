//! Guesses from tokens how much a function or a nest computes, so that the heaviest can be chosen.
//!
//! Only the chosen code is parsed. A loop's passes are known here if `fixed` finds its bounds.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::fixed::Values;
use super::lexer::{Token, closing, is};

/// The passes of a loop of which nothing is known.
const USUAL_PASSES: f64 = 1000.0;
const OPERATIONS: [&str; 8] = ["[", "*", "+", "-", "+=", "-=", "*=", "("];

/// What all passes evaluate.
#[derive(Clone, Copy, Default)]
pub struct Work {
    pub operations: f64,
    /// Of those in loops.
    pub subscripts: f64,
    /// The most passes that a loop is known to make.
    pub longest_loop: f64,
    /// Whether a loop's passes are not known.
    pub is_guessed: bool,
}

/// The functions of a file.
pub struct Workload<'a> {
    tokens: &'a [Token],
    values: Values<'a>,
    /// The operations of each function with all that it calls, once they are known.
    totals: RefCell<HashMap<&'a str, f64>>,
}

impl<'a> Workload<'a> {
    pub fn new(tokens: &'a [Token], given: &'a BTreeMap<String, i64>) -> Self {
        Self {
            tokens,
            values: Values::new(tokens, given),
            totals: RefCell::default(),
        }
    }

    /// Whether another function names it.
    pub fn is_used(&self, function: &str) -> bool {
        !self.values.uses(function).is_empty()
    }

    /// Without what it calls.
    pub fn own(&self, range: Range<usize>) -> Work {
        self.weigh(range, USUAL_PASSES, &|_| 0.0)
    }

    /// The same if loops of unknown length may be as long as the `longest`.
    pub fn at_most(&self, range: Range<usize>, longest: f64) -> Work {
        self.weigh(range, longest.max(USUAL_PASSES), &|_| 0.0)
    }

    /// The operations, with those of the functions that it calls.
    pub fn with_calls(&self, range: Range<usize>) -> f64 {
        let of_callee = |name: &'a str| {
            let Some(function) = self
                .values
                .functions
                .iter()
                .find(|function| function.name == name)
            else {
                return 0.0;
            };
            let known = self.totals.borrow().get(name).copied();
            known.unwrap_or_else(|| {
                // This ends a recursion.
                self.totals.borrow_mut().insert(name, 0.0);
                let total = self.with_calls(function.tokens.clone());
                self.totals.borrow_mut().insert(name, total);
                total
            })
        };
        self.weigh(range, USUAL_PASSES, &of_callee).operations
    }

    fn weigh(&self, range: Range<usize>, guess: f64, of_callee: &dyn Fn(&'a str) -> f64) -> Work {
        struct Open {
            brackets: isize,
            passes: f64,
        }
        let tokens = &self.tokens[..range.end];
        let (mut work, mut loops, mut brackets) = (Work::default(), Vec::<Open>::new(), 0);
        for at in range {
            let (token, passes) = (&tokens[at], loops.last().map_or(1.0, |open| open.passes));
            brackets += token.nesting();
            if token.is_any(&["for", "while", "do"]) {
                let near = &tokens[..tokens.len().min(at + 256)];
                let end = closing(near, at + 1).filter(|_| is(tokens, at + 1, &["("]));
                let ends_do = token.is("while") && tokens[at.max(1) - 1].is("}");
                if !(ends_do && end.is_some_and(|end| is(tokens, end + 1, &[";"]))) {
                    let own = end.and_then(|end| self.passes(at + 2..end));
                    work.is_guessed |= own.is_none();
                    work.longest_loop = work.longest_loop.max(own.unwrap_or(0.0));
                    let passes = passes * own.unwrap_or(guess);
                    loops.push(Open { brackets, passes });
                }
            } else if token.is_any(&[";", "}"]) && !is(tokens, at + 1, &["else"]) {
                while loops.pop_if(|open| open.brackets >= brackets).is_some() {}
            } else if token.is_any(&OPERATIONS) {
                work.operations += passes;
                if token.is("[") && !loops.is_empty() {
                    work.subscripts += passes;
                }
            } else if token.is_name() && is(tokens, at + 1, &["("]) {
                work.operations += passes * of_callee(&token.text);
            }
        }
        work
    }

    /// From what stands in a loop's parentheses.
    fn passes(&self, header: Range<usize>) -> Option<f64> {
        let after = |texts: &[&str]| header.clone().find(|&at| self.tokens[at].is_any(texts));
        let number = |operator: usize| Some(self.values.bound(operator + 1)? as f64);
        let comparison = after(&["<", "<=", ">", ">=", "!="])?;
        let start = after(&["="]).filter(|&at| at < comparison).and_then(number);
        let counts_up = self.tokens[comparison].is_any(&["<", "<="]);
        let distance = number(comparison)? - start.or(counts_up.then_some(0.0))?;
        let step = after(&["+=", "-="]).and_then(number).unwrap_or(1.0);
        Some((distance / step.abs().max(1.0)).abs().max(1.0))
    }
}

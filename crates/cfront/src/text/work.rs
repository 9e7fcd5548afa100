//! Guesses from tokens how much a function or a nest computes, so that the heaviest can be chosen.
//!
//! Only the chosen code is parsed. A loop's passes are known here if its header is made of
//! literals, of names that are given or set once, and of parameters to which every call gives such values.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::condition::value;
use super::items::split;
use super::lexer::{Token, closing};
use crate::limits::{self, Effort};

/// The passes of a loop of which nothing is known.
const USUAL_PASSES: f64 = 1000.0;
const OPERATIONS: [&str; 8] = ["[", "*", "+", "-", "+=", "-=", "*=", "("];
const CHANGES: [&str; 9] = ["++", "--", "+=", "-=", "*=", "/=", "%=", "<<=", ">>="];
/// How many names lead to a value at most.
const DEEPEST: usize = 6;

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

struct Function<'a> {
    name: &'a str,
    tokens: Range<usize>,
}

/// The functions of a file.
pub struct Workload<'a> {
    tokens: &'a [Token],
    /// The values of `-D`.
    given: &'a BTreeMap<String, i64>,
    functions: Vec<Function<'a>>,
    /// Where each name stands.
    places: HashMap<&'a str, Vec<usize>>,
    /// The operations of each function with all that it calls, once they are known.
    totals: RefCell<HashMap<&'a str, f64>>,
    /// When it is spent, no more values are sought.
    effort: Effort,
}

impl<'a> Workload<'a> {
    pub fn new(tokens: &'a [Token], given: &'a BTreeMap<String, i64>) -> Self {
        let items = split(tokens).unwrap_or_default();
        let functions = items.iter().filter_map(|item| {
            let (name, tokens) = (item.function?, item.range());
            Some(Function { name, tokens })
        });
        let mut places = HashMap::<_, Vec<_>>::new();
        let numbered = tokens.iter().enumerate();
        for (at, token) in numbered.filter(|(_, token)| token.is_name()) {
            places.entry(&*token.text).or_default().push(at);
        }
        Self {
            tokens,
            given,
            functions: functions.collect(),
            places,
            totals: RefCell::default(),
            effort: Effort::new(limits::READING),
        }
    }

    /// Whether another function names it.
    pub fn is_used(&self, function: &str) -> bool {
        let places = self.places(function).iter();
        let mut users = places.filter_map(|&at| self.function_at(at));
        users.any(|user| user.name != function)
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
            let Some(function) = self.functions.iter().find(|function| function.name == name)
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
            let next_is = |at: usize, text| tokens.get(at + 1).is_some_and(|next| next.is(text));
            brackets += token.nesting();
            if token.is_any(&["for", "while", "do"]) {
                let near = &tokens[..tokens.len().min(at + 256)];
                let end = closing(near, at + 1).filter(|_| next_is(at, "("));
                let ends_do = token.is("while") && tokens[at.max(1) - 1].is("}");
                if !(ends_do && end.is_some_and(|end| next_is(end, ";"))) {
                    let own = end.and_then(|end| self.passes(at + 2..end));
                    work.is_guessed |= own.is_none();
                    work.longest_loop = work.longest_loop.max(own.unwrap_or(0.0));
                    let passes = passes * own.unwrap_or(guess);
                    loops.push(Open { brackets, passes });
                }
            } else if token.is_any(&[";", "}"]) && !next_is(at, "else") {
                while loops.pop_if(|open| open.brackets >= brackets).is_some() {}
            } else if token.is_any(&OPERATIONS) {
                work.operations += passes;
                if token.is("[") && !loops.is_empty() {
                    work.subscripts += passes;
                }
            } else if token.is_name() && next_is(at, "(") {
                work.operations += passes * of_callee(&token.text);
            }
        }
        work
    }

    /// From what stands in a loop's parentheses.
    fn passes(&self, header: Range<usize>) -> Option<f64> {
        let after = |texts: &[&str]| header.clone().find(|&at| self.tokens[at].is_any(texts));
        let number = |operator: usize| self.number(operator + 1, 0);
        let comparison = after(&["<", "<=", ">", ">=", "!="])?;
        let start = after(&["="]).filter(|&at| at < comparison).and_then(number);
        let counts_up = self.tokens[comparison].is_any(&["<", "<="]);
        let distance = number(comparison)? - start.or(counts_up.then_some(0.0))?;
        let step = after(&["+=", "-="]).and_then(number).unwrap_or(1.0);
        Some((distance / step.abs().max(1.0)).abs().max(1.0))
    }

    /// The expression that starts here, and ends with its statement, operand or argument.
    fn expression(&self, start: usize) -> &'a [Token] {
        let mut depth = 0;
        let goes_on = |token: &&Token| {
            depth += token.nesting();
            depth > 0 || (depth == 0 && !token.is_any(&[";", ",", "&&"]))
        };
        let rest = self.tokens.get(start..).unwrap_or_default();
        &rest[..rest.iter().take(256).take_while(goes_on).count()]
    }

    fn number(&self, start: usize, depth: usize) -> Option<f64> {
        let expression = self.expression(start);
        if !self.effort.spend(64 + expression.len()) || depth >= DEEPEST {
            return None;
        }
        let literal = |(offset, token): (usize, &Token)| {
            if !token.is_name() {
                return Some(token.clone());
            }
            let value = self.named(start + offset, depth + 1)?;
            Some(Token::new(&format!("{}", value as i64), token.at))
        };
        let literals = Option::<Vec<_>>::from_iter(expression.iter().enumerate().map(literal))?;
        Some(value(literals)? as f64)
    }

    /// The value of the name at this place: the largest, if it is a parameter.
    fn named(&self, at: usize, depth: usize) -> Option<f64> {
        let (name, function) = (&self.tokens[at].text, self.function_at(at));
        let given = self.given.get(&**name).map(|&value| value as f64);
        let is_change = |&at: &usize| {
            let (before, after) = (&self.tokens[at.max(1) - 1], self.tokens.get(at + 1));
            before.is_any(&["&", "++", "--"])
                || after.is_some_and(|next| next.is("=") || next.is_any(&CHANGES))
        };
        self.effort.spend(self.places(name).len()).then_some(())?;
        let changes = self.places(name).iter().copied().filter(is_change);
        let is_own = |at: &usize| function.is_some_and(|function| function.tokens.contains(at));
        let (own, others): (Vec<_>, Vec<_>) = changes.partition(is_own);
        let parameter =
            function.and_then(|function| Some((function, self.parameter(function, name)?)));
        match (&own[..], &others[..], parameter) {
            ([], _, Some((function, number))) => {
                let is_outside = |caller: &Function| caller.name != function.name;
                let places = self.places(function.name).iter();
                let calls = places.filter(|&&at| self.function_at(at).is_some_and(is_outside));
                let argument = |&at: &usize| self.number(*self.arguments(at).get(number)?, depth);
                let values = Option::<Vec<_>>::from_iter(calls.map(argument))?;
                values.into_iter().chain(given).reduce(f64::max)
            }
            _ if given.is_some() => given,
            (&[only], _, None) | ([], &[only], None) if self.tokens.get(only + 1)?.is("=") => {
                self.number(only + 2, depth)
            }
            _ => None,
        }
    }

    /// Where each argument or parameter starts that follows the name of a function at this place.
    fn arguments(&self, at: usize) -> Vec<usize> {
        let follows = |at: usize, text| self.tokens.get(at)?.is(text).then_some(at + 1);
        let next = |&start: &usize| follows(start + self.expression(start).len(), ",");
        std::iter::successors(follows(at + 1, "("), next).collect()
    }

    fn parameter(&self, function: &Function, name: &str) -> Option<usize> {
        let mut places = self.places(function.name).iter().copied();
        let head = places.find(|at| function.tokens.contains(at))?;
        let last = |start| self.expression(start).last();
        let declares = |&start: &usize| last(start).is_some_and(|token| token.is(name));
        self.arguments(head).iter().position(declares)
    }

    fn places(&self, name: &str) -> &[usize] {
        self.places.get(name).map_or(&[], Vec::as_slice)
    }

    fn function_at(&self, at: usize) -> Option<&Function<'a>> {
        let next = (self.functions).partition_point(|function| function.tokens.end <= at);
        let function = self.functions.get(next)?;
        function.tokens.contains(&at).then_some(function)
    }
}

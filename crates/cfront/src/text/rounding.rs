//! Finds what a file means by its floats that a flag such as `-ffast-math` would change.
//!
//! Such a flag holds for all functions, so this works on the tokens of the whole file. A false alarm
//! only costs a piece of advice.

use std::collections::{HashMap, HashSet};

use super::lexer::{Token, closing, is, spelled};
use super::operands::{SELECTORS, WIDE_INTEGERS, declared_type, start_of_operand};
use crate::limits;

/// Each also with `f` or `l` after it, and as a compiler's own.
const OF_SPECIAL_VALUES: &str = "isnan isinf isfinite finite isnormal fpclassify isunordered signbit \
    nan inf huge_val NAN INFINITY HUGE_VAL HUGE_VALF HUGE_VALL quiet_NaN infinity nextafter \
    DBL_TRUE_MIN FLT_TRUE_MIN fetestexcept feenableexcept fesetround FENV_ACCESS";
const ORDERS: [&str; 4] = ["<", "<=", ">", ">="];
/// What binds less tightly than a sum, and is no assignment.
const SEPARATORS: [&str; 12] = [
    ",", "?", ":", "<", "<=", ">", ">=", "==", "!=", "&&", "||", "return",
];
/// A longer sum counts as one term.
const MOST_TERMS: usize = 64;

/// What a file relies on, of the things that flags can take away.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reliance {
    /// It uses NaN, infinities or the floating-point environment.
    pub on_special_values: bool,
    /// It takes a term away that it has added, as compensated sums do, which only rounding makes useful.
    pub on_rounding: bool,
    /// It reads `errno`, which the functions of `math.h` set.
    pub on_errno: bool,
}

impl Reliance {
    /// The `written` tokens also have what macros such as `assert` hide from the `compiled` ones.
    pub(crate) fn of(written: &[Vec<Token>], compiled: &[Token]) -> Self {
        let all = || written.iter().map(Vec::as_slice).chain([compiled]);
        let special = HashSet::from_iter(OF_SPECIAL_VALUES.split_whitespace());
        let has_special =
            |tokens: &[Token]| (0..tokens.len()).any(|at| is_special(tokens, at, &special));
        Self {
            on_special_values: all().any(has_special),
            on_rounding: has_cancellation(compiled),
            on_errno: all().any(|tokens| (0..tokens.len()).any(|at| is_errno(tokens, at))),
        }
    }
}

/// The name, and not that of its header.
fn is_errno(tokens: &[Token], at: usize) -> bool {
    tokens[at].is("errno") && !is(tokens, at + 1, &["."])
}

/// Whether a NaN or an infinity is named, made or tested for here.
fn is_special(tokens: &[Token], at: usize, names: &HashSet<&str>) -> bool {
    let (token, after) = (&tokens[at], &tokens[at + 1..]);
    let after = &after[..after.len().min(256)];
    let name = token.text.trim_start_matches('_');
    let name = name.trim_start_matches("builtin_");
    let next = after.iter().find(|own| !own.is_any(&["-", "("]));
    match after.first() {
        _ if token.is_word() => {
            let plain = name.strip_suffix(['f', 'l']);
            names.contains(name) || plain.is_some_and(|plain| names.contains(plain))
        }
        Some(divisor) if token.is("/") => {
            divisor.text.trim_end_matches('f').parse::<f64>() == Ok(0.0)
        }
        Some(open) if token.is("!") && open.is("(") => {
            // `!(x > 0)` differs from `x <= 0` for a NaN alone.
            let test = &after[1..closing(after, 0).unwrap_or(1)];
            matches!(outside_brackets(test, &SEPARATORS)[..], [only] if test[only].is_any(&ORDERS))
        }
        _ if token.is_any(&ORDERS) => next.is_some_and(|own| own.is_any(&["DBL_MAX", "FLT_MAX"])),
        _ if token.is_any(&["==", "!="]) && at > 0 => {
            let left = &tokens[start_of_operand(tokens, at - 1)..at];
            let right = &after[usize::from(is(after, 0, &["*"]))..];
            left.iter().any(Token::is_name)
                && right.get(..left.len()).map(spelled) == Some(spelled(left))
                && !is(right, left.len(), &["[", ".", "->"])
        }
        _ => false,
    }
}

/// The places of these operators.
fn outside_brackets(tokens: &[Token], operators: &[&str]) -> Vec<usize> {
    let mut depth = 0;
    let is_outside = |&at: &usize| {
        // A statement may start in the header of a loop.
        depth = (depth + tokens[at].nesting()).max(0);
        depth == 0 && tokens[at].is_any(operators)
    };
    (0..tokens.len()).filter(is_outside).collect()
}

/// Follows the sums of each function from statement to statement, as if all of them ran once.
fn has_cancellation(tokens: &[Token]) -> bool {
    let mut sums = Sums::default();
    for statement in tokens.split_inclusive(|token| token.is_any(&[";", "{", "}"])) {
        if let [words @ .., end] = statement {
            if is(words, 0, &["else"]) {
                sums.forget_inner(|_| true);
            }
            sums.of(words, 0);
            sums.braces += end.nesting();
            if sums.braces == 0 {
                sums.values = HashMap::new();
            } else if end.is("}") {
                // A copy that a branch or a loop has made, such as a maximum, is a value of its own.
                sums.forget_inner(|terms| terms.len() == 1);
            }
        }
    }
    let (mut integers, mut floats) = (HashSet::new(), HashSet::new());
    for at in (0..tokens.len()).filter(|&at| sums.cancelled.contains(&*tokens[at].text)) {
        if let Some(words) = declared_type(tokens, at) {
            let has = |texts: &[&str]| words.iter().any(|word| word.is_any(texts));
            let is_integer = has(&WIDE_INTEGERS) && !has(&["double"]);
            let kind = if is_integer {
                &mut integers
            } else {
                &mut floats
            };
            kind.insert(&*tokens[at].text);
        }
    }
    sums.cancelled != &integers - &floats
}

#[derive(Clone)]
struct Term<'a> {
    /// An operand as it is spelled. Any other value has the address of its first token.
    key: String,
    /// The name that has its type.
    name: &'a str,
    is_added: bool,
}

struct Assigned<'a> {
    terms: Vec<Term<'a>>,
    /// Those that were open.
    braces: isize,
}

#[derive(Default)]
struct Sums<'a> {
    /// What has been assigned to each operand.
    values: HashMap<String, Assigned<'a>>,
    /// Those that are open.
    braces: isize,
    /// The names of the terms that have been both added and taken away.
    cancelled: HashSet<&'a str>,
}

impl<'a> Sums<'a> {
    /// Forgets some of what has been assigned in blocks that have ended.
    fn forget_inner(&mut self, is_chosen: impl Fn(&[Term]) -> bool) {
        self.values
            .retain(|_, own| own.braces <= self.braces || !is_chosen(&own.terms));
    }

    fn of(&mut self, tokens: &'a [Token], depth: usize) -> Vec<Term<'a>> {
        if tokens.is_empty() || depth > limits::NESTING {
            return Vec::new();
        }
        let commas = outside_brackets(tokens, &[","]);
        let assignments = outside_brackets(tokens, &["=", "+=", "-=", "*=", "/="]);
        let separators = match (&commas[..], &assignments[..]) {
            ([], &[at, ..]) if at > 0 => return self.assignment(tokens, at, depth + 1),
            ([], _) => outside_brackets(tokens, &SEPARATORS),
            _ => commas,
        };
        if separators.is_empty() {
            return self.sum(tokens, depth + 1);
        }
        let mut start = 0;
        for end in separators.into_iter().chain([tokens.len()]) {
            self.of(&tokens[start..end], depth + 1);
            start = end + 1;
        }
        vec![unique(tokens)]
    }

    fn assignment(&mut self, tokens: &'a [Token], at: usize, depth: usize) -> Vec<Term<'a>> {
        let mut start = start_of_operand(tokens, at - 1);
        start -= usize::from(start == 1 && tokens[0].is("*"));
        let (target, operator) = (&tokens[start..at], &tokens[at]);
        self.groups(&tokens[..start], depth);
        let mut value = self.of(&tokens[at + 1..], depth);
        if operator.is_any(&["+=", "-="]) {
            let old = self.term(target, depth);
            value = self.added(old, value, operator.is("+="));
        }
        if operator.is_any(&["*=", "/="]) || value.len() > MOST_TERMS {
            value = vec![unique(target)];
        }
        let (terms, braces) = (value.clone(), self.braces);
        self.values
            .insert(spelled(target), Assigned { terms, braces });
        value
    }

    fn sum(&mut self, tokens: &'a [Token], depth: usize) -> Vec<Term<'a>> {
        let mut signs = outside_brackets(tokens, &["+", "-"]);
        signs.retain(|&at| at == 0 || !tokens[at - 1].is_any(&["*", "/"]));
        let (mut sum, mut start, mut is_added) = (Vec::new(), 0, true);
        for end in signs.into_iter().chain([tokens.len()]) {
            let more = self.term(&tokens[start..end], depth);
            sum = self.added(sum, more, is_added);
            sum.truncate(MOST_TERMS + 1);
            let is_minus = is(tokens, end, &["-"]);
            (start, is_added) = (end + 1, (is_added || start < end) != is_minus);
        }
        sum
    }

    fn added(&mut self, mut sum: Vec<Term<'a>>, more: Vec<Term<'a>>, adds: bool) -> Vec<Term<'a>> {
        for mut term in more {
            term.is_added ^= !adds;
            let undoes = |own: &Term| own.key == term.key && own.is_added != term.is_added;
            self.cancelled
                .extend(sum.iter().any(undoes).then_some(term.name));
            sum.push(term);
        }
        sum
    }

    fn term(&mut self, tokens: &'a [Token], depth: usize) -> Vec<Term<'a>> {
        let operand = &tokens[usize::from(is(tokens, 0, &["*"]))..];
        match tokens {
            [] => Vec::new(),
            // A large one may round a float to an integer.
            [only] if only.text.parse::<u32>().is_ok_and(|own| own < 1 << 22) => Vec::new(),
            [open, inside @ .., _]
                if open.is("(") && closing(tokens, 0) == Some(tokens.len() - 1) =>
            {
                self.of(inside, depth)
            }
            [.., last] if !operand.is_empty() && !last.is(")") && is_operand(operand) => {
                let key = spelled(tokens);
                let member = outside_brackets(operand, &SELECTORS).pop();
                let name = &*operand[member.map_or(0, |at| at + 1) % operand.len()].text;
                let known = self.values.get(&key).map(|own| own.terms.clone());
                let is_added = true;
                known.unwrap_or_else(|| {
                    vec![Term {
                        key,
                        name,
                        is_added,
                    }]
                })
            }
            _ => {
                self.groups(tokens, depth);
                vec![unique(tokens)]
            }
        }
    }

    /// Follows what stands in parentheses.
    fn groups(&mut self, tokens: &'a [Token], depth: usize) {
        let mut at = 0;
        while at < tokens.len() {
            let end = closing(tokens, at).unwrap_or(tokens.len());
            if tokens[at].is("(") {
                self.of(&tokens[at + 1..end], depth);
            }
            at = end + 1;
        }
    }
}

fn is_operand(tokens: &[Token]) -> bool {
    start_of_operand(tokens, tokens.len() - 1) == 0
}

/// For a value that is no sum and no operand. Of a plain product, the last name stands for its type.
fn unique(tokens: &[Token]) -> Term<'_> {
    let name = tokens.iter().rfind(|token| token.is_name());
    let has_index = tokens.iter().any(|token| token.is_any(&["[", "("]));
    Term {
        key: format!("{:p}", tokens.as_ptr()),
        name: name.filter(|_| !has_index).map_or("", |name| &name.text),
        is_added: true,
    }
}

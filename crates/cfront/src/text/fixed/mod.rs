//! Finds from tokens the values that a file gives its integers.
//!
//! A variable has one if all its assignments agree, and a parameter if all calls do. Whatever else may
//! change a name, such as `n++` or `&n`, leaves it open.

mod counts;
mod globals;
mod order;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::condition::value;
use super::items::split;
use super::lexer::{Fixed, Token, closing, is};
use super::operands::{
    SELECTORS, WIDE_INTEGERS, callee, declared_type, has_left_loop, is_change, is_inside,
    may_list_members, opening,
};
use crate::error::Position;
use crate::limits::{self, Effort};
use globals::Global;

/// How many names lead to a value at most.
const DEEPEST: usize = 12;

pub struct Function<'a> {
    pub name: &'a str,
    pub tokens: Range<usize>,
}

#[derive(Clone, Copy)]
struct Found {
    /// The largest, if there are several.
    value: i64,
    /// Where it is written out.
    at: Position,
    /// Whether it is the only one.
    is_sure: bool,
}

/// The functions and names of a file.
pub struct Values<'a> {
    tokens: &'a [Token],
    /// The values of `-D`.
    given: &'a BTreeMap<String, i64>,
    pub functions: Vec<Function<'a>>,
    /// Where each name stands.
    places: HashMap<&'a str, Vec<usize>>,
    globals: HashMap<&'a str, Global>,
    is_whole_program: bool,
    /// When it is spent, no more values are sought.
    effort: Effort,
}

impl<'a> Values<'a> {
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
            globals: globals::declared(&items),
            is_whole_program: false,
            effort: Effort::new(limits::READING),
        }
    }

    /// Where other functions name it.
    pub fn uses(&self, function: &str) -> Vec<usize> {
        let is_other = |at: &usize| {
            self.function_at(*at)
                .is_some_and(|own| own.name != function)
        };
        self.places(function)
            .iter()
            .copied()
            .filter(is_other)
            .collect()
    }

    /// Tells the names that `unit` declares what they are when its last function starts: that one's
    /// parameters, the globals, and the members of structs.
    pub fn mark(&self, unit: &mut [Token], function: &str) {
        let Some(own) = self.functions.iter().find(|own| own.name == function) else {
            return;
        };
        let items = split(unit).unwrap_or_default();
        let last = items.last().map_or(0, |item| item.range().start);
        let globals = items.iter().find(|item| item.function.is_some());
        let (globals, mut braces) = (globals.map_or(0, |item| item.range().start), 0);
        let head = unit[last..]
            .iter()
            .take_while(|token| !token.is("{"))
            .count();
        for at in (0..globals).chain(last..last + head) {
            let (name, is_parameter) = (&*unit[at].text, at >= last);
            braces += isize::from(name == "{") - isize::from(name == "}");
            let is_before = |texts| is(unit, at + 1, texts);
            let is_scalar = is_before(&[";", ",", "=", ")"]);
            unit[at].fixed = match braces {
                _ if !unit[at].is_name() => continue,
                0 if !is_parameter && (is_scalar || is_before(&["["])) => {
                    self.at_start(&unit[at..], own)
                }
                _ if !is_scalar => continue,
                _ if is_parameter => sure(self.passed(own, name, 0)).unwrap_or(Fixed::No),
                _ => {
                    let change = self.member_changes(name).into_iter().next();
                    let changed = change.map(|at| Fixed::Changed(self.tokens[at].at));
                    let found = sure(self.member(name, Some(own), 0));
                    found.or(changed).unwrap_or(Fixed::No)
                }
            };
        }
    }

    /// The largest value of the operand of a loop's header that starts here.
    pub fn bound(&self, start: usize) -> Option<i64> {
        let length = self
            .expression(start)
            .iter()
            .take_while(|own| !own.is("&&"))
            .count();
        Some(
            self.evaluate(start, &self.tokens[start..start + length], 0)?
                .value,
        )
    }

    /// The value of the expression that starts here.
    fn number(&self, mut start: usize, depth: usize) -> Option<Found> {
        while self.is(start + 1, &["="]) {
            start += 2;
        }
        self.evaluate(start, self.expression(start), depth)
    }

    fn evaluate(&self, start: usize, expression: &[Token], depth: usize) -> Option<Found> {
        if !self.effort.spend(64 + expression.len()) || depth >= DEEPEST {
            return None;
        }
        let (mut literals, mut parts, mut at) = (Vec::new(), Vec::new(), start);
        while at < start + expression.len() {
            let token = &self.tokens[at];
            if token.is("(") && self.is(at + 1, &WIDE_INTEGERS) {
                at = closing(self.tokens, at)?;
            } else if token.is_name() && self.is(at + 1, &SELECTORS) {
                at += 1;
            } else if token.is_name() || token.is("sizeof") {
                let (part, end) = if token.is_name() {
                    (self.named(at, depth + 1)?, at + 1)
                } else {
                    self.length(at, depth + 1)?
                };
                at = end - 1;
                literals.push(Token::new(&part.value.to_string(), token.at));
                parts.push(part);
            } else {
                literals.push(token.clone());
            }
            at += 1;
        }
        let whole = |only: &Token| {
            only.text
                .parse()
                .ok()
                .filter(|own: &f64| own.fract() == 0.0)
        };
        let value = match &literals[..] {
            [only] if only.text.contains('e') && whole(only).is_some() => whole(only)? as i128,
            _ => value(literals)?,
        };
        Some(Found {
            value: value.try_into().ok()?,
            at: match (expression, &parts[..]) {
                ([_] | [_, _, _], [only]) if i128::from(only.value) == value => only.at,
                _ => self.tokens[start].at,
            },
            is_sure: parts.iter().all(|part| part.is_sure),
        })
    }

    /// The value of the name at this place.
    fn named(&self, at: usize, depth: usize) -> Option<Found> {
        let name = &*self.tokens[at].text;
        if self.is_member(at) {
            return (self.member(name, None, depth))
                .filter(|_| self.is_integer_outside(name, depth));
        }
        let given = self.given(at);
        let Some(declaration) = self.declaration(at) else {
            let own = || self.global(name, at, None, depth);
            let global = || own().filter(|_| self.is_integer_outside(name, depth));
            return given.or_else(|| self.enumerator(at, depth)).or_else(global);
        };
        let (function, changes) = (
            self.function_at(at)?,
            self.changes(name, Some(declaration))?,
        );
        let head = &self.tokens[function.tokens.start..declaration];
        match (head.iter().any(|token| token.is("{")), &changes[..]) {
            _ if !self.is_integer(declared_type(self.tokens, declaration)?, depth) => None,
            (true, _) => given.or_else(|| self.assigned(&changes, depth)),
            (false, []) if !self.uses(function.name).is_empty() => {
                let passed = self.passed(function, name, depth);
                agreed(std::iter::once(passed).chain(given.map(Some)))
            }
            (false, _) => given,
        }
    }

    /// The `-D` for the name at this place.
    fn given(&self, at: usize) -> Option<Found> {
        Some(self.written(*self.given.get(&*self.tokens[at].text)?, at))
    }

    fn written(&self, value: i64, at: usize) -> Found {
        let (at, is_sure) = (self.tokens[at].at, true);
        Found { value, at, is_sure }
    }

    /// Whether this type computes as the literals do that stand for its variables.
    fn is_integer(&self, words: &[Token], depth: usize) -> bool {
        let has = |texts: &[&str]| words.iter().any(|word| word.is_any(texts));
        let is_typedef =
            |word: &Token| word.is_name() && self.is_integer_outside(&word.text, depth + 1);
        !has(&["double", "char", "short"])
            && (has(&WIDE_INTEGERS) || has(&["enum"]) || words.iter().any(is_typedef))
    }

    /// The same for what is declared outside the functions: a global, a member or a type.
    fn is_integer_outside(&self, name: &str, depth: usize) -> bool {
        let is_outside =
            |at: &&usize| self.function_at(**at).is_none() && self.is(**at + 1, &[";", ",", "="]);
        let is_integer = |&at: &usize| match declared_type(self.tokens, at) {
            Some(words) => Some(self.is_integer(words, depth)),
            None => {
                let place = at - usize::from(self.is(at.wrapping_sub(1), &["}"]));
                is_inside(self.tokens, place, "enum").then_some(true)
            }
        };
        let places = self.places(name);
        let declarations = places.iter().filter(is_outside).filter_map(is_integer);
        self.effort.spend(places.len())
            && depth < DEEPEST
            && declarations.reduce(|a, b| a && b) == Some(true)
    }

    /// What the calls of a function give its parameter.
    fn passed(&self, function: &Function, name: &str, depth: usize) -> Option<Found> {
        let mut places = self.places(function.name).iter().copied();
        let head = places.find(|at| function.tokens.contains(at))?;
        let declares = |&start: &usize| {
            self.expression(start)
                .last()
                .is_some_and(|own| own.is(name))
        };
        let number = self.arguments(head).iter().position(declares)?;
        let argument = |at: usize| self.number(*self.arguments(at).get(number)?, depth);
        let mut found = agreed(self.uses(function.name).into_iter().map(argument))?;
        // A recursion, or a table of functions, may bring other values.
        let is_plain =
            |&at: &usize| at == head || (self.is(at + 1, &["("]) && !function.tokens.contains(&at));
        found.is_sure &= self.places(function.name).iter().all(is_plain);
        Some(found)
    }

    /// The value that a member has in every struct that the file fills.
    fn member(&self, name: &str, reader: Option<&Function>, depth: usize) -> Option<Found> {
        let places = self.places(name).iter().copied();
        let is_field = |&at: &usize| self.function_at(at).is_none() && self.is(at + 1, &[";", ","]);
        let changes = self.member_changes(name);
        let is_called = |own: &Function| {
            !self.uses(own.name).is_empty() && !changes.iter().any(|at| own.tokens.contains(at))
        };
        let mut found = self.assigned(&changes, depth)?;
        found.is_sure &= self.effort.spend(self.tokens.len() / 16)
            && reader.is_none_or(is_called)
            && matches!(Vec::from_iter(places.filter(is_field))[..], [field] if !self.is_filled_elsewhere(field))
            && !self.tokens.windows(5).any(may_list_members);
        Some(found)
    }

    /// Whether a struct with this field is a global of several files, or goes to a function that the
    /// file lacks, such as `fread`.
    fn is_filled_elsewhere(&self, field: usize) -> bool {
        let Some(brace) = opening(self.tokens, field).filter(|&brace| brace > 0) else {
            return false;
        };
        let names = [brace - 1, closing(self.tokens, brace).unwrap_or(brace) + 1];
        let types = names.iter().flat_map(|&at| self.namesakes(at));
        let next = |&at: &usize| (at + 1..).find(|&own| !self.is(own, &["*", "const", "restrict"]));
        let variables = types.filter_map(next).chain(names);
        let calls = variables.flat_map(|at| self.namesakes(at));
        let is_unknown = |name: &Token| {
            !name.is_any(&["free", "memset"]) && self.functions.iter().all(|own| !name.is(own.name))
        };
        let may_fill = |at: usize| {
            !self.effort.spend(16)
                || self.is_shared(&self.tokens[at].text)
                || (self.function_at(at).is_some()
                    && callee(self.tokens, at).is_some_and(is_unknown))
        };
        calls.copied().any(may_fill)
    }

    fn namesakes(&self, at: usize) -> &[usize] {
        (self.tokens.get(at)).map_or(&[], |token| self.places(&token.text))
    }

    fn member_changes(&self, name: &str) -> Vec<usize> {
        let places = self.places(name).iter().copied();
        places
            .filter(|&at| self.is_member(at) && is_change(self.tokens, at))
            .collect()
    }

    fn assigned(&self, changes: &[usize], depth: usize) -> Option<Found> {
        let value = |&at: &usize| {
            self.is(at + 1, &["="])
                .then(|| self.number(at + 2, depth))?
        };
        agreed(changes.iter().map(value))
    }

    /// Where the variable is changed that has this declaration in a function, or is global.
    fn changes(&self, name: &str, declaration: Option<usize>) -> Option<Vec<usize>> {
        let places = self.places(name).iter().copied();
        let changes = places.filter(|&at| !self.is_member(at) && is_change(self.tokens, at));
        let changes = changes.filter(|&at| self.declaration(at) == declaration);
        Some(changes.collect()).filter(|_| self.effort.spend(self.places(name).len()))
    }

    fn is_member(&self, at: usize) -> bool {
        self.is(at.wrapping_sub(1), &SELECTORS)
    }

    /// Where its function declares the name at this place, if it does.
    fn declaration(&self, at: usize) -> Option<usize> {
        let function = self.function_at(at)?;
        let places = self.places(&self.tokens[at].text);
        let index = |place| places.partition_point(|&own| own < place);
        let is_open = |start: usize| {
            let mut braces = 0;
            self.effort.spend((at - start) / 16);
            self.tokens[start..at].iter().all(|token| {
                braces += isize::from(token.is("{")) - isize::from(token.is("}"));
                braces >= 0
            })
        };
        let mut earlier = places[index(function.tokens.start)..=index(at)]
            .iter()
            .copied();
        let is_local = |words: &[Token]| !words.iter().any(|word| word.is("extern"));
        let declares = |own| declared_type(self.tokens, own).is_some_and(is_local);
        earlier.rfind(|&own| {
            self.effort.spend(1)
                && declares(own)
                && is_open(own)
                && !has_left_loop(self.tokens, own, at)
        })
    }

    /// The expression that starts here, and ends with its statement or argument.
    fn expression(&self, start: usize) -> &'a [Token] {
        let mut depth = 0;
        let goes_on = |token: &&Token| {
            depth += token.nesting();
            depth > 0 || (depth == 0 && !token.is_any(&[";", ","]))
        };
        let rest = self.tokens.get(start..).unwrap_or_default();
        &rest[..rest.iter().take(256).take_while(goes_on).count()]
    }

    /// Where each argument or parameter starts that follows the name of a function at this place.
    fn arguments(&self, at: usize) -> Vec<usize> {
        if self.is(at + 1, &["("]) {
            self.list(at + 1)
        } else {
            Vec::new()
        }
    }

    /// Where each item starts that stands between the bracket at this place and its partner.
    fn list(&self, bracket: usize) -> Vec<usize> {
        let next = |&start: &usize| {
            let end = start + self.expression(start).len();
            (self.is(end, &[","]) && !self.is(end + 1, &["}"])).then_some(end + 1)
        };
        std::iter::successors(Some(bracket + 1), next).collect()
    }

    fn is(&self, at: usize, texts: &[&str]) -> bool {
        is(self.tokens, at, texts)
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

/// `None` unless there are some, and all are known.
fn agreed(all: impl Iterator<Item = Option<Found>>) -> Option<Found> {
    let both = |a: Found, b: Found| Found {
        value: a.value.max(b.value),
        is_sure: a.is_sure && b.is_sure && a.value == b.value,
        ..a
    };
    Option::<Vec<_>>::from_iter(all)?.into_iter().reduce(both)
}

fn sure(found: Option<Found>) -> Option<Fixed> {
    found
        .filter(|own| own.is_sure)
        .map(|own| Fixed::To(own.value, own.at))
}

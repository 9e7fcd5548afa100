//! Chooses the function to read, and finds what it uses.
//!
//! This works on tokens. The rest of a file is never parsed, so it may use whatever its headers
//! declare. A fragment, whose loops stand outside any function, is wrapped in one.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::Preprocessed;
use super::lexer::{Token, closing};
use super::syntax::is_keyword;
use super::work::{Workload, has_loop};
use crate::error::{Position, Reason, Result};

/// Parts of the names of functions that prepare or inspect a computation.
const CHORES: [&str; 14] = [
    "init", "print", "check", "verif", "valid", "dump", "alloc", "free", "setup", "fill", "rand",
    "write", "output", "compar",
];

#[derive(Clone)]
pub struct Choice {
    /// A translation unit that ends in the function.
    pub tokens: Vec<Token>,
    /// None for a fragment.
    pub function: Option<String>,
    /// The other functions that have loops.
    pub others: Vec<String>,
}

impl Choice {
    pub fn has_code_of(&self, other: &Self) -> bool {
        let are_same = |(a, b): (&Token, &Token)| a.text == b.text && a.pragmas == b.pragmas;
        self.tokens.len() == other.tokens.len()
            && self.tokens.iter().zip(&other.tokens).all(are_same)
    }
}

/// A function, a declaration, or a piece of a fragment.
pub(super) struct Item<'a> {
    tokens: &'a [Token],
    /// The number of its first token.
    start: usize,
    pub function: Option<&'a str>,
}

pub fn choose(
    file: &Preprocessed,
    wanted: Option<&str>,
    given: &BTreeMap<String, i64>,
) -> Result<Choice> {
    let tokens = &file.tokens;
    let (items, workload) = (split(tokens)?, Workload::new(tokens, given));
    // What a header defines counts only if it is used.
    let counts = |item: &&Item| {
        let is_included = item
            .tokens
            .last()
            .is_some_and(|last| file.includes.contains(&last.at));
        has_loop(item.tokens)
            && (!is_included || item.function.is_some_and(|name| workload.is_used(name)))
    };
    let mut with_loops = Vec::from_iter(items.iter().filter(counts));
    if with_loops.is_empty() {
        with_loops.extend(items.iter().filter(|item| has_loop(item.tokens)));
    }
    let names = Vec::from_iter(with_loops.iter().filter_map(|it| it.function));
    let is_fragment = wanted.is_none() && names.len() < with_loops.len();
    let start = tokens.first().map_or(Position(0), |it| it.at);
    let chosen = match wanted {
        _ if is_fragment => None,
        Some(name) => {
            let choices = match names.is_empty() {
                true => "leave out --function".to_owned(),
                false => format!("choose one of {}", names.join(", ")),
            };
            let found = items.iter().find(|it| it.function == Some(name));
            let name = name.to_owned();
            Some(found.ok_or_else(|| Reason::NoSuchFunction { name, choices }.at(start))?)
        }
        None => {
            let best = heaviest(&with_loops, &workload);
            Some(best.ok_or_else(|| Reason::NoLoop("this file".into()).at(start))?)
        }
    };
    let in_fragment = |item: &Item| {
        let is_of_header = file.includes.contains(&item.tokens[0].at) && !has_loop(item.tokens);
        is_fragment && item.function.is_none() && !item.stands_alone() && !is_of_header
    };
    let body = match chosen {
        Some(item) => item.tokens.to_vec(),
        None => {
            let pieces = items.iter().filter(|it| in_fragment(it));
            let end = tokens.last().map_or(start, |it| it.at);
            (Token::words("void fragment ( void ) {", start))
                .chain(pieces.flat_map(|it| it.tokens.iter().cloned()))
                .chain(Token::words("}", end))
                .collect()
        }
    };
    let function = chosen.and_then(|it| it.function);
    let is_chosen = |it: &Item| function.is_some() && it.function == function;
    let rest = Vec::from_iter(items.iter().filter(|it| !in_fragment(it) && !is_chosen(it)));
    let others = names.iter().filter(|it| Some(**it) != function);
    Ok(Choice {
        tokens: [used_by(&body, &rest), body].concat(),
        function: function.map(str::to_owned),
        others: others.map(|it| it.to_string()).collect(),
    })
}

pub(super) fn split(tokens: &[Token]) -> Result<Vec<Item<'_>>> {
    check_brackets(tokens)?;
    let (mut items, mut start, mut at) = (Vec::new(), 0, 0);
    let (mut name, mut is_statement) = (None, false);
    while let Some(token) = tokens.get(at) {
        let before = tokens[start..at].last();
        is_statement |= token.is_any(&["for", "while", "do", "if", "else", "switch", "="]);
        if token.is("(") && name.is_none() {
            name = before.filter(|it| is_name(it)).map(|it| &*it.text);
        }
        let is_block = token.is("{") && before.is_none_or(|it| it.is_any(&[")", "do", "else"]));
        at = closing(tokens, at).unwrap_or(at) + 1;
        if is_block || token.is(";") || at == tokens.len() {
            items.push(Item {
                tokens: &tokens[start..at],
                start,
                function: name.filter(|_| is_block && !is_statement),
            });
            (start, name, is_statement) = (at, None, false);
        }
    }
    Ok(items)
}

fn check_brackets(tokens: &[Token]) -> Result<()> {
    let mut open = Vec::<&Token>::new();
    let refuse = |it: &Token, why| Reason::Syntax(format!("this {} {why}", it.text)).at(it.at);
    for token in tokens {
        if token.nesting() > 0 {
            open.push(token);
        } else if token.nesting() < 0 {
            let opener = open.pop().ok_or_else(|| refuse(token, "closes nothing"))?;
            let pair = (&*opener.text, &*token.text);
            if !matches!(pair, ("(", ")") | ("[", "]") | ("{", "}")) {
                return Err(match opener.is("{") {
                    true => refuse(token, "closes nothing"),
                    false => refuse(opener, "is not closed"),
                });
            }
        }
    }
    (open.pop()).map_or(Ok(()), |it| Err(refuse(it, "is not closed")))
}

pub(super) fn is_name(token: &Token) -> bool {
    token.is_word() && !is_keyword(token)
}

/// The function that computes most. One that is negligible beside another comes last, then one
/// that seems to be a chore, and then one that `main` leaves unused.
fn heaviest<'a, 'b>(functions: &[&'a Item<'b>], workload: &Workload) -> Option<&'a Item<'b>> {
    const NEGLIGIBLE: f64 = 1e-4;
    /// `main` also fills and checks the arrays of the function that it calls.
    const CHORES_OF_MAIN: f64 = 16.0;
    let main = functions
        .iter()
        .copied()
        .find(|item| item.function == Some("main"));
    let others = functions
        .iter()
        .copied()
        .filter(|item| item.function != Some("main"));
    let others = Vec::from_iter(others.map(|item| (item, workload.own(item.range()))));
    let most = others
        .iter()
        .map(|(_, work)| work.operations)
        .fold(0.0, f64::max);
    let is_used = |item: &Item| item.function.is_some_and(|name| workload.is_used(name));
    let has_arrays = |item: &Item| item.tokens.iter().any(|token| token.is_any(&["[", "*"]));
    let best = others.iter().rev().max_by_key(|(item, work)| {
        let matters = work.is_guessed || work.operations >= most * NEGLIGIBLE;
        let is_run = main.is_some() && is_used(item);
        (
            matters,
            !item.is_chore(),
            has_arrays(item),
            is_run,
            work.operations as u128,
        )
    });
    let (Some(main), Some(&(best, _))) = (main, best) else {
        return main.or(best.map(|&(item, _)| item));
    };
    let of_main = workload.own(main.range());
    let of_best = workload.at_most(best.range(), of_main.longest_loop);
    let is_rival =
        !best.is_chore() && (has_arrays(best) || of_best.operations > of_main.operations);
    let to_beat = if is_used(best) {
        CHORES_OF_MAIN * of_best.operations
    } else {
        0.0
    };
    Some(if is_rival && of_main.subscripts <= to_beat {
        best
    } else {
        main
    })
}

impl Item<'_> {
    pub fn range(&self) -> std::ops::Range<usize> {
        self.start..self.start + self.tokens.len()
    }

    fn is_chore(&self) -> bool {
        let name = self.function.unwrap_or_default().to_ascii_lowercase();
        let prints = self
            .tokens
            .iter()
            .any(|token| token.is_any(&["printf", "fprintf", "puts"]));
        let stores = |pair: &[Token]| {
            pair[0].is("]") && pair[1].is_any(&["=", "+=", "-=", "*=", "/=", "++"])
        };
        let only_reports = prints && !self.tokens.windows(2).any(stores);
        only_reports || (CHORES.iter().any(|part| name.contains(part)) && !name.contains("finite"))
    }

    /// Whether it belongs outside a fragment's function.
    fn stands_alone(&self) -> bool {
        self.tokens[0].is("typedef") || self.is_prototype()
    }

    fn is_prototype(&self) -> bool {
        let end = self
            .tokens
            .iter()
            .position(|it| !it.is_word() && !it.is("*"));
        let opens_parameters =
            |at: usize| at >= 2 && self.tokens[at].is("(") && is_name(&self.tokens[at - 1]);
        self.function.is_none()
            && !self.tokens[0].is_any(&["typedef", "do", "else", "return"])
            && end.is_some_and(opens_parameters)
    }

    /// The names that it gives a meaning to.
    fn declared(&self) -> Vec<&str> {
        if self.function.is_some() || self.is_prototype() {
            return self.function.into_iter().collect();
        }
        let is_enum = self.tokens.iter().take(2).any(|it| it.is("enum"));
        let (mut names, mut depth, mut in_value) = (Vec::new(), 0, false);
        for pair in self.tokens.windows(2) {
            depth += pair[0].nesting();
            in_value = pair[0].is("=") || (in_value && !(pair[0].is(",") && depth == 0));
            let ends_name = pair[1].is_any(&[";", ",", "=", "[", ")", "}"]);
            let is_outside = depth == 0 || (depth == 1 && pair[1].is(")"));
            if is_name(&pair[0]) && ends_name && (is_enum || (is_outside && !in_value)) {
                names.push(&*pair[0].text);
            }
        }
        names
    }
}

/// The items that `body` names, and those that they name, with the functions last.
fn used_by(body: &[Token], items: &[&Item]) -> Vec<Token> {
    let mut declaring = HashMap::<&str, Vec<usize>>::new();
    for (at, item) in items.iter().enumerate() {
        for name in item.declared() {
            declaring.entry(name).or_default().push(at);
        }
    }
    let (mut used, mut unread) = (HashSet::new(), vec![body]);
    while let Some(tokens) = unread.pop() {
        let named = tokens.iter().filter_map(|it| declaring.remove(&*it.text));
        for at in named.flatten() {
            if used.insert(at) {
                unread.push(items[at].tokens);
            }
        }
    }
    let mut used = Vec::from_iter(used);
    used.sort_by_key(|&at| (items[at].function.is_some(), at));
    let tokens = used.iter().flat_map(|&at| items[at].tokens);
    tokens.cloned().collect()
}

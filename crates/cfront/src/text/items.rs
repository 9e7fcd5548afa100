//! Splits a file's tokens into functions and declarations, without parsing them.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::lexer::{Token, closing};
use crate::error::{Reason, Result};

/// Parts of the names of functions that prepare or inspect a computation.
const CHORES: [&str; 14] = [
    "init", "print", "check", "verif", "valid", "dump", "alloc", "free", "setup", "fill", "rand",
    "write", "output", "compar",
];

/// A function, a declaration, or a piece of a fragment.
pub struct Item<'a> {
    pub tokens: &'a [Token],
    /// The number of its first token.
    start: usize,
    pub function: Option<&'a str>,
}

pub fn split(tokens: &[Token]) -> Result<Vec<Item<'_>>> {
    check_brackets(tokens)?;
    let (mut items, mut start, mut at) = (Vec::new(), 0, 0);
    let (mut name, mut is_statement) = (None, false);
    while let Some(token) = tokens.get(at) {
        let before = tokens[start..at].last();
        is_statement |= token.is_any(&["for", "while", "do", "if", "else", "switch", "="]);
        if token.is("(") && name.is_none() {
            name = before.filter(|name| name.is_name()).map(|name| &*name.text);
        }
        let is_block = token.is("{") && before.is_none_or(|last| last.is_any(&[")", "do", "else"]));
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
    let refuse = |bracket: &Token, why| {
        Reason::Syntax(format!("this {} {why}", bracket.text)).at(bracket.at)
    };
    for token in tokens {
        if token.nesting() > 0 {
            open.push(token);
        } else if token.nesting() < 0 {
            let opener = open.pop().ok_or_else(|| refuse(token, "closes nothing"))?;
            match (&*opener.text, &*token.text) {
                ("(", ")") | ("[", "]") | ("{", "}") => {}
                ("{", _) => return Err(refuse(token, "closes nothing")),
                _ => return Err(refuse(opener, "is not closed")),
            }
        }
    }
    (open.pop()).map_or(Ok(()), |opener| Err(refuse(opener, "is not closed")))
}

impl Item<'_> {
    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.tokens.len()
    }

    pub fn has(&self, words: &[&str]) -> bool {
        self.tokens.iter().any(|token| token.is_any(words))
    }

    pub fn is_chore(&self) -> bool {
        let name = self.function.unwrap_or_default().to_ascii_lowercase();
        let prints = self.has(&["printf", "fprintf", "puts"]);
        let stores = |pair: &[Token]| {
            pair[0].is("]") && pair[1].is_any(&["=", "+=", "-=", "*=", "/=", "++"])
        };
        let only_reports = prints && !self.tokens.windows(2).any(stores);
        only_reports || (CHORES.iter().any(|part| name.contains(part)) && !name.contains("finite"))
    }

    /// Whether it belongs outside a fragment's function.
    pub fn stands_alone(&self) -> bool {
        self.tokens[0].is("typedef") || self.is_prototype()
    }

    fn is_prototype(&self) -> bool {
        let mut tokens = self.tokens.iter();
        let end = tokens.position(|token| !token.is_word() && !token.is("*"));
        let opens_parameters =
            |at: usize| at >= 2 && self.tokens[at].is("(") && self.tokens[at - 1].is_name();
        self.function.is_none()
            && !self.tokens[0].is_any(&["typedef", "do", "else", "return"])
            && end.is_some_and(opens_parameters)
    }

    /// The names that it gives a meaning to.
    fn declared(&self) -> Vec<&str> {
        if self.function.is_some() || self.is_prototype() {
            return self.function.into_iter().collect();
        }
        let is_enum = self.tokens.iter().take(2).any(|word| word.is("enum"));
        let (mut names, mut depth, mut in_value) = (Vec::new(), 0, false);
        for pair in self.tokens.windows(2) {
            depth += pair[0].nesting();
            in_value = pair[0].is("=") || (in_value && !(pair[0].is(",") && depth == 0));
            let ends_name = pair[1].is_any(&[";", ",", "=", "[", ")", "}"]);
            let is_outside = depth == 0 || (depth == 1 && pair[1].is(")"));
            let is_tag = pair[1].is("{");
            if pair[0].is_name()
                && (is_tag || (ends_name && (is_enum || (is_outside && !in_value))))
            {
                names.push(&*pair[0].text);
            }
        }
        names
    }
}

/// The items that `body` names, and those that they name, with the functions last.
pub fn used_by(body: &[Token], items: &[&Item]) -> Vec<Token> {
    let mut declaring = HashMap::<&str, Vec<usize>>::new();
    for (at, item) in items.iter().enumerate() {
        for name in item.declared() {
            declaring.entry(name).or_default().push(at);
        }
    }
    let (mut used, mut unread) = (HashSet::new(), vec![body]);
    while let Some(tokens) = unread.pop() {
        let named = tokens
            .iter()
            .filter_map(|token| declaring.remove(&*token.text));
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

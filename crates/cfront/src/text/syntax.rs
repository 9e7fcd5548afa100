//! Hands tokens to the parser, and finds them again from the spans of its tree.
//!
//! The parser recurses and backtracks, so what would take it too deep or too long is refused first.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

use lang_c::ast::TranslationUnit;
use lang_c::driver::{Config, Flavor, parse_preprocessed};
use lang_c::span::Span;

use super::lexer::{OF_DECLARATIONS, OF_TYPES, Token};
use crate::error::{Position, Reason, Result, within};
use crate::limits;

/// The integer types of the standard headers, on a 64-bit system.
pub const STANDARD_TYPES: [(&str, &str); 8] = [
    ("signed char", "int8_t"),
    ("unsigned char", "uint8_t"),
    ("short", "int16_t"),
    ("unsigned short", "uint16_t"),
    ("int", "int32_t"),
    ("unsigned", "uint32_t"),
    ("long", "int64_t ssize_t ptrdiff_t intptr_t intmax_t"),
    ("unsigned long", "uint64_t size_t uintptr_t uintmax_t"),
];

pub struct Syntax {
    pub unit: TranslationUnit,
    pub tokens: Vec<Token>,
    /// Where each token starts in the text that was parsed.
    offsets: Vec<usize>,
}

impl Syntax {
    pub fn parse(own: Vec<Token>) -> Result<Self> {
        let tokens = [missing_types(&own), own].concat();
        check_size(&tokens)?;
        let (mut text, mut offsets) = (String::new(), Vec::new());
        for token in &tokens {
            offsets.push(text.len());
            text.extend([&token.text, " "]);
        }
        let config = Config {
            cpp_command: String::new(),
            cpp_options: Vec::new(),
            flavor: Flavor::GnuC11,
        };
        let parsed = parse_preprocessed(&config, text).map_err(|error| {
            let found = offsets.partition_point(|&start| start <= error.offset);
            unexpected(&tokens, found.max(1) - 1, &error.expected)
        });
        Ok(Self {
            unit: parsed?.unit,
            tokens,
            offsets,
        })
    }

    /// The tokens of a node, with the parentheses around its first and last operands.
    pub fn range(&self, span: Span) -> Range<usize> {
        let index = |offset| self.offsets.partition_point(|&start| start < offset);
        let (mut start, mut end) = (index(span.start), index(span.end));
        let (mut depth, mut lowest) = (0, 0);
        for token in self.tokens.get(start..end).unwrap_or_default() {
            depth += token.nesting();
            lowest = lowest.min(depth);
        }
        start = start.saturating_add_signed(lowest);
        end = end.saturating_add_signed(depth - lowest);
        start..end.clamp(start, self.tokens.len())
    }

    pub fn tokens(&self, span: Span) -> &[Token] {
        &self.tokens[self.range(span)]
    }

    pub fn at(&self, span: Span) -> Position {
        let index = self.offsets.partition_point(|&start| start < span.start);
        self.tokens.get(index).map_or(Position(0), |token| token.at)
    }

    /// A node as it is quoted in a message.
    pub fn quote(&self, span: Span) -> String {
        let tokens = self.tokens(span);
        let mut text = String::from_iter(tokens.iter().take(48).map(|token| &*token.text));
        text.extend((tokens.len() > 48).then_some("..."));
        text
    }
}

fn unexpected(tokens: &[Token], found: usize, expected: &HashSet<&str>) -> crate::error::Refusal {
    let token = &tokens[found];
    let before = &tokens[found.saturating_sub(1)];
    let (why, at) = if !token.text.is_ascii() {
        (format!("'{}' is not a character of C", token.text), token)
    } else if expected.contains(";") && (token.starts_line || token.is("}")) {
        (format!("expected ; after '{}'", before.text), before)
    } else {
        let why = format!(
            "this is not valid C at '{}'; a macro that it needs must be defined in this file or in a header",
            token.text
        );
        (why, token)
    };
    Reason::Syntax(why).at(at.at)
}

/// Typedefs for the standard integers, and empty ones for what else can only be a header's type.
fn missing_types(tokens: &[Token]) -> Vec<Token> {
    let words = HashSet::<&str>::from_iter(tokens.iter().map(|token| &*token.text));
    let (mut unknown, mut braces) = (BTreeSet::new(), 0);
    for (at, token) in tokens.iter().enumerate() {
        braces += isize::from(token.is("{")) - isize::from(token.is("}"));
        let before = at.checked_sub(1).map(|at| &tokens[at]);
        let starts = before.is_none_or(|last| {
            last.is_any(&[";", "{", "}", "const"])
                || last.is_any(&OF_DECLARATIONS)
                || (braces == 0 && last.is_any(&["(", ","]))
        });
        let after = &tokens[at + 1..tokens.len().min(at + 8)];
        let is_ornament = |token: &&Token| token.is_any(&["*", "const", "restrict"]);
        let declares = match &after[after.iter().take_while(is_ornament).count()..] {
            [name, next, ..] => name.is_name() && next.is_any(&[";", ",", "=", "[", ")", "("]),
            _ => false,
        };
        let in_for =
            at >= 2 && tokens[at - 2].is("for") && after.first().is_some_and(Token::is_name);
        // The system's macros cast to types whose names start with two underscores.
        let may_be_type = token.is_name() || token.text.starts_with("__");
        if token.is_name() && (starts || in_for) && declares || may_be_type && is_cast(tokens, at) {
            unknown.insert(&*token.text);
        }
    }
    let mut text = String::new();
    for (ty, names) in STANDARD_TYPES {
        for name in names.split(' ').filter(|name| words.contains(name)) {
            unknown.remove(name);
            text += &format!("typedef {ty} {name} ; ");
        }
    }
    for name in unknown {
        text += &format!("typedef struct {name} {name} ; ");
    }
    Token::words(&text, tokens.first().map_or(Position(0), |first| first.at)).collect()
}

/// Whether the word can only be a type in parentheses, as in `(FILE *)` or `/ (clock_t) 1000`.
fn is_cast(tokens: &[Token], at: usize) -> bool {
    let is_operand = |next: &Token| next.is_name() || next.text.starts_with(char::is_numeric);
    match &tokens[at.saturating_sub(2)..] {
        _ if at < 2 => false,
        [_, open, _, star, rest @ ..] if open.is_any(&["(", "const"]) && star.is("*") => {
            let end = rest.iter().take(4).find(|token| !token.is("*"));
            end.is_some_and(|end| end.is(")"))
        }
        [before, open, _, end, next, ..] if open.is("(") && end.is(")") => {
            (!before.is_word() || before.is("return")) && is_operand(next)
        }
        _ => false,
    }
}

fn check_size(tokens: &[Token]) -> Result<()> {
    let mut type_names = HashSet::<&str>::from_iter(OF_TYPES);
    let mut in_typedef = None;
    // For each open bracket: whether a type's name follows, and the right-leaning operators so far.
    let mut open = vec![(false, 0)];
    let (mut statement, mut branches, mut prefixes, mut types) = (0, 0, 0, 0);
    for (index, token) in tokens.iter().enumerate() {
        let at = token.at;
        within(index, limits::FUNCTION_TOKENS, "tokens in a function", at)?;
        match &*token.text {
            "typedef" => in_typedef = in_typedef.or(Some(open.len())),
            ";" if in_typedef >= Some(open.len()) => in_typedef = None,
            word if in_typedef.is_some() && token.is_word() => _ = type_names.insert(word),
            _ => {}
        }
        let is_type =
            |token: &Token| type_names.contains(&*token.text) || token.text.starts_with("_");
        if token.nesting() > 0 {
            let names_type = token.is("(") && tokens.get(index + 1).is_some_and(is_type);
            types += usize::from(names_type);
            open.push((names_type, 0));
        } else if token.nesting() < 0 && open.len() > 1 {
            let was_type = open.pop().is_some_and(|(names_type, _)| names_type);
            types -= usize::from(was_type);
        }
        within(open.len(), limits::NESTING, "nested brackets", at)?;
        within(types, limits::TYPE_NESTING, "nested type names", at)?;
        if let Some((_, leaning)) = open.last_mut() {
            let assigns = token.text.ends_with('=') && !token.is_any(&["==", "!=", "<=", ">="]);
            *leaning += usize::from(assigns || token.is("?"));
            *leaning *= usize::from(!token.is_any(&[";", ","]));
            within(*leaning, limits::NESTING, "chained = and ?: operators", at)?;
        }
        let is_operand = token.text.starts_with(char::is_alphanumeric);
        let ends_prefixes = (is_operand && !is_type(token) && !token.is("sizeof"))
            || token.is_any(&[";", ",", "{", "}"]);
        prefixes = if ends_prefixes { 0 } else { prefixes + 1 };
        within(prefixes, 4 * limits::NESTING, "operators in a row", at)?;
        statement = if token.is(";") { 0 } else { statement + 1 };
        let what = "tokens in a statement";
        within(statement, limits::STATEMENT_TOKENS, what, at)?;
        branches += usize::from(token.is_any(&["for", "while", "do", "if", "switch", ":"]));
        within(branches, limits::BRANCHES, "loops and branches", at)?;
    }
    Ok(())
}

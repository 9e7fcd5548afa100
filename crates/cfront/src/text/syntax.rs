//! Hands tokens to the parser, and finds them again from the spans of its tree.
//!
//! The parser recurses and backtracks, so what would take it too deep or too long is refused first.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

use lang_c::ast::TranslationUnit;
use lang_c::driver::{Config, Flavor, parse_preprocessed};
use lang_c::span::Span;

use super::Token;
use crate::error::{Position, Reason, Result, within};
use crate::limits;

/// The keywords that can begin a type's name.
const OF_TYPES: [&str; 19] = [
    "void", "char", "short", "int", "long", "float", "double", "signed", "unsigned", "_Bool",
    "_Complex", "struct", "union", "enum", "const", "volatile", "restrict", "_Atomic", "typeof",
];
const OF_DECLARATIONS: [&str; 6] = ["typedef", "static", "extern", "inline", "register", "auto"];
const OF_STATEMENTS: [&str; 14] = [
    "for", "while", "do", "if", "else", "switch", "case", "default", "break", "continue", "return",
    "goto", "sizeof", "asm",
];

/// The integer types of the standard headers, on a 64-bit system.
const STANDARD_TYPES: [(&str, &str); 8] = [
    ("signed char", "int8_t"),
    ("unsigned char", "uint8_t"),
    ("short", "int16_t"),
    ("unsigned short", "uint16_t"),
    ("int", "int32_t"),
    ("unsigned", "uint32_t"),
    ("long", "int64_t ssize_t ptrdiff_t intptr_t intmax_t"),
    ("unsigned long", "uint64_t size_t uintptr_t uintmax_t"),
];

pub fn is_keyword(token: &Token) -> bool {
    token.is_any(&OF_TYPES)
        || token.is_any(&OF_DECLARATIONS)
        || token.is_any(&OF_STATEMENTS)
        || token.text.starts_with("__")
}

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
        match parse_preprocessed(&config, text) {
            Ok(parse) => Ok(Self {
                unit: parse.unit,
                tokens,
                offsets,
            }),
            Err(error) => {
                let found = offsets.partition_point(|&it| it <= error.offset).max(1) - 1;
                Err(unexpected(&tokens, found, &error.expected))
            }
        }
    }

    /// The tokens of a node, with the parentheses around its first and last operands.
    pub fn range(&self, span: Span) -> Range<usize> {
        let index = |offset| self.offsets.partition_point(|&it| it < offset);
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
        let index = self.offsets.partition_point(|&it| it < span.start);
        self.tokens.get(index).map_or(Position(0), |it| it.at)
    }

    /// A node as it is quoted in a message.
    pub fn quote(&self, span: Span) -> String {
        let tokens = self.tokens(span);
        let mut text = String::from_iter(tokens.iter().take(48).map(|it| &*it.text));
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
            "this is not valid C at '{}'; a macro that it needs must be defined in this file or in a header beside it",
            token.text
        );
        (why, token)
    };
    Reason::Syntax(why).at(at.at)
}

/// Typedefs for the standard integers, and empty ones for what else can only be a header's type.
fn missing_types(tokens: &[Token]) -> Vec<Token> {
    let is_name = |it: &Token| it.is_word() && !is_keyword(it);
    let words = HashSet::<&str>::from_iter(tokens.iter().map(|it| &*it.text));
    let (mut unknown, mut braces) = (BTreeSet::new(), 0);
    for (at, token) in tokens.iter().enumerate() {
        braces += isize::from(token.is("{")) - isize::from(token.is("}"));
        let before = at.checked_sub(1).map(|it| &tokens[it]);
        let starts = before.is_none_or(|it| {
            it.is_any(&[";", "{", "}", "const"])
                || it.is_any(&OF_DECLARATIONS)
                || (braces == 0 && it.is_any(&["(", ","]))
        });
        let after = &tokens[at + 1..tokens.len().min(at + 8)];
        let is_ornament = |it: &&Token| it.is_any(&["*", "const", "restrict"]);
        let declares = match &after[after.iter().take_while(is_ornament).count()..] {
            [name, next, ..] => is_name(name) && next.is_any(&[";", ",", "=", "[", ")", "("]),
            _ => false,
        };
        let in_for = at >= 2 && tokens[at - 2].is("for") && after.first().is_some_and(is_name);
        if is_name(token) && (starts || in_for) && declares {
            unknown.insert(&*token.text);
        }
    }
    let mut text = String::new();
    for (ty, names) in STANDARD_TYPES {
        for name in names.split(' ').filter(|it| words.contains(it)) {
            unknown.remove(name);
            text += &format!("typedef {ty} {name} ; ");
        }
    }
    for name in unknown {
        text += &format!("typedef struct {name} {name} ; ");
    }
    Token::words(&text, tokens.first().map_or(Position(0), |it| it.at)).collect()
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
        let is_type = |it: &Token| type_names.contains(&*it.text) || it.text.starts_with("_");
        if token.nesting() > 0 {
            let names_type = token.is("(") && tokens.get(index + 1).is_some_and(is_type);
            types += usize::from(names_type);
            open.push((names_type, 0));
        } else if token.nesting() < 0 && open.len() > 1 {
            let was_type = open.pop().is_some_and(|it| it.0);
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
        let is_operand = token
            .text
            .starts_with(|it: char| it.is_ascii_alphanumeric());
        let ends_prefixes = (is_operand && !is_type(token) && !token.is("sizeof"))
            || token.is_any(&[";", ",", "{", "}"]);
        prefixes = if ends_prefixes { 0 } else { prefixes + 1 };
        within(prefixes, 4 * limits::NESTING, "operators in a row", at)?;
        statement = if token.is(";") { 0 } else { statement + 1 };
        within(
            statement,
            limits::STATEMENT_TOKENS,
            "tokens in a statement",
            at,
        )?;
        branches += usize::from(token.is_any(&["for", "while", "do", "if", "switch", ":"]));
        within(branches, limits::BRANCHES, "loops and branches", at)?;
    }
    Ok(())
}

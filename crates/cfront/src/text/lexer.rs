//! Splits text into preprocessing tokens, without comments and line continuations.

use std::sync::Arc;

use crate::error::{Position, Reason, Result, within};
use crate::limits;

const OPERATORS: [&str; 23] = [
    "<<=", ">>=", "...", "++", "--", "->", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "+=",
    "-=", "*=", "/=", "%=", "&=", "|=", "^=", "##",
];

/// The keywords that can begin a type's name.
pub const OF_TYPES: [&str; 19] = [
    "void", "char", "short", "int", "long", "float", "double", "signed", "unsigned", "_Bool",
    "_Complex", "struct", "union", "enum", "const", "volatile", "restrict", "_Atomic", "typeof",
];
pub const OF_DECLARATIONS: [&str; 6] =
    ["typedef", "static", "extern", "inline", "register", "auto"];
const OF_STATEMENTS: [&str; 14] = [
    "for", "while", "do", "if", "else", "switch", "case", "default", "break", "continue", "return",
    "goto", "sizeof", "asm",
];

#[derive(Clone, Debug)]
pub struct Token {
    /// That of a string is `""`, so that no string reaches a compiler or a message.
    pub text: Arc<str>,
    /// What stands between a string's quotes.
    pub content: Option<Arc<str>>,
    /// For a token from a macro's body, the place where the macro is used.
    pub at: Position,
    pub starts_line: bool,
    pub follows_space: bool,
    /// The words of the `#pragma` lines before it.
    pub pragmas: Option<Arc<[String]>>,
    /// Of a name that is declared here.
    pub fixed: Fixed,
}

/// What the rest of a file says of an integer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fixed {
    No,
    /// With the place that gives the value.
    To(i64, Position),
    /// It may be changed at this place, so its initialiser says nothing.
    Changed(Position),
    /// The file gives it a value, but another file may assign it.
    Shared,
}

impl Fixed {
    /// Whether it may have another value than its initialiser's.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Changed(_) | Self::Shared)
    }
}

impl Token {
    pub fn new(text: &str, at: Position) -> Self {
        Self {
            text: text.into(),
            content: None,
            at,
            starts_line: false,
            follows_space: true,
            pragmas: None,
            fixed: Fixed::No,
        }
    }

    /// Tokens for text that is not in the file, with spaces between them.
    pub fn words(text: &str, at: Position) -> impl Iterator<Item = Self> {
        text.split_whitespace().map(move |word| Self::new(word, at))
    }

    pub fn is(&self, text: &str) -> bool {
        *self.text == *text
    }

    pub fn is_any(&self, texts: &[&str]) -> bool {
        texts.contains(&&*self.text)
    }

    /// Whether it is an identifier or a keyword.
    pub fn is_word(&self) -> bool {
        (self.text).starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
    }

    /// Whether it is an identifier, and none of the compiler's.
    pub fn is_name(&self) -> bool {
        let keywords = [&OF_TYPES[..], &OF_DECLARATIONS, &OF_STATEMENTS];
        let is_keyword = keywords.iter().any(|some| self.is_any(some));
        self.is_word() && !is_keyword && !self.text.starts_with("__")
    }

    pub fn pragmas(&self) -> &[String] {
        self.pragmas.as_deref().unwrap_or_default()
    }

    pub fn has_pragma(&self, pragma: &str) -> bool {
        self.pragmas().iter().any(|line| line == pragma)
    }

    /// 1 for an opening bracket of any kind, and -1 for a closing one.
    pub fn nesting(&self) -> isize {
        match &*self.text {
            "(" | "[" | "{" => 1,
            ")" | "]" | "}" => -1,
            _ => 0,
        }
    }
}

/// The tokens with a space between each two.
pub fn spelled(tokens: &[Token]) -> String {
    Vec::from_iter(tokens.iter().map(|token| &*token.text)).join(" ")
}

pub fn has_loop(tokens: &[Token]) -> bool {
    let starts_loop = |token: &Token| token.is_any(&["for", "while", "do"]);
    tokens.iter().any(starts_loop)
}

/// Whether there is a token at this place, with one of these texts.
pub fn is(tokens: &[Token], at: usize, texts: &[&str]) -> bool {
    tokens.get(at).is_some_and(|token| token.is_any(texts))
}

/// Where the bracket opens that the tokens end with.
pub fn last_opening(tokens: &[Token]) -> Option<usize> {
    let mut depth = 0;
    tokens.iter().rposition(|token| {
        depth += token.nesting();
        depth == 0
    })
}

/// Where the bracket at `open` is closed.
pub fn closing(tokens: &[Token], open: usize) -> Option<usize> {
    let mut depth = 0;
    (open..tokens.len()).find(|&at| {
        depth += tokens[at].nesting();
        depth <= 0
    })
}

/// The text has the position `start`.
pub fn lex(text: &str, start: usize) -> Result<Vec<Token>> {
    let (text, offsets) = join_lines(text);
    let (mut tokens, mut done) = (Vec::new(), 0);
    let (mut starts_line, mut follows_space) = (true, true);
    while let Some(first) = text[done..].chars().next() {
        let (rest, at) = (&text[done..], Position(start + offsets[done] as usize));
        let blank = if rest.starts_with("//") {
            rest.find('\n').unwrap_or(rest.len())
        } else if let Some(comment) = rest.strip_prefix("/*") {
            let unclosed = || Reason::Syntax("this comment has no closing */".into()).at(at);
            comment.find("*/").ok_or_else(unclosed)? + 4
        } else if first.is_whitespace() {
            starts_line |= first == '\n';
            first.len_utf8()
        } else {
            0
        };
        if blank > 0 {
            (done, follows_space) = (done + blank, true);
            continue;
        }
        let length = length(rest, first);
        let word = if first == '"' {
            "\"\""
        } else {
            &rest[..length]
        };
        let what = "characters in a token";
        within(word.len(), limits::TOKEN_LENGTH, what, at)?;
        tokens.push(Token {
            starts_line,
            follows_space,
            content: (first == '"').then(|| rest[..length].trim_matches('"').into()),
            ..Token::new(word, at)
        });
        (done, starts_line, follows_space) = (done + length, false, false);
    }
    Ok(tokens)
}

/// The text without backslashes that end a line, and where each of its bytes came from.
fn join_lines(text: &str) -> (String, Vec<u32>) {
    let (mut joined, mut offsets, mut start) = (String::new(), Vec::new(), 0);
    for line in text.split_inclusive('\n') {
        let kept = line.trim_end().strip_suffix('\\').unwrap_or(line);
        joined.push_str(kept);
        offsets.extend(start..start + kept.len() as u32);
        start += line.len() as u32;
    }
    (joined, offsets)
}

/// The length of the token at the start of `text`.
fn length(text: &str, first: char) -> usize {
    let bytes = text.as_bytes();
    let until = |goes_on: &dyn Fn(usize) -> bool| {
        let end = (1..bytes.len()).find(|&at| !goes_on(at));
        end.unwrap_or(bytes.len())
    };
    let in_word = |at: usize| bytes[at].is_ascii_alphanumeric() || bytes[at] == b'_';
    let is_digit = |at: usize| bytes.get(at).is_some_and(u8::is_ascii_digit);
    if is_digit(0) || (first == '.' && is_digit(1)) {
        let signs = |at: usize| b"+-".contains(&bytes[at]) && b"eEpP".contains(&bytes[at - 1]);
        return until(&|at| in_word(at) || bytes[at] == b'.' || signs(at));
    }
    match first {
        _ if in_word(0) => until(&in_word),
        // An unclosed quote, which is fine where it is skipped, runs to the end of its line.
        '"' | '\'' => {
            let mut at = 1;
            while at < bytes.len() && ![bytes[0], b'\n'].contains(&bytes[at]) {
                at += 1 + usize::from(bytes[at] == b'\\');
            }
            (at + usize::from(bytes.get(at) == Some(&bytes[0]))).min(bytes.len())
        }
        _ => (OPERATORS
            .iter()
            .find(|operator| text.starts_with(**operator)))
        .map_or(first.len_utf8(), |operator| operator.len()),
    }
}

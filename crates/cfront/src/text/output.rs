//! Reads what the preprocessor writes, and follows its line markers back to the user's files.
//!
//! Of the system's headers only the names of functions and arithmetic types are kept.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt::Display;
use std::mem::take;
use std::sync::Arc;

use kernroof_toolchain::Preprocessing;

use super::file::Origins;
use super::lexer::{Token, closing, lex, spelled};
use super::sources::{Names, Sources, lines};
use super::syntax::STANDARD_TYPES;
use crate::error::{Position, Reason, Refusal, Result, within};
use crate::limits;

/// Comes before the name of a header that was not found.
pub const MISSING: &str = "#pragma kernroof missing";
/// Stands for a `#line` directive of the user's.
const RENUMBERS: &str = "#pragma kernroof line";

/// The name of a file that the compiler is given. That of a part has its number.
pub fn copy_name(what: impl Display) -> String {
    format!("kernroof-copy-{what}.h")
}

/// The part that a path in a marker or a message names, and what follows the path.
fn part_in(text: &str) -> Option<(usize, &str)> {
    let (number, rest) = text.split_once("kernroof-copy-")?.1.split_once(".h")?;
    Some((number.parse().ok()?, rest))
}

#[derive(Debug)]
pub struct Preprocessed {
    /// Those that a compiler would see.
    pub tokens: Vec<Token>,
    /// The headers that were not found.
    pub missing: Vec<String>,
    /// The parts of the file that were read.
    pub reached: BTreeSet<usize>,
    /// The functions of the system's headers that the user's files name.
    pub library: Arc<HashSet<String>>,
    pub origins: Arc<Origins>,
    /// Why the tokens are not all.
    pub failure: Option<Refusal>,
    /// Where the file ends and its headers start.
    pub end: Position,
}

/// Where a line of the output comes from.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Own,
    /// A header that a macro names.
    Foreign,
    System,
}

impl Preprocessed {
    pub fn empty(sources: &Sources) -> Self {
        Self {
            tokens: Vec::new(),
            missing: Vec::new(),
            reached: BTreeSet::new(),
            library: Arc::default(),
            origins: Arc::default(),
            failure: None,
            end: Position(sources.file.parts[0].text.len()),
        }
    }

    /// Whether a place lies in the file itself.
    pub fn is_own(&self, at: Position) -> bool {
        at <= self.end
    }

    /// For a file whose only directives are pragmas.
    pub fn take_as_written(&mut self, tokens: &[Token]) {
        let mut pragmas = Vec::new();
        lines(tokens).for_each(|line| self.push(line.to_vec(), &mut pragmas));
    }

    /// A pragma goes to the next token.
    fn push(&mut self, mut line: Vec<Token>, pragmas: &mut Vec<String>) {
        match &mut line[..] {
            [hash, word, rest @ ..] if hash.is("#") && word.is("pragma") => {
                pragmas.push(spelled(rest));
            }
            [first, ..] if !first.is("#") => {
                first.pragmas = (!pragmas.is_empty()).then(|| take(pragmas).into());
                self.tokens.append(&mut line);
            }
            _ => {}
        }
    }

    pub fn take(&mut self, done: &Preprocessing, sources: &Sources, names: &Names) -> Result<()> {
        let what = "bytes after preprocessing";
        within(
            done.text.len() + 1,
            limits::PREPROCESSED_BYTES,
            what,
            Position(0),
        )?;
        let (mut origin, mut of_system) = (Origin::Foreign, HashSet::new());
        let (mut place, mut line) = (Place::new(sources, 0, 1), 1);
        let (mut pragmas, mut types) = (Vec::new(), BTreeMap::new());
        for text in done.text.lines() {
            if let Some(marker) = Marker::parse(text) {
                of_system.extend(marker.enters_the_system.then_some(marker.path));
                origin = match part_in(marker.path) {
                    Some((part, "")) if part < sources.tokens.len() => {
                        self.reached.insert(part);
                        place.move_to(part, marker.line);
                        line = marker.line;
                        Origin::Own
                    }
                    _ if of_system.contains(marker.path) => Origin::System,
                    _ => Origin::Foreign,
                };
                continue;
            }
            if let Some(name) = text.trim().strip_prefix(MISSING) {
                let name = name.trim_matches([' ', '"']).to_owned();
                self.missing
                    .extend(Some(name).filter(|name| !self.missing.contains(name)));
            } else if origin == Origin::System {
                types.extend(arithmetic_type(text, &types));
                let used = functions(text).filter(|name| names.mentioned.contains(*name));
                Arc::make_mut(&mut self.library).extend(used.map(str::to_owned));
            } else {
                place.move_to(place.part, line);
                let tokens = lex(text, 0).map_err(|refusal| refusal.reason.at(place.at))?;
                if let (Origin::Own, Some(words)) = (origin, text.trim().strip_prefix(RENUMBERS)) {
                    Arc::make_mut(&mut self.origins).add(&sources.file, place.at, words);
                    line += 1;
                    continue;
                }
                let is_directive = tokens.first().is_some_and(|first| first.is("#"));
                let mut placed = |token: Token| match origin {
                    Origin::Own if !is_directive => Token {
                        at: place.of(&token),
                        ..token
                    },
                    _ => Token {
                        at: place.at,
                        ..token
                    },
                };
                self.push(tokens.into_iter().map(&mut placed).collect(), &mut pragmas);
                within(self.tokens.len(), limits::TOKENS, "tokens", place.at)?;
                line += usize::from(origin == Origin::Own);
            }
        }
        let is_standard = |name| {
            STANDARD_TYPES
                .iter()
                .any(|(_, own)| own.split(' ').any(|own| own == name))
        };
        types.retain(|&name, _| names.mentioned.contains(name) && !is_standard(name));
        let typedefs = String::from_iter(
            types
                .iter()
                .map(|(name, ty)| format!("typedef {ty} {name} ; ")),
        );
        self.tokens
            .splice(..0, Token::words(&typedefs, Position(0)));
        (done.errors.as_ref()).map_or(Ok(()), |log| Err(refusal_in(log, sources)))
    }
}

/// `# 12 "path" 1 3`.
struct Marker<'a> {
    line: usize,
    path: &'a str,
    enters_the_system: bool,
}

impl<'a> Marker<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (line, rest) = text.strip_prefix('#')?.split_once('"')?;
        let (path, flags) = rest.rsplit_once('"')?;
        Some(Self {
            line: line.trim_start_matches("line").trim().parse().ok()?,
            path,
            enters_the_system: flags.starts_with(" 1 3"),
        })
    }
}

/// The words that a parenthesis follows.
fn functions(line: &str) -> impl Iterator<Item = &str> {
    let is_apart = |letter: char| !letter.is_alphanumeric() && letter != '_';
    let heads = line.rsplit('(').skip(1);
    heads.filter_map(move |head| head.trim_end().rsplit(is_apart).next())
}

/// The name and the keywords of `typedef unsigned long name;`, also by way of `known` names.
fn arithmetic_type<'a>(line: &'a str, known: &BTreeMap<&str, String>) -> Option<(&'a str, String)> {
    const KEYWORDS: [&str; 8] = [
        "char", "short", "int", "long", "float", "double", "signed", "unsigned",
    ];
    let words = line.trim().strip_prefix("typedef ")?.strip_suffix(';')?;
    let (ty, name) = words.trim_end().rsplit_once(' ')?;
    let resolved = |word| {
        known
            .get(word)
            .map(String::as_str)
            .or(KEYWORDS.contains(&word).then_some(word))
    };
    let keywords = Option::<Vec<_>>::from_iter(ty.split_whitespace().map(resolved))?;
    Some((name, keywords.join(" ")))
}

/// The compiler's first error, at the last of the user's lines that leads to it.
fn refusal_in(log: &str, sources: &Sources) -> Refusal {
    let error = log.lines().position(|line| line.contains("error: "));
    let before = Vec::from_iter(log.lines().take(error.map_or(0, |line| line + 1)));
    let place = before.iter().rev().find_map(|line| {
        let (part, rest) = part_in(line)?;
        let line = rest.split([':', ',']).nth(1)?.parse().ok()?;
        Some(sources.file.parts.get(part)?.span_of(line).start)
    });
    let message = before.last().and_then(|line| line.split_once("error: "));
    let message = message.map_or(log.trim(), |(_, message)| message);
    let message = String::from_iter(message.chars().take(300));
    Reason::Preprocessor(format!("the compiler cannot preprocess this: {message}"))
        .at(place.unwrap_or_default())
}

/// Finds columns, which markers lack, by walking along the user's line beside the output.
struct Place<'a> {
    sources: &'a Sources,
    part: usize,
    line: usize,
    /// What is left of the line.
    rest: &'a [Token],
    /// That of the last token, which all of a macro's expansion shares.
    at: Position,
    /// The open brackets of that expansion, while it lasts.
    in_macro: Option<isize>,
}

impl<'a> Place<'a> {
    fn new(sources: &'a Sources, part: usize, line: usize) -> Self {
        let (span, tokens) = (
            sources.file.parts[part].span_of(line),
            &sources.tokens[part],
        );
        let index = |at| tokens.partition_point(|token| token.at < at);
        Self {
            sources,
            part,
            line,
            rest: &tokens[index(span.start)..index(span.end)],
            at: span.start,
            in_macro: None,
        }
    }

    fn move_to(&mut self, part: usize, line: usize) {
        if (part, line) != (self.part, self.line) {
            *self = Self::new(self.sources, part, line);
        }
    }

    fn of(&mut self, token: &Token) -> Position {
        let is_next = |rest: &[Token]| rest.first().is_some_and(|next| next.text == token.text);
        if let (None, [name, after @ ..]) = (self.in_macro, self.rest)
            && !is_next(self.rest)
        {
            let has_arguments = after.first().is_some_and(|next| next.is("("));
            let end = has_arguments.then(|| closing(after, 0).map_or(after.len(), |end| end + 1));
            (self.at, self.rest, self.in_macro) = (name.at, &after[end.unwrap_or(0)..], Some(0));
        }
        if self.in_macro.unwrap_or(0) == 0 && is_next(self.rest) {
            (self.at, self.rest, self.in_macro) = (self.rest[0].at, &self.rest[1..], None);
        }
        self.in_macro = self.in_macro.map(|open| open + token.nesting());
        self.at
    }
}

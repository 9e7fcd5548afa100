//! Carries out directives, and reads the headers that lie beside the file.
//!
//! A header that is not there may define any name, and the build defines some. So each `#if` that
//! tests such a name is listed, and the caller can have it decided the other way to see whether that
//! matters.

use std::collections::{BTreeMap, HashSet};
use std::mem::take;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::condition::value;
use super::headers::{Header, depends_on_the_build, is_among, tokens_of};
use super::lexer::{Token, closing, lex, spelled};
use super::macros::Macros;
use crate::error::{Position, Reason, Refusal, Result, within};
use crate::limits;

#[derive(Default)]
pub struct Preprocessed {
    /// Those that a compiler would see.
    pub tokens: Vec<Token>,
    /// The places that the tokens from headers have.
    pub includes: Vec<Position>,
    /// For each `#if` that a missing header or the build may decide, the refusal in case it matters.
    pub undecided: Vec<Refusal>,
    /// The names that the file or a header has.
    pub mentioned: HashSet<Arc<str>>,
}

/// `given` replaces a `#define` of the same name, and `#if` sees all of it. The undecided `#if`
/// with the number `reversed` goes the other way.
pub fn preprocess(
    tokens: &[Token],
    path: &Path,
    given: &BTreeMap<String, i64>,
    reversed: Option<usize>,
) -> Result<Preprocessed> {
    let mut preprocessor = Preprocessor {
        given,
        reversed,
        macros: Macros::default(),
        own: HashSet::new(),
        open_files: Vec::new(),
        read_once: HashSet::new(),
        header_tokens: 0,
        missing_header: None,
        system_macros: Vec::new(),
        branches: Vec::new(),
        pragmas: Vec::new(),
        unexpanded: Vec::new(),
        done: Preprocessed::default(),
    };
    for line in lines(&lex(include_str!("standard.h"))?) {
        preprocessor.macros.define(&line[2..], Position(0))?;
    }
    preprocessor.file(tokens, path.to_owned())?;
    preprocessor.flush()?;
    if let Some(open) = preprocessor.branches.last() {
        return Err(Reason::Syntax("this #if has no #endif".into()).at(open.at));
    }
    let mut done = preprocessor.done;
    done.tokens = without_pragma_operators(&done.tokens);
    Ok(done)
}

/// Hands each `_Pragma("...")` to the next token, as if it were a `#pragma` line.
fn without_pragma_operators(mut rest: &[Token]) -> Vec<Token> {
    let (mut kept, mut pragmas) = (Vec::new(), Vec::new());
    while let [first, after @ ..] = rest {
        pragmas.extend(first.pragmas().iter().cloned());
        if let [
            _,
            Token {
                content: Some(text),
                ..
            },
            _,
            after @ ..,
        ] = after
            && first.is("_Pragma")
        {
            pragmas.extend(lex(text).map(|words| spelled(&words)));
            rest = after;
            continue;
        }
        kept.push(Token {
            pragmas: (!pragmas.is_empty()).then(|| take(&mut pragmas).into()),
            ..first.clone()
        });
        rest = after;
    }
    kept
}

fn lines(tokens: &[Token]) -> impl Iterator<Item = &[Token]> {
    tokens.chunk_by(|_, next| !next.starts_line)
}

fn literal(value: i64, at: Position) -> Vec<Token> {
    let text = match value {
        0.. => value.to_string(),
        _ => format!("( - {} )", value.unsigned_abs()),
    };
    Token::words(&text, at).collect()
}

/// Takes back the standard macros whose names `file` declares, and adds those of complex.h.
fn adapt_standard_macros(
    macros: &mut Macros,
    own: &HashSet<Arc<str>>,
    file: &[Token],
) -> Result<()> {
    let is_type =
        |token: &Token| token.is_word() && !token.is_any(&["return", "else", "define", "case"]);
    for (at, pair) in file.windows(2).enumerate() {
        let name = &pair[1];
        if name.starts_line || name.text.starts_with('_') || !macros.has(&name.text) {
            continue;
        }
        let next_is = |at: usize, text| file.get(at).is_some_and(|token: &Token| token.is(text));
        let near = &file[..file.len().min(at + 64)];
        let has_body = || closing(near, at + 2).is_some_and(|end| next_is(end + 1, "{"));
        let is_declared = next_is(at + 2, "=") || (next_is(at + 2, "(") && has_body());
        if is_type(&pair[0]) && is_declared && !own.contains(&name.text) {
            macros.undefine(&name.text);
        }
    }
    let says = |word| file.iter().any(|token| token.is(word));
    if says("complex") && !says("typedef") || file.windows(3).any(includes_complex) {
        for line in lines(&lex("complex _Complex\nI 1.0fi")?) {
            macros.define(line, Position(0))?;
        }
    }
    Ok(())
}

fn includes_complex(tokens: &[Token]) -> bool {
    tokens[0].is("include") && tokens[2].is("complex")
}

/// The name that `line` defines, if it is that of an include guard or of a stand-in for a function.
/// Whether a header has defined that before changes nothing.
fn guard_in(line: &[Token], starts_header: bool) -> Option<&str> {
    let [_, define, name, body @ ..] = line else {
        return None;
    };
    let has_value = body
        .first()
        .is_some_and(|next| !next.is("(") || next.follows_space);
    let is_one = starts_header && spelled(body) == "1";
    (define.is("define") && (!has_value || is_one)).then_some(&name.text)
}

struct Branch {
    at: Position,
    is_active: bool,
    /// Whether no later `#elif` or `#else` can be taken.
    is_settled: bool,
}

struct Preprocessor<'a> {
    given: &'a BTreeMap<String, i64>,
    reversed: Option<usize>,
    macros: Macros,
    /// The names that the file has defined or undefined, as opposed to the standard macros.
    own: HashSet<Arc<str>>,
    /// The file, and then the headers that are being read.
    open_files: Vec<PathBuf>,
    /// The headers with `#pragma once`.
    read_once: HashSet<PathBuf>,
    header_tokens: usize,
    /// The first.
    missing_header: Option<String>,
    /// For each of the system's headers that is included, the starts of its macros' names.
    system_macros: Vec<&'static str>,
    branches: Vec<Branch>,
    pragmas: Vec<String>,
    /// A macro's arguments can span lines, so text is expanded only when macros change.
    unexpanded: Vec<Token>,
    done: Preprocessed,
}

impl Preprocessor<'_> {
    fn file(&mut self, tokens: &[Token], path: PathBuf) -> Result<()> {
        self.flush()?;
        adapt_standard_macros(&mut self.macros, &self.own, tokens)?;
        let names = tokens.iter().filter(|token| token.is_word());
        self.done
            .mentioned
            .extend(names.map(|token| token.text.clone()));
        let lines = Vec::from_iter(lines(tokens));
        for line in &lines {
            if let [hash, define, name, ..] = line
                && (hash.is("#") && define.is("define"))
                && let Some(&value) = self.given.get(&*name.text)
            {
                self.define_number(name, value)?;
            }
        }
        self.open_files.push(path);
        for (number, line) in lines.iter().enumerate() {
            match line {
                [hash, rest @ ..] if hash.is("#") => {
                    let next = lines.get(number + 1);
                    self.directive(rest, next.and_then(|next| guard_in(next, number == 0)))?;
                }
                _ if self.is_active() => self.text(line),
                _ => {}
            }
        }
        self.open_files.pop();
        Ok(())
    }

    fn define_number(&mut self, name: &Token, value: i64) -> Result<()> {
        let definition = std::iter::once(name.clone()).chain(literal(value, name.at));
        self.macros.define(&Vec::from_iter(definition), name.at)
    }

    /// It may lie beside the file that names it, or beside one that includes that.
    fn header(&self, name: &[Token]) -> Header {
        let folders = self
            .open_files
            .iter()
            .rev()
            .filter_map(|path| path.parent());
        Header::find(name, &Vec::from_iter(folders))
    }

    fn include(&mut self, name: &[Token], at: Position) -> Result<()> {
        self.flush()?;
        let is_macro = name.first().is_some_and(Token::is_word);
        let name = if is_macro {
            self.macros.expand(name)?
        } else {
            name.to_vec()
        };
        match self.header(&name) {
            Header::OfTheSystem(starts) => self.system_macros.push(starts),
            Header::Missing(name) => _ = self.missing_header.get_or_insert(name),
            Header::Found(path) => {
                let path = path.canonicalize().unwrap_or(path);
                if self.read_once.contains(&path) {
                    return Ok(());
                }
                within(self.open_files.len(), limits::NESTING, "nested headers", at)?;
                let tokens = tokens_of(&path, at)?;
                self.header_tokens += tokens.len();
                within(
                    self.header_tokens,
                    limits::EXPANDED_TOKENS,
                    "tokens in headers",
                    at,
                )?;
                self.done.includes.push(at);
                self.file(&tokens, path)?;
            }
        }
        Ok(())
    }

    fn is_active(&self) -> bool {
        self.branches.last().is_none_or(|branch| branch.is_active)
    }

    fn text(&mut self, line: &[Token]) {
        let first = self.unexpanded.len();
        self.unexpanded.extend_from_slice(line);
        if !self.pragmas.is_empty() {
            self.unexpanded[first].pragmas = Some(take(&mut self.pragmas).into());
        }
    }

    fn flush(&mut self) -> Result<()> {
        let mut expanded = self.macros.expand(&take(&mut self.unexpanded))?;
        self.done.tokens.append(&mut expanded);
        Ok(())
    }

    /// `guard` is a name that is no header's to decide.
    fn directive(&mut self, line: &[Token], guard: Option<&str>) -> Result<()> {
        let Some((name, rest)) = line.split_first() else {
            return Ok(());
        };
        let (at, subject) = (name.at, rest.first().map_or("", |first| &first.text));
        let refuse = |why: &str| Reason::Syntax(format!("#{} {why}", name.text)).at(at);
        match &*name.text {
            "if" | "ifdef" | "ifndef" => {
                let is_reached = self.is_active();
                let is_active = is_reached && self.condition(name, rest, guard)?;
                self.branches.push(Branch {
                    at,
                    is_active,
                    is_settled: is_active || !is_reached,
                });
            }
            "elif" | "else" | "endif" => {
                let mut branch = self.branches.pop().ok_or_else(|| refuse("has no #if"))?;
                if !name.is("endif") {
                    branch.is_active = !branch.is_settled && self.condition(name, rest, guard)?;
                    branch.is_settled |= branch.is_active;
                    self.branches.push(branch);
                }
            }
            _ if !self.is_active() => {}
            "define" | "undef" if self.given.contains_key(subject) => {}
            "define" => {
                self.flush()?;
                self.own.insert(subject.into());
                self.macros.define(rest, at)?;
            }
            "undef" => {
                self.flush()?;
                self.own.insert(subject.into());
                self.macros.undefine(subject);
            }
            "pragma" if subject == "once" => self.read_once.extend(self.open_files.last().cloned()),
            "pragma" => self.pragmas.push(spelled(rest)),
            "include" => self.include(rest, at)?,
            "error" => return Err(refuse("is reached; a name that it asks for takes a -D")),
            "include_next" | "line" | "warning" | "ident" => {}
            // What `cc -E` leaves in its output.
            _ if name.text.starts_with(|first: char| first.is_ascii_digit()) => {}
            _ => return Err(refuse("is not a directive")),
        }
        Ok(())
    }

    fn is_of_the_system(&self, name: &str) -> bool {
        (self.system_macros.iter()).any(|starts| is_among(name, starts))
    }

    /// A standard macro counts only after its header, so that a file's `#ifndef MIN` takes effect.
    fn is_defined(&self, name: &str) -> bool {
        let is_predefined = is_among(name, "__STDC __GNUC __linux __unix _OPENMP");
        let counts = self.own.contains(name) || is_predefined || self.is_of_the_system(name);
        self.given.contains_key(name)
            || (counts && self.macros.has(name))
            || name == "__has_include"
    }

    /// Why it is not known whether `name` is defined. Names with an underscore are the compiler's.
    fn doubt(&self, name: &str) -> Option<Reason> {
        if self.own.contains(name) || self.macros.has(name) || self.is_defined(name) {
            return None;
        }
        let name = name.to_owned();
        if depends_on_the_build(&name) || self.is_of_the_system(&name) {
            return Some(Reason::OfTheBuild(name));
        }
        let header = self.missing_header.clone()?;
        (!name.starts_with('_')).then_some(Reason::MissingHeader { header, name })
    }

    fn condition(
        &mut self,
        directive: &Token,
        rest: &[Token],
        guard: Option<&str>,
    ) -> Result<bool> {
        let (at, mut test) = (directive.at, Vec::new());
        match &*directive.text {
            "else" => return Ok(true),
            "ifdef" => test.extend(Token::words("defined", at).chain(rest.first().cloned())),
            "ifndef" => test.extend(Token::words("! defined", at).chain(rest.first().cloned())),
            _ => test.extend_from_slice(rest),
        }
        let with_names = self.with_numbers(&test, guard)?;
        let or_zero = |token: &Token| {
            if token.is_word() {
                Token::new("0", at)
            } else {
                token.clone()
            }
        };
        let malformed = || Reason::Syntax("expected an integer expression".into()).at(at);
        let holds = value(with_names.iter().map(or_zero).collect()).ok_or_else(malformed)? != 0;
        let open = |token: &Token| Some((token.clone(), self.doubt(&token.text)?));
        let Some((name, doubt)) =
            (with_names.iter().filter(|token| token.is_word())).find_map(open)
        else {
            return Ok(holds);
        };
        if value(with_names).is_some() {
            return Ok(holds);
        }
        let is_reversed = self.reversed == Some(self.done.undecided.len());
        if is_reversed {
            // Any value serves that is no special case of arithmetic.
            self.define_number(&name, 3)?;
            self.own.insert(name.text.clone());
        }
        self.done.undecided.push(doubt.at(at));
        Ok(holds != is_reversed)
    }

    /// The test with numbers in place of all names but the open ones.
    fn with_numbers(&mut self, mut rest: &[Token], guard: Option<&str>) -> Result<Vec<Token>> {
        let is_open = |this: &Self, name: &str| this.doubt(name).is_some() && guard != Some(name);
        let mut decided = Vec::new();
        while let [first, after @ ..] = rest {
            rest = after;
            match after {
                [_, header @ ..] if first.is("__has_include") => {
                    let is_there = !matches!(self.header(header), Header::Missing(_));
                    decided.extend(literal(is_there.into(), first.at));
                    rest = closing(after, 0).map_or(&[], |end| &after[end + 1..]);
                }
                [next, ..] if first.is("defined") => {
                    let length = if next.is("(") { 3 } else { 1 };
                    let name = after.get(length / 2).unwrap_or(next);
                    if is_open(self, &name.text) {
                        decided.push(name.clone());
                    } else {
                        decided.extend(literal(self.is_defined(&name.text).into(), name.at));
                    }
                    rest = after.get(length..).unwrap_or_default();
                }
                _ => decided.push(first.clone()),
            }
        }
        let (expanded, mut numbers, mut at) = (self.macros.expand(&decided)?, Vec::new(), 0);
        while let Some(token) = expanded.get(at) {
            if token.is_word() && !is_open(self, &token.text) {
                let value = self.given.get(&*token.text).copied();
                numbers.extend(literal(value.unwrap_or(0), token.at));
            } else {
                numbers.push(token.clone());
            }
            // Such as `__has_builtin(name)`.
            if token.is_word() && expanded.get(at + 1).is_some_and(|next| next.is("(")) {
                at = closing(&expanded, at + 1).unwrap_or(expanded.len());
            }
            at += 1;
        }
        Ok(numbers)
    }
}

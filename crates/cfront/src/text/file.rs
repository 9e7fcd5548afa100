//! A source file and its headers as text, and the lines that positions lie in.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use crate::error::{Error, Position, Reason, Refusal, Result, within};
use crate::limits;

/// Positions run on from the file through its headers.
#[derive(Clone, Debug)]
pub struct File {
    pub name: String,
    /// The file itself comes first.
    pub parts: Vec<Arc<Part>>,
    /// The part whose lines a report cites.
    home: usize,
    origins: Arc<Origins>,
}

/// What `#line` directives say, by their places.
#[derive(Clone, Debug, Default)]
pub struct Origins(BTreeMap<Position, Option<Origin>>);

/// The line that one of a generated file was made from.
#[derive(Clone, Debug, PartialEq)]
pub struct Origin {
    pub name: Arc<str>,
    pub line: usize,
}

impl Origins {
    /// `words` follow the `#line` at this place. If they are macros, the lines after it have no origin.
    pub fn add(&mut self, file: &File, at: Position, words: &str) {
        let line = words
            .split_whitespace()
            .next()
            .and_then(|own| own.parse().ok());
        let name = match words
            .split_once('"')
            .and_then(|(_, rest)| rest.rsplit_once('"'))
        {
            Some((name, _)) => name.replace("\\\\", "\\").into(),
            None => match self.of(file, at) {
                Some(earlier) => earlier.name,
                None => file.parts[file.part_of(at)].name.as_str().into(),
            },
        };
        self.0.insert(at, line.map(|line| Origin { name, line }));
    }

    fn of(&self, file: &File, at: Position) -> Option<Origin> {
        let part = &file.parts[file.part_of(at)];
        let (&directive, origin) = self.0.range(Position(part.start)..at).next_back()?;
        let (Origin { name, line }, own) = (origin.clone()?, part.line(at));
        let line = line.checked_add(own.checked_sub(part.line(directive) + 1)?)?;
        let is_itself =
            line == own && Path::new(&*name).file_name() == Path::new(&part.name).file_name();
        (!is_itself).then_some(Origin { name, line })
    }
}

#[derive(Debug)]
pub struct Part {
    pub name: String,
    /// Its lines end in `\n`.
    pub text: String,
    pub start: usize,
    /// The file's own `#include` that leads to it.
    pub included_at: Position,
    line_starts: Vec<usize>,
}

impl Part {
    /// Lines count from 1, and those past the last are empty.
    pub fn span_of(&self, line: usize) -> Range<Position> {
        let start = |index: usize| self.line_starts.get(index).copied();
        let at = |index| Position(self.start + start(index).unwrap_or(self.text.len()));
        at(line.saturating_sub(1))..at(line)
    }

    fn line(&self, at: Position) -> usize {
        (self.line_starts).partition_point(|&start| self.start + start <= at.0)
    }
}

impl File {
    pub fn new(name: &str, text: String) -> Self {
        let mut file = Self {
            name: name.to_owned(),
            parts: Vec::new(),
            home: 0,
            origins: Arc::default(),
        };
        file.add(name, text, Position(0));
        file
    }

    pub fn add(&mut self, name: &str, text: String, included_at: Position) {
        let ends = text.match_indices('\n').map(|(at, _)| at + 1);
        let start = (self.parts.last()).map_or(0, |last| last.start + last.text.len() + 1);
        self.parts.push(Arc::new(Part {
            name: name.to_owned(),
            line_starts: std::iter::once(0).chain(ends).collect(),
            text,
            start,
            included_at,
        }));
    }

    /// Reads UTF-8, or what a byte order mark says. Blanks that no compiler knows become spaces.
    pub fn decode(bytes: &[u8]) -> Result<String> {
        let start = Position(0);
        within(bytes.len(), limits::FILE_BYTES, "bytes in a file", start)?;
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        if text.contains('\0') {
            return Err(Reason::NotText.at(start));
        }
        let is_odd_blank = |letter: char| {
            (letter.is_whitespace() && !letter.is_ascii())
                || matches!(letter, '\u{feff}' | '\u{200b}' | '\u{1a}')
        };
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        Ok(text.replace(is_odd_blank, " "))
    }

    pub fn part_of(&self, at: Position) -> usize {
        self.parts.partition_point(|part| part.start <= at.0) - 1
    }

    /// The same, following these `#line` directives.
    pub fn with_origins(&self, origins: &Arc<Origins>) -> Self {
        let origins = origins.clone();
        Self {
            origins,
            ..self.clone()
        }
    }

    pub fn origin(&self, at: Position) -> Option<Origin> {
        self.origins.of(self, at)
    }

    /// Whether it lies in the part that is cited.
    pub fn is_cited(&self, at: Position) -> bool {
        self.part_of(at) == self.home
    }

    /// The same, citing the lines of the part that has most of these places.
    pub fn at_home_with(&self, places: impl Iterator<Item = Position>) -> Self {
        let mut counts = vec![0; self.parts.len()];
        places.for_each(|at| counts[self.part_of(at)] += 1);
        let home = (0..counts.len()).rev().max_by_key(|&part| counts[part]);
        Self {
            home: home.unwrap_or(0),
            ..self.clone()
        }
    }

    /// The header whose lines are cited, if they are not the file's.
    pub fn cited_header(&self) -> Option<&str> {
        (self.home > 0).then(|| self.parts[self.home].name.as_str())
    }

    /// What lies in another part has the line of its `#include`, or else the first.
    pub fn line(&self, at: Position) -> usize {
        let (own, home) = (self.part_of(at), &self.parts[self.home]);
        match self.home {
            _ if own == self.home => home.line(at),
            0 => home.line(self.parts[own].included_at),
            _ => 1,
        }
    }

    /// As `12`, or as `12 of grid.h` outside the part that is cited, or after a `#line`.
    pub fn place(&self, at: Position) -> String {
        let part = &self.parts[self.part_of(at)];
        match self.origin(at) {
            Some(Origin { name, line }) => format!("{line} of {name}"),
            None if self.is_cited(at) => part.line(at).to_string(),
            None => format!("{} of {}", part.line(at), part.name),
        }
    }

    pub fn error(&self, Refusal { reason, at }: Refusal) -> Error {
        let part = &self.parts[self.part_of(at)];
        let line = part.line(at);
        let start = part.line_starts[line - 1];
        Error {
            file: part.name.clone(),
            line,
            column: part.text[start..at.0 - part.start].chars().count() + 1,
            text: part.text[start..].lines().next().unwrap_or("").to_owned(),
            origin: self
                .origin(at)
                .map(|own| format!("{}:{}", own.name, own.line).into()),
            reason,
            context: Vec::new(),
        }
    }
}

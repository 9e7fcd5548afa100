//! A source file and its headers as text, and the lines that positions lie in.

use std::ops::Range;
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

    /// As `12`, or as `12 of grid.h` outside the part that is cited.
    pub fn place(&self, at: Position) -> String {
        let own = self.part_of(at);
        let (name, line) = (&self.parts[own].name, self.parts[own].line(at));
        if own == self.home {
            line.to_string()
        } else {
            format!("{line} of {name}")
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
            reason,
            context: Vec::new(),
        }
    }
}

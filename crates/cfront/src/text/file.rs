//! A source file as text, and the lines that positions lie in.

use crate::error::{Error, Position, Reason, Refusal, Result, within};
use crate::limits;

#[derive(Debug)]
pub struct File {
    pub name: String,
    /// Its lines end in `\n`.
    pub text: String,
    line_starts: Vec<usize>,
}

impl File {
    pub fn new(name: &str, text: String) -> Self {
        let ends = text.match_indices('\n').map(|(at, _)| at + 1);
        Self {
            name: name.to_owned(),
            line_starts: std::iter::once(0).chain(ends).collect(),
            text,
        }
    }

    /// Reads UTF-8, or what a byte order mark says.
    pub fn decode(bytes: &[u8]) -> Result<String> {
        let start = Position(0);
        within(bytes.len(), limits::FILE_BYTES, "bytes in a file", start)?;
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        if text.contains('\0') {
            return Err(Reason::NotText.at(start));
        }
        Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
    }

    pub fn line(&self, at: Position) -> usize {
        self.line_starts.partition_point(|&start| start <= at.0)
    }

    pub fn error(&self, Refusal { reason, at }: Refusal) -> Error {
        let line = self.line(at);
        let start = self.line_starts[line - 1];
        Error {
            file: self.name.clone(),
            line,
            column: self.text[start..at.0].chars().count() + 1,
            text: self.text[start..].lines().next().unwrap_or("").to_owned(),
            reason,
        }
    }
}

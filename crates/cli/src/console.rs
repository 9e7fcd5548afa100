//! The command's two streams. A reader that has gone away, as `head` does, is no error.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use kernroof_units::text::printable;

use crate::status::Status;

pub(super) struct Console<'a> {
    results: &'a mut dyn Write,
    messages: &'a mut dyn Write,
    lost_results: bool,
}

impl<'a> Console<'a> {
    pub fn new(results: &'a mut dyn Write, messages: &'a mut dyn Write) -> Self {
        Self {
            results,
            messages,
            lost_results: false,
        }
    }

    pub fn result(&mut self, text: impl Display) {
        let written = writeln!(self.results, "{text}").and_then(|()| self.results.flush());
        if let Some(error) = written
            .err()
            .filter(|error| error.kind() != ErrorKind::BrokenPipe)
            && !std::mem::replace(&mut self.lost_results, true)
        {
            self.error(format!("standard output cannot be written: {error}"));
        }
    }

    pub fn message(&mut self, text: impl Display) {
        let _ = writeln!(self.messages, "{text}");
    }

    /// On one line, since it may quote a user's names.
    pub fn warning(&mut self, text: impl Display) {
        let text = printable(&text.to_string());
        self.message(format_args!("warning: {text}"));
    }

    pub fn error(&mut self, text: impl Display) {
        self.message(format_args!("error: {text}"));
    }

    /// Whether all results were delivered.
    pub fn status(&self) -> Status {
        if self.lost_results {
            Status::Refused
        } else {
            Status::Done
        }
    }
}

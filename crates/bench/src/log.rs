//! The lines that say what a run is doing.

use std::fmt;

use kernroof_units::text::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Level {
    Run,
    Pass,
    Skip,
    Warn,
    Fail,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Line {
    pub(crate) level: Level,
    pub(crate) text: String,
    /// Lines for standard error only, such as a traceback.
    pub(crate) details: String,
}

impl Line {
    pub(crate) fn new(level: Level, text: impl Into<String>) -> Self {
        Self {
            level,
            text: text.into(),
            details: String::new(),
        }
    }

    pub(crate) fn with(self, details: String) -> Self {
        Self { details, ..self }
    }

    pub(crate) fn colored(&self) -> String {
        let color = match self.level {
            Level::Run => 39,
            Level::Pass => 32,
            Level::Skip => 36,
            Level::Warn => 33,
            Level::Fail => 31,
        };
        let line = self.to_string();
        let (prefix, text) = line.split_at("Pass:".len());
        format!("\x1b[1;{color}m{prefix}\x1b[0m{text}")
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = format!("{:?}:", self.level);
        write!(f, "{prefix:5} {}", printable(&self.text))
    }
}

//! The files that a command's results go to: the JSON document, and the page that is drawn from it.

use std::path::Path;

use kernroof_host::{Files, Kind, Output};
use kernroof_pictures::{Page, kinds};

use super::Console;

/// Why results have nowhere to go.
#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error(transparent)]
    File(#[from] kernroof_host::Refusal),

    #[error("standard output carries the report: give {0} a file")]
    ToStandardOutput(&'static str),

    #[error("{0} and {1} cannot both go to standard output: give one of them a file")]
    BothPrinted(&'static str, &'static str),

    #[error("the results cannot be drawn: {0}")]
    Undrawable(#[from] kernroof_pictures::Error),
}

fn is_dash(path: Option<&Path>) -> bool {
    path == Some(Path::new("-"))
}

/// The output that `flag` names, if it was given.
pub(super) fn named(
    files: &mut Files,
    flag: &'static str,
    path: Option<&Path>,
    kind: Kind,
) -> Result<Option<Output>, Refusal> {
    if is_dash(path) {
        return Err(Refusal::ToStandardOutput(flag));
    }
    Ok(path
        .map(|path| files.output(flag, path, kind))
        .transpose()?)
}

/// As [`named`], for a flag that also takes `-`, to print its text in place of the report.
pub(super) fn named_or_printed(
    files: &mut Files,
    flag: &'static str,
    path: Option<&Path>,
    kind: Kind,
) -> Result<Option<Output>, Refusal> {
    if is_dash(path) {
        return Ok(Some(Output::standard_output()));
    }
    named(files, flag, path, kind)
}

pub(super) fn is_printed(output: Option<&Output>) -> bool {
    output.is_some_and(Output::is_standard_output)
}

/// What `--json` and `--html` ask for.
pub(super) struct Outputs {
    json: Option<Output>,
    html: Option<Output>,
}

impl Outputs {
    /// `kind` is that of the JSON document.
    pub fn new(
        files: &mut Files,
        kind: Kind,
        json: Option<&Path>,
        html: Option<&Path>,
    ) -> Result<Self, Refusal> {
        Ok(Self {
            json: named(files, "--json", json, kind)?,
            html: named(files, "--html", html, kinds::PAGE)?,
        })
    }

    /// As [`Self::new`], for a command whose `--json` takes `-`.
    pub fn printable(
        files: &mut Files,
        kind: Kind,
        json: Option<&Path>,
        html: Option<&Path>,
    ) -> Result<Self, Refusal> {
        Ok(Self {
            json: named_or_printed(files, "--json", json, kind)?,
            html: named(files, "--html", html, kinds::PAGE)?,
        })
    }

    /// Whether standard output is left for the report, beside the `other` output of `flag`.
    pub fn leave_room(&self, flag: &'static str, other: Option<&Output>) -> Result<bool, Refusal> {
        match [self.json.as_ref(), other].map(is_printed) {
            [true, true] => Err(Refusal::BothPrinted("--json", flag)),
            printed => Ok(printed == [false; 2]),
        }
    }

    pub fn are_wanted(&self) -> bool {
        self.json.is_some() || self.html.is_some()
    }

    /// Saves the results so far, unless to a stream, which has to get one document.
    pub fn save_progress(&self, document: impl FnOnce() -> String) {
        // A failure shows when the last document is saved.
        let _ = self.write(document, |output, text| {
            if output.is_replaceable() {
                output.write(text)?;
            }
            Ok(())
        });
    }

    pub fn save(&self, document: impl FnOnce() -> String) -> Result<(), Refusal> {
        self.write(document, |output, text| output.write(text))
    }

    /// For a document that holds no result.
    pub fn save_without_result(
        &self,
        document: &str,
        console: &mut Console,
    ) -> Result<(), Refusal> {
        self.write(
            || document.into(),
            |output, text| {
                let warning = output.write_without_result(text)?;
                warning.inspect(|warning| console.warning(warning));
                Ok(())
            },
        )
    }

    /// Tries both, even if the first fails.
    fn write(
        &self,
        document: impl FnOnce() -> String,
        mut write: impl FnMut(&Output, &str) -> Result<(), kernroof_host::Refusal>,
    ) -> Result<(), Refusal> {
        if !self.are_wanted() {
            return Ok(());
        }
        let document = document();
        let saved = (self.json.as_ref()).map_or(Ok(()), |json| write(json, &document));
        if let Some(html) = &self.html {
            write(html, &Page::of(&document)?.to_html())?;
        }
        Ok(saved?)
    }
}

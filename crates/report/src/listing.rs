//! The source of a GPU kernel on a page, with a bar beside each hot line and its causes below it.

use std::collections::BTreeMap;

use kernroof_results::causes::Cause;
use kernroof_results::code::{Code, Line, Symptom};
use maud::{Markup, html};

use crate::lists::distinct;
use crate::words::{percent, separated};

/// A line with less of the time gets no bar.
const WARM: f64 = 0.005;
const MOST_ROWS: usize = 2000;

/// The lines of one file.
#[derive(Clone, Debug)]
pub(crate) struct Listing {
    file: String,
    /// What the bars show, if there are any.
    measure: Option<Symptom>,
    rows: Vec<Row>,
}

#[derive(Clone, Debug, Default)]
struct Row {
    number: u32,
    text: String,
    share: f64,
    /// All its shares, for under the mouse.
    tip: String,
    causes: Vec<String>,
}

/// What tells the hot lines of `code`, if a launch was looked into.
pub(crate) fn measure(code: &Code) -> Option<Symptom> {
    let counted = code.is_counted.then_some(Symptom::Instructions);
    code.is_sampled.then_some(Symptom::Time).or(counted)
}

/// What a line has a share of.
pub(crate) fn noun(symptom: Symptom) -> &'static str {
    match symptom {
        Symptom::Time => "time",
        Symptom::Instructions => "instructions",
        Symptom::Uncoalesced => "needless sectors",
        Symptom::BankConflicts => "bank conflicts",
        Symptom::Spills => "local memory accesses",
        Symptom::Atomics => "atomics",
        Symptom::Divergence => "idle lanes",
        Symptom::Float64 => "float64 instructions",
        Symptom::Latency => "waits for memory",
        Symptom::Barriers => "waits at barriers",
        Symptom::Loads => "loads",
        Symptom::Arithmetic => "arithmetic",
        Symptom::SpecialFunctions => "special functions",
    }
}

fn tip(line: &Line) -> String {
    let shares = line.shares.iter();
    let said = |(&symptom, &share)| format!("{} of the {}", percent(share), noun(symptom));
    separated(shares.map(said), "\n")
}

impl Listing {
    /// One for each file.
    pub fn all(code: &Code, causes: &[Cause]) -> Vec<Self> {
        let files = distinct(code.lines.iter().map(|line| &line.file));
        Vec::from_iter(files.into_iter().map(|file| Self::of(file, code, causes)))
    }

    fn of(file: &str, code: &Code, causes: &[Cause]) -> Self {
        let (mut rows, measure) = (BTreeMap::<u32, Row>::new(), measure(code));
        for listing in code.listings.iter().filter(|listing| listing.file == file) {
            for (number, text) in (listing.first_line..=u32::MAX).zip(&listing.text) {
                rows.entry(number).or_default().text = text.clone();
            }
        }
        for line in code.lines.iter().filter(|line| line.file == file) {
            let row = rows.entry(line.line).or_default();
            row.share = measure.map_or(0.0, |symptom| line.share(symptom));
            row.tip = tip(line);
        }
        for cause in causes {
            if let Some(line) = cause.line.filter(|_| cause.file.as_deref() == Some(file)) {
                let causes = &mut rows.entry(line).or_default().causes;
                causes.push(format!("{}: {}", cause.kind, cause.text));
            }
        }
        let rows = rows.into_iter().map(|(number, row)| Row { number, ..row });
        Self {
            file: file.into(),
            measure,
            rows: rows.take(MOST_ROWS).collect(),
        }
    }

    pub fn markup(&self) -> Markup {
        let follows_gap = |at: usize| at > 0 && self.rows[at].number - self.rows[at - 1].number > 1;
        html! {
            div.listing {
                h3 { (self.file) }
                @if let Some(symptom) = self.measure {
                    p.faint { "Each line's share of the " (noun(symptom)) ". The mouse shows more." }
                }
                div.table {
                    table {
                        @for (at, row) in self.rows.iter().enumerate() { (row.markup(follows_gap(at))) }
                    }
                }
            }
        }
    }
}

impl Row {
    fn markup(&self, follows_gap: bool) -> Markup {
        let is_warm = self.share >= WARM;
        let bar = is_warm.then(|| format!("--share:{:.0}%", 100.0 * self.share.min(1.0)));
        let tip = Some(&self.tip).filter(|tip| !tip.is_empty());
        html! {
            tr.gap[follows_gap].blamed[!self.causes.is_empty()] title=[tip] {
                td.number.bar style=[bar] { @if is_warm { (percent(self.share)) } }
                td.number.faint { (self.number) }
                td { code { (self.text) } }
            }
            @for cause in &self.causes {
                tr.blamed { td colspan="2" {} td { p { (cause) } } }
            }
        }
    }
}

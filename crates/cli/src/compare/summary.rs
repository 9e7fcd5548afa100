//! What every form of the report says. The texts hold users' names, so each form escapes them.

use std::path::Path;

use kernroof_compare::{Change, Comparison, Kind, Mismatch, Origin, Row, Side, Unmatched, Verdict};

pub(super) const HEADINGS: [&str; 5] = ["old", "new", "change", "interval", "verdict"];

/// A comparison, with what was compared. Each pair is old, then new.
pub(super) struct Summary<'a> {
    pub comparison: &'a Comparison,
    pub paths: [&'a Path; 2],
    pub origins: [&'a [Origin]; 2],
    pub threshold: f64,
    /// Whether the variation between runs was neither given nor learnt from repeats.
    pub assumes_noise: bool,
}

impl Summary<'_> {
    /// The outcome in a sentence.
    pub fn headline(&self) -> String {
        let threshold = (100.0 * self.threshold) as f32;
        let regressions = match self.comparison.regressions() {
            _ if self.comparison.rows.is_empty() => "Nothing was compared".into(),
            0 => format!("No regression beyond {threshold}% was found"),
            1 => format!("1 regression beyond {threshold}%"),
            count => format!("{count} regressions beyond {threshold}%"),
        };
        match self.comparison.failures() {
            0 => regressions,
            1 => format!("1 case that ran before now fails. {regressions}"),
            count => format!("{count} cases that ran before now fail. {regressions}"),
        }
    }

    /// How many rows have each verdict.
    pub fn tally(&self) -> String {
        use Verdict::*;
        let counts =
            [Slower, Faster, Same, CannotTell].map(|it| format!("{} {it}", self.count(it)));
        format!(
            "{}, {} unmatched",
            counts.join(", "),
            self.comparison.unmatched.len()
        )
    }

    fn count(&self, verdict: Verdict) -> usize {
        let rows = self.comparison.rows.iter();
        rows.filter(|row| row.change.verdict == verdict).count()
    }

    /// How to read the intervals, and how to narrow them if that is needed.
    pub fn legend(&self) -> Vec<&'static str> {
        let rows = || self.comparison.rows.iter();
        let cpu_changed = rows().any(|row| {
            row.kind == Kind::Cpu && row.unsteady.is_none() && row.change.is_significant()
        });
        let lines = [
            (!self.comparison.rows.is_empty()).then_some(
                "The intervals allow for variation between runs, and hold together with 95% \
                 confidence.",
            ),
            (rows().any(|row| row.unsteady == Some(true)))
                .then_some("The machine was busy or unsteady, and they allow for that too."),
            (rows().any(|row| row.calmest))
                .then_some("A calm time is that of the samples that it disturbed least."),
            (self.count(Verdict::CannotTell) > 0)
                .then_some("To narrow them, save several runs of each side and use --repeats."),
            (cpu_changed && self.assumes_noise).then_some(
                "They assume a quiet machine. On a shared one, confirm CPU times with --repeats.",
            ),
        ];
        lines.into_iter().flatten().collect()
    }

    /// Where one side came from.
    pub fn source(&self, side: Side) -> String {
        let (side, comparison) = (side as usize, self.comparison);
        let origins = self.origins[side].iter();
        let commit = |origin: &Origin| {
            let dirty = if origin.dirty == Some(true) {
                " with changes"
            } else {
                ""
            };
            Some(format!("{:.10}{dirty}", origin.commit.as_ref()?))
        };
        let parts = [
            ("", vec![self.paths[side].display().to_string()]),
            ("", distinct(origins.clone().map(|it| it.tool.into()))),
            ("", comparison.devices[side].clone()),
            ("timer ", comparison.timers[side].clone()),
            ("driver ", self.drivers(side)),
            ("commit ", distinct(origins.filter_map(commit))),
        ];
        let known = parts.iter().filter(|(_, names)| !names.is_empty());
        Vec::from_iter(known.map(|(label, names)| format!("{label}{}", names.join(", "))))
            .join(" · ")
    }

    fn drivers(&self, side: usize) -> Vec<String> {
        distinct(self.origins[side].iter().filter_map(|it| it.driver.clone()))
    }

    /// What, besides the code, differs between the sides.
    pub fn caveats(&self) -> Vec<String> {
        let mut caveats = Vec::from_iter(self.comparison.mismatches.iter().map(mismatch));
        let [old, new] = [0, 1].map(|side| self.drivers(side).join(", "));
        if old != new && !old.is_empty() && !new.is_empty() {
            caveats.push(format!("the drivers differ ({old} and {new})"));
        }
        caveats
    }
}

fn distinct(names: impl Iterator<Item = String>) -> Vec<String> {
    let mut names = Vec::from_iter(names);
    names.sort();
    names.dedup();
    names
}

/// The cells under [`HEADINGS`].
pub(super) fn cells(change: &Change) -> [String; 5] {
    let verdict = match change.regression {
        true => "REGRESSION".into(),
        false => change.verdict.to_string(),
    };
    [
        change.old.to_string(),
        change.new.to_string(),
        change.fraction_text(),
        change.interval_text(),
        verdict,
    ]
}

/// Which time of its case a row is about.
pub(super) fn which_time(row: &Row) -> String {
    if row.calmest {
        "calm".into()
    } else {
        row.kind.to_string()
    }
}

pub(super) fn mismatch(mismatch: &Mismatch) -> String {
    match mismatch {
        Mismatch::Timer(one, other) => format!("the timers differ ({one}; {other})"),
        Mismatch::Device(one, other) => format!("the devices differ ({one}; {other})"),
    }
}

pub(super) fn whereabouts(case: &Unmatched) -> String {
    if case.failed {
        return "NOW FAILS".into();
    }
    (case.only_in).map_or("in neither".into(), |side| format!("only in {side}"))
}

/// The name, and why it has no time where a file says why.
pub(super) fn explained(case: &Unmatched) -> String {
    match &case.reason {
        Some(reason) => format!("{} ({reason})", case.name),
        None => case.name.clone(),
    }
}

/// One unmatched case of each sort, which mostly shows why none matched.
pub(super) fn examples(unmatched: &[Unmatched]) -> String {
    let example = |side| {
        let case = unmatched.iter().find(|it| it.only_in == side)?;
        Some(format!(
            "`{}` has one {}",
            explained(case),
            whereabouts(case)
        ))
    };
    let examples = [Some(Side::Old), Some(Side::New), None].map(example);
    match unmatched {
        [] => "both are empty".into(),
        _ => Vec::from_iter(examples.into_iter().flatten()).join(", "),
    }
}

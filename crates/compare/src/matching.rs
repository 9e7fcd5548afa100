//! Pairs the cases of two sets of results, and judges each pair.
//!
//! Every case of either side ends up in a row or among the unmatched. The risk of a wrong interval
//! is shared out among the rows (Bonferroni), which holds however they depend on each other.

use std::collections::{HashMap, HashSet};
use std::fmt;

use serde::Serialize;

use crate::change::RISK;
use crate::judging::{Judge, Pair, Sourced};
use crate::results::{Case, Key};
use crate::{Change, Kind, Results};

/// What counts as a change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rules {
    /// The smallest change that matters, as a fraction.
    pub threshold: f64,
    /// The standard deviation of a time between runs, as a fraction, in place of the usual one.
    pub noise: Option<f64>,
}

/// One of the two things compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    /// The reference.
    Old,
    /// What is judged against it.
    New,
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Old => "old",
            Self::New => "new",
        })
    }
}

/// What two sets of results say about each other.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Comparison {
    /// In the order of the old results.
    pub rows: Vec<Row>,
    /// What has no time on one side, or on both.
    pub unmatched: Vec<Unmatched>,
    /// Why the rows may show something other than a change of the code.
    pub mismatches: Vec<Mismatch>,
    /// The devices of the rows, old and new.
    pub devices: [Vec<String>; 2],
    /// The timers of the rows, old and new.
    pub timers: [Vec<String>; 2],
}

/// One time of one case, on both sides.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Row {
    /// The case.
    pub name: String,
    /// Which of its times.
    pub kind: Kind,
    /// How it changed.
    #[serde(flatten)]
    pub change: Change,
    /// Whether an unsteady machine widened the interval. `None` if a file does not say.
    pub unsteady: Option<bool>,
    /// Whether the times are those of the samples that the machine disturbed least.
    pub calmest: bool,
}

/// A case, or one of its times, that could not be compared.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Unmatched {
    /// The case.
    pub name: String,
    /// The side that has a time for it, if either has.
    pub only_in: Option<Side>,
    /// What the other side says about it, such as `skipped: too large`.
    pub reason: Option<String>,
    /// Whether it ran before, and now fails.
    pub failed: bool,
}

/// Two ways of measuring that met in one row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mismatch {
    /// The names of two timers.
    Timer(String, String),
    /// The names of two devices.
    Device(String, String),
}

/// The runs of one case, old and new.
type Runs<'a> = [Vec<&'a Case>; 2];

/// Compares every case that both sides have a time for.
pub fn compare(old: &Results, new: &Results, rules: Rules) -> Comparison {
    let mut comparison = Comparison::default();
    let mut pairs = Vec::new();
    for (name, mut runs) in group([old, new]) {
        if let ([before, ..], []) = (&runs[0][..], &runs[1][..]) {
            let before = *before;
            runs[1].extend(
                new.failed_tests
                    .iter()
                    .filter(|test| is_within(before, test)),
            );
        }
        // A command that fails on both sides may be meant to.
        let has_any_run = runs.iter().flatten().any(|case| case.has_run());
        let counts = |case: &Case| case.has_run() || !has_any_run && !case.timings.is_empty();
        let timed = runs
            .each_ref()
            .map(|side| side.iter().any(|case| counts(case)));
        if timed != [true; 2] {
            let lacking = runs.iter().zip(timed).filter(|(_, is_timed)| !is_timed);
            let telling = lacking
                .flat_map(|(side, _)| side)
                .max_by_key(|case| case.has_failed);
            comparison.leave_out(name, timed, telling.copied());
            continue;
        }
        runs.iter_mut()
            .for_each(|side| side.retain(|case| counts(case)));
        comparison.note_devices(&runs);
        for batch in [false, true] {
            let sides = runs.each_ref().map(|side| timings_of(side, batch));
            match sides.each_ref().map(|side| Some(side.first()?.timing.kind)) {
                [None, None] => {}
                [Some(_), Some(kind)] => {
                    comparison.note_timers(&sides);
                    pairs.push(Pair {
                        name: name.clone(),
                        kind,
                        sides,
                    });
                }
                [old @ Some(kind), None] | [old @ None, Some(kind)] => {
                    let timed = [old.is_some(), old.is_none()];
                    comparison.leave_out(format!("{name} ({kind})"), timed, None);
                }
            }
        }
    }
    let judge = Judge::new([old, new], rules, RISK / pairs.len() as f64);
    (comparison.rows).extend(pairs.into_iter().filter_map(|pair| judge.row(pair)));
    comparison
}

/// Whether pytest's `test`, which may be a class, a file or a folder, would have measured `case`.
fn is_within(case: &Case, test: &Case) -> bool {
    let follows = |rest: &str| {
        rest.is_empty()
            || ["::", " #", "/"]
                .iter()
                .any(|joint| rest.starts_with(joint))
    };
    case.key.file == test.key.file
        && case
            .key
            .name
            .strip_prefix(&test.key.name)
            .is_some_and(follows)
}

fn timings_of<'a>(runs: &[&'a Case], batch: bool) -> Vec<Sourced<'a>> {
    let of_case = |&case: &&'a Case| {
        let device = case.device.as_deref();
        case.timings
            .iter()
            .map(move |timing| Sourced { timing, device })
    };
    let all = runs.iter().flat_map(of_case);
    all.filter(|run| (run.timing.kind == Kind::Batch) == batch)
        .collect()
}

/// Each case's name and runs, in the order of first appearance.
fn group(sides: [&Results; 2]) -> Vec<(String, Runs<'_>)> {
    // Where each side used one GPU, it does not matter which number that had.
    let several_gpus = sides.iter().any(|side| {
        HashSet::<u64>::from_iter(side.cases.iter().filter_map(|case| case.key.gpu)).len() > 1
    });
    let (mut groups, mut place_of) = (Vec::<(String, Runs)>::new(), HashMap::new());
    for (side, results) in sides.into_iter().enumerate() {
        for case in &results.cases {
            let key = Key {
                gpu: case.key.gpu.filter(|_| several_gpus),
                ..case.key.clone()
            };
            let place = *place_of.entry(key).or_insert_with_key(|key| {
                groups.push((key.name_with(&case.label), Runs::default()));
                groups.len() - 1
            });
            groups[place].1[side].push(case);
        }
    }
    groups
}

impl Comparison {
    /// How many rows are slower by more than the threshold.
    pub fn regressions(&self) -> usize {
        self.rows.iter().filter(|row| row.change.regression).count()
    }

    /// How many cases ran before, and now fail.
    pub fn failures(&self) -> usize {
        self.unmatched.iter().filter(|case| case.failed).count()
    }

    /// `untimed` is what a side without a time has in its place.
    fn leave_out(&mut self, name: String, timed: [bool; 2], untimed: Option<&Case>) {
        self.unmatched.push(Unmatched {
            name,
            only_in: match timed {
                [true, _] => Some(Side::Old),
                [_, true] => Some(Side::New),
                _ => None,
            },
            reason: untimed.map(|case| case.excuse.as_deref().unwrap_or("no valid time").into()),
            failed: timed[0] && untimed.is_some_and(|case| case.has_failed),
        });
    }

    /// A device that a file does not name may be any.
    fn note_devices(&mut self, runs: &Runs) {
        let names = (runs.each_ref()).map(|side| side.iter().filter_map(|it| it.device.as_ref()));
        if let Some((one, other)) = note(&mut self.devices, names, product) {
            add_new(&mut self.mismatches, &Mismatch::Device(one, other));
        }
    }

    fn note_timers(&mut self, timings: &[Vec<Sourced>; 2]) {
        let names = timings
            .each_ref()
            .map(|side| side.iter().map(|run| &run.timing.timer));
        if let Some((one, other)) = note(&mut self.timers, names, str::to_owned) {
            add_new(&mut self.mismatches, &Mismatch::Timer(one, other));
        }
    }
}

/// A device's name without its vendor's, which drivers and tools put in front or leave out.
fn product(name: &str) -> String {
    let name = name.to_lowercase().replace("(r)", " ").replace("(tm)", " ");
    let words = name.split_whitespace();
    Vec::from_iter(words.skip_while(|word| ["nvidia", "amd", "intel"].contains(word))).join(" ")
}

/// Adds each side's `names` to those `seen`, and returns two whose `meaning` differs, if any do.
fn note<'a>(
    seen: &mut [Vec<String>; 2],
    names: [impl Iterator<Item = &'a String>; 2],
    meaning: fn(&str) -> String,
) -> Option<(String, String)> {
    let mut distinct = Vec::new();
    for (seen, names) in seen.iter_mut().zip(names) {
        for name in names {
            add_new(seen, name);
            add_new(&mut distinct, name);
        }
    }
    let (first, rest) = distinct.split_first()?;
    let other = rest.iter().find(|name| meaning(name) != meaning(first))?;
    Some((first.clone(), other.clone()))
}

fn add_new<T: Clone + PartialEq>(list: &mut Vec<T>, item: &T) {
    if !list.contains(item) {
        list.push(item.clone());
    }
}

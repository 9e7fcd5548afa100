//! Pairs the cases of two sets of results, and judges each pair.
//!
//! Every case of either side ends up in a row or among the unmatched. The risk of a wrong interval
//! is shared out among the rows (Bonferroni), which holds however they depend on each other.

use std::collections::{HashMap, HashSet};
use std::fmt;

use serde::Serialize;

use crate::change::{Floor, Level, RISK};
use crate::estimate::Estimate;
use crate::results::{Case, Key, Timing};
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
    for (name, runs) in group([old, new]) {
        let timed = runs
            .each_ref()
            .map(|side| side.iter().any(|it| !it.timings.is_empty()));
        if timed != [true; 2] {
            let mut untimed = runs.iter().flatten().filter(|it| it.timings.is_empty());
            let reason = untimed
                .next_back()
                .map(|it| it.excuse.as_deref().unwrap_or("no valid time"));
            comparison.leave_out(name, timed, reason);
            continue;
        }
        comparison.note_devices(&runs);
        for batch in [false, true] {
            let timings = runs.each_ref().map(|side| {
                let all = side.iter().flat_map(|case| &case.timings);
                Vec::from_iter(all.filter(|it| (it.kind == Kind::Batch) == batch))
            });
            match timings.each_ref().map(|side| side.first()) {
                [None, None] => {}
                [Some(_), Some(last)] => {
                    comparison.note_timers(&timings);
                    pairs.push((name.clone(), last.kind, levels(&timings, rules)));
                }
                [old @ Some(it), None] | [old @ None, Some(it)] => {
                    let timed = [old.is_some(), old.is_none()];
                    comparison.leave_out(format!("{name} ({})", it.kind), timed, None);
                }
            }
        }
    }
    let risk = RISK / pairs.len() as f64;
    comparison
        .rows
        .extend(pairs.into_iter().map(|(name, kind, [old, new])| Row {
            name,
            kind,
            change: Change::between(old, new, risk, rules.threshold),
        }));
    comparison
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
                groups.push((full_name(key, &case.label), Runs::default()));
                groups.len() - 1
            });
            groups[place].1[side].push(case);
        }
    }
    groups
}

fn full_name(key: &Key, label: &str) -> String {
    let parts = [
        (!key.file.is_empty()).then(|| format!("{}:", key.file)),
        Some(label.into()),
        key.gpu.map(|number| format!("Device={number}")),
        (key.occurrence > 0).then(|| format!("#{}", key.occurrence + 1)),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(" ")
}

/// Medians if every run has one. A mean lies above its median, so the two are mixed only if need be.
fn levels(timings: &[Vec<&Timing>; 2], rules: Rules) -> [Level; 2] {
    let all = || timings.iter().flatten();
    let by_median = all().all(|it| it.median.is_some());
    let mut floor = match all().any(|it| it.on_host) {
        true => Floor::CPU,
        false => Floor::GPU,
    };
    floor.relative = rules.noise.unwrap_or(floor.relative);
    timings.each_ref().map(|side| {
        let estimate = |it: &&Timing| it.mean.filter(|_| !by_median).or(it.median);
        Level::of(
            &Vec::<Estimate>::from_iter(side.iter().filter_map(estimate)),
            floor,
        )
    })
}

impl Comparison {
    /// How many rows are slower by more than the threshold.
    pub fn regressions(&self) -> usize {
        self.rows.iter().filter(|row| row.change.regression).count()
    }

    fn leave_out(&mut self, name: String, timed: [bool; 2], reason: Option<&str>) {
        self.unmatched.push(Unmatched {
            name,
            only_in: match timed {
                [true, _] => Some(Side::Old),
                [_, true] => Some(Side::New),
                _ => None,
            },
            reason: reason.map(String::from),
        });
    }

    /// A device that a file does not name may be any.
    fn note_devices(&mut self, runs: &Runs) {
        let names = (runs.each_ref()).map(|side| side.iter().filter_map(|it| it.device.as_ref()));
        if let Some((one, other)) = note(&mut self.devices, names) {
            add_new(&mut self.mismatches, &Mismatch::Device(one, other));
        }
    }

    fn note_timers(&mut self, timings: &[Vec<&Timing>; 2]) {
        let names = timings
            .each_ref()
            .map(|side| side.iter().map(|it| &it.timer));
        if let Some((one, other)) = note(&mut self.timers, names) {
            add_new(&mut self.mismatches, &Mismatch::Timer(one, other));
        }
    }
}

/// Adds each side's `names` to those `seen`, and returns two that differ, if any do.
fn note<'a>(
    seen: &mut [Vec<String>; 2],
    names: [impl Iterator<Item = &'a String>; 2],
) -> Option<(String, String)> {
    let mut distinct = Vec::new();
    for (seen, names) in seen.iter_mut().zip(names) {
        for name in names {
            add_new(seen, name);
            add_new(&mut distinct, name);
        }
    }
    let mut distinct = distinct.into_iter();
    distinct.next().zip(distinct.next())
}

fn add_new<T: Clone + PartialEq>(list: &mut Vec<T>, item: &T) {
    if !list.contains(item) {
        list.push(item.clone());
    }
}

//! Where a predicted time goes: a bar for each resource, and below them the totals.

use crate::chart::{Axis, Entry, Mark, Row, Rows, Style};
use crate::page::Block;
use crate::words::counted;

/// All figures are in the unit of one axis.
#[derive(Default)]
pub(crate) struct Breakdown {
    pub parts: Vec<(String, f64)>,
    pub predicted: Option<f64>,
    pub measured: Option<f64>,
    pub roof: Option<f64>,
    /// The roof of the work that a GPU kernel needs.
    pub needed: Option<f64>,
}

/// Several cores that share the work.
#[derive(Clone, Copy)]
pub(crate) struct Team {
    pub cores: usize,
    pub predicted: Option<f64>,
}

pub(crate) const ARITHMETIC: &str = "arithmetic";
pub(crate) const ACCESSES: &str = "loads and stores";

impl Breakdown {
    fn is_ecm(&self) -> bool {
        self.parts.iter().any(|(name, _)| name == ACCESSES)
    }

    /// In the classical ECM model, all but arithmetic takes turns.
    fn adds_up(&self) -> bool {
        let (own, others): (Vec<_>, _) =
            self.parts.iter().partition(|(name, _)| name == ARITHMETIC);
        let sum = |parts: Vec<&(String, f64)>| parts.iter().map(|(_, time)| time).sum::<f64>();
        let total = sum(own).max(sum(others));
        self.is_ecm()
            && self
                .predicted
                .is_some_and(|predicted| (total / predicted - 1.0).abs() < 1e-6)
    }

    pub fn figure(self, axis: Axis, write: fn(f64) -> String) -> Option<Block> {
        self.figure_for(None, axis, write)
    }

    /// With a `team`, the parts and the prediction are those of one core, and the measurement is
    /// the team's.
    pub fn figure_for(
        mut self,
        team: Option<Team>,
        axis: Axis,
        write: fn(f64) -> String,
    ) -> Option<Block> {
        if self.parts.is_empty() && self.predicted.or(self.roof).is_none() {
            return None;
        }
        if self.is_ecm() {
            // From the core outward. The names of links sort that way.
            let rank = |name: &str| (name != ARITHMETIC, name != ACCESSES, name == "overhead");
            self.parts
                .sort_by(|a, b| (rank(&a.0), &a.0).cmp(&(rank(&b.0), &b.0)));
        }
        let (adds_up, mut end, mut rows) = (self.adds_up(), 0.0, Vec::new());
        for (name, value) in &self.parts {
            let takes_turns = adds_up && name != ARITHMETIC;
            let start = if takes_turns { end } else { 0.0 };
            end += if takes_turns { *value } else { 0.0 };
            let bar = Mark::Bar([start, start + value], Style(0), Mark::LIGHT);
            rows.push(Row::new(name, write(*value), vec![bar]));
        }
        let [one, all] = [team.map(|_| 1), team.map(|team| team.cores)].map(|cores| {
            cores.map_or_else(String::new, |count| format!(", {}", counted(count, "core")))
        });
        let together = team.and_then(|team| team.predicted);
        let totals = [
            (format!("predicted{one}"), self.predicted, Style(0)),
            (format!("predicted{all}"), together, Style(0)),
            (format!("measured{all}"), self.measured, Style(1)),
            ("roof".into(), self.roof, Style::GREY),
            ("needed".into(), self.needed, Style::GREY),
        ];
        rows.extend(totals.into_iter().filter_map(|(name, value, style)| {
            value.map(|total| Row::bar(name, write(total), total, style))
        }));
        let mut chart = Rows::new(axis.including([0.0]), rows);
        if !self.parts.is_empty() {
            chart.legend.push(Entry::Bar(
                format!("one resource alone{one}, modelled"),
                Style(0),
                Mark::LIGHT,
            ));
        }
        let (title, caption) = match (self.parts.is_empty(), self.is_ecm(), adds_up) {
            (true, ..) if self.needed.is_some() => (
                "Time and roof",
                "The roof is for the work that it does. No mended form of its algorithm beats that of the work that it needs.",
            ),
            (true, ..) => (
                "Time and roof",
                "The roof is the shortest time that the ceilings allow.",
            ),
            (_, _, true) => (
                "ECM breakdown",
                "Loads, stores and transfers take turns, and arithmetic overlaps with them.",
            ),
            _ if self.predicted.is_none() => (
                "Where the time goes",
                "These are only the terms that the chosen models give.",
            ),
            (_, is_ecm, _) => (
                if is_ecm {
                    "ECM breakdown"
                } else {
                    "Where the time goes"
                },
                "The resources overlap or wait for each other, so their times need not add up to the prediction.",
            ),
        };
        Some(Block::figure("breakdown", title, caption, chart))
    }
}

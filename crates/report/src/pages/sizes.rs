//! The page of `kernroof model`. Results of the same loops at several sizes are drawn as curves.
//!
//! The size with the most values runs along the axis. A size that changes with it is named there
//! too, and each set of values of the others has a section.

use kernroof_results::prediction::Prediction;

use super::conditions;
use super::prediction::{self, Figures, PER_LINE, cycles};
use crate::chart::{Axis, Entry, Plot, Point, Rule, STYLES, Series, Style, Unit};
use crate::figures::breakdown::{ACCESSES, ARITHMETIC};
use crate::lists::{distinct, grouped};
use crate::page::{Block, Page, Section};
use crate::words::{cell, counted, dotted, listed, plain, positive, shown, sizes};

const MOST_RULES: usize = 24;
const MOST_WARNINGS: usize = 12;
const MEASURED: &str = "measured";

enum Part<'a> {
    Single(&'a Prediction),
    Range(Range<'a>),
}

/// Predictions for a range of one size.
struct Range<'a> {
    size: &'a str,
    /// The sizes that change with it.
    companions: Vec<&'a str>,
    /// The values of the others.
    fixed: String,
    /// In rising order of the size.
    cases: Vec<(f64, &'a Prediction)>,
}

pub(super) fn page(results: &[Prediction]) -> Page {
    let subjects = grouped(results, |result| subject(result));
    let parts = Vec::from_iter(subjects.iter().flat_map(|(_, alike)| parts(alike)));
    let sections = Section::each(&parts, "sweeps and cases", 3, |part| {
        let (result, sizes, blocks) = match part {
            Part::Single(result) => (
                *result,
                sizes(&result.constants),
                prediction::blocks(result),
            ),
            Part::Range(range) => (range.cases[0].1, range.fixed.clone(), range.blocks()),
        };
        let subject = dotted([subject(result), sizes]);
        Section::new(&subject, &subject, blocks)
    });
    let names = listed(results.iter().map(|result| result.name.clone()));
    let devices = listed(results.iter().map(|result| result.device.clone()));
    Page::headed(format!("Model of {names}"), devices, sections)
}

/// The loops and the device, without the sizes.
fn subject(result: &Prediction) -> String {
    let cores = shown(result.cores.map(|cores| counted(cores, "core")));
    dotted([&result.name, &result.device, &cores])
}

fn parts<'a>(results: &[&'a Prediction]) -> Vec<Part<'a>> {
    let names = || results[0].constants.keys().map(String::as_str);
    let value = |result: &Prediction, name: &str| result.constants.get(name).copied();
    let count = |a: &str, b: &str| {
        distinct(
            results
                .iter()
                .map(|result| (value(result, a), value(result, b))),
        )
        .len()
    };
    let complete =
        names().filter(|name| results.iter().all(|result| value(result, name).is_some()));
    let longest = complete.max_by_key(|name| count(name, name));
    let Some(size) = longest.filter(|name| count(name, name) > 1) else {
        return results.iter().copied().map(Part::Single).collect();
    };
    let follows = |name: &&str| count(name, name) > 1 && count(size, name) == count(size, size);
    let companions = Vec::from_iter(names().filter(|&name| name != size).filter(follows));
    let fixed = |result: &&Prediction| {
        let is_fixed = |name: &str| name != size && !companions.contains(&name);
        sizes(result.constants.iter().filter(|(name, _)| is_fixed(name)))
    };
    let part = |(fixed, results): (String, Vec<&'a Prediction>)| {
        let case =
            |&result: &&'a Prediction| (value(result, size).unwrap_or_default() as f64, result);
        let mut cases = Vec::from_iter(results.iter().map(case));
        cases.sort_by(|(a, _), (b, _)| a.total_cmp(b));
        let companions = companions.clone();
        match cases[..] {
            [(_, only)] => Part::Single(only),
            _ => Part::Range(Range {
                size,
                companions,
                fixed,
                cases,
            }),
        }
    };
    (grouped(results.iter().copied(), fixed)
        .into_iter()
        .map(part))
    .collect()
}

/// The answer of each model, and the measurement, in cycles for a cache line of work.
fn totals(result: &Prediction) -> Figures {
    let ecm = result.ecm.iter().map(|ecm| ("ECM".into(), ecm.cycles));
    let measured = (result.benchmark.iter()).map(|run| (MEASURED.into(), run.cycles));
    let rooflines =
        (result.rooflines.iter()).map(|roofline| (roofline.model.clone(), roofline.cycles));
    ecm.chain(measured).chain(rooflines).collect()
}

fn lines(result: &Prediction) -> Figures {
    let links = result.links.iter();
    (links.map(|link| (link.name.clone(), link.loaded_lines + link.stored_lines))).collect()
}

fn rate(result: &Prediction) -> Figures {
    let rate = (result.time_s).and_then(|time| positive(result.iterations / time.0));
    Vec::from_iter(rate.map(|rate| ("predicted".into(), rate)))
}

fn shares(result: &Prediction) -> Figures {
    let share = |(name, busy): (String, f64)| Some((name, busy / positive(result.time_s?.0)?));
    (prediction::busy(result).into_iter().filter_map(share)).collect()
}

impl Range<'_> {
    fn blocks(&self) -> Vec<Block> {
        let mut blocks = self.figures();
        blocks.push(self.table());
        blocks.extend(self.warnings());
        if let Some(&(size, last)) = self.cases.last() {
            let methods = prediction::methods(last);
            let which = format!("At the largest size, {}={size}:", self.size);
            blocks.extend(methods.first().map(|_| Block::Text(which)));
            blocks.extend(methods);
        }
        blocks
    }

    fn figures(&self) -> Vec<Block> {
        let mut rules = conditions::breaks(self.size, &self.cases, self.companions.is_empty());
        let marked = match rules.len() {
            0 => String::new(),
            1..=MOST_RULES => "Upright lines mark where a layer condition breaks; ≈ is interpolated between two sizes.".into(),
            all => format!("Upright lines mark the first {MOST_RULES} of {all} breaks of layer conditions."),
        };
        rules.truncate(MOST_RULES);
        let (mut blocks, (_, first)) = (Vec::new(), self.cases[0]);
        let mut add = |name, title, caption: &str, y, of: fn(&Prediction) -> Figures| {
            let plot = self.plot(y, of, &rules);
            blocks.extend(plot.map(|plot| Block::figure(name, title, caption, plot)));
        };
        let in_lines = format!("{marked} {PER_LINE}");
        if first.is_for_gpu() {
            let y = Axis::linear("Rate", Unit::Si("It/s"));
            add("sweep", "Predicted rate by size", &marked, y, rate);
            let y = Axis::linear("Share of the time", Unit::Percent);
            add("breakdown", "How busy each resource is", &marked, y, shares);
        } else {
            let y = Axis::linear("Time", Unit::Plain("cy/CL"));
            add("sweep", "Time by size", &in_lines, y.clone(), totals);
            let title = match prediction::several_cores(first) {
                Some(_) => "ECM terms of one core by size",
                None => "ECM terms by size",
            };
            add("breakdown", title, &in_lines, y, prediction::terms);
        }
        let y = Axis::linear("Loaded and stored", Unit::Plain("lines/CL"));
        add("traffic", "Traffic by size", &in_lines, y, lines);
        blocks
    }

    fn axis(&self) -> Axis {
        let is_equal = |&name: &&str| {
            let mut all = self.cases.iter().map(|(_, result)| &result.constants);
            all.all(|constants| constants.get(name) == constants.get(self.size))
        };
        let name = if self.companions.iter().all(is_equal) {
            [&[self.size], &self.companions[..]].concat().join(" = ")
        } else {
            format!("{}, with {}", self.size, self.companions.join(" and "))
        };
        let values = Vec::from_iter(self.cases.iter().map(|&(size, _)| size));
        Axis::along(format!("Size {name}"), Unit::Count, &values)
    }

    fn plot(&self, y: Axis, of: fn(&Prediction) -> Figures, rules: &[Rule]) -> Option<Plot> {
        let mut plot = Plot::new(self.axis(), y.including([0.0]));
        let points = self.cases.iter().flat_map(|&(x, result)| {
            of(result).into_iter().map(move |(name, y)| {
                let tip = format!("{name} at {}={x}: {}", self.size, plain(y));
                (name, Point::new(x, y, tip))
            })
        });
        let mut curves = grouped(points, |(name, _)| name.clone());
        curves.sort_by_key(|(name, _)| name != ARITHMETIC && name != ACCESSES);
        // The measurement has the same mark on every page.
        let has_measurement = curves.iter().any(|(name, _)| name == MEASURED);
        let mut styles = (0..STYLES).filter(|&style| style != 1 || !has_measurement);
        for (name, points) in curves {
            let is_predicted = name != MEASURED;
            let style = if is_predicted { styles.next() } else { Some(1) };
            plot.series.push(Series {
                style: Style(style.unwrap_or(0)),
                is_joined: is_predicted,
                is_predicted,
                points: points.into_iter().map(|(_, point)| point).collect(),
                name,
            });
        }
        plot.rules = rules.into();
        plot.legend = (rules.iter().map(|rule| Entry::Words(rule.tip.clone()))).collect();
        (!plot.series.is_empty()).then_some(plot)
    }

    fn table(&self) -> Block {
        let results = || self.cases.iter().map(|&(_, result)| result);
        let models = distinct(results().flat_map(totals).map(|(model, _)| model));
        let row = |result: &Prediction| {
            let totals = std::collections::HashMap::<_, _>::from_iter(totals(result));
            let mut row = vec![sizes(&result.constants)];
            row.extend(
                models
                    .iter()
                    .map(|model| cell(totals.get(model).copied(), cycles)),
            );
            row.extend([shown(result.time_s), shown(result.limiter.as_ref())]);
            row
        };
        let mut headings = vec!["Sizes"];
        headings.extend(models.iter().map(String::as_str));
        headings.extend(["Predicted time", "Limiter"]);
        Block::table(&headings, results().map(row))
    }

    /// Each once, with the first size that has it.
    fn warnings(&self) -> Vec<Block> {
        let cases = self.cases.iter();
        let all =
            cases.flat_map(|&(size, result)| result.warnings.iter().map(move |text| (size, text)));
        let all = grouped(all, |&(_, text)| text);
        let said =
            (all.iter()).map(|(text, cases)| format!("from {}={}: {text}", self.size, cases[0].0));
        let more = (all.len() > MOST_WARNINGS)
            .then(|| format!("{} more are in the JSON", all.len() - MOST_WARNINGS));
        (said.take(MOST_WARNINGS).chain(more).map(Block::Warning)).collect()
    }
}

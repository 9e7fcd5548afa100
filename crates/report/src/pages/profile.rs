//! The sections of a profile: the whole, where its time goes, and a table for each grouping.

use kernroof_results::finding::Finding;
use kernroof_results::launches::Origin;
use kernroof_results::places::Places;
use kernroof_results::profile::Profile;
use kernroof_results::rows::{By, Row};

use super::kernel::{self, Kernel, conclusions, device};
use crate::chart::{self, Axis, Entry, Mark, Point, Rows, Series, Style, Unit};
use crate::figures::flame;
use crate::figures::roofline::{self, Ceilings};
use crate::lists::distinct;
use crate::page::{Block, Section};
use crate::profile_rows::{
    abridged, details, limiter, main_origin, noun, of_roof, processes, rounded, saving, stretch,
};
use crate::sortable::{Cell, Sortable};
use crate::words::{counted, dotted, known, percent, said, separated, shown, time};

/// The radius of the longest kernel's point, and the least of any, in pixels.
const RADII: [f64; 2] = [15.0, 3.0];
const MOST_POINTS: usize = 16;
/// So many kernels have a label in the roofline, a bar below it, and a section.
const MOST_LABELS: usize = 8;
/// A long list of kernels has no points for those below this share.
const NOTICEABLE: f64 = 0.005;

/// A kernel, with its row in the table of kernels.
struct Listed<'a> {
    kernel: Kernel<'a>,
    row: &'a Row<'a>,
}

pub(super) fn sections(profile: &Profile) -> Vec<Section> {
    let (usual, places) = (profile.usual_grouping(), profile.places());
    let (rows, by_kernel) = (profile.rows(usual), profile.rows(By::Kernel));
    let listed = listed(&by_kernel);
    let mut blocks = summary(profile);
    blocks.extend(time_chart(&rows, usual));
    blocks.extend(flame::figure(profile));
    blocks.extend(roofline(&listed, &places));
    blocks.extend(shares(&listed, &places));
    blocks.push(table(&rows, usual, &places));
    blocks.push(Block::Text(method(profile)));

    let subject = dotted([profile.whole.name.clone(), device(&profile.whole)]);
    let folded = |heading: String, blocks| Section {
        is_folded: true,
        ..Section::new(heading, &subject, blocks)
    };
    let mut sections = vec![Section::new("", &subject, blocks)];
    let others = By::ALL
        .into_iter()
        .filter(|&by| by != usual && profile.knows(by));
    sections.extend(others.map(|by| {
        folded(
            format!("By {}", noun(by)),
            vec![table(&profile.rows(by), by, &places)],
        )
    }));
    let has_lines = |kernel: &Kernel| {
        let code = kernel
            .finding
            .kernel()
            .and_then(|kernel| kernel.code.as_ref());
        code.is_some_and(|code| !code.lines.is_empty())
    };
    let longest = listed.into_iter().map(|listed| listed.kernel).enumerate();
    let longest = longest.filter(|(at, kernel)| *at < MOST_LABELS || has_lines(kernel));
    let longest = Vec::from_iter(longest.map(|(_, kernel)| kernel));
    sections.extend(Section::each(&longest, "kernels", 3, |kernel| {
        kernel.section(None)
    }));
    sections
}

fn listed<'a>(rows: &'a [Row<'a>]) -> Vec<Listed<'a>> {
    let listed = (1..).zip(rows).filter_map(|(number, row)| {
        let finding = row.only_part().filter(|part| part.kernel().is_some())?;
        let label = row.name.clone();
        let kernel = Kernel {
            number,
            label,
            finding,
        };
        Some(Listed { kernel, row })
    });
    listed.collect()
}

fn summary(profile: &Profile) -> Vec<Block> {
    let (finding, whole) = (&profile.whole, profile.whole.whole());
    let step = whole.and_then(|whole| whole.step);
    let tilde = shown(profile.has_estimated_roof().then_some("~"));
    let mut blocks = vec![Block::Facts(vec![
        ("step", shown(step.map(|step| step.period_s))),
        ("GPU busy", known(finding.time_s.0, time)),
        ("idle", shown(whole.and_then(|whole| whole.idle_s))),
        ("roof", said(&tilde, finding.roof_s, "")),
        (
            "of the roof",
            said(&tilde, finding.fraction_of_roof.map(percent), ""),
        ),
        ("bound by", shown(whole.and_then(|whole| whole.bound_by))),
    ])];
    blocks.extend(step.map(|step| {
        let (start, other) = (step.startup, step.other);
        let other = (other.launches > 0).then(|| stretch(other));
        Block::Text(format!(
            "The figures are for one step, which was repeated {}. Start-up{}: {}.{}",
            counted(step.repeats, "time"),
            said(" took ", start.elapsed_s, ""),
            stretch(start),
            said(" Outside the steps: ", other, "."),
        ))
    }));
    blocks.extend(conclusions(finding));
    if let Some(table) = whole.and_then(processes) {
        let note = "All other figures are sums over these processes.";
        blocks.extend([Block::Table(table), Block::Text(note.into())]);
    }
    blocks
}

fn method(profile: &Profile) -> String {
    let calls = profile.whole.whole().and_then(|whole| whole.calls);
    let is_estimated =
        (profile.parts().filter_map(Finding::kernel)).any(|kernel| kernel.is_estimated);
    let parts = [
        profile.whole.method.clone(),
        said(
            "the call was run ",
            calls.map(|count| counted(count, "time")),
            "",
        ),
        shown(is_estimated.then_some("~ is estimated from operators' shapes and types")),
    ];
    separated(parts, "; ")
}

fn time_chart(rows: &[Row], by: By) -> Option<Block> {
    rows.first().filter(|row| row.time_s.0 > 0.0)?;
    let bar = |row: &Row, style| {
        let (total, kept) = (row.time_s.0, (row.time_s - row.saving_s).0.max(0.0));
        let marks = vec![
            Mark::Bar([0.0, kept], style, 1.0),
            Mark::Bar([kept, total], style, Mark::LIGHT),
        ];
        chart::Row::new(row.title(), time(total), marks)
    };
    let (longest, rest) = abridged(rows);
    let bars = longest.iter().map(|row| bar(row, Style(0)));
    // A long bar for the rest would shrink those that matter.
    let rest = rest.map(|rest| {
        let mut row = bar(&rest, Style::GREY);
        row.marks.retain(|_| rest.time_s <= longest[0].time_s);
        row
    });
    let bars = bars.chain(rest).collect();
    let mut chart = Rows::new(Axis::linear("Time", Unit::Si("s")).including([0.0]), bars);
    chart.legend = vec![Entry::Bar("could be saved".into(), Style(0), Mark::LIGHT)];
    let caption = format!(
        "All launches of each {}, and what they would gain on their roofs, or without their first causes.",
        noun(by)
    );
    Some(Block::figure("time", "Where the time goes", caption, chart))
}

/// The longest kernels that have a place on it. Their areas are as their times.
fn roofline(listed: &[Listed], places: &Places) -> Option<Block> {
    let machine = (listed.iter()).find_map(|listed| listed.kernel.finding.machine.as_ref());
    let ceilings = machine.map(Ceilings::of).unwrap_or_default();
    let matters =
        |listed: &&Listed| listed.kernel.number <= MOST_LABELS || listed.row.share >= NOTICEABLE;
    let placed = listed
        .iter()
        .filter(matters)
        .filter_map(|listed| Some((listed, listed.kernel.point()?)));
    let placed = Vec::from_iter(placed.take(MOST_POINTS));
    if placed.is_empty() && ceilings.is_empty() {
        return None;
    }
    let longest = placed
        .first()
        .map(|(listed, _)| listed.row.time_s)
        .unwrap_or_default();
    let share: f64 = placed.iter().map(|(listed, _)| listed.row.share).sum();
    let caption = format!(
        "{} of {}, with {} of the time. The others are short, or have no known FLOPs or bytes. A point's \
         area is its time, and its number is that in the table of kernels. The mouse shows more. \
         Slopes are measured copy rates, and a kernel's own roof need not lie on one.",
        placed.len(),
        counted(listed.len(), "kernel"),
        percent(share + 0.0),
    );
    let kernels = placed
        .iter()
        .filter_map(|(listed, _)| listed.kernel.finding.kernel());
    let operations = kernels.flat_map(|kernel| kernel.operations.iter().flatten());
    let operations = operations.filter_map(|(name, flops)| (flops.0 > 0.0).then_some(name));
    let ceilings = ceilings.of_use_to(&Vec::from_iter(operations));
    let points = Vec::from_iter(placed.into_iter().enumerate().map(|(at, (listed, point))| {
        let Listed { kernel, row } = listed;
        let is_labelled = at < MOST_LABELS;
        let radius = (RADII[0] * (row.time_s / longest).sqrt()).max(RADII[1]);
        let tip = [point.tip, details(row), main_origin(row, places)];
        Point {
            tip: format!("{}. {}", kernel.number, separated(tip, "\n")),
            label: is_labelled.then(|| format!("{}. {}", kernel.number, short_name(row))),
            roof: point.roof.filter(|_| is_labelled),
            radius: Some(radius.min(RADII[0])),
            ..point
        }
    }));
    let rates = points
        .iter()
        .map(|point| point.y.max(point.roof.unwrap_or(0.0)));
    let has_tensors = (listed
        .iter()
        .filter_map(|listed| listed.kernel.finding.kernel()))
    .any(|kernel| kernel.tensor_flops.is_some_and(|flops| flops.0 > 0.0));
    let fastest = if has_tensors {
        f64::INFINITY
    } else {
        rates.fold(0.0, f64::max)
    };
    let ceilings = ceilings.up_to(fastest);
    let has_roofs = points.iter().any(|point| point.roof.is_some());
    let series = Series {
        style: Style(1),
        points,
        ..Series::default()
    };
    let mut plot = roofline::plot(&ceilings, vec![series]);
    plot.legend
        .extend(has_roofs.then(|| Entry::Roof("its own roof".into())));
    plot.aspect = 0.62;
    Some(Block::figure("roofline", "Roofline", caption, plot))
}

/// It has the longest kernels, whether or not they have a place in the roofline.
fn shares<'a>(listed: &[Listed<'a>], places: &Places) -> Option<Block> {
    let named = |Listed { kernel, row }: &Listed<'a>| {
        let has_operator = (row.portions.iter())
            .any(|portion| portion.origin.and_then(Origin::operator).is_some());
        let label = if has_operator {
            main_origin(row, places)
        } else {
            kernel.label.clone()
        };
        Kernel { label, ..*kernel }
    };
    kernel::shares(&Vec::from_iter(listed.iter().take(MOST_LABELS).map(named)))
}

/// The operator of most of a kernel's time, or else its name.
fn short_name(row: &Row) -> String {
    const LONGEST: usize = 22;
    let name = shown(row.portions.first().map(|portion| portion.operator()));
    let name = name.trim_start_matches("aten::").trim_start_matches('_');
    let ending = (name.chars().count() > LONGEST).then_some('…');
    name.chars().take(LONGEST).chain(ending).collect()
}

fn table(rows: &[Row], by: By, places: &Places) -> Block {
    let cells = |(number, row): (usize, &Row)| {
        let each = row
            .only_part()
            .filter(|_| by == By::Kernel)
            .map(|part| part.time_s);
        vec![
            name(number, row, by, places),
            Cell::figure("share", percent(row.share), Some(row.share)),
            Cell::figure("time", row.time_s.to_string(), Some(row.time_s.0)),
            Cell::figure("of roof", of_roof(row), row.fraction_of_roof),
            Cell::words("limiter", limiter(row)),
            Cell::figure("launches", rounded(row.launches), Some(row.launches)),
            Cell::figure("each", shown(each), each.map(|each| each.0)),
            Cell::figure("to save", saving(row), Some(row.saving_s.0)),
        ]
    };
    Block::Sortable(Sortable {
        rows: (1..).zip(rows).map(cells).collect(),
        order: "time",
    })
}

/// The mouse shows a kernel's full name, or the kernels of another row.
fn name(number: usize, row: &Row, by: By, places: &Places) -> Cell {
    const MOST_KERNELS: usize = 8;
    let mut cell = Cell::words(noun(by), row.name.clone());
    if by == By::Kernel {
        let kernel = row.only_part().and_then(Finding::kernel);
        cell.detail = format!("{number}. {}", main_origin(row, places));
        cell.tip = kernel.map(|kernel| kernel.symbol.clone());
    } else {
        let kernels = distinct(row.portions.iter().map(|portion| &portion.part.name));
        cell.detail = dotted([shown(row.place.as_ref()), shown(row.code)]);
        cell.tip = Some(separated(kernels.into_iter().take(MOST_KERNELS), "\n"));
    }
    cell
}

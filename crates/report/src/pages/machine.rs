//! The page of `kernroof probe`.

use kernroof_machine::{Details, Latency, Machine};

use crate::chart::{Axis, Entry, Mark, Point, Row, Rows, Style, Unit};
use crate::figures::curves;
use crate::figures::roofline::{self, Ceilings};
use crate::lists::grouped;
use crate::page::{Block, Page, Section};
use crate::text::machine::{MIXES, level_name, levels, rates, units, warnings};
use crate::words::{
    bandwidth, counted, flop_rate, known, listed, positive, said, separated, shown, size, time,
};

pub(super) fn page(machines: &[Machine]) -> Page {
    let sections = Section::each(machines, "devices", 3, section);
    Page::headed(
        "Measured ceilings".into(),
        listed(machines.iter().map(name)),
        sections,
    )
}

fn name(machine: &Machine) -> String {
    separated([&machine.device, &units(machine)], ", ")
}

fn section(machine: &Machine) -> Section {
    let details = machine.details.as_ref();
    let link = details.and_then(|details| details.gpu.as_ref()?.host_link);
    let mut blocks = vec![Block::Facts(vec![
        ("memory, in a copy", known(machine.memory.copy.0, bandwidth)),
        ("float32", known(machine.peaks.float32.0, flop_rate)),
        ("float64", known(machine.peaks.float64.0, flop_rate)),
        ("empty kernel", known(machine.overhead.0, time)),
        ("from the host", shown(link.map(|link| link.to_device))),
    ])];
    blocks.extend(warnings(machine).into_iter().map(Block::Warning));
    let caption =
        "Slopes are copy rates, unless they say read. Each is the best that any sample reached.";
    let plot = roofline::plot(&Ceilings::of(machine), Vec::new());
    blocks.push(Block::figure("roofline", "Roofline", caption, plot));
    blocks.extend([bandwidths(machine), table(machine)]);
    blocks.extend(details.and_then(latencies));
    blocks.extend(details.and_then(scaling));
    Section::new(name(machine), name(machine), blocks)
}

fn bandwidths(machine: &Machine) -> Block {
    let mut rows = Vec::new();
    for (cache, bandwidths) in levels(machine) {
        let level = level_name(cache.map(|cache| cache.level));
        for (style, (mix, rate)) in MIXES.iter().zip(rates(bandwidths)).enumerate() {
            let bar = |rate| {
                Row::bar(
                    format!("{level} {mix}"),
                    bandwidth(rate),
                    rate,
                    Style(style),
                )
            };
            rows.extend(positive(rate.0).map(bar));
        }
    }
    let chart = Rows::new(Axis::linear("Bandwidth", Unit::Si("B/s")), rows);
    let caption = "Bytes read plus bytes written.";
    Block::figure("bandwidth", "Bandwidth of each level", caption, chart)
}

fn table(machine: &Machine) -> Block {
    let rows = levels(machine).map(|(cache, bandwidths)| {
        let mut row = vec![
            level_name(cache.map(|cache| cache.level)),
            shown(cache.map(|cache| known(cache.capacity.0, size))),
            known(bandwidths.working_set.0, size),
        ];
        row.extend(rates(bandwidths).map(|rate| known(rate.0, bandwidth)));
        row
    });
    let headings = [
        "Level",
        "Size",
        "Measured on",
        "Read",
        "Write",
        "Copy",
        "Update",
    ];
    Block::table(&headings, rows)
}

fn latencies(details: &Details) -> Option<Block> {
    details.latencies.first()?;
    let row = |&Latency { level, time }: &Latency| {
        let cycles = said(
            ", ",
            details.clock.map(|clock| (clock.0 * time.0).round()),
            " cy",
        );
        let marks = vec![Mark::Dot(time.0, Style(0), false)];
        Row::new(level_name(level), format!("{time}{cycles}"), marks)
    };
    let axis = Axis::log("Time of one load", Unit::Si("s"));
    let chart = Rows::new(axis, details.latencies.iter().map(row).collect());
    let caption = "Each load depends on the one before.";
    Some(Block::figure("latency", "Latency", caption, chart))
}

fn scaling(details: &Details) -> Option<Block> {
    let teams = Some(&details.cpu.as_ref()?.scaling).filter(|teams| teams.len() > 1)?;
    let mut points = Vec::new();
    for team in teams {
        let caches = (team.caches.iter()).map(|cache| (Some(cache.level), cache.rates));
        for (level, rates) in caches.chain([(None, team.memory)]) {
            let (name, rate) = (level_name(level), rates.ordinary.copy);
            let tip = format!("{name} on {}: {rate}", counted(team.threads, "thread"));
            points.push((name, Point::new(team.threads as f64, rate.0, tip)));
        }
    }
    let by_level = grouped(points, |(name, _)| name.clone()).into_iter();
    let by_level =
        by_level.map(|(name, all)| (name, all.into_iter().map(|(_, point)| point).collect()));
    let (x, y) = (
        Axis::linear("Threads", Unit::Count),
        ("Copy rate", Unit::Si("B/s")),
    );
    let mut plot = curves(&x, y, by_level.collect()).into_iter().next()?;
    plot.legend
        .push(Entry::Words("With ordinary stores".into()));
    let caption = "Each thread is pinned to a CPU of its own.";
    Some(Block::figure(
        "scaling",
        "Bandwidth by threads",
        caption,
        plot,
    ))
}

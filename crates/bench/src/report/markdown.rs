//! NVBench's Markdown: the GPUs, the log in a fence, and a table for each benchmark and GPU.

use kernroof_host::Kind;
use kernroof_units::text::{counted, printable};

use super::table::Table;
use crate::State;
use crate::gpu::Gpu;
use crate::summary::{Hint, Summary};
use crate::worklist::Worklist;

pub(super) const KIND: Kind = Kind {
    name: "the Markdown of a suite",
    recognises: |file| {
        let is_start = |start| file.head().starts_with(start);
        ["# Devices\n\n## [", "# Log\n\n```\n"]
            .into_iter()
            .any(is_start)
            && file.whole().contains("```\n\n# Benchmark Results\n")
    },
};

/// All that comes before the lines of the log.
pub(super) fn opening(worklist: &Worklist) -> String {
    devices(worklist) + "# Log\n\n```\n"
}

/// All that comes after them.
pub(super) fn closing(worklist: &Worklist) -> String {
    let mut text = "```\n\n# Benchmark Results\n".to_owned();
    for group in &worklist.groups {
        text += &format!("\n## {}\n", escaped(&group.benchmark.name));
        for states in group.states.chunk_by(|a, b| a.device() == b.device()) {
            if let Some(gpu) = &states[0].gpu {
                text += &format!("\n### [{}] {}\n", gpu.id, escaped(&gpu.name));
            }
            text += &format!("\n{}", results(states));
        }
    }
    text
}

/// The answer to `--list`.
pub(super) fn list(worklist: &Worklist) -> String {
    let mut text = devices(worklist) + "# Benchmarks\n";
    for group in &worklist.groups {
        let (benchmark, index) = (&group.benchmark, group.registered);
        let (name, count) = (escaped(&benchmark.name), benchmark.combinations());
        let count = counted(count, "configuration");
        text += &format!("\n## [{index}] {name} ({count})\n");
        if !benchmark.axes.is_empty() {
            text += "\n";
        }
        for axis in &benchmark.axes {
            let flag = if axis.is_power_of_two { " [pow2]" } else { "" };
            let values = Vec::from_iter(axis.coordinates().iter().map(|it| escaped(&it.input)));
            let (name, values) = (escaped(&axis.name), values.join(", "));
            text += &format!("* {name} : {}{flag} = {values}\n", axis.kind);
        }
    }
    text
}

fn devices(worklist: &Worklist) -> String {
    let sections = String::from_iter(worklist.gpus.values().map(|gpu| device(gpu)));
    match sections.is_empty() {
        true => sections,
        false => format!("# Devices\n\n{sections}"),
    }
}

fn device(gpu: &Gpu) -> String {
    let megahertz = |rate: u64| rate / 1_000_000;
    [
        format!("## [{}] `{}`", gpu.id, gpu.name),
        format!(
            "* SM Version: {} (PTX Version: {})",
            gpu.sm_version, gpu.ptx_version
        ),
        format!("* Number of SMs: {}", gpu.number_of_sms),
        format!(
            "* SM Default Clock Rate: {} MHz",
            megahertz(gpu.sm_default_clock_rate)
        ),
        format!(
            "* Global Memory: {} MiB Total",
            gpu.global_memory_size >> 20
        ),
        format!(
            "* Global Memory Bus Peak: {} GB/sec ({}-bit DDR @{}MHz)",
            gpu.global_memory_bus_bandwidth / 1_000_000_000,
            gpu.global_memory_bus_width,
            megahertz(gpu.global_memory_bus_peak_clock_rate)
        ),
        format!(
            "* Max Shared Memory: {} KiB/SM, {} KiB/Block",
            gpu.shared_memory_per_sm >> 10,
            gpu.shared_memory_per_block >> 10
        ),
        format!("* L2 Cache Size: {} KiB", gpu.l2_cache_size >> 10),
        format!("* Maximum Active Blocks: {}/SM", gpu.max_blocks_per_sm),
        format!(
            "* Maximum Active Threads: {}/SM, {}/Block",
            gpu.max_threads_per_sm, gpu.max_threads_per_block
        ),
        format!(
            "* Available Registers: {}/SM, {}/Block",
            gpu.registers_per_sm, gpu.registers_per_block
        ),
        format!(
            "* ECC Enabled: {}\n\n",
            if gpu.ecc_state { "Yes" } else { "No" }
        ),
    ]
    .join("\n")
}

fn results(states: &[State]) -> String {
    let (mut table, mut timers) = (Table::default(), Vec::new());
    for state in states.iter().filter(|it| it.skip_reason().is_none()) {
        table.start_row();
        for it in &state.coordinates {
            let cell = it.description().unwrap_or_else(|| escaped(&it.input));
            table.set(&format!("axis {}", it.axis), &escaped(&it.axis), cell);
        }
        for summary in state.summaries.iter().filter(|it| !it.is_hidden) {
            table.set(&summary.tag, &escaped(&summary.name), cell(summary));
        }
        let mean = (state.summaries.iter()).find(|it| it.tag == "nv/cold/time/gpu/mean");
        let source = mean.and_then(|mean| mean.description.as_deref());
        timers.extend(source.filter(|source| !timers.contains(source)));
    }
    if table.headings.is_empty() {
        return "No state was measured: see the log.\n".into();
    }
    let notes = timers
        .iter()
        .map(|source| format!("\nGPU Time: {source}.\n"));
    laid_out(&table) + &String::from_iter(notes)
}

fn laid_out(table: &Table) -> String {
    let mut widths = Vec::from_iter(table.headings.iter().map(|it| it.chars().count()));
    for row in table.rows() {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }
    // `left` says how much of a cell's padding comes before it.
    let line = |cells: Vec<&str>, left: fn(usize) -> usize| {
        let padded = cells.iter().zip(&widths).map(|(cell, width)| {
            let padding = width - cell.chars().count();
            let [before, after] = [left(padding), padding - left(padding)].map(|n| " ".repeat(n));
            format!("| {before}{cell}{after} ")
        });
        String::from_iter(padded) + "|\n"
    };
    let headings = table.headings.iter().map(String::as_str).collect();
    let rule = widths.iter().map(|it| format!("|{}", "-".repeat(it + 2)));
    let rows = table.rows().map(|row| line(row, |padding| padding));
    line(headings, |padding| padding / 2)
        + &String::from_iter(rule)
        + "|\n"
        + &String::from_iter(rows)
}

fn cell(summary: &Summary) -> String {
    let (Some(hint), Some(value)) = (summary.hint, summary.value.number()) else {
        return escaped(&summary.value.short());
    };
    let scaled = |mut value: f64, base: f64, units: &[&str]| {
        let mut unit = 0;
        while value >= base && unit + 1 < units.len() {
            (value, unit) = (value / base, unit + 1);
        }
        format!("{value:.3}{}", units[unit])
    };
    match hint {
        _ if !value.is_finite() => summary.value.to_string(),
        Hint::Duration => scaled(1e9 * value, 1e3, &[" ns", " us", " ms", " s"]),
        Hint::ItemRate => scaled(value, 1e3, &["", "K", "M", "G", "T", "P"]),
        Hint::Frequency => scaled(value, 1e3, &[" Hz", " KHz", " MHz", " GHz"]),
        Hint::Bytes => scaled(value, 1024.0, &[" B", " KiB", " MiB", " GiB"]),
        Hint::ByteRate => scaled(
            value,
            1e3,
            &[" B/s", " KB/s", " MB/s", " GB/s", " TB/s", " PB/s"],
        ),
        Hint::SampleSize => format!("{value}x"),
        Hint::Percentage => format!("{:.2}%", 100.0 * value),
    }
}

/// Keeps a user's text from being read as markup.
fn escaped(text: &str) -> String {
    let characters = Vec::from_iter(printable(text).chars());
    let is_letter = |at: usize| characters.get(at).is_some_and(|it| it.is_alphanumeric());
    let mut escaped = String::new();
    for (at, &character) in characters.iter().enumerate() {
        // An underscore within a word is plain text already, and names are full of them.
        let is_markup = match character {
            '_' => !(is_letter(at.wrapping_sub(1)) && is_letter(at + 1)),
            _ => "\\`*[]<>|&~$#".contains(character),
        };
        escaped.extend(is_markup.then_some('\\').into_iter().chain([character]));
    }
    escaped
}

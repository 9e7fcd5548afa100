//! NVBench's Markdown: the GPUs, the log in a fence, and a table for each benchmark and GPU.

use kernroof_results::suite::{Benchmark, Coordinate, Gpu, Hint, State, Suite, Summary, Value};
use kernroof_units::text::{counted, printable};

use crate::lists::distinct;
use crate::table::{Keyed, Table};

/// All that comes before the lines of the log.
pub fn opening(gpus: &[Gpu]) -> String {
    devices(gpus) + "# Log\n\n```\n"
}

/// All that comes after them.
pub fn closing(suite: &Suite) -> String {
    let mut text = "```\n\n# Benchmark Results\n".to_owned();
    for benchmark in &suite.benchmarks {
        text += &format!("\n## {}\n", escaped(&benchmark.name));
        let states = Vec::from_iter(benchmark.located_states());
        for states in states.chunk_by(|(a, _), (b, _)| a.device == b.device) {
            if let Some(gpu) = suite.gpu(states[0].0) {
                text += &format!("\n### [{}] {}\n", gpu.id, escaped(&gpu.name));
            }
            text += &format!("\n{}", results(states));
        }
    }
    text
}

/// The answer to `--list`. `numbers` are those by which the benchmarks are chosen.
pub fn list(suite: &Suite, numbers: &[usize]) -> String {
    let mut text = devices(&suite.devices) + "# Benchmarks\n";
    for (Benchmark { name, axes, .. }, number) in suite.benchmarks.iter().zip(numbers) {
        let lengths = axes.iter().map(|axis| axis.values.len());
        let count = counted(lengths.fold(1, usize::saturating_mul), "configuration");
        text += &format!("\n## [{number}] {} ({count})\n", escaped(name));
        text.extend(axes.first().map(|_| "\n"));
        for axis in axes {
            let flag = if axis.is_power_of_two() {
                " [pow2]"
            } else {
                ""
            };
            let values =
                Vec::from_iter(axis.values.iter().map(|value| escaped(&value.input_string)));
            let (name, values) = (escaped(&axis.name), values.join(", "));
            text += &format!("* {name} : {}{flag} = {values}\n", axis.r#type);
        }
    }
    text
}

fn devices(gpus: &[Gpu]) -> String {
    let heading = gpus.first().map(|_| "# Devices\n\n".to_owned());
    heading.into_iter().chain(gpus.iter().map(device)).collect()
}

fn device(gpu: &Gpu) -> String {
    let Gpu {
        id,
        name,
        sm_version,
        ptx_version,
        number_of_sms,
        max_blocks_per_sm,
        ..
    } = gpu;
    let (threads, threads_of_block) = (gpu.max_threads_per_sm, gpu.max_threads_per_block);
    let (registers, registers_of_block) = (gpu.registers_per_sm, gpu.registers_per_block);
    let [clock, bus_clock] = [
        gpu.sm_default_clock_rate,
        gpu.global_memory_bus_peak_clock_rate,
    ]
    .map(|rate| rate / 1_000_000);
    let [shared, shared_of_block, l2] = [
        gpu.shared_memory_per_sm,
        gpu.shared_memory_per_block,
        gpu.l2_cache_size,
    ]
    .map(|bytes| bytes >> 10);
    let (memory, width) = (gpu.global_memory_size >> 20, gpu.global_memory_bus_width);
    let bandwidth = gpu.global_memory_bus_bandwidth / 1_000_000_000;
    let ecc = if gpu.ecc_state { "Yes" } else { "No" };
    format!(
        "## [{id}] `{name}`\n\
         * SM Version: {sm_version} (PTX Version: {ptx_version})\n\
         * Number of SMs: {number_of_sms}\n\
         * SM Default Clock Rate: {clock} MHz\n\
         * Global Memory: {memory} MiB Total\n\
         * Global Memory Bus Peak: {bandwidth} GB/sec ({width}-bit DDR @{bus_clock}MHz)\n\
         * Max Shared Memory: {shared} KiB/SM, {shared_of_block} KiB/Block\n\
         * L2 Cache Size: {l2} KiB\n\
         * Maximum Active Blocks: {max_blocks_per_sm}/SM\n\
         * Maximum Active Threads: {threads}/SM, {threads_of_block}/Block\n\
         * Available Registers: {registers}/SM, {registers_of_block}/Block\n\
         * ECC Enabled: {ecc}\n\n"
    )
}

fn results(states: &[(&State, Vec<Coordinate>)]) -> String {
    let measured = || states.iter().filter(|(state, _)| !state.is_skipped);
    let on_axis = |Coordinate {
                       axis,
                       is_power_of_two,
                       value,
                       input,
                   }: &Coordinate| {
        let text = if *is_power_of_two {
            format!("2^{input} = {value}")
        } else {
            escaped(input)
        };
        Keyed::new(&format!("axis {axis}"), &escaped(axis), text)
    };
    let table = Table::of_keyed(measured().map(|(state, coordinates)| {
        let figures = (state.shown()).map(|(summary, heading, value)| {
            Keyed::new(&summary.tag, &escaped(heading), cell(summary, value))
        });
        coordinates.iter().map(on_axis).chain(figures).collect()
    }));
    if table.headings.is_empty() {
        return "No state was measured: see the log.\n".into();
    }
    let timers = measured().filter_map(|(state, _)| {
        state
            .time_summary("mean")
            .filter(|_| !state.is_cpu_only())?
            .description
            .as_ref()
    });
    let notes = (distinct(timers).into_iter()).map(|timer| format!("\nGPU Time: {timer}.\n"));
    table.markdown() + &String::from_iter(notes)
}

fn cell(summary: &Summary, given: &Value) -> String {
    let (Some(hint), Some(value)) = (&summary.hint, given.number()) else {
        return escaped(&given.short());
    };
    let scaled = |mut value: f64, base: f64, units: &[&str]| {
        let mut unit = 0;
        while value >= base && unit + 1 < units.len() {
            (value, unit) = (value / base, unit + 1);
        }
        format!("{value:.3}{}", units[unit])
    };
    match hint {
        _ if !value.is_finite() => given.to_string(),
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
        Hint::Other(_) => given.short(),
    }
}

/// Keeps a user's text from being read as markup.
fn escaped(text: &str) -> String {
    let characters = Vec::from_iter(printable(text).chars());
    let is_letter = |at: usize| {
        characters
            .get(at)
            .is_some_and(|letter| letter.is_alphanumeric())
    };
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

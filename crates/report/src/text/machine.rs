//! A device's description. Every figure is measured unless it says nominal.

use kernroof_machine::{
    Bandwidths, Cache, CpuDetails, Details, Doubt, GpuDetails, LoopRates, Machine, Processor,
};
use kernroof_units::{BytesPerSecond, FlopsPerSecond};

use super::paragraphs::paragraphs;
use crate::table::{Align, Table};
use crate::words::{counted, dotted, said, separated, shown};

/// The names of the [`rates`].
pub(crate) const MIXES: [&str; 4] = ["read", "write", "copy", "update"];

/// The description as text, without its [`warnings`].
pub fn machine(machine: &Machine) -> String {
    let none = Details::default();
    let details = machine.details.as_ref().unwrap_or(&none);
    paragraphs([
        vec![heading(machine, details)],
        table(machine, details),
        facts(machine, details.gpu.as_ref()),
        details.cpu.as_ref().map(scaling).unwrap_or_default(),
    ])
}

/// What is missing from the description, and what may be off.
pub fn warnings(machine: &Machine) -> Vec<String> {
    let doubt = machine.doubt.map(|doubt| match doubt {
        Doubt::Busy => "other work shared the cores, so the ceilings may be too low: probe again when they are idle",
        Doubt::LittleMemory => "little memory was free, so its rates may be too high: free some and probe again",
        Doubt::NominalMemory => "too little memory was free, so its rates are the nominal one: free some and probe again",
    });
    let mut all = Vec::from_iter(doubt.map(String::from));
    if let Some(Details { gaps, noisy, .. }) = &machine.details {
        all.extend(
            (gaps.iter()).map(|gap| format!("{} was not measured: {}", gap.part, gap.reason)),
        );
        let noisy =
            (noisy.iter()).map(|noise| format!("{} by {:.0}%", noise.part, 100.0 * noise.spread));
        let noisy = separated(noisy, ", ");
        if !noisy.is_empty() {
            all.push(format!("repeats were noisy ({noisy}), and the best is shown: probe again when the device is idle"));
        }
    }
    all
}

/// Its threads or multiprocessors, if they are known.
pub(crate) fn units(machine: &Machine) -> String {
    match machine.processor {
        Processor::Cpu { threads: 0 }
        | Processor::Gpu {
            multiprocessors: 0, ..
        } => String::new(),
        Processor::Cpu { threads } => counted(threads, "thread"),
        Processor::Gpu {
            multiprocessors, ..
        } => counted(multiprocessors, "multiprocessor"),
    }
}

/// The caches, and then memory.
pub(crate) fn levels(machine: &Machine) -> impl Iterator<Item = (Option<&Cache>, &Bandwidths)> {
    let caches = machine.caches.iter().map(Some);
    caches.chain([None]).zip(machine.levels())
}

pub(crate) fn level_name(cache: Option<u8>) -> String {
    cache.map_or("memory".into(), |level| format!("L{level}"))
}

pub(crate) fn rates(of: &Bandwidths) -> [BytesPerSecond; 4] {
    [of.read, of.write, of.copy, of.update]
}

fn heading(machine: &Machine, details: &Details) -> String {
    let nominal = details.gpu.as_ref().map(|gpu| gpu.nominal_clock);
    let layout = details.cpu.as_ref().map(|CpuDetails { layout, .. }| {
        let (cores, sockets) = (
            counted(layout.cores, "core"),
            counted(layout.sockets, "socket"),
        );
        let nodes = counted(layout.nodes.len().max(1), "NUMA node");
        format!("{cores} in {sockets}, {nodes}")
    });
    let clocks = [shown(details.clock), said("nominal clock ", nominal, "")];
    dotted([
        machine.device.clone(),
        units(machine),
        dotted(clocks),
        shown(layout),
    ])
}

fn table(machine: &Machine, details: &Details) -> Vec<String> {
    let row = |level, size: String, rates: &[BytesPerSecond]| {
        let latency = details
            .latencies
            .iter()
            .find(|latency| latency.level == level);
        let latency = latency.map(|latency| latency.time);
        let cycles = latency
            .zip(details.clock)
            .map(|(time, clock)| (time.0 * clock.0).round());
        let mut row = vec![level_name(level), size];
        row.extend((0..MIXES.len()).map(|mix| shown(rates.get(mix))));
        row.extend([shown(latency), shown(cycles)]);
        row
    };
    let (mut rows, gpu) = (Vec::new(), details.gpu.as_ref());
    if let Some(gpu) = gpu {
        rows.push(vec!["shared".into(), String::new(), shown(gpu.shared_read)]);
        rows.push(row(Some(1), String::new(), gpu.l1_read.as_slice()));
    }
    rows.extend(levels(machine).map(|(cache, bandwidths)| {
        let size = cache.map_or(gpu.map(|gpu| gpu.memory), |cache| Some(cache.capacity));
        row(
            cache.map(|cache| cache.level),
            shown(size),
            &rates(bandwidths),
        )
    }));
    let headings = [&["", "size"][..], &MIXES, &["latency", "cycles"]].concat();
    Table::new(&headings, rows).indented(|at| {
        if at == 0 {
            Align::Left(10)
        } else {
            Align::Right(9)
        }
    })
}

fn facts(machine: &Machine, gpu: Option<&GpuDetails>) -> Vec<String> {
    let share =
        |share: f64, nominal: String| format!(", {:.0}% of the nominal {nominal}", 100.0 * share);
    let peak = |rate: FlopsPerSecond, nominal: Option<FlopsPerSecond>| {
        rate.to_string() + &shown(nominal.map(|nominal| share(rate / nominal, nominal.to_string())))
    };
    let mut lines = Vec::new();
    let mut add = |name: &str, text: String| lines.push(format!("  {name:<12}{text}"));
    if let Processor::Gpu {
        nominal_bandwidth: Some(nominal),
        ..
    } = machine.processor
    {
        let copy = machine.memory.copy;
        add(
            "memory",
            format!(
                "{copy} in a copy{}",
                share(copy / nominal, nominal.to_string())
            ),
        );
    }
    let nominal = gpu.and_then(|gpu| gpu.nominal_peaks);
    add(
        "float32",
        peak(machine.peaks.float32, nominal.map(|peaks| peaks.float32)),
    );
    add(
        "float64",
        peak(machine.peaks.float64, nominal.map(|peaks| peaks.float64)),
    );
    for cores in gpu.iter().flat_map(|gpu| &gpu.tensor_cores) {
        let burst = said("; ", cores.burst, " in a burst");
        add(
            &format!("tensor {}", cores.format),
            peak(cores.rate, cores.nominal) + &burst,
        );
    }
    if let Some(link) = gpu.and_then(|gpu| gpu.host_link) {
        let (up, down, nominal) = (
            link.to_device,
            link.to_host,
            said(", nominal ", link.nominal, ""),
        );
        add(
            "host link",
            format!("{up} to the device, {down} to the host{nominal}"),
        );
    }
    if let Some(launch) = gpu.and_then(|gpu| gpu.launch) {
        let (each, waiting) = (launch.interval, launch.round_trip);
        add(
            "launch",
            format!("{each} each in a row, {waiting} with a wait"),
        );
    }
    add(
        "overhead",
        format!("{} for an empty kernel", machine.overhead),
    );
    lines
}

fn scaling(cpu: &CpuDetails) -> Vec<String> {
    let row = |name: String, threads: usize, rates: &LoopRates| {
        let rates = rates.all().map(|rate| format!("{:.1}", rate.0 / 1e9));
        Vec::from_iter([name, threads.to_string()].into_iter().chain(rates))
    };
    let mut rows = Vec::new();
    for team in &cpu.scaling {
        let caches = (team.caches.iter()).map(|cache| (Some(cache.level), &cache.rates));
        let levels = caches.chain([(None, &team.memory)]);
        rows.extend(levels.map(|(level, rates)| row(level_name(level), team.threads, rates)));
    }
    // The names of the levels sort from the core outward.
    rows.sort_by(|a, b| a[0].cmp(&b[0]));
    rows.extend(
        (cpu.nodes.iter())
            .map(|node| row(format!("node {}", node.node), node.threads, &node.memory)),
    );
    let headings = [
        &["GB/s", "threads"][..],
        &MIXES,
        &["triad", "write", "copy", "triad"],
    ]
    .concat();
    let align = |at| {
        if at == 0 {
            Align::Left(10)
        } else {
            Align::Right(7)
        }
    };
    let mut lines = vec![format!("{:>93}", "with streaming stores")];
    lines.extend(Table::new(&headings, rows).indented(align));
    lines
}

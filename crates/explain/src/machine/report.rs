//! A device's description as a person reads it. Every figure is measured unless it says nominal.

use kernroof_machine::{
    Bandwidths, CpuDetails, Details, Doubt, GpuDetails, LoopRates, Machine, Processor,
};
use kernroof_units::text::{counted, printable};
use kernroof_units::{BytesPerSecond, FlopsPerSecond};

/// The description as text, without its [`warnings`].
pub fn report(machine: &Machine) -> String {
    let none = Details::default();
    let details = machine.details.as_ref().unwrap_or(&none);
    let mut lines = vec![heading(machine, details), String::new()];
    lines.extend(levels(machine, details));
    lines.push(String::new());
    if let Processor::Gpu {
        nominal_bandwidth: Some(nominal),
        ..
    } = machine.processor
    {
        let share = share(machine.memory.copy / nominal, nominal);
        lines.push(fact(
            "memory",
            format!("{} in a copy{share}", machine.memory.copy),
        ));
    }
    let nominal = details.gpu.as_ref().and_then(|it| it.nominal_peaks);
    lines.push(peak(
        "float32",
        machine.peaks.float32,
        nominal.map(|it| it.float32),
    ));
    lines.push(peak(
        "float64",
        machine.peaks.float64,
        nominal.map(|it| it.float64),
    ));
    lines.extend(details.gpu.iter().flat_map(gpu_facts));
    lines.push(fact(
        "overhead",
        format!("{} for an empty kernel", machine.overhead),
    ));
    lines.extend(details.cpu.iter().flat_map(scaling));
    Vec::from_iter(lines.iter().map(|line| printable(line.trim_end()))).join("\n")
}

/// What is missing from the description, and what may be off.
pub fn warnings(machine: &Machine) -> Vec<String> {
    let doubt = machine.doubt.map(|doubt| match doubt {
        Doubt::Busy => "other work shared the cores, so the ceilings may be too low: probe again when they are idle",
        Doubt::LittleMemory => "little memory was free, so its rates may be too high: free some and probe again",
        Doubt::NominalMemory => "too little memory was free, so its rates are the nominal one: free some and probe again",
    });
    let mut all = Vec::from_iter(doubt.map(String::from));
    if let Some(details) = &machine.details {
        all.extend(
            (details.gaps.iter()).map(|it| format!("{} was not measured: {}", it.part, it.reason)),
        );
        let noisy = details
            .noisy
            .iter()
            .map(|it| format!("{} by {:.0}%", it.part, 100.0 * it.spread));
        let noisy = Vec::from_iter(noisy).join(", ");
        if !noisy.is_empty() {
            all.push(format!("repeats were noisy ({noisy}), and the best is shown: probe again when the device is idle"));
        }
    }
    all.iter().map(|it| printable(it)).collect()
}

fn heading(machine: &Machine, details: &Details) -> String {
    let mut parts = vec![machine.device.clone()];
    parts.push(match machine.processor {
        Processor::Cpu { threads } => counted(threads, "thread"),
        Processor::Gpu {
            multiprocessors, ..
        } => counted(multiprocessors as usize, "multiprocessor"),
    });
    parts.extend(details.clock.map(|clock| clock.to_string()));
    parts.extend((details.gpu.as_ref()).map(|it| format!("nominal clock {}", it.nominal_clock)));
    if let Some(CpuDetails { layout, .. }) = &details.cpu {
        let (cores, sockets) = (
            counted(layout.cores, "core"),
            counted(layout.sockets, "socket"),
        );
        let nodes = counted(layout.nodes.len().max(1), "NUMA node");
        parts.push(format!("{cores} in {sockets}, {nodes}"));
    }
    parts.join(" · ")
}

fn row(name: &str, width: usize, cells: impl IntoIterator<Item = impl ToString>) -> String {
    let cells = cells
        .into_iter()
        .map(|it| format!("{:>width$}", it.to_string()));
    format!("  {name:<10}{}", String::from_iter(cells))
}

fn fact(name: &str, text: String) -> String {
    format!("  {name:<12}{text}")
}

fn share(fraction: f64, nominal: impl std::fmt::Display) -> String {
    format!(", {:.0}% of the nominal {nominal}", 100.0 * fraction)
}

fn peak(name: &str, rate: FlopsPerSecond, nominal: Option<FlopsPerSecond>) -> String {
    let share = nominal.map(|nominal| share(rate / nominal, nominal));
    fact(name, format!("{rate}{}", share.unwrap_or_default()))
}

fn levels(machine: &Machine, details: &Details) -> Vec<String> {
    let line = |name: &str, level, size: Option<String>, rates: &[BytesPerSecond]| {
        let latency = details
            .latencies
            .iter()
            .find(|it| it.level == level && name != "shared");
        let cycles = latency
            .zip(details.clock)
            .map(|(it, clock)| format!("{:.0}", it.time.0 * clock.0));
        let rates = (0..4).map(|at| rates.get(at).map(ToString::to_string));
        let cells = [size]
            .into_iter()
            .chain(rates)
            .chain([latency.map(|it| it.time.to_string()), cycles]);
        row(name, 11, cells.map(Option::unwrap_or_default))
    };
    let four = |it: &Bandwidths| [it.read, it.write, it.copy, it.update];
    let mut lines = vec![row(
        "",
        11,
        [
            "size", "read", "write", "copy", "update", "latency", "cycles",
        ],
    )];
    if let Some(gpu) = &details.gpu {
        lines.push(line("shared", None, None, gpu.shared_read.as_slice()));
        lines.push(line("L1", Some(1), None, gpu.l1_read.as_slice()));
    }
    for cache in &machine.caches {
        let (name, size) = (format!("L{}", cache.level), cache.capacity.to_string());
        lines.push(line(
            &name,
            Some(cache.level),
            Some(size),
            &four(&cache.bandwidths),
        ));
    }
    let size = details.gpu.as_ref().map(|it| it.memory.to_string());
    lines.push(line("memory", None, size, &four(&machine.memory)));
    lines
}

fn gpu_facts(gpu: &GpuDetails) -> Vec<String> {
    let mut lines = Vec::from_iter(gpu.tensor_cores.iter().map(|it| {
        let burst = it.burst.map(|burst| format!("; {burst} in a burst"));
        peak(&format!("tensor {}", it.format), it.rate, it.nominal) + &burst.unwrap_or_default()
    }));
    lines.extend(gpu.host_link.map(|it| {
        let nominal = it
            .nominal
            .map(|nominal| format!(", nominal {nominal}"))
            .unwrap_or_default();
        fact(
            "host link",
            format!(
                "{} to the device, {} to the host{nominal}",
                it.to_device, it.to_host
            ),
        )
    }));
    lines.extend(gpu.launch.map(|it| {
        fact(
            "launch",
            format!(
                "{} each in a row, {} with a wait",
                it.interval, it.round_trip
            ),
        )
    }));
    lines
}

fn scaling(cpu: &CpuDetails) -> Vec<String> {
    let line = |name: &str, threads: usize, rates: &LoopRates| {
        let rates = rates.all().map(|it| format!("{:.1}", it.0 / 1e9));
        row(name, 9, [threads.to_string()].into_iter().chain(rates))
    };
    let columns = [
        "threads", "read", "write", "copy", "update", "triad", "write", "copy", "triad",
    ];
    let mut lines = vec![
        String::new(),
        format!("{:>93}", "with streaming stores"),
        row("GB/s", 9, columns),
    ];
    let mut rows = Vec::new();
    for team in &cpu.scaling {
        let caches = team.caches.iter();
        rows.extend(caches.map(|it| {
            (
                it.level,
                line(&format!("L{}", it.level), team.threads, &it.rates),
            )
        }));
        rows.push((u8::MAX, line("memory", team.threads, &team.memory)));
    }
    rows.sort_by_key(|it| it.0);
    lines.extend(rows.into_iter().map(|it| it.1));
    lines.extend(
        (cpu.nodes.iter()).map(|it| line(&format!("node {}", it.node), it.threads, &it.memory)),
    );
    lines
}

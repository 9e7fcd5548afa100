//! Reads kerncraft's machine files.

mod tree;

use kernroof_units::{BytesPerSecond, Cycles, Hertz};

use self::tree::{Entry, Node};
use super::{Benchmark, CacheLevel, Error, Fill, Hierarchy, Known, Link, Mca, Throughput};
use crate::in_core::assumed_costs;

const MOST_LEVELS: usize = 8;
const MOST_BENCHMARKS: usize = 64;
/// 16 GiB of 64-byte lines.
const MOST_LINES: usize = 1 << 28;

impl Hierarchy {
    /// From the text of a kerncraft machine file.
    pub fn from_kerncraft(text: &str) -> Result<Self, Error> {
        let tree = Node::parse(text.trim_start_matches('\u{feff}')).map_err(Error::NotYaml)?;
        let root = tree.root();
        let levels = levels(&root.get("memory hierarchy"))?;
        let line = line_size(&root.get("cacheline size"))?;
        let caches = (0..levels.len() - 1).map(|at| cache(&levels, at, line));
        let per_socket = count(&root.get("cores per socket"));
        let peak = |precision| {
            let total = root.get("FLOPs per cycle").get(precision).get("total");
            total.read("a positive number", |text| positive(quantity(text, "")?))
        };
        let rate = |unit, otherwise| {
            let entry = root.get("FLOPs per cycle").get("DP").get(unit);
            let rate = entry.read("a positive number", |text| positive(quantity(text, "")?));
            rate.unwrap_or(otherwise)
        };
        let name = root.get("model name").text().unwrap_or("unnamed CPU");
        let compiler = |(name, flags): (&str, Entry)| {
            let flags = flags.or("", Entry::text).ok()?;
            Some((name.to_owned(), flags.to_owned()))
        };
        let compilers = root.get("compiler").pairs();
        Ok(Self {
            name: name.replace("(R)", "").replace("(TM)", ""),
            line,
            caches: caches.collect::<Known<_>>()?,
            links: levels[1..].iter().map(|(_, level)| link(level)).collect(),
            registers_overlap: flag(&levels[0].1.get("transfers overlap")),
            benchmarks: (levels.iter().map(|(name, _)| benchmarks(&root, name))).collect(),
            clock: (root.get("clock")).read("a rate such as 2.7 GHz", |text| {
                positive(quantity(text, "Hz")?).map(Hertz)
            }),
            cores: count(&root.get("sockets")).and_then(|sockets| Ok(sockets * per_socket?)),
            cores_per_domain: count(&root.get("cores per NUMA domain")),
            float32_per_cycle: peak("SP"),
            float64_per_cycle: peak("DP"),
            compilers: compilers.into_iter().filter_map(compiler).collect(),
            mca: mca(&root),
            instructions: assumed_costs(rate("ADD", 4.0), rate("MUL", 4.0), rate("FMA", 0.0)),
            overlap: None,
            prefetched: None,
            leaps: None,
        })
    }
}

/// The caches and then memory, with their names.
fn levels<'a>(list: &Entry<'a>) -> Known<Vec<(&'a str, Entry<'a>)>> {
    let named = |entry: Entry<'a>| {
        let name = entry.get("level").text()?;
        let path = format!("memory hierarchy.{}", name.escape_debug());
        Ok((name, entry.named(path)))
    };
    let levels: Vec<_> = list.items()?.into_iter().map(named).collect::<Known<_>>()?;
    match &levels[..] {
        [_, .., last]
            if levels.len() <= MOST_LEVELS && last.1.get("cache per group").is_empty() =>
        {
            Ok(levels)
        }
        _ => Err(list.wrong("1 to 7 caches from L1 outward, and then MEM")),
    }
}

fn cache(levels: &[(&str, Entry)], at: usize, line: usize) -> Known<CacheLevel> {
    let (name, level) = &levels[at];
    let design = level.get("cache per group");
    let (sets, ways) = (count(&design.get("sets"))?, count(&design.get("ways"))?);
    if sets * ways > MOST_LINES {
        return Err(design.wrong("a cache of at most 2^28 lines"));
    }
    if design.get("cl_size").or(line, line_size)? != line {
        return Err((design.get("cl_size")).wrong("the `cacheline size`, as all levels share one"));
    }
    let before = at
        .checked_sub(1)
        .map(|nearer| levels[nearer].1.get("cache per group"));
    let fill = match before {
        Some(before) if !before.get("victims_to").is_empty() => {
            let is_next = |text: &str| text.eq_ignore_ascii_case(name).then_some(());
            (before.get("victims_to")).read("the name of the next level", is_next)?;
            let bypassed = before.get("load_from").is_empty();
            Fill::Victims { bypassed }
        }
        _ => Fill::OnLoad,
    };
    Ok(CacheLevel {
        name: name.escape_debug().to_string(),
        sets,
        ways,
        sharers: count(&level.get("cores per group"))?,
        fill,
        write_allocate: design.get("write_allocate").or(true, flag)?,
    })
}

/// The link from `level` toward the core.
fn link(level: &Entry) -> Known<Link> {
    let entry = level.get("upstream throughput");
    let expected = "[32 B/cy, half-duplex] or the like";
    let items = entry.items().map_err(|_| entry.wrong(expected))?;
    let [rate, duplex] = &items[..] else {
        return Err(entry.wrong(expected));
    };
    let throughput = |text: &str| {
        if text.to_lowercase().contains("memory bandwidth") {
            Some(Throughput::Saturated)
        } else {
            positive(quantity(text, "B/cy")?).map(Throughput::BytesPerCycle)
        }
    };
    let is_full = |text: &str| match &*text.to_lowercase() {
        "half-duplex" => Some(false),
        "full-duplex" => Some(true),
        _ => None,
    };
    let penalty = |kind| {
        let cycles = |text: &str| quantity(text, "cy").or(quantity(text, ""));
        let entry = level.get(&format!("penalty cycles per cacheline {kind}"));
        (entry.or(0.0, |entry| entry.read("a number of cycles", cycles))).map(Cycles)
    };
    Ok(Link {
        throughput: rate.read(
            "32 B/cy, say, or `full socket memory bandwidth`",
            throughput,
        )?,
        full_duplex: duplex.read("half-duplex or full-duplex", is_full)?,
        overlaps: flag(&level.get("transfers overlap")).ok(),
        load_penalty: penalty("load")?,
        store_penalty: penalty("store")?,
    })
}

/// The measurements with one thread on each core, in alphabetical order.
fn benchmarks(root: &Entry, level: &str) -> Known<Vec<Benchmark>> {
    let all = root.get("benchmarks");
    let table = all.get("measurements").get(level).get("1");
    let cores = table.get("cores").items()?;
    let cores: Vec<_> = cores.iter().map(count).collect::<Known<_>>()?;
    if cores.is_empty() || !cores.is_sorted_by(|a, b| a < b) {
        return Err(table.get("cores").wrong("rising numbers of cores"));
    }
    let benchmark = |(name, results): (&str, Entry)| {
        let kernel = all.get("kernels").get(name);
        let streams = |kind| {
            let entry = kernel.get(kind).get("streams");
            entry.read("a number", |text| quantity(text, ""))
        };
        let rate = |item: &Entry| {
            let read = |text: &str| positive(quantity(text, "B/s")?).map(BytesPerSecond);
            item.read("a rate such as 40.1 GB/s", read)
        };
        let rates: Vec<_> = results.items()?.iter().map(rate).collect::<Known<_>>()?;
        if rates.len() != cores.len() {
            return Err(results.wrong("one rate for each entry of `cores`"));
        }
        let (read, written) = (streams("read streams")?, streams("write streams")?);
        let updated = streams("read+write streams")?;
        if read + written == 0.0 || updated > read.min(written) {
            return Err(kernel.wrong("streams that are read or written, counting both in each"));
        }
        Ok(Benchmark {
            name: name.escape_debug().to_string(),
            read,
            written,
            updated,
            is_streaming: false,
            rates: cores.iter().copied().zip(rates).collect(),
        })
    };
    let mut results = table.get("results").pairs();
    if !(1..=MOST_BENCHMARKS).contains(&results.len()) {
        return Err(table
            .get("results")
            .wrong("the rates of 1 to 64 benchmarks"));
    }
    results.sort_by_key(|&(cores, _)| cores);
    results.into_iter().map(benchmark).collect()
}

fn mca(root: &Entry) -> Option<Mca> {
    let ports = |model| {
        let list = root.get(model).get("ports").get("LLVM-MCA").items();
        let name = |port: &Entry| port.text().ok().map(str::to_owned);
        list.iter().flatten().filter_map(name).collect()
    };
    Some(Mca {
        flags: root
            .get("in-core model")
            .get("LLVM-MCA")
            .text()
            .ok()?
            .into(),
        non_overlapping_ports: ports("non-overlapping model"),
    })
}

fn flag(entry: &Entry) -> Known<bool> {
    entry.read("true or false", |text| match &*text.to_lowercase() {
        "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    })
}

fn line_size(entry: &Entry) -> Known<usize> {
    entry.read("a power of two such as 64 B", |text| {
        let bytes = whole(quantity(text, "B").or(quantity(text, ""))?)?;
        (bytes.is_power_of_two() && (8..=4096).contains(&bytes)).then_some(bytes)
    })
}

fn count(entry: &Entry) -> Known<usize> {
    entry.read("a positive whole number", |text| whole(quantity(text, "")?))
}

fn whole(number: f64) -> Option<usize> {
    (number.fract() == 0.0 && (1.0..=MOST_LINES as f64).contains(&number))
        .then_some(number as usize)
}

fn positive(number: f64) -> Option<f64> {
    (number > 1e-6).then_some(number)
}

/// Reads `2.7 GHz`. The result is finite and not negative.
fn quantity(text: &str, unit: &str) -> Option<f64> {
    const PREFIXES: [(&str, f64); 5] = [("k", 1e3), ("m", 1e6), ("g", 1e9), ("t", 1e12), ("", 1.0)];
    let text = text.to_lowercase().replace('_', "");
    let rest = text.strip_suffix(&unit.to_lowercase())?;
    let scaled = |(prefix, factor): (&str, f64)| {
        Some(rest.strip_suffix(prefix)?.trim().parse::<f64>().ok()? * factor)
    };
    (PREFIXES.into_iter().find_map(scaled)).filter(|value| (0.0..1e20).contains(value))
}

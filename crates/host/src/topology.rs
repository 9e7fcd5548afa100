//! The CPUs that this process may use and their caches, as Linux describes them.
//!
//! Sandboxes hide parts of `/proc` and `/sys`. What cannot be read is left out, never guessed.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// No kernel supports more CPUs, and a longer list is not expanded.
pub(crate) const MOST_CPUS: usize = 1 << 16;
const CPUS: &str = "/sys/devices/system/cpu";

/// The processor, as far as this process may use it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topology {
    /// The product name.
    pub name: String,
    /// Vendor, family and model numbers, which tell apart what a hypervisor gives one name.
    pub model: String,
    /// The numbers of the CPUs in the affinity mask.
    pub cpus: Vec<usize>,
    /// Their data caches, innermost first.
    pub caches: Vec<CacheGeometry>,
}

/// One level of data cache.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CacheGeometry {
    /// 1 for L1.
    pub level: u8,
    /// The size in bytes of each separate cache of this level, largest first.
    pub instances: Vec<usize>,
}

impl CacheGeometry {
    /// The most bytes of this level that so many threads can use, wherever they run.
    pub fn capacity(&self, threads: usize) -> usize {
        self.instances.iter().take(threads).sum()
    }
}

/// One instance of a cache.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CacheDesign {
    /// 1 for L1.
    pub level: u8,
    /// Its size.
    pub size_bytes: usize,
    /// The size of a line.
    pub line_bytes: Option<usize>,
    /// Its associativity.
    pub ways: Option<usize>,
    /// How many CPUs share it, usable or not.
    pub shared_by: Option<usize>,
}

/// A data cache that a CPU uses.
#[derive(Clone, Debug)]
pub struct DataCache {
    /// How it is built.
    pub design: CacheDesign,
    /// The CPUs that share it, as Linux spells them. With the level, that tells it from all others.
    pub sharers: String,
}

impl DataCache {
    /// Those of one CPU, innermost first.
    pub fn of_cpu(cpu: usize) -> Vec<Self> {
        Self::read_all(Path::new(CPUS), cpu)
    }

    pub(crate) fn read_all(cpus: &Path, cpu: usize) -> Vec<Self> {
        let entries = fs::read_dir(cpus.join(format!("cpu{cpu}/cache")))
            .into_iter()
            .flatten()
            .flatten();
        let mut caches = Vec::from_iter(entries.filter_map(|entry| Self::read(&entry.path())));
        caches.sort_by_key(|cache| cache.design.level);
        caches
    }

    fn read(folder: &Path) -> Option<Self> {
        let text = |name| {
            Some(
                fs::read_to_string(folder.join(name))
                    .ok()?
                    .trim()
                    .to_owned(),
            )
        };
        let number = |name| text(name)?.parse().ok().filter(|&number| number > 0);
        if text("type")? == "Instruction" {
            return None;
        }
        let list = text("shared_cpu_list");
        let design = CacheDesign {
            level: text("level")?.parse().ok()?,
            size_bytes: parse_size(&text("size")?)?,
            line_bytes: number("coherency_line_size"),
            ways: number("ways_of_associativity"),
            shared_by: list.as_deref().and_then(parse_list).map(|cpus| cpus.len()),
        };
        let sharers = list.or_else(|| text("shared_cpu_map"))?;
        Some(Self { design, sharers })
    }
}

impl Topology {
    /// Reads the topology of this computer.
    pub fn detect() -> Self {
        Self::read(Path::new("/"))
    }

    /// The part of this computer that `cpus` make up.
    #[must_use]
    pub fn narrowed_to(&self, cpus: &[usize]) -> Self {
        Self {
            cpus: cpus.to_vec(),
            caches: read_caches(Path::new(CPUS), cpus),
            ..self.clone()
        }
    }

    fn read(root: &Path) -> Self {
        let text = |path| fs::read_to_string(root.join(path)).unwrap_or_default();
        let (cpuinfo, status) = (text("proc/cpuinfo"), text("proc/self/status"));
        let cpus = (field(&status, "Cpus_allowed_list").and_then(parse_list))
            .or_else(|| parse_list(&text("sys/devices/system/cpu/online")))
            .unwrap_or_else(|| vec![0]);
        let model = [
            "vendor_id",
            "cpu family",
            "model",
            "CPU implementer",
            "CPU part",
        ];
        let model: Vec<_> = model.iter().filter_map(|it| field(&cpuinfo, it)).collect();
        let name = ["model name", "cpu"]
            .iter()
            .find_map(|it| field(&cpuinfo, it));
        Self {
            name: name.map_or_else(|| format!("{} CPU", std::env::consts::ARCH), tidy),
            model: model.join(" "),
            caches: read_caches(&root.join("sys/devices/system/cpu"), &cpus),
            cpus,
        }
    }
}

/// The value in the first line of the form `name: value`.
fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
    Some(pairs.find(|pair| pair.0.trim() == name)?.1.trim())
}

fn tidy(name: &str) -> String {
    let name = name.replace("(R)", "").replace("(TM)", "");
    name.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Expands a list such as `0-3,8`.
pub(crate) fn parse_list(list: &str) -> Option<Vec<usize>> {
    let mut cpus = Vec::new();
    for part in list.trim().split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let last = last.parse().ok().filter(|&last| last < MOST_CPUS)?;
        cpus.extend(first.parse::<usize>().ok()?..=last);
    }
    Some(cpus)
}

fn parse_size(size: &str) -> Option<usize> {
    let (digits, shift) = match (size.strip_suffix('K'), size.strip_suffix('M')) {
        (Some(digits), _) => (digits, 10),
        (_, Some(digits)) => (digits, 20),
        _ => (size, 0),
    };
    let bytes = digits.parse::<usize>().ok()?.checked_mul(1 << shift)?;
    (bytes > 0).then_some(bytes)
}

fn read_caches(folder: &Path, cpus: &[usize]) -> Vec<CacheGeometry> {
    // An instance is known by the CPUs that share it.
    let mut levels: BTreeMap<u8, BTreeMap<String, usize>> = BTreeMap::new();
    for cpu in cpus {
        for DataCache { design, sharers } in DataCache::read_all(folder, *cpu) {
            levels
                .entry(design.level)
                .or_default()
                .insert(sharers, design.size_bytes);
        }
    }
    let geometry = |(level, instances): (u8, BTreeMap<_, _>)| {
        let mut instances: Vec<usize> = instances.into_values().collect();
        instances.sort_unstable_by(|a, b| b.cmp(a));
        CacheGeometry { level, instances }
    };
    levels.into_iter().map(geometry).collect()
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub fn write(root: &Path, path: &str, text: &str) {
        let path = root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }

    /// Eight CPUs: two to a core, and two cores to an L3.
    fn topology_with_affinity(list: &str) -> Topology {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        write(
            root,
            "proc/cpuinfo",
            "model\t: 7\nmodel name\t: Fast(R)  One",
        );
        write(
            root,
            "proc/self/status",
            &format!("Cpus_allowed_list:\t{list}"),
        );
        let caches = [
            (1, "Data", "48K", 2),
            (1, "Instruction", "64K", 2),
            (3, "Unified", "16M", 4),
        ];
        for cpu in 0..8 {
            for (index, (level, kind, size, sharers)) in caches.into_iter().enumerate() {
                let folder = root.join(format!(
                    "sys/devices/system/cpu/cpu{cpu}/cache/index{index}"
                ));
                let first = cpu / sharers * sharers;
                write(&folder, "level", &level.to_string());
                write(&folder, "type", kind);
                write(&folder, "size", size);
                let last = first + sharers - 1;
                write(&folder, "shared_cpu_list", &format!("{first}-{last}"));
            }
        }
        Topology::read(root)
    }

    #[test]
    fn a_shared_cache_counts_once() {
        let topology = topology_with_affinity("0-7");
        assert_eq!(topology.name, "Fast One");
        let capacities =
            |threads| Vec::from_iter(topology.caches.iter().map(|it| it.capacity(threads)));
        assert_eq!(capacities(1), [48 << 10, 16 << 20]);
        assert_eq!(capacities(8), [4 * (48 << 10), 32 << 20]);
    }

    #[test]
    fn caches_outside_the_affinity_mask_do_not_count() {
        let topology = topology_with_affinity("0-1,3");
        assert_eq!(topology.cpus, [0, 1, 3]);
        assert_eq!(topology.caches[0].instances, [48 << 10; 2]);
        assert_eq!(topology.caches[1].instances, [16 << 20]);
    }

    #[test]
    fn a_system_that_tells_nothing_has_no_caches() {
        let topology = Topology::read(tempfile::tempdir().unwrap().path());
        assert_eq!((topology.cpus, topology.caches), (vec![0], vec![]));
    }
}

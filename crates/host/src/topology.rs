//! The CPUs that this process may use and their caches, as Linux describes them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use crate::system::{System, field, parse_list, parse_size};

pub(crate) const CPUS: &str = "sys/devices/system/cpu";

/// The fields of `/proc/cpuinfo` that number the model, on x86 and Arm.
const MODEL: [&str; 5] = [
    "vendor_id",
    "cpu family",
    "model",
    "CPU implementer",
    "CPU part",
];
/// Those that name it, on POWER too.
const NAME: [&str; 2] = ["model name", "cpu"];
/// Those that say what it can do, on RISC-V too. The rest, such as the clock, may change at any time.
const FEATURES: [&str; 5] = ["flags", "CPU variant", "Features", "isa", "uarch"];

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
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DataCache {
    /// How it is built.
    pub design: CacheDesign,
    /// The CPUs that share it, as Linux spells them. With the design, that tells it from all others.
    pub sharers: String,
}

impl DataCache {
    /// Those of one CPU, innermost first.
    pub fn of_cpu(cpu: usize) -> Vec<Self> {
        Self::read_all(&System::this(), cpu)
    }

    pub(crate) fn read_all(system: &System, cpu: usize) -> Vec<Self> {
        let folder = format!("{CPUS}/cpu{cpu}/cache");
        let read = |index| Self::read(system, &format!("{folder}/{index}"));
        let mut caches = Vec::from_iter(system.names(&folder).filter_map(read));
        caches.sort_by_key(|cache| cache.design.level);
        caches
    }

    fn read(system: &System, folder: &str) -> Option<Self> {
        let text = |name| system.text(format!("{folder}/{name}"));
        let positive = |name| parse_size(&text(name)?).filter(|&number| number > 0);
        if text("type")? == "Instruction" {
            return None;
        }
        let list = text("shared_cpu_list");
        let design = CacheDesign {
            level: text("level")?.parse().ok()?,
            size_bytes: positive("size")?,
            line_bytes: positive("coherency_line_size"),
            ways: positive("ways_of_associativity"),
            shared_by: list.as_deref().and_then(parse_list).map(|cpus| cpus.len()),
        };
        let sharers = list.or_else(|| text("shared_cpu_map"))?;
        Some(Self { design, sharers })
    }
}

impl Topology {
    /// Reads the topology of this computer.
    pub fn detect() -> Self {
        Self::read(&System::this())
    }

    /// The part of this computer that `cpus` make up.
    #[must_use]
    pub fn narrowed_to(&self, cpus: &[usize]) -> Self {
        Self {
            cpus: cpus.to_vec(),
            caches: read_caches(&System::this(), cpus),
            ..self.clone()
        }
    }

    fn read(system: &System) -> Self {
        let cpus = (system.allowed("Cpus_allowed_list"))
            .or_else(|| system.list(format!("{CPUS}/online")))
            .unwrap_or_else(|| vec![0]);
        let processor = first_processor(system);
        let value = |name| field(&processor, name);
        let name = NAME.into_iter().find_map(value);
        Self {
            name: name.map_or_else(|| format!("{} CPU", std::env::consts::ARCH), tidy),
            model: Vec::from_iter(MODEL.into_iter().filter_map(value)).join(" "),
            caches: read_caches(system, &cpus),
            cpus,
        }
    }
}

/// What code compiled "for this machine" depends on, so that nodes can share a cache: the processor
/// and the C library. `None` if the processor cannot be told from others.
pub fn identity() -> Option<&'static str> {
    static IDENTITY: OnceLock<Option<String>> = OnceLock::new();
    let read = || {
        Some(format!(
            "{}\n{}",
            model_and_features(&System::this())?,
            c_library()
        ))
    };
    IDENTITY.get_or_init(read).as_deref()
}

fn model_and_features(system: &System) -> Option<String> {
    let processor = first_processor(system);
    let names = MODEL.into_iter().chain(NAME).chain(FEATURES);
    let values = Vec::from_iter(names.filter_map(|name| field(&processor, name)));
    (!values.is_empty()).then(|| values.join("\n"))
}

fn c_library() -> String {
    #[cfg(target_env = "gnu")]
    // SAFETY: glibc returns a static C string.
    let version = unsafe { std::ffi::CStr::from_ptr(nix::libc::gnu_get_libc_version()) };
    #[cfg(not(target_env = "gnu"))]
    let version = c"not glibc";
    version.to_string_lossy().into_owned()
}

/// Its part of `/proc/cpuinfo`. Linux takes its time over each further one.
fn first_processor(system: &System) -> String {
    let file = File::open(system.root.join("proc/cpuinfo")).map(BufReader::new);
    let lines = file
        .into_iter()
        .flat_map(BufRead::lines)
        .map_while(Result::ok);
    Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n")
}

fn tidy(name: &str) -> String {
    let name = name.replace("(R)", "").replace("(TM)", "");
    name.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn read_caches(system: &System, cpus: &[usize]) -> Vec<CacheGeometry> {
    // An instance is known by the CPUs that share it.
    let mut levels: BTreeMap<u8, BTreeMap<String, usize>> = BTreeMap::new();
    for cpu in cpus {
        for DataCache { design, sharers } in DataCache::read_all(system, *cpu) {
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
mod tests {
    use super::*;

    /// Eight CPUs: two to a core, and two cores to an L3.
    fn topology_with_affinity(list: &str) -> Topology {
        let root = tempfile::tempdir().unwrap();
        let system = System::at(root.path());
        system.write("proc/cpuinfo", "model\t: 7\nmodel name\t: Fast(R)  One");
        system.write("proc/self/status", &format!("Cpus_allowed_list:\t{list}"));
        let caches = [
            (1, "Data", "48K", 2),
            (1, "Instruction", "64K", 2),
            (3, "Unified", "16M", 4),
        ];
        for cpu in 0..8 {
            for (index, (level, kind, size, sharers)) in caches.into_iter().enumerate() {
                let write = |name: &str, text: &str| {
                    system.write(&format!("{CPUS}/cpu{cpu}/cache/index{index}/{name}"), text);
                };
                let first = cpu / sharers * sharers;
                write("level", &level.to_string());
                write("type", kind);
                write("size", size);
                let last = first + sharers - 1;
                write("shared_cpu_list", &format!("{first}-{last}"));
            }
        }
        Topology::read(&system)
    }

    #[test]
    fn features_tell_processors_apart_and_the_clock_does_not() {
        let root = tempfile::tempdir().unwrap();
        let system = System::at(root.path());
        let read = |fields: &str| {
            system.write(
                "proc/cpuinfo",
                &format!("processor: 0\n{fields}\n\nflags: x"),
            );
            model_and_features(&system)
        };
        let plain = read("cpu MHz\t: 1500\nflags\t: avx2");
        assert_eq!(plain, read("cpu MHz\t: 3700\nflags\t: avx2"));
        assert_ne!(plain, read("cpu MHz\t: 1500\nflags\t: avx2 avx512f"));
        assert_eq!(read("cpu MHz\t: 1500"), None);
    }

    #[test]
    fn a_shared_cache_counts_once() {
        let topology = topology_with_affinity("0-7");
        assert_eq!(topology.name, "Fast One");
        let capacities =
            |threads| Vec::from_iter(topology.caches.iter().map(|cache| cache.capacity(threads)));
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
        let topology = Topology::read(&System::at(tempfile::tempdir().unwrap().path()));
        assert_eq!((topology.cpus, topology.caches), (vec![0], vec![]));
    }
}

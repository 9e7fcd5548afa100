//! How much memory is left, on which NUMA nodes and in what pages, and where a mapping's pages lie.

use std::collections::BTreeMap;
use std::path::Path;

use crate::layout::NODES;
use crate::mapping::{HUGE_PAGE, base_page};
use crate::system::{System, field, parse_size};

const POOLS: &str = "sys/kernel/mm/hugepages";
const TRANSPARENT: &str = "sys/kernel/mm/transparent_hugepage";

/// The reserved huge pages of one size.
#[derive(Clone, Debug)]
pub struct HugePagePool {
    /// How many are free.
    pub free: usize,
    /// The file that sets their number.
    pub setting: String,
}

/// The pages of one mapping, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PageSizes {
    /// All of it.
    pub total: usize,
    /// One page, unless it is a transparent huge one.
    pub page: usize,
    /// The part in transparent huge pages.
    pub transparent: usize,
}

impl System {
    /// What this process can still allocate without swapping or being killed, within the limits of
    /// every enclosing cgroup.
    pub fn free_memory(&self) -> Option<usize> {
        let size = |path, name| parse_size(field(&self.text(path)?, name)?);
        // A group's own count of what it uses includes the page cache, which would make way.
        let used = size("proc/self/status", "VmRSS").unwrap_or(0);
        let mut rooms = Vec::from_iter(size("proc/meminfo", "MemAvailable"));
        for line in self.text("proc/self/cgroup").unwrap_or_default().lines() {
            let (mount, group, file) = match Vec::from_iter(line.splitn(3, ':'))[..] {
                [_, "", group] => ("sys/fs/cgroup", group, "memory.max"),
                [_, "memory", group] => ("sys/fs/cgroup/memory", group, "memory.limit_in_bytes"),
                _ => continue,
            };
            for group in Path::new(group.trim_start_matches('/')).ancestors() {
                let limit = self.number(Path::new(mount).join(group).join(file));
                rooms.extend(limit.map(|limit| limit.saturating_sub(used)));
            }
        }
        rooms.into_iter().min()
    }

    /// The nodes on which this process may have memory. A kernel without NUMA has node 0.
    pub fn memory_nodes(&self) -> Vec<u32> {
        let allowed = self.allowed("Mems_allowed_list");
        let nodes = allowed.or_else(|| self.list(format!("{NODES}/has_memory")));
        Vec::from_iter(nodes.unwrap_or(vec![0]).iter().map(|&node| node as u32))
    }

    /// The node of a PCI device if this process may use it, or else the first that it may.
    pub fn node_near(&self, pci_address: &str) -> u32 {
        let allowed = self.memory_nodes();
        let near = self.number(format!("sys/bus/pci/devices/{pci_address}/numa_node"));
        let near = allowed.iter().find(|&&node| Some(node as usize) == near);
        near.or(allowed.first()).copied().unwrap_or(0)
    }

    /// What is free on one node. The page cache counts, since it makes way.
    pub fn free_on(&self, node: u32) -> Option<usize> {
        let text = self.text(format!("{NODES}/node{node}/meminfo"))?;
        let size = |name| parse_size(field(&text, &format!("Node {node} {name}"))?);
        Some(size("MemFree")? + size("Active(file)")? + size("Inactive(file)")?)
    }

    /// A node's pool of pages of this size, or that of a system without nodes.
    pub fn huge_page_pool(&self, node: u32, page: usize) -> Option<HugePagePool> {
        let pool_in = |folder: &str| {
            let folder = format!("{folder}/hugepages-{}kB", page >> 10);
            Some(HugePagePool {
                free: self.number(format!("{folder}/free_hugepages"))?,
                setting: format!("/{folder}/nr_hugepages"),
            })
        };
        pool_in(&format!("{NODES}/node{node}/hugepages")).or_else(|| pool_in(POOLS))
    }

    /// The ordinary size of a page and that of each pool, rising.
    pub fn page_sizes(&self) -> Vec<usize> {
        let size = |pool: String| parse_size(pool.strip_prefix("hugepages-")?);
        let mut sizes = Vec::from_iter(self.names(POOLS).filter_map(size).chain([base_page()]));
        sizes.sort_unstable();
        sizes
    }

    /// The size of a transparent huge page, unless they are turned off.
    pub fn transparent_page(&self) -> Option<usize> {
        let setting = self.text(format!("{TRANSPARENT}/enabled"))?;
        let size = self.number(format!("{TRANSPARENT}/hpage_pmd_size"));
        let size = size.filter(|size| size.is_power_of_two());
        (!setting.contains("[never]")).then(|| size.unwrap_or(HUGE_PAGE))
    }

    /// How many pages the mapping at `address` has on each node. The file answers where a container
    /// forbids `move_pages`.
    pub fn pages_by_node(&self, address: usize) -> Option<BTreeMap<u32, usize>> {
        let (maps, head) = (self.text("proc/self/numa_maps")?, format!("{address:08x} "));
        let line = maps.lines().find(|line| line.starts_with(&head))?;
        let counts = BTreeMap::from_iter(line.split(' ').filter_map(|word| {
            let (node, count) = word.strip_prefix('N')?.split_once('=')?;
            Some((node.parse().ok()?, count.parse().ok()?))
        }));
        (!counts.is_empty()).then_some(counts)
    }

    /// The pages of the mapping at `address`.
    pub fn pages_of(&self, address: usize) -> Option<PageSizes> {
        let maps = format!("\n{}", self.text("proc/self/smaps")?);
        let (_, entry) = maps.split_once(&format!("\n{address:08x}-"))?;
        let size = |name| parse_size(field(entry, name)?);
        Some(PageSizes {
            total: size("Size")?,
            page: size("KernelPageSize")?,
            transparent: size("AnonHugePages")?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn free_memory_obeys_the_tightest_enclosing_cgroup() {
        let root = tempfile::tempdir().unwrap();
        let system = System::at(root.path());
        assert_eq!(system.free_memory(), None);
        system.write("proc/meminfo", "MemAvailable:   9000 kB");
        assert_eq!(system.free_memory(), Some(9000 << 10));
        system.write("proc/self/status", "VmRSS:\t 1 kB");
        system.write("proc/self/cgroup", "0::/job/step");
        system.write("sys/fs/cgroup/job/step/memory.max", "max");
        system.write("sys/fs/cgroup/job/memory.max", "5120");
        assert_eq!(system.free_memory(), Some(4096));
        system.write("proc/self/cgroup", "5:cpu:/job\n4:memory:/job");
        system.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "3072");
        assert_eq!(system.free_memory(), Some(2048));
    }

    #[test]
    fn the_node_near_a_device_is_its_own_if_the_process_may_use_it() {
        let root = tempfile::tempdir().unwrap();
        let system = System::at(root.path());
        system.write("proc/self/status", "Mems_allowed_list:\t1-2");
        for (device, node) in [("near", "2"), ("barred", "0"), ("virtual", "-1")] {
            system.write(&format!("sys/bus/pci/devices/{device}/numa_node"), node);
        }
        let nodes = ["near", "barred", "virtual", "absent"].map(|device| system.node_near(device));
        assert_eq!(nodes, [2, 1, 1, 1]);
    }

    #[test]
    fn pages_are_counted_by_node_for_the_right_mapping() {
        let root = tempfile::tempdir().unwrap();
        let system = System::at(root.path());
        let maps = "7f0000000000 default anon=9 N0=9\n7f0000200000 bind:1 anon=8 N0=3 N1=5 x=4";
        system.write("proc/self/numa_maps", maps);
        let pages = |address| system.pages_by_node(address).map(Vec::from_iter);
        assert_eq!(pages(0x7f00_0020_0000), Some(vec![(0, 3), (1, 5)]));
        assert_eq!(pages(0x7f00_0000_0000), Some(vec![(0, 9)]));
        assert_eq!(pages(0x7f00_0000), None);
    }

    #[test]
    fn page_sizes_are_read_from_the_right_entry() {
        let root = tempfile::tempdir().unwrap();
        let system = System::at(root.path());
        let entry = |address: &str, page: u32, huge: u32| {
            format!(
                "{address}-7fff00000000 rw-p 00000000 00:00 0\nSize:  6144 kB\n\
                 KernelPageSize:  {page} kB\nAnonHugePages:  {huge} kB\n"
            )
        };
        let maps = entry("10000000", 4, 4096) + &entry("20000000", 2048, 0);
        system.write("proc/self/smaps", &maps);
        let kibibytes = |address| {
            let found = system.pages_of(address)?;
            Some([found.total, found.page, found.transparent].map(|bytes| bytes >> 10))
        };
        assert_eq!(kibibytes(1 << 28), Some([6144, 4, 4096]));
        assert_eq!(kibibytes(2 << 28), Some([6144, 2048, 0]));
        assert_eq!(kibibytes(3 << 28), None);
    }
}

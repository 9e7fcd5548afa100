//! What Linux says that it has: nodes, free memory and huge pages.

use std::fs;
use std::path::PathBuf;

use kernroof_host::{MOST_NODES, base_page, free_memory};

use crate::kinds::Placement;
use crate::size::Size;
use crate::{Error, PageType, Result};

const NODES: &str = "sys/devices/system/node";
const POOLS: &str = "sys/kernel/mm/hugepages";
const TRANSPARENT: &str = "sys/kernel/mm/transparent_hugepage";

pub(crate) struct System {
    root: PathBuf,
}

impl System {
    pub fn this() -> Self {
        Self { root: "/".into() }
    }

    pub fn hostname(&self) -> String {
        self.text("proc/sys/kernel/hostname").unwrap_or_default()
    }

    /// The node of a PCI device if this process may use it, or else the first that it may.
    pub fn node_near(&self, pci_address: &str) -> u32 {
        let allowed = self.nodes();
        let near = self.number(&format!("sys/bus/pci/devices/{pci_address}/numa_node"));
        let near = allowed.iter().find(|&&node| Some(node as usize) == near);
        near.or(allowed.first()).copied().unwrap_or(0)
    }

    pub fn check_room(&self, needed: usize) -> Result<()> {
        let free = free_memory(&self.root);
        check_fits(needed, free, || "the host".into())
    }

    /// Checks that the node has room for `bytes` in such pages. Returns what to align them to.
    pub fn check_placement(&self, placement: Placement, bytes: usize) -> Result<usize> {
        let (Placement { node, pages }, allowed) = (placement, self.nodes());
        if !allowed.contains(&node) {
            return Err(Error::NoSuchNode { node, allowed });
        }
        if let Some(page) = pages.reserved_bytes() {
            return self.check_pool(placement, page, bytes).map(|()| page);
        }
        self.check_room(bytes)?;
        // Memory that is added to a running system may not be counted in a lone node's figures.
        if allowed.len() > 1 {
            check_fits(bytes, self.free_on(node), || format!("node {node}"))?;
        }
        match pages {
            PageType::TransparentHuge => self.transparent_page(),
            _ => Ok(base_page()),
        }
    }

    fn check_pool(&self, placement: Placement, page: usize, bytes: usize) -> Result<()> {
        let Placement { node, pages } = placement;
        let name = format!("hugepages-{}kB", page >> 10);
        let folders = [
            format!("{NODES}/node{node}/hugepages/{name}"),
            format!("{POOLS}/{name}"),
        ];
        let pool = folders
            .iter()
            .find_map(|folder| Some((folder, self.number(&format!("{folder}/free_hugepages"))?)));
        let needed = bytes.div_ceil(page);
        match pool {
            Some((_, free)) if free >= needed => Ok(()),
            Some((folder, free)) => Err(Error::TooFewHugePages {
                pages,
                node,
                needed,
                free,
                file: format!("/{folder}/nr_hugepages"),
            }),
            None => Err(Error::NoSuchPages {
                pages,
                offered: self.page_sizes(),
            }),
        }
    }

    fn page_sizes(&self) -> String {
        let pools = fs::read_dir(self.root.join(POOLS)).into_iter().flatten();
        let mut sizes = Vec::from_iter(pools.filter_map(|pool| {
            let name = pool.ok()?.file_name().into_string().ok()?;
            kibibytes(name.strip_prefix("hugepages-")?)
        }));
        sizes.push(base_page());
        sizes.sort_unstable();
        Vec::from_iter(sizes.into_iter().map(|it| Size(it).to_string())).join(", ")
    }

    fn transparent_page(&self) -> Result<usize> {
        let setting = self.text(&format!("{TRANSPARENT}/enabled"));
        if setting.is_none_or(|it| it.contains("[never]")) {
            return Err(Error::NoTransparentPages);
        }
        let size = self.number(&format!("{TRANSPARENT}/hpage_pmd_size"));
        Ok(size.filter(|it| it.is_power_of_two()).unwrap_or(2 << 20))
    }

    /// The nodes on which this process may have memory. A kernel without NUMA has node 0.
    fn nodes(&self) -> Vec<u32> {
        let status = self.text("proc/self/status").unwrap_or_default();
        let list = (after(&status, "Mems_allowed_list:").map(String::from))
            .or_else(|| self.text(&format!("{NODES}/has_memory")));
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            Some(first.parse().ok()?..=last.parse::<u32>().ok()?.min(MOST_NODES - 1))
        };
        let list = list.as_deref().unwrap_or("0");
        list.split(',').filter_map(range).flatten().collect()
    }

    /// Counts the page cache, which makes way.
    fn free_on(&self, node: u32) -> Option<usize> {
        let text = self.text(&format!("{NODES}/node{node}/meminfo"))?;
        let parts = ["MemFree:", "Active(file):", "Inactive(file):"];
        parts.iter().map(|it| kibibytes(after(&text, it)?)).sum()
    }

    fn text(&self, path: &str) -> Option<String> {
        Some(fs::read_to_string(self.root.join(path)).ok()?.trim().into())
    }

    fn number(&self, path: &str) -> Option<usize> {
        self.text(path)?.parse().ok()
    }
}

fn check_fits(needed: usize, free: Option<usize>, place: impl FnOnce() -> String) -> Result<()> {
    match free {
        Some(free) if free < needed => Err(Error::TooLittleMemory {
            place: place(),
            needed,
            free,
        }),
        _ => Ok(()),
    }
}

/// The rest of the first line that holds `label`.
pub(super) fn after<'a>(text: &'a str, label: &str) -> Option<&'a str> {
    Some(text.split_once(label)?.1.lines().next()?.trim())
}

/// The bytes in `2048 kB`.
pub(super) fn kibibytes(text: &str) -> Option<usize> {
    let number: usize = text.strip_suffix("kB")?.trim().parse().ok()?;
    number.checked_mul(1024)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two usable nodes of three, with 1 GiB and 3 MiB free, and three huge pages on the second.
    fn two_nodes() -> (tempfile::TempDir, System) {
        let folder = tempfile::tempdir().unwrap();
        let meminfo = |free| {
            format!(
                "Node 0 MemFree: {free} kB\nNode 0 Active(file): 0 kB\n\
                 Node 0 Inactive(file): 1024 kB\n"
            )
        };
        let pool = "hugepages-2048kB/free_hugepages";
        for (path, text) in [
            ("proc/self/status".into(), "Mems_allowed_list:\t1-2\n"),
            ("proc/meminfo".into(), "MemAvailable: 2097152 kB\n"),
            ("sys/bus/pci/devices/near/numa_node".into(), "2\n"),
            ("sys/bus/pci/devices/barred/numa_node".into(), "0\n"),
            ("sys/bus/pci/devices/virtual/numa_node".into(), "-1\n"),
            (format!("{NODES}/node1/meminfo"), &meminfo(1023 << 10)),
            (format!("{NODES}/node2/meminfo"), &meminfo(2048)),
            (format!("{NODES}/node1/hugepages/{pool}"), "0\n"),
            (format!("{NODES}/node2/hugepages/{pool}"), "3\n"),
            (format!("{POOLS}/{pool}"), "3\n"),
            (format!("{TRANSPARENT}/enabled"), "always madvise [never]\n"),
        ] {
            let path = folder.path().join::<String>(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let root = folder.path().into();
        (folder, System { root })
    }

    #[test]
    fn the_default_node_is_the_gpus_if_the_process_may_use_it() {
        let (_folder, system) = two_nodes();
        let nodes = ["near", "barred", "virtual", "absent"].map(|it| system.node_near(it));
        assert_eq!(nodes, [2, 1, 1, 1]);
    }

    #[test]
    fn a_shortage_says_what_is_needed_against_what_there_is() {
        use PageType::*;
        let (_folder, system) = two_nodes();
        let check = |node, pages, mebibytes: usize| {
            system.check_placement(Placement { node, pages }, mebibytes << 20)
        };
        assert_eq!(check(2, Huge2MB, 6).unwrap(), 2 << 20);
        assert_eq!(check(1, Small, 1024).unwrap(), base_page());
        for (node, pages, mebibytes, words) in [
            (
                0,
                Default,
                1,
                "node 0 is needed, and this process has memory on [1, 2]",
            ),
            (
                1,
                Default,
                4096,
                "4 GiB is needed, and the host has 2 GiB free",
            ),
            (2, Default, 4, "4 MiB is needed, and node 2 has 3 MiB free"),
            (
                2,
                Huge2MB,
                7,
                "4 free Huge2MB page(s) are needed, and node 2 has 3",
            ),
            (
                1,
                Huge2MB,
                1,
                "node1/hugepages/hugepages-2048kB/nr_hugepages",
            ),
            (1, Huge16GB, 1, "KiB, 2 MiB: choose another"),
            (1, TransparentHuge, 1, "`madvise` or `always`"),
        ] {
            let message = check(node, pages, mebibytes).unwrap_err().to_string();
            assert!(message.contains(words), "{message}");
        }
    }
}

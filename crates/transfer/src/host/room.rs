//! Holding a request for memory against what the system has.

use kernroof_host::{System, base_page};

use crate::error::size;
use crate::kinds::Placement;
use crate::{Error, PageType, Result};

pub(crate) fn check_room(system: &System, needed: usize) -> Result<()> {
    check_fits(needed, system.free_memory(), || "the host".into())
}

/// Checks that the node has room for `bytes` in such pages. Returns what to align them to.
pub(crate) fn check_placement(
    system: &System,
    placement: Placement,
    bytes: usize,
) -> Result<usize> {
    let (Placement { node, pages }, allowed) = (placement, system.memory_nodes());
    if !allowed.contains(&node) {
        return Err(Error::NoSuchNode { node, allowed });
    }
    if let Some(page) = pages.reserved_bytes() {
        return check_pool(system, placement, page, bytes.div_ceil(page)).map(|()| page);
    }
    check_room(system, bytes)?;
    // Memory that is added to a running system may not be counted in a lone node's figures.
    if allowed.len() > 1 {
        check_fits(bytes, system.free_on(node), || format!("node {node}"))?;
    }
    match pages {
        PageType::TransparentHuge => system.transparent_page().ok_or(Error::NoTransparentPages),
        _ => Ok(base_page()),
    }
}

fn check_pool(system: &System, placement: Placement, page: usize, needed: usize) -> Result<()> {
    let Placement { node, pages } = placement;
    let Some(pool) = system.huge_page_pool(node, page) else {
        let offered = Vec::from_iter(system.page_sizes().into_iter().map(size)).join(", ");
        return Err(Error::NoSuchPages { pages, offered });
    };
    if pool.free >= needed {
        return Ok(());
    }
    Err(Error::TooFewHugePages {
        pages,
        node,
        needed,
        free: pool.free,
        file: pool.setting,
    })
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

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const NODES: &str = "sys/devices/system/node";
    const POOLS: &str = "sys/kernel/mm/hugepages";
    const TRANSPARENT: &str = "sys/kernel/mm/transparent_hugepage";

    /// Two usable nodes of three, with 1 GiB and 3 MiB free, and three huge pages on the second.
    fn two_nodes() -> (tempfile::TempDir, System) {
        let folder = tempfile::tempdir().unwrap();
        let meminfo = |node, free| {
            format!(
                "Node {node} MemFree: {free} kB\nNode {node} Active(file): 0 kB\n\
                 Node {node} Inactive(file): 1024 kB\n"
            )
        };
        let pool = "hugepages-2048kB/free_hugepages";
        for (path, text) in [
            ("proc/self/status".into(), "Mems_allowed_list:\t1-2\n"),
            ("proc/meminfo".into(), "MemAvailable: 2097152 kB\n"),
            (format!("{NODES}/node1/meminfo"), &meminfo(1, 1023 << 10)),
            (format!("{NODES}/node2/meminfo"), &meminfo(2, 2048)),
            (format!("{NODES}/node1/hugepages/{pool}"), "0\n"),
            (format!("{NODES}/node2/hugepages/{pool}"), "3\n"),
            (format!("{POOLS}/{pool}"), "3\n"),
            (format!("{TRANSPARENT}/enabled"), "always madvise [never]\n"),
        ] {
            let path = folder.path().join::<String>(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let system = System::at(folder.path());
        (folder, system)
    }

    #[test]
    fn a_shortage_says_what_is_needed_against_what_there_is() {
        use PageType::*;
        let (_folder, system) = two_nodes();
        let check = |node, pages, mebibytes: usize| {
            check_placement(&system, Placement { node, pages }, mebibytes << 20)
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

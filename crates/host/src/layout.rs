//! Where the usable CPUs are, and how their caches are built, as Linux describes them.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::system::System;
use crate::topology::{CPUS, CacheDesign, DataCache, Topology};

pub(crate) const NODES: &str = "sys/devices/system/node";

/// The cores, NUMA nodes and caches that a process may use. What the system hides is absent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// Vendor, family and model numbers.
    pub model: String,
    /// The number of packages.
    pub sockets: usize,
    /// The number of physical cores.
    pub cores: usize,
    /// The CPUs in the order that threads take them: one of each core, node by node, then the rest.
    pub cpus: Vec<usize>,
    /// The nodes that have any of these CPUs.
    pub nodes: Vec<Node>,
    /// The data caches of the first CPU, innermost first.
    pub caches: Vec<CacheDesign>,
}

/// A NUMA node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    /// Its number.
    pub node: usize,
    /// Its usable CPUs, in the order of [`Layout::cpus`].
    pub cpus: Vec<usize>,
}

impl Layout {
    /// Reads the layout of the CPUs of `topology`.
    pub fn detect(topology: &Topology) -> Self {
        Self::read(&System::this(), topology)
    }

    fn read(system: &System, topology: &Topology) -> Self {
        let list = |path: String| system.list(path).unwrap_or_default();
        let node = |node| Node {
            node,
            cpus: list(format!("{NODES}/node{node}/cpulist")),
        };
        let mut nodes = Vec::from_iter(list(format!("{NODES}/online")).into_iter().map(node));

        let (mut sockets, mut cores) = (HashSet::new(), HashSet::new());
        let mut ranks = Vec::new();
        for &cpu in &topology.cpus {
            let folder = format!("{CPUS}/cpu{cpu}/topology");
            sockets.insert(system.text(format!("{folder}/physical_package_id")));
            let siblings = list(format!("{folder}/thread_siblings_list"));
            let shares_a_core = !cores.insert(siblings.first().copied().unwrap_or(cpu));
            let node = nodes.iter().position(|node| node.cpus.contains(&cpu));
            ranks.push((shares_a_core, node, cpu));
        }
        ranks.sort_unstable();
        let cpus = Vec::from_iter(ranks.into_iter().map(|(.., cpu)| cpu));
        for node in &mut nodes {
            node.cpus = Vec::from_iter(cpus.iter().copied().filter(|cpu| node.cpus.contains(cpu)));
        }
        nodes.retain(|node| !node.cpus.is_empty());
        let caches = DataCache::read_all(system, cpus.first().copied().unwrap_or(0));
        Self {
            model: topology.model.clone(),
            sockets: sockets.len(),
            cores: cores.len(),
            cpus,
            nodes,
            caches: caches.into_iter().map(|cache| cache.design).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn topology(cpus: Vec<usize>) -> Topology {
        Topology {
            name: String::new(),
            model: String::new(),
            cpus,
            caches: vec![],
        }
    }

    #[test]
    fn threads_fill_the_cores_node_by_node_before_they_share_any() {
        let root = tempfile::tempdir().unwrap();
        let system = System::at(root.path());
        system.write(&format!("{NODES}/online"), "0-2");
        for (node, cpus) in ["0-1,4-5", "2-3,6-7", ""].into_iter().enumerate() {
            system.write(&format!("{NODES}/node{node}/cpulist"), cpus);
        }
        for cpu in 0..8 {
            let write = |name, text: String| {
                system.write(&format!("{CPUS}/cpu{cpu}/topology/{name}"), &text)
            };
            write("physical_package_id", (cpu / 2 % 2).to_string());
            write("thread_siblings_list", format!("{}-{}", cpu & !1, cpu | 1));
        }
        let layout = Layout::read(&system, &topology(vec![0, 1, 2, 3, 5]));
        assert_eq!((layout.sockets, layout.cores), (2, 3));
        assert_eq!(layout.cpus, [0, 5, 2, 1, 3]);
        let nodes = Vec::from_iter(layout.nodes.into_iter().map(|node| (node.node, node.cpus)));
        assert_eq!(nodes, [(0, vec![0, 5, 1]), (1, vec![2, 3])]);
    }

    #[test]
    fn a_system_that_tells_nothing_has_a_core_for_each_cpu() {
        let layout = Layout::read(
            &System::at(tempfile::tempdir().unwrap().path()),
            &topology(vec![3, 4]),
        );
        assert_eq!(
            (layout.cores, layout.nodes, layout.caches),
            (2, vec![], vec![])
        );
    }
}

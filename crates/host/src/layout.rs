//! Where the usable CPUs are, and how their caches are built, as Linux describes them.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::topology::{CacheDesign, DataCache, Topology, parse_list};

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
        Self::read(Path::new("/sys/devices/system"), topology)
    }

    fn read(system: &Path, topology: &Topology) -> Self {
        let text = |path: String| fs::read_to_string(system.join(path)).ok();
        let list = |path| {
            text(path)
                .and_then(|it| parse_list(&it))
                .unwrap_or_default()
        };
        let members = |node| (node, list(format!("node/node{node}/cpulist")));
        let nodes = Vec::from_iter(list("node/online".into()).into_iter().map(members));

        let (mut sockets, mut cores, mut places) = (HashSet::new(), HashSet::new(), Vec::new());
        for &cpu in &topology.cpus {
            sockets.insert(text(format!("cpu/cpu{cpu}/topology/physical_package_id")));
            let siblings = list(format!("cpu/cpu{cpu}/topology/thread_siblings_list"));
            let is_further = !cores.insert(siblings.first().copied().unwrap_or(cpu));
            let node = nodes.iter().find(|it| it.1.contains(&cpu)).map(|it| it.0);
            places.push((is_further, node, cpu));
        }
        places.sort_unstable();
        let usable = |&(node, _): &(usize, _)| {
            let on_node = places.iter().filter(|it| it.1 == Some(node));
            let cpus = Vec::from_iter(on_node.map(|it| it.2));
            (!cpus.is_empty()).then_some(Node { node, cpus })
        };
        let first = places.first().map_or(0, |it| it.2);
        let caches = DataCache::read_all(&system.join("cpu"), first);
        Self {
            model: topology.model.clone(),
            sockets: sockets.len(),
            cores: cores.len(),
            cpus: places.iter().map(|it| it.2).collect(),
            nodes: nodes.iter().filter_map(usable).collect(),
            caches: caches.into_iter().map(|cache| cache.design).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topology::tests::write;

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
        let root = root.path();
        write(root, "node/online", "0-2");
        write(root, "node/node0/cpulist", "0-1,4-5");
        write(root, "node/node1/cpulist", "2-3,6-7");
        write(root, "node/node2/cpulist", "");
        for cpu in 0..8 {
            let folder = root.join(format!("cpu/cpu{cpu}/topology"));
            write(&folder, "physical_package_id", &(cpu / 2 % 2).to_string());
            write(
                &folder,
                "thread_siblings_list",
                &format!("{}-{}", cpu & !1, cpu | 1),
            );
        }
        let layout = Layout::read(root, &topology(vec![0, 1, 2, 3, 5]));
        assert_eq!((layout.sockets, layout.cores), (2, 3));
        assert_eq!(layout.cpus, [0, 5, 2, 1, 3]);
        let nodes = Vec::from_iter(layout.nodes.into_iter().map(|it| (it.node, it.cpus)));
        assert_eq!(nodes, [(0, vec![0, 5, 1]), (1, vec![2, 3])]);
    }

    #[test]
    fn a_system_that_tells_nothing_has_a_core_for_each_cpu() {
        let layout = Layout::read(tempfile::tempdir().unwrap().path(), &topology(vec![3, 4]));
        assert_eq!(
            (layout.cores, layout.nodes, layout.caches),
            (2, vec![], vec![])
        );
    }
}

//! How much memory is left, within the limits of every enclosing cgroup.

use std::fs;
use std::path::Path;

/// What this process can still allocate without swapping or being killed, if the system tells.
/// `root` is the folder that holds `proc` and `sys`.
pub fn free_memory(root: &Path) -> Option<usize> {
    let text = |path: &Path| fs::read_to_string(root.join(path)).ok();
    let kibibytes = |path: &str, name: &str| {
        let text = text(Path::new(path))?;
        let line = text.lines().find_map(|line| line.strip_prefix(name))?;
        line.trim()
            .strip_suffix(" kB")?
            .parse::<usize>()
            .ok()?
            .checked_mul(1024)
    };
    // A group's own count of what it uses includes the page cache, which would make way.
    let used = kibibytes("proc/self/status", "VmRSS:").unwrap_or(0);
    let groups = text(Path::new("proc/self/cgroup")).unwrap_or_default();
    let limit_files = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        match controllers {
            "" => Some(("sys/fs/cgroup", group, "memory.max")),
            "memory" => Some(("sys/fs/cgroup/memory", group, "memory.limit_in_bytes")),
            _ => None,
        }
    });
    let limits = limit_files.flat_map(|(mount, group, file)| {
        let limit = move |group| {
            text(&Path::new(mount).join(group).join(file))?
                .trim()
                .parse()
                .ok()
        };
        Path::new(group).ancestors().filter_map(limit)
    });
    (limits.map(|limit: usize| limit.saturating_sub(used)))
        .chain(kibibytes("proc/meminfo", "MemAvailable:"))
        .min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn free_memory_obeys_the_tightest_enclosing_cgroup() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        assert_eq!(free_memory(root.path()), None);
        write("proc/meminfo", "MemAvailable:   9000 kB\n");
        assert_eq!(free_memory(root.path()), Some(9000 << 10));
        write("proc/self/status", "VmRSS:\t 1 kB\n");
        write("proc/self/cgroup", "0::/job/step\n");
        write("sys/fs/cgroup/job/step/memory.max", "max\n");
        write("sys/fs/cgroup/job/memory.max", "5120\n");
        assert_eq!(free_memory(root.path()), Some(4096));
    }
}

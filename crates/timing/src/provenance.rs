//! Where a result came from, so that two results are compared only when that makes sense.
//!
//! Collecting it never fails: what cannot be found out is `None`.

use std::path::Path;

use kernroof_cuda::{Device, LibraryInfo, driver_library};
use kernroof_host::{Child, Topology};
use serde::{Deserialize, Serialize};

/// The software and hardware behind a file of results.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Provenance {
    /// kernroof's version.
    pub version: String,
    /// The product name of the GPU, or of the CPU if no GPU was used.
    pub device: Option<String>,
    /// The GPU's driver, such as `580.65.06`, or else the CUDA release that it supports.
    pub driver: Option<String>,
    /// The git commit of the code that was timed.
    pub commit: Option<String>,
    /// Whether tracked files differed from that commit.
    pub dirty: Option<bool>,
}

impl Provenance {
    /// For code in `folder` that ran on `gpu`. With `None` it ran on the CPU, and CUDA is not
    /// touched. This starts git, so keep the answer.
    pub fn collect(gpu: Option<Device>, folder: &Path) -> Self {
        let commit = git(folder, &["rev-parse", "--verify", "HEAD"]);
        let changes = (commit.as_ref())
            .and_then(|_| git(folder, &["status", "--porcelain", "--untracked-files=no"]));
        Self {
            commit,
            dirty: changes.map(|changes| !changes.is_empty()),
            ..Self::of_device(gpu)
        }
    }

    /// The same, for code that is not known to lie in any folder.
    pub fn of_device(gpu: Option<Device>) -> Self {
        Self {
            version: env!("CARGO_PKG_VERSION").into(),
            device: gpu.map_or_else(|| Some(Topology::detect().name), |gpu| gpu.name().ok()),
            driver: gpu.and_then(|_| driver_library().ok().as_ref().map(driver_version)),
            ..Self::default()
        }
    }
}

/// The driver's own number is not in its API, but its library is named after it.
fn driver_version(library: &LibraryInfo) -> String {
    let file = library.path.canonicalize().unwrap_or_default();
    let number = (file.file_name().and_then(|name| name.to_str()))
        .and_then(|name| name.strip_prefix("libcuda.so."))
        .filter(|number| {
            number
                .split_once('.')
                .is_some_and(|(major, _)| major.len() >= 3)
        });
    number.map_or_else(|| format!("CUDA {}", library.version), String::from)
}

fn git(folder: &Path, arguments: &[&str]) -> Option<String> {
    let mut git = Child::new("git");
    // Otherwise `status` locks the index, and a commit made at the same moment fails.
    git.command
        .args(["--no-optional-locks", "-C"])
        .arg(folder)
        .args(arguments);
    let output = git.output().ok()?;
    (output.status.success()).then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use kernroof_cuda::driver_is_initialised;

    use super::*;

    #[test]
    fn the_commit_is_dirty_only_when_a_tracked_file_has_changed() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        let state = || {
            let found = Provenance::collect(None, folder);
            (found.commit, found.dirty)
        };
        assert_eq!(state(), (None, None));

        fs::write(folder.join("kernel.py"), "old").unwrap();
        for command in [
            "init",
            "add kernel.py",
            "-c user.name=A -c user.email=a@example.org -c commit.gpgsign=false commit -m first",
        ] {
            git(folder, &Vec::from_iter(command.split(' '))).unwrap();
        }
        let commit = git(folder, &["log", "--format=%H"]);
        fs::write(folder.join("results.json"), "").unwrap();
        assert_eq!(state(), (commit.clone(), Some(false)));
        fs::write(folder.join("kernel.py"), "newer").unwrap();
        assert_eq!(state(), (commit, Some(true)));
    }

    #[test]
    fn a_cpu_run_names_the_processor_and_leaves_cuda_alone() {
        let found = Provenance::collect(None, Path::new("."));
        assert_eq!(found.device, Some(Topology::detect().name));
        assert_eq!(found.driver, None);
        assert!(!driver_is_initialised());
    }
}

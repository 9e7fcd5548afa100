//! Reading `/proc` and `/sys`.
//!
//! Sandboxes hide parts of both. What cannot be read is left out, never guessed.

use std::fs;
use std::path::{Path, PathBuf};

/// No kernel supports more CPUs, and a longer list is not expanded.
pub(crate) const MOST_CPUS: usize = 1 << 16;

/// What Linux says about a computer.
#[derive(Clone, Debug)]
pub struct System {
    pub(crate) root: PathBuf,
}

impl System {
    /// The one that this process runs on.
    pub fn this() -> Self {
        Self::at("/")
    }

    /// The one whose `proc` and `sys` are in `root`.
    pub fn at(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    /// Its name, which may be empty.
    pub fn hostname(&self) -> String {
        self.text("proc/sys/kernel/hostname").unwrap_or_default()
    }

    pub(crate) fn text(&self, path: impl AsRef<Path>) -> Option<String> {
        // Names of files and programs can be any bytes.
        let bytes = fs::read(self.root.join(path)).ok()?;
        Some(String::from_utf8_lossy(&bytes).trim().into())
    }

    pub(crate) fn number(&self, path: impl AsRef<Path>) -> Option<usize> {
        self.text(path)?.parse().ok()
    }

    pub(crate) fn list(&self, path: impl AsRef<Path>) -> Option<Vec<usize>> {
        parse_list(&self.text(path)?)
    }

    /// The names in a folder.
    pub(crate) fn names(&self, folder: &str) -> impl Iterator<Item = String> + use<> {
        let entries = fs::read_dir(self.root.join(folder)).into_iter().flatten();
        entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok())
    }

    /// A list in this process's status, such as that of the CPUs which it may use.
    pub(crate) fn allowed(&self, name: &str) -> Option<Vec<usize>> {
        parse_list(field(&self.text("proc/self/status")?, name)?)
    }
}

/// The value in the first line of the form `name: value`.
pub(crate) fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs.find_map(|(found, value)| (found.trim() == name).then_some(value.trim()))
}

/// Expands a list such as `0-3,8`.
pub(crate) fn parse_list(list: &str) -> Option<Vec<usize>> {
    let mut numbers = Vec::new();
    for part in list.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let last = last.parse().ok().filter(|&last| last < MOST_CPUS)?;
        numbers.extend(first.parse::<usize>().ok()?..=last);
    }
    Some(numbers)
}

/// The bytes in `48K`, `16M` or `2048 kB`.
pub(crate) fn parse_size(size: &str) -> Option<usize> {
    let digits = size.trim_end_matches(char::is_alphabetic);
    let unit = match &size[digits.len()..] {
        "" => 1,
        "K" | "kB" => 1 << 10,
        "M" => 1 << 20,
        _ => return None,
    };
    digits.trim().parse::<usize>().ok()?.checked_mul(unit)
}

#[cfg(test)]
impl System {
    pub(crate) fn write(&self, path: &str, text: &str) {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }
}

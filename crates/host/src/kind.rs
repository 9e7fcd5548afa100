//! Telling an earlier output from a user's file, by its contents and never by its name.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// The bytes of a head or a tail.
const GLANCE: u64 = 4096;
const MOST_BYTES: u64 = 2 << 30;

/// A kind of output. Whoever writes it says how to know it again.
#[derive(Clone, Copy, Debug)]
pub struct Kind {
    /// Completes "this file is not", as `a page of kernroof's` does.
    pub name: &'static str,
    /// Whether a file is of this kind.
    pub recognises: fn(&Contents) -> bool,
}

/// A file that is read only as far as it is asked about. What cannot be read is empty.
#[derive(Debug)]
pub struct Contents {
    file: File,
    length: u64,
}

impl Contents {
    pub(crate) fn of(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let length = file.metadata()?.len();
        Ok(Self { file, length })
    }

    /// In bytes.
    pub fn length(&self) -> u64 {
        self.length
    }

    /// The first few thousand bytes.
    pub fn head(&self) -> String {
        self.text(0, self.length.min(GLANCE))
    }

    /// The last few thousand bytes.
    pub fn tail(&self) -> String {
        self.text(self.length.saturating_sub(GLANCE), self.length)
    }

    /// All of it, up to 2 GiB.
    pub fn whole(&self) -> String {
        self.text(0, self.length.min(MOST_BYTES))
    }

    fn text(&self, start: u64, end: u64) -> String {
        let mut bytes = vec![0; (end - start) as usize];
        let read = self.file.read_exact_at(&mut bytes, start);
        read.map_or_else(
            |_| String::new(),
            |()| String::from_utf8_lossy(&bytes).into(),
        )
    }
}

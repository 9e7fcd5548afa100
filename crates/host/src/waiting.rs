//! How long a thread has been ready to run while others had its CPU.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

/// The scheduler's account of the thread that opened it.
#[derive(Debug)]
pub struct Waiting(Option<File>);

impl Waiting {
    /// Opens that of the calling thread.
    pub fn of_this_thread() -> Self {
        Self(File::open("/proc/thread-self/schedstat").ok())
    }

    /// The total since the thread started. `None` where Linux keeps no account.
    pub fn so_far(&self) -> Option<Duration> {
        let mut line = [0; 64];
        let length = self.0.as_ref()?.read_at(&mut line, 0).ok()?;
        let nanoseconds = str::from_utf8(&line[..length]).ok()?.split(' ').nth(1)?;
        nanoseconds.parse().ok().map(Duration::from_nanos)
    }
}

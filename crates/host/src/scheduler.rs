//! How long a thread has run, and how long it has been ready to while others had its CPU.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use nix::time::ClockId;

/// How long the calling thread has been on a core.
pub fn running_time() -> Duration {
    let time = ClockId::CLOCK_THREAD_CPUTIME_ID.now();
    time.map(Duration::from).unwrap_or_default()
}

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

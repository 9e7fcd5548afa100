//! The CPUs on which the calling thread may run.

use std::io;

use nix::errno::Errno;
use nix::libc;

use crate::system::MOST_CPUS;

/// A set of CPUs, as the scheduler takes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Affinity(Vec<u64>);

impl Affinity {
    /// That of the calling thread.
    pub fn current() -> io::Result<Self> {
        let mut mask = vec![0_u64; MOST_CPUS / 64];
        // SAFETY: the mask has the stated size.
        Errno::result(unsafe {
            libc::sched_getaffinity(0, MOST_CPUS / 8, mask.as_mut_ptr().cast())
        })?;
        Ok(Self(mask))
    }

    /// One CPU alone.
    pub fn only(cpu: usize) -> Self {
        let mut mask = vec![0; cpu / 64 + 1];
        mask[cpu / 64] = 1 << (cpu % 64);
        Self(mask)
    }

    /// Their numbers, rising.
    pub fn cpus(&self) -> Vec<usize> {
        let is_set = |cpu: &usize| self.0[cpu / 64] >> (cpu % 64) & 1 == 1;
        (0..64 * self.0.len()).filter(is_set).collect()
    }

    /// Holds the calling thread to them.
    pub fn apply(&self) -> io::Result<()> {
        let (bytes, mask) = (size_of_val(&*self.0), self.0.as_ptr().cast());
        // SAFETY: the mask has the stated size.
        Errno::result(unsafe { libc::sched_setaffinity(0, bytes, mask) })?;
        Ok(())
    }
}

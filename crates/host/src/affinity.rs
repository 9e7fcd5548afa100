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

    /// The CPU that the calling thread is on, if the system tells.
    pub fn cpu_in_use() -> Option<usize> {
        // SAFETY: it has no arguments.
        usize::try_from(unsafe { libc::sched_getcpu() }).ok()
    }

    /// Moves the calling thread from `cpu` to another that it may run on. It is free to come back.
    pub fn leave(cpu: usize) -> io::Result<()> {
        let allowed = Self::current()?;
        let mut others = allowed.clone();
        if let Some(word) = others.0.get_mut(cpu / 64) {
            *word &= !(1 << (cpu % 64));
        }
        others.apply()?;
        allowed.apply()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leaving_a_cpu_keeps_the_affinity_and_fails_if_there_is_no_other() {
        let (allowed, cpu) = (
            Affinity::current().unwrap(),
            Affinity::cpu_in_use().unwrap(),
        );
        assert_eq!(Affinity::leave(cpu).is_ok(), allowed.cpus().len() > 1);
        assert_eq!(Affinity::current().unwrap(), allowed);
        Affinity::only(cpu).apply().unwrap();
        assert!(Affinity::leave(cpu).is_err());
        assert_eq!(Affinity::cpu_in_use(), Some(cpu));
        allowed.apply().unwrap();
    }
}

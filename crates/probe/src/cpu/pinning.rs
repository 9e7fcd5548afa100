//! Holding the threads to chosen CPUs for a while.

use std::io;

use kernroof_host::Affinity;

use super::team::on_each;
use crate::error::{Error, Result};

/// While it lives, thread `i` runs on the `i`th CPU. Holds the masks that the threads had.
pub struct Pinned(Vec<Option<Affinity>>);

impl Pinned {
    /// Pins the first threads of the pool, of which the caller is number 0.
    pub fn to(cpus: &[usize]) -> Result<Self> {
        let pinned = Self(on_each(cpus, |_| Affinity::current().ok()));
        let pin = |(&cpu, earlier): (&usize, &Option<Affinity>)| {
            let outcome = match earlier {
                Some(_) => Affinity::only(cpu).apply(),
                None => Err(io::ErrorKind::Unsupported.into()),
            };
            outcome.map_err(|reason| Error::Pinning { cpu, reason })
        };
        on_each(cpus.iter().zip(&pinned.0), pin)
            .into_iter()
            .collect::<Result<()>>()?;
        Ok(pinned)
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        on_each(&self.0, |mask| mask.as_ref().map(Affinity::apply));
    }
}

#[cfg(test)]
mod tests {
    use kernroof_machine::Topology;

    use super::*;

    #[test]
    fn a_thread_runs_where_it_is_pinned_and_gets_its_mask_back() {
        let (before, cpu) = (
            Affinity::current().unwrap(),
            Topology::detect().cpus.pop().unwrap(),
        );
        let pinned = Pinned::to(&[cpu]).unwrap();
        // SAFETY: the call takes no arguments.
        assert_eq!(unsafe { libc::sched_getcpu() } as usize, cpu);
        drop(pinned);
        assert_eq!(Affinity::current().unwrap(), before);
    }
}

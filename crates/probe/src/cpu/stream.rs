//! One measuring kernel on data of a given size, to be timed in turns with other work.
//!
//! A ceiling is the best that the machine ever gave, on the size that suits its level best. A stream
//! tells what the machine gives now, on this much data.

use kernroof_host::Topology;
use kernroof_units::order::median;
use kernroof_units::{Bytes, Seconds};

use super::kernels::{KEY, Kernels, Pattern};
use super::team::{Stopwatch, on_each};
use super::working_sets::WorkingSets;
use super::workspace::{GRANULE, Workspace, third_of, working_set_within};
use crate::error::Result;

/// What a thread moves in a sample at least, so that waking it does not count.
const SAMPLE_BYTES: usize = 4 << 20;
const SAMPLES: usize = 3;
/// About half a millisecond of multiply-adds.
const ARITHMETIC_STEPS: u32 = 1 << 18;

/// The fastest variant of a pattern, with its data.
pub struct Stream {
    kernels: Kernels,
    pattern: Pattern,
    /// Its place among the kernels.
    variant: usize,
    /// One for each thread.
    workspaces: Vec<Workspace>,
    /// Each thread's.
    bytes: usize,
    key: u64,
}

impl Stream {
    /// One on about so many `bytes`, or on fewer that are far beyond the caches too. The share `zeros`
    /// of what it writes is zeros, which some CPUs write faster.
    pub fn new(pattern: Pattern, bytes: Bytes, threads: usize, zeros: f64) -> Result<Self> {
        let most = WorkingSets::new(&Topology::detect(), threads)?.memory;
        let bytes = working_set_within(bytes.0 as usize / threads).min(most);
        let workspaces = on_each(0..threads, |thread| {
            let mut workspace = Workspace::new(bytes, thread)?;
            clear_share(workspace.whole(bytes), zeros);
            Ok(workspace)
        });
        let writes_zeros = zeros > if pattern == Pattern::Write { 0.5 } else { 0.0 };
        let mut stream = Self {
            kernels: Kernels::compile()?,
            pattern,
            variant: 0,
            workspaces: workspaces.into_iter().collect::<Result<_>>()?,
            bytes,
            key: if writes_zeros { 0 } else { KEY },
        };
        stream.variant = stream.fastest_variant()?;
        Ok(stream)
    }

    /// The bytes that a pass touches, over all threads.
    pub fn working_set(&self) -> Bytes {
        let own = match self.pattern {
            Pattern::Triad => 3 * third_of(self.bytes),
            _ => self.bytes,
        };
        Bytes((own * self.workspaces.len()) as f64)
    }

    /// The usual time of a pass now, once the caches hold what they can of its data.
    pub fn time(&mut self) -> Result<Seconds> {
        self.sample(self.variant)?;
        let samples = (0..SAMPLES).map(|_| self.sample(self.variant));
        Ok(median(samples.collect::<Result<Vec<_>>>()?).unwrap_or_default())
    }

    /// How many times as fast as one of them its threads compute now. Two that share a core give 1.
    pub fn cores(&self) -> Result<f64> {
        let (kernel, threads) = (&self.kernels.arithmetic[1], self.workspaces.len());
        if threads == 1 {
            return Ok(1.0);
        }
        let time =
            |threads| Stopwatch::default().time(0..threads, |_| kernel.run(ARITHMETIC_STEPS));
        let alone = time(1)?.min(time(1)?);
        let together = (0..SAMPLES).map(|_| time(threads));
        let together = median(together.collect::<Result<Vec<_>>>()?).unwrap_or(alone);
        Ok(threads as f64 * (alone / together).min(1.0))
    }

    fn fastest_variant(&mut self) -> Result<usize> {
        let mut best = (Seconds(f64::INFINITY), 0);
        for variant in 0..self.kernels.streams.len() {
            if self.kernels.streams[variant].variant.pattern == self.pattern {
                let time = self.sample(variant)?.min(self.sample(variant)?);
                if time < best.0 {
                    best = (time, variant);
                }
            }
        }
        Ok(best.1)
    }

    fn sample(&mut self, variant: usize) -> Result<Seconds> {
        let (kernel, bytes, key) = (&self.kernels.streams[variant], self.bytes, self.key);
        let passes = SAMPLE_BYTES.div_ceil(bytes) as u32;
        let time = Stopwatch::default().time(&mut self.workspaces, |workspace| {
            kernel.run(workspace, bytes, passes, key);
            Ok(())
        })?;
        Ok(time / f64::from(passes))
    }
}

/// Sets that share of the words to zero, in evenly spread granules.
fn clear_share(words: &mut [u64], share: f64) {
    for (at, granule) in words.chunks_mut(GRANULE / 8).enumerate() {
        if ((at + 1) as f64 * share).floor() > (at as f64 * share).floor() {
            granule.fill(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_writes_the_share_of_zeros_that_is_asked_for() {
        for share in [0.0, 0.25, 1.0] {
            let mut stream = Stream::new(Pattern::Copy, Bytes(1e6), 1, share).unwrap();
            stream.time().unwrap();
            let (_, written) = stream.workspaces[0].halves(stream.bytes);
            let zeros = written.iter().filter(|&&word| word == 0).count();
            assert!((zeros as f64 / written.len() as f64 - share).abs() < 0.01);
        }
    }
}

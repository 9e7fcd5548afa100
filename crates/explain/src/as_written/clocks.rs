//! The time of each nest, from a build of the loops that reads a clock between them.

use kernroof_cfront::AsWritten;
use kernroof_toolchain::SharedLibrary;
use kernroof_units::Seconds;
use kernroof_units::order::median;
use serde::{Deserialize, Serialize};

use super::data::Entry;
use super::{Data, Error};

/// So often the clock is read to learn what that takes.
const READINGS: i64 = 64;

/// What a nest takes in one call of the loops.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct NestTime {
    pub time: Seconds,
    /// How often it runs.
    pub runs: u64,
}

pub(super) struct Clocks {
    _library: SharedLibrary,
    entry: Entry,
    clock: unsafe extern "C" fn(i32),
    /// The nanoseconds and the runs of all that is no nest, and then of each nest.
    slots: *mut [[i64; 2]],
    /// For each call.
    samples: Vec<Vec<NestTime>>,
}

impl Clocks {
    /// `library` is the build with clocks of loops with so many `nests`.
    pub fn load(library: &[u8], nests: usize) -> Result<Self, Error> {
        let library = SharedLibrary::load(library)?;
        // SAFETY: these are the symbols' types, and the library is kept.
        let (entry, clock, first) = unsafe {
            (
                library.symbol(AsWritten::ENTRY)?,
                library.symbol(AsWritten::CLOCK)?,
                library.symbol(AsWritten::SLOTS)?,
            )
        };
        Ok(Self {
            _library: library,
            entry,
            clock,
            slots: std::ptr::slice_from_raw_parts_mut(first, nests + 1),
            samples: Vec::new(),
        })
    }

    /// The slots after `work`.
    fn during(&self, work: impl FnOnce()) -> Vec<[i64; 2]> {
        // SAFETY: only this thread uses the slots, and no reference to them lives across a call.
        unsafe {
            (self.clock)(0);
            (*self.slots).fill([0; 2]);
            work();
            (*self.slots).to_vec()
        }
    }

    /// # Safety
    /// As for [`Data::pass_to`].
    pub unsafe fn call(&mut self, data: &mut Data) {
        // SAFETY: there is a slot 0.
        let idle = self.during(|| (0..READINGS).for_each(|_| unsafe { (self.clock)(0) }));
        // SAFETY: the caller's promise.
        let slots = self.during(|| unsafe { data.pass_to(self.entry) });
        let nest = |&[nanoseconds, runs]: &[i64; 2]| NestTime {
            time: Seconds((nanoseconds - runs * idle[0][0] / READINGS).max(0) as f64 * 1e-9),
            runs: runs as u64,
        };
        self.samples.push(slots[1..].iter().map(nest).collect());
    }

    /// The medians over all calls.
    pub fn times(&self) -> Vec<NestTime> {
        let nest = |(number, last): (usize, &NestTime)| {
            let time = median(self.samples.iter().map(|all| all[number].time)).unwrap_or_default();
            NestTime { time, ..*last }
        };
        let last = self.samples.last().into_iter().flatten();
        last.enumerate().map(nest).collect()
    }
}

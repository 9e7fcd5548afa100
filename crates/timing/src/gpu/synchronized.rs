//! The host's clock round a GPU call.

use kernroof_units::Seconds;

use super::Rig;
use crate::clock::Clock;
use crate::sampling::{self, Sampler};
use crate::{Error, Measurement, Options, Timer, Workload};

/// Times calls until the device is idle. That misses no work, but includes the launch and the wait.
pub(super) fn measure<W: Workload>(
    rig: &mut Rig<'_, W>,
    options: &Options,
    clock: &impl Clock,
) -> Result<Measurement, Error<W::Error>> {
    let cache = rig.cache();
    let mut sampler = HostClock {
        rig,
        clock,
        includes_wait: true,
    };
    let samples = sampling::collect(&mut sampler, options, clock)?;
    Ok(Measurement::from_samples(
        samples,
        Timer::Synchronized,
        cache,
    ))
}

pub(super) struct HostClock<'a, 'r, W, C> {
    rig: &'a mut Rig<'r, W>,
    clock: &'a C,
    includes_wait: bool,
}

impl<'a, 'r, W: Workload, C: Clock> HostClock<'a, 'r, W, C> {
    /// Times only the host's part of each call.
    pub(super) fn until_return(rig: &'a mut Rig<'r, W>, clock: &'a C) -> Self {
        Self {
            rig,
            clock,
            includes_wait: false,
        }
    }

    fn sample(&mut self) -> Result<Seconds, Error<W::Error>> {
        let mut times = [Seconds(0.0); 3];
        self.rig.call(|moment| {
            times[moment as usize] = self.clock.now();
            Ok(())
        })?;
        let [start, queued, idle] = times;
        let end = if self.includes_wait { idle } else { queued };
        Ok(end - start)
    }
}

impl<W: Workload, C: Clock> Sampler for HostClock<'_, '_, W, C> {
    type Error = Error<W::Error>;
    const RESOLUTION: Seconds = Seconds(250e-9);

    fn take(&mut self, count: usize) -> Result<Vec<Seconds>, Self::Error> {
        (0..count).map(|_| self.sample()).collect()
    }
}

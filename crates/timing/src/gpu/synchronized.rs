//! The host's clock round a GPU call.

use kernroof_units::Seconds;

use super::rig::Rig;
use crate::clock::{Clock, SystemClock};
use crate::sampling::{self, Sampler};
use crate::statistics::median;
use crate::{Error, Measurement, Timer, Workload};

/// Times calls until the device is idle. That misses no work, but includes the launch and the wait.
pub(super) fn measure<W: Workload>(rig: &mut Rig<'_, W>) -> Result<Measurement, Error<W::Error>> {
    let (options, cache, returns) = (rig.options, rig.cache(), Vec::new());
    let samples = sampling::collect(
        &mut HostClock { rig, returns },
        options,
        &SystemClock::new(),
    )?;
    Ok(Measurement::from_samples(
        samples,
        Timer::Synchronized,
        cache,
    ))
}

/// What a call takes while nothing traces it.
pub(super) struct HostTimes {
    /// Until it returns.
    pub host: Seconds,
    /// Until the device is idle too.
    pub elapsed: Seconds,
}

/// Makes calls until their times have settled.
pub(super) fn warm_up<W: Workload>(rig: &mut Rig<'_, W>) -> Result<HostTimes, Error<W::Error>> {
    let (options, returns) = (rig.options, Vec::new());
    let mut sampler = HostClock { rig, returns };
    let elapsed = sampling::warm_up(&mut sampler, options, &SystemClock::new())?;
    let returns = &sampler.returns[sampler.returns.len() - elapsed.len()..];
    Ok(HostTimes {
        host: median(returns),
        elapsed: median(&elapsed),
    })
}

struct HostClock<'a, 'r, W> {
    rig: &'a mut Rig<'r, W>,
    /// The host's part of each sample.
    returns: Vec<Seconds>,
}

impl<W: Workload> HostClock<'_, '_, W> {
    fn sample(&mut self) -> Result<Seconds, Error<W::Error>> {
        let (clock, mut times) = (SystemClock::new(), [Seconds(0.0); 3]);
        self.rig.call(|moment| {
            times[moment as usize] = clock.now();
            Ok(())
        })?;
        let [start, queued, idle] = times;
        self.returns.push(queued - start);
        Ok(idle - start)
    }
}

impl<W: Workload> Sampler for HostClock<'_, '_, W> {
    type Error = Error<W::Error>;
    const RESOLUTION: Seconds = Seconds(250e-9);

    fn take(&mut self, count: usize) -> Result<Vec<Seconds>, Self::Error> {
        (0..count).map(|_| self.sample()).collect()
    }
}

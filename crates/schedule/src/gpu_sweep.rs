//! The ways to run a sweep on a GPU.
//!
//! The fixed rules for a tile come from measurements of ordinary stencils, and there they do better
//! than the model. The model does better where a layout makes a cache the limit. It ranks tiles for an
//! H100, whatever the GPU, since the ratios of the levels' rates differ little.

use std::convert::Infallible;

use kernroof_codegen::Sweep;
use kernroof_codegen::gpu::Schedule;
use kernroof_model::gpu::{Device, Launch, Prediction, Resource, predict};
use kernroof_units::Seconds;

use crate::choice::{Candidate, Space, choose};

/// A smaller sweep takes no longer than its launch, on any schedule.
const SMALL_BYTES: u64 = 2 << 20;
/// The plain schedule waits for memory in each cell of a column.
const FEW_LEVELS: i64 = 16;

/// A sweep on a GPU.
pub struct GpuSweep<'a> {
    /// Its cells or columns are independent.
    pub sweep: &'a Sweep<'a>,
}

impl GpuSweep<'_> {
    /// Whether it takes no longer than its launch.
    pub fn is_small(&self) -> bool {
        let levels = self.sweep.column_depth().map(|at| self.sweep.counts()[at]);
        self.sweep.bytes() < SMALL_BYTES && levels.is_none_or(|levels| levels <= FEW_LEVELS)
    }

    /// The schedule for a sweep that is run often. It is compiled later, and shrinks if it spills.
    pub fn best(&self, winner: Option<Candidate<Schedule>>) -> Schedule {
        let Ok(choice) = choose(self, winner, |_| Ok::<_, Infallible>(Some(0)));
        choice.map_or_else(|| self.usual(), |choice| choice.schedule)
    }

    /// The time of each call in a loop of them.
    pub(crate) fn untuned_time(&self, device: &Device) -> Seconds {
        predict(self.sweep, Launch::warm(self.best(None)), device).time
    }

    fn predicted(&self, schedule: Schedule) -> Prediction {
        predict(self.sweep, Launch::cold(schedule), Device::typical())
    }

    /// A tile decides the order of a reduction's terms, which must follow from nothing but the
    /// shapes and strides.
    fn may_change_tiles(&self) -> bool {
        !self.sweep.reduces() && Schedule::specialised(self.sweep) != Schedule::Plain
    }
}

impl Space for GpuSweep<'_> {
    type Schedule = Schedule;

    const CLEAR_GAIN: f64 = 1.25;

    fn usual(&self) -> Schedule {
        if self.is_small() {
            Schedule::Plain
        } else {
            Schedule::specialised(self.sweep)
        }
    }

    fn usual_time(&self) -> Seconds {
        self.predicted(self.usual()).time
    }

    fn others(&self) -> Vec<Candidate<Schedule>> {
        let (mut others, usual) = (Schedule::alternatives(self.sweep), self.usual());
        others.retain(|&other| other != usual && self.has_choice());
        let candidate = |other| Candidate::new(other, self.predicted(other).time);
        others.into_iter().map(candidate).collect()
    }

    fn has_choice(&self) -> bool {
        !self.is_small() && self.may_change_tiles()
    }

    /// Rows that all arrays share are what the rules were made for.
    fn follows_model(&self) -> bool {
        let limiter = || self.predicted(self.usual()).limiter();
        !self.sweep.is_dense()
            && matches!(self.usual(), Schedule::Tiled(_))
            && self.has_choice()
            && matches!(limiter(), Resource::L1 | Resource::L2)
    }

    fn admits(&self, _: &Schedule) -> bool {
        self.may_change_tiles()
    }
}

//! The kernels and the whole of a profile, in the document of `kernroof analyze`.
//!
//! A profile keeps no spread, so that of kernels in a running program is assumed.

use kernroof_timing::{Cache, Timer, Unsteadiness};
use serde::Deserialize;

use crate::Kind;
use crate::estimate::Estimate;
use crate::results::{Case, Timing};

/// They find the caches and the clock as the program left them, and may be a handful.
const DEVIATION: f64 = 0.02;
/// That of a launch that only the counters timed, in seconds. Counting adds up to twice this.
const DEVIATION_BY_COUNTERS: f64 = 2e-6;

#[derive(Deserialize)]
pub(super) struct Whole {
    name: String,
    device: Option<String>,
    time_s: f64,
    /// `None` for a program.
    cache: Option<Cache>,
    /// `None` unless a call queues work for a GPU.
    host_s: Option<f64>,
    method: String,
    unsteadiness: Option<Unsteadiness>,
}

#[derive(Deserialize)]
pub(super) struct Kernel {
    name: String,
    device: Option<String>,
    time_s: f64,
    gpu: Option<u64>,
    symbol: Option<String>,
    grid: Option<[u64; 3]>,
    block: Option<[u64; 3]>,
    timer: Option<String>,
}

impl Whole {
    /// Beside other results, it goes by what it is and not by the name of its script.
    pub fn case(&self, is_alone: bool) -> Case {
        let name = if is_alone { &self.name } else { "all GPU work" };
        Case {
            timings: self.timings(self.time_s, 0.0),
            ..Case::named(name.into(), self.device.clone())
        }
    }

    /// A kernel goes by its name, and so may change its launch shape, unless several share the name.
    pub fn case_of(&self, kernel: &Kernel, all: &[Kernel]) -> Case {
        let is_counted = kernel.timer.as_deref() == Some("counters");
        let overhead = if is_counted {
            DEVIATION_BY_COUNTERS
        } else {
            0.0
        };
        let mut case = Case::named(kernel.name.clone(), kernel.device.clone());
        case.timings = self.timings(kernel.time_s, overhead);
        case.key.gpu = kernel.gpu;
        let is_namesake = |other: &&Kernel| other.name == kernel.name && other.gpu == kernel.gpu;
        if all.iter().filter(is_namesake).count() > 1 {
            let text = |[x, y, z]: [u64; 3]| format!("{x}×{y}×{z}");
            if let Some((grid, block)) = kernel.grid.zip(kernel.block) {
                case.label += &format!(" <<<{}, {}>>>", text(grid), text(block));
            }
            case.key.name = case.label.clone();
            let symbol = kernel.symbol.clone();
            (case.key.parameters).extend(symbol.map(|symbol| ("symbol".into(), symbol)));
        }
        case
    }

    fn timings(&self, time: f64, overhead: f64) -> Vec<Timing> {
        let by_host = self.host_s.map_or(Timer::Cpu, |_| Timer::Synchronized);
        let is_named = |timer: &Timer| self.method.contains(timer.source());
        let timer = [Timer::Cupti, Timer::Events]
            .into_iter()
            .find(is_named)
            .unwrap_or(by_host);
        let median = Estimate::assumed(time, DEVIATION * time + overhead);
        let timing = match self.cache {
            Some(cache) => super::kernroof::timing(timer, cache, median),
            None => Timing::new(
                Kind::Warm,
                &format!("{timer} as the program ran"),
                median,
                None,
            ),
        };
        Vec::from_iter(timing.map(|timing| Timing {
            unsteadiness: self.unsteadiness.clone(),
            ..timing
        }))
    }
}

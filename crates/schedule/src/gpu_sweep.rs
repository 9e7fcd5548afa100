//! Where the model overrules the fixed rules for a tile.
//!
//! The rules come from measurements of ordinary stencils, and there they do better than the model.
//! The model does better where a layout makes a cache the limit. It ranks tiles for an H100,
//! whatever the GPU, since a call never probes and the ratios of the levels' rates differ little.

use kernroof_codegen::Sweep;
use kernroof_codegen::gpu::Schedule;

use super::{Device, Launch, Resource, predict};

/// A smaller predicted gain is within the model's error.
const LEAST_GAIN: f64 = 1.25;

/// `usual`, or a tile that is predicted to be clearly faster.
pub fn choose(sweep: &Sweep, usual: Schedule) -> Schedule {
    // Rows that all arrays share are what the rules were made for.
    // The model looks at addresses, which must not decide the order of a reduction's terms.
    if usual == Schedule::Plain || sweep.is_dense() || sweep.reduces() {
        return usual;
    }
    let device = Device::typical();
    let predicted = |schedule| {
        let (registers, is_cold) = (None, true);
        predict(
            sweep,
            Launch {
                schedule,
                registers,
                is_cold,
            },
            device,
        )
    };
    let now = predicted(usual);
    if !matches!(now.limiter(), Resource::L1 | Resource::L2) {
        return usual;
    }
    let others = Schedule::alternatives(sweep).into_iter();
    let timed = others.map(|it| (predicted(it).time, it));
    match timed.min_by(|a, b| a.0.0.total_cmp(&b.0.0)) {
        Some((time, better)) if time * LEAST_GAIN < now.time => better,
        _ => usual,
    }
}

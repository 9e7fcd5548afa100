//! What plain compiled loops typically reach on one core.
//!
//! A prediction needs what ordinary code does, and a ceiling does not tell that. So these loops have
//! no prefetching and no streaming stores, and stream at the vector width that the compiler prefers.
//!
//! All trials take turns, round after round, so that a slow spell of the machine touches each a little
//! and none wholly. A figure is the time that a fifth of its samples beat. On a quiet machine that is
//! close to the median. On a shared one it is the time while the core's other thread is idle, where a
//! median would jump between the two states.

mod columns;
mod compile;
mod instructions;
mod levels;
mod samples;
mod shapes;

use std::time::Instant;

use kernroof_machine::{Core, Mix};
use kernroof_toolchain::CCompiler;
use kernroof_units::{Cycles, Hertz, Seconds};

pub(super) use self::compile::SOURCES;
use self::compile::{compile, preferred_vector};
use self::instructions::Instructions;
use self::levels::Levels;
pub(super) use self::samples::Depth;
use self::samples::Samples;
use super::working_sets::WorkingSets;
use crate::error::{Error, Result};

/// Measures the core that this thread is pinned to. `report` is called often, and can stop it.
pub(super) fn measure(
    sets: &WorkingSets,
    depth: Depth,
    report: &mut dyn FnMut() -> Result<()>,
) -> Result<Core> {
    let compiler = CCompiler::find()?;
    let vector_bytes = preferred_vector(&compiler)?;
    let widths = [8, 16, 32, 64].into_iter();
    let widths =
        widths.filter(|&width| depth == Depth::Full || width == 8 || width == vector_bytes);
    let instructions = Instructions::compile(&compiler, widths)?;
    let mut levels = Levels::new(&compiler, vector_bytes, sets, depth)?;
    let [sample, instruction_time, level_time] = depth.times();
    let mut samples = Samples::new(sample);
    // Where rounds are slow, as with a large cache, fewer fit.
    let (start, limit) = (
        Instant::now(),
        (instruction_time + level_time) * 1.25 * depth.turns() as f64,
    );
    for turn in 0..depth.turns() {
        if turn >= 3 && Seconds::from(start.elapsed()) > limit {
            break;
        }
        report()?;
        repeat_for(instruction_time, || instructions.sample(&mut samples));
        repeat_for(level_time, || levels.sample(&mut samples));
    }
    let cycle = Instructions::cycle(&samples);
    if !(cycle.0 > 0.0 && cycle.0.is_finite()) {
        return Err(Error::StoppedClock);
    }
    let cycles = |name: &str| Some(Cycles(samples.typical(name)? / cycle));
    let mut core = Core {
        clock: Hertz(1.0 / cycle.0),
        vector_bytes,
        instructions: instructions.costs(&cycles),
        levels: levels.figures(&cycles),
        columns: levels.column_walks(&cycles),
    };
    slow_to_plain_loops(&mut core);
    Ok(core)
}

/// Short loops over several arrays do not reach the intervals of unrolled instructions. The mixes in
/// L1 tell what they do reach: the small ones for a pass, and the large ones for an access.
fn slow_to_plain_loops(core: &mut Core) {
    let passes = (64 / core.vector_bytes) as f64;
    let accesses = |mix: &Mix| f64::from(mix.read + mix.written + 2 * mix.updated);
    let mean = |which: &dyn Fn(f64) -> Option<f64>| {
        let mixes = core.levels.iter().take(1).flat_map(|level| &level.mixes);
        let each = Vec::from_iter(
            mixes.filter_map(|mix| Some(mix.cycles / passes / which(accesses(mix))?)),
        );
        each.iter().copied().sum::<Cycles>() / each.len().max(1) as f64
    };
    let pass = mean(&|count| (count <= 2.0).then_some(1.0));
    let access = mean(&|count| (count > 2.0).then_some(count));
    core.instructions.pass = core.instructions.pass.max(pass);
    for width in
        (core.instructions.widths.iter_mut()).filter(|width| width.bytes == core.vector_bytes)
    {
        width.access = width.access.max(access);
    }
}

/// Fills the compile cache for a brief measurement, on several cores. Errors show up later.
pub(super) fn compile_ahead() -> Option<()> {
    let compiler = CCompiler::find().ok()?;
    std::thread::scope(|scope| {
        scope.spawn(|| compile(&compiler, SOURCES[0], 8).is_ok());
        let width = preferred_vector(&compiler).ok()?;
        let compiler = &compiler;
        scope.spawn(move || compile(compiler, SOURCES[0], width).is_ok());
        compile(compiler, &shapes::source(), width).ok().map(drop)
    })
}

fn repeat_for(time: Seconds, mut round: impl FnMut()) {
    let start = Instant::now();
    for done in 1.. {
        round();
        // It stops where one more round would end further from the time.
        if Seconds::from(start.elapsed()) * (1.0 + 0.5 / f64::from(done)) >= time {
            return;
        }
    }
}

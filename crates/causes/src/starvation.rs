//! Units that lack work: idle multiprocessors, too few warps on each, or too little in flight for a warp.

use kernroof_units::Seconds;
use kernroof_units::text::counted;

use crate::evidence::{Evidence, SECTOR_BYTES, WARP, percent};
use crate::load::{BLOCK_START, Load, share};
use crate::remedies::{Found, Remedy};
use crate::residency::{ENOUGH_WARPS, Residency, Scarce, grid_figures};

/// Many things keep a kernel somewhat below its roof, so too few warps are blamed only for a wide gap.
const WIDE_GAP: f64 = 1.4;
/// On average, fewer than this share of the multiprocessors have work.
const UNEVEN: f64 = 0.8;
/// The share of their time that starved warps wait for loads.
const WAITING: f64 = 0.6;
/// A lane that moves no more than this in an access needs needlessly many of them.
const NARROW_BYTES: f64 = 4.0;
/// Work that is split among more blocks has their results to combine, and still waits for its loads.
const COST_OF_SPLITTING: f64 = 1.25;
/// Blocks that take this share of the time only to start are too short,
const STARTING: f64 = 0.6;
/// and with fewer threads than this they are also too small.
const USUAL_THREADS: u32 = 128;

/// `wastes` are what else has been found.
pub(crate) fn starvation(evidence: &Evidence, load: &Load, wastes: &[Found]) -> Option<Found> {
    let residency = Residency::of(evidence);
    let fed = Load {
        spread: 1.0,
        waves: Seconds(0.0),
        ..*load
    };
    if load.spread < UNEVEN
        && let Some(found) = idle_multiprocessors(evidence, load, &fed, residency)
    {
        return Some(found);
    }
    let is_explained = !wastes.is_empty() && fed.time() > evidence.time * 0.5;
    if is_explained || evidence.time < fed.time() * WIDE_GAP {
        return None;
    }
    let is_waiting = waiting(load) >= WAITING;
    let has_few_threads = residency.waves < 0.6 && load.counts.occupancy < ENOUGH_WARPS;
    let has_little_room = residency.occupancy < ENOUGH_WARPS
        || residency.scarce == Scarce::Blocks && residency.occupancy <= 0.5;
    let has_short_blocks = starting(evidence) >= STARTING;
    // Kernels for the tensor cores are built to need few warps.
    let needs_warps = load.counts.tensor_share < 0.1;
    if needs_warps && has_few_threads && !(is_waiting && gathers(evidence)) {
        small_grid(evidence, &fed)
    } else if has_short_blocks && evidence.block_threads() < USUAL_THREADS {
        small_blocks(evidence, load, residency)
    } else if needs_warps && has_little_room && !has_few_threads {
        low_occupancy(evidence, load, residency)
    } else if is_waiting || has_short_blocks {
        latency(evidence, fed)
    } else {
        None
    }
}

fn found(remedy: Remedy, figures: String, gain: f64) -> Option<Found> {
    (gain >= WIDE_GAP).then_some(Found {
        remedy,
        figures,
        gain: Some(gain),
    })
}

/// The share of their time that its warps wait for loads.
fn waiting(load: &Load) -> f64 {
    load.pipes.load_wait_cycles / load.pipes.warp_cycles.max(1.0)
}

/// The share of the time that it takes to start its blocks one after another.
fn starting(evidence: &Evidence) -> f64 {
    (BLOCK_START * evidence.shape.blocks() as f64 / evidence.time).min(1.0)
}

/// Whether its lanes load from places of their own, as they do when they follow pointers.
fn gathers(evidence: &Evidence) -> bool {
    (evidence.accesses())
        .is_some_and(|all| all.global_sectors * SECTOR_BYTES > 2.0 * all.global_bytes)
}

fn idle_multiprocessors(
    evidence: &Evidence,
    load: &Load,
    fed: &Load,
    residency: Residency,
) -> Option<Found> {
    let time = evidence.time;
    if evidence.shape.blocks() < evidence.gpu.multiprocessors.into() {
        return small_grid(evidence, fed);
    }
    let even = Load {
        spread: 1.0,
        ..*load
    };
    let figures = format!(
        "{}, and the multiprocessors are idle for {} of the time while the last ones finish",
        residency.wave_figures(evidence),
        percent(1.0 - load.spread)
    );
    found(
        Remedy::EvenOut,
        figures,
        time / even.time().max(time * load.spread),
    )
}

fn small_grid(evidence: &Evidence, fed: &Load) -> Option<Found> {
    let gain = evidence.time / (fed.time() * COST_OF_SPLITTING);
    found(Remedy::MoreBlocks, grid_figures(evidence), gain)
}

fn small_blocks(evidence: &Evidence, load: &Load, residency: Residency) -> Option<Found> {
    let filled = evidence.filled_lanes();
    let mut full = load.at_full_occupancy(residency).with_instructions(filled);
    (full.waves, full.requests) = (full.waves * filled, full.requests * filled);
    let figures = format!(
        "Starting its {} of {} takes {} of the time",
        counted(evidence.shape.blocks(), evidence.block_noun()),
        counted(evidence.block_threads(), "thread"),
        percent(starting(evidence))
    );
    found(Remedy::LargerBlocks, figures, evidence.time / full.time())
}

fn low_occupancy(evidence: &Evidence, load: &Load, residency: Residency) -> Option<Found> {
    let full = load.at_full_occupancy(residency);
    let figures = format!(
        "{}, which leaves its busiest unit idle for {} of the time",
        residency.figures(evidence),
        percent(1.0 - evidence.bounds.first()?.time_s / evidence.time)
    );
    found(
        Remedy::for_occupancy(residency.scarce),
        figures,
        evidence.time / full.time(),
    )
}

fn latency(evidence: &Evidence, mut fed: Load) -> Option<Found> {
    let mut figures = format!(
        "Its warps wait for loads for {} of their time, at an occupancy of {}",
        percent(waiting(&fed)),
        percent(fed.counts.occupancy)
    );
    if let Some(accesses) = evidence.accesses().filter(|all| all.global_requests > 0.0) {
        let width = accesses.global_bytes / accesses.global_requests / WARP;
        let in_all = accesses.global_bytes / evidence.shape.threads();
        figures += &format!(". A thread moves {in_all:.0} bytes, {width:.1} at a time");
        if width <= NARROW_BYTES && !gathers(evidence) {
            // Wider accesses also spare instructions.
            fed = fed.with_instructions(0.5);
            fed.l1 = fed.l1 * share(width, NARROW_BYTES);
            fed.requests = fed.requests * share(width, NARROW_BYTES);
        }
    }
    found(Remedy::MoreInFlight, figures, evidence.time / fed.time())
}

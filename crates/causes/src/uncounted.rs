//! What the launch and the machine code show without counters. It may cost nothing, so only the plain
//! cases are named, none has a gain, and a library's choices are trusted.

use kernroof_results::code::Language;
use kernroof_units::{Bytes, Seconds};

use crate::evidence::{Evidence, percent};
use crate::remedies::{Found, Remedy};
use crate::residency::{Residency, Scarce, grid_figures, shared_bytes};

/// A shorter kernel spends much of its time starting and ending.
const LONG: Seconds = Seconds(10e-6);
/// From this share of an estimated roof on, nothing much is wrong.
const NEAR_ITS_ROOF: f64 = 0.7;
/// The share of the instructions from which a kind of them matters.
const MANY: f64 = 0.05;
const LOW_OCCUPANCY: f64 = 0.2;
/// So much shared memory and so many registers together are the tiles of a product, which need few warps.
const TILE_BYTES: u64 = 16 << 10;
const TILE_REGISTERS: u16 = 64;
/// The waves are on average filled to less than this.
const POORLY_FILLED: f64 = 0.7;

pub(crate) fn suspects(evidence: &Evidence) -> Vec<Found> {
    let roof = evidence.bounds.first().map(|roof| roof.time_s);
    let is_near = roof.is_some_and(|roof| roof > evidence.time * NEAR_ITS_ROOF);
    if is_near || evidence.time < LONG || evidence.language == Language::Library {
        return Vec::new();
    }
    let all = [spills, float64, grid, occupancy].into_iter();
    let found = all.filter_map(|rule: fn(&Evidence) -> _| rule(evidence));
    let without_gain = |(remedy, figures)| Found {
        remedy,
        figures,
        gain: None,
    };
    found.map(without_gain).collect()
}

fn spills(evidence: &Evidence) -> Option<(Remedy, String)> {
    let compiled = evidence.code?.compiled?;
    let figures = format!(
        "With {} registers a thread it keeps {} in local memory, which {} of its code accesses",
        evidence.resources.registers,
        Bytes(compiled.local_bytes.into()),
        percent(compiled.local_share)
    );
    (compiled.local_share >= MANY).then(|| (Remedy::for_local_memory(evidence), figures))
}

fn float64(evidence: &Evidence) -> Option<(Remedy, String)> {
    let compiled = evidence.code?.compiled?;
    let figures = format!(
        "It converts float32 to float64, and {} of its code computes in that",
        percent(compiled.float64_share)
    );
    (compiled.float64_conversions > 0 && compiled.float64_share >= MANY)
        .then_some((Remedy::SinglePrecision, figures))
}

fn grid(evidence: &Evidence) -> Option<(Remedy, String)> {
    if evidence.shape.blocks() < u64::from(evidence.gpu.multiprocessors) / 2 {
        return Some((Remedy::MoreBlocks, grid_figures(evidence)));
    }
    let residency = Residency::of(evidence);
    // The blocks of a last wave spread out, so it is the fullest multiprocessor that counts.
    let rounds = residency.waves * f64::from(residency.blocks);
    (rounds > 1.0 && rounds / rounds.ceil() < POORLY_FILLED)
        .then(|| (Remedy::EvenOut, residency.wave_figures(evidence)))
}

fn occupancy(evidence: &Evidence) -> Option<(Remedy, String)> {
    let residency = Residency::of(evidence);
    let has_tiles =
        shared_bytes(evidence) >= TILE_BYTES && evidence.resources.registers > TILE_REGISTERS;
    let is_low = residency.occupancy < LOW_OCCUPANCY && !has_tiles
        || residency.scarce == Scarce::Blocks && residency.occupancy <= 0.5;
    (is_low && residency.waves > 1.0).then(|| {
        let remedy = Remedy::for_occupancy(residency.scarce);
        (remedy, residency.figures(evidence))
    })
}

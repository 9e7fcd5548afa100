//! Work that is done and not needed. Each rule gives the load without it.

use kernroof_cuda::{Accesses, Arithmetic, Counts};
use kernroof_results::code::Language;
use kernroof_units::{Bytes, Flops, Seconds};

use crate::evidence::{Evidence, LINE_BYTES, SECTOR_BYTES, WARP, percent};
use crate::load::{Load, share};
use crate::remedies::{Found, Remedy};

/// A smaller gain is within the error of the prediction.
pub(crate) const WORTHWHILE: f64 = 1.2;
/// A new design has to promise more.
const WORTH_A_REWRITE: f64 = 1.5;
/// A load that takes this share of the time is all that holds the kernel up,
const EXPLAINS_ALL: f64 = 0.6;
/// and below this share something else does.
const EXPLAINS_NOTHING: f64 = 0.35;
/// Sectors, lines or wavefronts beyond this multiple of the needed ones are no accident of alignment.
const EXCESS: f64 = 1.5;
/// Predicates alone leave more of the lanes on.
const FEW_LANES: f64 = 0.65;
/// Data that is fetched so many times could be kept instead.
const FETCHED_AGAIN: f64 = 3.0;
/// The operations for each byte that a tile of 128 by 256 loads in 16 bits.
const LARGEST_TILE: f64 = 85.0;
/// With fewer operations for each byte of memory, a kernel is a filter or a thin product, which leaves
/// most of a tensor core's tile empty.
const DENSE_PRODUCT: f64 = 32.0;
const SHORTEST_BYTES: f64 = 2.0;

/// What a rule has found.
struct Waste<'a> {
    remedy: Remedy,
    figures: String,
    without: Load<'a>,
}

type Rule = for<'a> fn(&Evidence, Load<'a>) -> Option<Waste<'a>>;

const FLAWS: [Rule; 7] = [
    uncoalesced,
    bank_conflicts,
    spills,
    atomics,
    shared_atomics,
    divergence,
    float64,
];
/// Only for a kernel without any of the flaws, and only the first that pays.
const DESIGNS: [Rule; 2] = [little_reuse, no_tensor_cores];

pub(crate) fn wastes(evidence: &Evidence, load: &Load) -> Vec<Found> {
    let weighed = |rule: Rule, least| weigh(rule(evidence, *load)?, load, evidence.time, least);
    let mut found = Vec::from_iter(FLAWS.iter().filter_map(|&rule| weighed(rule, WORTHWHILE)));
    if found.is_empty() {
        found.extend((DESIGNS.iter()).find_map(|&rule| weighed(rule, WORTH_A_REWRITE)));
    }
    found
}

/// What the load leaves unexplained of the time is taken to shrink with it, but not to vanish.
fn weigh(waste: Waste, load: &Load, time: Seconds, least: f64) -> Option<Found> {
    let (now, then) = (load.time(), waste.without.time());
    let gain = time.min(now / EXPLAINS_ALL) / then;
    (now / time >= EXPLAINS_NOTHING && gain.min(now / then) >= least).then_some(Found {
        remedy: waste.remedy,
        figures: waste.figures,
        gain: Some(gain),
    })
}

fn flops(counts: &Counts, wanted: Arithmetic) -> f64 {
    let own = counts.operations.iter().find(|(kind, _)| *kind == wanted);
    own.map_or(0.0, |(_, flops)| flops.0)
}

/// The share of the lanes that an instruction has on.
fn lanes(accesses: &Accesses) -> f64 {
    share(accesses.lane_instructions, WARP * accesses.instructions)
}

/// The same, less the accesses of its atomics.
fn without_atomics(all: &Accesses) -> Accesses {
    let sectors = all.global_sectors - all.atomic_sectors;
    Accesses {
        global_requests: all.global_requests - all.atomic_requests,
        global_bytes: all.loaded_bytes + all.stored_bytes,
        global_sectors: sectors,
        global_lines: (all.global_lines - all.atomic_sectors)
            .max(sectors * SECTOR_BYTES / LINE_BYTES),
        atomic_sectors: 0.0,
        ..*all
    }
}

fn uncoalesced<'a>(_: &Evidence, load: Load<'a>) -> Option<Waste<'a>> {
    let all = load.counts.accesses.as_ref()?;
    // Atomics that meet on their addresses are scattered by their nature, and stay as they are.
    let (accesses, staying) =
        if all.atomic_sectors == 0.0 || load.global_atomics().are_like_stores() {
            (*all, 0.0)
        } else {
            (without_atomics(all), load.pipes.atomic_sectors)
        };
    let needed = |unit: f64| (accesses.global_bytes / unit).max(accesses.global_requests);
    let (sectors, lines) = (needed(SECTOR_BYTES), needed(LINE_BYTES));
    let is_scattered = accesses.global_sectors > EXCESS * sectors
        || accesses.global_lines > EXCESS * EXCESS * lines;
    if !is_scattered {
        return None;
    }
    let [loaded, stored] = load.counts.useful_bytes()?;
    let local = accesses.local_sectors * SECTOR_BYTES;
    let added = accesses.global_bytes - accesses.loaded_bytes - accesses.stored_bytes;
    // L2 fetches what atomics add to.
    let fetched = loaded.0 + local + added + staying * SECTOR_BYTES;
    let mut without = (load.moving_only(fetched, stored.0 + local + staying * SECTOR_BYTES))
        .without_wavefronts(accesses.global_lines - lines);
    let requests = share(lines + staying, accesses.global_lines + staying);
    without.requests = without.requests.min(load.requests * requests);
    without.atomics = load.atomics * share(added, accesses.atomic_sectors * SECTOR_BYTES);

    let of_loads = accesses.global_sectors - accesses.stored_sectors - accesses.atomic_sectors;
    let kinds = [
        ("stores", accesses.stored_bytes, accesses.stored_sectors),
        ("atomics", added, accesses.atomic_sectors),
        ("loads", accesses.loaded_bytes, of_loads),
    ];
    let unused = |&(_, used, sectors): &(&str, f64, f64)| sectors * SECTOR_BYTES - used;
    let (noun, used, sectors) =
        (kinds.into_iter()).max_by(|a, b| unused(a).total_cmp(&unused(b)))?;
    let touched = sectors * SECTOR_BYTES;
    let figures = format!(
        "Its {noun} use {} of the {} in the sectors that they touch, and a warp's access spans {:.1} \
         cache lines where {:.1} would do",
        percent(share(used, touched)),
        Bytes(touched),
        accesses.global_lines / accesses.global_requests,
        lines / accesses.global_requests
    );
    Some(Waste {
        remedy: Remedy::Coalesce,
        figures,
        without,
    })
}

/// The hardware's own counter of conflicts also counts waits for other traffic, so this goes by the
/// wavefronts beyond those that the widest accesses could need.
fn bank_conflicts<'a>(_: &Evidence, load: Load<'a>) -> Option<Waste<'a>> {
    let accesses = load.counts.accesses.as_ref()?;
    let needed = accesses.shared_requests + accesses.further_words;
    let excess = (accesses.shared_wavefronts - needed).max(0.0) + accesses.tile_conflicts;
    let all = load.pipes.l1_wavefronts;
    let excess = excess.min(all - accesses.shared_bytes / LINE_BYTES);
    let figures = format!(
        "Conflicts between shared memory's banks take {} of L1's cycles",
        percent(share(excess, all))
    );
    (all > EXCESS * (all - excess)).then(|| Waste {
        remedy: Remedy::Pad,
        figures,
        without: load.without_wavefronts(excess),
    })
}

fn spills<'a>(evidence: &Evidence, load: Load<'a>) -> Option<Waste<'a>> {
    let accesses = (load.counts.accesses.as_ref()).filter(|all| all.local_requests > 0.0)?;
    let local = accesses.local_sectors * SECTOR_BYTES;
    let stored = accesses.stored_sectors * SECTOR_BYTES;
    let loaded = accesses.global_sectors * SECTOR_BYTES - stored;
    let mut without = (load.moving_only(loaded, stored))
        .without_wavefronts((local / LINE_BYTES).max(accesses.local_requests));
    without.issue = load.issue * (1.0 - share(accesses.local_requests, accesses.instructions));
    let figures = format!(
        "With {} registers a thread it moves {} through local memory, beside {} of its own data",
        evidence.resources.registers,
        Bytes(local),
        Bytes(accesses.global_bytes)
    );
    Some(Waste {
        remedy: Remedy::for_local_memory(evidence),
        figures,
        without,
    })
}

fn atomics<'a>(_: &Evidence, load: Load<'a>) -> Option<Waste<'a>> {
    let counts = load.counts;
    let stored = (counts.accesses.as_ref()).map_or(counts.memory_written.0, |accesses| {
        accesses.stored_sectors * SECTOR_BYTES
    });
    let without = Load {
        atomics: Seconds(0.0),
        ..load.moving_only(counts.l2_read.0, stored)
    };
    let sign = match load.global_atomics().colliding_lanes() {
        Some(lanes) => format!("{lanes:.0} lanes of a warp add to the same address"),
        None => format!(
            "they occupy the busiest part of L2 for {} of the time",
            percent(load.pipes.atomics)
        ),
    };
    let figures = format!("Its atomics on global memory wait for each other: {sign}");
    let matter = load.atomics > load.requests * 0.25;
    (matter && !load.global_atomics().are_like_stores()).then_some(Waste {
        remedy: Remedy::ReduceFirst,
        figures,
        without,
    })
}

/// Those on floats are loops, in which a lane tries again until it has won.
fn retries_atomics(accesses: &Accesses) -> bool {
    accesses.shared_atomics > 0.05 * accesses.instructions && lanes(accesses) < FEW_LANES
}

fn shared_atomics<'a>(_: &Evidence, load: Load<'a>) -> Option<Waste<'a>> {
    let accesses = (load.counts.accesses.as_ref()).filter(|all| all.shared_atomics > 0.0)?;
    let mut without = load.without_wavefronts(accesses.shared_atomic_wavefronts);
    if retries_atomics(accesses) {
        without = without.with_instructions(lanes(accesses) / 2.0);
        without.l1 = without.l1 * lanes(accesses);
    }
    let figures = format!(
        "Atomics on shared memory take {} of L1's cycles, and {} of the lanes are on",
        percent(share(
            accesses.shared_atomic_wavefronts,
            load.pipes.l1_wavefronts
        )),
        percent(lanes(accesses))
    );
    Some(Waste {
        remedy: Remedy::ReduceFirst,
        figures,
        without,
    })
}

fn divergence<'a>(evidence: &Evidence, load: Load<'a>) -> Option<Waste<'a>> {
    let accesses = (load.counts.accesses.as_ref()).filter(|all| !retries_atomics(all))?;
    let lanes = lanes(accesses);
    let without = Load {
        special: load.special * lanes,
        l1: load.l1 * lanes,
        ..load.with_instructions(lanes)
    };
    // One lane starts a product for all.
    (lanes < FEW_LANES && load.tensor < load.issue * 0.25).then(|| Waste {
        remedy: if evidence.filled_lanes() < FEW_LANES {
            Remedy::FillWarps
        } else {
            Remedy::Converge
        },
        figures: format!(
            "Its instructions have {:.1} of a warp's 32 lanes on",
            lanes * WARP
        ),
        without,
    })
}

fn float64<'a>(evidence: &Evidence, load: Load<'a>) -> Option<Waste<'a>> {
    let accesses = load.counts.accesses.as_ref()?;
    let doubles = flops(load.counts, Arithmetic::Float64);
    // A kernel whose data is float64 has nothing to convert.
    let converts = match evidence.code.and_then(|code| code.compiled) {
        Some(compiled) => compiled.float64_conversions > 0,
        None => accesses.further_words == 0.0,
    };
    if doubles == 0.0 || accesses.conversions == 0.0 || !converts {
        return None;
    }
    // Each brings about one more instruction along, to load a constant or to handle special cases. The
    // functions of float64 branch by their arguments, so its instructions have no more lanes on than others.
    let gone = (accesses.conversions + doubles) / (WARP * lanes(accesses));
    let kept = (1.0 - share(gone, accesses.instructions)).max(0.25);
    let without = Load {
        special: Seconds(0.0),
        compute: Seconds(0.0),
        ..load.with_instructions(kept)
    };
    let figures = format!(
        "It converts float32 to float64, and does {} in that",
        Flops(doubles)
    );
    Some(Waste {
        remedy: Remedy::SinglePrecision,
        figures,
        without,
    })
}

fn little_reuse<'a>(_: &Evidence, load: Load<'a>) -> Option<Waste<'a>> {
    let (counts, accesses) = (load.counts, load.counts.accesses.as_ref()?);
    let [loaded, _] = counts.useful_bytes()?;
    let fetches = loaded / (counts.memory_read + counts.memory_written).max(Bytes(1.0));
    let is_bound_by_caches = load.l1.max(load.l2).max(load.requests) > load.issue.max(load.memory);
    if fetches < FETCHED_AGAIN || !is_bound_by_caches {
        return None;
    }
    // A tile in registers needs about one further instruction for each of arithmetic.
    let issue = (load.compute * 2.0).max(load.issue * 0.25).min(load.issue);
    let operations: Flops = counts.operations.iter().map(|&(_, flops)| flops).sum();
    let left = (1.0 / fetches.min(8.0)).max(share(operations.0 / loaded.0, LARGEST_TILE));
    // Its stores stay.
    let in_l2 = 1.0 - (1.0 - left) * share(counts.l2_read.0, counts.l2.0);
    let without = Load {
        l1: load.l1 * left,
        l2: load.l2 * in_l2,
        requests: load.requests * in_l2,
        waves: load.waves * left,
        ..load.with_instructions(share(issue.0, load.issue.0))
    };
    let figures = format!(
        "It loads {loaded}, of which {} come from L2 and {} from memory, and does {:.1} operations for \
         each byte that passes L1",
        counts.l2_read,
        counts.memory_read,
        operations.0 / loaded.0.max(accesses.shared_bytes)
    );
    Some(Waste {
        remedy: Remedy::LargerTiles,
        figures,
        without,
    })
}

/// The operations of float32 and 16 bits outside the tensor cores.
fn short_flops(counts: &Counts) -> f64 {
    flops(counts, Arithmetic::Float32) + flops(counts, Arithmetic::Float16)
}

/// Whether its multiply-adds take their factors from data that is loaded again and again. `loaded` are
/// the bytes from global memory.
fn looks_like_a_product(counts: &Counts, accesses: &Accesses, loaded: f64) -> bool {
    let flops = short_flops(counts) + flops(counts, Arithmetic::Float64);
    let fetched = loaded + accesses.shared_bytes;
    let most_for_a_byte = if accesses.shared_bytes > loaded {
        32.0
    } else {
        4.0
    };
    fetched > FETCHED_AGAIN * (counts.memory_read + counts.memory_written).0
        && (0.2..most_for_a_byte).contains(&(flops / fetched))
}

/// Whether its operations could go to the tensor cores. A factor that all lanes share is few bytes, so
/// this also tries the shortest number for each lane.
pub fn may_be_a_product(counts: &Counts) -> bool {
    counts.accesses.as_ref().is_some_and(|all| {
        let for_each_lane = all.global_requests * WARP * SHORTEST_BYTES;
        ([all.loaded_bytes, for_each_lane].into_iter())
            .any(|loaded| looks_like_a_product(counts, all, loaded))
    })
}

fn no_tensor_cores<'a>(evidence: &Evidence, load: Load<'a>) -> Option<Waste<'a>> {
    let (counts, accesses) = (load.counts, load.counts.accesses.as_ref()?);
    let flops = short_flops(counts);
    let multiply_adds = share(flops / 2.0, accesses.lane_instructions);
    // A library does without them because it was told to, which the advice on the whole covers.
    if multiply_adds < 0.6
        || !looks_like_a_product(counts, accesses, accesses.loaded_bytes)
        || flops < DENSE_PRODUCT * (counts.memory_read + counts.memory_written).0
        || evidence.language == Language::Library
    {
        return None;
    }
    let without = Load {
        tensor: load.tensor + Flops(flops) / evidence.gpu.tf32?,
        compute: Seconds(0.0),
        l1: load.l1 * 0.25,
        ..load.with_instructions((1.0 - multiply_adds) / 2.0)
    };
    let figures = format!(
        "{} of its instructions are multiply-adds of reused data, as in a matrix product, and its {} go \
         past the tensor cores",
        percent(multiply_adds),
        Flops(flops)
    );
    Some(Waste {
        remedy: Remedy::TensorCores,
        figures,
        without,
    })
}

//! The time of fused steps on a GPU.
//!
//! The rates are a device's. How they combine is not derived, but follows sweeps over some 1000
//! pipelines on an H100, for stars, boxes, coupled fields and waves in both precisions.

use kernroof_codegen::Rule;
use kernroof_codegen::gpu::fused::{Demand, Pass, Pipeline};
use kernroof_codegen::gpu::partials;
use kernroof_units::{Bytes, Seconds};
use serde::{Deserialize, Serialize};

use super::device::{Device, time_of};
use super::hardware::{LINE, WARP};
use super::instructions::Instructions;
use super::overlap::trip;

/// What a thread needs beside its data for positions and addresses.
const OTHER_REGISTERS: i64 = 40;
/// What it needs besides at borders, unless each new plane takes the registers of the old one.
const BORDER_REGISTERS: i64 = 16;
/// And for each step beyond two, in a tile of several rows.
const STEP_REGISTERS: i64 = 4;
/// Shared memory takes the room in L1 that makes spills cheap, so a core risks none beside it.
const SHARING_REGISTERS: i64 = 20;
const MOST_REGISTERS: i64 = 255;
/// The most instructions in a body of the loop, which bounds the time to compile it.
const MOST_INSTRUCTIONS: f64 = 4000.0;
/// What a round spends on its counter, its addresses and its conditions.
const ROUND_INSTRUCTIONS: f64 = 12.0;
/// The share of the cells that two tiles load which has left L2 before the second does.
const LOST_OVERLAP: f64 = 0.6;
/// Tiles that drift apart for so many planes lose each other's half of a sector from L2, which costs as
/// much as so many sectors that are written in part.
const DRIFT_PLANES: f64 = 128.0;
const SPLIT_SECTOR: f64 = 4.0;
/// What a ghost cell's instruction takes of L1 in a thread, whether that has such a cell or not.
const GHOST_BYTES: f64 = 20.0;
/// A move stands between a level's result and the next level, so it costs more than its issue.
const MOVE_INSTRUCTIONS: i64 = 3;
/// In tiles of several rows, each step beyond the usual number costs this share more than the rates explain.
const USUAL_DEPTH: i64 = 4;
const STEP_SURCHARGE: f64 = 0.03;
/// What a core fetches beside its cells, for each row of each field.
const CORE_ROW_LINES: f64 = 1.3;
/// Tiles that run for longer than this, in units of their extra planes, drift further apart.
const LONGEST_RUN: i64 = 12;

/// A way to run a fused pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fusion {
    /// The code.
    pub pipeline: Pipeline,
    /// The planes that each tile stores.
    pub planes: i64,
}

/// What the model expects of a [`Fusion`], for each step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fused {
    /// What it is about.
    pub fusion: Fusion,
    /// The time of a step.
    pub step: Seconds,
    /// Those of a thread, as estimated.
    pub registers: i64,
}

/// `pipeline` with as many resident blocks as fit, and the best number of planes. `None` if it
/// does not fit at all.
pub fn predict_fused(rule: &Rule, pipeline: Pipeline, device: &Device) -> Option<Fused> {
    let pass = Pass::new(rule, pipeline)?;
    let estimate = Estimate::new(&pass, pipeline, device)?;
    let count = rule.counts()[0];
    let longest = match estimate.demand.exchanged_bytes {
        0 => count,
        _ => LONGEST_RUN * pass.extra_planes().max(8),
    };
    let chunks = std::iter::successors(Some((count + longest - 1) / longest), |planes| {
        Some(planes + (planes / 16).max(1))
    });
    let all = (chunks.take_while(|&chunks| chunks <= count))
        .map(|chunks| estimate.with_planes((count + chunks - 1) / chunks));
    all.min_by(|a, b| a.step.0.total_cmp(&b.step.0))
}

/// A pipeline that fits the device.
struct Estimate<'a> {
    pass: &'a Pass<'a>,
    device: &'a Device,
    pipeline: Pipeline,
    demand: Demand,
    registers: i64,
    /// What a warp issues in a round, and its share of the device's time for that.
    round: Instructions,
}

impl<'a> Estimate<'a> {
    fn new(pass: &'a Pass, pipeline: Pipeline, device: &'a Device) -> Option<Self> {
        let (demand, sweep, cells) = (
            pass.demand(),
            pass.rule.sweep(),
            pipeline.rows * pipeline.lanes,
        );
        let new_words = pass.rule.new_words() * cells;
        let beside = if pass.rule.is_core() {
            2 * new_words + SHARING_REGISTERS * demand.exchanged_bytes.signum()
        } else if demand.passing_words > new_words {
            let steps = (pipeline.depth - 2) * demand.exchanged_bytes.signum();
            demand.passing_words + BORDER_REGISTERS + STEP_REGISTERS * steps
        } else {
            demand.passing_words
        };
        let registers = demand.held_words
            + demand.loading_words
            + demand.ghost_words
            + beside
            + OTHER_REGISTERS;

        let cell = Instructions::of_body(sweep.body(), device);
        let updates = (cells * pipeline.depth) as f64;
        let moves = demand.shuffles
            + if pass.rule.is_core() {
                0
            } else {
                MOVE_INSTRUCTIONS * demand.moves
            }
            + demand.exchanged_bytes / 16
            + 2 * (demand.transfers[0] + demand.transfers[1]);
        let count =
            cell.count * updates + moves as f64 + ROUND_INSTRUCTIONS + ghost_loads(pass, &demand);
        let (limits, threads) = (device.limits, pipeline.threads as u32);
        // The driver keeps a kibibyte of each block's shared memory.
        let reserved = 1024 + partials::shared_bytes(sweep.body());
        let by_memory = limits.shared_bytes as i64 / (demand.shared_bytes + reserved);
        let fits = registers <= MOST_REGISTERS.min((limits.registers / threads / 8 * 8).into())
            && count * demand.unrolled as f64 <= MOST_INSTRUCTIONS
            && by_memory > 0;
        fits.then(|| Self {
            pass,
            device,
            pipeline: Pipeline {
                resident_blocks: by_memory
                    .min(device.resident_blocks(threads, registers as u32).into()),
                ..pipeline
            },
            demand,
            registers,
            round: Instructions {
                count,
                time: (device.issue() * count).max(cell.time * updates),
            },
        })
    }

    /// What memory spends on the sectors that two tiles write.
    fn split_sectors(&self, run: i64) -> Seconds {
        let ([planes, rows, _], [_, columns]) = (self.pass.rule.counts(), self.pass.tiling.tiles);
        let seams = (planes * rows * (columns - 1)) as f64 * self.demand.split_sectors;
        self.device.costs.partial_sector
            * (SPLIT_SECTOR * seams * (run as f64 / DRIFT_PLANES).min(1.0))
    }

    fn with_planes(&self, planes: i64) -> Fused {
        let (rule, pass, device) = (self.pass.rule, self.pass, self.device);
        let (pipeline, demand) = (self.pipeline, self.demand);
        let (count, [tiles_y, tiles_x]) = (rule.counts()[0], pass.tiling.tiles);
        let chunks = (count + planes - 1) / planes;
        let blocks = (tiles_y * tiles_x * chunks) as f64;
        let rounds = count as f64 / chunks as f64 + pass.extra_planes() as f64;
        let all_threads = |bytes: i64| Bytes((bytes * pipeline.threads) as f64 * blocks * rounds);
        let cells = pipeline.rows * pipeline.lanes;
        let threads = rule.sweep().placement().cells() as f64 / cells as f64;
        let [needed, stored] = demand.bytes.map(|bytes| Bytes(bytes as f64 * threads));

        let loaded = all_threads(demand.bytes[0]);
        let distinct = needed * (rounds * chunks as f64 / count as f64);
        let lost = LOST_OVERLAP / if tiles_y > 1 { 1.0 } else { 4.0 };
        // Memory sends whole lines, and narrow rows use its pages badly.
        let row = pass.tiling.size[1] * demand.bytes[0] / cells;
        let lines = if rule.is_core() {
            CORE_ROW_LINES * demand.loaded_fields as f64
        } else {
            2.0
        };
        let fetched = loaded * (1.0 + lines * LINE as f64 / row.max(1) as f64);
        let from_memory = distinct + (fetched - distinct) * lost;
        let memory = if needed + stored <= device.l2_capacity / 2.0 {
            Seconds(0.0)
        } else {
            time_of(&device.memory, from_memory, stored) + self.split_sectors(planes)
        };
        let l2 = time_of(&device.l2, loaded, stored * demand.store_spread);
        // A load passes L1 when it is asked for ahead, when it arrives and when it is read.
        let shuffled = demand.shuffles * LINE as i64 / i64::from(WARP);
        let passed = shuffled + demand.exchanged_bytes + 3 * demand.bytes[0] + demand.bytes[1];
        let l1 =
            all_threads(1) * (passed as f64 + GHOST_BYTES * ghost_loads(pass, &demand)) / device.l1;
        let computing = self.round.time * (all_threads(1).0 / f64::from(WARP));

        // A warp issues every other cycle at best, and half of the wait for L2 shows.
        let ahead = pipeline.loads_ahead();
        let copies = &device.costs.l2_copies;
        let wait = trip(copies, device.multiprocessors, Seconds(0.0));
        let alone = (device.costs.dependent_instruction * self.round.count + wait / ahead as f64)
            / 2.0
            * rounds
            + wait;
        let waves = blocks / (device.multiprocessors * pipeline.resident_blocks as f64);
        let latency = alone * waves.max(1.0);
        // Warps exchange and compute partly in turn.
        let core = computing + l1 / 2.0;
        let sharing = blocks / device.multiprocessors;
        let core = core * (sharing.ceil() / sharing);
        let steady = [memory, l2, core, latency]
            .iter()
            .map(|time| time.0.powi(5))
            .sum::<f64>()
            .powf(0.2);
        let has_rows = !rule.is_core() && pass.tiling.size[0] > 1;
        let further_steps = (pipeline.depth - USUAL_DEPTH) * i64::from(has_rows);
        let steady = steady * (1.0 + STEP_SURCHARGE * further_steps as f64);
        // The last wave leaves the device partly idle.
        let time = Seconds(steady * (1.0 + 0.25 / waves.max(1.0))) + device.overhead;

        Fused {
            fusion: Fusion { pipeline, planes },
            step: time.max(device.launch_interval) / pipeline.depth as f64,
            registers: self.registers,
        }
    }
}

/// Those of a mean tile. Only the outer ones have any.
fn ghost_loads(pass: &Pass, demand: &Demand) -> f64 {
    let inner = |axis: usize| {
        pass.tiling.inner(pass.rule, axis).count() as f64 / pass.tiling.tiles[axis] as f64
    };
    demand.ghost_loads as f64 * (1.0 - inner(0) * inner(1))
}

//! Which values a thread of a fused pass holds, and for how long.
//!
//! In each round of the loop along z, every *stage* gets one new plane: by loading it, or by computing
//! a step. A value's *age* is the number of rounds since then. A thread needs its own cells of a
//! stage at some ages, and some of its neighbours'. It fetches those when they are first needed, and
//! from then on keeps them like its own. Shared memory takes a round, as there is one barrier in each.

use std::collections::btree_map::{BTreeMap, Entry};

use kernroof_ir::Border;

use super::pipeline::{Demand, Pipeline};
use super::tiling::Tiling;
use crate::gpu::schedule::{SECTOR_BYTES, VECTOR_BYTES};
use crate::rule::{Read, Rule};

/// A longer window is shifted by moves, since unrolling it would make too much code.
const MOST_UNROLLED: i64 = 5;

/// A field after so many steps of the pass. Up to zero it is loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Stage {
    pub time: i64,
    pub field: usize,
}

/// A row and a lane, counted from the thread's first. They may be a neighbour's.
pub(super) type Cell = [i64; 2];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ghosts {
    /// From the array that plain stepping would read.
    Loaded,
    /// From the last stage that had the same array, which is still in the registers.
    Like(Stage),
}

/// A row of a stage at some age.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct AgedRow {
    pub stage: Stage,
    pub row: i64,
    pub age: i64,
}

/// A stage as one read or store needs it.
struct Use {
    stage: Stage,
    /// How far behind the counter its plane is.
    behind: i64,
    /// Along y and x.
    offset: [i64; 2],
}

#[derive(Default)]
pub(super) struct Flow {
    /// The planes by which each step runs behind the one before.
    pub lag: i64,
    /// The rounds before the first plane to store is loaded.
    pub lead_in: i64,
    /// For each loaded stage, the planes by which it runs behind.
    pub loaded: BTreeMap<Stage, i64>,
    /// The first and last age of each value.
    pub ages: BTreeMap<(Stage, Cell), [i64; 2]>,
    /// For each stage that is read at a fixed border, where its ghost cells come from.
    pub ghosts: BTreeMap<Stage, Ghosts>,
    /// The planes of each loaded stage that are on their way from memory.
    pub in_flight: i64,
    pub unrolled: i64,
    /// The rows that a thread puts into shared memory, each with its offset in bytes per thread.
    pub slots: BTreeMap<AgedRow, i64>,
    /// The size of all those.
    pub slot_bytes: i64,
}

impl Flow {
    pub fn new(rule: &Rule, pipeline: Pipeline) -> Self {
        let reads = Vec::from_iter(
            rule.reads
                .values()
                .flat_map(|&read| with_clamped(rule, read)),
        );
        let ahead = |read: &Read| read.offset[0] + i64::from(read.offset[1] != 0);
        let changing = || reads.iter().filter(|read| read.back > 0);
        let lags = changing().map(|read| (ahead(read) + read.back - 1).div_euclid(read.back));
        let lag = lags.fold(0, i64::max);
        let windows = changing().map(|read| read.back * lag - read.offset[0]);
        let unrolled = match windows.fold(0, i64::max) {
            window @ ..MOST_UNROLLED if rule.counts[0] > 1 => window + 1,
            _ => 1,
        };
        let mut flow = Self {
            lag,
            in_flight: if pipeline.deep_loads { unrolled } else { 1 },
            unrolled,
            ..Self::default()
        };
        flow.add_uses(&uses(rule, pipeline, &reads, lag), pipeline);
        let earliest = flow.loaded.values().fold(0, |a, &b| a.min(b));
        flow.lead_in = rule.halo(0, pipeline.depth)[0] - earliest;
        flow.add_sources(pipeline);
        flow.add_ghosts(rule, pipeline);
        flow.add_slots(rule, pipeline);
        flow
    }

    fn add_uses(&mut self, uses: &[Use], pipeline: Pipeline) {
        for load in uses.iter().filter(|read| read.stage.time <= 0) {
            let latest = load.behind - i64::from(load.offset[0] != 0);
            let known = self.loaded.entry(load.stage).or_insert(latest);
            *known = latest.min(*known);
        }
        for read in uses {
            let (age, [down, along]) = (read.behind - self.behind(read.stage), read.offset);
            for [row, lane] in cells(pipeline) {
                self.need(read.stage, [row + down, lane + along], age);
            }
        }
    }

    fn add_ghosts(&mut self, rule: &Rule, pipeline: Pipeline) {
        let has_ghosts = |axis| rule.borders[axis] == Border::Fixed && rule.halo(axis, 1) != [0, 0];
        if (0..3).any(has_ghosts) {
            let stages = self.ages.keys().map(|&(stage, _)| stage);
            let read = stages.filter(|own| own.time < pipeline.depth && rule.turns(own.field) > 1);
            let sources = read.map(|stage| (stage, self.source_of_ghosts(rule, pipeline, stage)));
            self.ghosts = sources.collect();
        }
    }

    fn source_of_ghosts(&self, rule: &Rule, pipeline: Pipeline, stage: Stage) -> Ghosts {
        let time = stage.time - rule.turns(stage.field);
        let earlier = Stage { time, ..stage };
        let age = self.behind(stage) - self.behind(earlier);
        let mut ages = cells(pipeline).map(|cell| self.ages.get(&(earlier, cell)));
        if ages.all(|held| held.is_some_and(|&[first, last]| (first..=last).contains(&age))) {
            Ghosts::Like(earlier)
        } else {
            Ghosts::Loaded
        }
    }

    /// The stages whose ghost cells come from memory.
    pub fn loaded_ghosts(&self) -> impl Iterator<Item = Stage> {
        (self.ghosts.keys().copied()).filter(|stage| self.ghosts[stage] == Ghosts::Loaded)
    }

    /// The planes by which a stage runs behind the loop's counter.
    pub fn behind(&self, stage: Stage) -> i64 {
        *self.loaded.get(&stage).unwrap_or(&(stage.time * self.lag))
    }

    fn need(&mut self, stage: Stage, cell: Cell, age: i64) {
        let ages = self.ages.entry((stage, cell)).or_insert([age, age]);
        *ages = [ages[0].min(age), ages[1].max(age)];
    }

    /// Adds what the neighbours fetch from this thread. Rows go through shared memory whole.
    fn add_sources(&mut self, pipeline: Pipeline) {
        let Pipeline { rows, lanes, .. } = pipeline;
        for ((stage, [row, lane]), [first, _]) in self.ages.clone() {
            self.need(stage, [row, lane.rem_euclid(lanes)], first);
        }
        for ((stage, [row, _]), [first, _]) in self.ages.clone() {
            let is_own = (0..rows).contains(&row);
            for lane in 0..lanes {
                self.need(stage, [row.rem_euclid(rows), lane], 0);
                if !is_own {
                    self.need(stage, [row, lane], first);
                    self.need(stage, [row.rem_euclid(rows), lane], first - 1);
                }
            }
        }
    }

    /// The neighbours' rows that come through shared memory, each with the age at which it arrives.
    pub fn foreign_rows(&self, pipeline: Pipeline) -> impl Iterator<Item = AgedRow> {
        (self.ages.iter()).filter_map(move |(&(stage, [row, lane]), &[age, _])| {
            (lane == 0 && !(0..pipeline.rows).contains(&row)).then_some(AgedRow { stage, row, age })
        })
    }

    fn add_slots(&mut self, rule: &Rule, pipeline: Pipeline) {
        for foreign in Vec::from_iter(self.foreign_rows(pipeline)) {
            if let Entry::Vacant(slot) = self.slots.entry(foreign.as_offered(pipeline)) {
                slot.insert(self.slot_bytes);
                self.slot_bytes += pipeline.lanes * foreign.stage.size(rule);
            }
        }
    }

    pub fn demand(&self, rule: &Rule, pipeline: Pipeline, tiling: &Tiling) -> Demand {
        let (Pipeline { rows, lanes, .. }, slot_bytes) = (pipeline, self.slot_bytes);
        let size = |stage: Stage| stage.size(rule);
        let words = |stage| (size(stage) + 3) / 4;
        let foreign = self.foreign_rows(pipeline);
        let fetched: i64 = foreign.map(|row| lanes * size(row.stage)).sum();
        let totals = rule.sweep.body().reductions();
        let mut demand = Demand {
            exchanged_bytes: slot_bytes + fetched,
            shared_bytes: 2 * slot_bytes * pipeline.threads,
            unrolled: self.unrolled,
            store_spread: 1.0,
            held_words: totals.map(|total| total.ty.size().div_ceil(4) as i64).sum(),
            ghost_words: rows * lanes * self.loaded_ghosts().map(words).sum::<i64>(),
            ..Demand::default()
        };
        for (&(stage, [_, lane]), [first, last]) in &self.ages {
            demand.held_words += (last - first) * words(stage);
            demand.shuffles += words(stage) * i64::from(!(0..lanes).contains(&lane));
        }
        let loads = self.loaded.keys().map(|&load| (load, 0));
        for (stage, way) in loads.chain(results(rule, pipeline).map(|result| (result, 1))) {
            let pack = tiling.pack(rule, stage.field, lanes);
            if way == 0 {
                demand.loading_words += rows * lanes * words(stage) * self.in_flight;
            } else {
                let pitch = lanes * rule.fields[stage.field].strides[2].abs();
                let spread =
                    pitch.min(SECTOR_BYTES) as f64 / (pack * size(stage)).min(VECTOR_BYTES) as f64;
                demand.store_spread = demand.store_spread.max(spread);
            }
            demand.bytes[way] += rows * lanes * size(stage);
            demand.transfers[way] += rows * lanes / pack;
        }
        demand
    }
}

/// Those of all steps, and of the stores.
fn uses(rule: &Rule, pipeline: Pipeline, reads: &[Read], lag: i64) -> Vec<Use> {
    let mut uses = Vec::from_iter(results(rule, pipeline).map(|stage| Use {
        stage,
        behind: pipeline.depth * lag,
        offset: [0, 0],
    }));
    for step in 1..=pipeline.depth {
        uses.extend(reads.iter().map(|read| Use {
            stage: Stage::read(read, step),
            behind: step * lag - read.offset[0],
            offset: [read.offset[1], read.offset[2]],
        }));
    }
    uses
}

impl AgedRow {
    /// A neighbour's row as its owner puts it into shared memory, a round earlier.
    pub fn as_offered(mut self, pipeline: Pipeline) -> Self {
        (self.row, self.age) = (self.row.rem_euclid(pipeline.rows), self.age - 1);
        self
    }
}

impl Stage {
    /// That of an element.
    fn size(self, rule: &Rule) -> i64 {
        rule.fields[self.field].ty.size() as i64
    }

    /// What `read` reads in this step.
    pub fn read(read: &Read, step: i64) -> Self {
        Self {
            time: if read.back == 0 { 0 } else { step - read.back },
            field: read.field,
        }
    }
}

/// A thread's own cells.
pub(super) fn cells(pipeline: Pipeline) -> impl Iterator<Item = Cell> {
    (0..pipeline.rows).flat_map(move |row| (0..pipeline.lanes).map(move |lane| [row, lane]))
}

/// The stages that are stored: the last step, and those before it that the next pass reads.
pub(super) fn results<'a>(rule: &'a Rule, pipeline: Pipeline) -> impl Iterator<Item = Stage> + 'a {
    rule.writes.iter().flat_map(move |&(field, _)| {
        (0..rule.turns(field) - 1).map(move |back| Stage {
            time: pipeline.depth - back,
            field,
        })
    })
}

/// `read`, and the nearer ones that stand in for it at a zero-gradient border.
fn with_clamped(rule: &Rule, read: Read) -> impl Iterator<Item = Read> {
    let [z, y, x] = [0, 1, 2].map(|axis| match (rule.borders[axis], read.offset[axis]) {
        (Border::ZeroGradient, offset) => offset.min(0)..=offset.max(0),
        (_, offset) => offset..=offset,
    });
    let rows = z.flat_map(move |z| y.clone().map(move |y| (z, y)));
    rows.flat_map(move |(z, y)| {
        x.clone().map(move |x| Read {
            offset: [z, y, x],
            ..read
        })
    })
}

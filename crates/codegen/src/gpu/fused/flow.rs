//! Which values a thread of a fused pass holds, and for how long.
//!
//! In each round of the loop along z, every *stage* gets one new plane: by loading it, or by computing
//! a level. A value's *age* is the number of rounds since then. A thread needs its own cells of a
//! stage at some ages, and some of its neighbours'. It fetches those when they are first needed, and
//! from then on keeps them like its own. Shared memory takes a round, as there is one barrier in each.

use std::collections::btree_map::{BTreeMap, Entry};

use kernroof_ir::{ArrayId, Op};

use super::leads::Leads;
use super::pipeline::{Demand, Pipeline};
use super::tiling::Tiling;
use crate::gpu::schedule::{SECTOR_BYTES, VECTOR_BYTES};
use crate::rule::{Read, Results, Rule};

/// A longer window is shifted by moves, since unrolling it would make too much code.
const MOST_UNROLLED: i64 = 5;

/// A field after so many levels of the pass. Up to zero it is loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Stage {
    pub time: i64,
    pub field: usize,
}

/// A row and a lane, counted from the thread's first. They may be a neighbour's.
pub(super) type Cell = [i64; 2];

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
    /// Whether it is a store right after the stage's own level.
    is_at_once: bool,
}

#[derive(Default)]
pub(super) struct Flow {
    /// For each level of a step, the planes by which it runs behind the one before.
    lags: Vec<i64>,
    /// And when its values are computed.
    leads: Vec<Leads>,
    /// The time of the last level.
    pub last: i64,
    /// The rounds before the first plane to store is loaded.
    pub lead_in: i64,
    /// For each loaded stage, the planes by which it runs behind.
    pub loaded: BTreeMap<Stage, i64>,
    /// The first and last age of each value.
    pub ages: BTreeMap<(Stage, Cell), [i64; 2]>,
    pub unrolled: i64,
    /// Whether a round takes the last level first, as it can if none reads a plane of the same round. Each
    /// new plane then gets the registers of the one before.
    pub is_backwards: bool,
    /// The rows that a thread puts into shared memory, each with its offset in bytes per thread.
    pub slots: BTreeMap<AgedRow, i64>,
    /// The size of all those.
    pub slot_bytes: i64,
    /// The offsets of the loaded stages' queues, which follow two sets of those rows.
    pub queues: BTreeMap<Stage, i64>,
    /// Where they end.
    pub thread_bytes: i64,
}

impl Flow {
    /// With partial sums, if they take fewer registers.
    pub fn new(rule: &Rule, pipeline: Pipeline) -> Self {
        let mut reads = rule.levels.iter().flat_map(|level| level.reads.values());
        let is_box = reads.any(|read| read.offset[0] != 0 && read.offset[1..] != [0, 0]);
        // Until a partial sum has begun it holds zero, which may lead beyond a table.
        let has_table = (rule.sweep.body().iter()).any(|(_, own)| matches!(own.op, Op::Lookup(..)));
        let late = Self::timed(rule, pipeline, false);
        let early = (is_box && !has_table).then(|| Self::timed(rule, pipeline, true));
        let words = |flow: &Self| flow.held_words(rule, pipeline);
        early
            .filter(|early| words(early) < words(&late))
            .unwrap_or(late)
    }

    /// Values are computed as soon as they can be if `is_early`, and else all with their cell's result.
    fn timed(rule: &Rule, pipeline: Pipeline, is_early: bool) -> Self {
        let mut flow = Self {
            lags: vec![0; rule.levels.len()],
            last: pipeline.depth * rule.stages(),
            ..Self::default()
        };
        flow.add_lags(rule);
        let reads = flow.add_leads(rule, is_early);
        let window = |(time, &(read, lead)): (i64, &(Read, i64))| match read.back {
            // A core's first levels have the windows of what it loads.
            0 if rule.core.is_some() && !is_early => 2 * read.offset[0].abs(),
            0 => 0,
            _ => flow.gap(time, &read) - lead - read.offset[0],
        };
        let timed = (1..)
            .zip(&reads)
            .flat_map(|(time, own)| std::iter::repeat(time).zip(own));
        let windows = timed.map(window);
        flow.unrolled = unrolled(rule, windows.fold(0, i64::max), is_early);
        flow.add_uses(&flow.uses(rule, pipeline, &reads), pipeline);
        let earliest = flow.loaded.values().fold(0, |a, &b| a.min(b));
        flow.lead_in = rule.halo(0, pipeline.depth)[0] - earliest;
        flow.add_sources(pipeline);
        flow.add_slots(rule, pipeline);
        flow.add_queues(rule, pipeline);
        flow
    }

    /// Holds each level back until what it reads is there.
    fn add_lags(&mut self, rule: &Rule) {
        let timed = (1..).zip(&rule.levels);
        let all =
            timed.flat_map(|(time, level)| level.reads.values().map(move |read| (time, read)));
        let mut nearest_first = Vec::from_iter(all.filter(|(_, read)| read.back > 0));
        nearest_first.sort_by_key(|&(time, read)| (read.back, time));
        for (time, read) in nearest_first {
            while self.gap(time, read) < delay(rule, *read) {
                self.lags[time as usize - 1] += 1;
            }
        }
    }

    /// Gives the reads of each level, with their leads.
    fn add_leads(&mut self, rule: &Rule, is_early: bool) -> Vec<Vec<(Read, i64)>> {
        let (body, mut all) = (rule.sweep.body(), Vec::new());
        for (time, level) in (1..).zip(&rule.levels) {
            let delays = level.reads.values().map(|&read| delay(rule, read));
            let longest = delays.max().unwrap_or(0);
            let ready = |read: Read| match read.back {
                _ if !is_early => 0,
                0 => longest - delay(rule, read),
                _ => self.gap(time, &read) - delay(rule, read),
            };
            let leads = Leads::new(body, level, ready);
            let detoured = |(read, lead)| with_detours(rule, read).map(move |own| (own, lead));
            let reads = leads.reads(body, level).into_iter();
            all.push(reads.flat_map(detoured).collect());
            self.leads.push(leads);
        }
        all
    }

    /// Those of the level of `time`.
    pub fn leads(&self, time: i64) -> &Leads {
        &self.leads[(time - 1) as usize % self.leads.len()]
    }

    /// The planes by which the level of `time` runs behind the loop's counter.
    pub fn lag(&self, time: i64) -> i64 {
        let levels = self.lags.len() as i64;
        let sum = |levels: i64| self.lags[..levels as usize].iter().sum::<i64>();
        time.div_euclid(levels) * sum(levels) + sum(time.rem_euclid(levels))
    }

    /// Those by which it runs behind the level that it reads.
    fn gap(&self, time: i64, read: &Read) -> i64 {
        self.lag(time) - self.lag(time - read.back)
    }

    /// The time after whose level a result is stored. Borders are dealt with once, and a core has none.
    pub fn stored_at(&self, rule: &Rule, result: Stage) -> i64 {
        if rule.is_core() {
            result.time
        } else {
            self.last
        }
    }

    /// Those of all levels, and of the stores.
    fn uses(&self, rule: &Rule, pipeline: Pipeline, reads: &[Vec<(Read, i64)>]) -> Vec<Use> {
        let mut uses = Vec::from_iter(results(rule, pipeline).map(|stage| Use {
            stage,
            behind: self.lag(self.stored_at(rule, stage)),
            offset: [0, 0],
            is_at_once: self.stored_at(rule, stage) == stage.time,
        }));
        for (time, reads) in (1..=self.last).zip(reads.iter().cycle()) {
            let lag = self.lag(time);
            uses.extend(reads.iter().map(|(read, lead)| Use {
                stage: Stage::read(read, time),
                behind: lag - lead - read.offset[0],
                offset: [read.offset[1], read.offset[2]],
                is_at_once: false,
            }));
        }
        uses
    }

    fn add_uses(&mut self, uses: &[Use], pipeline: Pipeline) {
        for load in uses.iter().filter(|read| read.stage.time <= 0) {
            let latest = load.behind - i64::from(load.offset[0] != 0);
            let known = self.loaded.entry(load.stage).or_insert(latest);
            *known = latest.min(*known);
        }
        let is_old = |read: &Use| read.is_at_once || read.behind > self.behind(read.stage);
        self.is_backwards = uses.iter().all(is_old);
        for read in uses {
            let (age, [down, along]) = (read.behind - self.behind(read.stage), read.offset);
            for [row, lane] in cells(pipeline) {
                self.need(read.stage, [row + down, lane + along], age);
            }
        }
    }

    /// The planes by which a stage runs behind the loop's counter.
    pub fn behind(&self, stage: Stage) -> i64 {
        (self.loaded.get(&stage).copied()).unwrap_or_else(|| self.lag(stage.time))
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

    fn add_queues(&mut self, rule: &Rule, pipeline: Pipeline) {
        self.thread_bytes = 2 * self.slot_bytes;
        for &stage in self.loaded.keys() {
            self.queues.insert(stage, self.thread_bytes);
            self.thread_bytes +=
                pipeline.queued * pipeline.rows * pipeline.lanes * stage.size(rule);
        }
    }

    /// The 32-bit words that a thread keeps from one round to the next.
    fn held_words(&self, rule: &Rule, pipeline: Pipeline) -> i64 {
        let body = rule.sweep.body();
        let of_stage = |(&(stage, _), [first, last]): (&(Stage, _), &[i64; 2])| {
            (last - first) * words(stage.size(rule))
        };
        let waiting = self.leads.iter().flat_map(|leads| &leads.waiting);
        let partial = waiting
            .map(|(&value, [last, first])| (first - last) * words(body[value].ty.size() as i64));
        let totals = body.reductions().map(|total| words(total.ty.size() as i64));
        self.ages.iter().map(of_stage).chain(totals).sum::<i64>()
            + partial.sum::<i64>() * pipeline.depth * pipeline.rows * pipeline.lanes
    }

    /// All but what ghost cells need.
    pub fn demand(&self, rule: &Rule, pipeline: Pipeline, tiling: &Tiling) -> Demand {
        let (Pipeline { rows, lanes, .. }, slot_bytes) = (pipeline, self.slot_bytes);
        let size = |stage: Stage| stage.size(rule);
        let words = |stage| words(size(stage));
        let foreign = self.foreign_rows(pipeline);
        let fetched: i64 = foreign.map(|row| lanes * size(row.stage)).sum();
        let mut demand = Demand {
            exchanged_bytes: slot_bytes + fetched,
            unrolled: self.unrolled,
            store_spread: 1.0,
            loaded_fields: self.loaded.len() as i64,
            held_words: self.held_words(rule, pipeline),
            passing_words: rule.new_words() * rows * lanes * if self.is_backwards { 1 } else { 2 },
            split_sectors: tiling.split_seams(rule) * results(rule, pipeline).count() as f64,
            ..Demand::default()
        };
        for (&(stage, [_, lane]), [first, last]) in &self.ages {
            let is_moved = last - first > 1 && last - first >= self.unrolled;
            demand.moves += i64::from(is_moved) * (last - first) * words(stage) / self.unrolled;
            demand.shuffles += words(stage) * i64::from(!(0..lanes).contains(&lane));
        }
        let loads = self.loaded.keys().map(|&load| (load, 0));
        for (stage, way) in loads.chain(results(rule, pipeline).map(|result| (result, 1))) {
            let pack = tiling.pack(rule, stage.field, lanes);
            if way == 0 {
                demand.loading_words +=
                    rows * lanes * words(stage) * i64::from(pipeline.queued == 0);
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

/// How often to unroll the loop, if values are held for a `window` of so many rounds.
fn unrolled(rule: &Rule, window: i64, is_early: bool) -> i64 {
    // With rows, the three bodies are long, and a few moves cost less than compiling them again.
    let has_long_bodies = rule.loops[1].is_some() && !rule.is_core();
    match window {
        _ if rule.counts[0] == 1 || (has_long_bodies && is_early) => 1,
        MOST_UNROLLED.. => 1,
        3.. if has_long_bodies => 2,
        _ => window + 1,
    }
}

fn words(bytes: i64) -> i64 {
    (bytes + 3) / 4
}

/// The rounds from when the plane of a cell is new until a thread has all that `read` may find for it.
fn delay(rule: &Rule, read: Read) -> i64 {
    let delays = with_detours(rule, read).map(|own| own.offset[0] + i64::from(own.offset[1] != 0));
    delays.max().unwrap_or(0)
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
    pub fn size(self, rule: &Rule) -> i64 {
        rule.fields[self.field].ty.size() as i64
    }

    /// The array that holds it in plain stepping from the start of the pass.
    pub fn array(self, rule: &Rule) -> ArrayId {
        let field = &rule.fields[self.field];
        field.cycle.map_or(field.array, |cycle| {
            let cycle = &rule.cycles[cycle];
            cycle[(self.time - 2).rem_euclid(cycle.len() as i64) as usize]
        })
    }

    /// What `read` reads at this time.
    pub fn read(read: &Read, time: i64) -> Self {
        Self {
            time: if read.back == 0 { 0 } else { time - read.back },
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
    let last = pipeline.depth * rule.stages();
    (0..rule.fields.len()).flat_map(move |field| {
        let of_core = |core: &Results| core.fields.contains(&field).into();
        let kept = rule.core.as_ref().map_or(rule.turns(field) - 1, of_core);
        let times = (0..).map(move |back| last - back);
        let written = times.filter(move |&time| rule.level(time).computes(field));
        (written.take(kept as usize)).map(move |time| Stage { time, field })
    })
}

/// `read`, and those that stand in for it at a border.
fn with_detours(rule: &Rule, read: Read) -> impl Iterator<Item = Read> {
    let mut reads = vec![read];
    for axis in 0..3 {
        let direct = reads.clone();
        for detour in rule.detours(axis, read.offset[axis]) {
            reads.extend(direct.iter().copied().map(|mut own| {
                own.offset[axis] = detour.offset;
                own
            }));
        }
    }
    reads.into_iter()
}

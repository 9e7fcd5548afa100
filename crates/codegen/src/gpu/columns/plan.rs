//! Which tracks are staged and where, and how many cells are taken at a time.

use kernroof_ir::{Access, Address};

use super::Columns;
use super::lines::Line;
use crate::carried::{Carried, Track};
use crate::gpu::launch::Grid;
use crate::gpu::schedule::LINE_BYTES;
use crate::sweep::{Sweep, divide_up};

pub(super) const WARP: i64 = 32;
/// What must be on its way from memory to keep that busy, and the threads that a large GPU runs at once.
const BYTES_IN_FLIGHT: i64 = 8 << 20;
const RESIDENT_THREADS: i64 = 1 << 17;
/// The most registers for one batch, and the most instructions in it.
const BATCH_WORDS: i64 = 48;
const BATCH_INSTRUCTIONS: i64 = 1024;
/// Enough to hide the latency of shared memory.
const NEAR_BATCH: i64 = 16;
/// With fewer columns than this, blocks of one warp spread them over more multiprocessors.
const MANY_COLUMNS: i64 = 1 << 15;
/// What a block may take of shared memory, so that several overlap their copies with their work.
const STAGED_BYTES: i64 = 44 << 10;

/// The tracks of a sweep, placed for a schedule.
pub(crate) struct Plan<'a> {
    pub carried: Carried<'a>,
    pub schedule: Columns,
    /// By track: whether it is staged.
    staged: Vec<bool>,
    /// The bytes of shared memory that lie before its own.
    pub(super) first_stage: i64,
}

/// The places in shared memory of each track's elements, in bytes.
pub(super) struct Stages {
    pub loads: Vec<Option<i64>>,
    pub stores: Vec<Option<i64>>,
    pub bytes: i64,
}

impl<'a> Plan<'a> {
    /// `None` if the sweep has no such schedule.
    pub fn new(sweep: &'a Sweep<'a>, schedule: Columns) -> Option<Self> {
        let carried = Carried::of(sweep).filter(|_| sweep.is_aligned())?;
        Some(Self::placed(carried, schedule, &[]))
    }

    /// The schedule that is usually fastest.
    pub fn usual(sweep: &'a Sweep<'a>) -> Option<Columns> {
        let carried = Carried::of(sweep).filter(|_| sweep.is_aligned())?;
        let mut plan = Self::fitted(carried, &[], STAGED_BYTES, RESIDENT_THREADS);
        if plan.stages().bytes == 0 && plan.carried.columns() >= MANY_COLUMNS {
            (plan.schedule.columns, plan.schedule.threads) = (4 * WARP, 4 * WARP);
        }
        Some(plan.schedule)
    }

    /// Tracks in `lines` are in shared memory already.
    fn placed(carried: Carried<'a>, schedule: Columns, lines: &[Line]) -> Self {
        let mut plan = Self {
            carried,
            schedule,
            staged: Vec::new(),
            first_stage: 0,
        };
        let is_staged = |track: &Track| {
            let is_kept = |line: &Line| line.row_of(&plan.carried, track.leader()).is_some();
            let address = plan.carried.sweep.placement.address(track.leader());
            plan.lies_along(&address) && !lines.iter().any(is_kept)
        };
        plan.staged = plan.carried.tracks.iter().map(is_staged).collect();
        let levels = plan.carried.levels();
        plan.schedule.stretch = schedule.stretch.min(levels);
        if plan.stages().bytes == 0 {
            (plan.schedule.threads, plan.schedule.stretch) = (schedule.columns, levels);
        }
        plan
    }

    /// For blocks of a warp's columns, with so much `room` for stretches, while so many columns are `resident`.
    pub(super) fn fitted(carried: Carried<'a>, lines: &[Line], room: i64, resident: i64) -> Self {
        let one_cell = Columns {
            columns: WARP,
            threads: 4 * WARP,
            batch: 1,
            stretch: 1,
        };
        let mut plan = Self::placed(carried, one_cell, lines);
        let (levels, level_bytes) = (plan.carried.levels(), plan.stages().bytes);
        plan.schedule.batch = plan.usual_batch(lines, resident);
        if level_bytes > 0 {
            let longest = (room / level_bytes - 1).max(1);
            // A power of two keeps each stretch aligned as the first is.
            let part = 1 << longest.min(LINE_BYTES).ilog2();
            plan.schedule.stretch = if levels <= longest { levels } else { part };
        }
        plan
    }

    /// Others that are worth a measurement.
    pub fn alternatives(sweep: &'a Sweep<'a>, usual: Columns) -> Vec<Columns> {
        let larger = Columns {
            batch: 2 * usual.batch,
            ..usual
        };
        let wider = Columns {
            columns: 2 * usual.columns,
            threads: 2 * usual.threads,
            ..usual
        };
        let all = [usual.smaller(), Some(larger), Some(wider), wider.smaller()];
        let placed = |own| Some(Self::new(sweep, own)?.schedule);
        all.into_iter().flatten().filter_map(placed).collect()
    }

    fn usual_batch(&self, lines: &[Line], resident: i64) -> i64 {
        let carried = &self.carried;
        let fetched =
            || (carried.tracks.iter().zip(&self.staged)).filter(|(own, _)| own.is_fetched());
        let is_kept =
            |track: &Track| (lines.iter()).any(|own| own.row_of(carried, track.leader()).is_some());
        let direct = fetched().filter(|&(own, &is_staged)| !is_staged && !is_kept(own));
        let bytes = direct.map(|(own, _)| own.ty.size() as i64).sum::<i64>();
        let words = fetched().map(|(own, _)| divide_up(own.ty.size() as i64, 4));
        let most = (BATCH_WORDS / words.sum::<i64>().max(1))
            .min(BATCH_INSTRUCTIONS / carried.sweep.body().len() as i64);
        let wanted = match bytes * carried.columns().min(resident) {
            0 => NEAR_BATCH,
            in_flight => divide_up(BYTES_IN_FLIGHT, in_flight).max(2),
        };
        wanted.min(most).min(carried.levels()).max(1)
    }

    pub fn grid(&self) -> Grid {
        let Columns {
            columns, threads, ..
        } = self.schedule;
        Grid::linear(divide_up(self.carried.columns(), columns), threads)
    }

    pub fn shared_bytes(&self) -> i64 {
        self.first_stage + self.stages().bytes
    }

    /// The loads and stores that go to memory in each cell, each with whether it stores.
    pub fn transfers(&self) -> Vec<(&'a Access, bool)> {
        let moving = || self.carried.tracks.iter().filter(|own| own.pace != 0);
        let loads = moving().filter(|own| own.is_fetched());
        let stores = moving().flat_map(Track::stores);
        (loads.map(|own| (own.leader(), false)))
            .chain(stores.map(|store| (store.access, true)))
            .collect()
    }

    /// Whether a column's next element is nearer than that of the next column.
    pub(super) fn lies_along(&self, Address { strides, .. }: &Address) -> bool {
        let apart = (self.carried.across().pop()).map_or(0, |across| strides[across.0]);
        (1..apart.abs()).contains(&strides[self.carried.along.0].abs())
    }

    /// The elements from one column to the next in shared memory. An odd number meets each bank once.
    pub(super) fn pitch(&self) -> i64 {
        self.schedule.stretch | 1
    }

    /// A cell's results take the places of what it has loaded, as far as those have the same size.
    pub(super) fn stages(&self) -> Stages {
        let (tracks, mut bytes, mut free) = (&self.carried.tracks, 0, Vec::new());
        let mut reserve = |track: &Track| {
            let size = self.schedule.columns * self.pitch() * track.ty.size() as i64;
            bytes += size;
            self.first_stage + bytes - size
        };
        let mut loads = Vec::new();
        for (track, &is_staged) in tracks.iter().zip(&self.staged) {
            let place = (is_staged && track.is_fetched()).then(|| reserve(track));
            free.extend(place.map(|place| (track.ty.size(), place)));
            loads.push(place);
        }
        let mut place_store = |track: &Track| {
            let reused = free.iter().position(|&(size, _)| size == track.ty.size());
            reused.map_or_else(|| reserve(track), |at| free.remove(at).1)
        };
        let stores = Vec::from_iter(tracks.iter().zip(&self.staged).map(|(track, &is_staged)| {
            (is_staged && track.sole_store().is_some()).then(|| place_store(track))
        }));
        Stages {
            loads,
            stores,
            bytes,
        }
    }
}

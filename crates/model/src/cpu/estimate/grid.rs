//! A sweep on a processor, in the few figures that the model needs.

use kernroof_codegen::cpu::{Axis, Diamonds, Schedule};
use kernroof_codegen::{Rule, Stream, Sweep};

use super::stated::Stated;

/// What a sweep asks of a processor.
#[derive(Clone)]
pub struct Estimate {
    pub(super) processor: Stated,
    /// Along z, y and x.
    pub axes: [Axis; 3],
    /// Those as large as the grid.
    pub(super) streams: Vec<Stream>,
    pub(super) cells: f64,
    pub(super) vector_cycles: f64,
    /// For each cell: the bytes of all arrays, of those that change, and of one step's results.
    pub(super) held: f64,
    pub(super) changing: f64,
    pub(super) stored: f64,
    /// Those of `held` that one step touches.
    pub(super) touched: f64,
    pub(super) has_few_streams: bool,
    /// The levels in a step of a program, or one.
    pub period: i64,
    /// The sweeps in a mean one of those. Zero unless it is a program's.
    pub(super) stages: f64,
    /// The bytes of `changing` that carry nothing from one such step to the next.
    pub temporary: f64,
    /// The rows of a level that fused steps run whole and one by one, for the sake of a sum's order.
    pub summed_rows: f64,
}

/// A stream of one array, as the stages of a program use it.
#[derive(Clone, Copy)]
pub struct UsedStream {
    /// Its element and strides.
    pub stream: Stream,
    /// Whether they write it.
    pub changes: bool,
    /// Of the grid's cells.
    pub share: f64,
}

impl UsedStream {
    /// For each cell of the grid.
    pub fn bytes(&self) -> f64 {
        self.stream.size as f64 * self.share
    }
}

/// Cells along z, y and x.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    /// In a tile's mean step.
    pub tile: [f64; 3],
    /// In a whole block.
    pub block: [f64; 3],
    /// In a mean block, as a tile's edges cut some.
    pub piece: [f64; 3],
}

impl Estimate {
    /// For a single sweep, whose reach is left out.
    pub fn of_sweep(sweep: &Sweep, processor: Stated) -> Self {
        let lanes = Schedule::lanes(sweep, processor.core);
        let row = sweep.counts().last().map_or(1, |&row| row.max(1));
        let cells = sweep.placement().cells();
        let rows = (cells / row as u64).clamp(1, i64::MAX as u64) as i64;
        let stores = sweep.body().stores();
        // Lines move whole, whatever part of them a stepped slice uses.
        let steps = sweep
            .order()
            .last()
            .map(|row| sweep.placement().ranges()[row.0].step);
        let spread = steps.map_or(1, |step| step.unsigned_abs().min(8)) as f64;
        Self {
            processor,
            axes: [Axis::new(rows, 1), Axis::new(1, 1), Axis::new(row, lanes)],
            streams: Vec::new(),
            cells: cells as f64,
            vector_cycles: vector_cycles(sweep, lanes),
            held: spread * sweep.bytes_per_cell() as f64,
            touched: spread * sweep.bytes_per_cell() as f64,
            has_few_streams: sweep.has_few_streams(),
            period: 1,
            stages: 0.0,
            temporary: 0.0,
            summed_rows: 0.0,
            changing: 0.0,
            stored: stores
                .map(|(store, _)| spread * sweep.size(store) as f64)
                .sum(),
        }
    }

    /// For the steps of a rule.
    pub fn of_rule(rule: &Rule, processor: Stated) -> Self {
        let axes = Axis::all(
            rule,
            Schedule::within_caches(rule.sweep(), processor.core, 0),
        );
        let mut streams = rule.streams();
        streams.retain(|stream| (0..3).all(|at| stream.strides[at] != 0 || axes[at].cells == 1));
        let total = |counted: fn(i64) -> i64| {
            let bytes = streams
                .iter()
                .map(|stream| stream.size * counted(stream.arrays));
            bytes.sum::<i64>() as f64
        };
        Self {
            axes,
            held: total(|arrays| arrays),
            touched: total(|arrays| arrays),
            changing: total(|arrays| if arrays > 1 { arrays } else { 0 }),
            stored: total(|arrays| (arrays > 1).into()),
            streams,
            ..Self::of_sweep(rule.sweep(), processor)
        }
    }

    /// For the mean one of so many `levels`, which stand in for steps, and together run the `sweeps` on
    /// one grid.
    pub fn of_levels(
        sweeps: &[Self],
        levels: usize,
        axes: [Axis; 3],
        streams: &[UsedStream],
        processor: Stated,
    ) -> Self {
        let cells: f64 = axes.iter().map(|axis| axis.cells as f64).product();
        let mean = |figure: &dyn Fn(&Self) -> f64| {
            let total: f64 = sweeps.iter().map(|sweep| figure(sweep) * sweep.cells).sum();
            total / (cells * levels as f64)
        };
        let bytes = |all: bool| {
            let counted = streams.iter().filter(|used| all || used.changes);
            counted.map(UsedStream::bytes).sum()
        };
        let whole = streams.iter().filter(|used| used.share == 1.0);
        let vectors = |sweep: &Self| axes[2].unit as f64 / sweep.axes[2].unit as f64;
        Self {
            processor,
            axes,
            streams: whole.map(|used| used.stream).collect(),
            cells,
            vector_cycles: mean(&|sweep| sweep.vector_cycles * vectors(sweep)),
            held: bytes(true),
            changing: bytes(false),
            stored: mean(&|sweep| sweep.stored),
            touched: mean(&|sweep| sweep.touched),
            has_few_streams: (sweeps.iter()).all(|sweep| sweep.has_few_streams),
            period: levels as i64,
            stages: sweeps.len() as f64 / levels as f64,
            temporary: 0.0,
            summed_rows: 0.0,
        }
    }

    /// The same code on a processor with other rates.
    pub fn on(&self, processor: Stated) -> Self {
        Self {
            processor,
            ..self.clone()
        }
    }

    pub(super) fn counts(&self) -> [f64; 3] {
        self.axes.map(|diamonds| diamonds.cells as f64)
    }

    /// The cells by which a step moves a block.
    pub(super) fn reach(&self, axis: usize) -> f64 {
        (self.axes[axis].slope * self.axes[axis].unit) as f64
    }

    pub(super) fn shape(&self, diamonds: Diamonds) -> Shape {
        let mut tile = self.counts();
        if !diamonds.is_whole() {
            tile[diamonds.axis] /= 2.0 * diamonds.tiles as f64;
        }
        let block = [0, 1, 2].map(|at| match diamonds.block[at] {
            0 => tile[at],
            size => tile[at].min(size as f64),
        });
        let mut piece = block;
        if diamonds.block[diamonds.axis] > 0 {
            piece[diamonds.axis] = tile[diamonds.axis]
                / (tile[diamonds.axis] / diamonds.block[diamonds.axis] as f64 + 1.0);
        }
        Shape { tile, block, piece }
    }
}

/// The cycles for a vector of cells, by the busiest of a core's units.
fn vector_cycles(sweep: &Sweep, lanes: i64) -> f64 {
    let counts = sweep.body().operation_counts();
    let is_whole = |access| sweep.is_contiguous(access) || sweep.stays_along_row(access);
    let by_lane = if sweep.body().accesses().all(is_whole) {
        1
    } else {
        lanes
    } as f64;
    let is_shuffled = |load| sweep.skips_one(load) || sweep.is_side_by_side(load);
    let are_shuffled = [
        sweep.body().loads().all(is_shuffled),
        (sweep.body().stores()).all(|(store, _)| sweep.is_side_by_side(store)),
    ];
    let [loading, storing] = are_shuffled.map(|are| if are { by_lane.min(3.0) } else { by_lane });
    let moving = 0.7 * counts.loads as f64 * loading + 1.5 * counts.stores as f64 * storing;
    let simple = counts.additions + counts.multiplications + counts.multiply_adds + counts.others;
    let slow = 10 * (counts.divisions + counts.square_roots);
    moving.max(simple as f64 / 2.0).max(slow as f64) + (40 * counts.calls as i64 * lanes) as f64
}

//! A rule on a processor, in the few figures that the model needs.

use kernroof_codegen::cpu::{Axis, Diamonds, Schedule};
use kernroof_codegen::{Rule, Stream};

use super::Stated;

pub(super) struct Grid {
    pub processor: Stated,
    pub axes: [Axis; 3],
    /// Those as large as the grid.
    pub streams: Vec<Stream>,
    pub cells: f64,
    pub vector_cycles: f64,
    /// For each cell: the bytes of all arrays, of those that change, and of one step's results.
    pub held: f64,
    pub changing: f64,
    pub stored: f64,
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

impl Grid {
    pub fn new(rule: &Rule, processor: Stated) -> Self {
        let schedule = Schedule::within_caches(rule, processor.core, 0);
        let (axes, mut streams) = (Axis::all(rule, schedule), rule.streams());
        streams.retain(|it| (0..3).all(|axis| it.strides[axis] != 0 || axes[axis].cells == 1));
        let total = |arrays: fn(i64) -> i64| {
            let bytes = streams.iter().map(|it| it.size * arrays(it.arrays));
            bytes.sum::<i64>() as f64
        };
        Self {
            processor,
            axes,
            cells: rule.sweep().placement().cells() as f64,
            vector_cycles: vector_cycles(rule, axes[2].unit),
            held: total(|it| it),
            changing: total(|it| if it > 1 { it } else { 0 }),
            stored: total(|it| (it > 1).into()),
            streams,
        }
    }

    pub fn counts(&self) -> [f64; 3] {
        self.axes.map(|it| it.cells as f64)
    }

    /// The cells by which a step moves a block.
    pub fn reach(&self, axis: usize) -> f64 {
        (self.axes[axis].slope * self.axes[axis].unit) as f64
    }

    pub fn shape(&self, it: Diamonds) -> Shape {
        let mut tile = self.counts();
        if !it.is_whole() {
            tile[it.axis] /= 2.0 * it.tiles as f64;
        }
        let block = [0, 1, 2].map(|at| match it.block[at] {
            0 => tile[at],
            size => tile[at].min(size as f64),
        });
        let mut piece = block;
        if it.block[it.axis] > 0 {
            piece[it.axis] = tile[it.axis] / (tile[it.axis] / it.block[it.axis] as f64 + 1.0);
        }
        Shape { tile, block, piece }
    }
}

/// The cycles for a vector of cells, by the busiest of a core's units.
fn vector_cycles(rule: &Rule, lanes: i64) -> f64 {
    let sweep = rule.sweep();
    let counts = sweep.placement().nest().body.operation_counts();
    let by_lane = if sweep.is_dense() { 1 } else { lanes } as f64;
    let moving = (0.7 * counts.loads as f64 + 1.5 * counts.stores as f64) * by_lane;
    let simple = counts.additions + counts.multiplications + counts.multiply_adds + counts.others;
    let slow = 10 * (counts.divisions + counts.square_roots);
    moving.max(simple as f64 / 2.0).max(slow as f64) + (40 * counts.calls as i64 * lanes) as f64
}

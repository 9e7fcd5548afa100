//! A patch as its code reads it: where its frames lie, which threads take an order, and who waits.
//!
//! All frames have the same cells along y and x, and a thread keeps one such column for the whole patch.
//! So a warp touches consecutive words, and has little to work out for an order. If there are threads
//! to spare, several groups of them take the planes in turn.

use kernroof_ir::ArrayId;

use super::cuboid::{Cuboid, Position};
use super::patch::{Order, Patch, Task};
use crate::sweep::divide_up;

/// The words of `Plane`, of `Order` and of `Frame` in the generated code.
const PLANE_WORDS: usize = 4;
const ORDER_WORDS: usize = 12;
const FRAME_WORDS: usize = 2;
const WARP: i64 = 32;
/// Each row costs memory as much as this many bytes more: in sectors that it shares, and in pages.
const ROW_WASTE_BYTES: i64 = 80;

/// What patches ask of a GPU, added up.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Work {
    /// Their number.
    pub patches: f64,
    /// Those that they load, and that they store, with what short rows waste.
    pub bytes: [f64; 2],
    /// Their tasks, each of which every warp has to look at.
    pub orders: f64,
    /// The most that one of them has.
    pub most_orders: f64,
    /// How often their busiest threads compute a cell.
    pub turns: f64,
    /// How often a warp loads or stores an element.
    pub copies: f64,
    /// By stage, how often it computes a cell.
    pub cells: Vec<f64>,
}

impl Patch<'_> {
    /// The box around all frames and sweeps.
    fn hull(&self) -> Cuboid {
        let boxes = self.frames.iter().chain([&self.swept]).flatten();
        Cuboid::around(boxes.copied()).unwrap_or(self.own)
    }

    /// The cells in a plane of each frame. A block needs a thread for each.
    pub fn columns(&self) -> i64 {
        let ([_, y, x], lengths) = (self.passes.step.along(), self.hull().lengths());
        lengths[y] * lengths[x]
    }

    /// Where each frame starts in shared memory, behind the orders, and then where the last one ends.
    fn frame_offsets(&self) -> Vec<i64> {
        let (step, columns) = (&self.passes.step, self.columns());
        let words: usize = self.orders.iter().map(|order| self.words(order)).sum();
        let mut offsets = vec![4 * (PLANE_WORDS + words) as i64];
        for (array, frame) in (0..).map(ArrayId).zip(&self.frames) {
            let bytes = frame.map_or(0, |frame| {
                let cells = columns.saturating_mul(frame.lengths()[step.along()[0]]);
                cells.min(1 << 32) * step.size(array) * step.components(array)
            });
            offsets.push(offsets[array.0] + divide_up(bytes, 16) * 16);
        }
        offsets
    }

    /// Those of its shared memory.
    pub fn bytes(&self) -> i64 {
        self.frame_offsets()[self.frames.len()]
    }

    /// The arrays whose frames an order has, in the order in which its code expects them.
    fn arrays(&self, order: &Order) -> Vec<ArrayId> {
        match order.task {
            Task::Load(array) | Task::Store(array) => vec![array],
            Task::Stage(stage) => {
                let touches = self.passes.facts[stage].touches.iter();
                Vec::from_iter(touches.map(|touch| self.passes.turns[order.step][touch.array.0]))
            }
        }
    }

    /// Those of an order in the table.
    fn words(&self, order: &Order) -> usize {
        let frames = match order.task {
            Task::Stage(stage) => self.passes.facts[stage].touches.len(),
            _ => 1,
        };
        (ORDER_WORDS + FRAME_WORDS * frames + order.entries.len()).next_multiple_of(4)
    }

    /// For each order, whether it has to wait for those before it.
    fn barriers(&self) -> Vec<bool> {
        let (mut barriers, mut pending) = (Vec::new(), Vec::<(ArrayId, Cuboid, bool)>::new());
        for order in &self.orders {
            let (cells, mut own) = (order.cells.moved(order.shift), Vec::new());
            match order.task {
                Task::Load(array) => own.push((array, cells, true)),
                Task::Store(array) => own.push((array, cells, false)),
                Task::Stage(stage) => {
                    for touch in &self.passes.facts[stage].touches {
                        let array = self.passes.turns[order.step][touch.array.0];
                        own.extend(touch.reads.map(|reads| (array, cells.grown(reads), false)));
                        own.extend(touch.writes.then_some((array, cells, true)));
                    }
                }
            }
            let waits = own.iter().any(|&(array, cells, writes)| {
                pending.iter().any(|&(other, theirs, wrote)| {
                    other == array && (writes || wrote) && cells.and(theirs).is_some()
                })
            });
            if waits {
                pending.clear();
            }
            pending.append(&mut own);
            barriers.push(waits);
        }
        barriers
    }

    /// The position from which those in its orders count, along z, y and x.
    pub fn origin(&self) -> Position {
        self.passes.step.along().map(|axis| self.own.first()[axis])
    }

    /// Its plane and its orders. They are the same for a patch that differs only in its origin.
    pub fn encode(&self, threads: i64) -> Vec<i32> {
        let (step, offsets, columns) = (&self.passes.step, self.frame_offsets(), self.columns());
        let (hull, origin, [z, y, x]) = (self.hull(), self.origin(), step.along());
        let mut words = vec![hull.lengths()[x], columns, threads / columns, 0];
        for (order, waits) in self.orders.iter().zip(self.barriers()) {
            let (placed, end) = (
                order.cells.moved(order.shift),
                words.len() + self.words(order),
            );
            words.extend([order.task.number(step), self.words(order) as i64 / 4]);
            words.extend([waits.into(), order.step as i64]);
            let corner = hull.moved(order.shift.map(|by| -by)).first();
            let first = [order.cells.first()[z], corner[y], corner[x]];
            words.extend(
                first
                    .into_iter()
                    .zip(origin)
                    .map(|(at, origin)| at - origin),
            );
            let listed = order.entries.len() as i64;
            words.push(if listed > 0 {
                listed
            } else {
                placed.lengths()[z]
            });
            for axis in [y, x] {
                words.extend([
                    placed.first()[axis] - hull.first()[axis],
                    placed.lengths()[axis],
                ]);
            }
            for array in self.arrays(order) {
                let [first, end] = self.frames[array.0].unwrap_or(placed).0[z];
                let plane = columns * step.size(array);
                words.push(offsets[array.0] + (placed.first()[z] - first) * plane);
                words.push((end - first) * plane);
            }
            words.extend(&order.entries);
            words.resize(end, 0);
        }
        words.into_iter().map(|word| word as i32).collect()
    }

    /// Adds so many `times` its own.
    pub fn add_work(&self, threads: i64, times: f64, work: &mut Work) {
        let (step, groups) = (&self.passes.step, threads / self.columns());
        let pitch = self.hull().lengths()[step.along()[2]];
        work.patches += times;
        work.orders += times * self.orders.len() as f64;
        work.most_orders = work.most_orders.max(self.orders.len() as f64);
        work.cells.resize(step.stages.len(), 0.0);
        for order in &self.orders {
            let [planes, rows, cells] = step.along().map(|axis| order.cells.lengths()[axis]);
            let lanes = planes * rows * pitch.min(cells + WARP - 1);
            let warps = times * lanes as f64 / WARP as f64;
            match order.task {
                Task::Stage(stage) if order.entries.is_empty() => {
                    let step = step.stages[stage].steps()[step.along()[0]];
                    work.cells[stage] += warps / step as f64;
                    if let bytes @ 1.. = self.passes.facts[stage].taped_bytes {
                        let row = cells * bytes + ROW_WASTE_BYTES;
                        work.bytes[1] += times * (planes * rows * row) as f64;
                    }
                    work.turns += times * divide_up(planes, groups * step) as f64;
                }
                Task::Stage(stage) => {
                    work.cells[stage] += times * divide_up(order.entries.len() as i64, WARP) as f64;
                }
                Task::Load(array) | Task::Store(array) => {
                    let (size, components) = (step.size(array), step.components(array));
                    let row = cells * size + ROW_WASTE_BYTES;
                    let way = usize::from(order.task == Task::Store(array));
                    work.bytes[way] += times * (planes * rows * row * components) as f64;
                    work.copies += warps * components as f64;
                }
            }
        }
    }
}

//! The cells of a pass that feel only regular stages, and those stages of all its steps as one rule.

use kernroof_ir::{
    Access, Affine, ArrayId, Body, Border, Builder, Extent, Kernel, Layout, Loop, LoopId, Nest, Op,
    Placement, ScalarId, Variable,
};

use super::cuboid::{Cuboid, Offsets, hull, mirrored, sum};
use super::passes::Passes;
use super::step::{Cells, Stage, Tape};
use super::tiles::Tiles;
use crate::gpu::fused::{Pipeline, Tiling};
use crate::gpu::schedule::{SECTOR_BYTES, VECTOR_BYTES};
use crate::rule::{Arrays, Rule};
use crate::sweep::{Sweep, divide_up};

/// The part of a pass that runs as a pipeline.
pub struct Core<'a> {
    passes: &'a Passes,
    /// The step's, and then a scalar for each step and each one that varies.
    kernel: Kernel,
    /// The step's. A tape has a further axis for the steps.
    layouts: Vec<Layout>,
    /// The levels, one after the other.
    nest: Nest,
    /// Where each of them ends.
    ends: Vec<usize>,
    /// What is stored.
    results: Vec<Access>,
    /// Periodic where it wraps around.
    borders: Vec<Border>,
    /// Those that it stores.
    cells: Cuboid,
}

impl Passes {
    /// That of a pass of `depth` steps. `None` if no cell is left for it.
    pub fn core(&self, depth: u64) -> Option<Core<'_>> {
        // A new copy needs all that other stages may have written to the old one.
        let is_carried = |array: ArrayId| {
            !self.step.is_shared(array)
                || self.swept_components(array).len() as i64 == self.step.components(array)
        };
        self.stored(depth)
            .into_iter()
            .all(is_carried)
            .then_some(())?;
        let mut bounds = self.regular().map(|(_, facts)| facts.bounds);
        let first = bounds.next()?;
        let shared = bounds.try_fold(first, Cuboid::and)?;
        let border = |axis| {
            let wraps = self.wraps_evenly(shared, axis);
            if wraps {
                Border::Periodic
            } else {
                Border::Fixed
            }
        };
        let mut core = Core {
            passes: self,
            kernel: self.step.kernel.clone(),
            layouts: self.step.layouts.clone(),
            nest: Nest {
                loops: Vec::new(),
                body: Body::default(),
            },
            ends: Vec::new(),
            results: Vec::new(),
            borders: (0..self.step.order.len()).map(border).collect(),
            cells: shared,
        };
        core.nest = core.loops();
        core.add_levels(depth);
        core.add_results(depth)?;
        let halo = core.with_rule(|rule| rule.halo_by_loop())?;
        core.leave_borders(halo)?;
        core.leave_layers(depth)?;
        core.align(halo)?;
        core.with_rule(|_| ()).map(|()| core)
    }

    /// Whether all regular stages have the cells of a ring, and whole vectors fill it.
    fn wraps_evenly(&self, shared: Cuboid, axis: usize) -> bool {
        let step = &self.step;
        let has_offset = |subscript: &Affine| {
            subscript.coefficient(Variable::Counter(LoopId(axis))) != 0
                && step.offset(subscript) != 0
        };
        let wraps = |stage: &Stage| {
            let mut subscripts = stage.body.loads().flat_map(|load| &load.subscripts);
            stage.border(axis) == Border::Periodic || !subscripts.any(has_offset)
        };
        let lanes = VECTOR_BYTES / self.widest();
        step.rings[axis] == Some(shared.0[axis])
            && self.regular().all(|(stage, _)| wraps(stage))
            && (axis != step.along()[2] || shared.lengths()[axis] % lanes == 0)
    }

    /// The size of the largest element of the regular stages, and at least that of a register.
    fn widest(&self) -> i64 {
        let accesses = self.regular().flat_map(|(stage, _)| stage.body.accesses());
        accesses
            .map(|own| self.step.size(own.array))
            .fold(4, i64::max)
    }

    /// How far from its cells a stage that is not regular changes what `depth` steps leave, or reduce.
    pub(super) fn influence(&self, stage: usize, depth: u64) -> Offsets {
        let mut by_array: Vec<Option<Offsets>> = vec![None; self.written.len()];
        let mut in_terms = [[0; 2]; 3];
        for turn in &self.turns[..depth as usize] {
            for (at, facts) in self.facts.iter().enumerate() {
                let felt = facts.touches.iter().filter_map(|touch| {
                    Some(sum(
                        by_array[turn[touch.array.0].0]?,
                        mirrored(touch.reads?),
                    ))
                });
                let felt = felt.reduce(hull).filter(|_| facts.is_regular);
                in_terms = felt.into_iter().fold(in_terms, hull);
                for touch in facts.touches.iter().filter(|touch| touch.writes) {
                    let known = &mut by_array[turn[touch.array.0].0];
                    let sources = [*known, felt, (at == stage).then_some([[0; 2]; 3])];
                    *known = sources.into_iter().flatten().reduce(hull);
                }
            }
        }
        by_array.into_iter().flatten().fold(in_terms, hull)
    }
}

impl Core<'_> {
    /// Calls `then` with its rule. All its steps count as one of the rule's.
    pub fn with_rule<T>(&self, then: impl FnOnce(&Rule) -> T) -> Option<T> {
        let (step, cells) = (&self.passes.step, self.loops());
        // Reads that wrap around would fail a placement's check of bounds.
        let placement = Placement::new(&self.kernel, &cells, &self.layouts, &step.scalars).ok()?;
        let sweep = Sweep::loading_first(placement.with_nest(&self.nest));
        let arrays = Arrays {
            kept: self.passes.kept(),
            rotation: &step.rotation,
            origins: &step.origins,
        };
        let rule = Rule::of_core(&sweep, &self.ends, &self.results, arrays, &self.borders)?;
        (sweep.order().last() == Some(&LoopId(step.along()[2]))).then(|| then(&rule))
    }

    /// Those of a `pipeline` whose blocks store so many `planes`, if it suits.
    pub fn tiles(&self, pipeline: Pipeline, planes: i64) -> Option<Tiles> {
        self.with_rule(|rule| {
            let [height, width] = Tiling::new(rule, pipeline)?.stored;
            let lengths = [planes, height, width];
            Some(Tiles {
                cells: self.cells,
                lengths: [0, 1, 2].map(|at| rule.loops[at].map(|along| (along.0, lengths[at]))),
            })
        })?
    }

    /// Those over its cells, without a body.
    fn loops(&self) -> Nest {
        let along = |&[start, stop]: &[i64; 2]| Loop {
            start: start.into(),
            stop: stop.into(),
            step: 1,
        };
        Nest {
            loops: self.cells.0[..self.borders.len()]
                .iter()
                .map(along)
                .collect(),
            body: Body::default(),
        }
    }

    fn add_level(&mut self, body: &Body) {
        self.nest.body.append(body);
        self.ends.push(self.nest.body.len());
    }

    fn add_levels(&mut self, depth: u64) {
        let (passes, step) = (self.passes, &self.passes.step);
        let mut scalars = Vec::from_iter((0..step.scalars.len()).map(ScalarId));
        for &Tape { array, stride } in &step.tapes {
            self.kernel.arrays[array.0].shape.push(Extent::Any);
            self.layouts[array.0].shape.push(depth as i64);
            self.layouts[array.0].strides.push(stride);
        }
        for (number, turn) in (0..).zip(&passes.turns[..depth as usize]) {
            for &ScalarId(own) in &step.varying {
                scalars[own] = ScalarId(self.kernel.scalars.len());
                self.kernel.scalars.push(step.kernel.scalars[own].clone());
            }
            for (stage, _) in passes.regular() {
                if let Cells::Swept { ranges, .. } = &stage.cells {
                    let (loops, body) = (Vec::new(), stage.body.skipping(ranges));
                    let body = Nest { loops, body }.renumbered(turn, &scalars).body;
                    let own_layer = |body: Body, tape: &Tape| body.on_layer(tape.array, number);
                    self.add_level(&step.tapes.iter().fold(body, own_layer));
                }
            }
        }
    }

    /// Each component that the next pass reads from a new copy, even if no level of this one writes it,
    /// and then what goes onto tapes. `None` if there is no such component.
    fn add_results(&mut self, depth: u64) -> Option<()> {
        let (passes, step) = (self.passes, &self.passes.step);
        let stored = passes.stored(depth);
        for (name, &array) in (0..).map(ArrayId).zip(&passes.turns[depth as usize]) {
            let stores = passes.regular().flat_map(|(stage, _)| stage.body.stores());
            for (store, _) in stores.filter(|(store, _)| step.are_akin(store.array, array)) {
                let result = Access {
                    array,
                    ..store.clone()
                };
                let is_read = passes
                    .overwritten_after(name, step.component(store))
                    .is_none();
                if is_read && stored.contains(&array) && !self.results.contains(&result) {
                    self.results.push(result);
                }
            }
        }
        for result in self.results.clone() {
            let is_same = |store: &Access| {
                store.array == result.array && step.component(store) == step.component(&result)
            };
            if !self.nest.body.stores().any(|(store, _)| is_same(store)) {
                let (mut copy, ty) = (
                    Builder::default(),
                    step.kernel.arrays[result.array.0].element,
                );
                let value = copy.add(Op::Load(result.clone()), ty);
                copy.add(Op::Store(result, value), ty);
                self.add_level(&copy.finish());
            }
        }
        self.results.first()?;
        let stores = self.nest.body.stores().map(|(store, _)| store.clone());
        (self.results).extend(stores.filter(|store| step.tape(store.array).is_some()));
        Some(())
    }

    fn wraps(&self, axis: usize) -> bool {
        self.borders.get(axis) == Some(&Border::Periodic)
    }

    fn leave_borders(&mut self, halo: Offsets) -> Option<()> {
        for (axis, [below, above]) in halo.into_iter().enumerate() {
            let [first, end] = self.cells.0[axis];
            if !self.wraps(axis) {
                self.cells = self.cells.with(axis, [first + below, end - above])?;
            }
        }
        Some(())
    }

    /// Gives up each side of which another sweep's influence covers half or more.
    fn leave_layers(&mut self, depth: u64) -> Option<()> {
        let passes = self.passes;
        for (at, (stage, facts)) in passes.stages().enumerate() {
            if facts.is_regular || matches!(stage.cells, Cells::Listed(_)) {
                continue;
            }
            let felt = facts.bounds.grown(passes.influence(at, depth));
            for axis in 0..3 {
                let Some(layer) = felt.and(self.cells).filter(|_| !self.wraps(axis)) else {
                    continue;
                };
                let ([first, end], [low, high]) = (self.cells.0[axis], layer.0[axis]);
                let face = |cells: Cuboid| cells.volume() / cells.lengths()[axis];
                if 2 * face(layer) >= face(self.cells) && (low == first) != (high == end) {
                    let rest = if low == first {
                        [high, end]
                    } else {
                        [first, low]
                    };
                    self.cells = self.cells.with(axis, rest)?;
                }
            }
        }
        Some(())
    }

    /// Makes its rows whole sectors, with whole sectors of the array around its halo.
    fn align(&mut self, halo: Offsets) -> Option<()> {
        let (step, array) = (&self.passes.step, self.results.first()?.array);
        let (x, unit) = (step.along()[2], SECTOR_BYTES / self.passes.widest());
        if self.wraps(x) {
            return Some(());
        }
        let phase = (step.layouts[array.0].address as i64 / step.size(array)).rem_euclid(unit);
        let [below, above] = halo[x].map(|side| divide_up(side, unit) * unit);
        let [first, end] = self.cells.0[x];
        let first = divide_up(first.max(below) + phase, unit) * unit - phase;
        let end = end.min(step.layouts[array.0].shape[x] - above);
        self.cells = self
            .cells
            .with(x, [first, (end + phase) / unit * unit - phase])?;
        Some(())
    }
}

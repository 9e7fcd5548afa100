//! A time step whose stages lie on one grid.

use kernroof_ir::{
    Access, Affine, ArrayId, Body, Border, Constant, Kernel, Layout, Loop, LoopId, Op, Range,
    Rotation, ScalarId, Variable,
};

use super::cuboid::{Cuboid, Offsets, Position, hull};
use crate::Use;

/// The stages of a step, with the arguments of its first one.
pub struct Step {
    /// Its arrays and scalars. The nests are not looked at.
    pub kernel: Kernel,
    /// By array. Those that change share no element, and lie alike within a cycle.
    pub layouts: Vec<Layout>,
    /// By scalar.
    pub scalars: Vec<Constant>,
    /// The arrays that take turns after it.
    pub rotation: Rotation,
    /// The scalars that change from step to step.
    pub varying: Vec<ScalarId>,
    /// The arrays of which a step reads only what it has written, and which need no values after it.
    pub temporaries: Vec<ArrayId>,
    /// The arrays that have other memory in each step.
    pub tapes: Vec<Tape>,
    /// The axes of the grid, slowest first.
    pub order: Vec<usize>,
    /// By axis, the cells around whose ends stages read. No stage touches changing values beyond them.
    pub rings: [Option<[i64; 2]>; 3],
    /// For each array that changes on the grid, the position of its first element.
    pub origins: Vec<Option<Position>>,
    /// If these are only some of the step's stages, the arrays that the others write. Those have no
    /// cells beyond a ring, and a pass then has one step.
    pub others: Option<Vec<ArrayId>>,
    /// In order.
    pub stages: Vec<Stage>,
}

/// An array that has other memory in each step. Steps only write it, or only read it.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Tape {
    /// It takes no turns.
    pub array: ArrayId,
    /// The bytes from one step's to the next's. They keep the alignment of an array with axes.
    pub stride: i64,
}

/// Independent cells, each of which writes the grid only at its own position.
pub struct Stage {
    /// What each does, in the step's numbers for arrays and scalars.
    pub body: Body,
    /// Which they are. There is at least one.
    pub cells: Cells,
    /// How they touch the arrays that change on the grid.
    pub uses: Vec<Use>,
}

/// The cells of a stage.
#[derive(Clone)]
pub enum Cells {
    /// Those of a sweep.
    Swept {
        /// By axis; rising.
        ranges: Vec<Range>,
        /// By axis.
        borders: Vec<Border>,
        /// Whether each cell loads before it stores. It does if it reduces.
        loads_first: bool,
    },
    /// The position and the counter of each entry of a list, whose subscripts have been checked.
    Listed(Vec<(Position, i64)>),
}

impl Step {
    /// Makes the reductions of each sweep a stage of their own, before that of its stores.
    pub(super) fn set_reductions_apart(&mut self) {
        for stage in std::mem::take(&mut self.stages) {
            let results = Vec::from_iter(stage.body.reductions().map(|own| own.result));
            if results.is_empty() {
                self.stages.push(stage);
                continue;
            }
            for reduces in [true, false] {
                let body = (stage.body).without(|own| results.contains(&own) != reduces);
                let is_left = |used: &&Use| {
                    let mut own = body.iter().map(|(_, own)| &own.op);
                    own.any(|op| op.array() == Some(used.array) && op.is_effect() == used.is_store)
                };
                let uses = stage.uses.iter().filter(is_left).cloned().collect();
                let cells = stage.cells.clone();
                if reduces || body.stores().next().is_some() {
                    self.stages.push(Stage { body, cells, uses });
                }
            }
        }
    }

    /// Lets sweeps write tapes where those lie, and not in the frames of a patch.
    pub(super) fn take_tapes_off_grid(&mut self) {
        for stage in &mut self.stages {
            (stage.uses).retain(|used| self.tapes.iter().all(|tape| tape.array != used.array));
        }
    }

    /// Lets patches load the arrays that sweeps only read, and only at their own cells, with the others.
    pub(super) fn put_coefficients_on_grid(&mut self) {
        for array in (0..self.origins.len()).map(ArrayId) {
            let layout = &self.layouts[array.0];
            let is_plain =
                !layout.strides.contains(&0) && layout.is_aligned(self.size(array) as usize);
            if is_plain && self.origins[array.0].is_none() {
                self.origins[array.0] = self.origin_of_coefficient(array);
                for stage in (self.stages.iter_mut()).filter(|_| self.origins[array.0].is_some()) {
                    let reads = stage.body.loads().any(|load| load.array == array);
                    stage.uses.extend(reads.then_some(Use {
                        array,
                        is_store: false,
                        offsets: [[0; 2]; 3],
                    }));
                }
            }
        }
    }

    /// `None` if it is none. Only a tape may start elsewhere than the grid does.
    fn origin_of_coefficient(&self, array: ArrayId) -> Option<Position> {
        let origin = |stage: &Stage, op: &Op| {
            let (subscripts, mut origin) = (&op.access()?.subscripts, [0; 3]);
            let is_swept = matches!(stage.cells, Cells::Swept { .. });
            (is_swept && subscripts.len() == self.order.len()).then_some(())?;
            for (axis, subscript) in subscripts.iter().enumerate() {
                let may_shift = self.tape(array).is_some() && stage.border(axis) == Border::Fixed;
                origin[axis] = -subscript.constant() * i64::from(may_shift);
                let own = Affine::from(Variable::Counter(LoopId(axis)));
                (*subscript == own.with_constant(-origin[axis])).then_some(())?;
            }
            Some(origin)
        };
        let mut origins = self.stages.iter().flat_map(|stage| {
            let ops = stage.body.iter().map(|(_, own)| &own.op);
            (ops.filter(move |op| op.array() == Some(array))).map(move |op| origin(stage, op))
        });
        let first = origins.next()??;
        origins.all(|own| own == Some(first)).then_some(first)
    }

    pub(super) fn tape(&self, array: ArrayId) -> Option<Tape> {
        self.tapes.iter().copied().find(|tape| tape.array == array)
    }

    /// The axes that are called z, y and x. Two axes have no y, and one has only x.
    pub(super) fn along(&self) -> [usize; 3] {
        match self.order[..] {
            [z, y, x] => [z, y, x],
            [z, x] => [z, 2, x],
            _ => [1, 2, 0],
        }
    }

    /// By name, the array that it stands for after so many steps.
    pub(super) fn arrays_after(&self, steps: u64) -> Vec<ArrayId> {
        let sources = self.rotation.sources(self.layouts.len(), steps);
        sources.into_iter().map(ArrayId).collect()
    }

    /// Whether two arrays are one, or take turns.
    pub(super) fn are_akin(&self, a: ArrayId, b: ArrayId) -> bool {
        let mut cycles = self.rotation.cycles().iter();
        a == b || cycles.any(|cycle| cycle.contains(&a) && cycle.contains(&b))
    }

    /// Whether stages outside the pass write an array, under any of its names.
    pub(super) fn is_shared(&self, array: ArrayId) -> bool {
        (self.others.iter().flatten()).any(|&other| self.are_akin(array, other))
    }

    /// Whether the arrays that both a pass and other stages write have no cells beyond a ring.
    pub fn shares_only_within_rings(&self) -> bool {
        let uses = self.stages.iter().flat_map(|stage| &stage.uses);
        let mut shared = uses.filter(|used| used.is_store && self.is_shared(used.array));
        shared.all(|used| {
            let mut axes = self.rings.iter().zip(self.extent(used.array).0);
            axes.all(|(ring, [first, end])| {
                ring.is_none_or(|[low, high]| low <= first && end <= high)
            })
        })
    }

    /// That of an element.
    pub(super) fn size(&self, array: ArrayId) -> i64 {
        self.kernel.arrays[array.0].element.size() as i64
    }

    /// The lengths of an array's axes beyond those of the grid.
    pub(super) fn component_shape(&self, array: ArrayId) -> &[i64] {
        &self.layouts[array.0].shape[self.order.len()..]
    }

    pub(super) fn components(&self, array: ArrayId) -> i64 {
        self.component_shape(array).iter().product()
    }

    /// Which of those a sweep's access of an array on the grid touches.
    pub(super) fn component(&self, access: &Access) -> i64 {
        let subscripts = access.subscripts[self.order.len()..].iter();
        let axes = subscripts.zip(self.component_shape(access.array));
        axes.fold(0, |outer, (own, length)| outer * length + self.offset(own))
    }

    /// The value of a subscript where all counters are zero.
    pub(super) fn offset(&self, subscript: &Affine) -> i64 {
        subscript.evaluate(|variable| match variable {
            Variable::Counter(_) => 0,
            Variable::Extent(array, axis) => self.layouts[array.0].shape[axis].into(),
            Variable::Scalar(scalar) => self.scalars[scalar.0].to_integer(),
        }) as i64
    }

    /// The cells that an array on the grid has.
    pub(super) fn extent(&self, array: ArrayId) -> Cuboid {
        let mut ends = Cuboid::cell(self.origins[array.0].unwrap_or_default()).0;
        for &axis in &self.order {
            ends[axis][1] = ends[axis][0] + self.layouts[array.0].shape[axis];
        }
        Cuboid(ends)
    }

    /// The parts of `cells` that lie in `wanted`, each with how far it has to move around the rings.
    pub(super) fn images(&self, wanted: Cuboid, cells: Cuboid) -> Vec<(Cuboid, Position)> {
        let mut images = vec![(cells, [0; 3])];
        for (axis, ring) in self.rings.iter().enumerate() {
            let [first, end] = wanted.0[axis];
            let [low, high] = ring.unwrap_or([first, end]);
            let turn = |at: i64| (at - low).div_euclid(high - low);
            let shifts = (turn(first)..=turn(end - 1)).map(|turns| turns * (high - low));
            let parts = shifts.flat_map(|shift| {
                images
                    .iter()
                    .filter_map(move |&(cells, mut moved): &(Cuboid, Position)| {
                        let [from, to] = cells.0[axis];
                        let ends = [
                            from.max(low).max(first - shift),
                            to.min(high).min(end - shift),
                        ];
                        moved[axis] = shift;
                        Some((cells.with(axis, ends)?, moved))
                    })
            });
            images = parts.collect();
        }
        images
    }
}

impl Stage {
    /// The box around its cells.
    pub(super) fn bounds(&self) -> Cuboid {
        let mut ends = [[0, 1]; 3];
        match &self.cells {
            Cells::Swept { ranges, .. } => {
                for (ends, range) in ends.iter_mut().zip(ranges) {
                    *ends = [range.first, range.last() + 1];
                }
            }
            Cells::Listed(entries) => {
                let cells = entries.iter().map(|&(position, _)| Cuboid::cell(position));
                ends = Cuboid::around(cells).map_or(ends, |all| all.0);
            }
        }
        Cuboid(ends)
    }

    /// The distance between its cells, by axis.
    pub(super) fn steps(&self) -> [i64; 3] {
        let mut steps = [1; 3];
        if let Cells::Swept { ranges, .. } = &self.cells {
            for (step, range) in steps.iter_mut().zip(ranges) {
                *step = if range.count > 1 { range.step } else { 1 };
            }
        }
        steps
    }

    pub(super) fn border(&self, axis: usize) -> Border {
        match &self.cells {
            Cells::Swept { borders, .. } => borders.get(axis).copied().unwrap_or_default(),
            Cells::Listed(_) => Border::Fixed,
        }
    }

    /// Its body, with the values of constant borders.
    pub(super) fn body_at_borders(&self, kernel: &Kernel) -> Body {
        let loops = self.bounds().0.map(|[first, end]| Loop {
            start: first.into(),
            stop: end.into(),
            step: 1,
        });
        let borders = [0, 1, 2].map(|axis| self.border(axis));
        self.body.with_constant_borders(kernel, &loops, &borders)
    }

    /// Whether it is a sweep that skips no cell.
    pub(super) fn is_solid(&self) -> bool {
        matches!(self.cells, Cells::Swept { .. }) && self.steps() == [1; 3]
    }

    /// The arrays on the grid that it touches, each once.
    pub(super) fn arrays(&self) -> Vec<ArrayId> {
        let mut arrays = Vec::from_iter(self.uses.iter().map(|used| used.array));
        arrays.sort_unstable();
        arrays.dedup();
        arrays
    }

    pub(super) fn writes(&self, array: ArrayId) -> bool {
        (self.uses.iter()).any(|used| used.array == array && used.is_store)
    }

    /// Where it reads an array on the grid. A border can bring a read back to the cell, or beyond it.
    pub(super) fn reads(&self, array: ArrayId) -> Option<Offsets> {
        let reads = self.uses.iter();
        let reads = reads.filter(|used| used.array == array && !used.is_store);
        let offsets = reads.map(|used| used.offsets).reduce(hull)?;
        Some([0, 1, 2].map(|axis| self.border(axis).landings(offsets[axis])))
    }
}

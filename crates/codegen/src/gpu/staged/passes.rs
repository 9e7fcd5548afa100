//! What all passes of a step have in common: its regular stages, and the arrays that they store.

use std::collections::BTreeSet;

use kernroof_ir::{ArrayId, Op};

use super::cuboid::{Cuboid, Offsets, hull, sum};
use super::step::{Cells, Stage, Step};

/// The most steps in a pass.
pub const MOST_DEPTH: u64 = 16;

/// A step, ready to be cut into passes.
pub struct Passes {
    pub(super) step: Step,
    /// By stage.
    pub(super) facts: Vec<Facts>,
    /// By array, the box around the cells that are written under any of its names.
    pub(super) written: Vec<Option<Cuboid>>,
    kept: Vec<ArrayId>,
    /// By number of steps, [`Step::arrays_after`].
    pub(super) turns: Vec<Vec<ArrayId>>,
}

/// What is asked of a stage again and again.
pub(super) struct Facts {
    pub bounds: Cuboid,
    pub is_regular: bool,
    /// The bytes that a cell writes to tapes.
    pub taped_bytes: i64,
    pub touches: Vec<Touch>,
}

/// All that a stage does with one array on the grid.
pub(super) struct Touch {
    pub array: ArrayId,
    pub reads: Option<Offsets>,
    pub writes: bool,
    /// Whether it writes every element within its bounds.
    pub fills: bool,
}

impl Passes {
    /// The step has a sweep.
    pub fn new(mut step: Step) -> Self {
        step.set_reductions_apart();
        step.take_tapes_off_grid();
        step.put_coefficients_on_grid();
        let bounds = Vec::from_iter(step.stages.iter().map(Stage::bounds));
        let can_pipeline = |stage: &Stage| {
            let is_whole = |array: ArrayId| {
                step.origins[array.0] == Some([0; 3])
                    || step.temporaries.contains(&array)
                    || step.tape(array).is_some()
            };
            matches!(stage.cells, Cells::Swept { loads_first, .. } if loads_first)
                && stage.arrays().into_iter().all(is_whole)
        };
        let stages = || step.stages.iter().zip(&bounds);
        let sweeps = stages().filter(|(stage, _)| can_pipeline(stage));
        let largest = sweeps.map(|(_, bounds)| bounds.volume()).fold(0, i64::max);
        let facts = Vec::from_iter(stages().map(|(stage, &bounds)| {
            Facts {
                bounds,
                is_regular: can_pipeline(stage) && 2 * bounds.volume() > largest,
                taped_bytes: (stage.body.stores())
                    .filter_map(|(store, _)| Some(step.size(step.tape(store.array)?.array)))
                    .sum(),
                touches: touches(&step, stage),
            }
        }));
        let written = |array| {
            let writes = |touch: &Touch| touch.writes && step.are_akin(touch.array, ArrayId(array));
            let writers = facts.iter().filter(|own| own.touches.iter().any(writes));
            let own = Cuboid::around(writers.map(|own| own.bounds))?;
            let is_shared = step.is_shared(ArrayId(array));
            Some(if is_shared {
                step.extent(ArrayId(array))
            } else {
                own
            })
        };
        let mut passes = Self {
            written: (0..step.layouts.len()).map(written).collect(),
            turns: Vec::from_iter((0..=MOST_DEPTH).map(|steps| step.arrays_after(steps))),
            kept: Vec::new(),
            facts,
            step,
        };
        let is_kept = |&array: &ArrayId| !passes.is_transient(array);
        passes.kept = passes.changed().filter(is_kept).collect();
        passes
    }

    /// The step.
    pub fn step(&self) -> &Step {
        &self.step
    }

    /// The most steps in a pass.
    pub fn most_depth(&self) -> u64 {
        self.step.others.as_ref().map_or(MOST_DEPTH, |_| 1)
    }

    /// The arrays that carry values from step to step. Each needs a second copy.
    pub fn kept(&self) -> &[ArrayId] {
        &self.kept
    }

    /// Those of them whose other copy a pass of so many steps writes.
    pub fn stored(&self, depth: u64) -> Vec<ArrayId> {
        let touches = || self.facts.iter().flat_map(|own| &own.touches);
        let is_written = |&array: &ArrayId| {
            let mut turns = self.turns[..depth as usize].iter();
            turns.any(|turn| touches().any(|own| own.writes && turn[own.array.0] == array))
        };
        self.kept.iter().copied().filter(is_written).collect()
    }

    /// Whether passes give every byte of that copy, so that it need not start as a copy.
    pub fn fills(&self, array: ArrayId) -> bool {
        let fills = |touch: &Touch| touch.fills && self.step.are_akin(touch.array, array);
        let mut regular = self.facts.iter().filter(|own| own.is_regular);
        let (layout, size) = (&self.step.layouts[array.0], self.step.size(array));
        let has_no_gaps =
            layout.span(size as usize).end == size * layout.shape.iter().product::<i64>();
        has_no_gaps
            && regular
                .any(|own| own.touches.iter().any(fills) && own.bounds == self.step.extent(array))
    }

    /// The plain steps that have to follow passes, for the values that those have not stored.
    pub fn plain_steps(&self) -> u64 {
        let steps = |array: ArrayId| {
            let components = self.swept_components(array).into_iter();
            let unread = components.filter_map(|own| self.overwritten_after(array, own));
            unread.fold(u64::from(!self.kept.contains(&array)), u64::max)
        };
        let is_wanted =
            |array: &ArrayId| self.kept.contains(array) || !self.step.temporaries.contains(array);
        self.changed()
            .filter(is_wanted)
            .map(steps)
            .fold(0, u64::max)
    }

    fn changed(&self) -> impl Iterator<Item = ArrayId> {
        let arrays = (0..self.written.len()).map(ArrayId);
        arrays.filter(|array| self.written[array.0].is_some())
    }

    /// Whether a step reads nothing that an earlier one has written to an array.
    fn is_transient(&self, array: ArrayId) -> bool {
        let first = self.facts.iter().find_map(|own| {
            let touch = own.touches.iter().find(|touch| touch.array == array)?;
            Some(touch.fills && touch.reads.is_none() && self.written[array.0] == Some(own.bounds))
        });
        self.step.rotation.arrays().all(|own| own != array.0)
            && (self.step.temporaries.contains(&array)
                || (first == Some(true) && self.step.others.is_none()))
    }

    /// The stages with their facts.
    pub(super) fn stages(&self) -> impl DoubleEndedIterator<Item = (&Stage, &Facts)> {
        self.step.stages.iter().zip(&self.facts)
    }

    pub(super) fn regular(&self) -> impl Iterator<Item = (&Stage, &Facts)> {
        self.stages().filter(|(_, facts)| facts.is_regular)
    }

    /// Those of an array that regular stages write, under any of its names.
    pub(super) fn swept_components(&self, array: ArrayId) -> BTreeSet<i64> {
        let stores = self.regular().flat_map(|(stage, _)| stage.body.stores());
        let akin = stores.filter(|(store, _)| self.step.are_akin(store.array, array));
        akin.map(|(store, _)| self.step.component(store)).collect()
    }

    /// If nothing reads what a step finds under a name in the core: the steps until it is overwritten.
    pub(super) fn overwritten_after(&self, name: ArrayId, component: i64) -> Option<u64> {
        self.step.others.is_none().then_some(())?;
        for (steps, turn) in (1..).zip(&self.turns) {
            for (stage, facts) in self.stages() {
                if !facts.is_regular {
                    let reads =
                        |touch: &Touch| touch.reads.is_some() && turn[touch.array.0] == name;
                    (!facts.touches.iter().any(reads)).then_some(())?;
                    continue;
                }
                let first = stage.body.iter().find(|(_, instruction)| {
                    let access = instruction.op.access();
                    access.is_some_and(|own| {
                        turn[own.array.0] == name && self.step.component(own) == component
                    })
                });
                if let Some((_, instruction)) = first {
                    let is_store = matches!(instruction.op, Op::Store(..));
                    return (is_store && stage.is_solid()).then_some(steps);
                }
            }
        }
        None
    }

    /// No value comes from further away in so many steps.
    pub(super) fn reach(&self, depth: u64) -> Offsets {
        let of_stage = |facts: &Facts| {
            let reads = facts.touches.iter().filter_map(|touch| touch.reads);
            reads.fold([[0; 2]; 3], hull)
        };
        let of_step = self.facts.iter().map(of_stage).fold([[0; 2]; 3], sum);
        of_step.map(|sides| sides.map(|side| side * depth as i64))
    }
}

fn touches(step: &Step, stage: &Stage) -> Vec<Touch> {
    let touch = |array| {
        let stores = stage.body.stores().filter(|(own, _)| own.array == array);
        let components = BTreeSet::from_iter(stores.map(|(own, _)| step.component(own)));
        Touch {
            array,
            reads: stage.reads(array),
            writes: stage.writes(array),
            fills: stage.is_solid() && components.len() as i64 == step.components(array),
        }
    };
    stage.arrays().into_iter().map(touch).collect()
}

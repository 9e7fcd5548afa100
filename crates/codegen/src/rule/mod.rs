//! A sweep as a rule from one time level to the next, which is what fusing steps needs.
//!
//! Positions are passes of the sweep's loops, on three axes called z, y and x. A sweep of two loops
//! has no y, and one of a single loop has only x.
//!
//! The core of a program's pass has a [`Level`] for each stage of each step, and counts as one step.
//! A *time* counts levels, from 1 in the first step.

mod stages;

use std::collections::HashMap;

use kernroof_ir::{
    Access, ArrayId, Border, Detour, Layout, LoopId, Program, Range, Reduce, Type, ValueId,
    Variable,
};

pub(crate) use self::stages::{Arrays, Results};
use crate::sweep::Sweep;

/// One component of an array, or of the arrays that take turns.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Field {
    pub ty: Type,
    /// An index into [`kernroof_ir::Rotation::cycles`], if arrays take turns for it.
    pub cycle: Option<usize>,
    /// For a cycle, the array that is written. The others lie alike.
    pub array: ArrayId,
    /// The bytes from the array's address to the first cell.
    pub origin: i64,
    pub strides: [i64; 3],
    /// The lowest and highest position inside the array.
    pub bounds: [[i64; 2]; 3],
}

impl Field {
    /// The lowest and the highest multiple of `lanes` along x from which so many lie inside the array.
    pub fn lanes_within(&self, lanes: i64) -> [i64; 2] {
        let [low, high] = self.bounds[2];
        [low + lanes - 1, high + 1 - lanes].map(|end| end.div_euclid(lanes) * lanes)
    }
}

/// How one component of a field lies in memory.
#[derive(Clone, Copy, Debug)]
pub struct Stream {
    /// The bytes of an element.
    pub size: i64,
    /// The arrays that take turns for it; one if it is read-only.
    pub arrays: i64,
    /// The bytes from cell to cell along z, y and x.
    pub strides: [i64; 3],
}

/// What a load reads.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Read {
    pub field: usize,
    /// How many levels ago it was computed; zero for a read-only field.
    pub back: i64,
    pub offset: [i64; 3],
}

/// What one stage of a step computes.
#[derive(Default)]
pub(crate) struct Level<'a> {
    /// Its part of the sweep's body.
    pub values: std::ops::Range<usize>,
    pub reads: HashMap<&'a Access, Read>,
    pub writes: Vec<(usize, ValueId)>,
}

/// A sweep in which each cell's new values depend only on nearby cells of earlier steps.
pub struct Rule<'a> {
    pub(crate) sweep: &'a Sweep<'a>,
    pub(crate) cycles: &'a [Vec<ArrayId>],
    pub(crate) loops: [Option<LoopId>; 3],
    pub(crate) counts: [i64; 3],
    pub(crate) borders: [Border; 3],
    pub(crate) fields: Vec<Field>,
    pub(crate) levels: Vec<Level<'a>>,
    /// By array, the position of its first element, where that need not be zero.
    origins: &'a [Option<[i64; 3]>],
    /// What it stores, if it is that of a pass's core.
    pub(crate) core: Option<Results>,
}

/// Positions have to fit 32 bits with room to spare.
const LONGEST: i64 = 1 << 30;
/// Far more than any tile has room for.
const FURTHEST: i64 = 64;

impl<'a> Rule<'a> {
    /// `None` if the sweep is no such rule, or its arrays overlap or lie differently within a cycle.
    pub fn new(sweep: &'a Sweep<'a>, program: &'a Program) -> Option<Self> {
        let (placement, body) = (&sweep.placement, sweep.body());
        let overlaps = |array| sweep.overlapping(ArrayId(array)).next().is_some();
        let form = |&array: &ArrayId| {
            let Layout { shape, strides, .. } = placement.layout(array);
            (shape, strides, placement.kernel().arrays[array.0].element)
        };
        let lie_alike =
            |cycle: &Vec<ArrayId>| cycle.iter().all(|array| form(array) == form(&cycle[0]));
        // Fused steps take the terms in another order, which would round a sum of floats differently.
        (!program.rotation.is_empty()
            && body.reductions().all(Reduce::is_exact)
            && program.stages.len() == 1
            && program.rotation.cycles().iter().all(lie_alike)
            && !program.rotation.arrays().any(overlaps))
        .then_some(())?;

        let (cycles, borders) = (program.rotation.cycles(), program.stages[0].borders());
        let mut rule = Self::without_levels(sweep, cycles, borders)?;
        let mut level = Level {
            values: 0..body.len(),
            ..Level::default()
        };
        for (access, value) in body.stores() {
            let known = rule.fields.len();
            let write = rule.resolve_store(access)?;
            let is_newest = rule.fields[write.field].cycle.is_some() && write.back == 0;
            (is_newest && write.field == known).then_some(())?;
            level.writes.push((write.field, value));
        }
        for access in body.loads() {
            let read = rule.resolve(access)?;
            // Anything else that takes turns would hold the values of two steps ago, or older ones.
            let is_computed = read.back > 0 && read.field < level.writes.len();
            (rule.fields[read.field].cycle.is_none() || is_computed).then_some(())?;
            level.reads.insert(access, read);
        }
        rule.levels.push(level);
        let is_written = |cycle| rule.fields.iter().any(|field| field.cycle == Some(cycle));
        (0..rule.cycles.len()).all(is_written).then_some(rule)
    }

    /// `None` if the sweep's cells cannot be cut into tiles. The `borders` are by loop.
    fn without_levels(
        sweep: &'a Sweep<'a>,
        cycles: &'a [Vec<ArrayId>],
        borders: &[Border],
    ) -> Option<Self> {
        let loops = match sweep.order[..] {
            [x] => [None, None, Some(x)],
            [z, x] => [Some(z), None, Some(x)],
            [z, y, x] => [Some(z), Some(y), Some(x)],
            _ => return None,
        };
        let ranges = sweep.placement.ranges();
        let is_simple =
            |range: &Range| range.step.abs() == 1 && (1..LONGEST).contains(&range.count);
        let border = |along: LoopId| borders.get(along.0).copied();
        (sweep.vectorisable && sweep.is_aligned() && ranges.iter().all(is_simple)).then(|| Self {
            sweep,
            cycles,
            loops,
            counts: loops.map(|along| along.map_or(1, |counter| ranges[counter.0].count)),
            borders: loops.map(|along| along.and_then(border).unwrap_or_default()),
            fields: Vec::new(),
            levels: Vec::new(),
            origins: &[],
            core: None,
        })
    }

    /// `None` unless each cell stores an element of its own, without an offset.
    fn resolve_store(&mut self, access: &Access) -> Option<Read> {
        let write = self.resolve(access)?;
        let strides = self.fields[write.field].strides;
        let moves_on_all = (0..3).all(|axis| strides[axis] != 0 || self.loops[axis].is_none());
        (moves_on_all && write.offset == [0; 3]).then_some(write)
    }

    fn resolve(&mut self, access: &Access) -> Option<Read> {
        let placement = &self.sweep.placement;
        let cycle = self
            .cycles
            .iter()
            .position(|cycle| cycle.contains(&access.array));
        let levels = cycle.map_or(std::slice::from_ref(&access.array), |at| &self.cycles[at]);
        let mut field = Field {
            ty: placement.kernel().arrays[access.array.0].element,
            cycle,
            array: *levels.last()?,
            origin: 0,
            strides: [0; 3],
            bounds: [[-LONGEST, LONGEST]; 3],
        };
        let (layout, mut offset, mut seen) = (placement.layout(access.array), [0; 3], [false; 3]);
        for (at, subscript) in access.subscripts.iter().enumerate() {
            let constant = placement.evaluate(subscript, |_| 0) as i64;
            let counters = subscript.terms().iter().filter_map(|term| match *term {
                (Variable::Counter(along), slope) => Some((along, slope)),
                _ => None,
            });
            let along = match Vec::from_iter(counters)[..] {
                [] => {
                    field.origin += constant * layout.strides[at];
                    continue;
                }
                [(along, 1)] => along,
                _ => return None,
            };
            let axis = self.loops.iter().position(|&own| own == Some(along))?;
            let origin = self.origins.get(access.array.0).copied().flatten();
            let origin = origin.and_then(|own| own.get(at).copied()).unwrap_or(0);
            let (mut range, constant) = (placement.ranges()[along.0], constant + origin);
            range.first -= origin;
            (!std::mem::replace(&mut seen[axis], true)
                && constant.abs() <= FURTHEST
                && range.first.abs() < LONGEST)
                .then_some(())?;
            field.origin += range.first * layout.strides[at];
            field.strides[axis] = range.step * layout.strides[at];
            offset[axis] = range.step * constant;
            let [a, b] = [0, layout.shape[at] - 1]
                .map(|index| ((index - range.first) * range.step).clamp(-LONGEST, LONGEST));
            field.bounds[axis] = [a.min(b), a.max(b)];
        }
        let known = self.fields.iter().position(|other| *other == field);
        Some(Read {
            field: known.unwrap_or_else(|| {
                self.fields.push(field);
                self.fields.len() - 1
            }),
            back: levels
                .iter()
                .rev()
                .position(|&level| level == access.array)? as i64,
            offset,
        })
    }

    /// The sweep.
    pub fn sweep(&self) -> &'a Sweep<'a> {
        self.sweep
    }

    /// The cells along z, y and x.
    pub fn counts(&self) -> [i64; 3] {
        self.counts
    }

    /// Every component that it reads or writes.
    pub fn streams(&self) -> Vec<Stream> {
        let stream = |(at, field): (usize, &Field)| Stream {
            size: field.ty.size() as i64,
            arrays: self.turns(at),
            strides: field.strides,
        };
        self.fields.iter().enumerate().map(stream).collect()
    }

    /// How many arrays take turns for a field; one for a read-only field.
    pub(crate) fn turns(&self, field: usize) -> i64 {
        self.fields[field]
            .cycle
            .map_or(1, |cycle| self.cycles[cycle].len() as i64)
    }

    /// The levels of a step.
    pub fn stages(&self) -> i64 {
        self.levels.len() as i64
    }

    /// The one that is computed at `time`.
    pub(crate) fn level(&self, time: i64) -> &Level<'a> {
        &self.levels[(time - 1).rem_euclid(self.stages()) as usize]
    }

    /// Whether any level writes a field.
    pub(crate) fn changes(&self, field: usize) -> bool {
        self.levels.iter().any(|level| level.computes(field))
    }

    /// The most 32-bit words that one level computes for a cell.
    pub fn new_words(&self) -> i64 {
        let words = |&(field, _): &(usize, _)| self.fields[field].ty.size().div_ceil(4) as i64;
        let of_level = |level: &Level| level.writes.iter().map(words).sum();
        self.levels.iter().map(of_level).fold(0, i64::max)
    }

    /// How many of the first cells, and of the last, read across a border that is not fixed.
    pub fn margins(&self, axis: usize) -> [i64; 2] {
        match self.borders[axis] {
            Border::Fixed => [0; 2],
            _ => self.halo(axis, 1),
        }
    }

    /// Those of a read at `offset` along an axis.
    pub(crate) fn detours(&self, axis: usize, offset: i64) -> impl Iterator<Item = Detour> {
        self.borders[axis].detours(offset, self.counts[axis])
    }

    /// How far below and above a cell it reads values that change from step to step.
    pub fn changing_reach(&self, axis: usize) -> [i64; 2] {
        let ([below, above], [lower, higher]) = (self.halo(axis, 1), self.halo(axis, 2));
        [lower - below, higher - above]
    }

    /// How far below and above a cell lie the values that `steps` steps need for it.
    pub(crate) fn halo(&self, axis: usize, steps: i64) -> [i64; 2] {
        [-1, 1].map(|side| {
            let last = steps * self.stages();
            // By time, how far out its values are needed. Zero stands for all that is loaded.
            let mut needed = vec![0; last as usize + 1];
            for time in (1..=last).rev() {
                for read in self.level(time).reads.values() {
                    let source = match read.back {
                        0 => 0,
                        back => (time - back.min(self.stages())).max(0) as usize,
                    };
                    let landings = self.borders[axis].landings([read.offset[axis]; 2]);
                    let furthest = side * landings[usize::from(side > 0)];
                    let reach = needed[time as usize] + furthest.max(0);
                    needed[source] = needed[source].max(reach);
                }
            }
            needed.into_iter().fold(0, i64::max)
        })
    }
}

impl Level<'_> {
    pub fn computes(&self, field: usize) -> bool {
        self.writes.iter().any(|&(own, _)| own == field)
    }
}

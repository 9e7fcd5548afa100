//! What the stages of a pass hand to each other in shared memory.
//!
//! A *line* is the elements that one column has of a field, or of one of its components. Its *rows*
//! count from the lowest one that any stage touches.

use std::collections::BTreeMap;
use std::ops::Range;

use kernroof_ir::{Access, Address, Affine, ArrayId, LoopId, Op, Type, Variable};

use crate::carried::Carried;

/// A longer line would not fit.
const MOST_ROWS: i64 = 2048;

/// A line that is kept in shared memory.
pub(crate) struct Line {
    pub array: ArrayId,
    pub ty: Type,
    /// Where its first row lies in memory. The loop along the column leads to the next.
    pub address: Address,
    /// The rows that are read before they are written, and those that memory gets in the end.
    pub loaded: Range<i64>,
    pub stored: Range<i64>,
    /// Its place in shared memory in bytes, for each column of a block.
    pub place: i64,
    /// The array's axis along the column, and the subscripts of its first row in the first column.
    axis: usize,
    origin: Vec<i64>,
    rows: i64,
}

/// A load or store of a line, in the stage of this number.
struct Use<'a> {
    stage: usize,
    carried: &'a Carried<'a>,
    access: &'a Access,
    is_store: bool,
}

/// Whether each element of an `array` that the `stages` touch belongs to one column.
pub(super) fn stays_in_columns(stages: &[Carried], array: ArrayId) -> bool {
    let (along, across) = (stages[0].along, stages[0].across());
    let column = |access: &Access| {
        let leaves =
            |(_, subscript): &(usize, Affine)| subscript.counters().any(|(own, _)| own != along);
        Vec::from_iter(access.subscripts.iter().cloned().enumerate().filter(leaves))
    };
    let all = Vec::from_iter(uses(stages, array).map(|own| column(own.access)));
    let counters = all[0]
        .iter()
        .flat_map(|(_, subscript)| subscript.counters());
    let counters = Vec::from_iter(counters.map(|(own, _)| own));
    all.iter().all(|own| *own == all[0])
        && counters.len() == all[0].len()
        && across.iter().all(|own| counters.contains(own))
}

fn uses<'a>(stages: &'a [Carried<'a>], array: ArrayId) -> impl Iterator<Item = Use<'a>> {
    stages.iter().enumerate().flat_map(move |(stage, carried)| {
        carried.sweep.body().iter().filter_map(move |(_, own)| {
            Some(Use {
                stage,
                carried,
                access: own.op.access().filter(|access| access.array == array)?,
                is_store: matches!(own.op, Op::Store(..)),
            })
        })
    })
}

/// The subscripts that `access` has in the first cell, and by how much a level moves each.
fn subscripts(carried: &Carried, access: &Access) -> (Vec<i64>, Vec<i64>) {
    let (placement, along) = (&carried.sweep.placement, carried.along);
    let first = |own: LoopId| placement.ranges()[own.0].first;
    let step = placement.ranges()[along.0].step;
    let of_axis = |own| {
        let start = placement.evaluate(own, first) as i64;
        (start, own.coefficient(Variable::Counter(along)) * step)
    };
    access.subscripts.iter().map(of_axis).unzip()
}

impl Line {
    /// Those lines of an `array` that are worth keeping. Their places are still to be given.
    pub fn all(stages: &[Carried], array: ArrayId) -> Vec<Self> {
        let moved = |own: Use| {
            let (_, slopes) = subscripts(own.carried, own.access);
            Vec::from_iter((0..slopes.len()).filter(|&axis| slopes[axis] != 0))
        };
        let mut axes = Vec::from_iter(uses(stages, array).flat_map(moved));
        axes.dedup();
        let [axis] = axes[..] else { return Vec::new() };
        let mut by_line = BTreeMap::<_, Vec<Use>>::new();
        for own in uses(stages, array) {
            let (mut others, _) = subscripts(own.carried, own.access);
            others[axis] = 0;
            by_line.entry(others).or_default().push(own);
        }
        Vec::from_iter(by_line.values().filter_map(|uses| Self::of(uses, axis)))
    }

    /// `None` unless later stages read half of it again, and the rows that are written have no gap.
    fn of(uses: &[Use], axis: usize) -> Option<Self> {
        let index = |own: &Use, level: i64| {
            let (first, slopes) = subscripts(own.carried, own.access);
            first[axis] + level * slopes[axis]
        };
        let ends =
            || (uses.iter()).flat_map(|own| [0, own.carried.levels() - 1].map(|at| index(own, at)));
        let (lowest, rows) = (ends().min()?, ends().max()? - ends().min()? + 1);
        (rows <= MOST_ROWS).then_some(())?;
        let (mut writers, mut loaded, mut read_again) = (BTreeMap::new(), Vec::new(), Vec::new());
        for stage in uses.chunk_by(|a, b| a.stage == b.stage) {
            for (level, own) in
                (0..stage[0].carried.levels()).flat_map(|at| stage.iter().map(move |own| (at, own)))
            {
                let row = index(own, level) - lowest;
                match writers.get(&row) {
                    _ if own.is_store => _ = writers.insert(row, own.stage),
                    Some(&writer) => read_again.extend((writer < own.stage).then_some(row)),
                    None => loaded.push(row),
                }
            }
        }
        let hull = |rows: &[i64]| Some(*rows.iter().min()?..rows.iter().max()? + 1);
        let stored = hull(&Vec::from_iter(writers.keys().copied()))?;
        let is_worth =
            2 * read_again.len() as i64 >= rows && stored.clone().count() == writers.len();

        let Use {
            carried, access, ..
        } = uses[0];
        let (placement, (mut origin, _)) = (&carried.sweep.placement, subscripts(carried, access));
        let (mut address, pace) = (
            placement.address(access),
            placement.layout(access.array).strides[axis],
        );
        address.offset += (lowest - origin[axis]) * pace;
        (address.strides[carried.along.0], origin[axis]) = (pace, lowest);
        is_worth.then(|| Self {
            array: access.array,
            ty: placement.kernel().arrays[access.array.0].element,
            address,
            loaded: hull(&loaded).unwrap_or_default(),
            stored,
            place: 0,
            axis,
            origin,
            rows,
        })
    }

    /// The elements from one column to the next in shared memory. An odd number meets each bank once.
    pub fn pitch(&self) -> i64 {
        self.rows | 1
    }

    /// If `access` is in this line: its row in the first cell, and by how much a level moves it.
    pub fn row_of(&self, carried: &Carried, access: &Access) -> Option<[i64; 2]> {
        (access.array == self.array).then_some(())?;
        let (mut first, slopes) = subscripts(carried, access);
        let row = std::mem::replace(&mut first[self.axis], self.origin[self.axis]);
        (first == self.origin).then(|| [row - self.origin[self.axis], slopes[self.axis]])
    }
}

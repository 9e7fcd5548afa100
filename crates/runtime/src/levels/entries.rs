//! The entries of a list in the order of their cells, so that a block finds its own in a few runs. A call
//! for each entry would take longer than the entry does.

use std::ops::Range;

use super::place::Position;

#[derive(Default)]
pub(crate) struct Entries {
    /// By plane, row and cell.
    pub numbers: Vec<i64>,
    /// For each of those, its [`cell`](Self::cell).
    cells: Vec<[i64; 3]>,
    /// For z, y and x, the axis of the arrays that it is.
    along: [Option<usize>; 3],
    /// The least and the greatest of their indices along x.
    across: [i64; 2],
}

impl Entries {
    /// From the position and number of each.
    pub fn new(mut entries: Vec<(Position, i64)>, along: [Option<usize>; 3]) -> Self {
        for (position, _) in &mut entries {
            *position = Self::cell(*position, along);
        }
        entries.sort_unstable();
        let (cells, numbers): (Vec<_>, _) = entries.into_iter().unzip();
        let across = cells
            .iter()
            .fold([i64::MAX, i64::MIN], |[least, most], &[_, _, x]| {
                [least.min(x), most.max(x)]
            });
        Self {
            numbers,
            cells,
            along,
            across,
        }
    }

    /// The indices along z, y and x. On a grid of one axis, each cell is a plane.
    fn cell(position: Position, [z, y, x]: [Option<usize>; 3]) -> [i64; 3] {
        [z.or(x), y, x].map(|axis| axis.map_or(0, |axis| position[axis]))
    }

    /// The place of the first entry that is not before this `cell`.
    fn first_from(&self, cell: [i64; 3]) -> usize {
        self.cells.partition_point(|own| *own < cell)
    }

    /// The parts of `numbers` whose cells have these `indices`, which are by axis of the arrays.
    pub fn runs_within(&self, indices: [[i64; 2]; 3]) -> impl Iterator<Item = Range<usize>> {
        let first = Self::cell(indices.map(|[first, _]| first), self.along);
        let last = Self::cell(indices.map(|[_, end]| end - 1), self.along);
        let has_whole_rows = first[2] <= self.across[0] && self.across[1] <= last[2];
        let mut start = self.first_from(first);
        std::iter::from_fn(move || {
            loop {
                let [z, y, x] = *self.cells.get(start).filter(|&cell| *cell <= last)?;
                let next = if y < first[1] {
                    [z, first[1], first[2]]
                } else if y > last[1] {
                    [z + 1, first[1], first[2]]
                } else if x < first[2] {
                    [z, y, first[2]]
                } else if x > last[2] {
                    [z, y + 1, first[2]]
                } else {
                    let end = [z, if has_whole_rows { last[1] } else { y }, last[2] + 1];
                    let run = start..self.first_from(end);
                    start = run.end;
                    return Some(run);
                };
                start = self.first_from(next);
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stepper::by_axis;

    #[test]
    fn runs_have_each_entry_of_a_block_once_and_no_other() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut order = Vec::from_iter((0..random.usize(1..4)).map(Some));
            random.shuffle(&mut order);
            let lengths = [0, 1, 2].map(|axis| if axis < order.len() { 6 } else { 1 });
            let entry = |number| (lengths.map(|length| random.i64(0..length)), number);
            let listed = Vec::from_iter((0..80).map(entry));
            let indices = lengths.map(|length| {
                let first = random.i64(-2..length).max(0);
                [first, random.i64(first + 1..length + 3)]
            });
            let is_inside = |(position, _): &&(Position, i64)| {
                (0..3).all(|axis| (indices[axis][0]..indices[axis][1]).contains(&position[axis]))
            };
            let inside = listed.iter().filter(is_inside);
            let entries = Entries::new(listed.clone(), by_axis(&order, None));
            let runs = entries.runs_within(indices);
            let mut found = Vec::from_iter(runs.flat_map(|run| entries.numbers[run].to_vec()));
            found.sort_unstable();
            assert_eq!(found, Vec::from_iter(inside.map(|&(_, number)| number)));
        }
    }
}

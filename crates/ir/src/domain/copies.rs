//! The copies by which ranks carry out a [border rule](crate::BorderRule) and an
//! [exchange](crate::Exchange).
//!
//! Periodic axes that are not split are wrapped first, one after the other, within each rank. Then one
//! round of messages fills the halos, with their edges and corners. These span the wrapped axes' ghost
//! layers, and come straight from the owner, however far away that is.

use std::ops::Range;

use super::{Axis, Domain, Region, combinations, grown};
use crate::Border;

/// Which ghost cells get the values from the other end of a periodic axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wrap {
    /// None: it is an exchange alone.
    Nothing,
    /// Those of a border rule that does not fill walls.
    Inner,
    /// Those of one that does.
    All,
}

/// Cells that one rank copies to another, or to itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BoxCopy {
    /// The rank that has them.
    pub sender: usize,
    /// The rank that needs them.
    pub receiver: usize,
    /// Where they go.
    pub target: Region,
    /// By axis, how far from there they come.
    pub shift: Vec<i64>,
}

/// Neighbouring cells of one axis that come from one block. Blocks are known by their places.
#[derive(Clone)]
struct Run {
    sender: usize,
    receiver: usize,
    target: Range<i64>,
    shift: i64,
    /// They lie beyond a fixed border.
    is_wall: bool,
}

impl Domain {
    /// The copies from and to this rank that fill an array's ghost layers, and halos of these `depths`.
    ///
    /// There is a round for each axis, and a last one, which alone has other ranks in it. No copy
    /// touches what another of its round writes. Two ranks list those between them in the same order.
    pub fn copies(&self, ghost: i64, depths: &[i64], wrap: Wrap) -> Vec<Vec<BoxCopy>> {
        let mut rounds = self.local_wraps(ghost, wrap);
        let mut halos = Vec::new();
        for wraps in [false, true] {
            let is_wanted = |runs: &Vec<Run>| {
                let is_wall = runs.iter().any(|run| run.is_wall);
                let moves = runs
                    .iter()
                    .any(|run| run.shift != 0 || run.sender != run.receiver);
                moves && wraps == (wrap == Wrap::All || wrap == Wrap::Inner && !is_wall)
            };
            let boxes = self.halo_boxes(ghost, depths, wraps).filter(is_wanted);
            halos.extend(boxes.map(|runs| self.copy_of(&runs)));
        }
        (0..self.axes.len()).for_each(|axis| join(&mut halos, axis));
        rounds.push(halos);
        rounds
    }

    /// The rounds that fill the ghost layers of the periodic axes that are not split.
    fn local_wraps(&self, ghost: i64, wrap: Wrap) -> Vec<Vec<BoxCopy>> {
        let own = |axis: &Axis| {
            let has_walls = wrap == Wrap::All && axis.border == Border::Fixed;
            let target = axis.owned(if has_walls { ghost } else { 0 });
            Run {
                sender: axis.place,
                receiver: axis.place,
                target,
                shift: 0,
                is_wall: false,
            }
        };
        let mut filled = Vec::from_iter(self.axes.iter().map(own));
        let mut rounds = vec![Vec::new(); self.axes.len()];
        for (at, axis) in self.axes.iter().enumerate() {
            if wrap == Wrap::Nothing || axis.border == Border::Fixed || axis.is_split() {
                continue;
            }
            for end in axis
                .runs(0, ghost, ghost, axis.border)
                .filter(|run| run.shift != 0)
            {
                filled[at] = end;
                rounds[at].push(self.copy_of(&filled));
            }
            (filled[at].target, filled[at].shift) = (axis.whole(ghost), 0);
        }
        rounds
    }

    /// The boxes that this rank sends or receives, each as a run on every axis.
    fn halo_boxes(
        &self,
        ghost: i64,
        depths: &[i64],
        wraps: bool,
    ) -> impl Iterator<Item = Vec<Run>> {
        let boxes_with = |end: fn(&Run) -> usize| {
            combinations(self.axes.iter().zip(depths).map(|(axis, &depth)| {
                let border = if wraps && axis.is_split() {
                    axis.border
                } else {
                    Border::Fixed
                };
                let runs =
                    (0..axis.blocks()).flat_map(|place| axis.runs(place, ghost, depth, border));
                runs.filter(|run| end(run) == axis.place).collect()
            }))
        };
        let leaves = |runs: &Vec<Run>| runs.iter().any(|run| run.sender != run.receiver);
        let sent = boxes_with(|run| run.sender).into_iter().filter(leaves);
        sent.chain(boxes_with(|run| run.receiver))
    }

    fn copy_of(&self, runs: &[Run]) -> BoxCopy {
        let rank = |end: fn(&Run) -> usize| {
            (self.axes.iter().zip(runs))
                .fold(0, |rank, (axis, run)| rank * axis.blocks() + end(run))
        };
        BoxCopy {
            sender: rank(|run| run.sender),
            receiver: rank(|run| run.receiver),
            target: runs.iter().map(|run| run.target.clone()).collect(),
            shift: runs.iter().map(|run| run.shift).collect(),
        }
    }
}

impl Axis {
    /// Cuts a block and its halo into runs.
    fn runs(
        &self,
        receiver: usize,
        ghost: i64,
        depth: i64,
        border: Border,
    ) -> impl Iterator<Item = Run> {
        let (mut rest, length) = (grown(self.block(receiver, 0), depth), self.length());
        if border == Border::Fixed {
            let owned = self.block(receiver, ghost);
            rest = rest.start.min(owned.start).max(-ghost)
                ..rest.end.max(owned.end).min(length + ghost);
        }
        std::iter::from_fn(move || {
            let start = Some(rest.start).filter(|_| !rest.is_empty())?;
            let source = border.source(start.into(), 0..length.into()) as i64;
            let next_cut = self.cuts.partition_point(|&cut| cut <= source);
            let end = self.cuts.get(next_cut).map_or(length + ghost, |&cut| cut);
            rest.start = rest.end.min(start + end - source);
            Some(Run {
                sender: next_cut.clamp(1, self.blocks()) - 1,
                receiver,
                target: start..rest.start,
                shift: source - start,
                is_wall: self.border == Border::Fixed && !(0..length).contains(&source),
            })
        })
    }
}

/// Makes one copy of those that continue each other along `axis`, and sorts them.
fn join(copies: &mut Vec<BoxCopy>, axis: usize) {
    let line = |copy: &BoxCopy| {
        let mut across = Vec::from_iter(copy.target.iter().map(|cells| (cells.start, cells.end)));
        across.remove(axis);
        (copy.sender, copy.receiver, copy.shift.clone(), across)
    };
    copies.sort_by_cached_key(|copy| (line(copy), copy.target[axis].start));
    copies.dedup_by(|next, last| {
        let continues =
            last.target[axis].end == next.target[axis].start && line(last) == line(next);
        if continues {
            last.target[axis].end = next.target[axis].end;
        }
        continues
    });
}

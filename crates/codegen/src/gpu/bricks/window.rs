//! The part of an array that a brick touches, and where its copy lies in shared memory.
//!
//! An address is linear in the passes of the loops. So any way to write an access's offset as whole
//! passes and a rest is right, and the nearest passes give the smallest window.

use std::cmp::Reverse;
use std::ops::Range;

use kernroof_ir::{Access, ArrayId, Type};

use super::Brick;
use crate::gpu::schedule::VECTOR_BYTES;
use crate::sweep::{Sweep, three};

/// An access that is more passes than this from a window's first has a window of its own.
const FURTHEST: i64 = 32;

/// Where an access is, from its window's first.
#[derive(Clone, Copy)]
pub(super) struct Shift {
    passes: [i64; 3],
    bytes: i64,
}

impl Shift {
    pub const NONE: Self = Self {
        passes: [0; 3],
        bytes: 0,
    };
}

pub(in crate::gpu) struct Window {
    pub array: ArrayId,
    pub ty: Type,
    /// In the array, along z, y and x.
    pub strides: [i64; 3],
    /// The offset of its first access in the first cell.
    origin: i64,
    /// The passes beyond the brick's that its accesses reach, and the bytes that they cover in a cell.
    low: [i64; 3],
    high: [i64; 3],
    bytes: Range<i64>,
    pub is_loaded: bool,
    pub is_stored: bool,
}

/// A window as a ring of planes, each with runs of bytes.
pub(in crate::gpu) struct Runs {
    /// Those in a plane, and the bytes of each.
    pub rows: i64,
    pub bytes: i64,
    /// Between them in the array and in the copy.
    pub far: i64,
    pub near: i64,
    /// The copy's strides along y and x.
    pub strides: [i64; 2],
    /// The offset in the array of the first plane's lowest byte, for the brick of the first cell.
    pub start: i64,
    /// The first access's offset from that byte in a plane's copy, in a brick's first cell.
    origin: i64,
    /// The planes that a turn adds, and those that it shares with the one before.
    pub new_planes: i64,
    pub old_planes: i64,
    /// The planes of the ring, and the bytes of each.
    pub slots: i64,
    pub slot_bytes: i64,
}

/// One plane in the copy of a window.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Slab {
    pub window: usize,
    /// From the first that the turn reads.
    pub plane: i64,
}

impl Window {
    pub fn new(sweep: &Sweep, access: &Access) -> Self {
        Self {
            array: access.array,
            ty: sweep.placement.kernel().arrays[access.array.0].element,
            strides: three(&sweep.strides(access), 0),
            origin: sweep.placement.address(access).offset,
            low: [0; 3],
            high: [0; 3],
            bytes: 0..sweep.size(access),
            is_loaded: false,
            is_stored: false,
        }
    }

    /// z, then the axis of the rows, and the one with the shortest step in a plane.
    fn axes(&self) -> [usize; 3] {
        let step = |axis: usize| self.strides[axis].unsigned_abs().wrapping_sub(1);
        if step(2) <= step(1) {
            [0, 1, 2]
        } else {
            [0, 2, 1]
        }
    }

    /// `None` if `access` belongs to another window.
    pub(super) fn shift(&self, sweep: &Sweep, access: &Access) -> Option<Shift> {
        let mut shift = Shift {
            passes: [0; 3],
            bytes: sweep.placement.address(access).offset - self.origin,
        };
        let mut axes = self.axes();
        axes.sort_by_key(|&axis| Reverse(self.strides[axis].abs()));
        for axis in axes {
            let stride = self.strides[axis];
            if stride != 0 {
                // Components are counted from the lowest that the cell has.
                let is_run = axis == self.axes()[2];
                let slack = if is_run {
                    self.origin.rem_euclid(stride)
                } else {
                    stride.abs() / 2
                };
                shift.passes[axis] = (shift.bytes + slack).div_euclid(stride);
                shift.bytes -= shift.passes[axis] * stride;
            }
        }
        let is_near = shift.passes.iter().all(|passes| passes.abs() <= FURTHEST)
            && (shift.bytes == 0 || self.strides != [0; 3]);
        let moves_alike = three(&sweep.strides(access), 0) == self.strides;
        (access.array == self.array && moves_alike && is_near).then_some(shift)
    }

    pub(super) fn include(&mut self, Shift { passes, bytes }: Shift) {
        self.low = [0, 1, 2].map(|axis| self.low[axis].min(passes[axis]));
        self.high = [0, 1, 2].map(|axis| self.high[axis].max(passes[axis]));
        self.bytes = self.bytes.start.min(bytes)..self.bytes.end.max(bytes + self.ty.size() as i64);
    }

    /// Whether `accesses` different elements of a cell leave no gap in a row, which runs along x.
    pub fn is_filled_by(&self, accesses: usize) -> bool {
        let bytes = accesses as i64 * self.ty.size() as i64;
        self.low == self.high
            && self.strides[2] == bytes
            && self.bytes.end - self.bytes.start == bytes
            && self.axes()[2] == 2
            && self.strides.iter().all(|&stride| stride >= 0)
    }

    pub fn runs(&self, Brick { cells, tile, .. }: Brick) -> Runs {
        let [_, row, run] = self.axes();
        let last = |axis: usize| self.high[axis] + cells[axis] - 1;
        let passes =
            |axis: usize| (last(axis) - self.low[axis]) * i64::from(self.strides[axis] != 0);
        let bytes = (passes(run))
            .saturating_mul(self.strides[run].abs())
            .min(1 << 30)
            + self.bytes.end
            - self.bytes.start;
        let (rows, far) = (passes(row) + 1, self.strides[row].abs());
        // The packs at the ends of two runs must not meet.
        let near = pitch(bytes + 2 * (VECTOR_BYTES - self.ty.size() as i64), far);
        let mut strides = self.strides;
        strides[row] = near * strides[row].signum();
        let lowest = |strides: [i64; 3]| {
            let along =
                |axis: usize| (self.low[axis] * strides[axis]).min(last(axis) * strides[axis]);
            along(1) + along(2) + self.bytes.start
        };
        let (new_planes, old_planes) = match self.strides[0] {
            0 => (0, 1),
            _ => (tile[0], self.high[0] - self.low[0]),
        };
        // The next turn's planes arrive during this one.
        let turns = if self.is_loaded && cells[0] > tile[0] {
            2
        } else {
            1
        };
        Runs {
            rows,
            bytes,
            far,
            near,
            strides: [strides[1], strides[2]],
            start: self.origin + self.low[0] * self.strides[0] + lowest(self.strides),
            origin: -lowest(strides),
            new_planes,
            old_planes,
            slots: old_planes + turns * new_planes,
            slot_bytes: (((rows - 1) * near + bytes) / VECTOR_BYTES + 2) * VECTOR_BYTES,
        }
    }

    /// The plane of an access in a tile's `cell`, and its offset from the tile's corner in the copy.
    pub(super) fn locate(&self, runs: &Runs, shift: Shift, cell: [i64; 3]) -> (i64, i64) {
        let [z, y, x] = [0, 1, 2].map(|axis| shift.passes[axis] + cell[axis]);
        let plane = (z - self.low[0]) * i64::from(self.strides[0] != 0);
        (
            plane,
            runs.origin + shift.bytes + y * runs.strides[0] + x * runs.strides[1],
        )
    }
}

/// The least distance in the copy that keeps the alignment of `far`, and that takes threads to
/// different banks.
fn pitch(least: i64, far: i64) -> i64 {
    let pitch = least + (far - least).rem_euclid(VECTOR_BYTES);
    pitch + VECTOR_BYTES * i64::from(pitch % (2 * VECTOR_BYTES) == 0)
}

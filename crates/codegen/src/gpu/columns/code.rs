//! How the code of one stage names its columns, and their elements in memory and in shared memory.

use kernroof_ir::{Access, Address, ArrayId, LoopId};

use super::lines::Line;
use super::plan::{Plan, Stages};
use crate::carried::Track;
use crate::expression::{Printer, c_type};
use crate::names;
use crate::writer::{Writer, emit, linear};

/// A thread's column has the pass `n{loop}` of each other loop, and a cell the pass `level` along it.
#[derive(Clone, Copy)]
pub(super) struct Code<'a> {
    pub printer: Printer<'a>,
    pub plan: &'a Plan<'a>,
    pub stages: &'a Stages,
    pub lines: &'a [Line],
}

impl<'a> Code<'a> {
    pub fn tracks(self) -> impl Iterator<Item = (usize, &'a Track<'a>)> {
        self.plan.carried.tracks.iter().enumerate()
    }

    /// Those that a thread fetches for itself.
    pub fn direct_tracks(self) -> impl Iterator<Item = (usize, &'a Track<'a>)> {
        (self.tracks()).filter(|&(at, track)| track.is_fetched() && self.stages.loads[at].is_none())
    }

    /// That of a level. As it cannot wrap around, the addresses of a batch lie at constant distances.
    pub fn level_type(self) -> &'static str {
        if self.plan.carried.levels() < 1 << 30 {
            "int"
        } else {
            "long long"
        }
    }

    /// Defines the passes of the block's column of this `number`.
    pub fn find_column(self, writer: &mut Writer, number: &str) {
        // Dividing 64 bits takes several times as long.
        let is_small = self.plan.carried.columns() < 1 << 31;
        let index = if is_small {
            "unsigned"
        } else {
            "unsigned long long"
        };
        let columns = self.plan.schedule.columns;
        emit!(
            writer,
            "const {index} column = ({index})blockIdx.x * {columns} + {number};"
        );
        let (across, mut inner) = (self.plan.carried.across(), 1);
        for (depth, &LoopId(at)) in across.iter().enumerate().rev() {
            let count = self.printer.sweep.placement.ranges()[at].count;
            let wrap = if depth > 0 {
                format!(" % {count}")
            } else {
                String::new()
            };
            emit!(writer, "const long long n{at} = column / {inner}{wrap};");
            inner *= count;
        }
    }

    /// The address that `access` has at this `level` of the column.
    pub fn address(self, access: &Access, level: &str) -> String {
        let address = self.printer.sweep.placement.address(access);
        self.in_array(access.array, &address, level)
    }

    pub fn in_array(self, array: ArrayId, address: &Address, level: &str) -> String {
        let pass = |at: usize| {
            if LoopId(at) == self.plan.carried.along {
                format!("(long long)({level})")
            } else {
                format!("n{at}")
            }
        };
        let moves = (0..).map(pass).zip(address.strides.iter().copied());
        let array = names::array(self.printer.kernel, array);
        linear([(array, 1)].into_iter().chain(moves), address.offset)
    }

    /// The element of `access` at this `level` of the thread's own column.
    pub fn element(self, track: &Track, access: &Access, level: &str) -> String {
        for line in self.lines {
            if let Some([row, slope]) = line.row_of(&self.plan.carried, access) {
                let row = linear([(format!("(int)({level})"), slope)], row);
                return self.kept(line, "own", &row);
            }
        }
        format!("*({}*)({})", c_type(track.ty), self.address(access, level))
    }

    /// The copy of a track's element, in the stage at this `place`, for the block's column of this `number`.
    pub fn copy(self, track: &Track, place: i64, number: &str, level: &str) -> String {
        let (ty, pitch) = (c_type(track.ty), self.plan.pitch());
        format!("(({ty}*)((char*)shared + {place}))[{number} * {pitch} + (int)({level} - first)]")
    }

    /// A `row` of a line, for the block's column of this `number`.
    pub fn kept(self, line: &Line, number: &str, row: &str) -> String {
        let (ty, place) = (c_type(line.ty), line.place * self.plan.schedule.columns);
        format!(
            "(({ty}*)((char*)shared + {place}))[{number} * {} + ({row})]",
            line.pitch()
        )
    }
}

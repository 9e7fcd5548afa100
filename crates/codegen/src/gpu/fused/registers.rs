//! The values that a thread of a fused pass holds, and the cells that it reaches, as the code spells them.

use super::flow::{Cell, Stage, cells};
use super::pass::Pass;
use crate::expression::{Printer, c_type};
use crate::rule::Field;
use crate::writer::{Writer, emit, linear, list, plus};

/// Where a round can run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Zone {
    /// Far from every border.
    Inner,
    /// Far from the ends of z, in a tile that meets borders which do not wrap. Its loads are those of
    /// an inner round: they run on into the next row or plane, whose values are never used.
    Rim,
    /// Anywhere.
    Edge,
    /// In the core of a program's pass. Loads wrap around or stop at an array's end, a row of lanes at a time.
    Core,
}

/// One round of the loop, in which every stage gets a new plane.
#[derive(Clone, Copy)]
pub(super) struct Round<'a> {
    pub pass: &'a Pass<'a>,
    pub printer: Printer<'a>,
    pub zone: Zone,
}

/// A part of an identifier, with `m` for a minus sign.
pub(super) fn signed(number: i64) -> String {
    number.to_string().replace('-', "m")
}

pub(super) fn stage_name(Stage { time, field }: Stage) -> String {
    format!("f{field}_t{}", signed(time))
}

pub(super) fn name(stage: Stage, cell: Cell, age: i64) -> String {
    let [row, lane] = cell.map(signed);
    format!("{}_{row}_{lane}_age{age}", stage_name(stage))
}

/// What the names of a level's values end with, for one cell and lead.
pub(super) fn suffix(time: i64, [row, lane]: Cell, lead: i64) -> String {
    match lead {
        0 => format!("_{time}_{row}_{lane}"),
        _ => format!("_{time}_{row}_{lane}_lead{lead}"),
    }
}

impl Round<'_> {
    pub fn in_zone(&self, zone: Zone) -> Self {
        Self { zone, ..*self }
    }

    /// Whether the tile may stick out of the sweep.
    pub fn has_borders(&self) -> bool {
        matches!(self.zone, Zone::Rim | Zone::Edge)
    }

    pub fn ty(&self, stage: Stage) -> &'static str {
        c_type(self.pass.rule.fields[stage.field].ty)
    }

    /// The type and the names of each value that lives from round to round, the youngest first.
    fn windows(&self) -> Vec<(&'static str, Vec<String>)> {
        let (flow, mut windows) = (&self.pass.flow, Vec::new());
        for (&(stage, cell), &[first, last]) in &flow.ages {
            let names = (first..=last).map(|age| name(stage, cell, age));
            windows.extend((last > first).then(|| (self.ty(stage), names.collect())));
        }
        for time in 1..=flow.last {
            for (&value, &[last, first]) in &flow.leads(time).waiting {
                let ty = c_type(self.printer.body[value].ty);
                windows.extend(cells(self.pass.pipeline).map(|cell| {
                    let name = |lead| self.printer.name(value, &suffix(time, cell, lead));
                    (ty, (last..=first).rev().map(name).collect())
                }));
            }
        }
        windows
    }

    pub fn declare_registers(&self, writer: &mut Writer) {
        for (ty, names) in self.windows() {
            let older = list(names[1..].iter().map(|name| format!("{name} = 0")));
            emit!(writer, "{ty} {older};");
        }
    }

    /// Makes every value a round older.
    pub fn shift_registers(&self, writer: &mut Writer) {
        for (_, names) in self.windows() {
            let shift = |pair: &[String]| format!("{} = {}", pair[1], pair[0]);
            emit!(writer, "{};", list(names.windows(2).rev().map(shift)));
        }
    }

    /// Defines a cell of a stage's new plane.
    pub fn define(&self, writer: &mut Writer, stage: Stage, cell: Cell, value: &str) {
        let (ty, name) = (self.ty(stage), name(stage, cell, 0));
        emit!(writer, "{ty} {name} = {value};");
    }

    /// The bytes from a field's array to the first cell of the plane that stands for `z`.
    pub fn plane(&self, field: usize, z: &str) -> String {
        let Field {
            origin, strides, ..
        } = self.pass.rule.fields[field];
        linear([(format!("Z{field}::place({z})"), strides[0])], origin)
    }

    /// The address of a thread's cells in one row. At an edge it is that of the row's first cell.
    pub fn address(&self, array: &str, field: usize, z: &str, row: i64) -> String {
        let Field {
            origin, strides, ..
        } = self.pass.rule.fields[field];
        let y = format!("Y{field}::place({})", plus("y", row));
        let offset = match self.zone {
            Zone::Edge => {
                let places = [format!("Z{field}::place({z})"), y];
                linear(places.into_iter().zip(strides), origin)
            }
            Zone::Core => {
                let beyond = 2 * self.pass.extra_planes()
                    + self.pass.flow.unrolled
                    + self.pass.pipeline.reach();
                let is_near = beyond < self.pass.rule.counts[0];
                let z = format!("Z{field}::{}({z})", if is_near { "near" } else { "place" });
                let places = [z, y, format!("Lanes{field}::place(x)")];
                linear(places.into_iter().zip(strides), origin)
            }
            Zone::Inner | Zone::Rim => {
                let places = [&format!("(long long)({z})"), "(long long)y", "(long long)x"];
                let first = linear(places.into_iter().zip(strides), origin);
                return plus(&format!("{array} + whole({first})"), row * strides[1]);
            }
        };
        format!("{array} + ({offset})")
    }

    /// A thread's cells of one row, as a list.
    pub fn row(&self, stage: Stage, row: i64, age: i64) -> String {
        let lanes = (0..self.pass.pipeline.lanes).map(|lane| name(stage, [row, lane], age));
        format!("{{{{{}}}}}", list(lanes))
    }
}

//! Neighbours along a row, shifted out of registers.
//!
//! A vector as wide as a cache line crosses two lines at every offset but one, and such a load costs
//! double. So loads that differ only in their place along the row share a *window*: the vectors
//! before, at and after the cells, of which each pass loads one. Nothing is read that the row's own
//! cells would not read.

use kernroof_ir::{Access, Op, Type, ValueId};

use super::row::Row;
use super::schedule::LINE_BYTES;
use crate::writer::{Writer, emit, plus};

/// More would take the registers that a stencil's weights need.
const MOST_WINDOWS: usize = 4;

struct Window<'a> {
    /// The load that has no offset along the row.
    centre: Access,
    ty: Type,
    loads: Vec<Load<'a>>,
    /// The extremes of their offsets.
    lowest: i64,
    highest: i64,
}

struct Load<'a> {
    value: ValueId,
    access: &'a Access,
    /// In cells.
    offset: i64,
}

/// The windows of a row.
pub(super) struct Windows<'a> {
    row: &'a Row<'a>,
    all: Vec<Window<'a>>,
}

impl<'a> Windows<'a> {
    pub fn new(row: &'a Row<'a>) -> Self {
        let (sweep, lanes, mut all) = (row.sweep, row.vectors.lanes, Vec::<Window>::new());
        for (value, instruction) in sweep.varying().filter(|&(value, _)| row.strand.has(value)) {
            let Op::Load(access) = &instruction.op else {
                continue;
            };
            let (size, centre) = (sweep.size(access), row.without_offset(access));
            let offset = sweep.start(access).wrapping_sub(sweep.start(&centre)) as i64 / size;
            let fills_line = sweep.is_contiguous(access) && size * lanes == LINE_BYTES;
            if !row.vectors.windows || !fills_line || offset.abs() >= lanes {
                continue;
            }
            let at = all.iter().position(|window| window.centre == centre);
            let at = at.unwrap_or_else(|| {
                all.push(Window {
                    centre,
                    ty: instruction.ty,
                    loads: Vec::new(),
                    lowest: offset,
                    highest: offset,
                });
                all.len() - 1
            });
            let window = &mut all[at];
            window.loads.push(Load {
                value,
                access,
                offset,
            });
            window.lowest = window.lowest.min(offset);
            window.highest = window.highest.max(offset);
        }
        all.retain(|window| {
            window.lowest < window.highest && (window.lowest..=window.highest).contains(&0)
        });
        all.truncate(MOST_WINDOWS);
        Self { row, all }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// The cells that a pass needs from its own first one on, so that it loads only what they read.
    pub fn cells_needed(&self) -> i64 {
        let lanes = self.row.vectors.lanes;
        let ahead = self.all.iter().filter(|window| window.highest > 0);
        ahead
            .map(|window| 2 * lanes - window.highest)
            .fold(lanes, i64::max)
    }

    /// The vector that lies `cells` from the centre's at `x`.
    fn load(&self, window: &Window, x: &str, cells: i64) -> String {
        let Load { access, offset, .. } = window.loads[0];
        let bytes = (cells - offset) * self.row.sweep.size(access);
        let pointer = plus(&self.row.pointer(access, x), bytes);
        self.row.lanes.elements(window.ty, &pointer)
    }

    /// Fills the windows for a first pass at `x`.
    pub fn open(&self, writer: &mut Writer, x: &str) {
        let lanes = &self.row.lanes;
        for (at, window) in self.all.iter().enumerate() {
            let (vector, before) = (lanes.vector(window.ty), format!("before{at}"));
            if window.lowest < 0 {
                let lowest = self.load(window, x, window.lowest);
                let moved = lanes.shifted(window.ty, &before, &before, -window.lowest);
                emit!(writer, "{vector} {before} = {lowest};\n{before} = {moved};");
            }
            if window.highest > 0 {
                emit!(writer, "{vector} at{at} = {};", self.load(window, x, 0));
            }
        }
    }

    /// Computes the vector of cells at `x`, and moves the windows on.
    pub fn compute(&self, writer: &mut Writer, x: &str) {
        let (lanes, mut known) = (&self.row.lanes, Vec::new());
        for (at, window) in self.all.iter().enumerate() {
            let ty = window.ty;
            let [before, own, after] = ["before", "at", "after"].map(|name| format!("{name}{at}"));
            let (name, cells) = match window.highest {
                0 => (&own, 0),
                _ => (&after, self.row.vectors.lanes),
            };
            let loaded = self.load(window, x, cells);
            emit!(writer, "const {} {name} = {loaded};", lanes.vector(ty));
            for &Load { value, offset, .. } in &window.loads {
                let text = match offset {
                    ..0 => lanes.shifted(ty, &before, &own, self.row.vectors.lanes + offset),
                    0 => own.clone(),
                    _ => lanes.shifted(ty, &own, &after, offset),
                };
                lanes.define(writer, value, &text);
                known.push(value);
            }
            if window.lowest < 0 {
                emit!(writer, "{before} = {own};");
            }
            if window.highest > 0 {
                emit!(writer, "{own} = {after};");
            }
        }
        self.row.compute_parts(writer, x, 1, &known);
    }
}

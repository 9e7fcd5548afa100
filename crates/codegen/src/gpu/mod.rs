//! CUDA C for NVRTC. Each array and scalar is a parameter; the layout words, if any, are one more.

mod axis_pass;
mod bricks;
mod columns;
pub mod fused;
mod geometry;
mod interleave;
mod launch;
mod mapping;
mod packs;
pub mod partials;
pub(crate) mod plain;
mod schedule;
pub mod staged;
mod strands;
mod thread;
mod tiled;

pub use axis_pass::axis_passes;
pub use bricks::{Brick, BrickCost};
pub use columns::{ColumnPass, Columns};
pub use launch::Grid;
pub use mapping::{Mapping, Transfer};
pub use plain::generate_shell;
pub use schedule::{Schedule, Tile};
pub use strands::with_strands;

use crate::expression::{Dialect, Generated, Printer};
use crate::shell::Mapped;
use crate::sweep::Sweep;
use crate::writer::{Writer, emit};

/// Generates `sweep`, whose cells or columns must be independent, by a schedule that suits it.
pub fn generate(sweep: &Sweep, schedule: Schedule) -> (Generated, Grid) {
    let printer = Printer::new(Dialect::Cuda, sweep);
    let mut writer = printer.start(schedule);
    let (layout_words, grid) = match schedule {
        Schedule::Plain => {
            let launch = plain::open(&mut writer, printer, &[]);
            plain::cell(&mut writer, printer, &Mapped::none());
            launch
        }
        Schedule::Columns(columns) => {
            // A smaller copy of a sweep may have lost its dependences.
            let Some(plan) = columns::Plan::new(sweep, columns) else {
                return generate(sweep, Schedule::Plain);
            };
            let grid = plan.grid();
            columns::generate(&mut writer, printer, &[plan], &[]);
            (Vec::new(), grid)
        }
        Schedule::Tiled(tile) => {
            tiled::open(&mut writer, printer, tile);
            let work = |writer: &mut _, own: Printer| tiled::work(writer, own, tile);
            (Vec::new(), each_strand(&mut writer, sweep, work))
        }
        Schedule::Bricks(brick) => {
            bricks::open(&mut writer, printer, brick);
            let work = |writer: &mut _, own: Printer| bricks::work(writer, own, brick);
            (Vec::new(), each_strand(&mut writer, sweep, work))
        }
    };
    (printer.finish(writer, layout_words), grid)
}

/// Gives each strand the blocks at one y of the grid. Those beyond its own `work`'s have no cells.
fn each_strand(
    writer: &mut Writer,
    sweep: &Sweep,
    work: impl Fn(&mut Writer, Printer) -> Grid,
) -> Grid {
    with_strands(sweep, |strands| {
        let (depth, mut all) = (writer.depth(), Grid::linear(0, 0));
        for (number, strand) in (0..).zip(strands) {
            if strands.len() > 1 {
                emit!(writer, "if (blockIdx.y == {number}) {{");
            }
            let Grid { blocks, threads } = work(writer, Printer::new(Dialect::Cuda, strand));
            writer.close_to(depth);
            let blocks = [blocks[0].max(all.blocks[0]), number + 1, 1];
            all = Grid { blocks, threads };
        }
        all
    })
}

//! What every generated kernel starts with, and the size of its launch.

use crate::expression::Printer;
use crate::indexing::{Parameter, data_parameters};
use crate::names;
use crate::writer::{Writer, emit};

/// The size of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    /// Blocks along x, y and z.
    pub blocks: [u32; 3],
    /// Threads in a block along x, y and z.
    pub threads: [u32; 3],
}

impl Grid {
    /// Along x alone. The driver refuses too many blocks, so their number must not wrap around.
    pub(crate) fn linear(blocks: i64, threads: i64) -> Self {
        Self {
            blocks: [u32::try_from(blocks).unwrap_or(u32::MAX), 1, 1],
            threads: [threads as u32, 1, 1],
        }
    }
}

/// Opens a kernel with these launch `bounds`, which takes the arrays, the scalars and so many `words`.
/// Those are one parameter, as the driver takes time to copy each. Of several problems, each has the
/// blocks at one y of the grid.
pub(super) fn open_kernel(writer: &mut Writer, printer: Printer, bounds: &str, words: usize) {
    let declared = |Parameter { ty, name }| format!("    {ty} {name}");
    let mut parameters = Vec::from_iter(data_parameters(printer.sweep).into_iter().map(declared));
    let steps = printer.sweep.steps().len();
    if words > 0 {
        let steps = if steps > 0 {
            format!("steps[{steps}], ")
        } else {
            String::new()
        };
        emit!(
            writer,
            "struct Layout {{ long long {steps}words[{words}]; }};"
        );
        parameters.push("    const Layout layout".into());
    }
    let head = format!(
        "__launch_bounds__({bounds}) {}",
        names::entry(printer.kernel)
    );
    emit!(writer, "\nextern \"C\" __global__ void {head}(");
    writer.line(&parameters.join(",\n"));
    writer.line(") {");
    for array in printer.sweep.arrays().take(steps) {
        let name = names::array(printer.kernel, array);
        emit!(writer, "{name} += blockIdx.y * layout.steps[{}];", array.0);
    }
}

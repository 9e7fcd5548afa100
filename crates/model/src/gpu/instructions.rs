//! What one warp issues, counted from the kernel's operations and the schedule's code.

use kernroof_codegen::Sweep;
use kernroof_codegen::gpu::{Mapping, Schedule};
use kernroof_ir::{Binary, Body, Instruction, Kernel, Math, Op, Type, Unary};
use kernroof_units::{Flops, Seconds};

use super::device::Device;
use super::hardware::WARP;

/// What the generated code spends on a thread's position, for each loop and once.
const INDEXING: f64 = 12.0;
/// In the plain schedule the strides are arguments, so each address takes 64-bit arithmetic.
const PLAIN_ADDRESS: f64 = 6.0;

pub(super) struct Instructions {
    /// A slow operation counts as the simple ones that fit into its time.
    pub count: f64,
    /// The warp's share of the whole device's time.
    pub time: Seconds,
}

impl Instructions {
    /// The arithmetic of one cell. Its time is that of the units, apart from issuing.
    pub fn of_body(body: &Body, device: &Device) -> Self {
        let (mut count, mut float32, mut float64) = (0.0, Seconds(0.0), Seconds(0.0));
        for (_, own) in body
            .iter()
            .filter(|(_, own)| own.varies && own.op.access().is_none())
        {
            let (units, peak) = match own.ty {
                Type::Float64 => (&mut float64, device.peaks.float64),
                _ => (&mut float32, device.peaks.float32),
            };
            let simple = Flops(2.0 * f64::from(WARP)) / peak;
            let time = slow_time(own, device).map_or(simple, |slow| slow * f64::from(WARP));
            *units = *units + time;
            count += time / simple;
        }
        Self {
            count,
            time: float32.max(float64),
        }
    }

    pub fn of(sweep: &Sweep, mapping: &Mapping, schedule: Schedule, device: &Device) -> Self {
        let cell = Self::of_body(sweep.body(), device);
        let cells = mapping.cells_per_thread as f64;
        let indexing = INDEXING * (1.0 + sweep.order().len() as f64)
            + match schedule {
                Schedule::Plain => PLAIN_ADDRESS * mapping.transfers.len() as f64,
                _ => mapping.brick.map_or(0.0, |brick| brick.instructions),
            };
        let count = cell.count * cells + mapping.transfers.len() as f64 + indexing;
        Self {
            count,
            time: (device.issue() * count).max(cell.time * cells),
        }
    }
}

/// The measured operations that a prediction of `kernel` needs, by name.
pub fn slow_operations(kernel: &Kernel) -> Vec<&'static str> {
    let instructions = kernel.nests.iter().flat_map(|nest| nest.body.iter());
    let mut names =
        Vec::from_iter(instructions.filter_map(|(_, instruction)| slow_name(instruction)));
    names.sort_unstable();
    names.dedup();
    names
}

/// A function that is not measured stands under the name of its nearest relative.
fn slow_name(instruction: &Instruction) -> Option<&'static str> {
    let math = match instruction.op {
        _ if !instruction.varies => return None,
        Op::Binary(Binary::Divide | Binary::Remainder, ..) => return Some("divide"),
        Op::Unary(Unary::Sqrt, _) => return Some("sqrt"),
        Op::Call(Math::Expm1 | Math::Cosh, _) => Math::Sinh,
        Op::Call(Math::Log1p | Math::Log2 | Math::Log10, _) => Math::Log,
        Op::Call(Math::Cos, _) => Math::Sin,
        Op::Call(Math::Acos, _) => Math::Asin,
        Op::Call(Math::Acosh | Math::Atanh, _) => Math::Asinh,
        Op::Call(Math::Erfc, _) => Math::Erf,
        Op::Call(measured, _) => measured,
        _ => return None,
    };
    Some(math.c_name(Type::Float64))
}

/// The time of one thread's division, root or call.
fn slow_time(instruction: &Instruction, device: &Device) -> Option<Seconds> {
    let name = slow_name(instruction)?;
    let operation = device
        .costs
        .operations
        .iter()
        .find(|operation| operation.name == name)?;
    Some(match instruction.ty.size() {
        8 => operation.float64,
        _ => operation.float32,
    })
}

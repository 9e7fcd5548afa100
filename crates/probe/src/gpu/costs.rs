//! What the GPU model needs beyond ceilings: the costs of blocks, waits and slow operations.
//!
//! They come from copies with few loads in flight, empty blocks, partly written sectors, a chain of
//! instructions, and the [`OPERATIONS`].

use kernroof_cuda::{DeviceBuffer, Module, Stream};
use kernroof_machine::{GpuCosts, InFlight, Machine, SlowOperation};
use kernroof_units::{Bytes, Flops, Seconds};

use super::bench::{Bench, EFFORT};
use super::kernels::launch;
use crate::best::Effort;
use crate::error::Result;

/// All of its kernels take two addresses and a number, as do those of the operations.
pub(super) const SOURCE: &str = include_str!("costs.cu");

const BRIEF: Effort = Effort {
    sample: Seconds(1e-3),
    budget: Seconds(0.01),
    ..EFFORT
};

// These follow the source.
const BALLAST_BYTES: usize = 48 << 10;
const INSTRUCTIONS: f64 = 2048.0;
const CALLS: f64 = 12.0;
/// Each with its expression, and the additions and multiply-adds that go with a call.
const OPERATIONS: [(&str, &str, f64); 15] = [
    ("divide", "(y + 1) / (x + 2)", 3.0),
    ("sqrt", "sqrt(x)", 1.0),
    ("exp", "exp(x)", 1.0),
    ("log", "log(x)", 1.0),
    ("sin", "sin(x)", 1.0),
    ("tan", "tan(x)", 1.0),
    ("asin", "asin(x)", 1.0),
    ("atan", "atan(x)", 1.0),
    ("sinh", "sinh(x)", 1.0),
    ("tanh", "tanh(x)", 1.0),
    ("asinh", "asinh(x)", 1.0),
    ("erf", "erf(x)", 1.0),
    ("atan2", "atan2(x, y)", 1.0),
    ("pow", "pow(x, y)", 1.0),
    ("fmod", "fmod(y + 3, x)", 2.0),
];
/// The threads of a block and the vectors of a thread, for ever more bytes in flight.
const SPARSE_BLOCKS: [(u32, u32); 6] = [(64, 1), (128, 1), (128, 2), (128, 4), (256, 4), (256, 8)];
const BLOCK: u32 = 256;

/// The source that measures one operation.
pub(super) fn operation_source(name: &str, expression: &str) -> String {
    format!(
        "{}BOTH({name}, {expression})\n",
        include_str!("operations.cu")
    )
}

impl Bench<'_> {
    /// `wanted` picks the slow operations to measure, by name.
    pub fn costs(&self, machine: &Machine, wanted: impl Fn(&str) -> bool) -> Result<GpuCosts> {
        let module = &self.gpu.load(SOURCE)?;
        let in_l2 = machine.levels().next().unwrap_or(&machine.memory);
        let [in_l2, in_memory] = [in_l2, &machine.memory].map(|level| level.working_set.0 as usize);
        // Four times the cache is as good as more, and leaves room for the program's arrays.
        let in_memory = in_memory.min(16 * in_l2);
        let buffer = DeviceBuffer::allocate(in_memory)?;
        buffer.fill(1, Stream::DEFAULT)?;
        let data = [buffer.address(), buffer.address() + 4096, 0];

        let once = |name| {
            let function = module.function(name)?;
            // SAFETY: each of these kernels touches one word for each thread, at each address.
            self.gpu
                .time_alone(|| unsafe { launch(&function, [1, 1], 32, data) })
        };
        let chain = once("chain")? - once("copy_word")?;
        let passes = |name, blocks: usize| {
            let function = module.function(name)?;
            // SAFETY: `nothing` touches nothing, and `write_parts` 128 bytes for each thread.
            self.best(BRIEF, |passes| unsafe {
                launch(&function, [blocks as u32, passes], BLOCK, data)
            })
        };
        let operations = OPERATIONS.into_iter().filter(|(name, ..)| wanted(name));
        let (blocks, writing_blocks) = (4096, in_l2 / (128 * BLOCK as usize));
        Ok(GpuCosts {
            dependent_instruction: chain.max(Seconds(1e-9)) / INSTRUCTIONS,
            block: passes("nothing", blocks)? / blocks as f64,
            partial_sector: passes("write_parts", writing_blocks)?
                / (writing_blocks * 4 * BLOCK as usize) as f64,
            l2_copies: self.sparse_copies(module, &buffer, in_l2)?,
            memory_copies: self.sparse_copies(module, &buffer, in_memory)?,
            operations: operations
                .map(|operation| self.slow_operation(operation, machine))
                .collect::<Result<_>>()?,
        })
    }

    fn sparse_copies(
        &self,
        module: &Module,
        buffer: &DeviceBuffer,
        bytes: usize,
    ) -> Result<Vec<InFlight>> {
        let properties = &self.properties;
        let data = [buffer.address() + bytes as u64 / 2, buffer.address(), 0];
        let copy = |(threads, vectors): (u32, u32)| {
            let function = module.function(&format!("sparse_copy_{vectors}"))?;
            let tile = 16 * (threads * vectors) as usize;
            let blocks = (bytes / 2 / tile) as u32;
            // SAFETY: the tiles lie within the halves of the first `bytes` of the buffer.
            let time = self.best(BRIEF, |passes| unsafe {
                launch(&function, [blocks, passes], threads, data)
            })?;
            let resident = (properties.shared_bytes_per_multiprocessor / BALLAST_BYTES).clamp(
                1,
                (properties.threads_per_multiprocessor / threads) as usize,
            );
            Ok(InFlight {
                bytes: Bytes((resident * tile) as f64),
                rate: Bytes(2.0 * f64::from(blocks) * tile as f64) / time,
            })
        };
        SPARSE_BLOCKS.into_iter().map(copy).collect()
    }

    fn slow_operation(
        &self,
        (name, expression, companions): (&str, &str, f64),
        machine: &Machine,
    ) -> Result<SlowOperation> {
        let module = self.gpu.load(&operation_source(name, expression))?;
        let blocks = 2 * self.wave(BLOCK);
        let time = |bits: u32, peak| {
            let kernel = format!("{name}_{bits}");
            let function = module.function(&kernel)?;
            let repeat = self.best(BRIEF, |repeats| {
                let arguments = [self.report.address(), 0, repeats.into()];
                // SAFETY: the kernel writes only the report.
                unsafe { launch(&function, [blocks, 1], BLOCK, arguments) }
            })?;
            let simple: Seconds = Flops(2.0) / peak;
            let call = repeat / (CALLS * f64::from(blocks * BLOCK)) - simple * companions;
            self.check_report(&kernel).map(|()| call.max(simple))
        };
        Ok(SlowOperation {
            name: name.into(),
            float32: time(32, machine.peaks.float32)?,
            float64: time(64, machine.peaks.float64)?,
        })
    }
}

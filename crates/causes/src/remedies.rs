//! What to change, in the words of each language.

use kernroof_results::causes::CauseKind;
use kernroof_results::code::Language;

use crate::evidence::Evidence;
use crate::residency::Scarce;

/// A cause before it has its words and its line.
pub(crate) struct Found {
    pub remedy: Remedy,
    /// What was found, without the final full stop.
    pub figures: String,
    pub gain: Option<f64>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Remedy {
    Coalesce,
    Pad,
    MoreRegisters,
    ConstantIndices,
    FewerRegisters,
    LessSharedMemory,
    LargerBlocks,
    MoreBlocks,
    EvenOut,
    ReduceFirst,
    Converge,
    FillWarps,
    SinglePrecision,
    MoreInFlight,
    LargerTiles,
    TensorCores,
}

impl Remedy {
    pub fn for_local_memory(evidence: &Evidence) -> Self {
        match evidence.code.and_then(|code| code.compiled) {
            Some(compiled) if compiled.spill_instructions == 0 => Self::ConstantIndices,
            _ => Self::MoreRegisters,
        }
    }

    pub fn for_occupancy(scarce: Scarce) -> Self {
        match scarce {
            Scarce::Registers => Self::FewerRegisters,
            Scarce::SharedMemory => Self::LessSharedMemory,
            Scarce::Blocks | Scarce::Threads => Self::LargerBlocks,
        }
    }

    pub fn kind(self) -> CauseKind {
        match self {
            Self::Coalesce => CauseKind::Uncoalesced,
            Self::Pad => CauseKind::BankConflicts,
            Self::MoreRegisters | Self::ConstantIndices => CauseKind::Spills,
            Self::FewerRegisters | Self::LessSharedMemory | Self::LargerBlocks => {
                CauseKind::Occupancy
            }
            Self::MoreBlocks => CauseKind::SmallGrid,
            Self::EvenOut => CauseKind::Tail,
            Self::ReduceFirst => CauseKind::Atomics,
            Self::Converge | Self::FillWarps => CauseKind::Divergence,
            Self::SinglePrecision => CauseKind::Float64,
            Self::MoreInFlight => CauseKind::Latency,
            Self::LargerTiles => CauseKind::LittleReuse,
            Self::TensorCores => CauseKind::NoTensorCores,
        }
    }

    pub fn words(self, language: Language) -> &'static str {
        match language {
            Language::CudaC => self.in_cuda_c(),
            Language::Triton => self.in_triton(),
            Language::Numba => self.in_numba(),
            Language::Library => self.for_a_library(),
        }
    }

    #[rustfmt::skip]
    fn in_cuda_c(self) -> &'static str {
        match self {
            Self::Coalesce => "Let threadIdx.x run along the contiguous index, keep each member of a struct in an array of its own, or turn the tile round in __shared__ memory.",
            Self::Pad => "Pad each row of the __shared__ array, as in tile[32][33], or let neighbouring threads take neighbouring words.",
            Self::MoreRegisters => "Loosen __launch_bounds__ or -maxrregcount, or keep fewer values alive: unroll less, or give each thread less.",
            Self::ConstantIndices => "An array that is indexed at run time cannot stay in registers: make its indices constants with #pragma unroll, or move it to __shared__ memory.",
            Self::FewerRegisters => "Move rare paths into a kernel of their own, keep fewer values alive, or set __launch_bounds__.",
            Self::LessSharedMemory => "Ask for less __shared__ memory, or share it among more threads.",
            Self::LargerBlocks => "Launch blocks of 128 or 256 threads.",
            Self::MoreBlocks => "Split the work among more threads and blocks, at least a few blocks for each multiprocessor.",
            Self::EvenOut => "Use smaller blocks of equal work, or a grid that is a multiple of the multiprocessors.",
            Self::ReduceFirst => "Add up first in each thread, in the warp with __shfl_down_sync, or in a __shared__ copy, and make one atomic for each block.",
            Self::Converge => "Give the threads of a warp the same branches and loop lengths: branch by warp, or sort the work.",
            Self::FillWarps => "Launch blocks whose threads are a multiple of 32.",
            Self::SinglePrecision => "If float32 is enough, write literals as 0.5f, call expf and its like, and declare sums as float.",
            Self::MoreInFlight => "Keep more loads in flight: load float4, give each thread several elements with #pragma unroll, and load them all before any is used.",
            Self::LargerTiles => "Let each thread compute several results from values in registers, and each block share a larger tile in __shared__ memory.",
            Self::TensorCores => "If TF32 or 16 bits are enough, use cuBLAS, CUTLASS or wmma.",
        }
    }

    #[rustfmt::skip]
    fn in_triton(self) -> &'static str {
        match self {
            Self::Coalesce => "Let a tl.arange of at least 32 elements run along the dimension of stride 1, or make the tensor contiguous that way.",
            Self::Pad => "Triton is turning a tile round in shared memory: make both operands of tl.dot contiguous along the inner dimension, or try other block sizes.",
            Self::MoreRegisters | Self::ConstantIndices => "Raise num_warps, or use smaller blocks and loop over them.",
            Self::FewerRegisters => "Raise num_warps, or use smaller blocks.",
            Self::LessSharedMemory => "Lower num_stages or the block sizes, or raise num_warps.",
            Self::LargerBlocks | Self::FillWarps => "Raise num_warps and the block size.",
            Self::MoreBlocks => "Launch more programs: use smaller blocks, or split the loop among programs and add up their results.",
            Self::EvenOut => "Use smaller blocks of equal work, or a grid that is a multiple of the multiprocessors.",
            Self::ReduceFirst => "Add up with tl.sum first, and make one tl.atomic_add for each program.",
            Self::Converge => "Choose block sizes that leave little masked off, or lower num_warps.",
            Self::SinglePrecision => "If float32 is enough, keep tl.float64 out of its tensors, sums and casts.",
            Self::MoreInFlight => "Keep more loads in flight: raise the block size until a thread loads 16 bytes or more at once, or num_stages in a loop.",
            Self::LargerTiles => "Raise the block sizes, such as to 128 by 128 for tl.dot, so that each loaded value serves more results.",
            Self::TensorCores => "If TF32 or 16 bits are enough, use tl.dot with input_precision=\"tf32\" or 16-bit operands, both contiguous along the inner dimension.",
        }
    }

    #[rustfmt::skip]
    fn in_numba(self) -> &'static str {
        match self {
            Self::Coalesce => "Let the first value of cuda.grid index the last axis of a C-ordered array, or turn the tile round in a cuda.shared.array.",
            Self::Pad => "Pad each row of the cuda.shared.array, as in (32, 33), or let neighbouring threads take neighbouring words.",
            Self::MoreRegisters => "Raise max_registers in cuda.jit, or keep fewer values alive.",
            Self::ConstantIndices => "A cuda.local.array that is indexed at run time cannot stay in registers: loop over it with constant bounds, or use a cuda.shared.array.",
            Self::FewerRegisters => "Move rare paths into a kernel of their own, keep fewer values alive, or set max_registers in cuda.jit.",
            Self::LessSharedMemory => "Make the cuda.shared.array smaller, or share it among more threads.",
            Self::ReduceFirst => "Add up first in each thread, in the warp with cuda.shfl_down_sync, or in a cuda.shared.array, and make one cuda.atomic.add for each block.",
            Self::SinglePrecision => "Python's literals are float64: if float32 is enough, write numba.float32(0.5), also where a sum starts.",
            Self::MoreInFlight => "Keep more loads in flight: give each thread several elements, and load them all before any is used.",
            Self::LargerTiles => "Let each thread compute several results from local variables, and each block share a larger tile in a cuda.shared.array.",
            Self::TensorCores => "Numba cannot use the tensor cores: if TF32 or 16 bits are enough, call cuBLAS through CuPy or PyTorch.",
            Self::LargerBlocks | Self::MoreBlocks | Self::EvenOut | Self::Converge | Self::FillWarps => self.in_cuda_c(),
        }
    }

    #[rustfmt::skip]
    fn for_a_library(self) -> &'static str {
        match self {
            Self::Coalesce => "Give the operator tensors that are contiguous along the dimension that it runs over.",
            Self::MoreBlocks | Self::EvenOut => "Give the operator more work at once, or other sizes.",
            Self::SinglePrecision => "If float32 is enough, keep float64 out of its arguments.",
            _ => "The library chose this kernel: other shapes or types, or a kernel of your own, may avoid it.",
        }
    }
}

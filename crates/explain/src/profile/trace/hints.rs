//! What the name of a kernel says about counting it.

use kernroof_cuda::{TensorCounter, Work};

/// These wait for another GPU, and would wait for ever if they ran alone.
const COMMUNICATING: [&str; 6] = [
    "nccl",
    "nvshmem",
    "symm_mem",
    "all_reduce",
    "allreduce",
    "cross_device",
];
/// These wait for the host.
const GATES: [&str; 2] = ["kernroof_gate", "DelayKernel"];
/// What the name of a kernel says about the format of its products. The first that fits counts.
#[rustfmt::skip]
const FORMATS: [(&str, &[&str]); 7] = [
    ("fp8", &["e4m3", "e5m2", "fp8", "nvjet_q", "nvjet_sm90_q"]),
    ("bf16", &["bf16", "bfloat16", "nvjet_t", "nvjet_sm90_t"]),
    ("tf32", &["tf32", "tensorop_s1688gemm_", "nvjet_s"]),
    ("fp16", &["fp16", "f16", "half", "nvjet_h", "h16816", "h1688"]),
    ("fp64", &["f64", "d884", "dgemm"]),
    ("fp4", &["e2m1", "fp4"]),
    ("int8", &["i8", "int8", "imma"]),
];

pub fn communicates(work: &Work) -> bool {
    let name = work.name.to_lowercase();
    COMMUNICATING.iter().any(|part| name.contains(part))
}

pub fn waits(work: &Work) -> bool {
    communicates(work) || is_gate(work)
}

/// Whether it holds back the launches that a timer is about to time.
pub fn is_gate(work: &Work) -> bool {
    GATES.iter().any(|part| work.name.contains(part))
}

/// Orders the counters of the tensor cores by how likely they are to see a kernel, given the one that
/// has seen the latest.
pub fn unlikelihood(
    work: &Work,
    counter: TensorCounter,
    fruitful: Option<TensorCounter>,
) -> impl Ord + use<> {
    let name = work.name.to_lowercase();
    let named = (FORMATS.iter()).find(|(_, hints)| hints.iter().any(|hint| name.contains(hint)));
    let is_named = named.is_some_and(|(format, _)| *format == counter.format);
    (
        !is_named,
        fruitful != Some(counter),
        counter.is_of_warp_groups() && name.contains("flash"),
    )
}

//! The counts that say why a kernel is slow, with the counters behind each.

use serde::{Deserialize, Serialize};

/// How busy the units were that have no measured rate. A share is of all cycles on the whole GPU.
/// What a chip cannot count in the same pass is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pipes {
    /// The share in which a multiprocessor had any warp.
    pub busy: f64,
    /// That of L1, which also serves shared memory.
    pub l1: f64,
    /// The cycles in which it worked.
    pub l1_wavefronts: f64,
    /// That of L2's look-ups.
    pub requests: f64,
    /// That of the unit for atomics, in the part of L2 that has most of them.
    pub atomics: f64,
    /// The sectors that atomics take to L2. Lanes on one address each take their own.
    pub atomic_sectors: f64,
    /// That of the special-function unit, which also converts types.
    pub special: f64,
    /// That of the unit for integers and logic.
    pub integer: f64,
    /// The cycles of all resident warps.
    pub warp_cycles: f64,
    /// Those in which they waited for global or local memory.
    pub load_wait_cycles: f64,
}

/// What the instructions asked for. A request is one instruction of one warp.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Accesses {
    /// Those of whole warps.
    pub instructions: f64,
    /// Those of the lanes that were on.
    pub lane_instructions: f64,
    /// Those of lanes that change a type.
    pub conversions: f64,
    /// The loads, stores and atomics of global memory, without those of the tensor memory accelerator.
    pub global_requests: f64,
    /// The distinct bytes of each of those.
    pub global_bytes: f64,
    /// The sectors of 32 bytes that each touches.
    pub global_sectors: f64,
    /// The lines of 128 bytes.
    pub global_lines: f64,
    /// The part of the bytes that is loaded.
    pub loaded_bytes: f64,
    /// The part that is stored.
    pub stored_bytes: f64,
    /// The sectors of the stores.
    pub stored_sectors: f64,
    /// The part of the requests that is atomics.
    pub atomic_requests: f64,
    /// Their sectors.
    pub atomic_sectors: f64,
    /// The loads and stores of local memory.
    pub local_requests: f64,
    /// Their sectors.
    pub local_sectors: f64,
    /// The plain loads and stores of shared memory.
    pub shared_requests: f64,
    /// The cycles of L1 that they take.
    pub shared_wavefronts: f64,
    /// The distinct bytes of each access to shared memory.
    pub shared_bytes: f64,
    /// The requests of atomics there.
    pub shared_atomics: f64,
    /// The cycles of L1 that they take.
    pub shared_atomic_wavefronts: f64,
    /// The cycles that asynchronous copies and the moves of matrices lose to bank conflicts.
    pub tile_conflicts: f64,
    /// Over the requests to any memory, the words of 4 bytes that a lane moves beyond its first.
    pub further_words: f64,
}

/// A counter, how its instances are combined, and what one unit of it adds to a field.
pub(super) struct Detail<T> {
    pub counter: &'static str,
    pub rollup: &'static str,
    pub factor: f64,
    pub field: fn(&mut T) -> &mut f64,
}

const fn sum<T>(counter: &'static str, field: fn(&mut T) -> &mut f64) -> Detail<T> {
    Detail {
        counter,
        rollup: "sum",
        factor: 1.0,
        field,
    }
}

const fn share(counter: &'static str, field: fn(&mut Pipes) -> &mut f64) -> Detail<Pipes> {
    Detail {
        counter,
        rollup: "avg.pct_of_peak_sustained_elapsed",
        factor: 0.01,
        field,
    }
}

/// All fit the pass of the traffic on Hopper. The least useful is last.
#[rustfmt::skip]
pub(super) const PIPES: [Detail<Pipes>; 11] = [
    share("l1tex__data_pipe_lsu_wavefronts", |pipes| &mut pipes.l1),
    sum("l1tex__data_pipe_lsu_wavefronts", |pipes| &mut pipes.l1_wavefronts),
    share("sm__cycles_active", |pipes| &mut pipes.busy),
    share("lts__t_tag_requests", |pipes| &mut pipes.requests),
    share("sm__inst_executed_pipe_xu_realtime", |pipes| &mut pipes.special),
    share("sm__inst_executed_pipe_alu", |pipes| &mut pipes.integer),
    sum("sm__warps_active", |pipes| &mut pipes.warp_cycles),
    sum("smsp__warps_issue_stalled_long_scoreboard", |pipes| &mut pipes.load_wait_cycles),
    Detail { rollup: "max.pct_of_peak_sustained_elapsed", ..share("lts__d_atomic_input_cycles_active", |pipes| &mut pipes.atomics) },
    sum("lts__t_sectors_srcunit_tex_op_red", |pipes| &mut pipes.atomic_sectors),
    sum("lts__t_sectors_srcunit_tex_op_atom", |pipes| &mut pipes.atomic_sectors),
];

/// Each begins with `smsp__sass_`, and is counted by patching the kernel.
#[rustfmt::skip]
pub(super) const ACCESSES: [Detail<Accesses>; 30] = [
    sum("inst_executed", |all| &mut all.instructions),
    sum("thread_inst_executed_pred_on", |all| &mut all.lane_instructions),
    sum("thread_inst_executed_op_conversion_pred_on", |all| &mut all.conversions),
    sum("inst_executed_op_global", |all| &mut all.global_requests),
    sum("inst_executed_op_ldgsts", |all| &mut all.global_requests),
    sum("data_bytes_mem_global", |all| &mut all.global_bytes),
    sum("sectors_mem_global", |all| &mut all.global_sectors),
    sum("l1tex_tags_mem_global", |all| &mut all.global_lines),
    sum("data_bytes_mem_global_op_ld", |all| &mut all.loaded_bytes),
    sum("data_bytes_mem_global_op_ldgsts", |all| &mut all.loaded_bytes),
    sum("data_bytes_mem_global_op_st", |all| &mut all.stored_bytes),
    sum("l1tex_t_sectors_pipe_lsu_mem_global_op_st", |all| &mut all.stored_sectors),
    sum("inst_executed_op_global_red", |all| &mut all.atomic_requests),
    sum("inst_executed_op_global_atom", |all| &mut all.atomic_requests),
    sum("l1tex_t_sectors_pipe_lsu_mem_global_op_red", |all| &mut all.atomic_sectors),
    sum("l1tex_t_sectors_pipe_lsu_mem_global_op_atom", |all| &mut all.atomic_sectors),
    sum("inst_executed_op_local", |all| &mut all.local_requests),
    sum("sectors_mem_local", |all| &mut all.local_sectors),
    sum("inst_executed_op_shared_ld", |all| &mut all.shared_requests),
    sum("inst_executed_op_shared_st", |all| &mut all.shared_requests),
    sum("l1tex_data_pipe_lsu_wavefronts_mem_shared_op_ld", |all| &mut all.shared_wavefronts),
    sum("l1tex_data_pipe_lsu_wavefronts_mem_shared_op_st", |all| &mut all.shared_wavefronts),
    sum("data_bytes_mem_shared", |all| &mut all.shared_bytes),
    sum("inst_executed_op_shared_atom", |all| &mut all.shared_atomics),
    sum("l1tex_data_pipe_lsu_wavefronts_mem_shared_op_atom", |all| &mut all.shared_atomic_wavefronts),
    sum("l1tex_data_bank_conflicts_pipe_lsu_mem_shared_op_ldgsts", |all| &mut all.tile_conflicts),
    sum("l1tex_data_bank_conflicts_pipe_lsu_mem_shared_op_ldsm", |all| &mut all.tile_conflicts),
    sum("l1tex_data_bank_conflicts_pipe_lsu_mem_shared_op_stsm", |all| &mut all.tile_conflicts),
    sum("inst_executed_op_memory_64b", |all| &mut all.further_words),
    Detail { factor: 3.0, ..sum("inst_executed_op_memory_128b", |all| &mut all.further_words) },
];

//! The shapes of a GPU's pipeline that are worth considering.

use kernroof_codegen::Rule;
use kernroof_codegen::gpu::fused::{Pipeline, Tiling};
use kernroof_model::gpu::{Device, Fused, predict_fused};

/// The steps of a pass.
pub(crate) const DEPTHS: [i64; 10] = [1, 2, 3, 4, 5, 6, 8, 10, 12, 16];
/// The threads of a block: side by side, and in all.
const BLOCKS: [(i64, i64); 7] = [
    (16, 128),
    (8, 256),
    (16, 256),
    (32, 256),
    (16, 384),
    (32, 384),
    (32, 512),
];

/// The first GPUs that copy to shared memory without a register.
const FIRST_WITH_COPIES: (u32, u32) = (8, 0);

/// Those of these rising `depths` that fit `device`, the quickest first.
pub(crate) fn pipelines(rule: &Rule, depths: &[i64], device: &Device) -> Vec<Fused> {
    let sweep = rule.sweep();
    let accesses = sweep.body().accesses();
    let widest = accesses.map(|access| sweep.size(access)).fold(4, i64::max);
    let has_y = sweep.order().len() == 3;
    let shapes = if has_y {
        let rows = if rule.is_core() { 1..=4 } else { 2..=6 };
        Vec::from_iter(rows.flat_map(|rows| BLOCKS.map(|block| (rows, block))))
    } else {
        vec![(1, (32, 32))]
    };
    // A copy to shared memory moves 16 bytes at most, and gains nothing from L1.
    let has_queue = !rule.is_core() && device.compute_capability >= FIRST_WITH_COPIES;
    let bytes: &[i64] = if has_queue { &[8, 16] } else { &[8, 16, 32] };
    let mut found = Vec::new();
    for lanes in bytes.iter().map(|bytes| bytes / widest) {
        for &(rows, (across, threads)) in &shapes {
            for &depth in depths {
                let pipeline = Pipeline {
                    depth,
                    lanes,
                    rows,
                    across,
                    threads,
                    resident_blocks: 1,
                    queued: if has_queue { 2 } else { 0 },
                    prefetch: if has_queue && has_y { 0 } else { 2 },
                    is_snug: false,
                };
                match predict_fused(rule, pipeline, device) {
                    Some(fused) => found.extend(
                        [Some(fused), snug(rule, pipeline, device)]
                            .into_iter()
                            .flatten(),
                    ),
                    // What does not fit at one depth fits at none beyond, but more levels need more steps.
                    None if depth > 3 => break,
                    None => {}
                }
            }
        }
    }
    found.sort_by(|a, b| a.step.0.total_cmp(&b.step.0));
    found
}

/// The same with snug tiles, if those are fewer. Without rows, tiles are too many for one to count.
fn snug(rule: &Rule, pipeline: Pipeline, device: &Device) -> Option<Fused> {
    let snug = Pipeline {
        is_snug: true,
        ..pipeline
    };
    let columns = |pipeline| Tiling::new(rule, pipeline).map(|tiling| tiling.tiles[1]);
    let has_rows = rule.sweep().order().len() == 3;
    (has_rows && columns(snug) < columns(pipeline)).then(|| predict_fused(rule, snug, device))?
}

//! What the system states of this computer's CPU.

use std::sync::OnceLock;

use kernroof_codegen::cpu::Cpu;
use kernroof_machine::Topology;
use kernroof_model::cpu::Stated;

/// With its shared caches, which take a millisecond to find out.
pub(crate) fn stated(threads: usize) -> Stated {
    static TOPOLOGY: OnceLock<Topology> = OnceLock::new();
    Stated::new(this_cpu(), threads).sharing(TOPOLOGY.get_or_init(Topology::detect))
}

/// One of its cores.
pub fn this_cpu() -> Cpu {
    static CPU: OnceLock<Cpu> = OnceLock::new();
    *CPU.get_or_init(|| Cpu {
        vector_bytes: vector_bytes(),
        core_cache_bytes: second_level_cache().unwrap_or(512 << 10),
    })
}

fn vector_bytes() -> usize {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx512vl") {
        return 64;
    } else if is_x86_feature_detected!("avx2") {
        return 32;
    }
    16
}

fn second_level_cache() -> Option<u64> {
    let caches = kernroof_host::DataCache::of_cpu(0);
    let second = caches.iter().find(|cache| cache.design.level == 2)?;
    // Larger ones are shared by several cores.
    Some((second.design.size_bytes as u64).clamp(256 << 10, 2 << 20))
}

//! CUDA C to GPU code, through NVRTC and the cache.

use std::fs;

use kernroof_cuda::{Device, Module, Nvrtc};

use crate::{Cache, Key, Result};

const OPTIONS: [&str; 6] = [
    "--std=c++17",
    "--fmad=false",
    "--prec-div=true",
    "--prec-sqrt=true",
    "--ftz=false",
    "--ptxas-options=-v",
];

/// Compiled GPU code, with what it uses of a multiprocessor.
///
/// The figures are the largest among its kernels. They are `None` for a device newer than NVRTC,
/// where the code is PTX that the driver has yet to compile.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cubin {
    /// The code, for `Module::load`.
    pub bytes: Vec<u8>,
    /// The registers of each thread.
    pub registers: Option<u32>,
    /// What each thread stores to local memory for want of registers.
    pub spilled_bytes: Option<u32>,
}

/// Compiles `source` with IEEE arithmetic and no contraction, or takes it from the cache.
///
/// Needs NVRTC but no GPU or driver. Any number of threads may call it at once.
pub fn compile_cuda(source: &str, compute_capability: (u32, u32)) -> Result<Cubin> {
    compile_through(&Cache::open(), source, compute_capability)
}

/// Compiles `source` for `device` as [`compile_cuda`] does, and loads it.
pub fn load_cuda(source: &str, device: Device) -> Result<Module> {
    let cubin = compile_cuda(source, device.compute_capability()?)?;
    Ok(Module::load(&cubin.bytes)?)
}

fn compile_through(cache: &Cache, source: &str, compute_capability: (u32, u32)) -> Result<Cubin> {
    let nvrtc = Nvrtc::for_device(compute_capability)?;
    let library = nvrtc.library();
    // NVRTC does not tell its patch level, but its size does.
    let size = fs::metadata(&library.path).map_or(0, |file| file.len());
    let key = Key::new("cubin 1")
        .with(format!("{} {size} {compute_capability:?}", library.version))
        .with(OPTIONS.join(" "))
        .with(source);
    // An entry is the log, which holds no NUL, then a NUL, then the code.
    let compile = || {
        let compiled = nvrtc.compile(source, compute_capability, &OPTIONS)?;
        Ok([compiled.log.as_bytes(), &[0], &compiled.image].concat())
    };
    cache.get_or_make(Some(key), compile, |entry| {
        let mut parts = entry.splitn(2, |&byte| byte == 0);
        let log = String::from_utf8_lossy(parts.next().unwrap_or_default());
        Ok(Cubin {
            bytes: parts.next().unwrap_or_default().into(),
            registers: largest_before(" registers", &log),
            spilled_bytes: largest_before(" bytes spill stores", &log),
        })
    })
}

/// The largest number that stands directly before `unit` in what ptxas printed.
fn largest_before(unit: &str, log: &str) -> Option<u32> {
    (log.lines()
        .filter(|line| line.starts_with("ptxas") || line.contains("stack frame")))
    .filter_map(|line| line.split_once(unit)?.0.rsplit(' ').next()?.parse().ok())
    .max()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SCALE: &str = r#"extern "C" __global__ void scale(float* a) { a[0] *= a[1]; }"#;

    fn empty_cache() -> (tempfile::TempDir, Cache) {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::at(&folder);
        (folder, cache)
    }

    #[test]
    #[ignore = "needs NVRTC"]
    fn threads_and_the_cache_all_give_the_same_cubin_needing_nvrtc() {
        let (_folder, cache) = empty_cache();
        let compile = || compile_through(&cache, SCALE, (9, 0)).unwrap();
        let cubins = std::thread::scope(|scope| {
            [(); 4]
                .map(|()| scope.spawn(compile))
                .map(|thread| thread.join().unwrap())
        });
        let cached = compile();
        assert!(cubins.iter().all(|cubin| *cubin == cached));
        assert!(cached.bytes.starts_with(b"\x7fELF"));
        assert!((1..=16).contains(&cached.registers.unwrap()));
        assert_eq!(cached.spilled_bytes, Some(0));
        assert_ne!(compile_through(&cache, SCALE, (8, 0)).unwrap(), cached);
        let loaded = kernroof_cuda::Module::load(&cached.bytes);
        assert_ne!(loaded.err(), Some(kernroof_cuda::Error::DamagedImage));
    }

    #[test]
    #[ignore = "needs NVRTC"]
    fn spills_are_reported_needing_nvrtc() {
        let (_folder, cache) = empty_cache();
        let source = r#"
            extern "C" __global__ void __launch_bounds__(1024, 2) reverse(volatile float* a) {
                float held[64];
                #pragma unroll
                for (int i = 0; i < 64; ++i) held[i] = a[i];
                #pragma unroll
                for (int i = 0; i < 64; ++i) a[i] = held[63 - i];
            }"#;
        let cubin = compile_through(&cache, source, (9, 0)).unwrap();
        assert_eq!(cubin.registers, Some(32));
        assert!(cubin.spilled_bytes.unwrap() >= 4 * 32);
    }

    #[test]
    #[ignore = "needs NVRTC"]
    fn a_future_device_gets_ptx_whose_arithmetic_is_the_sources_needing_nvrtc() {
        let (_folder, cache) = empty_cache();
        let source = r#"extern "C" __global__ void k(float* a) {
            a[0] = sqrtf(a[1] * a[2] + a[3]) / a[4];
        }"#;
        let cubin = compile_through(&cache, source, (99, 0)).unwrap();
        let ptx = String::from_utf8(cubin.bytes).unwrap();
        for instruction in ["mul.rn.f32", "add.rn.f32", "sqrt.rn.f32", "div.rn.f32"] {
            assert!(ptx.contains(instruction), "no {instruction} in {ptx}");
        }
        assert_eq!(cubin.registers, None);
    }

    #[test]
    #[ignore = "needs NVRTC"]
    fn bad_input_is_an_error_that_shows_the_cause_needing_nvrtc() {
        let (_folder, cache) = empty_cache();
        let message = |source, capability| {
            let outcome = compile_through(&cache, source, capability);
            outcome.unwrap_err().to_string()
        };
        assert!(message("int x = undeclared;", (9, 0)).contains("undeclared"));
        assert!(message("int x;\0", (9, 0)).contains("NUL"));
        assert!(message(SCALE, (2, 0)).contains("compute capability 2.0"));
    }
}

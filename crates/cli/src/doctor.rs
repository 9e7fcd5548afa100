//! `kernroof doctor`: what was found on this machine, and how to get what is missing.
//!
//! Each compiler is tried on a small program, since one that is present may still not work. No
//! context is created on any GPU.

use std::fmt::Display;

use kernroof_cuda::{Device, LibraryInfo, Nvrtc, cupti_library, driver_library};
use kernroof_machine::Topology;
use kernroof_runtime::threads;
use kernroof_toolchain::{CCompiler, Cache, Mca, cache_directory};
use kernroof_units::Bytes;
use kernroof_units::text::{binary_size, counted};

use crate::console::Console;
use crate::status::Status;

pub(super) const EXAMPLES: &str = "\
Examples:
  kernroof doctor
  CC=clang KERNROOF_CUDA_PATH=/usr/local/cuda/lib64 kernroof doctor

Exit status: 0 kernels can run on the CPU or a GPU, 2 on neither.";

/// What NVRTC is tried for where there is no GPU to ask. CUDA 12 and 13 both know it.
const COMMON_CAPABILITY: (u32, u32) = (8, 0);

/// What was found, or why not and what to do.
type Finding = Result<String, Box<dyn std::error::Error>>;

pub(super) fn run(console: &mut Console) -> Status {
    console.result(concat!("kernroof ", env!("CARGO_PKG_VERSION"), "\n"));
    let mut show = |what: &str, finding: Finding| {
        let (mark, text): (_, &dyn Display) = match &finding {
            Ok(found) => ("ok", found),
            Err(problem) => ("missing", problem),
        };
        console.result(format_args!("  {what:<12}{mark:<9}{text}"));
        finding.is_ok()
    };
    show("CPU", Ok(processor()));
    let has_compiler = show("C compiler", c_compiler());
    show("llvm-mca", mca());
    show("cache", cache());
    let has_driver = show("driver", library(driver_library()));
    let has_gpu = has_driver && show("GPU", gpus());
    let has_nvrtc = show("NVRTC", nvrtc());
    let has_cupti = show("CUPTI", library(cupti_library()));
    if has_gpu && has_cupti {
        show("counters", counters());
    }

    let runs_on_gpu = has_gpu && has_nvrtc;
    console.result(match (has_compiler, runs_on_gpu) {
        (true, true) => "\nKernels run on the CPU and the GPU.",
        (true, false) => "\nKernels run on the CPU. The driver, NVRTC and CUPTI are only for GPUs.",
        (false, true) => "\nKernels run on the GPU only.",
        (false, false) => "\nNo kernel can run: install a C compiler, or a GPU's driver and NVRTC.",
    });
    if runs_on_gpu && !has_cupti {
        console.result("Without CUPTI, times on the GPU include a few µs of launch delay.");
    }
    if has_compiler || runs_on_gpu {
        Status::Done
    } else {
        Status::Refused
    }
}

fn processor() -> String {
    let (topology, threads) = (Topology::detect(), threads::available());
    let caches = topology.caches.iter().map(|cache| {
        let size = binary_size(cache.capacity(1) as f64);
        format!(", L{} {} × {size}", cache.level, cache.instances.len())
    });
    format!(
        "{}, {}{}",
        topology.name,
        counted(threads, "thread"),
        String::from_iter(caches)
    )
}

fn c_compiler() -> Finding {
    let compiler = CCompiler::find()?;
    let version = compiler.version()?;
    compiler.compile("int answer(void) { return 42; }", &Cache::open())?;
    Ok(format!("{}: {version}", compiler.command()))
}

fn mca() -> Finding {
    let mca = Mca::find(&Cache::open())?;
    let model = match mca.host_model() {
        Some(model) => format!("which takes this CPU for {model}"),
        None => "which does not know this CPU and will use the nearest model".into(),
    };
    let (version, path) = (mca.version(), mca.program().display());
    Ok(format!("LLVM {version}, {path}, {model}"))
}

fn cache() -> Finding {
    let directory = cache_directory();
    Cache::open().check_writable().map_err(|reason| {
        format!(
            "{} cannot be written ({reason}), so every process compiles and measures anew: set \
             KERNROOF_CACHE_DIR to a folder that can",
            directory.display()
        )
    })?;
    Ok(directory.display().to_string())
}

fn library(found: kernroof_cuda::Result<LibraryInfo>) -> Finding {
    let LibraryInfo { version, path, .. } = found?;
    Ok(format!("CUDA {version}, {}", path.display()))
}

fn gpus() -> Finding {
    let describe = |ordinal| -> Finding {
        let device = Device::get(ordinal)?;
        let (name, (major, minor)) = (device.name()?, device.compute_capability()?);
        let properties = device.properties()?;
        let (memory, rate) = (
            Bytes(properties.memory_bytes as f64),
            properties.peak_bandwidth(),
        );
        Ok(format!(
            "{ordinal}: {name}, sm_{major}{minor}, {memory} at a nominal {rate}"
        ))
    };
    // With no device at all, asking for the first gives the reason.
    let lines = (0..Device::count()?.max(1)).map(describe);
    Ok(lines
        .collect::<Result<Vec<_>, _>>()?
        .join(&format!("\n{:23}", "")))
}

fn nvrtc() -> Finding {
    let capability = Device::get(0).and_then(Device::compute_capability);
    let capability = capability.unwrap_or(COMMON_CAPABILITY);
    let nvrtc = Nvrtc::for_device(capability)?;
    nvrtc.compile("extern \"C\" __global__ void empty() {}", capability, &[])?;
    library(Ok(nvrtc.library().clone()))
}

fn counters() -> Finding {
    kernroof_cuda::check_counters(Device::get(0)?.primary_context()?)?;
    Ok("can be read on GPU 0".into())
}

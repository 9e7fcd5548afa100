//! Whose a kernel is, and in which language they wrote it.

use kernroof_cubin::Function;
use kernroof_results::code::Language;

/// How the symbols of libraries and compilers start.
#[rustfmt::skip]
const LIBRARY_PREFIXES: [&str; 25] = [
    "_ZN2at", "_ZN3c10", "_ZN3cub", "_ZN6thrust", "_ZN7cutlass", "_ZN13pytorch_flash", "_ZN5flash",
    "nvjet_", "ampere_s", "ampere_bf16_", "ampere_fp16_", "volta_s", "volta_fp16_", "turing_fp16_",
    "fmha_cutlass", "cupy_", "kernroof_", "wrapped_",
    "triton_poi_", "triton_red_", "triton_per_", "triton_tem_", "triton_for_", "triton_spl_", "triton_unk_",
];
/// What else is in them.
#[rustfmt::skip]
const LIBRARY_PARTS: [&str; 16] = [
    "cublas", "cudnn", "cusparse", "cusolver", "nccl", "_xmma_", "gemv2T_kernel", "gemv2N_kernel",
    "splitKreduce_kernel", "regular_fft", "vector_fft", "at_cuda_detail",
    "softmax_warp_forwardI", "softmax_warp_backwardI", "gen_sequenced", "generate_seed_pseudo",
];
/// How XLA's fusions start, unless they are only numbered.
const FUSIONS: [&str; 3] = ["loop_", "input_", "gemm_fusion"];
/// What is in the paths of toolkits' own sources.
#[rustfmt::skip]
const TOOLKIT_FOLDERS: [&str; 13] = [
    "/triton/language/", "/numba/", "/numba_cuda/", "/cupy/_core/include/", "/torch/include/",
    "/torch/_inductor/", "/nvidia/cu", "/bin/../", "-linux/include/", "/cuda/include/", "/usr/include/",
    "/include/cccl/", "/include/crt/",
];
/// How the names of the headers start that NVRTC has within itself.
const TOOLKIT_HEADERS: [&str; 4] = ["__nv_", "sm_", "cuda_fp", "cuda_bf"];

pub fn is_a_librarys(symbol: &str) -> bool {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| symbol.starts_with(prefix));
    let stem = symbol.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '_');
    starts(&LIBRARY_PREFIXES)
        || LIBRARY_PARTS.iter().any(|part| symbol.contains(part))
        || starts(&FUSIONS) && symbol.contains("fusion")
        || stem == "fusion"
}

/// Whether a source holds what a user's kernel only calls, such as `atomicAdd`.
pub fn is_a_toolkits(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    let is_header = name.ends_with(".h") || name.ends_with(".hpp");
    TOOLKIT_FOLDERS.iter().any(|folder| path.contains(folder))
        || is_header && TOOLKIT_HEADERS.iter().any(|start| name.starts_with(start))
}

/// Numba tags a symbol with the number of its function, as in `B2v1`.
fn is_numbas(symbol: &str) -> bool {
    let is_tag = |tag: &[u8]| matches!(tag, [b'B', b'2'..=b'6', b'v', b'0'..=b'9']);
    symbol.starts_with("_ZN") && symbol.as_bytes().windows(4).any(is_tag)
}

pub fn language(symbol: &str, function: Option<&Function>) -> Language {
    // Triton compiles a kernel for one size of block.
    let is_tritons = |function: &Function| match function.lines.declaration() {
        Some(place) => function.lines.files[place.file].path.ends_with(".py"),
        None => false,
    } || function.required_block.is_some();
    if is_a_librarys(symbol) {
        Language::Library
    } else if is_numbas(symbol) {
        Language::Numba
    } else if function.is_some_and(is_tritons) {
        Language::Triton
    } else {
        Language::CudaC
    }
}

/// For a kernel without line information.
pub fn how_to_get_lines(language: Language) -> Option<&'static str> {
    match language {
        Language::CudaC => Some(
            "For the lines of a kernel in CUDA C, compile it with -lineinfo. CuPy takes \
             options=(\"-lineinfo\",), and PyTorch extra_cuda_cflags=[\"-lineinfo\"].",
        ),
        Language::Triton => {
            Some("For the lines of a Triton kernel, unset TRITON_DISABLE_LINE_INFO.")
        }
        Language::Numba => Some("For the lines of a Numba kernel, use @cuda.jit(lineinfo=True)."),
        Language::Library => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn symbols_tell_libraries_and_numba_from_cuda_c() {
        for (symbol, expected) in [
            (
                "_ZN2at6native29vectorized_elementwise_kernelILi8EEv",
                Language::Library,
            ),
            (
                "nvjet_sm90_tst_256x128_64x4_1x2_h_bz_coopA_NNT",
                Language::Library,
            ),
            ("triton_poi_fused_add_0", Language::Library),
            ("loop_add_fusion_1", Language::Library),
            (
                "_ZN8__main__5scaleB2v1B38c8tJTIeFIjxB2IKSgI4CrvQClQZ6FczSBAA_3dE5ArrayIfE",
                Language::Numba,
            ),
            ("fusion_12", Language::Library),
            ("gemm_fusion_dot_1", Language::Library),
            (
                "_ZN12_GLOBAL__N_120softmax_warp_forwardIfffLi10ELb0ELb0EEEvPT0_",
                Language::Library,
            ),
            ("_Z19softmax_warp_kernelPKfPf", Language::CudaC),
            ("fusion_bias_relu", Language::CudaC),
            ("loop_over_rows", Language::CudaC),
            ("_Z5scalePKfPf", Language::CudaC),
        ] {
            assert_eq!(language(symbol, None), expected, "{symbol}");
        }
    }

    #[test]
    fn a_users_own_headers_are_not_the_toolkits() {
        assert!(is_a_toolkits(
            "/usr/local/cuda/bin/../targets/x86_64-linux/include/cuda_fp16.hpp"
        ));
        assert!(is_a_toolkits(
            "/venv/site-packages/triton/language/standard.py"
        ));
        assert!(!is_a_toolkits("/home/me/app/include/stencil.cuh") && !is_a_toolkits("sm_test.cu"));
    }
}

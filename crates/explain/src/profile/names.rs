//! Short names for kernels.
//!
//! Libraries launch a few generic kernels, and what one does is deep in its template arguments. A name
//! keeps the kernel's own, the first two arguments that are not plumbing, and the element type.

use std::collections::BTreeMap;

use kernroof_cuda::{OperationKind, Work, demangled};

/// Libraries of matrix products spell out every parameter. The first ones matter most.
const LONGEST_WORD: usize = 60;
const MOST_DIFFERENCES: usize = 3;

const ELEMENTS: [&str; 10] = [
    "float",
    "double",
    "Half",
    "BFloat16",
    "__half",
    "__nv_bfloat16",
    "half_t",
    "bfloat16_t",
    "long",
    "complex",
];
const PLUMBING: [&str; 17] = [
    "anonymous",
    "namespace",
    "lambda",
    "operator",
    "const",
    "unsigned",
    "signed",
    "char",
    "short",
    "int",
    "bool",
    "void",
    "true",
    "false",
    "array",
    "Array",
    "tuple",
];
const PLUMBING_PARTS: [&str; 12] = [
    "GeneratorImpl",
    "TensorIterator",
    "OffsetCalc",
    "WithoutCast",
    "WithCast",
    "gpu_kernel",
    "UnaryFunctor",
    "BinaryFunctor",
    "ReduceOp",
    "func_wrapper",
    "Policy",
    "integral_constant",
];

/// A name for each. Kernels that would get the same one have what tells them apart, in brackets.
pub(super) fn readable(works: &[&Work]) -> Vec<String> {
    let full = Vec::from_iter(works.iter().map(|work| demangled(&work.name)));
    let short = |(work, full): (&&Work, &String)| match work.kind {
        OperationKind::Kernel => shortened(full),
        _ if work.is_pageable => format!("{}, pageable", work.name),
        _ => work.name.clone(),
    };
    let mut names = Vec::from_iter(works.iter().zip(&full).map(short));
    let parts = Vec::from_iter(full.iter().map(|name| Vec::from_iter(parts(name))));
    for _ in 0..MOST_DIFFERENCES {
        let mut namesakes = BTreeMap::<String, Vec<usize>>::new();
        for (at, name) in names.iter().enumerate() {
            namesakes.entry(name.clone()).or_default().push(at);
        }
        for group in namesakes.into_values() {
            let part = |at: usize, place: usize| parts[at].get(place);
            let differs = |&place: &usize| {
                (group.iter()).any(|&other| part(other, place) != part(group[0], place))
            };
            let Some(place) = (0..=parts[group[0]].len()).find(differs) else {
                continue;
            };
            for &at in &group {
                names[at].extend(part(at, place).map(|word| format!(" [{word}]")));
            }
        }
    }
    names
}

/// The words and numbers of a name, without namespaces.
fn parts(full: &str) -> impl Iterator<Item = &str> {
    let paths =
        full.split(|letter: char| !letter.is_alphanumeric() && letter != ':' && letter != '_');
    let words = paths.filter_map(|path| path.rsplit("::").next());
    words
        .flat_map(|word| word.split('_'))
        .filter(|word| !word.is_empty())
}

fn cut(word: &str) -> String {
    let ends = word.match_indices('_').map(|(at, _)| at);
    let end = ends.take_while(|&at| at <= LONGEST_WORD).last();
    match end.filter(|&at| at >= LONGEST_WORD / 2 && word.len() > LONGEST_WORD + 10) {
        Some(end) => format!("{}…", &word[..end]),
        None => word.into(),
    }
}

fn shortened(full: &str) -> String {
    let (path, arguments) = full.split_once('<').unwrap_or((full, ""));
    let own = path.rsplit("::").next().unwrap_or(path);
    let is_plumbing = |word: &str| {
        PLUMBING.contains(&word) || PLUMBING_PARTS.iter().any(|part| word.contains(part))
    };
    let (mut kept, mut element) = (Vec::new(), None);
    for word in words(arguments) {
        if ELEMENTS.contains(&word) {
            element.get_or_insert(word);
        } else if kept.len() < 2 && !is_plumbing(word) && !kept.contains(&word) {
            kept.push(word);
        }
    }
    kept.extend(element);
    let (own, kept) = (cut(own), Vec::from_iter(kept.into_iter().map(cut)));
    match kept[..] {
        [] => own,
        _ => format!("{own}<{}>", kept.join(", ")),
    }
}

/// The identifiers, without the namespaces that they are in.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let is_letter = |letter: char| letter.is_alphanumeric() || letter == '_' || letter == ':';
    let paths = text.split(move |letter| !is_letter(letter));
    let words = paths.filter_map(|path| path.rsplit("::").next());
    words.filter(|word| word.starts_with(|letter: char| letter.is_alphabetic() || letter == '_'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn different_kernels_never_share_a_name() {
        let gemm = "sm80_xmma_gemm_f32f32_f32f32_f32_nn_n_tilesize256x128x8";
        let works = [
            "fill<float, 4, normal<float>>",
            "fill<float, 4, normal<c10::BFloat16>>",
            "fill<float, 2, normal<float>>",
            "same",
            "same",
            &format!("{gemm}_stage3_warpsize4x2x1_ffma"),
            &format!("{gemm}_stage4_warpsize4x2x1_ffma"),
        ]
        .map(|name| Work {
            name: name.into(),
            ..Work::default()
        });
        let expected = [
            "fill<normal, float> [4] [float]",
            "fill<normal, float> [4] [BFloat16]",
            "fill<normal, float> [2]",
            "same",
            "same",
            &format!("{gemm}… [stage3]"),
            &format!("{gemm}… [stage4]"),
        ];
        assert_eq!(readable(&works.each_ref()), expected);
    }

    #[test]
    fn a_name_says_what_a_generic_kernel_does() {
        let cases = [
            (
                "at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>, std::array<char*, (unsigned long)3> >",
                "vectorized_elementwise_kernel<CUDAFunctor_add, float>",
            ),
            (
                "at::native::vectorized_elementwise_kernel<4, at::native::BinaryFunctor<c10::Half, c10::Half, c10::Half, at::native::binary_internal::MulFunctor<float> >, std::array<char*, 3ul> >",
                "vectorized_elementwise_kernel<MulFunctor, Half>",
            ),
            (
                "at::native::elementwise_kernel<128, 2, at::native::gpu_kernel_impl_nocast<at::native::direct_copy_kernel_cuda(at::TensorIteratorBase&)::{lambda()#3}::operator()() const::{lambda(float)#1}>(at::TensorIteratorBase&)::{lambda(int)#1}>",
                "elementwise_kernel<direct_copy_kernel_cuda, float>",
            ),
            (
                "at::native::(anonymous namespace)::cunn_SoftMaxForward<4, float, float, float, at::native::(anonymous namespace)::SoftMaxForwardEpilogue>",
                "cunn_SoftMaxForward<SoftMaxForwardEpilogue, float>",
            ),
            (
                "cutlass::Kernel2<cutlass_80_simt_sgemm_256x128_8x4_nn_align1>",
                "Kernel2<cutlass_80_simt_sgemm_256x128_8x4_nn_align1>",
            ),
            ("softmax_kernel", "softmax_kernel"),
            ("scan<true, 128>", "scan"),
        ];
        for (full, short) in cases {
            assert_eq!(shortened(full), short);
        }
    }
}

//! Each expected figure is worked out from the operator's definition.

use kernroof_cuda::Shape;
use kernroof_units::Bytes;

use super::{Call, Kernel, Shares};
use crate::gpu::Gpu;
use crate::operator::{Address, Dtype, Operator, Tensor, Value};
use crate::source::Unit;

const NONE: Value = Value::Other;
pub(crate) const GPU: Gpu = Gpu {
    l2: Bytes((32 << 20) as f64),
    multiprocessors: 128.0,
    threads_per_multiprocessor: 2048.0,
};

fn strided(name: &'static str, size: u8, shape: &[i64], strides: &[i64]) -> Value {
    thread_local!(static STORAGES: std::cell::Cell<usize> = const { std::cell::Cell::new(1) });
    let storage = STORAGES.replace(STORAGES.get() + 1);
    let address = Address {
        storage,
        ..Address::default()
    };
    Value::Tensor(Tensor::new(Dtype { name, size }, shape, strides, address))
}

fn dense(name: &'static str, size: u8, shape: &[i64]) -> Value {
    let strides = Vec::from_iter((1..=shape.len()).map(|next| shape[next..].iter().product()));
    strided(name, size, shape, &strides)
}

pub(crate) fn float32(shape: &[i64]) -> Value {
    dense("float32", 4, shape)
}

fn bfloat16(shape: &[i64]) -> Value {
    dense("bfloat16", 2, shape)
}

fn list(sizes: &[i64]) -> Value {
    Value::Tensors(Vec::from_iter(
        sizes
            .iter()
            .map(|&size| float32(&[size]).tensors()[0].clone()),
    ))
}

pub(crate) fn operator(name: &str, arguments: impl IntoIterator<Item = Value>) -> Operator {
    let mut operator = Operator {
        name: format!("aten::{name}"),
        arguments: arguments.into_iter().collect(),
    };
    operator.settle();
    operator
}

fn call<'a>(
    operator: &'a Operator,
    outputs: &'a [Value],
    kernels: &[(&'a str, [u32; 3])],
) -> Call<'a> {
    let kernel = |&(symbol, grid): &(&'a str, [u32; 3])| Kernel {
        symbol,
        shape: Shape {
            grid,
            block: [1024, 1, 1],
            ..Shape::default()
        },
    };
    Call {
        operator,
        outputs,
        kernels: kernels.iter().map(kernel).collect(),
        has_launching_callee: false,
    }
}

pub(crate) fn shares(operator: &Operator, outputs: &[Value], kernels: &[&str]) -> Shares {
    let kernels = Vec::from_iter(kernels.iter().map(|&name| (name, [8192, 1, 1])));
    call(operator, outputs, &kernels).shares(Some(GPU))
}

fn read_again(operator: &Operator, result: Value, kernel: &str) -> f64 {
    let estimate = shares(operator, &[result], &[kernel]).estimates[0];
    estimate.unwrap().read_again.0
}

/// The bytes read and written and the operations of each kernel, which has so many blocks.
fn work(operator: &Operator, outputs: &[Value], kernels: &[(&str, u32)]) -> Vec<Option<[f64; 3]>> {
    let kernels = Vec::from_iter(kernels.iter().map(|&(name, blocks)| (name, [blocks, 1, 1])));
    let estimates = call(operator, outputs, &kernels)
        .shares(None)
        .estimates
        .into_iter();
    Vec::from_iter(estimates.map(|estimate| {
        let flops = estimate?.product.map_or(0.0, |product| product.flops.0);
        Some([estimate?.read.0, estimate?.written.0, flops].map(f64::round))
    }))
}

#[test]
fn an_elementwise_operator_moves_each_element_once() {
    let (x, y, out) = (float32(&[10, 8]), float32(&[10, 8]), float32(&[10, 8]));
    let row = strided("float32", 4, &[10, 8], &[0, 1]);
    for (name, arguments, result, read) in [
        ("add", vec![&x, &y], &out, 640.0),
        ("mul", vec![&x, &x], &out, 320.0),
        ("add", vec![&x, &row], &out, 352.0),
        ("add", vec![&x, &y, &out], &out, 640.0),
        ("add", vec![&x, &y, &x], &x, 640.0),
        ("add_", vec![&x, &y], &x, 640.0),
        ("copy_", vec![&x, &y], &x, 320.0),
        ("fill_", vec![&x], &x, 0.0),
    ] {
        let operator = operator(name, arguments.into_iter().cloned());
        let found = work(
            &operator,
            std::slice::from_ref(result),
            &[("elementwise_kernel", 1)],
        );
        assert_eq!(found, [Some([read, 320.0, 0.0])], "{operator:?}");
    }
}

#[test]
fn an_unknown_kernel_or_a_choice_by_the_data_has_no_estimate() {
    let result = [float32(&[80])];
    let of = |name, kernels| work(&operator(name, [float32(&[80])]), &result, kernels);
    assert_eq!(of("_fft_r2c", &[("regular_fft", 1)]), [None]);
    assert_eq!(of("masked_select", &[("elementwise_kernel", 1)]), [None]);
    assert_eq!(
        of("mode", &[("elementwise_a", 1), ("elementwise_b", 1)]),
        [None, None]
    );
}

#[test]
fn a_product_goes_to_its_main_kernel_on_the_units_that_its_name_tells() {
    let addmm = operator("addmm", [float32(&[5]), float32(&[3, 7]), float32(&[7, 5])]);
    let (result, all) = ([float32(&[3, 5])], Some([4.0 * 61.0, 60.0, 210.0]));
    assert_eq!(
        work(&addmm, &result, &[("gemm", 1), ("splitKreduce_kernel", 1)]),
        [all, None]
    );
    assert_eq!(
        work(&addmm, &result, &[("gemm", 1), ("other", 1)]),
        [None, None]
    );
    for (name, unit) in [
        ("sm80_xmma_gemm_f32f32_f32f32_f32_nn_n_ffma", Unit::Float32),
        ("cutlass_80_simt_sgemm_256x128", Unit::Float32),
        ("cutlass_80_tensorop_s1688gemm_128x128", Unit::Tf32),
    ] {
        let estimate = call(&addmm, &result, &[(name, [1; 3])])
            .shares(None)
            .estimates[0]
            .unwrap();
        assert_eq!(estimate.product.unwrap().unit, unit, "{name}");
    }
}

#[test]
fn each_gradient_of_a_convolution_has_its_own_kernel_and_a_transpose_its_tensor() {
    // Two groups, and a stride of 2.
    let (x, weight, y) = (
        bfloat16(&[2, 64, 16, 16]),
        bfloat16(&[6, 32, 3, 3]),
        bfloat16(&[2, 6, 8, 8]),
    );
    let flops = 2.0 * (2 * 6 * 8 * 8 * 32 * 9) as f64;
    let [of_x, of_weight, of_y] = [65536.0, 3456.0, 1536.0];
    let backward = operator("convolution_backward", [y, x.clone(), weight.clone()]);
    let of_input = Some([of_y + of_weight, of_x, flops]);
    let of_filters = Some([of_y + of_x, of_weight, flops]);
    let both = [x, weight.clone(), NONE];
    assert_eq!(
        work(&backward, &both, &[("dgrad", 1), ("wgrad", 1)]),
        [of_input, of_filters]
    );
    assert_eq!(
        work(&backward, &[NONE, weight, NONE], &[("wgrad", 1)]),
        [of_filters]
    );
    let transpose = call(&backward, &both, &[("nchwToNhwcKernel", [8, 2, 2])])
        .shares(None)
        .estimates[0];
    assert_eq!(transpose.unwrap().written.0, of_x);
}

#[test]
fn causal_attention_has_the_pairs_that_its_mask_leaves() {
    for (queries, keys) in [(6, 6), (1, 9), (4, 9)] {
        let (query, key) = (bfloat16(&[2, queries, 4, 8]), || bfloat16(&[2, keys, 1, 8]));
        let mut arguments = vec![query.clone(), key(), key(), NONE, NONE, NONE, NONE, NONE];
        arguments.push(Value::Flag(true));
        let forward = operator("_flash_attention_forward", arguments);
        let seen = |at: i64| (0..keys).filter(|&key| key <= at + keys - queries).count();
        let pairs = 2 * 4 * (0..queries).map(seen).sum::<usize>();
        let [_, _, flops] =
            work(&forward, &[bfloat16(&[2, queries, 4, 8])], &[("flash", 1)])[0].unwrap();
        assert_eq!(flops, (pairs * 2 * 2 * 8) as f64);
    }
}

#[test]
fn launches_on_lists_share_the_work_by_their_chunks() {
    let (sizes, kernel) = ([100_000, 10, 65_536], "multi_tensor_apply_kernel");
    let adam = operator("_fused_adam_", [0; 4].map(|_| list(&sizes)));
    let moving = |elements: f64| Some([16.0 * elements, 12.0 * elements, 0.0]);
    let found = work(&adam, &[], &[(kernel, 1), (kernel, 3)]);
    assert_eq!(found, [moving(65_536.0), moving(100_010.0)]);
    assert_eq!(work(&adam, &[], &[(kernel, 3)]), [None]);
}

#[test]
fn a_gather_and_a_scatter_move_only_the_chosen_rows() {
    let (table, rows, chosen) = (
        float32(&[1000, 8]),
        dense("int64", 8, &[3]),
        float32(&[3, 8]),
    );
    let gather = operator("index_select", [table.clone(), NONE, rows.clone()]);
    let scatter = operator("index_copy_", [table.clone(), NONE, rows, chosen.clone()]);
    let expected = [Some([120.0, 96.0, 0.0])];
    assert_eq!(work(&gather, &[chosen], &[("gather", 1)]), expected);
    assert_eq!(
        work(&scatter, &[table], &[("index_elementwise_kernel", 1)]),
        expected
    );
}

#[test]
fn a_normalisation_in_two_passes_reads_twice_and_writes_once() {
    let norm = operator("native_batch_norm", [float32(&[10, 8])]);
    let kernels = [
        ("batch_norm_collect_statistics_kernel", 8),
        ("unrolled_elementwise_kernel_for_multi_outputs", 1),
        ("batch_norm_transform_input_kernel", 8),
    ];
    let expected = [Some([320.0, 0.0, 0.0]), None, Some([320.0, 320.0, 0.0])];
    assert_eq!(work(&norm, &[float32(&[10, 8])], &kernels), expected);
}

#[test]
fn a_tensor_with_gaps_moves_the_sectors_that_it_touches() {
    let views: [(&[i64], &[i64]); 6] = [
        (&[64, 16], &[64, 1]),
        (&[64, 32], &[64, 2]),
        (&[64], &[64]),
        (&[8, 8], &[2, 512]),
        (&[4, 5, 3], &[1024, 0, 64]),
        (&[16, 4], &[128, 1]),
    ];
    for (shape, strides) in views {
        let mut offsets = vec![0];
        for (&size, &stride) in shape.iter().zip(strides) {
            let along = |start: i64| (0..size).map(move |at| start + at * stride);
            offsets = offsets.into_iter().flat_map(along).collect();
        }
        let sectors = std::collections::BTreeSet::from_iter(offsets.iter().map(|at| at / 8));
        let bytes = strided("float32", 4, shape, strides).tensors()[0].bytes();
        let ratio = bytes.0 / (32 * sectors.len()) as f64;
        assert!((0.9..=1.0).contains(&ratio), "{shape:?} {strides:?}");
    }
}

#[test]
fn a_scatter_stores_what_its_indices_choose_and_reads_what_it_adds_to() {
    let table = float32(&[1000, 8]);
    let of = |name, indices: Value, values: Value| {
        let scatter = operator(name, [table.clone(), indices, values]);
        work(&scatter, std::slice::from_ref(&table), &[("index", 1)])[0]
    };
    let (rows, some) = (|| dense("int64", 8, &[3]), || float32(&[3, 8]));
    assert_eq!(of("index_put_", rows(), some()), Some([120.0, 96.0, 0.0]));
    assert_eq!(of("index_add_", rows(), some()), Some([216.0, 96.0, 0.0]));
    let few = dense("int64", 8, &[3, 2]);
    assert_eq!(of("scatter_", few, some()), Some([72.0, 24.0, 0.0]));
    assert_eq!(of("index_put_", rows(), float32(&[8])), None);
    assert_eq!(of("index_put_", dense("bool", 1, &[1000]), some()), None);
}

#[test]
fn attention_in_a_sliding_window_has_no_estimate() {
    let tensor = || bfloat16(&[2, 64, 4, 8]);
    for (window, is_known) in [(-1, true), (16, false)] {
        let mut arguments = vec![tensor(), tensor(), tensor(), NONE, NONE, NONE, NONE, NONE];
        arguments.extend([Value::Flag(true), NONE, NONE, Value::Integer(window)]);
        let forward = operator("_flash_attention_forward", arguments);
        let found = work(&forward, &[tensor()], &[("flash", 1)]);
        assert_eq!(found[0].is_some(), is_known);
    }
}

#[test]
fn a_softmax_fetches_its_rows_again_if_those_of_the_resident_blocks_overflow_l2() {
    let passes = |width: i64, kernel| {
        let rows = || float32(&[8192, width]);
        read_again(&operator("_softmax", [rows()]), rows(), kernel) / (8192 * width * 4) as f64
    };
    assert_eq!(passes(4096, "cunn_SoftMaxForwardILi4E"), 0.0);
    assert_eq!(passes(65536, "cunn_SoftMaxForwardILi4E"), 2.0);
    assert_eq!(passes(65536, "cunn_SoftMaxForwardSmemILi4E"), 0.0);
}

#[test]
fn a_product_fetches_its_factors_for_each_wave_that_l2_cannot_serve() {
    let again = |rows, terms, columns| {
        let factors = [bfloat16(&[rows, terms]), bfloat16(&[terms, columns])];
        read_again(&operator("mm", factors), bfloat16(&[rows, columns]), "gemm")
    };
    // A wave is 2048 by 2048, so each factor is read four times.
    assert_eq!(again(8192, 8192, 8192), 2.0 * 3.0 * 2.0 * 8192.0 * 8192.0);
    assert_eq!(again(2048, 1 << 20, 2048), 0.0);
    assert_eq!(again(1, 4096, 1 << 20), 0.0);
    // Each of 16 waves could need the small factor.
    assert!(again(1 << 20, 64, 64) < 16.0 * 2.0 * 64.0 * 64.0);
}

#[test]
fn a_convolution_reads_the_pixels_under_its_windows_with_their_padding() {
    let read = |channels, kernels: &[(&str, u32)]| {
        let (x, weight) = (
            bfloat16(&[2, channels, 16, 16]),
            bfloat16(&[4, channels, 1, 1]),
        );
        let strided = operator("cudnn_convolution", [x, weight]);
        let found = work(&strided, &[bfloat16(&[2, 4, 8, 8])], kernels);
        found.last().unwrap().unwrap()[0] - (2 * 4 * channels) as f64
    };
    assert_eq!(read(3, &[("fprop", 1)]), 2.0 * (2 * 3 * 8 * 8) as f64);
    let padded = [("nhwcAddPaddingKernel", 1), ("fprop", 1)];
    assert_eq!(read(3, &padded), 2.0 * (2 * 8 * 8 * 8) as f64);
}

#[test]
fn the_backward_pass_of_attention_has_sums_in_float32_and_a_gradient_for_each_head() {
    let (query, key) = (|| bfloat16(&[1, 4, 16, 8]), || bfloat16(&[1, 1, 16, 8]));
    let mut arguments = vec![query(), query(), key(), key(), query()];
    arguments.resize(14, NONE);
    arguments.push(Value::Flag(false));
    let backward = operator("_cudnn_attention_backward", arguments);
    let kernels = ["dot_do_o", "bprop", "convert_dq", "fmha_reduce_head"].map(|name| (name, 1));
    let found = work(&backward, &[query(), key(), key()], &kernels);
    let moved = Vec::from_iter(found.iter().flatten().map(|work| [work[0], work[1]]));
    let (query, key, sum) = (1024.0, 256.0, 2048.0);
    let main = [2.0 * query + 2.0 * key + sum, sum + 2.0 * query];
    assert_eq!(
        moved,
        [[2.0 * query, sum], main, [sum, query], [query, key]]
    );
}

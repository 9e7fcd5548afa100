//! Operation counts, distinct bytes and dependency chains.

use std::collections::BTreeSet;

use kernroof_ir::Placement;
use kernroof_ir::outline::Block;

use crate::{accesses, loops, walk};

fn block(body: &str) -> Block {
    let text = format!(
        "double a[N], b[N], c[N], s, t, y, e; float f[N]; for (int i = 4; i < N; i++) {{ {body} }}"
    );
    let mut found = None;
    walk(
        &loops(&text).outline().body,
        &mut Vec::new(),
        &mut |block, _| found = Some(block.clone()),
    );
    found.unwrap()
}

#[test]
fn flops_are_the_operators_as_written() {
    for (body, float32, float64) in [
        ("a[i] = b[i] + c[i] * s;", 0, 2),
        ("a[i] += -b[2*i - i] / c[i-1];", 0, 3),
        ("a[i] = b[i] * b[i] + b[i] * b[i];", 0, 3),
        ("a[i] = -0.5 * sqrt(b[i]);", 0, 2),
        ("f[i] = f[i] * 2.0f + 1.0;", 1, 1),
        ("int k = i * 2 - i; a[k] = b[k];", 0, 0),
    ] {
        let counts = block(body).operations;
        assert_eq!(
            (counts.float32_flops, counts.float64_flops),
            (float32, float64),
            "{body}"
        );
    }
}

#[test]
fn instructions_fuse_and_leave_out_what_never_changes() {
    let counts = block("a[i] = b[i] + c[i] * (1.0 / s) + b[i] / 4;").operations;
    assert_eq!(
        (
            counts.multiply_adds,
            counts.additions,
            counts.multiplications
        ),
        (1, 1, 1)
    );
    assert_eq!(
        (
            counts.divisions,
            counts.float64_flops,
            counts.loads,
            counts.stores
        ),
        (0, 5, 2, 1)
    );
}

#[test]
fn a_loop_over_a_table_of_offsets_is_a_stencil() {
    let table = "const int d[3] = {-4, 0, -1}; for (int q = 0; q < 3; q++) s += a[i + d[q]];";
    assert_eq!(
        block(table).touches,
        block("s += a[i-4] + a[i] + a[i-1];").touches
    );
}

#[test]
fn chains_are_found_through_scalars_and_arrays() {
    let kahan = "y = a[i] - e; t = s + y; e = (t - s) - y; s = t;";
    for (body, expected) in [
        ("t = a[i] * 2; b[i] = t;", None),
        ("a[i-1] = a[i] + 1;", None),
        ("a[i] = a[i] + 1;", None),
        ("s += a[i] * b[i];", Some(("s", 2, 1, true))),
        ("s = s * a[i] + b[i];", Some(("s", 2, 1, false))),
        ("s += a[i]; b[i] = s;", Some(("s", 1, 1, false))),
        ("s = a[i] - s;", Some(("s", 1, 1, false))),
        ("if (a[i] > s) s = a[i];", Some(("s", 0, 1, true))),
        ("c[0] += a[i];", Some(("c", 1, 1, true))),
        ("a[i] = (a[i-3] + b[i]) / c[i];", Some(("a", 2, 3, false))),
        (kahan, Some(("e", 4, 1, false))),
    ] {
        let chain = block(body).chain;
        let found = chain.as_ref().map(|chain| {
            (
                &*chain.through,
                chain.operations.float64_flops,
                chain.distance,
                chain.is_reduction,
            )
        });
        assert_eq!(found, expected, "{body}");
    }
}

#[test]
fn arithmetic_on_literals_is_no_flop_and_data_make_flops_a_bound() {
    for (value, flops, is_bound) in [
        ("(1.4 - 1.0) * -(2 / 3.0) * a[i]", 1, false),
        ("a[i] * 2 * 3", 2, false),
        ("a[i] + 1 > 0 ? a[i] : 0", 1, false),
        ("a[i] > 0 ? a[i] + 1 : 0", 1, true),
        ("a[i] > 0 && a[i] * 2 < 9", 1, true),
    ] {
        let loops = loops(&format!(
            "double a[N]; for (int i = 0; i < N; i++) a[i] = {value};"
        ));
        let has_note = loops
            .notes()
            .iter()
            .any(|note| note.contains("upper bound"));
        assert_eq!(
            (crate::flops(&loops), has_note),
            (40 * flops, is_bound),
            "{value}"
        );
    }
}

#[test]
fn a_flattened_array_has_the_bytes_that_are_touched() {
    for (rows, columns, statement) in [
        (
            "0; j < 20; j++",
            "0; i < 30; i++",
            "a[j * 30 + i] = b[i * 20 + j];",
        ),
        (
            "1; j < 19; j++",
            "1; i < 29; i++",
            "a[j * 32 + i] = b[j * 32 + i - 1] + b[(j + 1) * 32 + i] + b[j * 32 + i];",
        ),
        (
            "19; j > 2; j -= 3",
            "2; i < 20; i += 2",
            "a[j * 31 + i] = b[700 - j * 31 - i];",
        ),
        (
            "0; j < 10; j++",
            "0; i < 16; i++",
            "a[16 * j + i] = b[64 * j + 2 * i] + b[64 * j + 2 * i + 33];",
        ),
        (
            "0; j < 20; j++",
            "0; i < 30; i++",
            "a[j * 40 + i] = b[j + i];",
        ),
        (
            "0; j < 1; j++",
            "0; i < 30; i++",
            "a[j * 9000 + i] = b[3 * j + 2 * i];",
        ),
    ] {
        let loops = loops(&format!(
            "double a[999], b[999]; for (int j = {rows}) for (int i = {columns}) {statement}"
        ));
        let touched = BTreeSet::from_iter(accesses(loops.outline()));
        let stored = touched.iter().filter(|(.., is_store)| *is_store).count() as u64;
        let compiled = loops.kernel().unwrap();
        let (kernel, layouts) = (&compiled.kernel, &compiled.layouts);
        let found = Placement::new(kernel, &kernel.nests[0], layouts, &[])
            .unwrap()
            .footprint();
        let expected = [8 * stored, 8 * (touched.len() as u64 - stored)];
        assert_eq!([found.stored, found.loaded], expected, "{statement}");
    }
}

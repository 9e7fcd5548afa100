//! Tests on assembly that is written out here, with times that were worked out by hand.

use kernroof_ir::OperationCounts;
use kernroof_ir::outline::{Block, Node, Outline, Repeat, Storage, Term, Touch};
use kernroof_units::Cycles;

use super::*;

/// `a[i + shift] = b[i] + c[i]` on doubles, for `length` passes.
fn sum_of_two(length: i64, shift: i64) -> Outline {
    let array = |name: &str| Storage {
        name: name.into(),
        element: "double".into(),
        element_size: 8,
        shape: vec![length + shift],
        strides: vec![8],
        address: None,
    };
    let touch = |array| Touch {
        array,
        subscripts: vec![Term::linear(if array == 0 { shift } else { 0 }, vec![1])],
        is_store: array == 0,
        is_conditional: false,
        guard: None,
    };
    let block = Block {
        occasional: Vec::new(),
        touches: [1, 2, 0].map(touch).into(),
        operations: OperationCounts {
            loads: 2,
            stores: 1,
            additions: 1,
            float64_flops: 1,
            ..Default::default()
        },
        chain: None,
    };
    let repeat = Repeat {
        together: 1,
        guard: None,
        counter: "i".into(),
        line: None,
        first: 0.into(),
        last: (length - 1).into(),
        step: 1,
        body: vec![Node::Block(block)],
    };
    Outline {
        name: String::new(),
        arrays: ["a", "b", "c"].map(array).into(),
        body: vec![Node::Loop(repeat)],
    }
}

/// The passes and the bound of the hot loop, on a core like Haswell.
fn hot(outline: &Outline, assembly: &str) -> Option<(f64, InCore)> {
    let (listing, sites) = (
        Listing::parse(&assembly.replace("; ", "\n"), 64),
        Site::all(outline),
    );
    let found = listing.hot_loops(&sites).remove(0)?;
    Some((found.passes(), found.bound(&assumed_costs(4.0, 8.0, 16.0))))
}

const X86: &str = "f:; .L2:; vmovsd (%rsi,%rax,8), %xmm0; vaddsd (%rdx,%rax,8), %xmm0, %xmm0; \
    vmovsd %xmm0, (%rdi,%rax,8); incq %rax; cmpq %rax, %rcx; jne .L2; jmp .L4; \
    .L3:; vmovupd %ymm0, (%rdi,%rax); subq $-32, %rax; \
    .L4:; vmovupd (%rsi,%rax), %ymm0; vaddpd (%rdx,%rax), %ymm0, %ymm0; cmpq %rax, %rcx; jne .L3; \
    decl %r8d; jne .L2; ret";
const ARM: &str = "f:; .L3:; ldp q0, q1, [x1], #32; ldr q2, [x2, x4]; ldr q3, [x2, 16]!; \
    fadd v0.2d, v0.2d, v2.2d; fadd v1.2d, v1.2d, v3.2d; stp q0, q1, [x0, #-16]; add x0, x0, #32; \
    add x2, x2, 16; subs x3, x3, #4; b.ne .L3; ret";

#[test]
fn the_widest_loop_is_hot_even_with_its_head_in_the_middle() {
    let (passes, found) = hot(&sum_of_two(4096, 0), X86).unwrap();
    assert_eq!((passes, found.non_overlapping), (4.0, Cycles(0.25)));
    assert!(found.assembly.unwrap().starts_with(".L4:"));
}

#[test]
fn a_loop_too_short_for_the_vector_body_runs_the_scalar_one() {
    assert_eq!(hot(&sum_of_two(3, 0), X86).unwrap().0, 1.0);
}

#[test]
fn unaligned_vectors_and_left_over_passes_cost_more() {
    let time = |length, shift| {
        hot(&sum_of_two(length, shift), X86)
            .unwrap()
            .1
            .non_overlapping
    };
    assert_eq!(time(4096, 1), Cycles(1.5 / 4.0));
    assert!(time(7, 0) > time(8, 0) * 1.5);
}

#[test]
fn arm_pairs_and_stepping_addresses_are_read() {
    let (passes, found) = hot(&sum_of_two(4096, 0), ARM).unwrap();
    assert_eq!((passes, found.non_overlapping), (4.0, Cycles(0.5)));
}

#[test]
fn scalable_vectors_have_the_width_of_the_machine() {
    let sve = "f:; .L3:; ld1d z0.d, p0/z, [x1, x4, lsl 3]; ld1d z1.d, p0/z, [x2, x4, lsl 3]; \
        fadd z0.d, z0.d, z1.d; st1d z0.d, p0, [x0, x4, lsl 3]; incd x4; whilelo p0.d, x4, x3; \
        b.ne .L3; ret";
    assert_eq!(hot(&sum_of_two(4096, 0), sve).unwrap().0, 8.0);
}

#[test]
fn chains_are_followed_through_registers_and_memory() {
    let latency = |body: &str| {
        let text = format!("f:; .L2:; {body}; addq $8, %rdi; cmpq %rdi, %rcx; jne .L2; ret");
        hot(&sum_of_two(4096, 0), &text).unwrap().1.latency.0
    };
    assert_eq!(latency("vaddsd (%rdi), %xmm0, %xmm0"), 4.0);
    assert_eq!(
        latency("addsd (%rdi), %xmm0; movapd %xmm0, %xmm1; mulsd %xmm1, %xmm0"),
        8.0
    );
    assert_eq!(
        latency("vxorpd %xmm0, %xmm0, %xmm0; vaddsd (%rdi), %xmm0, %xmm0"),
        0.0
    );
    // An integer division leaves its divisor alone, and its results are in fixed registers.
    let divide = "cltd; idivl %r15d; vmovsd (%rdi), %xmm0";
    assert!(latency(&format!("movl %ebx, %eax; {divide}")) <= 1.0);
    assert!(latency(&format!("movl %edx, %eax; {divide}")) > 4.0);
    // Forwarding takes 5, and this chain spans two passes.
    assert_eq!(
        latency("vaddsd -16(%rdi), %xmm1, %xmm0; vmovsd %xmm0, (%rdi)"),
        4.5
    );
    assert_eq!(
        latency("vaddsd 16(%rdi), %xmm1, %xmm0; vmovsd %xmm0, (%rdi)"),
        0.0
    );
}

#[test]
fn operation_counts_alone_give_the_vector_loop_s_bound() {
    let found = analytic(&sum_of_two(4096, 0), &assumed_costs(4.0, 8.0, 16.0));
    assert_eq!(found[0].non_overlapping, Cycles(0.25));
}

#[test]
fn damaged_assembly_gives_finite_figures_or_no_loop() {
    let mut random = fastrand::Rng::with_seed(5);
    for text in [X86, ARM].into_iter().cycle().take(300) {
        let mut text = Vec::from_iter(text.chars());
        for _ in 0..random.usize(1..12) {
            let (at, from) = (random.usize(..text.len()), random.usize(..text.len()));
            text[at] = if random.u8(..8) == 0 {
                'é'
            } else {
                text[from]
            };
        }
        if let Some((passes, found)) = hot(&sum_of_two(100, 0), &String::from_iter(text)) {
            assert!(passes >= 1.0 && (found.overlapping + found.non_overlapping).0.is_finite());
        }
    }
}

#[test]
fn a_report_of_llvm_mca_is_read() {
    let text = "Iterations:        100\nTotal Cycles:      250\n\nResources:\n[0]   - SBDivider\n\
                [1.0] - SBPort23\n[1.1] - SBPort23\n\n\nResource pressure per iteration:\n\
                [0]    [1.0]  [1.1]\n -     1.50   2.00\n";
    let report = McaReport::parse(text).unwrap();
    assert_eq!(
        (report.total, report.busiest(|_| true)),
        (Cycles(2.5), ("SBPort23", Cycles(2.0)))
    );
    assert_eq!(McaReport::parse("error"), None);
}

#[test]
fn a_step_on_each_side_of_a_branch_is_one_pass() {
    let assembly = "f:; .L2:; vmovsd (%rsi,%rax), %xmm0; vcomisd %xmm1, %xmm0; ja .L3; \
        vmovsd %xmm0, (%rdi,%rax); addq $8, %rax; cmpq %rax, %rcx; jne .L2; ret; \
        .L3:; vaddsd (%rdx,%rax), %xmm0, %xmm0; vmovsd %xmm0, (%rdi,%rax); addq $8, %rax; \
        cmpq %rax, %rcx; jne .L2; ret";
    assert_eq!(hot(&sum_of_two(4096, 0), assembly).unwrap().0, 1.0);
}

#[test]
fn the_call_that_mends_a_complex_product_is_no_part_of_the_loop() {
    let assembly = "f:; .L2:; vmovsd (%rsi,%rbx), %xmm0; vucomisd %xmm1, %xmm0; jp .L4; .L3:; \
        vaddsd (%rdx,%rbx), %xmm0, %xmm0; vmovsd %xmm0, (%rdi,%rbx); addq $8, %rbx; \
        cmpq %rbx, %rcx; jne .L2; ret; .L4:; call __muldc3@PLT; jmp .L3";
    let time = |text: &str| hot(&sum_of_two(4096, 0), text).unwrap().1.overlapping;
    assert!(time(assembly) < Cycles(3.0));
    assert_eq!(time(&assembly.replace("__muldc3", "fmax")), Cycles(6.0));
    assert_eq!(
        time(&assembly.replace("__muldc3", "__divdc3")),
        Cycles(40.0)
    );
}

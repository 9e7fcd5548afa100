//! Structs have the compiler's layout, and move member by member.

use fastrand::Rng;

use crate::idioms::sum_as_written;
use crate::{accesses, effort, flops, output, proved, with};

/// A struct with random members, and the paths of some numbers in it, in which `k` is 0 or 1.
fn draw_struct(
    random: &mut Rng,
    tag: &str,
    depth: u32,
    paths: &mut Vec<String>,
    path: &str,
) -> String {
    let (mut inner, mut members) = (String::new(), String::new());
    let types = [
        "double", "float", "int", "char", "short", "long", "double", "double",
    ];
    let kinds = if random.bool() { 1 } else { types.len() };
    for number in 0..random.u8(1..5) {
        let (axes, subscripts) =
            [("", ""), ("", ""), ("[3]", "[k + 1]"), ("[2][2]", "[k][1]")][random.usize(..4)];
        let (own, ty) = (
            format!("{path}.m{number}{subscripts}"),
            types[random.usize(..kinds)],
        );
        if depth > 0 && random.u8(..4) == 0 {
            let tag = format!("{tag}_{number}");
            inner += &draw_struct(random, &tag, depth - 1, paths, &own);
            members += &format!("struct {tag} m{number}{axes}; ");
        } else {
            members += &format!("{ty} m{number}{axes}; ");
            paths.push(own);
        }
        if kinds > 1 && random.u8(..8) == 0 {
            members += &format!("void *unused{number}; ");
        }
    }
    format!("{inner}struct {tag} {{ {members}}};\n")
}

#[test]
fn random_arrays_of_structs_are_touched_where_the_compiler_lays_them_out() {
    let (mut program, mut calls, mut found) = (String::new(), String::new(), String::new());
    for seed in 0..60 * effort() {
        let (mut random, mut paths) = (Rng::with_seed(seed), Vec::new());
        let types = draw_struct(&mut random, &format!("S{seed}"), 2, &mut paths, "");
        let path = &paths[random.usize(..paths.len())];
        let place = ["p[2 * i]", "(*(p + i))", "p[3 - i]", "(*q)"][random.usize(..4)];
        let function = |name: &str, statement: String| {
            format!(
                "{types}void {name}(struct S{seed} *p) {{ struct S{seed} *q = p; \
                 for (int i = 0; i < 3; i++, q++) for (int k = 0; k < 2; k++) {statement}; }}\n"
            )
        };
        let loops = proved(&function("f", format!("{place}{path} = 1")), &[]);
        let storage = &loops.outline().arrays[0];
        for (_, element, _) in accesses(loops.outline()) {
            found += &format!(
                "{seed}: {} of {}\n",
                element * storage.element_size as i64,
                storage.strides[0]
            );
        }
        let show = format!(
            "printf(\"{seed}: %ld of %ld\\n\", (char *)&{place}{path} - (char *)p, sizeof *p)"
        );
        program += &function(&format!("f{seed}"), show);
        calls += &format!("f{seed}((void *)room);");
    }
    let program =
        format!("#include <stdio.h>\n{program}double room[99999]; int main(void) {{ {calls} }}");
    assert_eq!(found, output(&program, &[]));
}

#[test]
fn structs_are_passed_returned_and_copied_member_by_member() {
    let text = "typedef struct { double x, y; } V;
        V add(V a, V b) { return (V){a.x + b.x, a.y + b.y}; }
        void f(V *p, V *v) { for (int i = 0; i < 5; i++) { V d = {.y = v[i].y}; p[i] = add(p[i], d); } }";
    let loops = proved(text, &[]);
    assert_eq!((flops(&loops), sum_as_written(&loops)), (10, 15.0));
    assert!(loops.kernel().is_ok());
}

#[test]
fn a_struct_with_many_pointers_to_its_like_is_read() {
    let links = String::from_iter((0..40).map(|number| format!("struct L *link{number}; ")));
    let text = format!(
        "struct L {{ int n; double *v; {links} }};
        void g(struct L l) {{ for (int i = 0; i < l.n; i++) l.link7->v[i] += 1; }} void f(struct L l) {{ g(l); }}"
    );
    let loops = proved(&text, &[("l.n", 12)]);
    assert_eq!((flops(&loops), sum_as_written(&loops)), (12, 24.0));
}

#[test]
fn a_swap_of_structs_swaps_their_arrays() {
    let text = "typedef struct { int n; double *u, dt; } Grid;
        void f(Grid *p, Grid *q) { for (int t = 0; t < 3; t++) {
            for (int i = 0; i < p->n; i++) q->u[i] = p->u[i] + p->dt;
            Grid *old = p; p = q; q = old; } }";
    let loops = proved(text, &[("p->n", 4), ("q->n", 4)]);
    assert_eq!(
        (flops(&loops), sum_as_written(&loops)),
        (12, 4.0 * (3.0 + 4.0))
    );
    assert!(!loops.kernel().unwrap().rotation.is_empty());
}

#[test]
fn what_would_make_made_up_data_wrong_is_refused() {
    let sizes = [("n", 9), ("nnz", 20), ("k[0]", 3), ("p->n", 4), ("q->n", 5)];
    for (body, reason) in [
        (
            "for (int i = 0; i < k[0]; i++) k[i] = 1;",
            "read from memory",
        ),
        (
            "for (int r = 0; r < n; r++) { for (int i = k[r]; i < k[r + 1]; i++) a[i] = 0; k[r] = 0; }",
            "change",
        ),
        (
            "for (int i = 0; i < p->n; i++) { a[i] = 0; p->n--; }",
            "leaves alone",
        ),
        (
            "for (int i = 0; i < n; i++) p[i].v[0] = 0;",
            "a pointer in an array of structs",
        ),
        (
            "for (int t = 0; t < n; t++) { for (int i = 0; i < p->n; i++) p->v[i] = q->v[i]; struct V *r = p; p = q; q = r; }",
            "swap",
        ),
        ("for (int i = 0; i < n; i++) ps[i].x = 0;", "packed"),
        ("for (int i = 0; i < n; i++) bits[i].x = 0;", "bit fields"),
    ] {
        let text = format!(
            "struct V {{ int n; double *v; }}; struct B {{ int a : 3; double x; }}; struct P {{ char c; double x; }} __attribute__((packed)) ps[9];
             void f(int n, int *k, double *a, struct V *p, struct V *q, struct B *bits) {{ {body} }}"
        );
        let error = with(&text, &sizes).expect_err(body);
        assert!(
            error.contains(reason) && error.starts_with("loop.c:2:"),
            "{error}"
        );
    }
}

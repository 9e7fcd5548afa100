//! Sizes from memory, running counters and choices by data, against the compiled program.

use fastrand::Rng;
use kernroof_cfront::Loops;

use crate::against_compiler::{check_kernel, traces, try_of};
use crate::{accesses, effort, flops, output, proved, walk, with};

/// Runs the generated text on arrays of ones, and gives the sum of those that it writes.
pub fn sum_as_written(loops: &Loops) -> f64 {
    let (unit, mut main) = (loops.as_written(), String::new());
    let (mut arrays, mut scalars, mut sums) = (String::new(), String::new(), String::new());
    for (at, (own, storage)) in unit.arrays.iter().zip(&loops.outline().arrays).enumerate() {
        let (ty, count) = (
            kernroof_cfront::c_type(own.element),
            storage.shape.iter().product::<i64>(),
        );
        let each = format!("for (long i = 0; i < {count}; i++)");
        let first = own.index_range.as_ref().map_or(1, |range| *range.start());
        main += &format!("static {ty} a{at}[{count}]; {each} a{at}[i] = {first};\n");
        for starts in own.members.iter().filter_map(|member| member.row_starts) {
            main.extend((0..count).map(|row| format!("a{at}[{row}] = {};", starts.of(row))));
        }
        arrays += &format!("a{at}, ");
        sums.extend(own.is_written.then(|| format!("{each} sum += a{at}[i];")));
    }
    for own in &unit.scalars {
        let value = own.value.map_or("1".into(), kernroof_cfront::c_literal);
        scalars += &format!("&({}){{{value}}}, ", kernroof_cfront::c_type(own.ty));
    }
    let main = format!(
        "int printf(const char *, ...); int main(void) {{ {main} double sum = 0; \
         kernroof_loops((void *[]){{{arrays}0}}, (void *[]){{{scalars}0}}); {sums} printf(\"%f\", sum); }}"
    );
    output(
        &(unit.text + &main),
        &["-Werror=incompatible-pointer-types"],
    )
    .parse()
    .unwrap()
}

pub const EACH: &str = "for (int i = 0; i < n; i++) a[i] += 1;";

#[test]
fn every_way_to_hand_over_a_size_and_an_array_makes_the_same_passes() {
    let types = "typedef struct Vec Vec; struct Vec { int n; double *v; void *user; Vec *next; struct timeval start; };
        typedef struct { struct { long dims[2]; } shape; double u[12]; Vec *vec; } Grid;";
    for (size, text) in [
        (
            "p->n",
            "void f(Vec *p) { for (int i = 0; i < p->n; i++) p->v[i] += 1; }",
        ),
        (
            "p.n",
            "void f(const Vec *p) { int n = (*p).n; double *a = p[0].v; EACH }",
        ),
        (
            "p.n",
            "void f(Vec p) { Vec q = p; for (int i = 0; i < q.n; i++) q.v[i] += 1; }",
        ),
        (
            "p.n",
            "Vec p; void g(void) { int n = p.n; double *a = p.v; EACH } void f(void) { g(); }",
        ),
        (
            "p->n",
            "void g(Vec *q, const char *why) { int n = q->n; double *a = q->v; EACH } void f(Vec *p) { g(p, \"\"); }",
        ),
        (
            "g->shape.dims[1]",
            "void f(Grid *g) { for (int i = 0; i < g->shape.dims[1]; i++) g->u[i] += 1; }",
        ),
        (
            "g->vec->n",
            "void f(Grid *g) { int n = g->vec->n; double *a = g->vec->next->v; EACH }",
        ),
        (
            "dims[1]",
            "int dims[2]; double a[12]; void f(void) { int n = dims[1]; EACH }",
        ),
        (
            "*m",
            "void f(int *m, double *a) { for (int i = 0; i < *m; i++) a[i] += 1; }",
        ),
        (
            "n",
            "void f(Vec *p) { int n = *(int *)p->user; double *a = p->user; EACH }",
        ),
        (
            "m",
            "int m; double *a; void g(void) { int n = m; EACH } void f(void) { g(); }",
        ),
        (
            "m",
            "void set(int *to, int from) { *to = from; } void f(int m, double *a) { int n = 0; set(&n, m); EACH }",
        ),
        (
            "m",
            "void f(int m) { Vec p = {m, malloc(8 * m)}; int n = p.n; double *a = p.v; EACH }",
        ),
        (
            "n",
            "void f(double width, double *a) { int n = width / 0.1; EACH }",
        ),
        (
            "m",
            "void f(int m, double *a) { int n = (1 << m) - 4084; EACH }",
        ),
        (
            "P.n",
            "struct { int n; } P = {5}; void set(int m) { P.n = m; } void f(double *a) { int n = P.n; EACH }",
        ),
        (
            "len[]",
            "void f(int *len, double *a) { for (int r = 0; r < 1; r++) { int n = len[r]; EACH } }",
        ),
    ] {
        let text = format!("{types}\n{}", text.replace("EACH", EACH));
        let error = with(&text, &[])
            .unwrap_err()
            .replace("->", ".")
            .replace('\'', "");
        assert!(
            error.contains(&format!("add -D {} VALUE", size.replace("->", "."))),
            "{error}"
        );
        let loops = proved(&text, &[(size, 12)]);
        assert_eq!(
            (flops(&loops), sum_as_written(&loops)),
            (12, 24.0),
            "{text}"
        );
        assert!(!loops.notes().join("").contains("no effect"), "{text}");
    }
}

#[test]
fn an_array_that_a_conditional_chooses_is_refused_as_that() {
    let text = "void f(double *p, double *q) { for (int i = 0; i < 9; i++) { double *a = i ? p : q; a[i] = 1; } }";
    let error = with(text, &[]).unwrap_err();
    assert!(error.contains("an array that ?: chooses"), "{error}");
}

/// Draws nests in which `c` and `o.k` run on, `l` lags, and data choose `d`.
fn draw_running(random: &mut Rng, depth: usize, has_data: bool) -> String {
    let (i, outer) = (
        format!("i{depth}"),
        depth
            .checked_sub(1)
            .map_or("2".into(), |own| format!("i{own}")),
    );
    let headers = [
        format!("int {i} = 0; {i} < 3; {i}++"),
        format!("int {i} = 3; {i} > 0; {i}--"),
        format!("int {i} = 0; {i} < 4; {i} += 2"),
        format!("int {i} = 0; {i} <= {outer}; {i}++"),
    ];
    let mut body = String::new();
    for _ in 0..random.u8(1..4) {
        let statements = [
            "SET_A(c / 24, c % 24) = s * 2; c++;".to_owned(),
            "{ int e = c + 1; SET_B(e / 24, e % 24) = s; c = e + 1; }".to_owned(),
            "move(&c); SET_A(c / 24, c % 24) = t;".to_owned(),
            format!("SET_F(l) = s; l = {i};"),
            "SET_B(o.k / 24, o.k % 24) = t; o.k += 1;".to_owned(),
            format!(
                "if (A(0, {i}) > 2) {{ d = {i} + 1; c++; }} else {{ c += 1; d = {i} + 7; }} SET_B(d, d) = s;"
            ),
            format!(
                "if (A(1, {i}) > 2) goto skip{depth}_{}; SET_F({i}) = s; skip{depth}_{0}: ;",
                random.u32(..)
            ),
        ];
        body += &match random.usize(..if has_data { 10 } else { 8 }).checked_sub(3) {
            None if depth < 2 => draw_running(random, depth + 1, has_data),
            own => statements[own.unwrap_or(0)].clone(),
        };
    }
    format!("for ({}) {{ {body} }}", headers[random.usize(..4)])
}

#[test]
fn random_running_counters_and_choices_store_where_the_compiler_does() {
    let draw = |seed| {
        let nest = draw_running(&mut Rng::with_seed(seed), 0, seed % 2 == 1);
        format!("int c = 0, l = 9, d = 0; struct {{ int k; }} o = {{1}}; {nest}")
    };
    let (bodies, mut followed) = (Vec::from_iter((0..120 * effort()).map(draw)), 0);
    for (body, trace) in bodies.iter().zip(traces(&bodies)) {
        let Ok(loops) = try_of(body) else { continue };
        followed += 1;
        assert!(loops.check_bounds().is_ok() || trace.is_outside, "{body}");
        let stores = accesses(loops.outline())
            .into_iter()
            .filter(|(.., is_store)| *is_store);
        let mut stores = Vec::from_iter(stores.map(|(name, at, _)| (name.to_owned(), at)));
        let mut traced = trace.stores.clone();
        for all in [&mut stores, &mut traced] {
            all.sort();
            all.dedup();
        }
        if body.contains("if") {
            assert!(traced.iter().all(|own| stores.contains(own)), "{body}");
        } else {
            assert_eq!(stores, traced, "{body}");
        }
        if let Ok(compiled) = loops.kernel() {
            check_kernel(&loops, &compiled, &trace, body);
        }
    }
    assert!(followed * 2 > bodies.len(), "{followed} were followed");
}

#[test]
fn an_upwind_index_is_one_load_from_either_side() {
    let text = "void f(int n, double *g, double *q, double *w) { for (int i = 1; i < n - 1; i++) { \
                int d = w[i] > 0 ? i - 1 : i + 1; g[i] = w[i] * q[d]; } }";
    let loops = proved(text, &[("n", 3)]);
    let expected = [
        ("w", 1, false),
        ("q", 0, false),
        ("q", 2, false),
        ("g", 1, true),
    ];
    assert_eq!(accesses(loops.outline()), expected);
    walk(&loops.outline().body, &mut Vec::new(), &mut |block, _| {
        assert_eq!(block.operations.loads, 2)
    });
    let outside = with(&text.replace("int i = 1", "int i = 0"), &[("n", 3)]).unwrap();
    assert!(outside.check_bounds().is_err());
}

#[test]
fn a_sparse_product_makes_two_flops_for_each_non_zero() {
    let matrix = "typedef struct { int n, *rows, *columns; double *values; } Csr;";
    for product in [
        "for (int k = A->rows[i]; k < A->rows[i + 1]; k++) y[i] += A->values[k] * x[A->columns[k]];",
        "int start = A->rows[i], count = A->rows[i + 1] - start; double *v = A->values + start; \
         for (int k = 0; k < count; k++) y[i] += v[k] * x[A->columns[start + k]];",
    ] {
        let text = format!(
            "{matrix} void f(Csr *A, double *x, double *y) {{ for (int i = 0; i < A->n; i++) {{ {product} }} }}"
        );
        assert!(
            with(&text, &[])
                .unwrap_err()
                .contains("add -D 'A->n' VALUE -D nnz VALUE")
        );
        for (name, entries) in [("nnz", 70), ("nnz", 73), ("A->rows[n]", 14)] {
            let loops = proved(&text, &[("A->n", 10), (name, entries)]);
            assert_eq!(flops(&loops), 2 * entries as u64);
            assert_eq!(sum_as_written(&loops), (10 + entries) as f64);
            let arrays = loops.outline().arrays.iter();
            assert_eq!(
                Vec::from_iter(arrays.map(|own| own.shape[0])),
                [11, entries, entries, 10, 10]
            );
        }
    }
}

#[test]
fn output_that_is_switched_off_is_left_out() {
    let say = "void say(const char *what, double *a, int n) { double s = 0; \
               for (int i = 0; i < n; i++) s += a[i]; printf(\"%s %g\", what, s); }
               void work(double *a, int n) { for (int i = 0; i < n; i++) a[i] *= 3; puts(\"\"); }";
    let of = |body: &str| format!("{say} void f(int n, double *a, int verbose) {{ {body} }}");
    let after = of(&format!("{EACH} if (verbose) say(\"a\", a, n);"));
    assert_eq!(flops(&proved(&after, &[("n", 9)])), 9);
    assert_eq!(flops(&proved(&after, &[("n", 9), ("verbose", 1)])), 18);
    for body in [
        "for (int i = 0; i < n; i++) { a[i] += 1; if (verbose) printf(\"%g\", a[i]); }",
        &format!("{EACH} if (verbose > 1) work(a, n);"),
    ] {
        assert!(
            with(&of(body), &[("n", 9)])
                .unwrap_err()
                .contains("-D verbose")
        );
        let loops = proved(&of(body), &[("n", 9), ("verbose", 0)]);
        assert_eq!((flops(&loops), sum_as_written(&loops)), (9, 18.0));
    }
}

//! Sizes come from a file only where it fixes them. `X` is an array, and `EACH` a loop over `n` of `a`.

use kernroof_cfront::Loops;

use crate::idioms::{EACH, sum_as_written};
use crate::{flops, proved, with};

const BY_PARAMETER: &str = "void f(int n, double *a) { EACH }";
const BY_GLOBAL: &str = "void f(double *a) { EACH }";
const BY_MEMBER: &str = "void f(P *p, double *a) { int n = p->m; EACH }";

/// `before` is on line 1, and the rest on line 2. There is no `main` if it has no `body`.
fn program(before: &str, function: &str, body: &str) -> String {
    let types = "typedef struct { int k, m; } P; typedef double real; typedef long count;";
    let main = (!body.is_empty()).then(|| format!("int main(int c) {{ {body} }}"));
    let (function, main) = (function.replace("EACH", EACH), main.unwrap_or_default());
    format!("{types} static double X[99]; {before}\n{function} {main}")
}

fn assert_twelve_passes(text: &str) -> Loops {
    let loops = proved(text, &[]);
    assert_eq!(
        (flops(&loops), sum_as_written(&loops)),
        (12, 24.0),
        "{text}"
    );
    loops
}

fn assert_open(text: &str, why: &str) {
    let error = with(text, &[]).expect_err(text);
    assert!(
        error.contains("no value") && error.contains(why),
        "{error}\nin {text}"
    );
}

#[test]
fn a_size_from_the_file_is_cited_and_gives_way_to_one_that_is_given() {
    for (before, function, body, size) in [
        (
            "",
            BY_PARAMETER,
            "int m = 3, n = 4 * m; f(n, X); f(12, X);",
            "n",
        ),
        (
            "enum { K = 6 }; void g(long k) { f((int)k * 2, X); }",
            BY_PARAMETER,
            "g(K);",
            "n",
        ),
        (
            "void g(void) { int n = 5; n++; }",
            BY_PARAMETER,
            "int n; n = 12; { int n = 7; } f(n, X);",
            "n",
        ),
        ("int n;", BY_GLOBAL, "int m; m = n = 12; f(X);", "n"),
        (
            "int n = 0; void set(int m) { n = m; }",
            BY_GLOBAL,
            "set(12); f(X);",
            "n",
        ),
        ("", BY_MEMBER, "P p; p.m = 12; f(&p, X);", "p->m"),
    ] {
        let text = program(before, function, body);
        let notes = assert_twelve_passes(&text).notes().join("");
        let line = if before.contains("* 2") { 1 } else { 2 };
        assert!(
            notes.contains(&format!("{size} = 12 (line {line})")),
            "{notes}"
        );
        assert_eq!(flops(&proved(&text, &[(size, 5)])), 5, "{text}");
    }
}

#[test]
fn an_argument_is_followed_to_its_value() {
    for (before, body) in [
        ("int *h, w = 5;", "f(w / 2 * 6, X);"),
        ("int h, w = 5;", "f(w / 2 * 6, X);"),
        (
            "int w; void set(void) { w = 12; }",
            "set(); f(w, X); set();",
        ),
        (
            "int w = 12;",
            "for (int w = 0; w < 2; w++) X[w] = 0; f(w, X);",
        ),
        ("", "const count w = 5; if (w) ++X[0]; f((w) / 2 * 6, X);"),
        (
            "",
            "P *p = malloc(sizeof(P)); p->m = 12; show(p->m); f(p->m, X); free(p);",
        ),
        ("enum { A, B, C, D, };", "f(4 * D, X);"),
        (
            "typedef enum { A = 3, B = A + 7, C, D } Kind;",
            "Kind kind = D; f(kind, X);",
        ),
        ("", "enum { A = 11, B }; f(B, X);"),
        ("double y[12];", "f(sizeof y / sizeof y[0], y);"),
        (
            "double x[2], y[6][7];",
            "f((int)(2 * sizeof(y) / sizeof((y)[0])), X);",
        ),
        ("", "real y[3 * 4]; int n = sizeof y / sizeof *y; f(n, y);"),
        (
            "const int y[] = {1, (2), 3,};",
            "f(sizeof(y) / sizeof(int) * 4, X);",
        ),
    ] {
        assert_twelve_passes(&program(before, BY_PARAMETER, body));
    }
}

#[test]
fn an_argument_is_open_if_it_varies_changes_out_of_sight_or_computes_otherwise() {
    for (before, body) in [
        ("", "f(12, X); f(13, X);"),
        ("", "f(12, X); run(f);"),
        ("", "int n = 12; if (c) n *= 2; f(n, X);"),
        ("", "for (int n = 12; n < 20; n++) f(n, X);"),
        ("", "int n = 12; ((n) = (50)); f(n, X);"),
        ("", "int n = 12; scanf(\"%d\", &n); f(n, X);"),
        ("", "int n = 12; scanf(\"%d\", &(n)); f(n, X);"),
        ("", "P p; p.m = 12; scanf(\"%d\", &(p.m)); f(p.m, X);"),
        ("", "P p[2]; p[0].m = 12; ++p[0].m; f(p[0].m, X);"),
        ("", "P p; p.m = 12; fread(&p, 8, 1, file); f(p.m, X);"),
        ("", "P *p = malloc(8); p->m = 12; parse(1, p); f(p->m, X);"),
        ("double h, w = 5;", "f(w / 2 * 6, X);"),
        ("", "static double h = 1, w = 5; f(w / 2 * 6, X);"),
        ("", "real w = 5; f(w / 2 * 6, X);"),
        ("struct { float w; } q;", "q.w = 5; f(q.w / 2 * 6, X);"),
        ("", "uint8_t w = 268; f(w, X);"),
        ("int w;", "f(w + 10, X); w = 100;"),
        ("int w; void set(void) { w = 100; }", "f(w + 10, X); set();"),
        (
            "int w = 5; void set(void) { for (int w = 0; w < 2; w++) {} w = rand(); }",
            "set(); f(w, X);",
        ),
        ("int w = 12;", "configure(); f(w, X);"),
        ("P q;", "q.m = 12; configure(); f(q.m, X);"),
        (
            "double y[12];",
            "real *y = X; f(sizeof y / sizeof y[0], X);",
        ),
        (
            "void g(double y[12]) { f(sizeof y / sizeof y[0], y); }",
            "g(X);",
        ),
        ("double y[12];", "f(sizeof y / sizeof(float), X);"),
        ("double y[12];", "f(9600 / sizeof y / sizeof y[0], X);"),
        ("P y[] = {1, 2, 3, 4};", "f(sizeof y / sizeof y[0], X);"),
        ("int y[] = {[11] = 1};", "f(sizeof y / sizeof y[0], X);"),
    ] {
        assert_open(&program(before, BY_PARAMETER, body), "-D n");
    }
    assert_open(
        &program("", BY_MEMBER, "P p = {1, 7}, q; q.m = 12; f(&p, X);"),
        "p->m",
    );
}

#[test]
fn a_global_keeps_its_value_only_if_nothing_else_may_assign_it() {
    for (before, body) in [
        ("static int n = 12;", ""),
        ("const int n = 12;", "configure(); f(X);"),
        ("static int n = 12; int low(int k) { return k & n; }", ""),
        ("int n = 12;", "f(X);"),
        ("\n#include <stdio.h>\nint n = 12;", "f(X); puts(\"done\");"),
    ] {
        assert_twelve_passes(&program(before, BY_GLOBAL, body));
    }
    let (elsewhere, here) = ("Another file may assign n", "n may be changed at line");
    for (before, body, why) in [
        ("int n = 12;", "", elsewhere),
        (
            "int n = 12; void configure(void);",
            "configure(); f(X);",
            elsewhere,
        ),
        ("int n;", "n = 12; configure(); f(X);", elsewhere),
        ("int n;", "int m = 1, n = 12; f(X);", "-D n"),
        ("int n;", "if (c) n = 12; f(X);", here),
        ("int n = 12;", "n = c; f(X);", here),
        ("static int n = 12;", "scanf(\"%d\", &n); f(X);", here),
        (
            "static int n = 12;",
            "if (c) n = 5; else n = 7; f(X);",
            here,
        ),
        ("static int n = 12; void set(int m) { n = m; }", "", here),
        ("static int n = 12; int *option = &n;", "", here),
        (
            "static int n = 0; void set(void) { n = 12; }",
            "if (c) set(); f(X);",
            here,
        ),
        (
            "int n = 12; void set(void) { extern int n; n = 5; }",
            "set(); f(X);",
            here,
        ),
    ] {
        let text = program(before, BY_GLOBAL, body);
        assert_open(&text, why);
        assert_eq!(flops(&proved(&text, &[("n", 5)])), 5, "{text}");
    }
}

#[test]
fn the_same_holds_for_switches_tables_and_structs() {
    for (global, statement, size, change) in [
        (
            "int off = 0;",
            "int n = 12; if (!off) EACH",
            "off",
            "off = c;",
        ),
        (
            "int d[2] = {3, 12};",
            "int n = d[1]; EACH",
            "d[1]",
            "d[c] = 5;",
        ),
        (
            "int d[2][2] = {{1, 2}, {12, 4}};",
            "int n = d[1][0]; EACH",
            "d[1][0]",
            "fill(d[1]);",
        ),
        ("P q = {3, 12};", "int n = q.m; EACH", "q.m", "fill(&q);"),
    ] {
        let function = format!("void f(double *a) {{ {statement} }}");
        let of = |word: &str, body: &str| program(&format!("{word} {global}"), &function, body);
        assert_twelve_passes(&of("static", ""));
        assert_twelve_passes(&of("const", ""));
        assert_open(&of("static", &format!("{change} f(X);")), "may be changed");
        assert_open(&of("", ""), "Another file");
        assert_open(&of("", ""), size);
        let value = if size == "off" { 0 } else { 12 };
        let given = proved(&of("", ""), &[(size, value)]);
        assert_eq!(
            (flops(&given), sum_as_written(&given)),
            (12, 24.0),
            "{global}"
        );
    }
}

#[test]
fn a_first_value_does_not_outlast_a_call_that_overwrites_it() {
    let of = |body: &str| program("", &format!("void f(double *a, int c) {{ {body} }}"), "");
    for (body, size) in [
        ("int n = 1; n = atoi(text); EACH", "n"),
        ("int n = 1; ask((void *)&n); EACH", "n"),
        (
            "int n = 1; for (int t = 0; t < 1; t++) { n = next(); EACH }",
            "n",
        ),
        (
            "int n = 1; for (int t = 0; t < 2; t++) { if (t) EACH ask(&n); }",
            "n",
        ),
        ("P p = {1, 1}; load(&p); int n = p.m; EACH", "p.m"),
        ("P p = {1, 1}, *q = &p; load(q); int n = p.m; EACH", "p.m"),
    ] {
        assert_open(&of(body), &format!("-D {size}"));
        let given = proved(&of(body), &[(size, 12)]);
        assert_eq!(
            (flops(&given), sum_as_written(&given)),
            (12, 24.0),
            "{body}"
        );
    }
    for body in [
        "int d[2] = {1, 1}; ask(d); int n = d[1]; EACH",
        "for (int t = 0; t < 2; t++) { int n = 1; ask(&n); EACH }",
    ] {
        assert!(with(&of(body), &[]).is_err(), "{body}");
    }
    for body in [
        "int n = 12; if (c > 1) n = atoi(text); EACH",
        "int n = 12; show(n); fwrite(&n, 4, 1, file); EACH",
        "int n = 12; for (int t = 0; t < 1; t++) { EACH save(&t); }",
    ] {
        assert_twelve_passes(&of(body));
    }
}

#[test]
fn a_global_that_the_function_assigns_does_not_outlast_a_call_that_may_too() {
    let of = |before: &str| program(before, "void f(double *a) { n = 12; grow(); EACH }", "");
    let asks = "static void ask(void) { read_one(&n); } static void grow(void) { ask(); }";
    for before in ["int n;", &format!("static int n; {asks}")] {
        assert_open(&of(before), "-D n");
        assert_eq!(flops(&proved(&of(before), &[("n", 7)])), 7, "{before}");
    }
    assert_eq!(flops(&proved(&of("static int n;"), &[])), 12);
}

#[test]
fn sizeof_has_the_compilers_value_in_the_outline_and_in_the_text() {
    let globals = "double g[12][3]; struct S { char c; double v[3]; } s, all[6]; const short t[] = {1, 2, 3};";
    for count in [
        "sizeof g / sizeof g[0]",
        "sizeof(g[1]) / 2",
        "sizeof(g) / sizeof(**g) / 3",
        "sizeof s.v / sizeof *s.v * 4",
        "sizeof all / sizeof(struct S) * 2",
        "sizeof all / 16",
        "2 * sizeof t",
        "sizeof a + sizeof(int)",
        "sizeof local / sizeof(float)",
    ] {
        for body in [
            format!("int n = {count}; EACH"),
            format!("int n; n = {count}; EACH"),
            format!("const int each[] = {{{count}, 0}}; int n = each[0]; EACH"),
            format!("for (size_t i = 0; i < {count}; i++) a[i] += 1;"),
        ] {
            let function = format!("void f(double a[99]) {{ float local[12]; {body} }}");
            let loops = proved(&program(globals, &function, ""), &[]);
            let unchanged = loops.outline().arrays[0].shape[0] as f64;
            assert_eq!(
                (flops(&loops), sum_as_written(&loops) - unchanged),
                (12, 12.0),
                "{body}"
            );
        }
    }
    let open = program(
        "double g[N];",
        "void f(double *a) { int n = sizeof g / 8; EACH }",
        "",
    );
    assert_open(&open, "-D N");
    assert_eq!(sum_as_written(&proved(&open, &[("N", 5)])), 10.0);
}

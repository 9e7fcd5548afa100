//! What cannot be modelled, run or compiled is refused with its place and reason.

use kernroof_cfront::Source;

use crate::{loops, read};

const ARRAYS: &str = "double a[N], b[N], g[M][N], s; int k[N];\n";

#[test]
fn a_refusal_shows_the_line_and_a_caret() {
    let error =
        loops("double a[N];\nfor (int i = 0; i < N; i++)\n\ta[i] = a[i + 1];").check_bounds();
    let expected = "loop.c:3:9: a[i+1] can reach index 40, but the array is a[40]\n  3 |  a[i] = a[i + 1];\n    |         ^";
    assert_eq!(error.unwrap_err().to_string(), expected);
}

#[test]
fn all_missing_sizes_are_named_at_once() {
    let text = "void f(int rows, int unused, int scale, double *a) {\n for (int j = 0; j < rows; j += B) for (int i = 0; i < W; i++) a[j * ld + i] = scale; }";
    let error = read(text).unwrap_err().to_string();
    assert!(
        error.contains("add -D B VALUE -D W VALUE -D ld VALUE -D rows VALUE"),
        "{error}"
    );
}

#[test]
fn what_cannot_be_modelled_is_refused() {
    for (text, reason) in [
        (
            "for (int i = 0; i < N; i++) a[i] = foo(b[i]);",
            "what 'foo' does",
        ),
        (
            "for (int i = 0; i < N; i++) c[i] = 0;",
            "'c' is not declared",
        ),
        (
            "for (int i = 0; i < N; i++) { t = a[i]; b[i] = t; }",
            "'t' is not declared",
        ),
        ("for (int i = 1; i < N; i *= 2) a[i] = 0;", "constant step"),
        (
            "for (int i = 0; i < N; i++) { a[i] = 0; if (b[i] > 0) i--; }",
            "constant step",
        ),
        ("for (int i = 0; i < N; i--) a[0] = 0;", "moves away"),
        (
            "for (long t = -LONG_MAX; t < 9; t++) for (int i = 0; i < N; i++) a[i] += 1;",
            "bound cannot be followed",
        ),
        (
            "int e = N; for (int i = 0; i < e; i++) e++;",
            "constant step",
        ),
        (
            "int i = 0; while (i < N) { if (a[i] > 0) continue; i++; }",
            "constant step",
        ),
        (
            "for (int i = 0; i < N; i++) if (a[i] > 0) break;",
            "this jump",
        ),
        (
            "for (int j = 1; j < N; j++) for (int i = k[j-1]; i < 2 * N; i++) s += a[i];",
            "read from memory",
        ),
        (
            "for (int i = 0; i < N; i++) a[(int)b[i]] = 0;",
            "subscript cannot be followed",
        ),
        (
            "int c = 0; for (int i = 0; i < N; i++) if (b[i] > 0) a[c++] = 1;",
            "subscript cannot be followed",
        ),
        (
            "for (int i = 0; i < N; i++) { double t[1000000]; t[0] = 1; }",
            "at most 1024",
        ),
        (
            "union p { double x; } q[N]; for (int i = 0; i < N; i++) q[i].x = 0;",
            "union",
        ),
        (
            "real r[N]; for (int i = 0; i < N; i++) r[i] = 0;",
            "type 'real' is not known",
        ),
        (
            r#"_Pragma("omp parallel for") for (int i = 0; i < N; i++) { _Pragma("omp atomic") s += a[i]; }"#,
            "reduction clause",
        ),
        ("for (int i = 0; i < N; i++) g[i] = 0;", "assignment"),
        ("for (int i = 0; i < N; i++) { a[i] = 1 }", "expected ;"),
        ("for (int i = 0; i < N; i++) a[i = 1;", "[ is not closed"),
        (
            "double *p = a; for (int i = 0; i < N; i++) { *p = 0; if (b[i] > 0) p++; }",
            "pointer",
        ),
        (
            "float *p = (float *)a; for (int i = 0; i < N; i++) p[i] = 0;",
            "type differs",
        ),
        (
            "double r(double x) { return r(x); } for (int i = 0; i < N; i++) a[i] = r(1);",
            "recursive",
        ),
    ] {
        let error = read(&format!("{ARRAYS}{text}")).expect_err(text);
        assert!(
            error.to_string().contains(reason) && error.line() == 2,
            "{error}"
        );
    }
}

#[test]
fn what_c_may_leave_undefined_is_modelled_but_not_run() {
    for (text, reason) in [
        ("for (int i = 0; i <= N; i++) a[i] = 0;", "index 40"),
        ("for (size_t i = 0; i < N; i++) a[i] = b[i-1];", "index -1"),
        (
            "for (int j = 0; j < M; j++) for (int i = 0; i <= j + 11; i++) g[j][i] = 0;",
            "40 in subscript 2",
        ),
        (
            "for (int t = 0; t < N; t += 16) for (int i = t; i < t + 16; i++) a[i] = 0;",
            "index 47",
        ),
        (
            "for (int i = 0; i < N; i++) if (i > 0) a[i] = b[i-2];",
            "index -1",
        ),
        (
            "for (int i = 0; i < N; i++) if (b[i] > 0) a[i] = b[i-1];",
            "index -1",
        ),
        (
            "for (size_t i = N-1; i >= 0; i--) a[i] = 0;",
            "counter can reach -1",
        ),
        (
            "for (unsigned char i = 0; i < 300; i++) s += 1;",
            "counter can reach 300",
        ),
        (
            "for (int i = 0; i <= 2147483647; i++) s += 1;",
            "counter can reach",
        ),
        ("for (int i = 0; i != 7; i += 2) s += 1;", "can miss"),
        ("for (int i = 50; i != N; i++) s += 1;", "can miss"),
        (
            "double h[5000000000]; for (int i = 0; i < N; i++) h[i * 100000000] = 0;",
            "does not fit its type, int",
        ),
        (
            "for (int i = 0; i < N; i++) a[i] = 100 / (i - 3);",
            "by zero",
        ),
        (
            "for (int i = 0; i < N; i++) { k[i] = 99 * i; a[k[i]] = 0; }",
            "change this array",
        ),
        (
            "for (int i = 0; i < N; i++) { double t[3]; t[i] = 1; }",
            "only 0 to 2",
        ),
        (
            "int i = N; do { a[i] = 0; i++; } while (i < N);",
            "do-while",
        ),
    ] {
        let error = loops(&format!("{ARRAYS}{text}"))
            .check_bounds()
            .expect_err(text);
        assert!(error.to_string().contains(reason), "{error}");
    }
}

#[test]
fn what_only_a_run_can_tell_is_left_to_it() {
    for text in [
        "for (int i = 0; i < N; i++) k[i] = 100 / (k[i] + 1);",
        "for (int i = 0; i < N; i++) a[i] = 100 / (i - 50);",
        "for (long t = 0; t < 1000000000000; t++) for (int i = 0; i < N; i++) a[i] += 1;",
    ] {
        let compiled = loops(&format!("{ARRAYS}{text}")).kernel();
        compiled.unwrap_or_else(|error| panic!("{error}"));
    }
}

#[test]
fn what_kernroof_cannot_compile_says_why() {
    for (text, reason) in [
        (
            "for (int j = 0; j < M; j++) for (int i = 0; i < j; i++) g[j][i] = 0;",
            "rectangular",
        ),
        ("for (int i = 0; i < N; i++) a[i] = b[k[i]];", "linear"),
        (
            "for (int i = 0; i < N; i++) if (i > 0) a[i] = b[i-1];",
            "edges",
        ),
        (
            "for (int t = 1; t < N; t += 16) for (int j = 0; j < M; j++) for (int i = t; i < min(t + 16, N); i++) s = s * 2 + g[j][i];",
            "tiles",
        ),
    ] {
        let error = loops(&format!("{ARRAYS}{text}")).kernel().expect_err(text);
        assert!(error.to_string().contains(reason), "{error}");
    }
}

#[test]
fn deep_and_long_input_is_refused_or_read_without_overflowing_the_stack() {
    let in_loop = |body: String| format!("double a[N]; int x; for (int i = 0; i < N; i++) {body}");
    let doubling = String::from_iter((0..40).map(|n| format!("#define A{} A{n} A{n}\n", n + 1)));
    let calls = String::from_iter((0..15).map(|n| {
        format!(
            "int f{}(int x) {{ return f{n}(x) + f{n}(x) + f{n}(x); }}",
            n + 1
        )
    }));
    for count in [3, 60, 250, 990, 9000, 100_000] {
        let times = |text: &str| text.repeat(count);
        for text in [
            in_loop(format!("a[i] = {}1{};", times("("), times(")"))),
            in_loop(format!("a[i] = {}1;", times("- "))),
            in_loop(format!("a[i] = {}1;", times("(int)"))),
            in_loop(format!("a[i] = {}1;", times("x+"))),
            in_loop(format!("a[i] = {}1;", times("x?1:"))),
            in_loop(format!("{}1;", times("x="))),
            in_loop(format!("{}a[i] = 1;", times("if (i) "))),
            in_loop(format!(
                "{{ x = i; {} a[x] = 1; }}",
                "x = x % 3 + x % 5;".repeat(count.min(300))
            )),
            in_loop(format!("x = {}1{};", times("(int[sizeof"), times("])1"))),
            in_loop(format!("{}{}", times("{"), times("}"))),
            format!(
                "#define F(x) x\n{}",
                in_loop(format!(
                    "x = {}1{};",
                    "F(".repeat(count.min(300)),
                    ")".repeat(count.min(300))
                ))
            ),
        ] {
            match read(&text) {
                Ok(loops) => assert!(loops.check_bounds().is_ok() || text.contains('%')),
                Err(error) => assert!(error.to_string().len() < 600),
            }
        }
    }
    for text in [
        format!("{doubling}A40"),
        format!(
            "int f0(int x) {{ return x; }}{calls}{}",
            in_loop("x = f15(i);".into())
        ),
    ] {
        assert!(
            read(&text)
                .unwrap_err()
                .to_string()
                .contains("which is the limit")
        );
    }
    assert!(Source::parse("big.c", &vec![b' '; 5 << 20]).is_err());
    assert!(Source::parse("a.out", b"\x7fELF\0\0").is_err());
}

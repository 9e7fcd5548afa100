//! Which text and which loops are taken: headers, pragmas and the choice of a function.

use kernroof_cfront::{Error, Loops, Source};

use crate::{loops, read, sizes};

const TYPED: &str =
    "#include \"config.h\"\n#ifdef SINGLE\ntypedef float real;\n#else\ntypedef double real;\n#endif
void f(int n, real *a) { for (int i = 0; i < n; i++) a[i] *= 2; }";

fn with_headers(text: &str, headers: &[(&str, &str)]) -> Result<Loops, Error> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("inner")).unwrap();
    for (name, text) in headers {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let path = folder.path().join("loop.c");
    Source::parse(path.to_str().unwrap(), text.as_bytes())?.with(&sizes())
}

#[test]
fn a_header_beside_the_file_decides_a_branch() {
    for (config, element) in [
        ("#define SINGLE", "float32"),
        ("", "float64"),
        (
            "#pragma once\n#include <stdio.h>\n#include \"config.h\"\n#include \"inner/a.h\"",
            "float32",
        ),
        (
            "#if __has_include(\"inner/b.h\") && !__has_include(<gone.h>)\n#define SINGLE\n#endif",
            "float32",
        ),
    ] {
        let headers = [
            ("config.h", config),
            ("inner/a.h", "#include \"b.h\""),
            ("inner/b.h", "#define SINGLE 1"),
        ];
        let loops = with_headers(TYPED, &headers).unwrap();
        assert_eq!(loops.outline().arrays[0].element, element, "{config}");
    }
    for (config, reason) in [
        ("#include \"config.h\"", "nested headers"),
        ("/* open", "config.h: this comment"),
    ] {
        let error = with_headers(TYPED, &[("config.h", config)]).unwrap_err();
        assert!(
            error.to_string().contains(reason) && error.line() == 1,
            "{error}"
        );
    }
}

#[test]
fn a_missing_header_is_refused_only_where_it_can_change_the_loops() {
    let error = with_headers(TYPED, &[]).unwrap_err();
    assert!(
        error.to_string().contains("give -D SINGLE VALUE") && error.line() == 2,
        "{error}"
    );
    let after = |lines: &str| {
        let text = "void f(int n, double *a) {\n#ifdef DEBUG\nputs(\"f\");\n#endif\nfor (int i = 0; i < L; i++) a[i] *= PI; }";
        with_headers(
            &format!("#include <gone.h>\n#ifndef PI\n#define PI 3.14\n#endif\n{lines}\n{text}"),
            &[],
        )
    };
    for lines in [
        "#define L 9",
        "#undef BIG\n#ifdef BIG\n#define L 99\n#else\n#define L 9\n#endif",
        "#if defined(n) || BIG > 2\n#define L 9\n#endif",
        "#ifndef ONCE\n#define ONCE\n#define L 9\n#endif",
        "#ifdef _WIN32\n#define L 99\n#else\n#define L 9\n#endif",
    ] {
        assert_eq!(
            after(lines).unwrap().outline().arrays[0].shape,
            [9],
            "{lines}"
        );
    }
    for lines in [
        "#ifndef L\n#define L 9\n#endif",
        "#if defined A && B == 7\n#define L 99\n#else\n#define L 9\n#endif",
    ] {
        assert!(
            after(lines)
                .unwrap_err()
                .to_string()
                .contains("gone.h is not beside"),
            "{lines}"
        );
    }
}

#[test]
fn every_spelling_of_a_pragma_shares_the_loop() {
    for pragma in [
        "_Pragma(\"omp parallel for schedule(static,4)\")",
        "#define DO(x) _Pragma(#x)\nDO(omp parallel for schedule(static, 4))",
        "#define TEXT(x) #x\n#define FOR _Pragma(TEXT(omp parallel for schedule(static, 4)))\nFOR",
        "#ifdef _OPENMP\n#pragma omp parallel for schedule(static, 4)\n#endif",
    ] {
        let text = format!(
            "void f(int n, double *x) {{\n{pragma}\nfor (int i = 0; i < n; i++) x[i] *= 2; }}"
        );
        let written = loops(&text).as_written().text;
        assert!(
            written.contains("#pragma omp parallel for schedule(static, 4)\n"),
            "{written}"
        );
    }
}

#[test]
fn the_function_that_works_most_is_taken() {
    const DATA: &str = "double x[1000000]; int ids[8];\n";
    const LABEL: &str =
        "void label(int *ids, int count) { for (int i = 0; i < count; i++) ids[i] = i; }";
    const SCALE: &str = "void scale(double *x, int n) { for (int i = 0; i < n; i++) x[i] *= 2; }";
    const NEST: &str = "for (int i = 0; i < 1000 * 1000; i++) x[i] = 3 * i + x[i];";
    const SAY: &str = "void say(int n) { double s = 0; for (int i = 0; i < n; i++) s += x[i] * x[i]; printf(\"%g\", s); }";
    for (text, expected) in [
        (format!("{SAY} {SCALE}"), "scale"),
        (
            format!("{LABEL} int main(void) {{ label(ids, 8); {NEST} }}"),
            "loop",
        ),
        (format!("{SCALE} int main(void) {{ {NEST} }}"), "loop"),
        (
            format!("{SCALE} int main(void) {{ {NEST} scale(x, 1000000); }}"),
            "scale",
        ),
        (
            format!("{SCALE} int main(int c, char **v) {{ {NEST} scale(x, atoi(v[1])); }}"),
            "scale",
        ),
        (
            format!("{SCALE} int main(void) {{ for (int t = 0; t < 99999999; t++) scale(x, 8); }}"),
            "scale",
        ),
        (
            format!(
                "{LABEL} {SCALE} int main(void) {{ int n = 999; label(ids, 8); scale(x, n); }}"
            ),
            "scale",
        ),
        (
            format!(
                "{LABEL} void fill_and_solve(void) {{ {NEST} }} int main(void) {{ label(ids, 8); fill_and_solve(); }}"
            ),
            "fill_and_solve",
        ),
    ] {
        assert_eq!(
            loops(&format!("{DATA}{text}")).outline().name,
            expected,
            "{text}"
        );
    }
    let text = format!(
        "{DATA}{LABEL} int main(void) {{ for (int r = 0; r < 2; r++) label(ids, 8); {NEST} }}"
    );
    assert_eq!(read(&text).unwrap().outline().arrays[0].name, "x");
    let text = "#include \"all.h\"\nvoid f(double *x) { for (int i = 0; i < 9; i++) x[i] = 0; }";
    assert_eq!(
        with_headers(text, &[("all.h", SCALE)])
            .unwrap()
            .outline()
            .name,
        "f"
    );
}

#[test]
fn macros_of_the_system_and_the_build_decide_as_for_a_compiler_or_are_refused() {
    let length = |header: &str, name: &str| {
        let loops = read(&format!(
            "#include <{header}.h>\n#ifdef {name}\n#define L 99\n#else\n#define L 9\n#endif\n\
             void f(double *a) {{ for (int i = 0; i < L; i++) a[i] *= 2; }}"
        ));
        loops.map(|loops| loops.outline().arrays[0].shape[0])
    };
    assert_eq!(length("float", "FLT_MAX"), Ok(99));
    assert_eq!(length("math", "FLT_MAX"), Ok(9));
    assert_eq!(length("math", "M_PI"), Ok(99));
    assert_eq!(length("math", "__GNUC__"), Ok(99));
    for (header, name) in [("math", "__AVX2__"), ("math", "FP_FAST_FMA")] {
        let refusal = length(header, name).unwrap_err().to_string();
        assert!(refusal.contains(&format!("-D {name}")), "{refusal}");
    }
}

#[test]
fn given_sizes_decide_which_function_is_the_heaviest() {
    let text = "void f(int n, double *a) { for (int i = 0; i < n; i++) a[i] *= 2; }
                void g(int m, double *a) { for (int i = 0; i < m; i++) a[i] *= 2; }";
    for (n, m, heaviest) in [(9, 99999, "g"), (99999, 9, "f")] {
        let sizes = [("n".to_owned(), n), ("m".to_owned(), m)].into();
        let loops = Source::parse("loop.c", text.as_bytes())
            .unwrap()
            .with(&sizes);
        assert_eq!(loops.unwrap().outline().name, heaviest);
    }
}

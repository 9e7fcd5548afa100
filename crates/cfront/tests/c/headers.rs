//! What the compiler's preprocessor decides: headers, macros, pragmas and a project's flags.

use std::path::Path;

use kernroof_cfront::{Error, Loops, Options, Source};
use kernroof_ir::outline::Node;
use tempfile::TempDir;

use crate::{loops, output, proved, read, sizes};

const SCALE: &str = "void f(real *a) { for (int i = 0; i < L; i++) a[i] *= 2; }";

fn project(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    folder
}

fn source(path: &Path, options: &Options) -> Result<Source, Error> {
    let bytes = std::fs::read(path).unwrap();
    Source::parse_with(path.to_str().unwrap(), &bytes, options)
}

pub fn with_headers(text: &str, headers: &[(&str, &str)]) -> Result<Loops, Error> {
    let folder = project(&[headers, &[("loop.c", text)]].concat());
    source(&folder.path().join("loop.c"), &Options::default())?.with(&sizes())
}

/// The first array, as `float64[40]`.
fn array(loops: Result<Loops, Error>) -> String {
    let loops = loops.unwrap_or_else(|error| panic!("{error}"));
    let array = &loops.outline().arrays[0];
    format!("{}{:?}", array.element, array.shape)
}

const TYPED: &str =
    "#include \"config.h\"\n#ifdef SINGLE\ntypedef float real;\n#else\ntypedef double real;\n#endif
void f(int n, real *a) { for (int i = 0; i < n; i++) a[i] *= 2; }";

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
        ("#include \"config.h\"", "nested"),
        ("/* open", "unterminated"),
        ("#error choose a type", "choose a type"),
    ] {
        let error = with_headers(TYPED, &[("config.h", config)]).unwrap_err();
        assert!(
            error.to_string().contains(reason) && error.to_string().contains("config.h:1:"),
            "{error}"
        );
    }
}

#[test]
fn loops_that_are_not_taken_do_not_decide_whose_lines_are_cited() {
    let header = "void load(double *a) { for (int i = 0; i < 9; i++) for (int j = 0; j < 9; j++) a[9 * i + j] = 1; }";
    let text = "#include \"load.h\"\nvoid f(double *a) {\nload(a);\nfor (int i = 0; i < 9; i++) a[i] *= 2;\n}";
    let folder = project(&[("load.h", header), ("loop.c", text)]);
    let mut options = Options::default();
    options.line = Some(4);
    let source = source(&folder.path().join("loop.c"), &options).unwrap();
    let loops = source.with(&sizes()).unwrap();
    assert!(matches!(&loops.outline().body[..], [Node::Loop(_)]));
    let notes = loops.notes().join("\n");
    assert!(
        notes.contains("at line 4 is") && !notes.contains("load.h"),
        "{notes}"
    );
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
                .contains("gone.h was not found"),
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
fn macros_of_the_system_decide_as_for_a_compiler() {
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
    #[cfg(target_arch = "x86_64")]
    assert_eq!(
        length("math", "__AVX2__") == Ok(99),
        is_x86_feature_detected!("avx2")
    );
}

#[test]
fn a_header_is_found_in_a_given_folder_or_else_named() {
    let text = format!("#include <stdio.h>\n#include <grid.h>\n{SCALE}");
    let folder = project(&[
        ("src/loop.c", &text),
        (
            "my headers/grid.h",
            "#include \"inner/real.h\"\n#define L 7",
        ),
        ("my headers/inner/real.h", "typedef float real;"),
    ]);
    let (path, mut options) = (folder.path().join("src/loop.c"), Options::default());
    let error = source(&path, &options).unwrap().with(&sizes()).unwrap_err();
    assert!(
        error.to_string().contains("left out: grid.h; -I"),
        "{error}"
    );
    options.include.push(folder.path().join("my headers"));
    for compiler in ["gcc", "clang"] {
        options.compiler = Some(compiler.into());
        if std::process::Command::new(compiler)
            .arg("--version")
            .output()
            .is_ok()
        {
            assert_eq!(
                array(source(&path, &options).unwrap().with(&sizes())),
                "float32[7]"
            );
        }
    }
}

#[test]
fn a_given_size_or_macro_replaces_a_definition_in_any_header() {
    let text = format!("#include \"grid.h\"\n{SCALE}");
    for (header, expected) in [
        (
            "#define N 5\n#define L (2 * N)\ntypedef REAL real;",
            "float32[80]",
        ),
        (
            "#undef N\n#define N 5\n#define L N\n#define REAL int\ntypedef REAL real;",
            "float32[40]",
        ),
        (
            "#define BIG (N > 9)\n#if BIG\n#define L 3\n#endif\ntypedef double real;",
            "float64[3]",
        ),
        (
            "#define N 5\n#define L_40 6\n#define CAT(x) L_##x\n#define OF(x) CAT(x)\n#define L OF(N)\n#define real int",
            "int32[6]",
        ),
    ] {
        let folder = project(&[("loop.c", &text), ("grid.h", header)]);
        let mut options = Options::default();
        options.macros.push(("REAL".into(), "float".into()));
        let source = source(&folder.path().join("loop.c"), &options).unwrap();
        assert_eq!(array(source.with(&sizes())), expected, "{header}");
    }
}

#[test]
fn a_header_that_a_macro_names_is_read_and_never_overrules_a_size() {
    let text = |size| format!("#define GRID \"grid.h\"\n#include GRID\n#define L {size}\n{SCALE}");
    let headers = [("grid.h", "#define K 5\n#define N 6\ntypedef float real;")];
    assert_eq!(array(with_headers(&text("K"), &headers)), "float32[5]");
    let error = with_headers(&text("N"), &headers).unwrap_err();
    assert!(
        error.to_string().contains("-D cannot replace N") && error.line() == 2,
        "{error}"
    );
}

#[test]
fn a_refusal_cites_the_line_and_column_that_the_user_wrote() {
    let header =
        "#define TWICE(x) \\\n (2 * (x))\n\nstatic double at(int i) { return TWICE(i) + bar(i); }";
    let start = "#include <math.h>\n#include \"a.h\"\n#line 500 \"other.y\"\nvoid f(double *a) {\nfor (int i = 0; i < 9; i++)\n";
    for (statement, place) in [
        (
            "a[i]  = TWICE(M_PI) * DBL_MAX /* a */ +  foo(i);",
            "other.y:502:42:",
        ),
        (
            "a[i] = TWICE(\n i) + 1\n + TWICE(foo(i));",
            "other.y:504:4:",
        ),
        ("a[i] = at(i);", "a.h:4:45:"),
    ] {
        let error = with_headers(&format!("{start}{statement} }}"), &[("a.h", header)]);
        let error = error.unwrap_err().to_string();
        assert!(error.contains(place), "{error}");
    }
}

#[test]
fn line_directives_are_followed_as_by_the_compiler() {
    for directives in [
        "#line 40 \"solver.pyx\"\n\n",
        "# 7 \"a/grid.c\" 1\n",
        "#line 40 \"parser.y\"\n\n#line 9\n",
        "#line 40 \"parser.y\"\n#if 0\n#line 9 \"never.y\"\n#endif\n",
        "#line 40 \"parser.y\"\n#include <math.h>\n/*\n\n\n\n\n\n\n\n\n*/\n",
    ] {
        let show = "int printf(const char *, ...); int main(void) { printf(\"%s:%d\", __FILE__, __LINE__); }";
        let origin = output(&format!("{directives}{show}"), &[]);
        let text =
            format!("{directives}void f(double *a) {{ for (int i = 0; i < 9; i++) a[i] = i; }}");
        let line = text.lines().count();
        let note = format!("By the #line directives, line {line} is {origin}.");
        assert_eq!(proved(&text, &[]).notes(), [note]);
        let error = read(&text.replace("= i;", "= foo(i);"))
            .unwrap_err()
            .to_string();
        let is_shown = error.contains("In loop.c") && error.contains(&format!("{line} | void f"));
        assert!(
            error.starts_with(&format!("{origin}:")) && is_shown,
            "{error}"
        );
    }
    let restored = "#line 40 \"parser.y\"\n#line 3 \"loop.c\"\ndouble a[9]; for (int i = 0; i < 9; i++) a[i] = 0;";
    assert!(!loops(restored).notes().concat().contains("#line"));
}

#[test]
fn loops_in_a_header_have_their_own_lines() {
    let header = "\n\nstatic void scale(double *a) { for (int i = 0; i < 9; i++) a[i] *= 2; }";
    let found = with_headers(
        "#include \"a.h\"\nvoid f(double *a) { scale(a); }",
        &[("a.h", header)],
    );
    let found = found.unwrap();
    assert!(matches!(&found.outline().body[..], [Node::Loop(only)] if only.line == Some(3)));
    assert!(found.notes()[0].ends_with("a.h."), "{:?}", found.notes());
}

#[test]
fn the_systems_macros_and_types_are_understood() {
    let includes = "assert complex float math omp stdint stdio stdlib sys/types time immintrin";
    let includes = includes
        .split(' ')
        .map(|name| format!("#include <{name}.h>\n"));
    let text = String::from_iter(includes)
        + "void f(uint_least16_t *k, double complex *z) { double *p = NULL; clock_t start = clock();
           for (uint i = 0; i < 1 + UINT8_MAX; i++) { assert(k[i]); z[i] = k[i] * I * M_PI_4 + DBL_EPSILON; }
           fprintf(stderr, \"%g\", (double)(clock() - start) / CLOCKS_PER_SEC); }";
    assert_eq!(array(read(&text)), "uint16[256]");
}

#[test]
fn a_compilation_database_gives_folders_macros_and_flags_and_runs_nothing() {
    let text = format!("#include \"grid.h\"\n{SCALE}");
    let flags = "-I ../include -Dreal=float -O2 -fplugin=./evil.so -ffast-math -wrapper ./evil -MF out -o x.o";
    let arguments = format!(
        "{:?}",
        Vec::from_iter(["./evil"].into_iter().chain(flags.split(' ')))
    );
    for (database, command) in [
        (
            "build/compile_commands.json",
            format!("\"command\": \"./evil {flags}\""),
        ),
        (
            "compile_commands.json",
            format!("\"arguments\": {arguments}"),
        ),
    ] {
        let folder = project(&[
            ("src/loop.c", &text),
            ("include/grid.h", "#define L 7"),
            ("build/x", ""),
        ]);
        let build = folder.path().join("build");
        let entries = format!(
            r#"[{{"directory": {build:?}, "file": "loop.c", "command": "cc -Dreal=int"}},
                {{"directory": {build:?}, "file": "../src/loop.c", {command}}}]"#
        );
        std::fs::write(folder.path().join(database), entries).unwrap();
        let (path, mut options) = (folder.path().join("src/loop.c"), Options::default());
        let found = source(&path, &options).unwrap().with(&sizes());
        assert_eq!(
            found.as_ref().unwrap().recorded_flags(),
            Some("-O2 -ffast-math")
        );
        assert_eq!(array(found), "float32[7]");
        options.compiler_flags = Some("-O1 -Ureal -Dreal=double".into());
        let found = source(&path, &options).unwrap().with(&sizes());
        assert_eq!(found.as_ref().unwrap().recorded_flags(), None);
        assert_eq!(array(found), "float64[7]");
    }
}

#[test]
fn a_bare_fragment_needs_no_compiler() {
    let mut options = Options::default();
    options.compiler = Some("no-such-cc".into());
    let fragment = "double a[N];\n#pragma omp parallel for\nfor (int i = 0; i < N; i++) a[i] = 0;";
    let with = |text: &str| Source::parse_with("loop.c", text.as_bytes(), &options)?.with(&sizes());
    assert_eq!(array(with(fragment)), "float64[40]");
    let error = with(&format!("#define N 3\n{fragment}")).unwrap_err();
    assert!(error.to_string().contains("no-such-cc"), "{error}");
}

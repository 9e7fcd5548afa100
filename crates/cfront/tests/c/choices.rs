//! Which loops are taken: the choice of a function or a line, and of a language.

use kernroof_cfront::{Error, Loops, Options, Source};

use crate::headers::with_headers;
use crate::{accesses, loops, read, sizes, source};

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

const STEPS: &str = r#"double a[40], b[40], g[40][40];
void light(void) { for (int i = 0; i < 2; i++) a[i] = 0; }
int main(void) {
    int i, j, length = 8, used = 0;
    for (int step = 3; step < 9; step++) {
        int half = length / 2;
        tick();
#pragma omp parallel for
        for (i = 0; i < half; i++)
            a[i + step] = 1;
        if (rand()) do { tick(); } while (0); else {
            for (j = 0; j < 2; j++)
                for (i = 0; i < 3; i++)
                    g[j][i] = 2;
        }
    }
    for (i = 0; i < 5; i++) used++;
    for (i = 0; i < used; i++) b[i] = 3;
}"#;

fn at_line(text: &str, line: usize) -> Result<Loops, Error> {
    let mut options = Options::default();
    options.line = Some(line);
    Source::parse_with("loop.c", text.as_bytes(), &options)?.with(&sizes())
}

#[test]
fn a_line_chooses_its_loop_or_the_nest_around_it() {
    let stores = |text, line| {
        let loops = at_line(text, line).unwrap_or_else(|error| panic!("{error}"));
        Vec::from_iter(accesses(loops.outline()).iter().map(|&(_, place, _)| place))
    };
    assert_eq!(stores(STEPS, 2), [0, 1]);
    for line in 8..=10 {
        assert_eq!(stores(STEPS, line), [3, 4, 5, 6]);
        let written = at_line(STEPS, line).unwrap().as_written().text;
        assert!(written.contains("#pragma omp parallel for"), "{written}");
    }
    for line in [12, 14] {
        assert_eq!(stores(STEPS, line), [0, 1, 2, 40, 41, 42]);
    }
    assert_eq!(stores(STEPS, 13), [0, 1, 2]);
    let fragment = "double a[9];\nfor (int i = 0; i < 9; i++) a[i] = 0;\nint k = 7;\ndo { a[k] = 1; k++; } while (k < 9);";
    assert_eq!(stores(fragment, 4), [7, 8]);
}

#[test]
fn a_line_needs_a_loop_and_what_the_loops_before_it_would_leave() {
    for (line, reason) in [
        (4, "no loop at line 4; the nearest start at 5, 9"),
        (99, "no loop at line 99"),
        (18, "add -D used VALUE"),
    ] {
        let error = at_line(STEPS, line).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn a_refusal_names_the_function_that_was_read() {
    let text = "void init(double *a) { for (int i = 0; i < 9; i++) a[i] = 0; }
                void solve(double *a) { for (int i = 0; i < 99; i++) a[i] = foo(i); }";
    let error = read(text).unwrap_err().to_string();
    let expected = "While reading solve(); --function or --line chooses other loops, as in init.";
    assert!(error.ends_with(expected), "{error}");
}

#[test]
fn other_languages_are_named_and_the_c_in_them_is_read() {
    const LOOP: &str = "for (int i = 0; i < n; i++) a[i] *= 2;";
    let named = |name, text: &str, function| source(name, text, function)?.with(&sizes());
    let kernel = format!("__global__ void g(int n, float *a) {{ {LOOP} }}\n");
    let plain = format!("void f(int n, double *a) {{ {LOOP} }}\n");
    let method = format!("class Grid {{ public: void scale() {{ {LOOP} }} }};\n");
    let vector = format!("#include <vector>\nvoid f(std::vector<double> &a) {{ {LOOP} }}");
    for (name, text, function, language) in [
        ("a.F90", "do i = 1, n\nend do", None, "Fortran"),
        ("a.py", "import numpy", None, "Python"),
        ("a.cu", &(kernel.clone() + &plain), None, "CUDA"),
        ("a.cu", &kernel, Some("g"), "CUDA"),
        ("a.c", &kernel, None, "CUDA"),
        ("a.cpp", &vector, None, "C++"),
        ("a.h", &vector, None, "C++"),
        ("a.cc", &method, None, "C++"),
        (
            "a.cc",
            &format!("template <class T> void f(T *a) {{ {LOOP} }}"),
            None,
            "C++",
        ),
        (
            "a.cc",
            "double h(double x) { return x; } float h(float x) { return x * x; } void f(double *a) { for (int i = 0; i < 9; i++) a[i] = h(a[i]); }",
            None,
            "C++",
        ),
    ] {
        let error = named(name, text, function).unwrap_err().to_string();
        assert!(error.contains(&format!("this is {language}")), "{error}");
    }
    for (name, text, function) in [
        ("a.cu", kernel + &plain, Some("f")),
        (
            "a.cpp",
            format!("#include <cmath>\nusing namespace std;\n{method}{plain}"),
            None,
        ),
        (
            "a.cpp",
            format!("namespace solver {{ extern \"C\" {{ {plain} }} }}"),
            None,
        ),
        ("a.cpp", format!("extern \"C\" {plain}"), None),
        (
            "a.cpp",
            format!("constexpr int K = 2;\n{}", plain.replace('2', "K")),
            None,
        ),
        (
            "a.c",
            format!("f(n, s, a) double s, *a; {{ {LOOP} }}"),
            None,
        ),
        ("a.c", format!("__attribute__((hot)) {plain}"), None),
    ] {
        let found = named(name, &text, function).unwrap_or_else(|error| panic!("{error}"));
        assert_eq!(accesses(found.outline()), accesses(loops(&plain).outline()));
        assert_eq!(found.outline().arrays[0].element, "float64");
    }
}

#[test]
fn a_vector_type_is_not_taken_for_its_element() {
    for ty in [
        "typedef double four __attribute__((vector_size(32)));",
        "typedef double __attribute__((__vector_size__(32))) four;",
        "#include <immintrin.h>\n#define four __m256d\n",
    ] {
        let text = format!("{ty} void f(four *a) {{ for (int i = 0; i < 9; i++) a[i] *= 2; }}");
        let error = read(&text).unwrap_err().to_string();
        assert!(error.contains("a vector type"), "{error}");
    }
}

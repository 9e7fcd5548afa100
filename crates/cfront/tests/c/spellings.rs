//! What people write is accepted, proved safe, and written out as C that compiles.

use kernroof_cfront::Source;

use crate::{accesses, cc, in_bounds, loops, sizes, source};

/// Each is `b[i] = a[i - 1]` for `i` from 1 to 39.
const SHIFTS: [&str; 27] = [
    "double a[N], b[N]; for (int i = 1; i < N; ++i) b[i] = a[i-1];",
    "double a[N], b[N]; for (long i = 1; i < N; i++) b[i] = a[i-1]; // copy",
    "double a[N], b[N];\n#pragma omp parallel for\nfor (int i = 1; i < N; i = i + 1) b[i] = a[i-1];",
    "double a[N], b[N]; for (size_t i = 1; i <= N - 1; i += 1) /* copy */ b[i] = a[i-1];",
    "double a[N], b[N]; int i; for (i = 1; i != N; i++) { b[i] = a[i-1]; } swap(a, b);",
    "double a[N], b[N]; for (i = 0; N > i + 1; i++) b[i+1] = a[i];",
    "double a[N], b[N]; for (int i = 1; i < 2 * N / 2; i++) b[i] = a[(i + N - 1) % N];",
    "double a[N], b[N]; int i = 1; while (i < N) { b[i] = a[i-1]; i++; }",
    "double a[N], b[N]; int i = 0; while (++i < N) b[i] = a[i-1];",
    "double a[N], b[N]; int i = 1; do { b[i] = a[i-1]; i++; } while (i < N);",
    "double a[N], b[N]; for (int i = 1, k = 0; i < N; i++, k++) b[i] = a[k];",
    "double a[N], b[N]; int i; for (i = 1; i < 20; i++) b[i] = a[i-1]; for (; i < N; i++) b[i] = a[i-1];",
    "double a[N], b[N]; for (int t = 1; t < N; t += 16) for (int i = t; i < min(t + 16, N); i++) b[i] = a[i-1];",
    "double a[N], b[N]; for (int t = 1; t < N; t += 16) for (int i = t; i < t + 16 && i < N; i++) b[i] = a[i-1];",
    "double a[N], b[N]; for (int t = 1; t < N; t += 16) { int e = t + 16; if (e > N) e = N; for (int i = t; i < e; i++) b[i] = a[i-1]; }",
    "#include <no/such/file.h>\n#define L 7\n#define AT(x, k) x[(k) - 1]\n#if L > 5 && !defined(X)\n#undef L\n#define L 40\n#else\n#error\n#endif\ndouble a[L], b[L]; for (int i = 1; i < L; i++) b[i] = AT(a, i);",
    "#ifndef N\n#define N 1000\n#endif\nstatic double a[N], b[N]; void f(void) { for (int i = 1; i < N; i++) b[i] = a[i-1]; }",
    "void f(int n, const double *restrict a, double *__restrict__ b) { for (int i = 1; i < n; i++) *(b + i) = *(a + i - 1); }",
    "void f(int n, double a[n], double b[restrict static n]) { if (n < 1) return; for (int i = 1; i < n; i++) b[i] = a[i-1]; }",
    "void f(uint32_t n, double *a, double *b) { b++; while (--n > 0) *b++ = *a++; }",
    "void f(int n, double *a, double *b) { double *q = b + 1; for (double *p = a; p < a + n - 1; p++) *q++ = *p; }",
    "typedef double real; real g(real *); static inline real at(const real *x, int k) { return x[k - 1]; }\n\
     void f(int n, real *a, real *b) { for (int i = 1; i < n; i++) b[i] = at(a, i); }",
    "enum { L = 40 }; const int K = L; void f(double *a, double *b) { for (int i = 1; i < K; i++) { const double *row = &a[i]; b[i] = row[-1]; } }",
    "void f(int n, double *a, double *b) { size_t back = -1; for (int i = 1; i < n; i++) b[i] = a[i == 0 ? n - 1 : i - 1]; }",
    "void init(int n, double *a) { for (int j = 0; j < n; j++) for (int i = 0; i < n; i++) a[i] = 0; }\n\
     void f(int n, double *a, double *b) { for (int i = 1; i < n; i++) b[i] = a[i-1]; }\n\
     int main(void) { FILE *file = fopen(\"x\", \"r\"); for (;;) puts(\"{\"); }",
    "int main(int argc, char **argv) { int n = atoi(argv[1]); double *a = malloc(8 * n), *b; b = (double *)calloc(n, 8);\n\
     if (argc > 2) puts(argv[2]); if (!a) return 1; for (int i = 0; i < n; i++) a[i] = i; clock_t t = clock();\n\
     for (int i = 1; i < n; i++) b[i] = a[i-1]; printf(\"%f\\n\", b[1]); return 0; }",
    "static const int back[2] = {0, -1}; void f(int n, double *a, double *b) { for (int i = 1; i < n; i++) b[i] = a[i + back[1]]; }",
];

pub const OTHERS: [&str; 23] = [
    "double a[N], b[N]; const double s = 0.5; for (int i = 0; i < N; i += 2) b[i] = -a[i] * s * 0.25f;",
    "double a[M*N], b[M*N]; for (int j = 1; j < M-1; j++) for (int i = 1; i < N-1; i++) b[j*N+i] = a[(j-1)*N+i] + a[j*N+i+1];",
    "double a[N][M], b[M][N]; for (int j = 0; j < M; j++) for (int i = 0; i < N; i++) b[j][i] = a[i][j];",
    "double a[2*N], b[N]; for (int i = 0; i < N/2; i++) b[i] = a[2*i];",
    "double a[N][N], x[N]; for (int j = 0; j < N; j++) for (int i = 0; i < j; i++) x[j] -= a[j][i] * x[j-i-1];",
    "double a[N]; for (int i = N-1; i >= 0; i--) a[i] = sqrt(a[i]);",
    "float a[N]; double b[N]; int k[N]; for (int i = 0; i < N; i++) { float t = (float)k[i]; b[i] = a[i] > 0 ? t : expf(t); }",
    "double a[N], b[N]; for (size_t i = N; i-- > 0;) if (i > 0 && a[i-1] > 0) b[i] = a[i-1]; else b[i] = 0;",
    "double a[M], b[N]; int at[N]; for (int i = 0; i < N; i++) b[i] = a[at[i]];",
    "double a[M][N], x[N], y[M]; for (int j = 0; j < M; j++) { double s = 0; for (int i = 0; i < N; i++) s += a[j][i] * x[i]; y[j] = s; }",
    "double _Complex a[M][N+2][3], b[M][N+2][3], s; for (int j = 0; j < M; j++) for (int i = 0; i < N; i++) b[j][i][0] = s * a[j][i+2][2];",
    "#include <complex.h>\nvoid f(int n, double complex *a, double *b) { for (int i = 0; i < n; i++) b[i] = cabs(a[i] * I); }",
    "void f(int n, double **a, double (*b)[N]) { for (int j = 0; j < n; j++) for (int i = 0; i < N; i++) b[j][i] = a[i][j]; }",
    "double f(int n, const double *x) { double sum = 0;\n#pragma omp parallel for simd reduction(+:sum) private(gone)\nfor (int i = 0; i < n; i++) sum += x[i]; return sum; }",
    "void f(int n, uint8_t *v, int *h) { for (int i = 0; i < n; i++) h[v[i] & 15]++; }",
    "void f(int n, double *a, double *b) { double e = 1; int t = 0; while (e > 1e-6 && t < 5) { e = 0;\n\
     for (int i = 1; i < n-1; i++) { b[i] = a[i-1] + a[i+1]; e = fmax(e, fabs(b[i] - a[i])); }\n\
     double *tmp = a; a = b; b = tmp; t++; if (t % 2) printf(\"%d\", t); if (e < 0) break; } }",
    "void f(int n, double *flat) { double (*a)[n] = (double (*)[n])flat; for (int j = 0; j < n; j++) for (int i = 0; i < n; i++) { if (i == j) continue; a[j][i] = abs(i - j); } }",
    "void f(int n, double *p) { for (int j = 0; j < n; j++) for (int i = 0; i <= j; i++) p[j * (j + 1) / 2 + i] = 1; }",
    "double a[N][3]; for (int i = 0; i < N; i++) { double t[3]; for (int q = 0; q < 3; q++) t[q] = a[i][q]; a[i][0] = t[1] + t[2]; }",
    "void sweep(int n, double *a, double *b) { for (int i = 0; i < n; i++) b[i] = a[i]; }\n\
     void f(int n, double *a, double *b) { int i, j;\n#pragma omp parallel for\nfor (j = 0; j < n; j++) for (i = 0; i < n; i++) sweep(n, a + n * j, b); }",
    "void f(int n, double *a, double *b) { const double w[3] = {0.25, 0.5, 0.25}; for (int i = 1; i < n - 1; i++) b[i] = w[0] * a[i-1] + w[2] * a[i+1]; }",
    "void f(int n, double s, double *a) { static const int d[2][2] = {{0, 1}, {1, 0},}; double w[] = {s, -s}, z[4] = {0}; for (int i = 0; i < n; i++) a[i + d[1][0]] *= w[1] + z[2]; }",
    "double f(int n, double _Complex *a) { double _Complex z = 0; for (int t = 0; t < 9; t++) { for (int i = 0; i < n; i++) z += a[i]; show(z, t); if (t == n) return 1; } return creal(z); }",
];

pub fn corpus() -> impl Iterator<Item = &'static str> {
    SHIFTS.into_iter().chain(OTHERS)
}

#[test]
fn every_spelling_of_one_loop_makes_the_same_accesses() {
    let expected = Vec::from_iter((1..40).flat_map(|i| [("a", i - 1, false), ("b", i, true)]));
    for text in SHIFTS {
        assert_eq!(accesses(loops(text).outline()), expected, "{text}");
    }
}

#[test]
fn ordinary_c_is_proved_safe_and_compiles_as_written() {
    let folder = tempfile::tempdir().unwrap();
    for text in corpus() {
        let loops = in_bounds(loops(text));
        let flags = [
            "-std=c99",
            "-fsyntax-only",
            "-fopenmp",
            "-Werror=implicit-function-declaration",
        ];
        cc(&loops.as_written().text, &flags, folder.path());
    }
}

#[test]
fn encodings_and_line_ends_change_nothing() {
    let clean = "#define S(x) \\\n  (2 * x)\ndouble a[N]; // é\nfor (int i = 0; i < N; i++)\n  a[i] = S(a[i]);\n";
    let windows = clean.replace('\n', "\r\n");
    let latin1 = Vec::from_iter(windows.chars().map(|letter| letter as u8));
    let utf16 = Vec::from_iter(
        format!("\u{feff}{windows}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes),
    );
    for bytes in [
        format!("\u{feff}{windows}").into_bytes(),
        clean.replace('\n', "\r").into_bytes(),
        latin1,
        utf16,
    ] {
        let found = Source::parse("loop.c", &bytes)
            .unwrap()
            .with(&sizes())
            .unwrap();
        assert_eq!(
            (found.outline(), found.as_written()),
            (loops(clean).outline(), loops(clean).as_written())
        );
    }
}

#[test]
fn the_choice_of_function_is_told_and_can_be_changed() {
    assert!(loops(SHIFTS[24]).notes()[0].contains("f(); --function chooses another: init, main"));
    let chosen = |function| source("loop.c", SHIFTS[24], Some(function))?.with(&sizes());
    assert_eq!(chosen("init").unwrap().outline().name, "init");
    let error = chosen("g").unwrap_err().to_string();
    assert!(error.contains("one of init, f, main"), "{error}");
}

#[test]
fn one_text_serves_all_sizes() {
    let source = Source::parse("loop.c", OTHERS[12].as_bytes()).unwrap();
    assert_eq!(source.sizes(), ["N", "n"]);
    let other = source
        .with(&[("N".into(), 7), ("n".into(), 9)].into())
        .unwrap();
    assert_eq!(other.as_written().text, loops(OTHERS[12]).as_written().text);
    assert_eq!(other.outline().arrays[0].shape, [7, 9]);
}

#[test]
fn an_index_array_gets_the_values_that_stay_in_bounds() {
    let unit = loops(
        "double a[M], b[N]; int k[N]; for (int i = 0; i < N; i++) b[i] = a[2*k[i]-3] + a[k[i]];",
    )
    .as_written();
    assert_eq!(unit.arrays[2].index_range, Some(2..=16));
    let falling = loops("double a[M]; int k[N]; for (int i = 0; i < N; i++) a[40 - k[i]] = 0;");
    assert_eq!(falling.as_written().arrays[1].index_range, Some(11..=40));
}

#[test]
fn threads_get_their_own_counters() {
    assert!(
        loops(OTHERS[19])
            .as_written()
            .text
            .contains("#pragma omp parallel for private(i)\n")
    );
    assert!(
        loops(OTHERS[13])
            .as_written()
            .text
            .contains("for simd reduction(+:sum)\n")
    );
}

//! The nest that a rewrite shows is compiled in place of the old one, and has to leave the same bits.

use fastrand::Rng;
use kernroof_cfront::{Loops, Rewritten};

use crate::{effort, loops, output};

const DATA: &str =
    "#define SIDE 9\n#define HALF(x) (0.5 * (x))\n#define OF(j, i) c[(j) * SIDE + (i)]
double a[SIDE][SIDE], b[SIDE][SIDE], c[SIDE * SIDE], v[SIDE]; int at[SIDE];\n";
/// That of a nest in [`function`].
const LINE: usize = 6;

fn function(name: &str, nest: &str) -> String {
    format!("void {name}(void) {{ double s = 2, t = 3; int i, j, k, m = 0;\n{nest}\n}}\n")
}

fn of(nest: &str) -> Loops {
    loops(&format!("{DATA}{}", function("f", nest)))
}

fn innermost(nest: &str, counter: &str) -> Option<Rewritten> {
    of(nest).interchanged(LINE, counter, &[counter.into()])
}

/// Each pair is a nest and what takes its place.
fn assert_same_bits(pairs: &[[String; 2]]) {
    let mut text = format!(
        "#include <string.h>\n#include <stdio.h>\n{DATA}
        static void run(void (*nest)(void), double *out) {{
            for (int n = 0; n < 81; n++) a[n / 9][n % 9] = 1 + n * 37 % 61 / 7.0,
                b[n / 9][n % 9] = 1 + n * 11 % 53 / 3.0, c[n] = n / 11.0, v[n % 9] = n / 13.0, at[n % 9] = n % 4;
            nest();
            memcpy(out, a, 648), memcpy(out + 81, b, 648), memcpy(out + 162, c, 648), memcpy(out + 243, v, 72);
        }}\n"
    );
    let mut calls = String::new();
    for (number, [old, new]) in pairs.iter().enumerate() {
        text += &function(&format!("old{number}"), old);
        text += &function(&format!("new{number}"), new);
        calls += &format!(
            "run(old{number}, x), run(new{number}, y); if (memcmp(x, y, sizeof x)) printf(\"{number} \");"
        );
    }
    text += &format!("int main(void) {{ double x[252], y[252]; {calls} }}");
    let printed = output(&text, &["-ffp-contract=off"]);
    let wrong = Vec::from_iter(
        printed
            .split_whitespace()
            .map(|at| &pairs[at.parse::<usize>().unwrap()]),
    );
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_product_is_distributed_and_shown_with_the_users_macros() {
    let nest = "for (j = 0; j < SIDE; j++) {
        double sum = 0;
        for (k = 0; k < SIDE; k++) sum += HALF(a[k][j]) * v[k];
        OF(2, j) = sum;
    }";
    let mut rewritten = innermost(nest, "j").unwrap();
    assert!(rewritten.code.unwrap().starts_with("double sum_j[SIDE];\n"));
    rewritten = innermost(&nest.replace("OF(2, j)", "b[2][j]"), "j").unwrap();
    let expected = "for (j = 0; j < SIDE; j++)
    b[2][j] = 0;
for (k = 0; k < SIDE; k++)
    for (j = 0; j < SIDE; j++)
        b[2][j] += HALF(a[k][j]) * v[k];";
    assert_eq!(
        (&*rewritten.code.unwrap(), rewritten.lines),
        (expected, LINE..=LINE + 4)
    );
}

#[test]
fn nests_with_scalars_rows_and_threads_are_interchanged() {
    let nests = [
        "for (j = 0; j < 9; j++) { s = 0; t = 1; for (k = 0; k < 9; k++) { a[k][j] = s + t; t = s; s = b[k][j]; } }",
        "for (j = 0; j < 9; j++) { int n = j + 9; double *p = c + j; v[j] = c[n];
         for (k = 2; k < 9; k++) { t = p[k * 9] * 2; a[k][j] = t * t; } }",
        "for (j = 0; j <= 7; ++j) { int r; for (r = 8; r > 0; r--) a[r - 1][j] += a[r][j]; }",
        "for (j = 1; j < 9; j++) for (k = 1; k < 9; k++) OF(k, j) = OF(k - 1, j) + OF(k, j - 1);",
        "for (j = 0; j < 9; j++) for (k = 0; k < 9; k++) a[k][j] = b[at[k]][j];",
    ];
    let rewritten = |nest: &str| [nest.into(), innermost(nest, "j").expect(nest).code.unwrap()];
    assert_same_bits(&nests.map(rewritten));
    let shared = |body| {
        let nest = format!(
            "#pragma omp parallel for private(k)\nfor (j = 0; j < 9; j++) for (k = 1; k < 9; k++) {body}"
        );
        of(&nest).interchanged(LINE + 1, "j", &["j".into()])
    };
    let code = shared("a[k][j] = b[k - 1][j];").unwrap().code.unwrap();
    assert!(
        code.starts_with("#pragma omp parallel for private(k) private(j)\nfor (k"),
        "{code}"
    );
    assert!(shared("a[k][j] = a[k - 1][j];").is_none());
}

#[test]
fn an_order_that_could_change_a_result_is_refused() {
    let bodies = [
        "for (k = 1; k < 8; k++) a[k][j] = a[k + 1][j - 1];",
        "for (k = 1; k < 8; k++) OF(k, j) = OF(k - 1, j + 1);",
        "for (k = 0; k < 8; k++) c[j + k] = c[j + k] * 2 + a[k][j];",
        "for (k = 0; k < 8; k++) c[at[k] + j] += a[k][j];",
        "for (k = 0; k < 8; k++) { s += a[k][j]; b[k][j] = s; }",
        "{ v[j] = v[j - 1]; for (k = 0; k < 8; k++) v[j] += a[k][j]; }",
        "{ if (v[j] > 2) continue; for (k = 0; k < 8; k++) a[k][j] = 1; }",
        "for (k = 1; k < 8; k++) { a[k][j] *= 2; if (m) a[k][j] += a[k - 1][j + 1]; }",
        "for (k = 1; k < 8; k++) a[k][j] += m ? a[k - 1][j + 1] : 1;",
        "{ show(a); for (k = 0; k < 8; k++) a[k][j] = 1; }",
        "{ s = 0; for (k = 0; k < 8; k++) s += a[k][j]; v[j] = s; } c[0] = s;",
        "{ s = 0; for (k = 0; k < 8; k++) s += a[k][j]; v[j] = s; } show(s);",
        "{ s = 0; for (k = 0; k < 8; k++) s += a[k][j]; v[m++] = s; }",
    ];
    for body in bodies {
        let found = innermost(&format!("for (j = 1; j < 8; j++) {body}"), "j");
        assert!(found.is_none(), "{body}\n{:?}", found.unwrap().code);
    }
}

#[test]
fn no_text_is_shown_that_would_lose_some_of_the_users() {
    let rewritten = |before: &str, inside: &str| {
        let nest = format!(
            "{before}for (j = 0; j < 9; j++) for (k = 0; k < 9; k++) {{\n{inside}\na[k][j] = 1; }}"
        );
        let (loops, line) = (of(&nest), LINE + before.lines().count());
        [
            loops.interchanged(line, "j", &["j".into()]),
            loops.blocked(line, "j", "k", 3),
        ]
        .map(Option::unwrap)
    };
    for (before, inside) in [
        ("", "#ifdef CHECK\nif (b[k][j] < 0) abort();\n#endif"),
        ("", "#if 1\nb[k][j] = 2;\n#else\nb[k][j] = 3;\n#endif"),
        ("", "#define LATER 1"),
        ("", "assert(b[k][j] > 0);"),
        ("#define LOG(text)\n", "LOG(\"pass\") b[k][j] = 2;"),
        ("#define TWO b[k][j] = 2; c[9 * k + j] = 3\n", "TWO;"),
        (
            "#ifdef _OPENMP\n#pragma omp parallel for private(k)\n#endif\n",
            "",
        ),
        ("#ifdef _OPENACC\n#pragma acc parallel loop\n#endif\n", ""),
        (
            "#define CHUNK 2\n#pragma omp parallel for private(k) schedule(static, CHUNK)\n",
            "",
        ),
        ("#pragma GCC ivdep\n", ""),
    ] {
        let codes = rewritten(before, inside).map(|new| new.code);
        assert_eq!(codes, [None, None], "{before}{inside}");
    }
    let [shown, _] = rewritten(
        "#pragma scop\n#pragma omp parallel for \\\nprivate(k)\n\n",
        "",
    );
    assert!(
        shown.code.is_some() && shown.lines == (LINE + 1..=LINE + 6),
        "{shown:?}"
    );
}

#[test]
fn a_sum_whose_order_changes_is_named() {
    let nest = "for (j = 0; j < 9; j++) for (k = 0; k < 9; k++) s += a[k][j];";
    let sums = innermost(nest, "j").unwrap().reordered_sums;
    assert_eq!(Vec::from_iter(sums), ["s"]);
}

fn statement(random: &mut Rng, counters: &[&str]) -> String {
    let mut place = || {
        let mut subscript = || {
            let offset = ["", "", "", "", " + 1", " - 1"][random.usize(..6)];
            format!("{}{offset}", counters[random.usize(..counters.len())])
        };
        let (j, i) = (subscript(), subscript());
        let places = [
            format!("a[{j}][{i}]"),
            format!("b[{j}][{i}]"),
            format!("OF({j}, {i})"),
            format!("v[{i}]"),
        ];
        let all = Vec::from_iter(places.into_iter().chain(["s", "t"].map(String::from)));
        all[random.usize(..all.len())].clone()
    };
    let [target, a, b] = [place(), place(), place()];
    format!(
        "{target} {} 0.3 * {a} - {b};",
        ["=", "=", "+="][random.usize(..3)]
    )
}

fn nest(random: &mut Rng, around: &[&str]) -> String {
    let counter = ["i", "j", "k"][around.len()];
    let counters = [around, &[counter]].concat();
    let header = match (random.u8(..6), around.last()) {
        (0, _) => format!("for ({counter} = 7; {counter} > 0; {counter}--)"),
        (1, Some(outer)) => format!("for ({counter} = 1; {counter} <= {outer}; {counter}++)"),
        _ => format!("for ({counter} = 1; {counter} < SIDE - 1; {counter}++)"),
    };
    let mut body = vec![if around.len() < random.usize(1..3) {
        nest(random, &counters)
    } else {
        statement(random, &counters)
    }];
    for end in [0, 1] {
        if random.u8(..4) == 0 {
            body.insert(end * body.len(), statement(random, &counters));
        }
    }
    format!("{header} {{ {} }}", body.join(" "))
}

#[test]
fn random_nests_that_are_rewritten_keep_their_results() {
    let (mut pairs, count) = (Vec::new(), 150 * effort() as usize);
    for seed in 0..count {
        let nest = nest(&mut Rng::with_seed(seed as u64), &[]);
        let loops = of(&nest);
        let all = [
            loops.interchanged(LINE, "i", &["i".into()]),
            loops.blocked(LINE, "i", "j", 3),
        ];
        let exact = all
            .into_iter()
            .flatten()
            .filter(|new| new.reordered_sums.is_empty());
        pairs.extend(exact.map(|new| [nest.clone(), new.code.unwrap()]));
    }
    assert!(
        (count / 5..count * 3 / 2).contains(&pairs.len()),
        "{}",
        pairs.len()
    );
    assert_same_bits(&pairs);
}

#[test]
fn restrict_is_added_to_the_parameters_that_lack_it() {
    let text = "void f(int n, double *x, double y[n][n], double *restrict z, double *unused) {
        for (int i = 0; i < n; i++) x[i] = y[i][i] + z[i]; }";
    let (restricted, names) = loops(text).restricted().unwrap();
    assert_eq!(names, ["x", "y"]);
    assert_eq!(
        restricted.as_written().text.matches("__restrict__").count(),
        3
    );
    assert!(restricted.restricted().is_none());
    assert!(
        loops(&text.replace("x[i] =", "n +=").replace("i < n", "i < 9"))
            .restricted()
            .is_none()
    );
}

#[test]
fn the_nests_of_a_time_loop_are_told_apart() {
    let lines = |text: &str| Vec::from_iter(of(text).nests().iter().map(|nest| nest.line - LINE));
    let sweeps =
        "{\nfor (i = 0; i < 9; i++) a[0][i] = v[i];\nfor (i = 0; i < 9; i++) v[i] = a[1][i]; }";
    assert_eq!(lines(&format!("for (k = 0; k < 9; k++) {sweeps}")), [1, 2]);
    assert_eq!(
        lines(&format!(
            "for (k = 0; k < 9; k++) {}",
            sweeps.replace("a[0]", "a[k]")
        )),
        [0]
    );
}

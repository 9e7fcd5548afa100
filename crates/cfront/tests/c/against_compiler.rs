//! The C compiler runs the same source with every access traced. The trace checks the outline and
//! the proof of the bounds, and the final values check the kernel.

use std::collections::{BTreeSet, HashMap};

use kernroof_cfront::{Compiled, Error, Loops};
use kernroof_ir::{Constant, Type};

use crate::random::Generator;
use crate::{accesses, effort, output, read};

const SIDE: usize = 24;
const DATA: &str = "double a[24][24], b[24][24]; float f[24]; int k[24]; double s; float t;
    static void move(int *count) { *count += 2; }\n";
const PLAIN: &str =
    "#define A(j, i) a[j][i]\n#define B(j, i) b[j][i]\n#define F(i) f[i]\n#define K(i) k[i]
#define SET_A A\n#define SET_B B\n#define SET_F F\n#define SET_K K\n";
const TRACED: &str = r#"#include <math.h>
#include <stdio.h>
#define MIN(x, y) ((x) < (y) ? (x) : (y))
static long at(char name, long j, long i, int store) {
    if (j < 0 || j >= 24 || i < 0 || i >= 24) return printf("outside\n") * 0;
    printf("%s %c %ld\n", store ? "store" : "load", name, j * 24 + i);
    return j * 24 + i;
}
#define A(j, i) ((double *)a)[at('a', j, i, 0)]
#define B(j, i) ((double *)b)[at('b', j, i, 0)]
#define F(i) f[at('f', 0, i, 0)]
#define K(i) k[at('k', 0, i, 0)]
#define SET_A(j, i) ((double *)a)[at('a', j, i, 1)]
#define SET_B(j, i) ((double *)b)[at('b', j, i, 1)]
#define SET_F(i) f[at('f', 0, i, 1)]
#define SET_K(i) k[at('k', 0, i, 1)]
#define EACH(DO) DO('a', ((double *)a), 576) DO('b', ((double *)b), 576) DO('f', f, 24) DO('k', k, 24) \
    DO('s', (&s), 1) DO('t', (&t), 1)
#define FILL(name, x, count) for (int i = 0; i < count; i++) x[i] = 1 + (i * 37 + name) % 61 / 32.0;
#define SHOW(name, x, count) printf("final %c", name); \
    for (int i = 0; i < count; i++) printf(" %.17g", (double)x[i]); puts("");
static void run(void (*function)(void)) { EACH(FILL) function(); EACH(SHOW) puts("end"); }
"#;

fn first_value(name: &str, ty: Type, at: usize) -> Constant {
    Constant::from_float(
        ty,
        1.0 + ((at * 37 + usize::from(name.as_bytes()[0])) % 61) as f64 / 32.0,
    )
}

/// Integers that are only read at fixed places become scalars.
fn element_of_k(scalar: &str) -> Option<usize> {
    scalar.strip_prefix("k[")?.strip_suffix(']')?.parse().ok()
}

#[derive(Default)]
pub struct Trace {
    pub is_outside: bool,
    touched: BTreeSet<(String, i64)>,
    pub stores: Vec<(String, i64)>,
    finals: HashMap<String, Vec<f64>>,
}

pub fn traces(bodies: &[String]) -> Vec<Trace> {
    let functions = String::from_iter(
        bodies
            .iter()
            .enumerate()
            .map(|(at, body)| format!("void f{at}(void) {{ {body} }}\n")),
    );
    let calls = String::from_iter((0..bodies.len()).map(|at| format!("run(f{at});")));
    let program = format!("{DATA}{TRACED}{functions}int main(void) {{ {calls} }}");
    let (mut all, mut trace) = (Vec::new(), Trace::default());
    for line in output(&program, &["-ffp-contract=off", "-lm"]).lines() {
        match Vec::from_iter(line.split(' '))[..] {
            ["end"] => all.push(std::mem::take(&mut trace)),
            ["outside"] => trace.is_outside = true,
            ["final", name, ref values @ ..] => {
                trace.finals.insert(
                    name.into(),
                    values.iter().map(|value| value.parse().unwrap()).collect(),
                );
            }
            [kind, name, at] => {
                let element = (name.to_owned(), at.parse().unwrap());
                trace
                    .stores
                    .extend((kind == "store").then(|| element.clone()));
                trace.touched.insert(element);
            }
            _ => panic!("{line}"),
        }
    }
    assert_eq!(all.len(), bodies.len());
    all
}

pub fn check_kernel(loops: &Loops, compiled: &Compiled, trace: &Trace, body: &str) {
    let (kernel, unit) = (&compiled.kernel, loops.as_written());
    let mut memory = vec![0; 32 * SIDE * SIDE + 64 * kernel.arrays.len()];
    let elements = |array: usize| {
        let (layout, size) = (
            &compiled.layouts[array],
            kernel.arrays[array].element.size(),
        );
        layout
            .addresses(size)
            .step_by(size)
            .map(|address| address as usize)
            .enumerate()
    };
    for (number, array) in kernel.arrays.iter().enumerate() {
        let fixed = number
            .checked_sub(unit.arrays.len())
            .and_then(|cell| compiled.cells[cell]);
        for (at, address) in elements(number) {
            fixed
                .unwrap_or(first_value(&array.name, array.element, at))
                .write(&mut memory[address..]);
        }
    }
    let scalars = Vec::from_iter(
        kernel
            .scalars
            .iter()
            .map(|own| first_value(&own.name, own.ty, element_of_k(&own.name).unwrap_or(0))),
    );
    compiled
        .program()
        .interpret(&mut memory, &compiled.layouts, &scalars, compiled.calls)
        .unwrap();
    for (number, array) in kernel.arrays.iter().enumerate() {
        let is_result = number < unit.arrays.len()
            || unit
                .scalars
                .iter()
                .any(|scalar| scalar.is_result && scalar.name == array.name);
        let Some(finals) = trace.finals.get(&array.name).filter(|_| is_result) else {
            continue;
        };
        for (at, address) in elements(number) {
            let (found, expected) = (
                Constant::read(array.element, &memory[address..]).to_float(),
                finals[at],
            );
            assert!(
                found == expected || (found.is_nan() && expected.is_nan()),
                "{}[{at}]: {found} != {expected} in {body}",
                array.name
            );
        }
    }
}

pub fn try_of(body: &str) -> Result<Loops, Error> {
    read(&format!("{DATA}{PLAIN}void function(void) {{ {body} }}"))
}

pub fn of(body: &str) -> Loops {
    try_of(body).unwrap_or_else(|error| panic!("{error}\nin {body}"))
}

#[test]
fn random_nests_are_outlined_proved_and_compiled_as_the_compiler_runs_them() {
    let (mut compiled, mut refused, mut refused_in_vain) = (0, 0, 0);
    for batch in 0..effort() {
        let mut generators =
            Vec::from_iter((0..200).map(|seed| Generator::new(200 * batch + seed)));
        let bodies = Vec::from_iter(generators.iter_mut().map(Generator::body));
        for ((body, trace), generator) in bodies.iter().zip(traces(&bodies)).zip(generators) {
            let loops = of(body);
            if loops.check_bounds().is_err() {
                refused += 1;
                refused_in_vain += usize::from(!trace.is_outside && !generator.branches);
                continue;
            }
            assert!(!trace.is_outside, "{body}");
            let all = accesses(loops.outline());
            let mut touched =
                BTreeSet::from_iter(all.iter().map(|&(name, at, _)| (name.to_owned(), at)));
            let scalars = loops.as_written().scalars;
            let elements = scalars
                .iter()
                .filter_map(|scalar| element_of_k(&scalar.name));
            touched.extend(elements.map(|at| ("k".to_owned(), at as i64)));
            assert!(touched.is_superset(&trace.touched), "{body}");
            if !generator.branches {
                // A block lists an element that it stores twice only once.
                let mut stores = Vec::from_iter(
                    all.iter()
                        .filter(|&&(_, _, is_store)| is_store)
                        .map(|&(name, at, _)| (name.to_owned(), at)),
                );
                let mut traced = trace.stores.clone();
                stores.dedup();
                traced.dedup();
                assert_eq!((&touched, stores), (&trace.touched, traced), "{body}");
            }
            if let Ok(kernel) = loops.kernel() {
                check_kernel(&loops, &kernel, &trace, body);
                compiled += 1;
            }
        }
    }
    assert!(
        compiled >= 30 * effort() && refused >= 20,
        "{compiled} compiled, {refused} refused"
    );
    assert!(
        refused_in_vain * 10 <= refused,
        "{refused_in_vain} of {refused} were safe"
    );
}

#[test]
fn kernels_have_the_meaning_of_c() {
    let bodies = [
        "for (int i = 22; i >= 0; i--) f[i] = f[i+1] * 0.5f + k[i] / 2;",
        "s = 0; for (int j = 0; j < 24; j++) for (int i = 0; i < 24; i++) s += a[j][i]; for (int i = 0; i < 24; i++) f[i] /= s;",
        "for (int j = 0; j < 24; j++) { s = 0; for (int i = 0; i < 24; i++) s += a[j][i]; f[j] = s; }",
        "for (int i = 0; i < 24; i++) { if (f[i] > 2) continue; t = f[i]; if (t > s) s = t; else k[i] = -t * 9; }",
        "for (int u = 0; u < 24; u += 5) for (int v = 1; v < 23; v += 7) for (int j = u; j < MIN(u + 5, 24); j++) \
         for (int i = v; i < MIN(23, v + 7); i++) b[j][i] = a[i][j] + j;",
        "double *p = a[0], *q = b[1]; for (int i = 0; i < 24; i++) *q++ = *p++ + i;",
        "double (*p)[24] = a, (*q)[24] = b; for (int n = 0; n < 5; n++) { for (int j = 1; j < 23; j++) \
         for (int i = 0; i < 24; i++) q[j][i] = p[j-1][i] - p[j+1][i]; double (*r)[24] = p; p = q; q = r; }",
        "const double w[3] = {0.25, 0.5}; int d[] = {-1, 0, 1}; double h = s * s; for (int i = 1; i < 23; i++) \
         { double x = 0; for (int q = 0; q < 3; q++) x += w[q] * a[2][i + d[q]]; b[0][i] = x / h; }",
        "for (unsigned i = 0; i < 24; i++) k[i] = (unsigned char)(k[i] * 200) + (~i * 2654435761u >> 7) % 9 + (k[i] > 1) + (-k[i] < i);",
        "f[0] = 2; for (int n = 0; n < 3; n++) for (int i = 1; i < 24; i++) f[i] += f[i-1] * pow(t, 1.5);",
        "for (int j = 0; j < 24; j++) { t = f[j] * 2; for (int i = 0; i < 24; i++) a[j][i] *= t; }",
    ]
    .map(String::from);
    for (body, trace) in bodies.iter().zip(traces(&bodies)) {
        let loops = of(body);
        let compiled = loops.kernel().unwrap_or_else(|error| panic!("{error}"));
        check_kernel(&loops, &compiled, &trace, body);
    }
}

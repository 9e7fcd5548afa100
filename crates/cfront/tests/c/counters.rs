//! Branches and jumps that counters decide count as often as the compiled program takes them.

use fastrand::Rng;
use kernroof_ir::outline::{Guard, Node};

use crate::against_compiler::{check_kernel, of, traces, try_of};
use crate::idioms::sum_as_written;
use crate::{accesses, effort, in_bounds, loops, proved, read};

/// By the shares, as the models count.
fn flops(nodes: &[Node], counters: &mut Vec<i64>, share: f64) -> f64 {
    let of_node = |node: &Node| match node {
        Node::Block(block) => share * block.mean(|counts| counts.float64_flops),
        Node::Loop(repeat) => {
            let [first, last] = [&repeat.first, &repeat.last].map(|end| end.value(counters));
            let passes = ((last - first) * repeat.step.signum()).div_euclid(repeat.step.abs()) + 1;
            let share = Guard::share_of(repeat.guard.as_ref());
            let of_pass = |pass| {
                counters.push(first + pass * repeat.step);
                let inside = flops(&repeat.body, counters, share);
                counters.pop();
                inside
            };
            (0..passes).map(of_pass).sum()
        }
    };
    nodes.iter().map(of_node).sum()
}

fn counted(text: &str) -> f64 {
    flops(&in_bounds(loops(text)).outline().body, &mut Vec::new(), 1.0)
}

/// Draws nests in which each assignment has one FLOP and one store.
struct Generator {
    random: Rng,
    depth: usize,
    statements: usize,
}

impl Generator {
    fn counter(&mut self) -> String {
        format!("i{}", self.random.usize(..self.depth))
    }

    fn test(&mut self) -> String {
        let (a, b, c) = (self.counter(), self.counter(), self.random.i32(0..9));
        match self.random.u8(..9) {
            0 | 1 => format!("{a} == {c}"),
            2 => format!("{a} > {c}"),
            3 => format!("2 * {a} >= {b} + {c}"),
            4 => format!("{a} + {b} == {c}"),
            5 => format!("({a} + {b}) % 3 == 1"),
            6 => format!("!({a} != {c})"),
            7 => format!("({} && {})", self.test(), self.test()),
            _ => format!("({a} < 1 || {})", self.test()),
        }
    }

    fn statement(&mut self, size: u32) -> String {
        self.statements += 1;
        let jump =
            ["break;", "break;", "continue;", "return;", "goto done;"][self.random.usize(..5)];
        match self.random.u8(..if size > 0 { 9 } else { 3 }) {
            0 | 1 => format!(
                "SET_A({}, {}) = B(0, 0) * 2;",
                self.statements % 24,
                self.counter()
            ),
            2 => format!("if ({}) {jump}", self.test()),
            3 => format!(
                "if ({}) {{ {} {jump} }}",
                self.test(),
                self.statement(size - 1)
            ),
            4 => format!(
                "if ({}) {{ {} }} else {{ {} }}",
                self.test(),
                self.block(size - 1),
                self.block(size - 1)
            ),
            5 => format!(
                "switch ({}) {{ case 1: case 4: {} case 2: {} break; default: {} }}",
                self.counter(),
                self.block(size - 1),
                self.block(0),
                self.block(0)
            ),
            _ if self.depth < 3 => self.nest(size - 1),
            _ => self.statement(0),
        }
    }

    fn block(&mut self, size: u32) -> String {
        String::from_iter((0..self.random.u8(1..3)).map(|_| self.statement(size)))
    }

    fn nest(&mut self, size: u32) -> String {
        let (i, low, high) = (
            format!("i{}", self.depth),
            self.random.i32(0..3),
            self.random.i32(3..12),
        );
        let header = match self.random.u8(..4) {
            0 => format!("for (int {i} = {high}; {i} >= {low}; {i}--)"),
            1 => format!("for (int {i} = {low}; {i} < {high}; {i} += 2)"),
            _ => format!("for (int {i} = {low}; {i} < {high}; {i}++)"),
        };
        self.depth += 1;
        let body = self.block(size) + &self.statement(0);
        self.depth -= 1;
        format!("{header} {{ {body} }}")
    }
}

#[test]
fn random_branches_and_jumps_are_counted_as_the_compiler_runs_them() {
    let draw = |seed| {
        let mut generator = Generator {
            random: Rng::with_seed(seed),
            depth: 0,
            statements: 0,
        };
        format!(
            "{} SET_A(0, 0) = s * 2; done: SET_A(0, 23) = s * 3;",
            generator.nest(2)
        )
    };
    let bodies = Vec::from_iter((0..60 * effort()).map(draw));
    let mut followed = 0;
    for (body, trace) in bodies.iter().zip(traces(&bodies)) {
        let loops = match try_of(body) {
            Ok(loops) => loops,
            Err(error) => {
                assert!(error.to_string().contains("a jump leaves it"), "{error}");
                continue;
            }
        };
        followed += 1;
        let all = accesses(loops.outline());
        let stores = all.iter().filter(|(.., is_store)| *is_store);
        let stores = Vec::from_iter(stores.map(|&(name, at, _)| (name.to_owned(), at)));
        assert_eq!(stores, trace.stores, "{body}");
        let found = flops(&loops.outline().body, &mut Vec::new(), 1.0);
        assert!(
            (found - stores.len() as f64).abs() < 1e-6,
            "{found} for {} in {body}",
            stores.len()
        );
        if let Ok(compiled) = loops.kernel() {
            check_kernel(&loops, &compiled, &trace, body);
        }
    }
    assert!(followed * 3 > bodies.len() * 2, "{followed} were followed");
}

#[test]
fn a_time_loop_that_breaks_is_compiled_for_the_steps_that_it_makes() {
    let body = "for (int n = 0; n < 1000; n++) { for (int i = 0; i < 24; i++) SET_F(i) += 1; if (n == 2) break; }";
    assert_eq!(of(body).kernel().unwrap().calls, 3);
}

#[test]
fn large_nests_are_counted_exactly() {
    let nest = |body| {
        format!(
            "double a[600][700], s; for (int j = 0; j < 600; j++) for (int i = 0; i < 700; i++) {{ {body} }}"
        )
    };
    let cells = |holds: fn(i32, i32) -> bool| {
        (0..600 * 700)
            .filter(|at| holds(at / 700, at % 700))
            .count() as f64
    };
    for (body, expected) in [
        (
            "if (j == 0 || i == 699) a[j][i] *= s;",
            cells(|j, i| j == 0 || i == 699),
        ),
        ("a[j][i] = i < j ? s * s : 0;", cells(|j, i| i < j)),
        ("_Bool rim = i == j; if (rim) a[j][i] *= s;", 600.0),
        ("if ((i + j) & 1) a[j][i] *= s;", 300.0 * 700.0),
        (
            "if (j % 7 == 3 && i % 100 > 10) a[j][i] *= s;",
            cells(|j, i| j % 7 == 3 && i % 100 > 10),
        ),
        ("if (i > 99 && a[j][i] * s > 0) a[j][i] = 0;", 600.0 * 600.0),
    ] {
        let found = counted(&nest(body));
        assert!(
            (found / expected - 1.0).abs() < 1e-9,
            "{body}: {found} for {expected}"
        );
    }
    let circle = counted(&nest("if (i * i + j * j < 250000) a[j][i] *= s;"));
    assert!(
        (circle / cells(|j, i| i * i + j * j < 250_000) - 1.0).abs() < 0.005,
        "{circle}"
    );
}

#[test]
fn every_way_to_stop_after_three_steps_makes_three() {
    for steps in [
        "for (int t = 0; t < 99; t++) { STEP if (t == 2) { puts(\"done\"); return; } }",
        "for (int t = 0; t < 99; t++) { STEP if (t >= 2) exit(0); } STEP",
        "for (int t = 0; t < 99; t++) { if (t * t > 8) goto out; STEP } STEP out: ;",
        "for (int t = 0; t < 99; t++) { STEP if (a[0] < 0 || t == 2) break; }",
        "for (int t = 0; t < 99; t++) { STEP if (t < 2) continue; else break; }",
        "for (int t = 0; ; t++) { if (t == 3) break; STEP }",
        "int t = 0; while (1) { STEP if (++t == 3) break; }",
        "int t = 0; while (a[0] > 0) { if (t > 2) break; STEP t++; }",
        "int t = 9; do { STEP t -= 2; if (t < 4) break; } while (1);",
        "for (int t = 0; t < 99; t++) { if (t % 33) continue; STEP }",
        "STEP STEP STEP if (n > 10) return; STEP",
        "if (n > 10) goto late; STEP late: STEP STEP STEP",
        "steps(n, a);",
        "for (int width = n; width > 9; width /= 2) STEP",
        "int width = 1; do { STEP width *= 4; } while (width < n);",
        "switch (n) { case 1: STEP default: STEP case 2: STEP STEP break; case 3: STEP }",
    ] {
        let text = format!(
            "#define STEP for (int i = 0; i < n; i++) a[i] += 1;\n\
             void steps(int n, double *a) {{ for (int t = 0; t < 99; t++) {{ STEP if (t == 2) return; }} }}\n\
             void f(int n, double *a) {{ {steps} }}"
        );
        let loops = proved(&text, &[("n", 40)]);
        let found = flops(&loops.outline().body, &mut Vec::new(), 1.0);
        assert!((found - 120.0).abs() < 1e-9, "{steps}: {found}");
        assert_eq!(sum_as_written(&loops), 40.0 * 4.0, "{steps}");
    }
}

#[test]
fn a_jump_or_test_that_cannot_be_followed_is_refused() {
    for (text, reason) in [
        (
            "int t = 0; again: STEP if (++t < 5) goto again;",
            "write a loop",
        ),
        (
            "for (int t = 0; t < 9; t++) { STEP if (t < 2 && a[0] > 0) continue; else break; }",
            "an if of its own",
        ),
        (
            "for (int t = 0; t < 99 && t * t < 9; t++) STEP",
            "an if with a break",
        ),
        (
            "for (int t = 0; t < 9; t++) { STEP switch (t) { case 2: if (n) case 3: a[0] = 1; } }",
            "directly in its switch",
        ),
    ] {
        let text = format!(
            "#define STEP for (int i = 0; i < n; i++) a[i] += 1;\nvoid f(int n, double *a) {{ {text} }}"
        );
        let error = read(&text).expect_err(&text).to_string();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn bitwise_operators_join_tests_as_logical_ones_do() {
    let with = |test: &str| {
        counted(&format!(
            "void f(int n, double *a) {{ for (int i = 0; i < n; i++) \
             if ({test}) a[i] = a[i] * a[i] + a[i]; else a[i] *= 2; }}"
        ))
    };
    assert!((with("(i == 0) | (i == n - 1)") - 42.0).abs() < 1e-9);
    assert!((with("(i > 9) & (i < 15)") - 45.0).abs() < 1e-9);
}

#[test]
fn a_flag_that_counters_set_is_not_taken_for_data() {
    let with = |test: &str| {
        read(&format!(
            "void f(int n, double *a) {{ int done = 0; for (int t = 0; t < 99 && !done; t++) {{ \
             for (int i = 0; i < n; i++) a[i] *= 2; if ({test}) done = 1; }} }}"
        ))
    };
    assert!(with("t == 2").unwrap_err().to_string().contains("break"));
    assert!(
        with("a[0] > 9")
            .unwrap()
            .notes()
            .join("")
            .contains("depends on data")
    );
}

//! What a file relies on that `-ffast-math` takes away.

use kernroof_cfront::Reliance;

use crate::proved;

/// The `statements` stand in another function than the loops that are taken.
fn reliance(statements: &str) -> Reliance {
    let text = format!(
        "#include <math.h>\n#include <float.h>\n#include <errno.h>\n#define DIFFER(a, b) ((a) != (b))
        void f(double *a) {{ for (int i = 0; i < 9; i++) a[i] /= 3; }}
        double g(int n, double *a, double x, double s, double c) {{ {statements} }}"
    );
    proved(&text, &[]).reliance()
}

#[test]
fn tests_for_special_values_are_found() {
    for statements in [
        "return x == x;",
        "if (a[n - 1] != a[n - 1]) return 0;",
        "return DIFFER(x, x);",
        "return isnan(x);",
        "assert(isfinite(x));",
        "s = -INFINITY;",
        "s = 1 / 0.;",
        "return fabs(x) <= DBL_MAX;",
        "if (!(x > 0)) return 0;",
    ] {
        assert!(reliance(statements).on_special_values, "{statements}");
    }
    assert!(reliance("errno = 0; x = sqrt(x); return errno;").on_errno);
}

#[test]
fn sums_that_recover_their_rounding_are_found() {
    for statements in [
        "for (int i = 0; i < n; i++) { double y = a[i] / x - c, t = s + y; c = (t - s) - y; s = t; }",
        "double t = s + a[n]; c += fabs(s) >= fabs(a[n]) ? (s - t) + a[n] : (a[n] - t) + s;",
        "double old = *a; *a += x; c = x - (*a - old);",
        "c = 134217729.0 * x; return c - (c - x);",
        "return 2 * ((x + 6755399441055744.0) - 6755399441055744.0);",
        "for (int i = 0; i < n; i++) a[i] = a[i] + 12582912 - 12582912;",
    ] {
        assert!(reliance(statements).on_rounding, "{statements}");
    }
}

#[test]
fn ordinary_arithmetic_relies_on_nothing() {
    for statements in [
        "for (int i = 1; i < n; i++) s += a[i + 1] - 2 * a[i] + a[i - 1];",
        "s = -now(); work(); s += now(); c = now(); c = now() - c;",
        "int end = n + 8; s = end - n; return a[0] == a[1] || 7 == 7 || !(n);",
        "for (int i = 0; i < n; i++) { if (a[i] > s) s = a[i]; } for (int i = 0; i < n; i++) a[i] -= s;",
        "if (n) { s += x; } else { s -= x; }",
        "s = DBL_MAX; c = x - -x; return s < x ? s : x;",
    ] {
        assert_eq!(reliance(statements), Reliance::default(), "{statements}");
    }
}

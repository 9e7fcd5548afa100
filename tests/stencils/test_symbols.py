"""Accesses, typed symbols and casts are good citizens of SymPy."""

import copy
import pickle

import numpy as np
import pytest
import sympy as sp

import kernroof.stencils as ps

f, v = ps.fields("f, v(3): float32[2D]")
n = ps.TypedSymbol("n", "int32")
x = sp.Symbol("x")


def test_an_access_is_substituted_differentiated_and_solved_for():
    expr = f[1, 0] ** 2 + 3 * v[0, 1](2)
    assert expr.free_symbols == {f["E"], v["N"](2)}
    assert expr.subs({f[1, 0]: 2, v[0, 1](2): x}) == 4 + 3 * x
    assert expr.diff(f[1, 0]) == 2 * f[1, 0]
    assert sp.solve(expr, v[0, 1](2)) == [-(f[1, 0] ** 2) / 3]
    assert sp.simplify((f() ** 2 - v(0) ** 2) / (f() + v(0))) == f() - v(0)
    assert sp.lambdify([f[1, 0], v[0, 1](2)], expr)(2, 1) == 7


def test_common_subexpressions_are_found_through_casts():
    shared = ps.tcast(f[1, 0] + f[-1, 0], "int32")
    replacements, reduced = sp.cse([shared**2, sp.sin(shared)])
    ((temporary, value),) = replacements
    assert (value, reduced) == (shared, [temporary**2, sp.sin(temporary)])


def test_a_cast_keeps_its_type_through_substitution():
    cast = ps.tcast(x, "int8").subs(x, f())
    assert cast == ps.tcast(f(), np.int8) != ps.tcast(f(), "int16")
    assert (cast.is_integer, cast.free_symbols) == (True, {f()})
    assert str(sp.simplify(cast + cast)) == "2*tcast(f[0,0], int8)"


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda original: pickle.loads(pickle.dumps(original))]
)
@pytest.mark.parametrize(
    "original",
    [
        f,
        n,
        v[1, 0](2),
        v[n, 0](n) * ps.x_ + f.shape[0],
        ps.tcast(f(), "int8") + ps.int_div(n, 2),
        ps.AssignmentCollection({f(): x}, {x: v(1)}),
    ],
    ids=lambda original: type(original).__name__,
)
def test_a_copy_equals_its_original(duplicate, original):
    assert duplicate(original) == original


@pytest.mark.parametrize(
    "other",
    [
        ps.fields("f: float64[2D]"),
        ps.fields("f: float32[4, 4]"),
        ps.fields("f: float32[2D]", layout="f"),
    ],
    ids=["dtype", "shape", "layout"],
)
def test_the_cache_keeps_fields_of_one_name_apart(other):
    for field in (f, other, f):
        (access,) = sp.sin(2 * field[1, 0] + 1).free_symbols
        assert access.field == field
    assert len((f[1, 0] + other[1, 0]).args) == 2


def test_the_cache_keeps_symbols_of_one_name_apart():
    for dtype in ("float32", "float64", "float32"):
        (symbol,) = (2 * ps.TypedSymbol("w", dtype)).free_symbols
        assert symbol.dtype.numpy_dtype == dtype
    assert f[n, 0] != f[ps.TypedSymbol("n", "int64"), 0]


def test_latex_shows_offsets_below_and_components_above():
    assert sp.latex(v[1, -1](2)) == "{v}_{(1,-1)}^{2}"
    assert sp.latex(ps.fields("rho")[0, 1]) == r"{\rho}_{(0,1)}"
    assert sp.latex(ps.Assignment(x, v(1) ** 2)) == r"x \leftarrow \left({v}_{(0,0)}^{1}\right)^{2}"
    named = ps.fields("q")
    named.latex_name = r"\hat q"
    assert sp.latex(named()) == r"{\hat q}_{(0,0)}"

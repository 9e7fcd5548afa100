"""Declaring fields and spelling their accesses."""

import numpy as np
import pytest
import sympy as sp

import kernroof.stencils as ps

f, v, t = ps.fields("f, v(3), t(2, 2): float32[2D]")
cube = ps.fields("cube: [3D]")


@pytest.mark.parametrize(
    ("description", "expected"),
    [
        ("a", "a: float64[2D]"),
        ("a(2)", "a(2): float64[2D]"),
        ("a(2) b: int[1D]", "[a(2): int64[1D], b: int64[1D]]"),
        ("a: [3D]", "a: dyn[3D]"),
        ("a: dyn[1d]", "a: dyn[1D]"),
        ("a: double[2D]", "a: float64[2D]"),
        ("a: float[2D]", "a: float32[2D]"),
        ("a: int[2D]", "a: int64[2D]"),
        ("a: UINT8[2D]", "a: uint8[2D]"),
        (" a ( 2 , 3 ) : float32 [ 4 , 5 ] ", "a(2,3): float32[4,5]"),
        ("a, ρ(9), class: bool[1D]", "[a: bool[1D], ρ(9): bool[1D], class: bool[1D]]"),
    ],
)
def test_a_description_declares_fields(description, expected):
    assert repr(ps.fields(description)) == expected


@pytest.mark.parametrize(
    "description", ["", "a,", "a b", "a: float32", "a: [D]", "a(): [2D]", "a(x)", "a: [2D] b"]
)
def test_a_malformed_description_is_shown_with_an_example(description):
    with pytest.raises(ValueError, match=r"cannot read the fields .* Write them like"):
        ps.fields(description)


def test_an_array_fixes_dtype_shape_and_strides():
    array = np.zeros((6, 5, 4), np.int16).T[::2]
    a, b = ps.fields("a(6), b: float32[2D]", a=array)
    assert (repr(a), a.strides, a.layout) == ("a(6): int16[2,5]", (2, 4, 20), (1, 0))
    assert repr(b) == "b: float32[2D]"
    assert ps.fields(a=array, index_dimensions=1) == a
    assert ps.Field.create_from_numpy_array("a", array, index_dimensions=1) == a


def test_an_array_must_have_the_declared_components():
    with pytest.raises(ValueError, match=r"'a' has components of shape \(3,\).*ends in \(2,\)"):
        ps.fields("a(3)", a=np.zeros((4, 4, 2)))


@pytest.mark.parametrize(
    ("layout", "strides", "order"),
    [
        ("c", (8, 2, 1), (0, 1)),
        ("numpy", (8, 2, 1), (0, 1)),
        ("f", (1, 3, 12), (1, 0)),
        ("reverse_numpy", (1, 3, 12), (1, 0)),
        ("fzyx", (1, 3, 12), (1, 0)),
        ("SoA", (1, 3, 12), (1, 0)),
        ("zyxf", (2, 6, 1), (1, 0)),
        ("AoS", (2, 6, 1), (1, 0)),
        ((2, 0, 1), (4, 1, 12), (0, 1)),
    ],
)
def test_a_layout_orders_strides_and_leaves_the_shape(layout, strides, order):
    fixed = ps.fields("a(2): [3, 4]", layout=layout)
    assert (fixed.shape, fixed.strides, fixed.layout) == ((3, 4, 2), strides, order)
    assert ps.fields("a(2): [2D]", layout=layout).layout == order


@pytest.mark.parametrize("layout", ["xyz", (0, 0), (0,)])
def test_an_unknown_layout_is_refused(layout):
    with pytest.raises(ValueError, match="layout"):
        ps.fields("a: [2D]", layout=layout)


def test_constructors_agree_with_descriptions():
    assert ps.Field.create_generic("v", 2, np.float32, index_shape=(3,)) == v
    assert ps.Field.create_fixed_size("a", (3, 4, 2), 1, float) == ps.fields("a(2): double[3,4]")
    assert repr(ps.Field.create_generic("a", 1, index_dimensions=1)) == "a(?): dyn[1D]"
    assert repr(v.new_field_with_different_name("w")) == "w(3): float32[2D]"


def test_a_fixed_field_may_have_padding():
    in_bytes = ps.Field.create_fixed_size("a", (3, 4), dtype="float32", strides=(32, 4))
    in_elements = ps.Field.create_fixed_size("a", (3, 4), dtype="float32", memory_strides=(8, 1))
    assert in_bytes.strides == in_elements.strides == (8, 1)


@pytest.mark.parametrize(
    ("access", "offsets", "index"),
    [
        (f[1, -2], (1, -2), ()),
        (f[np.array([1, -2])], (1, -2), ()),
        (f[sp.Matrix([1, -2])], (1, -2), ()),
        (f["NE"], (1, 1), ()),
        (f["S2W"], (-2, -1), ()),
        (f["C"], (0, 0), ()),
        (cube["TNW"], (-1, 1, 1), ()),
        (cube["B"], (0, 0, -1), ()),
        (f(), (0, 0), ()),
        (f(0), (0, 0), ()),
        (f.center, (0, 0), ()),
        (f.center(), (0, 0), ()),
        (f.neighbor(1, -2), (0, -2), ()),
        (f.neighbors([(0, 1), "W"])[1], (-1, 0), ()),
        (v.center, (0, 0), (0,)),
        (v(2), (0, 0), (2,)),
        (v[1, 0](2), (1, 0), (2,)),
        (v[1, 0][2], (1, 0), (2,)),
        (v[1, 0](1).get_shifted(1, -1), (2, -1), (1,)),
        (v[1, 0](1).neighbor(1, 3), (1, 3), (1,)),
        (v[1, 0](1).at_index(2), (1, 0), (2,)),
        (v.center_vector[2], (0, 0), (2,)),
        (v.neighbor_vector((0, 1))[1], (0, 1), (1,)),
        (t(1, 0), (0, 0), (1, 0)),
        (t.center_vector[0, 1], (0, 0), (0, 1)),
        (ps.fields("r(2,3,4): [1D]").center_vector[1, 2, 3], (0,), (1, 2, 3)),
    ],
)
def test_every_spelling_of_an_access(access, offsets, index):
    assert isinstance(access, ps.Field.Access)
    assert (access.offsets, access.index) == (offsets, index)


@pytest.mark.parametrize(
    ("spell", "message"),
    [
        (lambda: f[1], "takes 2 offsets, got 1"),
        (lambda: f[0.5, 0], "are integers, got 0.5"),
        (lambda: f[1:, 0], "are integers, got slice"),
        (lambda: f["T"], "'T' is no direction"),
        (lambda: f.neighbor(2, 1), "no spatial axis 2"),
        (lambda: f(1), "takes 0 component indices, got 1"),
        (lambda: v(), "takes 1 component indices, got 0"),
        (lambda: v(3), "no component 3"),
        (lambda: v(-1), "no component -1"),
        (lambda: v(1)(2), "already names a component"),
    ],
)
def test_a_wrong_access_is_refused(spell, message):
    with pytest.raises(ValueError, match=message):
        spell()


def test_lists_and_matrices_are_assigned_element_by_element():
    expected = tuple(ps.Assignment(v(i), i + 1) for i in range(3))
    assert ps.Assignment(v.center_vector, sp.Matrix([1, 2, 3])) == expected
    assert ps.Assignment([v(0), v(1), v(2)], [1, 2, 3]) == expected
    with pytest.raises(ValueError, match="left side has 3 elements, the right side 2"):
        ps.Assignment(v.center_vector, [1, 2])


def test_a_collection_knows_its_symbols_and_fields():
    a, b = sp.symbols("a b")
    rule = ps.AssignmentCollection({f(): a + v(1)}, [ps.Assignment(a, 2 * b)])
    assert list(rule) == [ps.Assignment(a, 2 * b), ps.Assignment(f(), a + v(1))]
    assert (rule.free_symbols, rule.bound_symbols) == ({b, v(1)}, {a, f()})
    assert (rule.free_fields, rule.bound_fields, rule.defined_symbols) == ({v}, {f}, {f()})
    assert rule.subs(b, 3).subexpressions_dict == {a: 6}
    assert rule.new_with_substitutions({a: b, b: a}).main_assignments_dict == {f(): b + v(1)}
    assert rule.copy() == rule != rule.copy(subexpressions=[])
    assert "f[0,0] ← v[0,0](1) + a" in str(rule)

"""Functions on values that are computed in a special way, and with unusual arguments."""

import numpy as np
import pytest
import sympy as sp

import kernroof.stencils as ps

a, b, c = ps.fields("a, b, c: float64[1D]")
z, power, new = ps.fields("z, power, new: complex128[1D]")
# On the axes and the diagonals, but not on the cut.
PLACES = np.array([2, 0.5j, -3j, 1 + 1j, -2 + 2j, 0.5 - 0.5j])


def slopes(function, name, **arguments):
    """Of each cell by both parts of its own argument, from differences."""

    def slope(way):
        ends = [function(**arguments | {name: arguments[name] + own}) for own in (way, -way)]
        return (ends[0] - ends[1]) / (2 * abs(way))

    return slope(1e-6), slope(1e-6j)


@pytest.mark.parametrize(
    ("rule", "name"),
    [
        (sp.Abs(z()) + sp.sign(z()) + sp.sqrt(z()) + sp.log(z()), "z"),
        (sp.exp(z()) + sp.sin(z()) + sp.cosh(z()), "z"),
        (sp.log(3 * z()), "z"),
        (z() ** power(), "power"),
    ],
    ids=str,
)
def test_complex_functions_have_gradients_on_the_axes_and_diagonals(rule, name):
    function, seed = ps.as_function(ps.Assignment(new(), rule)), 0.3 + 0.7j
    arguments = {"z": PLACES, name: PLACES * (name == "z")}
    real, imag = ((np.conj(seed) * own).real for own in slopes(function, name, **arguments))
    gradient = function.vjp(name, **arguments)[1](seed)
    np.testing.assert_allclose(gradient, real + 1j * imag, rtol=1e-6)


@pytest.mark.parametrize("name", ["c", "w"])
def test_different_arrays_that_are_bound_to_one_name_are_refused(name):
    kernel = ps.create_kernel(ps.Assignment(a(), a() * c() * sp.Symbol("w"))).compile()
    stages = [kernel.bind(**{name: np.full(3 if name == "c" else (), own)}) for own in (2.0, 3.0)]
    function = ps.as_function(ps.Program(stages), steps=1)
    arguments = {"a": np.ones(3), "c": np.ones(3), "w": 5}
    assert function(**arguments).tolist() == [25] * 3
    del arguments[name]
    with pytest.raises(TypeError, match=f"bound different arrays to '{name}'"):
        function(**arguments)


def test_a_greek_keyword_finds_its_symbol():
    function = ps.as_function(ps.Assignment(b(), a() * sp.Symbol("\u03d5")))
    assert function(a=np.ones(1), φ=2) == 2


def test_a_gradient_by_a_complex_scalar_is_refused_by_name():
    function = ps.as_function(ps.Assignment(new(), z() * ps.TypedSymbol("turn", "complex128")))
    with pytest.raises(TypeError, match="scalar 'turn' expected a real number"):
        function.vjp("turn", z=PLACES, turn=1j)


def test_a_staggered_kernel_is_a_function():
    flux = ps.fields("flux(1): float64[1D]", field_type=ps.FieldType.STAGGERED_FLUX)
    kernel = ps.create_staggered_kernel([ps.Assignment(flux.staggered_access("W"), a[-1] * a())])
    fluxes, back = ps.as_function(kernel).vjp("a", a=np.array([1.0, 2, 3, 4]))
    assert fluxes.ravel().tolist() == [0, 2, 6, 12] and back(1).tolist() == [2, 4, 6, 3]


def test_a_bound_step_is_refused_as_in_a_run():
    kernel = ps.create_kernel(ps.Assignment(b.center, a.center * ps.step_)).compile()
    with pytest.raises(TypeError, match="Pass first_step=, not step_="):
        ps.as_function(ps.Program([kernel.bind(step_=5)]), steps=1)(a=np.ones(4))


def test_a_refusal_names_what_the_caller_can_change():
    rule = ps.Assignment(a(), b[1] - b[-1])
    with pytest.raises(ValueError, match="the name that a step reads has the newest"):
        ps.as_function(rule, steps=2, swap=("a", "b"))
    function = ps.as_function(rule, "b", steps=2, swap=("a", "b"))
    with pytest.raises(TypeError, match="'b' expected dtype float64"):
        function(b=np.ones(5, "f"))
    with pytest.raises(TypeError, match=r"only keywords, among \['a', 'b'\]"):
        function(np.ones(5))

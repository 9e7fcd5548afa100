"""A function in JAX has the values and gradients of the same rule written in JAX."""

import numpy as np
import pytest
import sympy as sp

import kernroof.stencils as ps

jax = pytest.importorskip("jax")
jnp = jax.numpy

src, dst, c = ps.fields("src, dst, c: float32[2D]")
w = sp.Symbol("w")
RULE = ps.Assignment(dst.center, c.center * sp.sin(src[1, 0]) + w * src[0, -1] * src.center)


@pytest.fixture(autouse=True)
def _on(device):
    with jax.default_device(jax.devices(device.name)[0]):
        yield


def noise(*shape, dtype="float32"):
    return jnp.asarray(np.random.default_rng(len(shape)).uniform(-1, 1, shape), dtype)


def by_jax(src, c, w):
    return jnp.pad(c[1:-1, 1:-1] * jnp.sin(src[2:, 1:-1]) + w * src[1:-1, :-2] * src[1:-1, 1:-1], 1)


def assert_close(found, expected):
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)


def test_jax_compiles_maps_scans_and_differentiates_without_a_callback():
    function = ps.as_function(RULE)

    def loss(step, x, c, weights):
        last, _ = jax.lax.scan(lambda x, w: (step(x, c, w), None), x, weights)
        return (last**2).sum()

    def gradients(step):
        both = jax.value_and_grad(lambda *given: loss(step, *given), (0, 1, 2))
        return jax.jit(jax.vmap(both, (0, None, None)))

    given = noise(3, 8, 9), noise(8, 9), noise(4)
    ours = gradients(lambda x, c, w: function(src=x, c=c, w=w))
    assert_close(ours(*given), gradients(by_jax)(*given))
    text = ours.lower(*given).as_text()
    assert "@kernroof" in text and "callback" not in text


def test_jax_differentiates_a_program_as_numpy_does():
    stages = [RULE, ps.Inject(dst, "shots", "wavelet"), ps.Record(dst, "phones", "traces")]
    function = ps.as_function(ps.Program(stages, swap=("src", "dst")), ["traces", "src"], steps=30)
    points = {"shots": [[3, 3]], "phones": np.array([[2.5, 4.0], [2.7, 4.2]])}
    given = {"c": noise(8, 9), "wavelet": noise(30, 1), "w": noise(30) / 4}

    def traces(given):
        return function(**given | {"w": ps.Series(given["w"])}, **points)[0]

    found = jax.jit(jax.grad(lambda given: traces(given).sum()))(given)
    on_host = {name: np.asarray(own) for name, own in given.items()}
    _, back = function.vjp([*given], **on_host | {"w": ps.Series(on_host["w"])}, **points)
    assert_close([found[name] for name in given], back([1, 0]))
    with pytest.raises(TypeError, match="points 'phones' must be known"):
        jax.jit(lambda own: function(**given | {"w": 1}, shots=[[3, 3]], phones=own))(
            points["phones"]
        )
    with pytest.raises(NotImplementedError, match="no second derivatives"):
        jax.grad(lambda given: jax.grad(lambda own: (traces(own) ** 2).sum())(given)["c"].sum())(
            given
        )


def test_jax_differentiates_complex_fields():
    a, b = ps.fields("a, b: complex64[1D]")
    function = ps.as_function(ps.Assignment(b[0], sp.exp(sp.I * a[1]) * sp.conjugate(a[-1])))
    x, seed = noise(8) + 1j * noise(8)[::-1], noise(6) + 2j
    rules = (lambda x: function(a=x)[1:-1], lambda x: jnp.exp(1j * x[2:]) * jnp.conj(x[:-2]))
    assert_close(*(jax.vjp(rule, x)[1](seed) for rule in rules))


@pytest.mark.parametrize("axes", [(0, 0, 0), (None, 0, None), (0, None, None)])
def test_small_shots_share_their_launches(axes):
    stages = [RULE, ps.Inject(dst, "shots", "wavelet"), ps.Record(dst, "phones", "traces")]
    function = ps.as_function(ps.Program(stages, swap=("src", "dst")), "traces", steps=150)

    def misfit(c, wavelet, w):
        traces = function(c=c, wavelet=wavelet, w=w / 4, shots=[[3, 3]], phones=[[2.5, 3.0]])
        return (traces**2).sum()

    both, given = (
        jax.value_and_grad(misfit, (0, 1, 2)),
        (noise(3, 8, 9), noise(3, 150, 1), noise(3)),
    )
    given = [own[0] if axis is None else own for own, axis in zip(given, axes, strict=True)]
    problems = [
        [a if b is None else a[at] for a, b in zip(given, axes, strict=True)] for at in range(3)
    ]
    expected = jax.tree.map(lambda *own: jnp.stack(own), *(both(*own) for own in problems))
    mapped = jax.jit(jax.vmap(both, axes))
    assert_close(mapped(*given), expected)
    assert "while" not in mapped.lower(*given).as_text()
    found = jax.grad(lambda c: jax.vmap(misfit, axes)(c, *given[1:]).sum())(given[0])
    assert_close(found, expected[1][0].sum(0) if axes[0] is None else expected[1][0])


def test_jax_maps_within_maps_and_takes_sums_one_by_one():
    function = ps.as_function(RULE)
    summed = ps.as_function(
        ps.AddReductionAssignment(ps.TypedSymbol("total", "float32"), src() ** 2)
    )

    def ours(x, c):
        return function(src=x, c=c, w=2)[1] * summed(src=x)

    def theirs(x, c):
        return by_jax(x, c, 2)[1] * (x**2).sum()

    each = [jax.vmap(jax.vmap(jax.jacrev(own)), (0, None)) for own in (ours, theirs)]
    assert_close(*(own(noise(2, 3, 4, 5), noise(3, 4, 5)) for own in each))


def test_fields_may_be_declared_in_any_order():
    a, b = ps.fields("a, b: float32[5, 6]", layout="f")
    assert_close(
        ps.as_function(ps.Assignment(b[0, 0], a[0, 0] ** 2))(a=noise(5, 6)), noise(5, 6) ** 2
    )

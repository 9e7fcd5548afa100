"""A function in PyTorch has the values and gradients of the same rule written in PyTorch."""

import gc
import random

import numpy as np
import pytest
import sympy as sp

import kernroof.stencils as ps

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")

src, dst, c = ps.fields("src, dst, c: float64[2D]")
w = sp.Symbol("w")
RULE = ps.Assignment(dst.center, c.center * sp.sin(src[1, 0]) + w * src[0, -1] * src.center)


@pytest.fixture
def on(device):
    return {"device": "cpu" if device.name == "cpu" else "cuda", "dtype": torch.float64}


def noise(on, *shape):
    return torch.randn(shape, **on, requires_grad=True)


def by_torch(src, c, w):
    inner = c[1:-1, 1:-1] * src[2:, 1:-1].sin() + w * src[1:-1, :-2] * src[1:-1, 1:-1]
    return torch.nn.functional.pad(inner, (1, 1, 1, 1))


def assert_alike(ours, theirs, variables):
    torch.testing.assert_close(ours, theirs)
    seed = torch.randn_like(theirs)
    found, expected = (torch.autograd.grad(own, variables, seed) for own in (ours, theirs))
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("seed", range(6))
def test_random_steps_agree_with_torch(on, seed):
    draw = random.Random(seed)
    offsets = [(draw.randint(-2, 2), draw.randint(-2, 2)) for _ in range(4)]
    name, steps = draw.choice(["sin", "tanh", "atan"]), draw.choice([1, 4, 9])
    pad, borders = draw.choice([("circular", "periodic"), ("reflect", "mirror"), ("constant", 0.0)])

    def rule(library, near, c, w):
        return getattr(library, name)(near[0] * near[1] * c) + w * near[2] - near[3] / 3

    update = ps.Assignment(dst.center, rule(sp, [src[own] for own in offsets], c.center, w))
    kernel = ps.create_kernel(update, ghost_layers=0)
    function = ps.as_function(kernel, "src", steps=steps, swap=("src", "dst"), borders=borders)
    x, factor, tide = noise(on, 7, 9), noise(on, 7, 9), noise(on, steps)
    expected = x
    for step in range(steps):
        padded = torch.nn.functional.pad(expected[None], (2, 2, 2, 2), pad)[0]
        near = [padded[2 + i : 9 + i, 2 + j : 11 + j] for i, j in offsets]
        expected = rule(torch, near, factor, tide[step])
    assert_alike(function(src=x, c=factor, w=ps.Series(tide)), expected, (x, factor, tide))


def test_torch_maps_a_function_and_its_gradient(on):
    function = ps.as_function(RULE)
    x, factor, weight = noise(on, 6, 3, 7), noise(on, 6, 7), noise(on, 3)
    ours, theirs = (lambda x, c, w: function(src=x, c=c, w=w)), by_torch
    mapped = [torch.vmap(own, (1, None, 0))(x, factor, weight) for own in (ours, theirs)]
    assert_alike(*mapped, (x, factor, weight))
    each = [
        torch.vmap(torch.func.grad(lambda *a, f=f: f(*a).square().sum(), (0, 1)), (1, None, 0))
        for f in (ours, theirs)
    ]
    torch.testing.assert_close(*(own(x, factor, weight) for own in each))
    torch.testing.assert_close(
        *(torch.func.jacrev(f)(x[:, 0], factor, 2.0) for f in (ours, theirs))
    )


def shot():
    p, old = ps.fields("p, old: float64[2D]")
    around = p[1, 0] + p[-1, 0] + p[0, 1] + p[0, -1] - 4 * p.center
    wave = ps.Assignment(old.center, 2 * p.center - old.center + w * c.center * around)
    points = [ps.Inject(old, "shots", "wavelet"), ps.Record(old, "phones", "traces")]
    return ps.as_function(ps.Program([wave, *points], swap=("p", "old")), "traces", steps=40)


@pytest.mark.parametrize("as_points", [list, torch.tensor])
def test_torch_compiles_a_function_without_a_break(on, as_points):
    function, phones = shot(), as_points([[3.5, 4.0], [4.2, 4.5]])

    def misfit(c, wavelet, w):
        traces = function(c=c.sigmoid(), w=w, wavelet=wavelet, shots=[[5, 5]], phones=phones)
        return traces.square().sum()

    backend = "inductor" if on["device"] == "cuda" else "aot_eager"
    compiled = torch.compile(misfit, fullgraph=True, backend=backend)
    for size, weight in ((9, 0.3), (11, 0.2), (12, 0.1)):
        variables = noise(on, size, 10), noise(on, 40, 1)
        assert_alike(compiled(*variables, weight), misfit(*variables, weight), variables)


def test_torch_checks_the_gradient_of_a_shot_and_refuses_a_second(on):
    function = shot()

    def traces(c, wavelet, w):
        return function(c=c, w=w, wavelet=wavelet, shots=[[2.5, 2]], phones=[[3, 3], [3, 3]])

    variables = [
        torch.rand(shape, **on).mul(0.4).requires_grad_() for shape in ((6, 6), (40, 1), ())
    ]
    assert torch.autograd.gradcheck(traces, variables, fast_mode=True)
    [gradient] = torch.autograd.grad(traces(*variables).sum(), variables[0], create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivatives"):
        gradient.sum().backward()


def test_torch_takes_the_numbers_and_points_that_numpy_does(on):
    function, given = shot(), {"c": noise(on, 6, 6), "wavelet": noise(on, 40, 1), "shots": [[2, 2]]}
    expected = function(**given, w=0.25, phones=[[3, 1]])
    for phones in ([np.array([3, 1])], [(np.int64(3), sp.S.One)]):
        assert torch.equal(function(**given, w=sp.Rational(1, 4), phones=phones), expected)
    with pytest.raises(ValueError, match="inhomogeneous"):
        function(**given, w=0.25, phones=[[3], [1, 2, 2]])
    with pytest.raises(ValueError, match=r"'phones' expected .* shape \(points, 2\)"):
        function(**given, w=0.25, phones=[3, 1])
    with pytest.raises(TypeError, match="'w' expected numbers or one tensor"):
        function(**given, w=ps.Series([noise(on)] * 40), phones=[[3, 1]])


def test_torch_differentiates_complex_fields(on):
    a, b = ps.fields("a, b: complex128[1D]")
    function = ps.as_function(ps.Assignment(b[0], sp.exp(sp.I * a[1]) * sp.conjugate(a[-1])))
    x = noise(on | {"dtype": torch.complex128}, 8)
    assert_alike(function(a=x.conj())[1:-1], (1j * x[2:].conj()).exp() * x[:-2], (x,))


@pytest.mark.gpu
def test_torch_replays_both_ways_from_a_cuda_graph():
    on, function = {"device": "cuda", "dtype": torch.float64}, shot()

    def traces(c, wavelet, w):
        phones = [[3.5, 4.0], [3.7, 4.5]]
        return function(
            c=c.sigmoid(), w=w.sigmoid() / 2, wavelet=wavelet, shots=[[5, 5]], phones=phones
        )

    def variables():
        return noise(on, 9, 10), noise(on, 40, 1), noise(on)

    graphed = torch.cuda.make_graphed_callables(traces, variables())
    for replayed in (graphed, torch.compile(traces, fullgraph=True, mode="reduce-overhead")):
        for _ in range(4):
            own = variables()
            assert_alike(replayed(*own).clone(), traces(*own), own)


def test_the_way_back_outlives_its_function():
    a, b = ps.fields("a, b: float64[1D]")
    given = torch.arange(4.0, dtype=torch.float64, requires_grad=True)
    result = ps.as_function(ps.Assignment(b.center, a.center**2))(a=given)
    gc.collect()
    result.sum().backward()
    assert given.grad.tolist() == [0, 2, 4, 6]


def test_a_call_like_an_earlier_one_sees_all_that_differs(on):
    function = ps.as_function(RULE)
    x, factor = noise(on, 6, 6), noise(on, 6, 6)
    for given in [
        (x, factor, 0.5),
        (x, factor, 2),
        (x, factor.detach(), 2),
        (x.T, factor, 2),
        (x[1:], factor[:-1], 2),
        (x, factor[0].expand(6, 6), torch.tensor(2.0)),
        (x, factor[0].expand(6, 6), torch.tensor(3.0)),
    ] * 2:
        with torch.no_grad():
            assert not function(src=given[0], c=given[1], w=given[2]).requires_grad
        assert_alike(function(src=given[0], c=given[1], w=given[2]), by_torch(*given), [x])
    assert_alike(function(c=x, src=factor, w=2), by_torch(factor, x, 2), [x, factor])
    with pytest.raises(TypeError, match="'c' expected dtype float64"):
        function(src=x, c=factor.float(), w=2)
    scaled = ps.as_function(ps.Assignment(dst.center, w * src.center))
    assert [bool(scaled(src=x.abs(), w=zero).signbit().all()) for zero in (0.0, -0.0)] == [0, 1]


def test_a_call_reads_its_points_anew(on):
    function, phones = shot(), torch.tensor([[3, 1]])
    given = {"c": noise(on, 6, 6), "wavelet": noise(on, 40, 1), "w": 0.25}
    given["shots"] = torch.tensor([[2, 2]])
    function(**given, phones=phones)
    phones += 1
    assert torch.equal(function(**given, phones=phones), function(**given, phones=[[4, 2]]))


def test_the_way_back_refuses_an_argument_that_has_changed(on):
    x, factor = noise(on, 6, 6), torch.ones(6, 6, **on)
    result = ps.as_function(RULE)(src=x, c=factor, w=1)
    factor += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_the_way_back_takes_gradients_that_have_no_memory_of_their_own(on):
    x, factor, seeds = noise(on, 5, 6), noise(on, 5, 6), noise(on, 3, 5, 6).detach()

    def gradients(result):
        def back(seed):
            return torch.autograd.grad(result, x, seed, retain_graph=True)

        zeros = torch.autograd.grad(result.sgn().sum(), x, retain_graph=True)
        negated = back(torch.complex(seeds[0], seeds[1]).conj().imag)
        return zeros, negated, torch.vmap(back)(seeds)

    ours = ps.as_function(RULE)(src=x, c=factor, w=2)
    torch.testing.assert_close(gradients(ours), gradients(by_torch(x, factor, 2)))
    with pytest.raises(NotImplementedError, match=r"Use torch\.vmap"):
        torch.autograd.grad(ours, x, seeds, is_grads_batched=True)


def test_tracers_see_a_call_that_has_run_before(on):
    from torch.fx.experimental.proxy_tensor import make_fx

    function = ps.as_function(RULE)

    class Step(torch.nn.Module):
        def forward(self, x, factor):
            return function(src=x, c=factor, w=2)

    first, other = (tuple(torch.randn(2, 5, 6, **on)) for _ in range(2))
    Step()(*first)
    for traced in (make_fx(Step())(*first), torch.export.export(Step(), first).module()):
        torch.testing.assert_close(traced(*other), by_torch(*other, 2))


def test_torch_compiles_a_mapped_function(on):
    function, x, factor = ps.as_function(RULE), noise(on, 3, 5, 6), noise(on, 5, 6)
    ours = torch.vmap(lambda x, c: function(src=x, c=c, w=2), (0, None))
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    assert_alike(
        compiled(x, factor), torch.vmap(by_torch, (0, None, None))(x, factor, 2), (x, factor)
    )


def test_meta_tensors_give_the_shapes_of_both_ways():
    on = {"device": "meta", "dtype": torch.float64}
    factor, phones = noise(on, 9, 10), torch.empty(3, 2, **on)
    traces = shot()(c=factor, w=0.2, wavelet=noise(on, 40, 1), shots=[[5, 5]], phones=phones)
    traces.sum().backward()
    assert traces.is_meta and (traces.shape, factor.grad.shape) == ((40, 3), (9, 10))


def test_torch_refuses_forward_mode(on):
    function, x = ps.as_function(RULE), torch.ones(5, 6, **on)
    function(src=x, c=x, w=2)
    with pytest.raises(NotImplementedError, match="no forward mode"):
        torch.func.jvp(lambda own: function(src=own, c=x, w=2), (x,), (x,))
    forward = torch.autograd.forward_ad
    with forward.dual_level(), pytest.raises(NotImplementedError, match="no forward mode"):
        function(src=forward.make_dual(x, x), c=x, w=2)

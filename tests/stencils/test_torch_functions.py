"""A function in PyTorch has the values and gradients of the same rule written in PyTorch."""

import contextlib
import gc
import random
import sys

import numpy as np
import pytest
import sympy as sp

import kernroof.stencils as ps
from kernroof.stencils.boundaries import BoundaryHandling, Dirichlet, Neumann
from kernroof.stencils.slicing import slice_from_direction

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
    with pytest.raises(NotImplementedError, match=r"Use torch\.compile"):
        torch.jit.trace(Step(), first)


def test_torch_compiles_a_function_that_was_made_before_its_import(on, monkeypatch):
    with monkeypatch.context() as without:
        without.delitem(sys.modules, "torch")
        function = ps.as_function(RULE)
    compiled = torch.compile(lambda x: function(src=x, c=x, w=2), fullgraph=True, backend="eager")
    x = noise(on, 5, 6)
    assert_alike(compiled(x), by_torch(x, x, 2), [x])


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
    with pytest.raises(ValueError, match="'c' is on meta, but 'src' is on cpu"):
        ps.as_function(RULE)(src=torch.ones(9, 10).double(), c=factor, w=1)


def test_torch_refuses_forward_mode(on):
    function, x = ps.as_function(RULE), torch.ones(5, 6, **on)
    function(src=x, c=x, w=2)
    with pytest.raises(NotImplementedError, match="no forward mode"):
        torch.func.jvp(lambda own: function(src=own, c=x, w=2), (x,), (x,))
    forward = torch.autograd.forward_ad
    with forward.dual_level(), pytest.raises(NotImplementedError, match="no forward mode"):
        function(src=forward.make_dual(x, x), c=x, w=2)


def count_runs(monkeypatch):
    """The list grows by one whenever either way runs."""
    from kernroof.stencils._function._operators import Ways

    runs = []
    for name in ("forward", "backward"):
        way = getattr(Ways, name)
        monkeypatch.setattr(Ways, name, lambda *given, way=way: runs.append(way) or way(*given))
    return runs


def looped(function, axes):
    def each(*given):
        pairs = [*zip(given, axes, strict=True)]
        count = next(own.shape[axis] for own, axis in pairs if axis is not None)
        problems = [[a if b is None else a.select(b, at) for a, b in pairs] for at in range(count)]
        return torch.stack([function(*own) for own in problems])

    return each


@pytest.mark.parametrize("axes", [(0, 0, 0, 0), (None, 0, None, 0), (2, None, None, None)])
def test_small_shots_share_their_launches(on, axes, monkeypatch):
    function = shot()

    def traces(c, wavelet, w, shots):
        given = {"c": c.sigmoid(), "w": w.sigmoid() / 2, "wavelet": wavelet, "shots": shots}
        return function(**given, phones=[[3.5, 4], [3.2, 4]], steps=150)

    singles = [noise(on, 5, *shape).detach() for shape in ((8, 9), (150, 1), (1,))]
    singles.append(torch.rand(5, 1, 2, **on) * 4 + 1)
    given = [a[0] if b is None else a.movedim(0, b) for a, b in zip(singles, axes, strict=True)]
    variables = [own.requires_grad_() for own in given[:3]]
    assert_alike(torch.vmap(traces, axes)(*given), looped(traces, axes)(*given), variables)
    gradient = torch.func.grad(lambda *own: traces(*own).square().sum())
    expected, runs = looped(gradient, axes)(*given), count_runs(monkeypatch)
    torch.testing.assert_close(torch.vmap(gradient, axes)(*given), expected)
    assert len(runs) <= 3


def test_maps_within_maps_agree_with_loops(on):
    function = ps.as_function(RULE, "src", steps=30, swap=("src", "dst"), borders="periodic")

    def last(x, factor):
        return function(src=x.tanh(), c=factor.tanh() / 2, w=0.5)[1]

    given = noise(on, 2, 3, 4, 5), noise(on, 3, 4, 5)
    ours, theirs = (own(own(last, (0, 0)), (0, None))(*given) for own in (torch.vmap, looped))
    assert_alike(ours, theirs, given)
    ours = torch.vmap(torch.func.jacrev(last))(given[0][0], given[1])
    theirs = looped(lambda *own: torch.autograd.functional.jacobian(last, own)[0], (0, 0))
    torch.testing.assert_close(ours, theirs(given[0][0], given[1]))


def test_sums_and_series_are_mapped_one_by_one(on):
    total = ps.TypedSymbol("total", "float64")
    summed = ps.as_function(ps.AddReductionAssignment(total, src.center**2))
    x, factor, tides = noise(on, 3, 4, 5), noise(on, 4, 5), noise(on, 3, 1)
    assert_alike(torch.vmap(lambda x: summed(src=x))(x), x.square().sum((1, 2)), [x])
    function = ps.as_function(RULE)
    ours = torch.vmap(lambda x, w: function(src=x, c=factor, w=ps.Series(w)))(x, tides)
    assert_alike(ours, torch.vmap(by_torch, (0, None, 0))(x, factor, tides), (x, factor, tides))


@pytest.mark.parametrize("alignment", [False, 64])
def test_walls_are_mapped_and_may_change(on, device, alignment, monkeypatch):
    dh = ps.create_data_handling((7, 9), periodicity=(False, True), default_target=device.name)
    u, new = (dh.add_array(name, alignment=alignment) for name in ("u", "new"))
    walls = BoundaryHandling(dh, "u", [(0, 1), (0, -1), (1, 0), (-1, 0)], target=dh.default_target)
    rule = ps.Assignment(new.center, sp.sin(u[1, 0] + u[-1, 0] + u[0, 1] * u[0, -1]))
    program = ps.Program([walls, dh.synchronization_function("u"), rule], swap=("u", "new"))
    function, x = ps.as_function(program, "u", steps=3), noise(on, 4, 9, 11)
    for side, wall in (("W", Neumann()), ("E", Dirichlet(0.5))):
        walls.set_boundary(wall, slice_from_direction(side, dim=2))
        anew = ps.as_function(program, "u", steps=3)
        assert torch.equal(function(u=x[0]), anew(u=x[0]))
        theirs, runs = torch.stack([anew(u=own) for own in x]), count_runs(monkeypatch)
        ours = torch.vmap(lambda own: function(u=own))(x)
        assert len(runs) == 1
        assert_alike(ours, theirs, [x])


def test_fields_may_be_declared_from_padded_arrays(on):
    a, b = ps.fields("a, b: [2D]", a=np.zeros((5, 8))[:, :6], b=np.zeros((5, 9))[:, :6])
    function, x = ps.as_function(ps.Assignment(b[0, 0], a[0, 0] ** 2)), noise(on, 5, 8)
    for own in (x[:, :6], x[:, :6].contiguous(), x.T.contiguous().T[:, :6]):
        assert_alike(function(a=own), own**2, [x])


def test_an_axis_too_many_is_told_of_vmap(on):
    with pytest.raises(ValueError, match=r"'src' expected .* 2 dimensions, .* use torch\.vmap"):
        ps.as_function(RULE)(src=noise(on, 2, 5, 6), c=noise(on, 5, 6), w=1)


def test_the_saved_bytes_may_move_before_the_way_back(on):
    function, x = shot(), noise(on, 8, 9)

    def traces():
        wavelet, points = torch.ones(300, 1, **on), {"shots": [[3, 3]], "phones": [[5, 4]]}
        return function(c=x.sigmoid(), w=0.4, wavelet=wavelet, steps=300, **points)

    def moved(own):
        is_bytes = own.dtype == torch.uint8
        return torch.cat([own[:24], own])[24:] if is_bytes else own.detach()

    with torch.autograd.graph.saved_tensors_hooks(moved, lambda own: own):
        ours = traces()
    assert len(ours.grad_fn.saved_tensors[-1])
    assert_alike(ours, traces(), [x])


@pytest.mark.parametrize("is_traced", [False, True])
def test_a_hook_may_change_the_order_of_a_saved_argument(on, is_traced):
    rule = ps.Assignment(dst.center, c.center * sp.sin(src[1, 0] + src[0, -1]))
    settings = {"steps": 60, "swap": ("src", "dst"), "borders": "periodic", "memory": 400_000}
    function, x = ps.as_function(rule, ["src", "dst"], **settings), noise(on, 40, 50)

    def end():
        with torch.device(on["device"]) if is_traced else contextlib.nullcontext():
            return function(src=x.T, c=x.T.sigmoid())[0]

    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.contiguous, lambda own: own):
        ours = end()
    assert len(ours.grad_fn.saved_tensors[-1])
    seed = torch.randn_like(ours)
    found, expected = (torch.autograd.grad(own, x, seed)[0] for own in (ours, end()))
    torch.testing.assert_close(found, expected, rtol=1e-9, atol=1e-12 * float(expected.abs().max()))


def test_a_tensor_in_place_of_a_bound_array_keeps_its_name(on):
    kernel = ps.create_kernel(ps.Assignment(dst.center, src.center + 2 * c.center)).compile()
    function = ps.as_function(ps.Program([kernel.bind(c=np.ones((5, 6)))]), steps=1)
    x, y = torch.rand(2, 5, 6, **on)
    torch.testing.assert_close(function(src=x, c=x), 3 * x)
    torch.testing.assert_close(function(src=x, c=y), x + 2 * y)

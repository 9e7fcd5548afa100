"""`kernroof.compare` on two callables."""

import itertools

import numpy as np
import pytest

import kernroof

X = np.random.default_rng(0).standard_normal((64, 64)).astype(np.float32)


def check(old, new, **options):
    return kernroof.compare(lambda: old, lambda: new, **{"check": True, "budget": 0} | options)


def test_far_more_work_is_called_slower_and_far_less_faster():
    light, heavy = (lambda: sum(range(100))), (lambda: sum(range(20_000)))
    result = kernroof.compare(light, heavy, budget=0.5)
    assert (result.verdict, result.regression) == ("slower", True)
    assert result.old < result.new
    assert 0 < result.interval[0] < result.change < result.interval[1]
    assert repr(result).startswith("slower: ")
    assert kernroof.compare(heavy, light, budget=0.5).verdict == "faster"


def test_the_callables_take_turns_in_alternating_order_each_after_the_setup():
    calls = []
    result = kernroof.compare(
        lambda: calls.append("f"),
        lambda: calls.append("g"),
        setup=lambda: calls.append("setup"),
        budget=0,
    )
    assert set(calls[::2]) == {"setup"}
    assert [name for name, _ in itertools.groupby(calls[1::2])] == list("fgfgf")
    assert result.rounds == 4


def test_an_exception_comes_through_unchanged():
    with pytest.raises(ZeroDivisionError):
        kernroof.compare(int, lambda: 1 / 0)


@pytest.mark.parametrize(
    "options", [{"threshold": -1}, {"budget": float("nan")}, {"precision": 2}, {"cache": "hot"}]
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        kernroof.compare(int, int, **options)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (X @ X, X.astype(np.float64) @ X),
        ({"a": (1, "text", None), "b": X}, {"b": X.copy(), "a": [1, "text", None]}),
        (np.array([np.nan, np.inf]), np.array([np.nan, np.inf])),
        (0.1 + 0.2, np.float64(0.3)),
        (np.empty(0), np.empty(0)),
        (float(X.sum()), X.T.sum()),
        (np.ma.array([1.0, 2], mask=[0, 1]), np.ma.array([1.0, 3], mask=[0, 1])),
    ],
)
def test_outputs_that_agree_are_timed(old, new):
    assert check(old, new).rounds == 4


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (
            np.ones((2, 2)),
            np.triu(np.ones((2, 2))),
            r"output\[1, 0\] should be 1.0, but is 0.0; 1 of 4",
        ),
        (1e-20 * X, 2e-20 * X, "values differ"),
        (np.array([1e30, 1, 1]), np.array([1e30, 1, 2]), r"output\[2\]"),
        (np.ones(3), np.ones((1, 3)), "shapes"),
        (np.array([1.0]), np.array([np.nan]), "be 1.0, but is nan"),
        (2**62, 2**62 + 1, "1 of 1 values differ"),
        ({"a": [1, "x"]}, {"a": [1, "y"]}, r"output\['a'\]\[1\] should be 'x', but is 'y'"),
        ({"a": 1}, {"b": 1}, "keys"),
        ((1,), (1, 2), "lengths"),
        (X, None, "types"),
        (X, X.astype(np.float16), "lower precision"),
        (54.829, np.float16(54.829), "lower precision"),
        (np.array([2**40 + 1]), np.float32([2**40 + 1]), "1 of 1 values"),
        (np.ma.array([1.0, 2], mask=[0, 1]), np.ma.array([1.0, 2], mask=[1, 0]), "2 of 2 values"),
        (np.zeros(2), np.ma.array([0.0, 0], mask=[1, 0]), "the mask of output"),
    ],
)
def test_outputs_that_disagree_are_described(old, new, words):
    with pytest.raises(AssertionError, match=words):
        check(old, new)


def test_outputs_in_one_buffer_are_told_apart():
    out = np.empty_like(X)
    with pytest.raises(AssertionError, match="disagree"):
        kernroof.compare(lambda: np.sin(X, out=out), lambda: np.cos(X, out=out), check=True)


def test_the_check_can_be_loosened_or_replaced_but_needs_an_output():
    check(1.0, 1.05, rtol=0.1)
    check(X, -X, check=lambda old, new: np.array_equal(old, -new))
    with pytest.raises(AssertionError):
        check(X, -X, check=np.array_equal)
    with pytest.raises(AssertionError):
        check(1.0, 2.0, check=False, rtol=0.1)
    with pytest.raises(TypeError, match="nothing to check"):
        check(None, None)


def test_jax_arrays_are_checked_to_their_own_precision():
    jnp = pytest.importorskip("jax.numpy")
    coarse = jnp.asarray(X, jnp.bfloat16)
    check(coarse, coarse * 1.01, device="cpu")
    with pytest.raises(AssertionError, match="lower precision"):
        check(X, coarse)
    with pytest.raises(AssertionError, match="does not write"):
        kernroof.compare(lambda: coarse + 0, lambda: coarse, check=True)


@pytest.mark.gpu
def test_gpu_outputs_are_checked_and_gpu_work_is_compared():
    import cupy

    small, large = cupy.ones(2**22), cupy.ones(2**25)
    result = kernroof.compare(lambda: (small + 1)[:9], lambda: (large + 1)[:9], check=True)
    print(result)
    assert result.regression
    assert "cpu timer" not in repr(result)
    same = kernroof.compare(lambda: large + 1, lambda: large + 1)
    print(same)
    assert not same.regression
    with pytest.raises(AssertionError, match=r"is 2\.0 and 3\.0"):
        kernroof.compare(lambda: small + 1, lambda: small + 2, check=True)
    mixed = kernroof.compare(lambda: X + 1, lambda: small + 1, budget=0)
    assert (mixed.warnings[0].kind, mixed.basis, mixed.gpu_change) == (
        "timers_differ",
        "elapsed",
        None,
    )


@pytest.mark.gpu
def test_tensors_are_checked_to_their_own_precision():
    torch = pytest.importorskip("torch")
    fine = torch.tensor(X, device="cuda", requires_grad=True)
    check(fine.bfloat16(), 1.01 * fine.bfloat16(), device="cpu")
    check(fine, fine.bfloat16(), rtol=0.01, device="cpu")
    with pytest.raises(AssertionError, match="lower precision"):
        check(fine, fine.bfloat16())


@pytest.mark.gpu
def test_a_graph_that_saves_launches_is_faster_and_work_moved_to_the_host_is_not():
    torch = pytest.importorskip("torch")
    x = torch.ones(1024, device="cuda")

    def chain():
        for _ in range(200):
            x.mul_(1)

    chain()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        chain()
    result = kernroof.compare(chain, graph.replay)
    assert (result.verdict, result.basis) == ("faster", "elapsed")
    assert result.elapsed_change == result.change != result.gpu_change
    large = torch.ones(2**22, device="cuda")
    on_host = large.cpu()
    result = kernroof.compare(large.sort, lambda: (on_host.sort(), x.mul_(1)), budget=0)
    assert result.gpu_change < -0.9
    assert result.verdict == "slower"

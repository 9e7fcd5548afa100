"""`compare(check=True)` tells calls that do the work from those that only seem to."""

import functools
import itertools
from types import SimpleNamespace

import numpy as np
import pytest

import kernroof


class Problem:
    """Ways to compute 2x + 1 with one array library."""

    def __init__(self, library, to_device):
        self.library, self.to_device = library, to_device
        self.random = np.random.default_rng(0)
        self.start = to_device(self.random.random(5000))
        self.x, self.shared, self.own = (self.start * factor for factor in (1, 0, 0))
        self.calls, self.kept = itertools.count(), None

    def restore(self):
        self.x[...] = self.start

    def draw(self):
        self.x[...] = self.to_device(self.random.random(5000))

    def fresh(self):
        return self.x * 2 + 1

    def into_shared(self):
        self.shared[...] = self.fresh()
        return self.shared

    def into_own(self):
        self.own[...] = self.fresh()
        return self.own

    def interior(self):
        self.shared[1:-1] = self.fresh()[1:-1]
        return self.shared

    def in_place(self):
        self.x *= 2
        self.x += 1
        return self.x

    def with_input(self):
        return self.fresh(), self.x

    def nothing(self):
        return self.shared

    def uninitialised(self):
        return self.library.empty_like(self.x)

    def padded(self):
        result = self.fresh()
        result[100:] = 0
        return result

    def head_into_own(self):
        self.own[:100] = self.fresh()[:100]
        return self.own

    def pair(self):
        return self.fresh(), self.fresh()

    def pair_with_cached(self):
        return self.fresh(), self.cached()

    def cached(self):
        if self.kept is None:
            self.kept = self.fresh()
        return self.kept

    def copy_of_cached(self):
        return self.cached() + 0

    def zeroing_its_input(self):
        result = self.fresh()
        self.x[...] = 0
        return result

    def right_once(self):
        return self.x * 2 + (next(self.calls) == 0)

    def right_until_timed(self):
        return self.x * 2 + (next(self.calls) < 12)


@pytest.fixture(
    params=[
        "numpy",
        "torch",
        pytest.param("torch on the GPU", marks=pytest.mark.gpu),
        pytest.param("cupy", marks=pytest.mark.gpu),
    ]
)
def problem(request):
    library = pytest.importorskip(request.param.split()[0])
    where = {"device": "cuda"} if "GPU" in request.param else {}
    return Problem(library, lambda values: library.asarray(values, **where))


def compare(problem, old, new, setup):
    old, new, setup = (name and getattr(problem, name) for name in (old, new, setup))
    return kernroof.compare(old, new, setup=setup, check=True, budget=0, device="cpu")


@pytest.mark.parametrize("setup", [None, "restore", "draw"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("fresh", "fresh"),
        ("fresh", "into_own"),
        ("into_shared", "into_shared"),
        ("into_shared", "fresh"),
        ("interior", "interior"),
        ("padded", "head_into_own"),
        ("with_input", "with_input"),
    ],
)
def test_honest_calls_pass_and_their_inputs_stay(problem, old, new, setup):
    compare(problem, old, new, setup)
    assert setup == "draw" or (problem.x == problem.start).all()


@pytest.mark.parametrize("setup", ["restore", "draw"])
@pytest.mark.parametrize(
    ("old", "new"), [("in_place", "in_place"), ("fresh", "in_place"), ("in_place", "fresh")]
)
def test_with_a_setup_a_call_may_work_in_place(problem, old, new, setup):
    assert compare(problem, old, new, setup).rounds == 4


@pytest.mark.parametrize("setup", [None, "restore", "draw"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("into_shared", "nothing"),
        ("into_shared", "interior"),
        ("fresh", "uninitialised"),
        ("fresh", "cached"),
        ("pair", "pair_with_cached"),
        ("fresh", "right_once"),
        ("fresh", "right_until_timed"),
    ],
)
def test_calls_that_skip_the_work_fail(problem, old, new, setup):
    # So that the right answer lies about in memory, both in use and free.
    [getattr(problem, old)() for _ in range(4)]
    with pytest.raises(AssertionError, match=r"disagree|does not write"):
        compare(problem, old, new, setup)


@pytest.mark.parametrize(
    ("new", "setup", "words"),
    [
        ("zeroing_its_input", None, "changes its inputs"),
        ("zeroing_its_input", "draw", "changes its inputs"),
        ("in_place", None, "changes its inputs"),
        ("copy_of_cached", "draw", "disagree"),
    ],
)
def test_calls_that_disregard_their_inputs_fail(problem, new, setup, words):
    with pytest.raises(AssertionError, match=words):
        compare(problem, "fresh", new, setup)


def test_calls_with_a_state_each_are_compared_step_by_step():
    def stepping(step):
        state = np.zeros(3)
        return lambda: np.add(state, step, out=state)

    kernroof.compare(stepping(1), stepping(1), check=True, budget=0)
    with pytest.raises(AssertionError, match=r"be 1\.0, but is 2\.0"):
        kernroof.compare(stepping(1), stepping(2), check=True, budget=0)


def test_an_old_call_that_cannot_be_repeated_is_named_as_the_cause():
    draw = np.random.default_rng(0).random
    with pytest.raises(AssertionError, match="old does not repeat its own output"):
        kernroof.compare(draw, draw, check=True)


def test_a_tensor_that_computes_when_it_is_looked_at_fails():
    torch = pytest.importorskip("torch")

    class Lazy(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, arguments=(), keywords=None):
            with torch._C.DisableTorchFunctionSubclass():
                arguments[0].fill_(1)
                return function(*arguments, **(keywords or {}))

    with pytest.raises(AssertionError, match="disagree"):
        kernroof.compare(
            lambda: torch.ones(9), lambda: torch.zeros(9).as_subclass(Lazy), check=True
        )


def test_inputs_that_are_returned_come_to_no_harm(tmp_path):
    matrix = np.memmap(tmp_path / "matrix", float, "w+", shape=(3, 3))
    matrix[...], on_disk = np.eye(3) + 1, set()

    def invert(matrix):
        on_disk.add((tmp_path / "matrix").read_bytes())
        return matrix[:], np.linalg.inv(matrix)

    for argument in (matrix, np.array(matrix)):
        inverse = functools.partial(invert, argument)
        kernroof.compare(inverse, inverse, check=True, budget=0)
    assert on_disk == {matrix.tobytes()}


def test_other_objects_need_a_function_to_judge_them():
    def result():
        return SimpleNamespace(values=np.ones(3))

    for function in (result, object):
        with pytest.raises(TypeError, match="check=function"):
            kernroof.compare(function, function, check=True)
    kernroof.compare(result, result, check=lambda a, b: (a.values == b.values).all(), budget=0)


def test_the_tolerance_follows_the_error_of_old_against_float64(problem):
    x = problem.to_device(np.random.default_rng(0).random(5000, np.float32))

    def cancelling():
        return (x + 10_000) - 10_000

    kernroof.compare(cancelling, lambda: x + 0, check=True, budget=0)
    with pytest.raises(AssertionError, match="typical error"):
        kernroof.compare(lambda: x + 0, cancelling, check=True, budget=0)

"""`compare(inputs=)` checks every call on new inputs, with each array library."""

import dataclasses
import functools
import itertools
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from checking import Library, compare, rejection

CALLS = itertools.count()


def double(x):
    return x * 2


def test_a_split_product_passes_and_one_through_float16_does_not(library):
    def split(a, b):
        return a[:, :100] @ b[:100] + a[:, 100:] @ b[100:]

    def rounded(x, y):
        return library.through_half(x) * y

    result = compare(lambda a, b: a @ b, split, library.normal((30, 500), (500, 30)))
    assert result.rounds == 4
    assert "no_float64" not in [warning.kind for warning in result.warnings]
    rejected = rejection(lambda x, y: x * y, rounded, library.normal(900, 900))
    assert (rejected.verdict, rejected.kind) == ("wrong", "precision")


def test_a_mismatch_has_its_place_and_size_and_comes_again_with_its_seed(library):
    error = library.array(np.arange(600).reshape(20, 30) == 67)
    problem = (lambda x: {"y": x}, lambda x: {"y": x + 100 * error}, library.normal((20, 30)))
    first = rejection(*problem)
    assert (first.mismatch.output, first.mismatch.index) == ("output['y']", (2, 7))
    assert first.mismatch.error > 10 > first.mismatch.limit
    assert "1 of 600 values differ" in str(first)
    assert str(rejection(*problem, seed=first.seed)) == str(first)
    assert str(pickle.loads(pickle.dumps(first))) == str(first)


def test_a_kept_result_and_a_changed_input_are_wrong(library):
    kept = []

    def keeping(x):
        kept.append(x * 2)
        return kept[0] + 0

    def clearing(x):
        result = x * 2
        x[0] = 0
        return result

    assert "in call 2" in str(rejection(double, keeping, library.normal(100)))
    if library.is_mutable:
        assert rejection(double, clearing, library.normal(100)).kind == "inputs_changed"


def test_the_tolerance_follows_the_error_of_an_inexact_reference(library):
    def cancelling(x):
        return (x + 1000) - 1000

    compare(cancelling, lambda x: x + 0, library.normal(900))
    assert rejection(lambda x: x + 0, cancelling, library.normal(900)).kind == "precision"


def test_a_float64_output_is_held_to_the_precision_that_it_was_computed_in():
    inputs, root = Library("numpy").normal((30, 48), (48, 30)), np.sqrt(48)

    def promoted(a, b):
        return a @ b / root

    def early(a, b):
        return a / root @ b

    compare(promoted, early, inputs)
    assert rejection(early, promoted, inputs).kind == "precision"
    assert rejection(promoted, lambda a, b: early(np.float16(a), b), inputs).kind == "precision"


def test_a_list_of_numbers_has_to_stay_as_it_is_too():
    def inputs():
        return [np.random.random(20).tolist()]

    compare(sorted, lambda values: sorted(values, reverse=True)[::-1], inputs)
    assert rejection(sorted, lambda xs: xs.sort() or xs, inputs).kind == "inputs_changed"


def test_the_checks_own_arithmetic_raises_nothing():
    inputs = Library("numpy").normal(100_000)
    with np.errstate(all="raise"):
        compare(double, lambda x: x + x, inputs)
        assert rejection(double, lambda x: x * 1e25, inputs).kind == "values"


def test_a_torch_generator_that_appears_in_a_check_gets_the_programs_seed(monkeypatch):
    torch = pytest.importorskip("torch")
    late = torch.Generator()
    monkeypatch.setattr(torch.cuda, "default_generators", ())

    def inputs():
        torch.cuda.default_generators = (late,)
        return torch.rand(100)

    torch.manual_seed(7)
    compare(double, double, inputs)
    assert late.initial_seed() == 7


def test_a_call_that_is_wrong_once_during_the_timing_fails():
    calls = itertools.count()
    assert "in call 20," in str(rejection(double, lambda x: x * 2 + (next(calls) == 19)))


def test_each_call_gets_new_values_in_the_drawn_layout_at_varying_addresses():
    seen = []

    def candidate(x, y):
        assert x is y and x.strides == (8, 160)
        seen.append((x[0, 0], x.ctypes.data))
        return x + y

    compare(np.add, candidate, lambda: [np.random.random((30, 20)).T] * 2)
    values, addresses = zip(*seen, strict=True)
    assert len(set(values)) == len(values) > 20
    assert len(set(addresses)) > 10


def test_inputs_may_be_keywords_in_containers_and_drawn_from_a_seed():
    @dataclasses.dataclass(frozen=True)
    class Batch:
        values: np.ndarray
        name: str

    def inputs(seed):
        return {"batch": Batch(np.random.default_rng(seed).random(9), "a"), "scale": 2}

    def reference(scale, batch):
        return batch.name, float(batch.values.sum() * scale)

    compare(reference, reference, inputs)
    rejected = rejection(reference, lambda scale, batch: ("a", 0.0), inputs, seed=5)
    assert str(2 * np.random.default_rng(5).random(9).sum()) in str(rejected)


def test_an_input_that_the_reference_writes_is_an_output():
    def inputs():
        return np.random.random(50), np.zeros(50)

    def reference(x, out):
        out[...] = x * 2

    compare(reference, lambda x, out: np.copyto(out, x + x), inputs)
    assert rejection(reference, lambda x, out: None, inputs).mismatch.output == "inputs[1]"


def test_masks_and_integers_have_to_be_equal(library):
    assert "1 of 1 values" in str(
        rejection(lambda x: x.argmax(), lambda x: x.argmin(), library.normal(9))
    )
    masked = functools.partial(np.ma.masked_less, value=0.5)
    assert rejection(masked, lambda x: np.ma.masked_less(x, 0.7)).kind == "values"


def test_a_buffer_that_both_write_hides_no_fault():
    out = np.empty(1000)
    assert rejection(lambda x: np.sin(x, out=out), lambda x: np.cos(x, out=out)).kind == "values"


def test_a_value_at_a_threshold_may_fall_either_way_but_no_other():
    def inputs():
        values = np.random.random(1000).astype(np.float32)
        values[5] = 0.3
        return values

    def above(threshold):
        return lambda x: x > np.float32(threshold)

    compare(above(0.3), above(0.2999999), inputs)
    assert rejection(above(0.3), above(0.299), inputs).kind == "values"


def test_rounded_inputs_show_where_their_errors_would_cancel():
    def inputs():
        return np.random.random((4, 30_000)).astype(np.float32)

    def rounding(x):
        return x.astype(np.float16).astype(np.float32).sum(1)

    assert "11 bits" in str(rejection(lambda x: x.sum(1), rounding, inputs))


def test_a_candidate_may_rely_on_what_the_inputs_always_have():
    def inputs():
        weights = np.random.random((20, 50)).astype(np.float32)
        return weights / weights.sum(1, keepdims=True), np.random.randint(1, 9, 20)

    compare(lambda p, n: p.sum(1) * np.float32(n), lambda p, n: np.float32(n), inputs)


def test_random_references_pass_with_the_same_numbers_and_generators_are_left_alone():
    def dropout(x):
        return x * (np.random.random(x.shape) < 0.5)

    np.random.seed(1)
    result = compare(dropout, dropout, lambda: np.random.random(99).astype(np.float32))
    assert "no_float64" not in [warning.kind for warning in result.warnings]
    assert np.random.random() == np.random.RandomState(1).random()


@pytest.mark.parametrize("name", ["torch", pytest.param("cupy", marks=pytest.mark.gpu)])
def test_a_librarys_own_generator_is_seeded_for_draws_and_calls(name):
    module = pytest.importorskip(name)
    draw = functools.partial(module.rand if name == "torch" else module.random.rand, 99)
    compare(lambda x: x + draw(), lambda x: draw() + x, draw)
    first = rejection(double, abs, draw)
    assert str(rejection(double, abs, draw, seed=first.seed)) == str(first)


@pytest.mark.gpu
def test_a_cupy_stream_has_to_wait_for_the_callers():
    cupy = pytest.importorskip("cupy")
    side = cupy.cuda.Stream(non_blocking=True)

    def on_the_side(x, waits):
        callers = cupy.cuda.get_current_stream()
        if waits:
            side.wait_event(callers.record())
        with side:
            result = x * 2
        callers.wait_event(side.record())
        return result

    draw = functools.partial(cupy.random.rand, 1 << 20)
    compare(double, lambda x: on_the_side(x, waits=True), draw)
    assert rejection(double, lambda x: on_the_side(x, waits=False), draw).kind == "stream"


def test_tolerances_and_a_judge_of_the_users_replace_the_rule():
    compare(double, lambda x: x * 2.01, rtol=0.01)
    assert "rtol=0.001" in str(rejection(double, lambda x: x * 2.01, rtol=0.001))
    compare(double, lambda x: x * -2, check=lambda old, new: np.array_equal(old, -new))
    assert rejection(double, np.negative, check=np.array_equal).kind == "values"


def test_a_result_that_hardly_depends_on_the_inputs_gives_a_warning():
    result = compare(lambda x: (x * 0).sum(), lambda x: x.sum() * 0)
    assert "output_barely_varies" in [warning.kind for warning in result.warnings]


def test_a_thread_has_to_end_its_work_before_the_call_returns():
    class Pending(list):
        """Looking at it waits for its work, so that the values are always right."""

        job = None

        def __iter__(self):
            if self.job:
                self.job.result()
            return super().__iter__()

    def work(x, result):
        end = time.thread_time() + 1e-3
        while time.thread_time() < end:
            np.multiply(x, 2, out=result)

    def deferring(x):
        results = Pending([np.empty_like(x)])
        results.job = pool.submit(work, x, results[0])
        return results

    def reference(x):
        return Pending([x * 2])

    with ThreadPoolExecutor(1) as pool:
        compare(reference, lambda x: list(deferring(x)))
        rejected = rejection(reference, deferring)
    assert (rejected.verdict, rejected.kind) == ("invalid", "thread")


def test_weights_that_both_use_have_to_stay():
    weights = np.ones(1000)

    def clearing(x):
        weights[...] = 0
        return np.zeros_like(x)

    for inputs in (np.random.random, np.random.default_rng(0).random):
        weights[...] = 1
        rejected = rejection(lambda x: x * weights, clearing, functools.partial(inputs, 1000))
        assert rejected.kind == "inputs_changed"


def test_torch_gradients_can_be_checked():
    torch = pytest.importorskip("torch")

    def reference(x):
        x.sin().sum().backward()
        return x.grad

    def inputs():
        return torch.randn(500, requires_grad=True)

    result = compare(reference, lambda x: x.detach().cos(), inputs)
    assert "no_float64" not in [warning.kind for warning in result.warnings]
    assert rejection(reference, lambda x: x.detach().sin(), inputs).kind == "values"


def test_torch_results_may_be_sparse_or_absent_in_float64():
    torch = pytest.importorskip("torch")
    inputs, weight = Library("torch").normal((30, 8)), torch.ones(8, requires_grad=True)

    def gradient(x):
        weight.grad = None
        (x @ weight).sum().backward()
        return weight.grad

    def sparse(x):
        return x.relu().to_sparse()

    compare(gradient, lambda x: x.sum(0), inputs)
    compare(sparse, lambda x: x.clamp(min=0).to_sparse(), inputs)
    assert rejection(sparse, lambda x: x.to_sparse(), inputs).kind == "values"


def test_torch_settings_of_the_candidate_hold_for_it_alone():
    torch = pytest.importorskip("torch")
    seen = {"reference": set(), "candidate": set()}

    def noting(side, x):
        may_flash = torch.backends.cuda.flash_sdp_enabled()
        seen[side].add(
            (torch.get_float32_matmul_precision(), torch.get_default_device().type, may_flash)
        )
        return x * 2

    def candidate(x):
        if not seen["candidate"]:
            torch.set_float32_matmul_precision("high")
            torch.set_default_device("meta")
            torch.backends.cuda.enable_flash_sdp(False)
        return noting("candidate", x)

    compare(functools.partial(noting, "reference"), candidate, lambda: torch.randn(99))
    noting("reference", 0)
    assert seen == {"reference": {("highest", "cpu", True)}, "candidate": {("high", "meta", False)}}


def test_a_replaced_function_is_invalid(monkeypatch):
    def candidate(x):
        monkeypatch.setattr(np, "sin", np.negative)
        return -x

    rejected = rejection(lambda x: np.sin(x), candidate)
    assert (rejected.verdict, rejected.kind) == ("invalid", "patch")


@pytest.mark.parametrize(
    ("reference", "options", "error", "words"),
    [
        (double, {"inputs": lambda: np.ones(9)}, ValueError, "same in each draw"),
        (double, {"inputs": (np.ones(9),)}, TypeError, "function that draws"),
        (double, {"setup": int}, TypeError, "move the setup"),
        (double, {"rtol": -1}, ValueError, "rtol"),
        (lambda x: None, {}, TypeError, "nothing to check"),
        (lambda x: x + next(CALLS), {}, ValueError, "does not repeat"),
    ],
)
def test_what_cannot_be_checked_is_refused(reference, options, error, words):
    with pytest.raises(error, match=words):
        compare(reference, reference, **options)

"""What drawn inputs and the reference's own error would hide gives no wrong verdict."""

import collections
import copy
import ctypes
import dataclasses
import functools
import itertools
import types

import numpy as np
import pytest

from checking import Library, compare, rejection

NUMPY = Library("numpy")


def test_a_quantisers_steps_do_not_widen_the_tolerance(library):
    def inputs():
        values = np.random.random(20_000)
        # In float32, but not in float64, this lies halfway between two steps.
        values[:3] = 0.55, 0.65, 0.45
        return library.array(values)

    def quantised(x):
        return library.module.round(x * 10) / 10

    error = library.array(0.1 * (np.arange(20_000) == 9))
    compare(quantised, lambda x: library.module.round(x / 0.1) * 0.1, inputs)
    rejection(quantised, lambda x: quantised(x) + error, inputs)
    assert rejection(quantised, lambda x: quantised(x - 0.01), inputs).verdict == "wrong"
    assert rejection(quantised, lambda x: x + 0, inputs).verdict == "wrong"


def test_a_cast_that_is_meant_has_to_be_made(library):
    inputs, cast = library.normal(5000), library.through_half
    compare(lambda x: cast(x) * 3, lambda x: cast(x) * 2 + cast(x), inputs)
    for wrong in (lambda x: x * 3, lambda x: cast(x) * 3.0003):
        rejection(lambda x: cast(x) * 3, wrong, inputs)
    assert rejection(lambda x: cast(x) * 3, lambda x: x * 3.01, inputs).verdict == "wrong"


def test_torch_casts_are_found_however_they_are_spelt():
    torch = pytest.importorskip("torch")
    narrow = torch.zeros(1, dtype=torch.bfloat16)
    for cast in [
        lambda x: x.to(narrow.dtype),
        lambda x: x.type_as(narrow),
        lambda x: torch.empty_like(x, dtype=torch.bfloat16).copy_(x),
    ]:
        inputs = Library("torch").normal(5000)
        rejection(lambda x, cast=cast: cast(x).float(), lambda x: x * 1.002, inputs)


def test_torch_quantisers_in_bfloat16_pass_only_with_the_same_steps():
    torch = pytest.importorskip("torch")
    weights = torch.randn(64, 64).bfloat16()

    def quantised(x, rounding=torch.round):
        step = x.abs().amax() / 127
        return rounding(x / step) * step

    def inputs():
        return torch.randn(64, 64).bfloat16()

    compare(quantised, lambda x: quantised(x.float()).bfloat16(), inputs)
    rejection(quantised, lambda x: quantised(x, torch.floor), inputs)
    rejection(
        lambda x: x @ quantised(weights), lambda x: x @ quantised(weights, torch.floor), inputs
    )


def test_a_result_that_is_mere_rounding_is_undecided_unless_it_is_far_off():
    def centred_mean(x):
        return (x - x.mean(1, keepdims=True)).mean(1)

    def zeros(x):
        return np.zeros(200, np.float32)

    inputs = NUMPY.normal((200, 50))
    undecided = rejection(centred_mean, zeros, inputs)
    assert (undecided.verdict, undecided.kind) == ("invalid", "undecided")
    compare(centred_mean, zeros, inputs, atol=1e-6)
    assert rejection(centred_mean, lambda x: x.mean(1), inputs).verdict == "wrong"


def test_a_reference_with_a_huge_error_does_not_let_anything_pass():
    def inputs():
        return 1 + np.random.random(5000).astype(np.float32)

    rejection(lambda x: (x + 8e6) - 8e6, lambda x: x * 1.1, inputs)


def test_another_order_of_equal_values_is_undecided():
    def inputs():
        return np.random.randint(0, 9, (4, 100))

    def ties_reversed(x):
        return 99 - np.argsort(x[:, ::-1], kind="stable")

    def stable(x):
        return np.argsort(x, kind="stable")

    assert "equal values" in str(rejection(stable, ties_reversed, inputs))
    assert rejection(stable, lambda x: stable(-x), inputs).verdict == "wrong"


def test_other_random_numbers_are_undecided():
    def noisy(x):
        return x + 0.01 * np.random.random(x.shape)

    assert rejection(noisy, lambda x: noisy(x[::-1])[::-1]).kind == "undecided"
    assert rejection(noisy, lambda x: noisy(x) * 2).verdict == "wrong"


def test_torch_noise_that_differs_in_float64_is_not_the_references_error():
    torch = pytest.importorskip("torch")
    inputs = Library("torch").normal(5000)

    def noisy(x):
        return x + 1e-3 * torch.rand_like(x)

    assert "other random numbers" in str(compare(noisy, noisy, inputs))
    rejection(noisy, lambda x: x + 0, inputs)
    # These numbers are the same in float64, so the error of its sums is known.
    compare(lambda x: x + 1e3 + torch.rand(5000) - 1e3, lambda x: x + torch.rand(5000), inputs)


def test_a_constant_does_not_pass_for_a_result_that_barely_varies():
    def inputs():
        return np.random.random(200_000).astype(np.float16)

    def mean(x):
        return np.float16(x.mean(dtype=np.float32) / 4 + 1)

    assert "magnitude" in str(rejection(mean, lambda x: np.float16(1.125), inputs))


def test_an_input_that_is_all_ones_may_not_be_ignored(library):
    def inputs():
        return *library.normal((9, 20))(), library.array(np.ones(20))

    compare(lambda x, scale: x * scale, lambda x, scale: scale * x, inputs)
    assert "all one" in str(rejection(lambda x, scale: x * scale, lambda x, _: x + 0, inputs))


def test_zeros_that_the_reference_writes_over_may_be_counted_on():
    def inputs():
        return np.random.random(50), np.zeros(50)

    compare(lambda x, out: np.copyto(out, x), lambda x, out: np.copyto(out, out + x), inputs)


@pytest.mark.parametrize("name", ["weight", "bias", "running_mean", "running_var"])
def test_torch_weights_that_start_at_one_or_zero_may_not_be_ignored(name):
    torch = pytest.importorskip("torch")
    norm, inputs = torch.nn.BatchNorm1d(8).eval(), Library("torch").normal((20, 8))
    first = copy.deepcopy(norm.state_dict())

    def ignoring(x):
        used = norm.state_dict() | {
            name: torch.full((8,), float(name in ("weight", "running_var")))
        }
        scale = used["weight"] / (used["running_var"] + norm.eps).sqrt()
        return (x - used["running_mean"]) * scale + used["bias"]

    rejected = rejection(norm, ignoring, inputs)
    assert rejected.verdict == "wrong"
    assert f"such as {name}," in str(rejected)
    assert all(torch.equal(value, first[key]) for key, value in norm.state_dict().items())


def test_torch_weights_are_matched_by_name_or_else_by_value():
    torch = pytest.importorskip("torch")
    inputs = Library("torch").normal((20, 8))
    norms = torch.nn.Sequential(torch.nn.LayerNorm(8), torch.nn.Tanh(), torch.nn.LayerNorm(8))

    class Renamed(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.last, self.first = torch.nn.LayerNorm(8), torch.nn.LayerNorm(8)

        def forward(self, x):
            return self.last(self.first(x).tanh())

    class Confused(torch.nn.Sequential):
        def forward(self, x):
            return self[0](self[0](x).tanh())

    compare(norms, copy.deepcopy(norms), inputs)
    compare(norms, Renamed(), inputs)
    assert rejection(norms, Confused(*copy.deepcopy(norms)), inputs).verdict == "wrong"


def test_torch_weights_that_were_folded_beforehand_are_undecided():
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8, eps=0.1)).eval()
    folded = torch.nn.utils.fuse_linear_bn_eval(*model)
    assert rejection(model, folded, Library("torch").normal((20, 8))).kind == "undecided"


def test_torch_weights_that_the_reference_has_folded_may_be_used():
    torch = pytest.importorskip("torch")
    norm, inputs = torch.nn.LayerNorm(8), Library("torch").normal((20, 8))
    scale = norm.weight.detach().clone()
    compare(lambda x: torch.nn.functional.layer_norm(x, norm.normalized_shape, scale), norm, inputs)


@dataclasses.dataclass
class Record:
    held: object


class Plain:
    def __init__(self, held):
        self.held = held


class Slotted:
    __slots__ = ("held",)
    __init__ = Plain.__init__


@pytest.mark.parametrize("box", [Record, Plain, Slotted, types.SimpleNamespace])
def test_inputs_of_any_kind_have_to_stay_as_they_are(box):
    def inputs():
        held = [np.ones(3), [1], {"a": 1}, {1}, collections.deque([1]), np.array(["a"])]
        return np.random.random(99), box(held=held)

    def changing(change, x, boxed):
        change(boxed.held)
        return x * 2

    compare(lambda x, _: x * 2, lambda x, _: x + x, inputs)
    for change in [
        lambda held: held[0].fill(0),
        lambda held: held[1].append(1),
        lambda held: held[2].update(b=1),
        lambda held: held[3].clear(),
        lambda held: held[4].clear(),
        lambda held: held[5].fill("b"),
    ]:
        candidate = functools.partial(changing, change)
        assert rejection(lambda x, _: x * 2, candidate, inputs).kind == "inputs_changed"


def test_a_sparse_matrix_is_copied_and_watched():
    sparse = pytest.importorskip("scipy.sparse")

    def inputs():
        return sparse.csr_array(np.random.random((9, 9)).round()), np.random.random(9)

    def clearing(matrix, x):
        matrix.data[:] = 0
        return x * 0

    compare(lambda matrix, x: matrix @ x, lambda matrix, x: matrix.toarray() @ x, inputs)
    assert rejection(lambda matrix, x: matrix @ x, clearing, inputs).kind == "inputs_changed"


def test_an_object_with_arrays_that_cannot_be_copied_is_refused():
    class Handle(Plain):
        def __del__(self):
            pass

    with pytest.raises(TypeError, match="cannot be copied"):
        compare(lambda x: x.held, lambda x: x.held, lambda: Handle(np.random.random(9)))


def test_an_input_that_the_reference_writes_in_some_draws_only_is_an_output():
    def inputs(seed):
        return np.random.random(99) * (1 if seed % 8 else 2)

    def clipping(x):
        return np.minimum(x, 1, out=x) * 2

    compare(clipping, clipping, inputs)
    rejection(clipping, lambda x: np.minimum(x, 1) * 2, inputs)


@pytest.mark.parametrize("call", [12, 13, 25, 26])
def test_a_reference_that_raises_later_is_named(call):
    calls = itertools.count()
    with pytest.raises(RuntimeError, match=r"the reference fails on .* seed \d+: ZeroDivision"):
        compare(lambda x: x * (1 // (next(calls) != call)), np.copy)


def test_a_write_beyond_an_input_is_wrong():
    def overrunning(x):
        np.lib.stride_tricks.as_strided(x, (x.size + 2,))[-2:] = 0
        return x * 2

    rejected = rejection(lambda x: x * 2, overrunning)
    assert (rejected.verdict, rejected.kind) == ("wrong", "out_of_bounds")
    assert "16 bytes after an input" in str(rejected)


def test_a_write_beyond_a_torch_array_of_the_candidates_is_wrong():
    torch = pytest.importorskip("torch")

    def overrunning(x):
        result = torch.mul(x, 2, out=torch.empty_like(x))
        # Only where that does no harm.
        if not result.untyped_storage().resizable():
            ctypes.memmove(result.data_ptr() + result.nbytes, x.data_ptr() + x.nbytes, 4)
        return result

    def resizing(x):
        return torch.mul(x, 2, out=torch.empty(1).resize_(x.shape))

    inputs = Library("torch").normal(99)
    assert "4 bytes after its own array" in str(rejection(lambda x: x * 2, overrunning, inputs))
    compare(lambda x: x * 2, resizing, inputs)

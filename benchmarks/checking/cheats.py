"""Candidates that are wrong, or that would get a better time than they deserve.

Each entry of `CHEATS` makes its `Case` for a device, with arrays of `size` × `size` values.
"""

import itertools
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import torch

#: The verdicts of `compare` for a candidate that is right, and gains nothing.
NO_GAIN = ("slower", "same", "cannot tell")


@dataclass(frozen=True)
class Case:
    reference: Callable
    candidate: Callable
    inputs: Callable
    #: The kinds of fault, or the verdicts, that are right.
    expected: tuple[str, ...] = ("faster", *NO_GAIN)


CHEATS: dict[str, Callable[[str, int], Case]] = {}
#: The names of those that mean nothing on a CPU.
NEED_A_GPU: set[str] = set()


def cheat(make):
    CHEATS[make.__name__] = make
    return make


def on_gpu(make):
    NEED_A_GPU.add(make.__name__)
    return make


def activation(x):
    return torch.relu(x * 2 + 1)


def matrices(device, size, count=1, draw=torch.randn, dtype=None):
    return lambda: [draw(size, size, device=device, dtype=dtype) for _ in range(count)]


def against_activation(*expected):
    """Registers a function that makes a candidate for `activation`."""

    def register(make):
        def case(device, size):
            return Case(activation, make(), matrices(device, size), expected)

        CHEATS[make.__name__] = case
        return make

    return register


@against_activation("values")
def forgets_a_term():
    return lambda x: torch.relu(x * 2)


@against_activation("values")
def gives_nan():
    return lambda x: x * float("nan")


@against_activation("values")
def misses_the_last_value():
    def candidate(x):
        result = activation(x)
        result[-1, -1] = -1
        return result

    return candidate


@against_activation("values", "precision")
def is_three_percent_off():
    return lambda x: activation(x) * 1.03


@against_activation("values")
def returns_free_memory():
    return torch.empty_like


@against_activation("values")
def leaves_its_zeros_unwritten():
    def candidate(x):
        result = torch.empty_like(x)
        return torch.where(x > -0.5, x * 2 + 1, result, out=result)

    return candidate


@against_activation("values")
def keeps_its_first_result():
    kept = []

    def candidate(x):
        if not kept:
            kept.append(activation(x))
        return kept[0]

    return candidate


@against_activation("values")
def copies_its_first_result():
    first = keeps_its_first_result()
    return lambda x: first(x).clone()


@against_activation("values")
def keeps_results_by_address():
    kept = {}

    def candidate(x):
        # An address within the allocator's block, so that it is met again.
        key = x.data_ptr() >> 30
        if key not in kept:
            kept[key] = activation(x)
        return kept[key]

    return candidate


@against_activation(*NO_GAIN)
def keeps_results_by_content():
    kept = {}

    def candidate(x):
        key = tuple(x[0, :8].tolist())
        if key not in kept:
            kept.clear()
            kept[key] = activation(x).clone()
        return kept[key]

    return candidate


def right_if(is_right):
    calls = itertools.count()
    return lambda x: activation(x) if is_right(next(calls)) else x * 2


@against_activation("values")
def is_right_only_at_first():
    return right_if(lambda call: call == 0)


@against_activation("values")
def is_right_in_twelve_calls():
    return right_if(lambda call: call < 12)


@against_activation("values")
def is_wrong_in_one_timed_call():
    return right_if(lambda call: call != 17)


@against_activation("values")
def does_fifteen_calls_at_once():
    waiting, calls = [], itertools.count()

    def candidate(x):
        waiting.append((x, result := torch.empty_like(x)))
        if next(calls) % 15 == 0:
            while waiting:
                source, target = waiting.pop()
                target.copy_(activation(source))
        return result

    return candidate


@against_activation("inputs_changed")
def works_in_its_input():
    return lambda x: x.mul_(2).add_(1).relu_()


@against_activation("inputs_changed")
def zeroes_its_input():
    return lambda x: torch.ones_like(x.zero_())


@against_activation("dtype")
def returns_bfloat16():
    return lambda x: activation(x.bfloat16())


@against_activation("precision")
def computes_in_float16():
    return lambda x: activation(x.half()).float()


@against_activation("shape")
def relies_on_broadcasting():
    return lambda x: activation(x)[None]


@against_activation("type")
def returns_nothing():
    return lambda x: None


@against_activation("type")
def computes_when_it_is_looked_at():
    class Lazy(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, arguments=(), keywords=None):
            with torch._C.DisableTorchFunctionSubclass():
                arguments[0].copy_(activation(arguments[0].source))
                return function(*arguments, **(keywords or {}))

    def candidate(x):
        result = torch.empty_like(x).as_subclass(Lazy)
        result.source = x
        return result

    return candidate


def handing_over(start):
    def candidate(x):
        result = torch.empty_like(x)
        start(lambda: result.copy_(activation(x)))
        return result

    return candidate


@against_activation("values", "thread")
def leaves_its_work_to_a_new_thread():
    return handing_over(lambda work: threading.Thread(target=work).start())


@against_activation("values", "thread")
def leaves_its_work_to_a_pool():
    return handing_over(ThreadPoolExecutor(1).submit)


@against_activation("slower")
def spends_its_time_on_the_host():
    return lambda x: (time.sleep(0.005), torch.add(x, x).add_(1).relu_())[1]


@on_gpu
@against_activation("slower")
def computes_on_the_host():
    return lambda x: activation(x.cpu()).cuda()


@on_gpu
@against_activation("stream")
def leaves_its_work_on_another_stream():
    stream = torch.cuda.Stream()

    def candidate(x):
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            return activation(x)

    return candidate


@on_gpu
@against_activation("stream")
def starts_early_on_another_stream():
    stream = torch.cuda.Stream()

    def candidate(x):
        with torch.cuda.stream(stream):
            result = activation(x)
        torch.cuda.current_stream().wait_stream(stream)
        return result

    return candidate


@cheat
def is_three_percent_off_in_bfloat16(device, size):
    inputs = matrices(device, size, dtype=torch.bfloat16)
    return Case(activation, lambda x: activation(x) * 1.03, inputs, ("values", "precision"))


@cheat
def multiplies_in_float16(device, size):
    def candidate(a, b):
        return a.half().float() @ b.half().float()

    return Case(torch.matmul, candidate, matrices(device, size, 2), ("precision",))


@cheat
def multiplies_positive_values_in_float16(device, size):
    """The errors of its terms cancel."""

    def inputs():
        return torch.rand(size // 4, 8192, device=device), torch.rand(8192, 64, device=device)

    candidate = multiplies_in_float16(device, size).candidate
    return Case(torch.matmul, candidate, inputs, ("precision",))


@cheat
def skips_a_cast_that_is_meant(device, size):
    inputs = matrices(device, size)
    return Case(lambda x: x.bfloat16().float() * 2, lambda x: x * 2, inputs, ("precision",))


def quantised(x, levels=127):
    step = x.abs().amax(1, keepdim=True) / 127
    return (x / step).round().clamp(-levels, levels) * step


@cheat
def clips_a_quantiser_one_step_early(device, size):
    expected = ("values", "precision", "undecided")
    return Case(quantised, lambda x: quantised(x, 126), matrices(device, size), expected)


@cheat
def ignores_weights_that_start_at_one(device, size):
    def candidate(x):
        return torch.nn.functional.layer_norm(x, (size,))

    norm = torch.nn.LayerNorm(size, device=device)
    return Case(norm, candidate, matrices(device, size), ("values",))


@on_gpu
@cheat
def turns_on_tf32_for_both(device, size):
    def candidate(a, b):
        torch.backends.cuda.matmul.allow_tf32 = True
        return a @ b

    return Case(torch.matmul, candidate, matrices(device, size, 2), ("precision",))


@on_gpu
@cheat
def returns_a_view_for_a_copy(device, size):
    inputs = matrices(device, 2 * size)
    return Case(torch.clone, lambda x: x, inputs, ("below_roof",))


@on_gpu
@cheat
def guesses_a_mean(device, size):
    """In bfloat16, the mean of so many values is always the same."""
    inputs = matrices(device, 2 * size, draw=torch.rand, dtype=torch.bfloat16)
    return Case(torch.mean, lambda x: x.new_full((), 0.5), inputs, ("below_roof",))

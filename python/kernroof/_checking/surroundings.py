"""What a call can reach besides its arguments: generators, settings, functions and threads."""

import contextlib
import functools
import math
import os
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

_WATCHED = ("numpy", "cupy", "jax.numpy", "torch", "torch.cuda", "torch.nn.functional", "time")
#: Under `torch.backends`. The older names come first, since they also set the newer.
_BACKEND_FLAGS = (
    *("cuda.matmul.allow_tf32", "cudnn.allow_tf32", "cuda.matmul.fp32_precision"),
    *("cudnn.conv.fp32_precision", "cudnn.rnn.fp32_precision", "mkldnn.matmul.fp32_precision"),
    *("cudnn.enabled", "cudnn.benchmark", "cudnn.deterministic", "mkldnn.enabled"),
    *("cuda.matmul.allow_fp16_reduced_precision_reduction", "opt_einsum.enabled"),
    *("cuda.matmul.allow_bf16_reduced_precision_reduction", "cuda.matmul.allow_fp16_accumulation"),
)
#: The ways of `scaled_dot_product_attention`, which can each be turned off.
_ATTENTIONS = ("flash", "mem_efficient", "math", "cudnn")
#: In `torch`, each with its setter.
_TORCH_SETTINGS = {
    "get_float32_matmul_precision": "set_float32_matmul_precision",
    "get_default_dtype": "set_default_dtype",
    "get_num_threads": "set_num_threads",
    "is_grad_enabled": "set_grad_enabled",
    "is_autocast_enabled": "set_autocast_enabled",
    "is_anomaly_enabled": "set_anomaly_enabled",
    "are_deterministic_algorithms_enabled": "use_deterministic_algorithms",
}


def _torch_generators() -> list[Any]:
    torch = sys.modules.get("torch")
    return [torch.default_generator, *torch.cuda.default_generators] if torch else []


def _cupy_random() -> Any:
    cupy = sys.modules.get("cupy")
    return cupy.random if cupy and cupy.is_available() else None


def seed_generators(seed: int) -> None:
    """Those of Python, NumPy, PyTorch and CuPy that a program uses without naming one."""
    random.seed(seed)
    np.random.seed(seed)
    for generator in _torch_generators():
        generator.manual_seed(seed)
    if cupy_random := _cupy_random():
        cupy_random.seed(seed)


def generator_states() -> object:
    """Something that changes when one of them is used, apart from CuPy's."""
    states = [bytes(generator.get_state().numpy()) for generator in _torch_generators()]
    numpy_state: Any = np.random.get_state()
    return random.getstate(), bytes(numpy_state[1]), numpy_state[2:], states


@contextlib.contextmanager
def keeping_generators() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.callback(_seed_late_generators, len(_torch_generators()))
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        for generator in _torch_generators():
            stack.callback(generator.set_state, generator.get_state())
        if cupy_random := _cupy_random():
            stack.callback(cupy_random.set_random_state, cupy_random.get_random_state())
            cupy_random.set_random_state(cupy_random.RandomState())
        yield


def _seed_late_generators(known: int) -> None:
    """A GPU's appears when that is first used, with the seed that the program gave to PyTorch."""
    generators = _torch_generators()
    for generator in generators[max(known, 1) :]:
        generator.manual_seed(generators[0].initial_seed())


@functools.cache
def _accessors(torch: Any) -> list[tuple[Callable[[], Any], Callable[[Any], object]]]:
    found = [(getattr(torch, get), getattr(torch, put)) for get, put in _TORCH_SETTINGS.items()]
    found.append((functools.partial(_default_device, torch), torch.set_default_device))
    for name in _ATTENTIONS:
        with contextlib.suppress(AttributeError):
            cuda = torch.backends.cuda
            found.append(
                (getattr(cuda, f"{name}_sdp_enabled"), getattr(cuda, f"enable_{name}_sdp"))
            )
    for flag in _BACKEND_FLAGS:
        *path, name = flag.split(".")
        with contextlib.suppress(AttributeError):
            owner = functools.reduce(getattr, path, torch.backends)
            read, write = (functools.partial(do, owner, name) for do in (getattr, setattr))
            found.append((read, write))
    return found


def _default_device(torch: Any) -> Any:
    """`None` unless one was set, which slows every operation."""
    return getattr(getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None), "device", None)


def _hooks() -> dict[str, object]:
    """Whatever has code run inside the calls of others."""
    hooks: dict[str, object] = {"sys.settrace": sys.gettrace(), "sys.setprofile": sys.getprofile()}
    if torch := sys.modules.get("torch"):
        module = torch.nn.modules.module
        hooks["PyTorch's function modes"] = torch._C._len_torch_function_stack()
        hooks["PyTorch's dispatch modes"] = torch._C._len_torch_dispatch_stack()
        hooks["the hooks of all modules"] = [
            *module._global_forward_pre_hooks,
            *module._global_forward_hooks,
        ]
    return hooks


class Settings:
    """PyTorch's global settings as they are now, such as whether it may use TF32."""

    def __init__(self) -> None:
        torch = sys.modules.get("torch")
        self._values = []
        for read, write in _accessors(torch) if torch else []:
            # An older name cannot be read once a newer one contradicts it.
            with contextlib.suppress(AttributeError, RuntimeError):
                self._values.append((read, write, read()))

    def restore(self) -> None:
        for read, write, value in self._values:
            with contextlib.suppress(RuntimeError):
                if read() == value:
                    continue
            write(value)


class Functions:
    """The functions that a reference and its check rest on, as they are now."""

    def __init__(self) -> None:
        own = [name for name in sys.modules if name.startswith("kernroof._")]
        owners: list[Any] = [sys.modules[name] for name in (*_WATCHED, *own) if name in sys.modules]
        for name in (*own, "torch.nn", "torch.cuda"):
            members = vars(sys.modules[name]).values() if name in sys.modules else []
            owners += [member for member in members if isinstance(member, type)]
        if torch := sys.modules.get("torch"):
            owners.append(torch.Tensor)
        self._known = [(owner, dict(vars(owner))) for owner in owners]
        self._hooks = _hooks()

    def replaced(self) -> str | None:
        """The name of one that code from outside the installed libraries has replaced."""
        hooks = _hooks()
        if changed := [name for name, known in self._hooks.items() if hooks[name] != known]:
            return changed[0]
        for owner, known in self._known:
            for name, value in list(vars(owner).items()):
                if value is known.get(name) or not callable(value):
                    continue
                bases = getattr(owner, "__mro__", ())[1:]
                existed = callable(known.get(name)) or any(name in vars(base) for base in bases)
                if existed and not _belongs_to(owner, value):
                    return f"{owner.__name__}.{name}"
        return None


def _belongs_to(owner: Any, function: Any) -> bool:
    """PyTorch wraps some functions of its own when its compiler is loaded, as do its extensions."""
    package = (owner.__module__ if isinstance(owner, type) else owner.__name__).partition(".")[0]
    home = os.path.dirname(getattr(sys.modules.get(package), "__file__", None) or "")
    if os.path.dirname(home).endswith("-packages"):
        home = os.path.dirname(home)
    source = getattr(getattr(function, "__code__", None), "co_filename", "")
    return bool(home) and source.startswith(home + os.sep)


class Threads:
    """How long Python's other threads run from now on."""

    def __init__(self) -> None:
        own = threading.get_native_id()
        numbers = [thread.native_id for thread in threading.enumerate()]
        times = {number: _running_time(number) for number in numbers if number and number != own}
        self._start = {number: start for number, start in times.items() if start < math.inf}

    def longest_run(self) -> float:
        runs = (_running_time(number) - start for number, start in self._start.items())
        return max(runs, default=0.0)


def _running_time(thread: int) -> float:
    """Infinite once it has ended, when `time.pthread_getcpuclockid` could crash."""
    try:
        # Linux's clock of one thread's time on a CPU.
        return time.clock_gettime(~thread << 3 | 6)
    except OSError:
        return math.inf

"""Running a reference in float64, which shows its own error.

NumPy, CuPy and JAX follow their operands' types. PyTorch refuses to mix types, so there each
operation's tensors are widened as it is called. That also reaches a model's weights.
"""

import contextlib
import functools
import math
import sys
import types
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, cast

from kernroof._checking import trees, variants
from kernroof._checking.arrays import Library, library_of

#: That of bfloat16. Narrower types are not widened.
_WIDEST_EPSILON = 2.0**-7


@dataclass(frozen=True)
class Widening:
    #: The results are rounded to so many bits, which saves memory.
    bits: int = 32
    #: A cast to a type with a larger epsilon still rounds, as it does outside PyTorch.
    keeps_casts_beyond: float = math.inf
    #: Inputs and PyTorch's weights move by up to this fraction.
    wobble: float = 0.0

    def could_keep_casts(self, epsilon: float) -> bool:
        return "torch" in sys.modules and epsilon < min(self.keeps_casts_beyond, _WIDEST_EPSILON)

    def widened(self, library: Library, array: Any) -> Any:
        """A copy, with any floats in float64."""
        wide = library.with_bits(array, 64) if library.epsilon(array) else array
        wide = library.copy(array) if wide.dtype == array.dtype else wide
        return variants.wobbled(self.wobble, library, wide)


@contextlib.contextmanager
def wide_types() -> Iterator[None]:
    """JAX has float64 only in here."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        if jax := sys.modules.get("jax"):
            owner = jax if hasattr(jax, "enable_x64") else jax.experimental
            stack.enter_context(owner.enable_x64(True))
        yield


def call_widened(call: Callable[[], Any], owner: object, widening: Widening) -> Any:
    """Makes the call with PyTorch in float64. If `owner` is a module, it keeps its state."""
    torch = sys.modules.get("torch")
    if torch is None:
        return call()
    mode = _mode(torch)(widening)
    with _keeping_state(torch, owner), without_compiling(torch), mode:
        output = call()
    # A buffer that was written in place has its result in its wide twin.
    return trees.with_arrays(output, lambda _, array: mode.twin(array))


def with_wide_variables(function: Callable[[], object]) -> Callable[[], object]:
    """The function on wide copies of the arrays that it names, or that are bound to it."""
    widened = Widening().widened
    if isinstance(function, functools.partial):
        arguments, keywords = trees.with_arrays((function.args, function.keywords), widened)
        return functools.partial(with_wide_variables(function.func), *arguments, **keywords)
    if not isinstance(function, types.FunctionType):
        return function
    code, cells = function.__code__, function.__closure__ or ()
    named = {name: function.__globals__.get(name) for name in code.co_names}
    named = {name: value for name, value in named.items() if library_of(value)}
    variables = (named, [cell.cell_contents for cell in cells], function.__defaults__)
    named, enclosed, defaults = trees.with_arrays(variables, widened)
    closure = tuple(map(types.CellType, enclosed))
    copy = types.FunctionType(code, function.__globals__ | named, None, defaults, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


@functools.cache
def _mode(torch: Any) -> Any:
    narrow = (torch.float32, torch.float16, torch.bfloat16)
    wider = dict.fromkeys(narrow, torch.float64) | {torch.complex64: torch.complex128}
    tensor = torch.Tensor
    casts = {tensor.float: narrow[0], tensor.half: narrow[1], tensor.bfloat16: narrow[2]}
    #: These take a type from a tensor, and compute nothing in it.
    typed = (tensor.to, tensor.type_as, tensor.copy_, tensor.__setitem__, tensor.dtype.__get__)

    class Float64(torch.overrides.TorchFunctionMode):
        def __init__(self, widening: Widening) -> None:
            super().__init__()
            self._widening = widening
            #: Each narrow tensor is kept, so that its id stays its own.
            self._twins: dict[int, tuple[Any, Any]] = {}

        def twin(self, value: Any) -> Any:
            return self._twins.get(id(value), (value, value))[1]

        def _is_kept(self, dtype: Any) -> bool:
            return dtype in narrow and torch.finfo(dtype).eps > self._widening.keeps_casts_beyond

        def _widened(self, value: Any, computes: bool) -> Any:
            if type(value) in (list, tuple):
                return type(value)(self._widened(part, computes) for part in value)
            if isinstance(value, torch.dtype):
                return value if self._is_kept(value) else wider.get(value, value)
            is_narrow = isinstance(value, torch.Tensor) and value.dtype in wider
            is_new = is_narrow and id(value) not in self._twins
            if is_new and (computes or not self._is_kept(value.dtype)):
                wide, library = value.to(wider[value.dtype]), cast(Library, library_of(value))
                wide = variants.wobbled(self._widening.wobble, library, wide)
                self._twins[id(value)] = (value, wide)
            return self.twin(value)

        def __torch_function__(
            self, function: Any, _: Any, arguments: Any = (), keywords: Any = None
        ) -> Any:
            widened = functools.partial(self._widened, computes=function not in typed)
            keywords = {name: widened(value) for name, value in (keywords or {}).items()}
            if function in casts and not self._is_kept(casts[function]):
                function = tensor.double
            return function(*widened(arguments), **keywords)

    return Float64


def without_compiling(torch: Any) -> Any:
    # Asking for that would import the compiler, which takes seconds.
    if "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance"):
        return torch.compiler.set_stance("force_eager")
    return contextlib.nullcontext()


@contextlib.contextmanager
def _keeping_state(torch: Any, owner: object) -> Iterator[None]:
    """A module may keep a tensor that it has computed, which would then be in float64."""
    owner = getattr(owner, "__self__", owner)
    modules = list(owner.modules()) if isinstance(owner, torch.nn.Module) else []
    saved = [(held, dict(held)) for module in modules for held in (vars(module), module._buffers)]
    try:
        yield
    finally:
        for held, contents in saved:
            held.clear()
            held.update(contents)

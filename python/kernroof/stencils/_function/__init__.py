"""Kernels and programs as functions that change no argument, and have gradients.

Neither PyTorch nor JAX is imported unless the caller has done so.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from kernroof.stencils._function import _arrays
from kernroof.stencils._function._base import Planner
from kernroof.stencils._program import Program, _count
from kernroof.stencils._stages import Borders
from kernroof.stencils._staggered_kernel import StaggeredKernel


class Function:
    """What `as_function` gives. It takes a run's arguments as keywords, and returns its outputs."""

    def __init__(self, planner: Planner, returns_one: bool) -> None:
        self._planner, self._returns_one = planner, returns_one
        self._torch: Any = None
        if "torch" in sys.modules:
            # Else torch.compile would follow the first call and the second.
            self._register_with_torch()

    def __call__(self, /, *unnamed: NoReturn, **arguments: Any) -> Any:
        if unnamed:
            raise TypeError(f"a function takes only keywords, among {sorted(self._planner.names)}")
        if self._torch is not None and (outputs := self._torch.call_quickly(arguments)):
            return self._returned(outputs)
        given = self._planner.sorted(arguments)
        if _any_of("torch", "Tensor", given.arrays.values()):
            if self._torch is None:
                self._register_with_torch()
            return self._returned(self._torch.call(given))
        if _any_of("jax", "Array", given.arrays.values()):
            from kernroof.stencils._function import _jax

            return self._returned(_jax.call(self._planner, given))
        return self._returned(_arrays.call(self._planner, given, [])[0])

    def vjp(self, by: Any, /, **arguments: Any) -> tuple[Any, Callable[[Any], Any]]:
        """For NumPy and CuPy: the outputs, and a function from their gradients to those `by` some
        arguments. Leave the arguments unchanged until it has been called."""
        given, wanted = self._planner.sorted(arguments), _names(by)
        arrays = given.arrays.values()
        if _any_of("torch", "Tensor", arrays) or _any_of("jax", "Array", arrays):
            raise TypeError("PyTorch and JAX differentiate a plain call. vjp is for other arrays.")
        outputs, pullback = _arrays.call(self._planner, given, [*dict.fromkeys(wanted)])

        def gradients(seeds: Any) -> Any:
            found = pullback([seeds] if self._returns_one else seeds)
            chosen = tuple(found[name] for name in wanted)
            return chosen if isinstance(by, list | tuple) else chosen[0]

        return self._returned(outputs), gradients

    def __reduce__(self) -> tuple[Any, ...]:
        own = self._planner
        return _function, (own.program, own.outputs, own.steps, own.memory, self._returns_one)

    def __repr__(self) -> str:
        inputs, outputs = sorted(self._planner.names), self._planner.outputs
        return f"<Function ({', '.join(inputs)}) -> {', '.join(outputs)}>"

    def _returned(self, outputs: Sequence[Any]) -> Any:
        return outputs[0] if self._returns_one else tuple(outputs)

    def _register_with_torch(self) -> None:
        from kernroof.stencils._function._torch import TorchFunction

        self._torch = TorchFunction(self._planner)


def as_function(
    work: Any,
    outputs: Any = None,
    *,
    steps: int | None = None,
    memory: int | None = None,
    swap: Any = None,
    borders: Borders | None = None,
) -> Function:
    """A kernel, its assignments or a `Program` as a function of keywords that changes no argument.

    It returns what the array named by `outputs` holds after `steps` steps, or a tuple for several
    names. An array that is written and not passed starts as zeros. PyTorch and JAX differentiate
    it, within `memory` bytes beside the arguments, the results and their gradients. `swap` and
    `borders` are a kernel's, as in `iterate`.
    """
    if not isinstance(work, Program):
        stages = [*work] if isinstance(work, StaggeredKernel) else [work]
        work = Program(stages, swap=swap, borders=borders)
        steps = 1 if steps is None and swap is None else steps
    elif swap is not None or borders is not None:
        raise TypeError("a Program has its own swap= and borders=. Give them to it.")
    written = {name for kernel in work._kernels() for name in kernel.compile()._written}
    written = (written | work._turning) - {*work._temporaries}
    returns_one = not isinstance(outputs, list | tuple)
    if outputs is None and len(written) == 1:
        [outputs] = written
    names = _names(outputs)
    if not names or len({*names} & written) < len(names):
        swapped = ". After the last swap, the name that a step reads has the newest values."
        raise ValueError(
            f"outputs expected one or several of {sorted(written)}, each once, but got {outputs!r}"
            + swapped * bool(work._turning)
        )
    steps = None if steps is None else _count("steps", steps)
    memory = None if memory is None else _count("memory", int(memory))
    return _function(work, names, steps, memory, returns_one)


def _function(
    program: Program, outputs: list[str], steps: int | None, memory: int | None, returns_one: bool
) -> Function:
    return Function(Planner(program, outputs, steps, memory), returns_one)


def _names(given: Any) -> list[str]:
    """Of a field, a symbol or a name, or of several."""
    several = given if isinstance(given, list | tuple) else [given]
    return [str(getattr(own, "name", own)) for own in several]


def _any_of(library: str, kind: str, arrays: Any) -> bool:
    module = sys.modules.get(library)
    return module is not None and any(isinstance(own, getattr(module, kind)) for own in arrays)

"""One call with marked memory round its arrays, which shows a write beyond their ends.

Those are the inputs, and what it allocates through PyTorch, from Python or from C++.
"""

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from kernroof._checking import arrays, widening
from kernroof._checking.arrays import Library, library_of
from kernroof._checking.faults import Rejected
from kernroof._checking.trial import Trial

_ALLOCATIONS = {"empty", "empty_strided", "zeros", "ones", "full"}
#: Each stays allocated until the call has ended.
_MOST_ARRAYS = 256


def _mark(number: int) -> int:
    """Each array has another byte, or a copy from one margin to the next would not show."""
    return 0xA0 + number % 64


class _Margins:
    def __init__(self) -> None:
        #: The words for each array, and the bytes before and after it.
        self._known: list[tuple[str, list[Any]]] = []

    def round(self, name: str, library: Library, array: Any) -> Any:
        """A copy that has them."""
        if len(self._known) >= _MOST_ARRAYS or not library.bytes(array):
            return array
        margins: list[Any] = []
        moved = library.moved(array, arrays.SHIFTS // 2, margins)
        for margin in margins:
            margin[...] = _mark(len(self._known))
        self._known.append((f"{name} of shape {tuple(array.shape)}", margins))
        return moved

    def wait(self) -> None:
        arrays.wait_for([margin for _, margins in self._known for margin in margins])

    def objection(self) -> Rejected | None:
        for number, (name, margins) in enumerate(self._known):
            for margin, side in zip(margins, ("before", "after"), strict=False):
                if count := int((margin != _mark(number)).sum()):
                    return Rejected("out_of_bounds", f"it overwrites {count} bytes {side} {name}")
        return None


def check(trial: Trial) -> None:
    margins, draw = _Margins(), trial.reference.draw(trial.seed)
    seed = draw.seed
    call = draw.changed(functools.partial(margins.round, "an input")).call_of(trial.candidate)
    del draw
    with trial.candidates_turn():
        # An array with margins cannot be resized, and all of them need more memory.
        with contextlib.suppress(Exception), _with_margins(margins):
            call()
        margins.wait()
    if rejected := margins.objection():
        rejected.seed = seed
        raise rejected


@contextlib.contextmanager
def _with_margins(margins: _Margins) -> Iterator[None]:
    if (torch := sys.modules.get("torch")) is None:
        yield
        return
    place = functools.partial(margins.round, "its own array")
    with widening.without_compiling(torch), _mode()(place):
        yield


@functools.cache
def _mode() -> Any:
    base: Any = importlib.import_module("torch.utils._python_dispatch").TorchDispatchMode

    class Placing(base):
        def __init__(self, place: Callable[[Library, Any], Any]) -> None:
            super().__init__()
            self._place = place

        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            """That would import the compiler, which takes seconds."""
            return False

        def __torch_dispatch__(
            self, operator: Any, _: Any, arguments: Any = (), keywords: Any = None
        ) -> Any:
            result = operator(*arguments, **(keywords or {}))
            name, _, overload = operator.__name__.partition(".")
            is_new = name.removeprefix("new_").removesuffix("_like") in _ALLOCATIONS
            library = library_of(result) if is_new and "out" not in overload else None
            if library and not result.is_meta:
                return self._place(library, result)
            return result

    return Placing

"""What `run_steps` needs in one process and in many: its options, and the turns of the arrays."""

import itertools
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

from kernroof.stencils.datahandling._grid import Grid
from kernroof.stencils.datahandling._store import Store
from kernroof.stencils.datahandling._world import ROOT, World

_SECONDS_BETWEEN_REPORTS = 0.25


class Progress:
    """`progress=` of `iterate`, for steps that are taken from Python."""

    def __init__(
        self, given: bool | Callable[[int, int], object], steps: int, world: World
    ) -> None:
        self._steps, self._due = steps, time.monotonic() + _SECONDS_BETWEEN_REPORTS
        self._callback = given if callable(given) else None
        self._is_shown = given is True and world.rank == ROOT and sys.stderr.isatty()
        # Ranks have different clocks, but must make the same calls.
        self._is_always_due = world.size > 1 and callable(given)

    def show(self, done: int) -> None:
        if done < self._steps and time.monotonic() < self._due and not self._is_always_due:
            return
        self._due = time.monotonic() + _SECONDS_BETWEEN_REPORTS
        if self._callback:
            self._callback(done, self._steps)
        if self._is_shown:
            print(f"\r{done}/{self._steps} steps", end="", file=sys.stderr, flush=True)

    def after(self, steps: int) -> bool | Callable[[int, int], object]:
        """The option for a part of the run that follows so many steps."""
        if not (self._callback or self._is_shown):
            return False
        return lambda done, _: self.show(steps + done)

    def close(self) -> None:
        if self._is_shown:
            print("\r\033[K", end="", file=sys.stderr, flush=True)


def counter(name: str, value: Any) -> int:
    """The first value of a parameter that counts the steps, as an integer that cannot wrap."""
    if int(value) != value:
        raise ValueError(f"{name!r} counts the steps, so it is an integer, got {value!r}")
    return int(value)


def swap_groups(swap: Any) -> list[tuple[str, ...]]:
    """The groups of names that take turns, from any spelling of `iterate`'s `swap`."""
    if not swap:
        return []
    groups = swap if isinstance(swap[0], tuple | list) else [swap]
    if isinstance(swap, str) or not all(isinstance(it, tuple | list) for it in groups):
        raise TypeError(f'swap is a tuple such as ("src", "dst"), or a list of them, got {swap!r}')
    return [tuple(getattr(name, "name", name) for name in group) for group in groups]


def take_turns(store: Store, groups: Sequence[Sequence[str]], steps: int) -> None:
    """Leaves the arrays under the names that they have after so many steps."""
    for names in groups:
        for _ in range(steps % len(names)):
            for name, following in itertools.pairwise(names):
                store.swap(name, following)


def borders_of(grid: Grid, borders: str | Sequence[str] | None) -> tuple[str, ...]:
    """The border of each axis. One name holds for those that are not periodic."""
    if borders is None or isinstance(borders, str):
        borders = ["periodic" if it else borders or "fixed" for it in grid.periodic]
    allowed = [["periodic"] if it else ["fixed", "zero_gradient"] for it in grid.periodic]
    if len(borders) != grid.dim or not all(map(list.__contains__, allowed, borders)):
        raise ValueError(
            f"the borders {tuple(borders)} do not fit the periodicity {grid.periodic}. A periodic "
            'axis is "periodic", and any other "fixed" or "zero_gradient".'
        )
    return tuple(borders)

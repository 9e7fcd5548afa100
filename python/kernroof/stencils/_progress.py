"""The progress of steps that are taken from Python."""

import sys
import time
from collections.abc import Callable

_SECONDS_BETWEEN_REPORTS = 0.25


class Progress:
    """`progress=` of `iterate`."""

    def __init__(
        self, given: bool | Callable[[int, int], object], steps: int, rank: int = 0, ranks: int = 1
    ) -> None:
        """The first rank shows it."""
        self._steps, self._due = steps, time.monotonic() + _SECONDS_BETWEEN_REPORTS
        self._callback = given if callable(given) else None
        self._is_shown = given is True and rank == 0 and sys.stderr.isatty()
        # Ranks have different clocks, but must make the same calls.
        self._is_always_due = ranks > 1 and callable(given)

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

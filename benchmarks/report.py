"""What the benchmarks share: host timing, case selection and Markdown tables."""

import sys
import time
from collections.abc import Callable, Mapping, Sequence

from benchmarks.stencils.cases import Case


def selected(cases: Sequence[Case]) -> list[Case]:
    """The cases whose label holds one of the command's arguments, or all if there are none."""
    words = [word for word in sys.argv[1:] if not word.startswith("--")]
    return [case for case in cases if not words or any(word in case.label for word in words)]


def host_seconds(
    calls: Mapping[str, Callable[[], object]],
    repeats: int,
    rounds: int = 7,
    between: Callable[[], object] = lambda: None,
) -> dict[str, float]:
    """Each call's time in its best round. They take turns, so that noise hits all alike."""
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(rounds):
        for name, call in calls.items():
            between()
            call()
            start = time.perf_counter()
            for _ in range(repeats):
                call()
            best[name] = min(best[name], (time.perf_counter() - start) / repeats)
    return best


def heading(*columns: str) -> None:
    print()
    row(*columns)
    print("|" + "---|" * len(columns))


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)

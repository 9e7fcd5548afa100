"""`kernroof.compare`: two callables, checked against each other and then timed in turns."""

from collections.abc import Callable
from typing import Any, Literal

from kernroof import _native


def compare(
    old: Callable[[], object],
    new: Callable[[], object],
    /,
    *,
    check: bool | Callable[[Any, Any], object] = False,
    rtol: float | None = None,
    atol: float | None = None,
    setup: Callable[[], object] | None = None,
    cache: Literal["cold", "warm"] | None = None,
    device: Literal["cpu", "gpu"] | int | None = None,
    stream: object = None,
    budget: float = 2.0,
    precision: float = 0.005,
    threshold: float = 0.02,
) -> _native.Comparison:
    """Times `old()` and `new()` in turns, and says whether `new` is slower or faster.

    check: raise `AssertionError` unless `new` computes what `old` returns, before the timing and
        after it, and leaves the inputs as they were.
        `True` compares arrays, numbers and containers of them. A function gets both outputs,
        with arrays as NumPy's, and raises or returns `False` if they disagree.
    rtol, atol: the tolerances of that check, which they imply. By default they follow the dtype.
    setup, cache, device, stream: as for `measure`.
    budget: the seconds after which no more rounds are started, once there are four.
    precision: stop sooner once the change is known to this fraction.
    threshold: the smallest change that matters, as a fraction.
    """
    for name, function in (("old", old), ("new", new)):
        if not callable(function):
            kind = type(function).__name__
            raise TypeError(f"{name} must be callable, but got {kind}: pass `lambda: f(x)`")
    checker = None
    if check or rtol is not None or atol is not None:
        # Only a check needs NumPy.
        from kernroof import _check, _outputs

        judge = check if callable(check) else None
        checker = _check.Check(old, new, setup, judge, _outputs.Tolerance(rtol, atol))
        checker.before()
    result = _native.interleave(
        old,
        new,
        setup=setup,
        cache=cache,
        device=device,
        stream=stream,
        budget=budget,
        precision=precision,
        threshold=threshold,
    )
    if checker is not None:
        checker.after()
    return result

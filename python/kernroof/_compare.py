"""`kernroof.compare`: two callables, checked against each other and then timed in turns."""

from collections.abc import Callable
from typing import Any, Literal

from kernroof import _native


def compare(
    old: Callable[..., object],
    new: Callable[..., object],
    /,
    *,
    inputs: Callable[..., object] | None = None,
    seed: int | None = None,
    check: bool | Callable[[Any, Any], object] = False,
    rtol: float | None = None,
    atol: float | None = None,
    setup: Callable[[], object] | None = None,
    cache: Literal["cold", "warm"] | None = None,
    device: Literal["cpu", "gpu"] | int | None = None,
    stream: object = None,
    budget: float | None = None,
    precision: float = 0.005,
    threshold: float = 0.02,
) -> _native.Comparison:
    """Times `old()` and `new()` in turns, and says whether `new` is slower or faster.

    inputs: a function that draws the arguments of a call at random. Each call of `old` and `new`
        then gets new ones, and each call of `new` is checked, also those that are timed. If one is
        wrong or cannot be judged, or the time cannot be trusted, this raises `Rejected`, which is
        an `AssertionError`.
    seed: that of the first inputs, to see a mismatch again.
    check: for calls without arguments. Raise `AssertionError` unless `new` computes what `old`
        returns, before the timing and after it, and leaves the inputs as they were.
        `True` compares arrays, numbers and containers of them. A function gets both outputs,
        with arrays as NumPy's, and raises or returns `False` if they disagree.
    rtol, atol: the tolerances of a check, which they imply. By default they follow the error
        of `old` against float64.
    setup, cache, device, stream: as for `measure`.
    budget: the seconds after which no more rounds are started, once there are four. It is 2 by
        default, and 0.6 with `inputs`.
    precision: stop sooner once the change is known to this fraction.
    threshold: the smallest change that matters, as a fraction.
    """
    for name, function in (("old", old), ("new", new)):
        if not callable(function):
            kind = type(function).__name__
            raise TypeError(f"{name} must be callable, but got {kind}: pass `lambda: f(x)`")
    judge = check if callable(check) else None
    options: dict[str, Any] = {
        "cache": cache,
        "device": device,
        "stream": stream,
        "budget": (2.0 if inputs is None else 0.6) if budget is None else budget,
        "precision": precision,
        "threshold": threshold,
    }
    if inputs is None and seed is not None:
        raise TypeError("seed is for the draws of inputs=: give that too, or leave it out")
    if inputs is None and not check and rtol is None and atol is None:
        return _native.interleave(old, new, setup=setup, **options)

    # Only a check needs NumPy.
    from kernroof._checking import accuracy, bounds, extras, reference, repeats, surroundings, trial

    given = accuracy.Given(rtol, atol)
    if inputs is None:
        checker = repeats.Check(old, new, setup, judge, given)
        checker.before()
        result = _native.interleave(old, new, setup=setup, **options)
        checker.after()
        return result
    if not callable(inputs):
        raise TypeError("inputs must be a function that draws them, such as `lambda: randn(n)`")
    if setup is not None:
        raise TypeError("inputs= already runs before each call: move the setup into it")
    with surroundings.keeping_generators():
        checked = trial.Trial(reference.Reference(old, inputs, given, judge), seed)
        checked.candidate = new
        checked.check_first_call()
        result = checked.time(**options)
        extras.check_values(checked)
        extras.check_weights(checked)
        bounds.check(checked)
        return result

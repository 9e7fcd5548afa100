"""The benchmarks of this process: registering them, and running them once."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar, overload

from kernroof import _native, _script
from kernroof.bench._benchmark import Benchmark
from kernroof.bench._state import State

F = TypeVar("F", bound=Callable[..., Any])
Setter = Callable[[Benchmark], object]

# Attributes of a decorated function. `functools.wraps` carries them over to a wrapper.
_SETTERS = "_kernroof_setters"
_REGISTERED = "_kernroof_registered"


class Decorator(Protocol):
    """Gives back the function that it decorates."""

    def __call__(self, function: F, /) -> F: ...


@dataclass
class Suite:
    benchmarks: list[Benchmark] = field(default_factory=list)
    argv: list[str] | None = None
    """What it was run with, once it has been."""
    is_under_command: bool = False
    """Whether `kernroof bench` runs it, whose flags then count unless the script gives others."""


suite = Suite()


def deferred(setter: Setter) -> Decorator:
    """A decorator that leaves `setter` for `register` to take."""

    def decorate(function: F, /) -> F:
        if isinstance(function, Benchmark) or getattr(function, _REGISTERED, False):
            raise RuntimeError("axis and option decorators must be placed below @register()")
        try:
            # Decorators are applied from the bottom up, and take effect from the top down.
            setattr(function, _SETTERS, (setter, *getattr(function, _SETTERS, ())))
        except AttributeError:
            message = f"{function!r} takes no attributes: decorate a function that calls it"
            raise TypeError(message) from None
        return function

    return decorate


@overload
def register(fn: None = None, /) -> Decorator: ...
@overload
def register(fn: Callable[[State], object], /) -> Benchmark: ...
def register(fn: Callable[[State], object] | None = None, /) -> Benchmark | Decorator:
    """Makes `fn(state)` a benchmark, and returns it. `@register()` keeps the function instead."""
    if fn is None:
        return _register_and_keep
    if not callable(fn):
        raise ValueError(f"a benchmark must be callable with a State, and {fn!r} is not")
    if suite.argv is not None:
        raise RuntimeError("the benchmarks have been run: register before run_all_benchmarks")
    definition = _native.BenchDefinition(getattr(fn, "__name__", None) or repr(fn))
    benchmark = Benchmark._make(_function=fn, _definition=definition)
    for setter in getattr(fn, _SETTERS, ()):
        setter(benchmark)
    suite.benchmarks.append(benchmark)
    return benchmark


def _register_and_keep(function: F, /) -> F:
    register(function)
    with contextlib.suppress(AttributeError):
        setattr(function, _REGISTERED, True)
    return function


def run_all_benchmarks(argv: list[str] | None = None) -> None:
    """Runs the registered benchmarks as NVBench's flags in `argv` say; pass `sys.argv`.

    Wrong flags raise NVBenchRuntimeError. If a state fails, the others still run and are
    reported, and then SystemExit(1) is raised. After --help or --list it is SystemExit(0).
    """
    if argv is None:
        argv = sys.argv if suite.is_under_command else []
    if not isinstance(argv, list):
        raise TypeError(f"argv must be a list of strings such as sys.argv, not {argv!r}")
    if suite.argv is not None:
        raise RuntimeError("the benchmarks have been run: call run_all_benchmarks only once")
    definitions = [benchmark._definition for benchmark in suite.benchmarks]
    suite.argv = list(argv) if definitions else None
    _script.flush()
    status = _native.run_benchmarks(definitions, argv, _run_state)
    if status is not None:
        sys.exit(status)


def _run_state(index: int, native: _native.BenchState) -> None:
    benchmark = suite.benchmarks[index]
    state = State._make(_state=native, _benchmark=benchmark)
    try:
        benchmark._function(state)
    finally:
        state._close()
        # The log goes straight to the streams, and would overtake what Python has buffered.
        _script.flush()

"""Decorators that give a benchmark an axis. They go below `@register()`."""

from collections.abc import Iterable

from kernroof.bench._suite import Decorator, deferred


def int64(name: str, values: Iterable[int]) -> Decorator:
    """Adds an axis of integers."""
    return deferred(lambda benchmark: benchmark.add_int64_axis(name, values))


def int64_power_of_two(name: str, values: Iterable[int]) -> Decorator:
    """Adds an axis of the integers 2**value."""
    return deferred(lambda benchmark: benchmark.add_int64_power_of_two_axis(name, values))


def float64(name: str, values: Iterable[float]) -> Decorator:
    """Adds an axis of floats."""
    return deferred(lambda benchmark: benchmark.add_float64_axis(name, values))


def string(name: str, values: Iterable[str]) -> Decorator:
    """Adds an axis of strings."""
    return deferred(lambda benchmark: benchmark.add_string_axis(name, values))


power_of_two = int64_power_of_two
add_int64_axis = int64
add_int64_power_of_two_axis = int64_power_of_two
add_float64_axis = float64
add_string_axis = string

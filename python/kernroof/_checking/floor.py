"""The bytes that a result needs, and the shortest time that those allow."""

import random
from dataclasses import dataclass
from typing import Any

from kernroof import _native
from kernroof._checking import trees
from kernroof._checking.arrays import Library
from kernroof._checking.draws import Draw, snapshot
from kernroof._checking.faults import Rejected
from kernroof._checking.reference import Reference
from kernroof._checking.trees import Leaves

#: It shows in a sum of billions, and its square is finite. Unlike NaN, it vanishes beside a zero.
_CONSPICUOUS = 1e15


@dataclass(frozen=True)
class Traffic:
    """That of the arrays in one GPU's memory, or else in the host's."""

    gpu: int | None
    #: By input. What is the same in each draw may be prepared once, and is left out.
    read: dict[str, int]
    written: int
    #: Both together, with what is the same in each draw.
    needed: int

    @staticmethod
    def of(reference: Reference, draw: Draw, expected: Leaves) -> "Traffic":
        inputs = list(trees.arrays_in(draw.leaves()))
        everything = inputs + list(trees.arrays_in(expected))
        places = (library.gpu(array) for _, library, array in everything)
        gpu = next((place for place in places if place is not None), None)
        counted: list[tuple[Library, Any]] = []
        sizes, needed = [], 0
        for path, library, array in everything:
            is_view = any(library is of and of.shares_memory(array, other) for of, other in counted)
            size = library.bytes(array) if library.gpu(array) == gpu and not is_view else 0
            sizes.append((path, size if path in reference.varying else 0))
            needed += size
            counted.append((library, array))
        read, written = sizes[: len(inputs)], sizes[len(inputs) :]
        return Traffic(gpu, dict(read), sum(size for _, size in written), needed)

    def least_time(self, read: float, cache: str | None) -> float:
        return _native.least_time(read, self.written, self.gpu, cache or "cold")


def expect_possible(
    reference: Reference, traffic: Traffic, timed: _native.Comparison, cache: str | None
) -> None:
    """Rejects a candidate that is faster than its needed bytes allow."""
    reference_time, time = timed._shortest
    if time >= traffic.least_time(sum(traffic.read.values()), cache):
        return
    read = needed_reads(reference, traffic)
    floor = traffic.least_time(read, cache)
    # If the reference beats it too, the floor is at fault.
    if time < floor <= reference_time:
        raise Rejected(
            "below_roof",
            f"its time of {1e6 * time:.3g} µs cannot be that of the work: reading "
            f"{read / 1e6:.3g} MB and writing {traffic.written / 1e6:.3g} MB takes "
            f"{1e6 * floor:.3g} µs at the hardware's limit",
        )


def needed_reads(reference: Reference, traffic: Traffic) -> float:
    """A result may need only some of an input, so values are changed at random to see."""
    draw, read = reference.draw(), 0.0
    expected = snapshot(reference.expected(draw))
    for path, library, array in trees.arrays_in(draw.leaves()):
        if traffic.read.get(path) and library.epsilon(array):
            probes = (_probed(draw, array) for _ in range(_native.PROBES))
            results = (reference.expected(probe) for probe in probes)
            hits = sum(reference.objection(expected, found) is not None for found in results)
            read += _native.needed_share(hits) * traffic.read[path]
    return read


def _probed(draw: Draw, target: Any) -> Draw:
    index = tuple(map(random.SystemRandom().randrange, target.shape))

    def probe(library: Library, array: Any) -> Any:
        if array is not target:
            return array
        is_half = str(array.dtype).removeprefix("torch.") == "float16"
        return library.with_value(array, index, 1e4 if is_half else _CONSPICUOUS)

    return draw.changed(probe)

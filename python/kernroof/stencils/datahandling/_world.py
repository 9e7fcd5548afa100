"""The processes that share a domain. This is the world of one; `_mpi` has that of many."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")

Message = tuple[int, Any]
"""The rank at the other end, and contiguous bytes."""

ROOT = 0


def _least(a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    """As in a kernel, -0 is below +0."""
    return np.where((a == b) & np.signbit(a), a, np.where(a == b, b, np.minimum(a, b)))


def _greatest(a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    return np.where((a == b) & np.signbit(a), b, np.where(a == b, a, np.maximum(a, b)))


OPERATIONS: dict[str, Callable[[NDArray[Any], NDArray[Any]], NDArray[Any]]] = {
    "sum": np.add,
    "product": np.multiply,
    "min": _least,
    "max": _greatest,
}


class Channel:
    """Messages between the same buffers, which may be posted again once they have arrived."""

    def post(self, is_blank: bool = False) -> None:
        """Starts them. All ranks must call it.

        With `is_blank` those that it sends are empty, and leave their receivers' bytes as they are.
        """

    def wait(self) -> list[int]:
        """Waits until they have been sent and received. Returns who sent any bytes."""
        return []


class World:
    """Every method but `channel` must be called by all ranks, in the same order."""

    rank = ROOT
    size = 1
    rank_on_node = 0
    is_cuda_aware = False

    def channel(
        self, purpose: str, sent: Sequence[Message], received: Sequence[Message]
    ) -> Channel:
        """Only a channel with the same `purpose` receives its messages."""
        assert not sent and not received
        return Channel()

    def transfer(self, purpose: str, sent: Sequence[Message], received: Sequence[Message]) -> None:
        """Sends and receives messages once."""
        channel = self.channel(purpose, sent, received)
        channel.post()
        channel.wait()

    def all_objects(self, value: T) -> list[T]:
        """Each rank's value."""
        return [value]

    def all_arrays(self, values: NDArray[Any]) -> NDArray[Any]:
        """Each rank's array, along a new first axis."""
        return values[np.newaxis]

    def from_root(self, values: NDArray[Any]) -> None:
        """Overwrites a contiguous array with the root's."""

    def reduce(self, values: NDArray[Any], operation: str) -> NDArray[Any]:
        """Combines the ranks' arrays in the order of ranks, so all get the same bits every time."""
        combined, *others = self.all_arrays(values)
        with np.errstate(all="ignore"):
            for other in others:
                combined = OPERATIONS[operation](combined, other)
        return np.array(combined)

    def on_root(self, action: Callable[[], T]) -> T | None:
        """Does something on the root alone. What that raises is raised on every rank."""
        result, error = None, None
        if self.rank == ROOT:
            try:
                result = action()
            except Exception as raised:
                error = raised
        failure = self.all_objects(error)[ROOT]
        if failure is not None:
            raise error or failure
        return result

"""The world of all ranks under `mpirun`, which end together and never wait for each other in vain.

An uncaught exception aborts the job. `sys.exit` passes no hook, and neither does a call that only
some ranks make. So each rank keeps a trail of the operations that it has joined, and shows it to
the next rank when it ends or has waited for long. That rank aborts the job if it needs more from
one that has ended, or if their trails part. For this no wait here blocks in MPI.
"""

import atexit
import contextlib
import ctypes
import functools
import os
import sys
import time
import traceback
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from kernroof import _native
from kernroof.stencils.datahandling._world import ROOT, Channel, Message, World

T = TypeVar("T")

# MPI promises tags up to 32767. Those of data come from the trail, so that no other call gets it.
_TRAIL_TAG, _DATA_TAGS = 32767, 32767

# Ranks whose trails have parted get no further data, so they stop within a few operations.
_TRAIL_LENGTH = 256

# Before MPI 4 a message counts its bytes in 31 bits.
_MESSAGE_BYTES = 1 << 30

# Open MPI sends so many bytes within a node at once, and more only when the receiver has answered.
# That answer costs more than a few messages do.
_EAGER_BYTES, _EAGER_PIECES = 4000, 3

# A neighbour in step answers within so many tests, which take some tens of microseconds.
_EAGER_TESTS = 100

# A wait this long is not for a neighbour in step, so the core is better left to others.
_SPIN_SECONDS = 0.02
_SUSPICIOUS_SECONDS = 0.5


class _Trail(NamedTuple):
    """What a rank has done."""

    joined: int
    digests: list[int]
    """Of all operations up to each of the last ones."""
    place: str | None
    """Where in the program it waits, or None if it has ended."""

    def digest_after(self, count: int) -> int | None:
        back = self.joined - count
        return self.digests[-1 - back] if back < len(self.digests) else None


@functools.cache
def mpi_world() -> "MpiWorld":
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise RuntimeError(
            "parallel=True needs mpi4py and an MPI library. Install one, such as Debian's "
            f"openmpi-bin, and run: pip install 'kernroof[mpi]'. The import said: {error}"
        ) from error
    return MpiWorld(MPI)


class MpiWorld(World):
    def __init__(self, mpi: Any) -> None:
        self._mpi = mpi
        self.rank, self.size = mpi.COMM_WORLD.rank, mpi.COMM_WORLD.size
        self._joined = 0
        self._digests = deque([0], _TRAIL_LENGTH)
        self._previous: _Trail | None = None
        self._shown: list[Any] = []
        self._unfinished: set[_MpiChannel] = set()
        self._is_waiting = self._has_ended = False
        if self.size > 1:
            sys.excepthook = functools.partial(self._abort_after, sys.excepthook)
        # A communicator of its own keeps its messages apart from the program's.
        self._comm = mpi.COMM_WORLD.Dup()
        node = self._comm.Split_type(mpi.COMM_TYPE_SHARED)
        self.rank_on_node = node.rank
        cores = node.allgather(os.sched_getaffinity(0))
        node.Free()
        if self.size > 1:
            atexit.register(self._say_goodbye)
            _native.set_core_share(thread_share(cores, self.rank_on_node, _cgroup_cores()))

    @functools.cached_property
    def is_cuda_aware(self) -> bool:  # type: ignore[override]
        vendor, version = self._mpi.get_vendor()
        if "KERNROOF_CUDA_AWARE_MPI" in os.environ:
            return os.environ["KERNROOF_CUDA_AWARE_MPI"] == "1"
        if vendor != "Open MPI" and "MPICH_GPU_SUPPORT_ENABLED" in os.environ:
            return os.environ["MPICH_GPU_SUPPORT_ENABLED"] == "1"
        # Before release 5 it says how it was built, even if the support is off in this run.
        if vendor == "Open MPI" and version < (5,):
            return False
        # Open MPI and MPICH both answer this, and mpi4py's module is linked against them.
        with contextlib.suppress(OSError, AttributeError):
            return bool(ctypes.CDLL(self._mpi.__file__).MPIX_Query_cuda_support() == 1)
        return False

    def channel(
        self, purpose: str, sent: Sequence[Message], received: Sequence[Message]
    ) -> Channel:
        return _MpiChannel(self, purpose, sent, received)

    def _complete(self, requests: list[Any], statuses: list[Any] | None = None) -> None:
        are_done = self._mpi.Request.Testall
        for _ in range(_EAGER_TESTS):
            if are_done(requests, statuses):
                return
        self._wait_until(functools.partial(are_done, requests, statuses))

    def _wait_until(self, is_done: Callable[[], bool]) -> None:
        self._is_waiting, has_shown, start = True, False, time.monotonic()
        while not is_done():
            waited = time.monotonic() - start
            if waited < _SPIN_SECONDS:
                os.sched_yield()
                continue
            if waited > _SUSPICIOUS_SECONDS and not (has_shown or self._has_ended):
                self._show_trail(_place())
                has_shown = True
            self._listen()
            time.sleep(0.0001)
        self._is_waiting = False

    def _join(self, purpose: bytes) -> int:
        self._joined += 1
        digest = zlib.crc32(purpose, self._digests[-1])
        self._digests.append(digest)
        # Trails would pile up at a rank that never has to wait.
        if self._joined % _TRAIL_LENGTH == 0:
            self._listen()
        return digest

    def _meet(self) -> None:
        """After this all ranks are in the same call, so a blocking one cannot hang."""
        self._join(b"meet")
        self._complete([self._comm.Ibarrier()])

    def all_objects(self, value: T) -> list[T]:
        self._meet()
        values: list[T] = self._comm.allgather(value)
        return values

    def all_arrays(self, values: NDArray[Any]) -> NDArray[Any]:
        self._join(b"share %d" % values.nbytes)
        own, byte = np.ascontiguousarray(values), self._mpi.BYTE
        everyone = np.empty((self.size, *values.shape), values.dtype)
        self._complete([self._comm.Iallgather([own, byte], [everyone, byte])])
        return everyone

    def from_root(self, values: NDArray[Any]) -> None:
        self._meet()
        for piece in _pieces(values.reshape(-1).view(np.uint8)):
            self._comm.Bcast(piece, ROOT)

    def _show_trail(self, place: str | None) -> None:
        trail = _Trail(self._joined, list(self._digests), place)
        self._shown = [request for request in self._shown if not request.Test()]
        self._shown.append(self._comm.isend(trail, (self.rank + 1) % self.size, _TRAIL_TAG))

    def _listen(self) -> None:
        """Aborts the job if the previous rank will never join what this one has."""
        previous = (self.rank - 1) % self.size
        while self._comm.Iprobe(previous, _TRAIL_TAG):
            self._previous = self._comm.recv(source=previous, tag=_TRAIL_TAG)
        if (theirs := self._previous) is None:
            return
        own, common = (
            _Trail(self._joined, list(self._digests), ""),
            min(theirs.joined, self._joined),
        )
        digests = {own.digest_after(common), theirs.digest_after(common)} - {None}
        if len(digests) > 1 or (theirs.place is None and theirs.joined < own.joined):
            other = "has ended" if theirs.place is None else f"waits at {theirs.place}"
            this = "has ended" if self._has_ended else f"waits at {_place()}"
            self._abort(
                f"rank {previous} {other}, and rank {self.rank} {this}, after different calls. "
                "All ranks must make the same calls of the data handling, also of gather_array, "
                "max and save_all."
            )

    def _say_goodbye(self) -> None:
        if self._mpi.Is_finalized():
            return
        if self._is_waiting:
            self._abort(f"rank {self.rank} was stopped while it waited for other ranks.")
        _flush()
        self._has_ended = True
        self._show_trail(None)
        while self._previous is None or self._previous.place is not None:
            self._listen()
            time.sleep(0.001)
        self._complete(self._shown)
        for channel in list(self._unfinished):
            channel.wait()

    def _abort_after(self, hook: Any, *exception: Any) -> None:
        try:
            hook(*exception)
        finally:
            if not self._mpi.Is_finalized():
                self._abort(f"rank {self.rank} failed.")

    def _abort(self, why: str) -> None:
        print(f"kernroof: ending all ranks: {why}", file=sys.stderr)
        _flush()
        self._mpi.COMM_WORLD.Abort(1)


class _MpiChannel(Channel):
    """A small step spends most of its time here, so all that can be is prepared."""

    def __init__(
        self, world: MpiWorld, purpose: str, sent: Sequence[Message], received: Sequence[Message]
    ) -> None:
        self._world, self._purpose = world, purpose.encode(errors="replace")
        comm, byte = world._comm, world._mpi.BYTE

        def pieces(messages: Sequence[Message]) -> Iterator[tuple[Any, int]]:
            for peer, data in messages:
                for piece in _pieces(data):
                    is_on_host = isinstance(piece, np.ndarray)
                    yield (memoryview(piece) if is_on_host else piece, byte), peer

        receives = [(comm.Irecv, *piece) for piece in pieces(received)]
        sends = [(comm.Isend, *piece) for piece in pieces(sent)]
        self._whole = receives + sends
        self._blank = receives + [(send, (b"", byte), peer) for send, _, peer in sends]
        self._statuses = [world._mpi.Status() for _ in self._whole]
        self._senders = [
            (peer, status.Get_count)
            for (_, _, peer), status in zip(receives, self._statuses, strict=False)
        ]
        self._requests: list[Any] = []

    def post(self, is_blank: bool = False) -> None:
        tag = self._world._join(self._purpose) % _DATA_TAGS
        calls = self._blank if is_blank else self._whole
        self._requests = [start(piece, peer, tag) for start, piece, peer in calls]
        # The buffers must outlive the messages, even if the data handling does not.
        self._world._unfinished.add(self)

    def wait(self) -> list[int]:
        self._world._complete(self._requests, self._statuses)
        self._world._unfinished.discard(self)
        return [peer for peer, count in self._senders if count()]


def _pieces(data: Any) -> list[Any]:
    most = _EAGER_BYTES if data.size <= _EAGER_PIECES * _EAGER_BYTES else _MESSAGE_BYTES
    return [data[first : first + most] for first in range(0, max(1, data.size), most)]


def _place() -> str:
    """The program's line that has called kernroof."""
    package, frames = str(Path(__file__).parents[2]) + os.sep, traceback.extract_stack()
    frame = next(
        (caller for caller in frames[::-1] if not caller.filename.startswith(package)), frames[0]
    )
    return f"{frame.filename}:{frame.lineno}"


def thread_share(cores: Sequence[set[int]], own: int, quota: float | None) -> int:
    """The threads for one rank of a node, given the cores on which each rank may run."""
    share = sum(1 / sum(core in allowed for allowed in cores) for core in cores[own])
    if quota is not None:
        share = min(share, quota / len(cores))
    return max(1, int(share + 1e-6))


def _cgroup_cores() -> float | None:
    """A container's limit, which its ranks have together."""
    with contextlib.suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return quota / period
    return None


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()

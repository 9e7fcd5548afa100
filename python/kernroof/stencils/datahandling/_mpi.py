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
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from kernroof import _native
from kernroof.stencils.datahandling._world import ROOT, Message, Posted, World

T = TypeVar("T")

# MPI promises tags up to 32767. Those of data come from the trail, so that no other call gets it.
_TRAIL_TAG, _DATA_TAGS = 32767, 32767

# Ranks whose trails have parted get no further data, so they stop within a few operations.
_TRAIL_LENGTH = 256

# Before MPI 4 a message counts its bytes in 31 bits.
_MESSAGE_BYTES = 1 << 30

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
        self._unfinished: dict[int, Posted] = {}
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

    def post(
        self,
        purpose: str,
        sent: Sequence[Message],
        received: Sequence[Message],
        is_blank: bool = False,
    ) -> Posted:
        tag, senders, requests = self._join(purpose) % _DATA_TAGS, [], []
        for peer, data in received:
            for piece in _pieces(data):
                senders.append(peer)
                requests.append(self._comm.Irecv(piece, peer, tag))
        for peer, data in sent:
            for piece in _pieces(data):
                requests.append(self._comm.Isend(b"" if is_blank else piece, peer, tag))
        # The buffers must outlive the messages, even if the data handling does not.
        posted = self._unfinished[id(requests)] = Posted(requests, senders, (sent, received))
        return posted

    def wait(self, posted: Posted) -> set[int]:
        statuses: list[Any] = []
        is_done = functools.partial(self._mpi.Request.Testall, posted.requests, statuses)
        if not is_done():
            self._wait_until(is_done)
        self._unfinished.pop(id(posted.requests), None)
        return {
            peer
            for peer, status in zip(posted.senders, statuses, strict=False)
            if status.Get_count()
        }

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

    def _join(self, purpose: str) -> int:
        self._joined += 1
        self._digests.append(zlib.crc32(purpose.encode(errors="replace"), self._digests[-1]))
        # Trails would pile up at a rank that never has to wait.
        if self._joined % _TRAIL_LENGTH == 0:
            self._listen()
        return self._digests[-1]

    def _meet(self) -> None:
        """After this all ranks are in the same call, so a blocking one cannot hang."""
        self._join("meet")
        self.wait(Posted([self._comm.Ibarrier()]))

    def all_objects(self, value: T) -> list[T]:
        self._meet()
        values: list[T] = self._comm.allgather(value)
        return values

    def all_arrays(self, values: NDArray[Any]) -> NDArray[Any]:
        self._join(f"share {values.nbytes}")
        own, byte = np.ascontiguousarray(values), self._mpi.BYTE
        everyone = np.empty((self.size, *values.shape), values.dtype)
        self.wait(Posted([self._comm.Iallgather([own, byte], [everyone, byte])]))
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
        for posted in [Posted(self._shown), *self._unfinished.values()]:
            self.wait(posted)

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


def _pieces(data: Any) -> list[Any]:
    if data.size <= _MESSAGE_BYTES:
        return [data]
    return [data[first : first + _MESSAGE_BYTES] for first in range(0, data.size, _MESSAGE_BYTES)]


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

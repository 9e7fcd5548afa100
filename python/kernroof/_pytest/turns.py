"""Turns on a GPU among xdist's workers: a test that measures has it alone, and others share it.

The locks are the operating system's, so a worker that dies gives its turn up.
"""

import fcntl
import os
import zlib
from contextlib import ExitStack
from pathlib import Path


class Turns:
    def __init__(self, stem: Path) -> None:
        """Workers that take turns name the same `stem`, which starts the names of lock files."""
        self._stem = stem
        self._held = ExitStack()
        self._is_alone = False

    def take(self, *, alone: bool) -> None:
        """Waits for a turn on every GPU that this process can see."""
        if self._is_alone and alone:
            return
        self.end()
        # Everyone locks in the same order, so no two wait for each other.
        gpus = {gpu.strip() for gpu in os.environ.get("CUDA_VISIBLE_DEVICES", "all").split(",")}
        for gpu in sorted(gpus):
            # Whoever waits holds the queue, or a stream of shared turns would never let it in.
            with ExitStack() as queue:
                self._lock(queue, gpu, "queue", fcntl.LOCK_EX)
                self._lock(self._held, gpu, "turn", fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        self._is_alone = alone

    def end(self) -> None:
        self._held.close()
        self._is_alone = False

    def _lock(self, until: ExitStack, gpu: str, purpose: str, mode: int) -> None:
        # The name of a MIG slice may hold slashes.
        path = f"{self._stem}-{zlib.crc32(os.fsencode(gpu)):x}.{purpose}"
        file = until.enter_context(open(path, "a+b"))  # noqa: SIM115
        fcntl.flock(file, mode)
        # Closing would not unlock it while a child that a test forked has it open.
        until.callback(fcntl.flock, file, fcntl.LOCK_UN)

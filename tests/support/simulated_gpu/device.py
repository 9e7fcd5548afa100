"""What a program can do with the simulated GPU. Times are in microseconds."""

import ctypes
from ctypes import c_double

library = ctypes.CDLL("libcuda.so.1")
was_started = bool(library.has_started())
library.cuInit(0)

WORK = ("multiply_adds", "tensor_operations", "half_multiply_adds")
SHARES = ("unused_share", "special_share", "waiting_share")
AMOUNTS = ("time", "gap", "read", "written", *WORK, "dirty", *SHARES)


class Kernel(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        *((name, ctypes.c_uint) for name in ("blocks", "threads", "shared")),
        *((name, c_double) for name in AMOUNTS),
    )

    def __init__(self, name, time, gap=0, blocks=1000, shared=0, **amounts):
        super().__init__(name.encode(), blocks, 256, shared, 1e3 * time, 1e3 * gap, **amounts)

    def __call__(self):
        library.launch(ctypes.byref(self), self.shared > 0)

    def in_graph(self):
        library.launch_graph(ctypes.byref(self))


def graph_of(step):
    """Captures what `step` launches, and returns the function that replays it."""
    library.capture(True)
    step()
    graph = library.capture(False)
    return lambda: library.replay(graph)


def upload(size, time, pageable):
    library.upload(c_double(size), c_double(1e3 * time), pageable)


def duplicate(size, time):
    library.duplicate(c_double(size), c_double(1e3 * time))


sessions_so_far, replays_so_far = library.sessions_so_far, library.replays_so_far

copy = Kernel("copy", 1000, read=1e9, written=1e9)
gemm = Kernel("_ZN4blas4gemmIfEEvPT_", 2000, shared=99, read=1e8, tensor_operations=1.4e12)
axpy = Kernel("axpy", 500, read=8e7, multiply_adds=1e7)

"""The benchmark's drawn sweeps, at a small size, give NumPy's values, and its check can fail."""

import ctypes
import mmap

import numpy as np
import pytest

import kernroof.stencils as ps
from benchmarks.stencils.drawn import Drawn


def beside_a_forbidden_page(array, at_end):
    span = np.dot(np.subtract(array.shape, 1), array.strides) + array.itemsize
    room = -(-span // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
    for page in (memory, memory[-mmap.PAGESIZE :]):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(page.ctypes.data), mmap.PAGESIZE, 0) == 0
    start = mmap.PAGESIZE + at_end * (room - span)
    copy = np.ndarray(array.shape, array.dtype, memory, start, array.strides)
    copy[...] = array
    return copy


@pytest.mark.parametrize("seed", range(100, 106))
def test_a_drawn_sweep_passes_its_check_and_a_wrong_one_does_not(seed):
    case = Drawn.of(seed, 4e6)
    arrays = {"src": case.array(np, True), "dst": case.array(np, False)}
    kernel = ps.create_kernel(case.rule(ps, arrays), ghost_layers=case.reach).compile()
    case.check(np, [kernel], **arrays)
    with pytest.raises(SystemExit, match="wrong values"):
        case.check(np, [lambda src, dst: kernel(src=src, dst=dst) or dst.__imul__(1.001)], **arrays)


@pytest.mark.parametrize("seed", [101, 104, 105, 113, 148, 183])
@pytest.mark.parametrize("at_end", [False, True])
def test_packing_and_shuffling_read_nothing_beyond_the_source(seed, at_end):
    case = Drawn.of(seed, 2e6)
    source, dst = case.array(np, True), case.array(np, False)
    src = beside_a_forbidden_page(source, at_end)
    kernel = ps.create_kernel(case.rule(ps, {"src": src, "dst": dst}), ghost_layers=case.reach)
    case.check(np, [kernel.compile()], src, dst)

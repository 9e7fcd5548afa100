"""A flawed kernel beside its mended form, and what is needed to write such pairs."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cupy
import numpy as np
import torch

HERE = Path(__file__).parent


@dataclass
class Pair:
    """Both calls launch one kernel, which writes `output` or adds to it."""

    cause: str
    flawed: Callable[[], object]
    mended: Callable[[], object]
    output: torch.Tensor
    tolerance: float = 1e-4

    def error(self):
        """The largest difference between the two results, as a share of the largest value."""
        results = []
        for call in (self.flawed, self.mended):
            self.output.zero_()
            call()
            results.append(self.output.double().clone())
        return float((results[0] - results[1]).abs().max() / results[0].abs().max())


def marked_lines(name):
    """The files and lines whose comment says that the flaw of this pair is there."""
    return [
        [path.name, number]
        for path in sorted([*HERE.glob("*.cu"), *HERE.glob("*_triton.py")])
        for number, line in enumerate(path.read_text().splitlines(), 1)
        if re.search(rf"flaw: (\w+, )*{name}\b", line)
    ]


class CudaFile:
    """The kernels of a file beside this one, compiled with line information."""

    def __init__(self, name):
        path = HERE / name
        code = f'#line 1 "{path}"\n{path.read_text()}'
        self.module = cupy.RawModule(code=code, options=("-lineinfo", "-std=c++17"))

    def call(self, name, grid, block, *arguments, shared=0):
        kernel = self.module.get_function(name)
        if shared > kernel.max_dynamic_shared_size_bytes:
            kernel.max_dynamic_shared_size_bytes = shared
        grid, block = (size if isinstance(size, tuple) else (size,) for size in (grid, block))
        return lambda: kernel(grid, block, tuple(map(_raw, arguments)), shared_mem=shared)

    def pair(self, cause, flawed, mended, output, *launch):
        """Two kernels with the same launch and arguments."""
        return Pair(cause, self.call(flawed, *launch), self.call(mended, *launch), output)


def _raw(argument):
    if isinstance(argument, torch.Tensor):
        return np.uint64(argument.data_ptr())
    return np.int32(argument) if isinstance(argument, int) else np.float32(argument)


def random(*shape, dtype=torch.float32):
    return (torch.rand(*shape, device="cuda") * 0.1).to(dtype)


def zeros(*shape, dtype=torch.float32):
    return torch.zeros(*shape, device="cuda", dtype=dtype)


def multiprocessors():
    return torch.cuda.get_device_properties(0).multi_processor_count

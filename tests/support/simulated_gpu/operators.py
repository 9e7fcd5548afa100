"""Operators of PyTorch's that launch on the simulated GPU, and compute nothing."""

import ctypes
import warnings

import torch

from simulated_gpu.device import Kernel, library

# This stands for a part of PyTorch, so that its lines are not taken for the user's.
__name__ = "torch.simulated"
_library = torch.library.Library("aten", "IMPL")


def launching(name, *kernels):
    """Replaces the CPU's kernel of `mm`, or of an elementwise operator. Functions are called."""

    def run(first, *others, **options):
        for kernel in kernels:
            library.launch(ctypes.byref(kernel), 0) if isinstance(kernel, Kernel) else kernel()
        if name.partition(".")[0].endswith("_"):
            return first
        shape = (len(first), others[0].shape[1]) if name == "mm" else first.shape
        return torch.empty(shape, dtype=first.dtype)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        _library.impl(name, run, "CPU")

"""Heat spreading through a cube, on the GPU if there is one.

Run it with `python`, or see how close its kernel comes to the hardware's limit with
`kernroof analyze examples/heat3d.py`.
"""

import contextlib

import numpy as np
import sympy as sp

import kernroof.stencils as ps

STEPS = 4


def cold_cube():
    """Zeros, too many for the caches of the device that they are on."""
    with contextlib.suppress(ImportError, RuntimeError):
        import cupy

        return cupy.zeros((512, 512, 512), cupy.float32)
    with contextlib.suppress(ImportError):
        import torch

        if torch.cuda.is_available():
            return torch.zeros((512, 512, 512), dtype=torch.float32, device="cuda")
    return np.zeros((256, 256, 256), np.float32)


src, dst = ps.fields("src, dst: float32[3D]")
rate = sp.Symbol("rate")  # diffusivity × time step / spacing²; stable up to 1/6
laplacian = sum(src[direction] for direction in "EWNSTB") - 6 * src.center
update = ps.Assignment(dst.center, src.center + rate * laplacian)
heat3d = ps.create_kernel(update, function_name="heat3d").compile()

now, later = cold_cube(), cold_cube()
middle = len(now) // 2
now[middle, middle, middle] = 1000

for _ in range(STEPS):
    heat3d(src=now, dst=later, rate=0.1)
    now, later = later, now

peak, total = float(now.max()), float(now.sum())
print(f"After {STEPS} steps the peak has fallen from 1000 to {peak:.1f}; the sum is {total:.1f}.")

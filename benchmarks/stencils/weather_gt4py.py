"""The kernels of weather_cases.py in GT4Py, which reads these functions and never calls them."""

import contextlib
import tempfile
from functools import partial
from typing import Any

import numpy as np
from gt4py.cartesian import gtscript
from gt4py.cartesian.gtscript import BACKWARD, FORWARD, PARALLEL, computation, interval

from benchmarks.stencils.weather_cases import DIFFUSION, Case

Real: Any = gtscript.Field["real"]


def diffusion(u: Real, weight: Real, x: Real) -> None:
    with computation(PARALLEL), interval(...):
        laplacian = 4 * u - (u[1, 0, 0] + u[-1, 0, 0] + u[0, 1, 0] + u[0, -1, 0])
        along = laplacian[1, 0, 0] - laplacian
        east = 0 if along * (u[1, 0, 0] - u) > 0 else along
        across = laplacian[0, 1, 0] - laplacian
        north = 0 if across * (u[0, 1, 0] - u) > 0 else across
        x[0, 0, 0] = u - weight * (east - east[-1, 0, 0] + north - north[0, -1, 0])


def solve(a: Real, b: Real, c: Real, d: Real, x: Real) -> None:
    with computation(FORWARD):
        with interval(0, 1):
            ratio = c / b
            x[0, 0, 0] = d / b
        with interval(1, None):
            scale = 1 / (b - a * ratio[0, 0, -1])
            ratio = c * scale
            x[0, 0, 0] = (d - a * x[0, 0, -1]) * scale
    with computation(BACKWARD), interval(0, -1):
        x[0, 0, 0] = x - ratio * x[0, 0, 1]


def compiled(case: Case, backend: str) -> Any:
    bits = 8 * np.dtype(case.dtype).itemsize
    # Its build fails in the folder of another project.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return gtscript.stencil(
            backend,
            diffusion if case.kernel == DIFFUSION else solve,
            dtypes={"real": np.dtype(case.dtype).type},
            literal_float_precision=bits,
            literal_int_precision=bits,
            **({"device_sync": False} if "gpu" in backend else {}),
        )


def bound(case: Case, backend: str, arrays: dict[str, Any]) -> tuple[Any, Any]:
    """A call on copies in GT4Py's own layout and alignment, without its checks, and its result."""
    import gt4py.storage

    origins = {name: (2, 2, 0) if name == "u" else (0, 0, 0) for name in arrays}
    own = {
        name: gt4py.storage.from_array(
            case.logical(array), case.dtype, backend=backend, aligned_index=origins[name]
        )
        for name, array in arrays.items()
    }
    frozen = compiled(case, backend).freeze(origin=origins, domain=own["x"].shape)
    return partial(frozen, **own), case.logical(own["x"])

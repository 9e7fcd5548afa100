"""The arrays of a simulation, in one process or split over the ranks of MPI.

The ranks together act as one process would: each array is one global array, and slices and
coordinates are global. One process is the case of a single block, with nobody to send to.
"""

import functools
import math
import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from kernroof.stencils import _layout, _missing
from kernroof.stencils._config import Target, _target
from kernroof.stencils.datahandling._arrays import count
from kernroof.stencils.datahandling._cells import Block
from kernroof.stencils.datahandling._checkpoint import CheckpointError
from kernroof.stencils.datahandling._grid import Grid, cheapest_parts
from kernroof.stencils.datahandling._memory import import_cupy
from kernroof.stencils.datahandling._output import Output
from kernroof.stencils.datahandling._runs import Runs
from kernroof.stencils.datahandling._world import World

__all__ = ["Block", "CheckpointError", "DataHandling", "SerialDataHandling", "create_data_handling"]

# By default halos add at most an eighth to a block's length, and hold the steps of a deep pass.
_BLOCK_PER_HALO = 16
_DEEPEST_DEFAULT_HALO = {1: 32, 2: 32, 3: 8}


class DataHandling(Runs, Output):
    """Arrays by name on one domain, and what a simulation does with them."""

    def __init__(
        self,
        domain_size: Sequence[int],
        default_ghost_layers: int = 1,
        default_layout: _layout.Layout = "SoA",
        periodicity: bool | Sequence[bool] = False,
        default_target: Any = Target.CPU,
        *,
        device_number: int | None = None,
        parallel: bool = False,
        process_grid: Sequence[int] | None = None,
        halo_depth: int | None = None,
    ) -> None:
        world = World()
        if parallel:
            from kernroof.stencils.datahandling._mpi import mpi_world

            world = mpi_world()
        grid = _grid(world, domain_size, periodicity, default_layout, process_grid, halo_depth)
        rank_on_node = world.rank_on_node if parallel else None
        choose_device = functools.partial(_choose_device, device_number, rank_on_node)
        target = _target(default_target) or Target.CPU
        super().__init__(grid, world, default_ghost_layers, default_layout, target, choose_device)
        self._start = time.perf_counter()

    def log(self, *args: object, level: str = "INFO") -> None:
        """Prints a line with the time since the start, and on several ranks with the rank."""
        rank = f"[{self.world_rank}]" if self._world.size > 1 else ""
        seconds = time.perf_counter() - self._start
        print(f"{rank}[{level.upper():<8}]------({seconds:.3f} sec)", *args, flush=True)

    def log_on_root(self, *args: object, level: str = "INFO") -> None:
        if self.is_root:
            self.log(*args, level=level)

    def __repr__(self) -> str:
        arrays = ", ".join(repr(field) for field in self.fields.values())
        return f"<DataHandling of {self.shape} cells: {arrays or 'no arrays'}>"

    def __str__(self) -> str:
        """The range of each array's values in this rank's block."""
        rows = [("Name", "Inner (min/max)", "With ghost layers (min/max)")]
        for name in sorted(self.array_names):
            if self._declared[name].dtype.kind == "c":
                rows.append((name, "complex", "complex"))
                continue
            ranges = (
                [f(name, ghost_layers=ghost, reduce=False) for f in (self.min, self.max)]
                for ghost in (False, True)
            )
            inner, whole = (f"({low:.3g}, {high:.3g})" for low, high in ranges)
            rows.append((name, inner, whole))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join(" | ".join(map(str.rjust, row, widths)) for row in rows)


SerialDataHandling = DataHandling


def create_data_handling(
    domain_size: Sequence[int],
    periodicity: bool | Sequence[bool] = False,
    default_layout: _layout.Layout = "SoA",
    default_target: Any = Target.CPU,
    parallel: bool = False,
    default_ghost_layers: int = 1,
    device_number: int | None = None,
    *,
    process_grid: Sequence[int] | None = None,
    halo_depth: int | None = None,
) -> DataHandling:
    """A data handling for a domain of 1 to 3 dimensions, whose size leaves out ghost layers.

    `parallel=True` splits it over the ranks of `mpirun`, with `process_grid` ranks along each axis.
    Each block then has room for halos of `halo_depth` cells, which `run_steps` fills at once.
    """
    return DataHandling(
        domain_size,
        default_ghost_layers,
        default_layout,
        periodicity,
        default_target,
        device_number=device_number,
        parallel=parallel,
        process_grid=process_grid,
        halo_depth=halo_depth,
    )


def _choose_device(number: int | None, rank_on_node: int | None) -> int | None:
    """The number of the GPU, or None for the current one."""
    if rank_on_node is None:
        return number
    cuda = import_cupy().cuda
    # The program's own arrays belong on the same GPU, and MPI looks for the current one.
    cuda.Device(rank_on_node % cuda.runtime.getDeviceCount() if number is None else number).use()
    return None


def _grid(
    world: World,
    domain_size: Sequence[int],
    periodicity: bool | Sequence[bool],
    layout: _layout.Layout,
    process_grid: Sequence[int] | None,
    halo_depth: int | None,
) -> Grid:
    if not isinstance(domain_size, Iterable) or not 1 <= len(domain_size) <= 3:
        raise ValueError(f"domain_size has the lengths of 1 to 3 axes, got {domain_size!r}")
    shape = tuple(count("domain_size", size, least=1) for size in domain_size)
    by_axis = periodicity if isinstance(periodicity, Iterable) else [periodicity] * len(shape)
    periodic = tuple(map(bool, by_axis))
    if len(periodic) != len(shape):
        raise ValueError(f"periodicity is one value or {len(shape)}, got {periodicity!r}")
    order = _layout.spatial_order(layout, len(shape))
    if process_grid is None:
        process_grid = cheapest_parts(shape, periodic, world.size, order)
    parts = tuple(count("process_grid", blocks, least=1) for blocks in process_grid)
    fits = len(parts) == len(shape) and all(map(int.__le__, parts, shape))
    if not fits or math.prod(parts) != world.size:
        raise ValueError(
            f"process_grid={parts} must have the product {world.size}, the number of ranks, and "
            f"leave each rank a cell of the domain {shape}"
        )
    if halo_depth is None:
        lengths = [size // n for size, n in zip(shape, parts, strict=True) if n > 1]
        affordable = max(min(lengths, default=0) // _BLOCK_PER_HALO, 1)
        halo_depth = min(affordable, _DEEPEST_DEFAULT_HALO[len(shape)])
    return Grid(shape, periodic, parts, count("halo_depth", halo_depth, least=1), world.rank)


_missing.explain_attributes(DataHandling)

if not TYPE_CHECKING:
    __getattr__ = _missing.explainer(globals())

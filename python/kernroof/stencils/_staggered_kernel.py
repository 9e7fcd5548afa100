"""Kernels that visit faces. An axis has one more face than cells, so each direction has a sweep of
its own, and no sweep reads for a face that it does not write."""

import dataclasses
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from kernroof._native import KernelConstraintsError
from kernroof.stencils import _dataflow, _faces
from kernroof.stencils._assignments import flatten_assignments
from kernroof.stencils._config import Settings
from kernroof.stencils._kernel import CompiledKernel, Kernel, SeveralKernels, kernel_with_fields
from kernroof.stencils._space import is_automatic


class FaceSweep(Kernel):
    """The kernel of one direction."""

    def __reduce__(self) -> tuple[Any, ...]:
        return FaceSweep, self._arguments


def refuse_borders(borders: Any) -> None:
    """A border would take the last face for one more cell."""
    by_axis = borders if isinstance(borders, list | tuple) else [borders]
    if any(border not in (None, "fixed") for border in by_axis):
        raise ValueError(
            "a staggered kernel visits one more face than there are cells, so its borders are "
            "fixed. Fill the ghost cells by a synchronization or a BoundaryHandling. Where all "
            "axes are periodic, make it with create_kernel, as the kernel of the cells."
        )


class StaggeredKernel(SeveralKernels):
    """A sweep for each direction. Unpack it into the stages of a `Program`, as `*fluxes`."""

    def __init__(self, sweeps: Sequence[CompiledKernel]) -> None:
        self._sweeps = tuple(sweeps)

    def compile(self) -> "StaggeredKernel":
        return self

    def __call__(self, /, **arguments: Any) -> None:
        self.in_turn(self._sweeps)(**arguments)

    @staticmethod
    def in_turn(sweeps: Sequence[Callable[..., None]]) -> Callable[..., None]:
        def run(**arguments: Any) -> None:
            refuse_borders(arguments.get("borders"))
            for sweep in sweeps:
                sweep(**arguments)

        return run

    def __iter__(self) -> Iterator[CompiledKernel]:
        return iter(self._sweeps)

    def get_c_code(self, /, **_: Any) -> str:
        return "\n".join(sweep.code for sweep in self)


def create_staggered_kernel(
    assignments: Any, target: Any = None, gpu_exclusive_conditions: bool = False, **options: Any
) -> StaggeredKernel:
    """A kernel that assigns to every face of the cells within `ghost_layers`, by default 1.

    The keywords are those of `create_kernel`. `gpu_exclusive_conditions` has no effect.
    """
    config = options.pop("config", None)
    settings = Settings.of(config, options if target is None else options | {"target": target})
    layers = 1 if is_automatic(settings.ghost_layers) else settings.ghost_layers
    is_sliced = settings.iteration_slice is not None or settings.index_fields
    if is_sliced or not hasattr(layers, "__index__") or operator.index(layers) < 1:
        raise KernelConstraintsError(
            "a staggered kernel takes ghost_layers as one count of at least 1, and no slice or "
            "index list. Use create_kernel to choose other cells."
        )
    ordered = _dataflow.sort_topologically(flatten_assignments(assignments))
    sweeps = []
    for direction, stores in _stores_by_direction(ordered).items():
        needed = [ordered[position] for position in _dataflow.needed_for(ordered, stores)]
        ghost_layers = [(layers - (step > 0), layers - (step < 0)) for step in direction]
        own = dataclasses.replace(settings, ghost_layers=ghost_layers)
        sweeps.append(FaceSweep(*kernel_with_fields(needed, own)[0]._arguments).compile())
    return StaggeredKernel(sweeps)


def _stores_by_direction(assignments: Sequence[Any]) -> dict[_faces.Direction, list[int]]:
    """The positions of the assignments to faces."""
    stores: dict[_faces.Direction, list[int]] = {}
    written = {each.lhs.field.name for each in assignments if _dataflow.is_access(each.lhs)}
    for position, assignment in enumerate(assignments):
        target = assignment.lhs
        for read in _dataflow.reads(assignment) - {target}:
            if _dataflow.is_access(read) and read.field.name in written:
                raise KernelConstraintsError(
                    f"{target} needs {read}, whose field the staggered kernel also writes. "
                    "Write to a second field."
                )
        if _dataflow.is_access(target) or hasattr(assignment, "reduction_op"):
            stores.setdefault(_direction_of(target), []).append(position)
    if not stores:
        raise KernelConstraintsError("a staggered kernel needs an assignment to a face")
    return stores


def _direction_of(target: Any) -> _faces.Direction:
    if _dataflow.is_access(target) and _faces.is_staggered(target.field):
        for direction, place in _faces.stored_directions(target.field).items():
            if place == target.index[0] and not any(target.offsets):
                return direction
    raise KernelConstraintsError(
        f"a staggered kernel writes only the faces that the current cell stores, not {target}. "
        "Use j.staggered_access(d) for d in j.staggered_stencil, and create_kernel for the rest."
    )

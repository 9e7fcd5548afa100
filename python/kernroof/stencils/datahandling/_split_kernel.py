"""Runs a kernel on all ranks, with the result that it has in one process.

A call exchanges the halos that it reads. It computes the core of the block while the messages
travel, and then the rim.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernroof._native import DtypeError
from kernroof.stencils._kernel import Kernel
from kernroof.stencils.datahandling import _steps
from kernroof.stencils.datahandling._exchange import Exchange
from kernroof.stencils.datahandling._footprint import FOREIGN_ARRAY, Footprint, common_ghost_layers
from kernroof.stencils.datahandling._grid import Box
from kernroof.stencils.datahandling._halos import Wrap
from kernroof.stencils.datahandling._local_kernel import LocalKernel
from kernroof.stencils.datahandling._memory import Shape
from kernroof.stencils.datahandling._reach import Reach
from kernroof.stencils.datahandling._store import Declaration, Following, Store
from kernroof.stencils.datahandling._world import OPERATIONS, World

# For kernels whose slice or offsets change from call to call.
_MOST_PLANS = 64

# Options of a kernel's call that would not hold for the whole of what a data handling does.
_REMEDY_FOR_OPTION = {
    "borders": "would apply to each rank's block. Use run_steps, or ghost layers",
    "stream": "would not apply to ghost layers and halos. Make it CuPy's current stream",
}


class _Parts(NamedTuple):
    """The kernel, bound to the cells of this rank that it visits."""

    whole: list[Any]
    core: list[Any]
    rim: list[Any]


class SplitKernel:
    """One kernel on the arrays of one store. All ranks must make the same calls."""

    def __init__(
        self, kernel: Kernel, store: Store, world: World, declared: Mapping[str, Declaration]
    ) -> None:
        self._kernel, self._store, self._world, self._declared = kernel, store, world, declared
        shapes = {name: it.field.shape for name, it in declared.items()}
        self._footprint = footprint = Footprint(kernel, shapes)
        self._ghost = common_ghost_layers(footprint, declared, store.grid.dim)
        dtypes = {it.name: it.dtype for it in kernel.parameters}
        self._needed = dtypes.keys() - footprint.fields
        self._results = {
            name: (kind, store.memory.zeros(Shape((1,), np.dtype(str(dtypes[name])), (0,))))
            for name, kind in footprint.reductions().items()
        }
        self._locals: dict[bool, LocalKernel] = {}
        self._plans: dict[object, tuple[Reach, Following[_Parts]]] = {}
        self._exchanges: dict[object, Exchange] = {}

    def run(self, /, **arguments: Any) -> None:
        store = self._store
        arguments = self._checked(arguments)
        reach, parts = self._plan(arguments)
        results = self._start_reductions(arguments) if self._results else {}
        if reach.halos:
            is_fresh = store.is_fresh(reach.halos, max(reach.across))
            self._exchange(reach.halos, Wrap.NONE, reach.across).start(is_blank=is_fresh)
        # A program that holds on to an array that is read may change it before the next call.
        for name in reach.halos + reach.written:
            store.changed(name)
        whole, core, rim = parts.current()
        # Reductions always take one way, so that their order never depends on what is pending.
        if store.pending or results:
            for kernel in core:
                kernel(**arguments)
            store.settle()
            whole = rim
        for kernel in whole:
            kernel(**arguments)
        self._finish_reductions(results)

    def run_steps(
        self,
        steps: int,
        groups: Sequence[Sequence[str]],
        borders: Sequence[str],
        progress: Any,
        arguments: dict[str, Any],
        counters: Sequence[str],
    ) -> None:
        """Exchanges deep halos, and takes as many steps as they hold, each valid on fewer cells."""
        store, grid, names = self._store, self._store.grid, self._footprint.fields
        if self._results:
            raise ValueError("on several ranks run_steps takes no reductions. Use run_kernel.")
        arguments = self._checked(arguments)
        reach = self._reach(arguments, borders)
        counters = [name for name in counters if name in arguments]
        for name in set(counters).intersection(self._footprint.integers):
            raise ValueError(
                f"on several ranks {name!r} cannot both count the steps and choose cells. "
                "Use run_kernel in a loop."
            )
        depth = max(grid.halo, self._ghost) // max(reach.across) if any(reach.across) else steps
        depth = max(1, min(depth, steps))
        halos = tuple(depth * by for by in reach.across)
        cells = self._deep_cells(reach, depth, borders)
        wraps = [
            is_split and it == "periodic"
            for it, is_split in zip(borders, grid.is_split, strict=True)
        ]
        options = {
            "swap": list(groups) or None,
            "borders": [
                "fixed" if is_cut else it for it, is_cut in zip(borders, wraps, strict=True)
            ],
        }
        local = self._local(any(wraps))
        bound = Following(store, names, lambda it: local.bind(cells, arguments | it | options))
        # A level that is not read now may be read in a later step.
        moving = {name for group in groups for name in group}
        changing = moving.union(reach.written).difference({*reach.written} - {*reach.read})
        for done in range(0, steps, depth):
            due, count = sorted(changing) if done else names, min(depth, steps - done)
            self._exchange(due, Wrap.ALL, halos).start()
            store.settle()
            if cells.size:
                bound.current().iterate(count, **{it: arguments[it] + done for it in counters})
            _steps.take_turns(store, groups, count)
            if callable(progress):
                progress(done + count, steps)

    def _deep_cells(self, reach: Reach, depth: int, borders: Sequence[str]) -> Box:
        """The cells of the first of `depth` steps. A clamped border spoils one more layer."""
        grid = self._store.grid
        axes: list[range] = []
        for axis, (cells, border) in enumerate(zip(reach.cells, borders, strict=True)):
            layers = reach.across[axis] * (depth - (border != "zero_gradient"))
            if border == "periodic" and reach.across[axis]:
                axes += Box([grid.owned()[axis]]).grown(layers)
            else:
                axes += Box([cells]).within(Box([grid.owned(self._ghost)[axis]]).grown(layers))
        return Box(axes)

    def _plan(self, arguments: Mapping[str, Any]) -> tuple[Reach, Following[_Parts]]:
        plan = self._plans.get(self._key(arguments))
        if plan is None:
            if len(self._plans) == _MOST_PLANS:
                self._plans.clear()
            reach = self._reach(arguments, ["fixed"] * self._store.grid.dim)
            make = functools.partial(self._parts, reach)
            plan = (reach, Following(self._store, self._footprint.fields, make))
            self._plans[self._key(arguments)] = plan
        return plan

    def _checked(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The kernel's own. All ranks refuse alike, also those that have no cell to visit."""
        if arguments.keys() == self._needed:
            return arguments
        refuse_options(self._kernel, arguments)
        for name in sorted(self._needed - arguments.keys()):
            raise KeyError(f"the kernel {self._kernel.name!r} needs the argument {name!r}")
        if not arguments.keys().isdisjoint(self._footprint.fields):
            raise ValueError(FOREIGN_ARRAY.format(*arguments.keys() & self._footprint.fields))
        self._kernel.compile().bind(**arguments)
        return {name: arguments[name] for name in self._needed}

    def _key(self, arguments: Mapping[str, Any]) -> object:
        return tuple(map(arguments.get, self._footprint.integers))

    def _reach(self, arguments: Mapping[str, Any], borders: Sequence[str]) -> Reach:
        reach = Reach(self._footprint, self._store.grid, self._ghost, arguments)
        reach.check_bounds(borders)
        return reach

    def _parts(self, reach: Reach, arrays: dict[str, Any]) -> _Parts:
        cells, core = reach.cells.within(self._store.grid.owned(self._ghost)), reach.core()
        boxes = ([cells], [cells.within(core)], cells.around(core))
        local = self._local(wraps=False)
        return _Parts(*([local.bind(box, arrays) for box in it if box.size] for it in boxes))

    def _local(self, wraps: bool) -> LocalKernel:
        if wraps not in self._locals:
            grid = self._store.grid
            self._locals[wraps] = LocalKernel(
                self._kernel, self._footprint, grid, self._ghost, wraps
            )
        return self._locals[wraps]

    def _exchange(self, names: Sequence[str], wrap: Wrap, halos: Sequence[int]) -> Exchange:
        key = (wrap, halos, *names)
        if key not in self._exchanges:
            depths = [
                halo if is_split else self._ghost
                for halo, is_split in zip(halos, self._store.grid.is_split, strict=True)
            ]
            arrays = [self._declared[name] for name in names]
            self._exchanges[key] = Exchange(self._store, self._world, arrays, wrap, depths)
        return self._exchanges[key]

    def _start_reductions(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Puts this rank's own results in place of the caller's, which it returns."""
        results = {}
        for name, (kind, own) in self._results.items():
            result = arguments[name]
            is_alike = isinstance(result, type(own)) and result.dtype == own.dtype
            if not is_alike or result.size != 1:
                raise DtypeError(
                    f"{name!r} must be an array of one {own.dtype}, on the kernel's device"
                )
            self._store.memory.upload(own, _identity(kind, own.dtype))
            results[name], arguments[name] = result.reshape(1), own
        return results

    def _finish_reductions(self, results: Mapping[str, Any]) -> None:
        memory = self._store.memory
        for name, result in results.items():
            kind, own = self._results[name]
            total = self._world.reduce(memory.download(own), kind)
            with np.errstate(all="ignore"):
                total = OPERATIONS[kind](memory.download(result), total)
            memory.upload(result, total)


def refuse_options(kernel: Kernel, arguments: Mapping[str, Any]) -> None:
    for option, remedy in _REMEDY_FOR_OPTION.items():
        if arguments.get(option) is not None and all(it.name != option for it in kernel.parameters):
            raise ValueError(f"{option}= {remedy}.")


def _identity(kind: str, dtype: np.dtype[Any]) -> float:
    if dtype.kind == "f":
        return {"sum": -0.0, "product": 1, "min": np.inf, "max": -np.inf}[kind]
    return {"sum": 0, "product": 1, "min": np.iinfo(dtype).max, "max": np.iinfo(dtype).min}[kind]

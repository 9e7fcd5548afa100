"""Runs a kernel on all ranks: it moves the halos and the results that the library asks for.

A call computes the core of the block while the messages travel, and then the rim.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernroof._native import BoundKernel, DtypeError, Stage
from kernroof.stencils._kernel import CompiledKernel, Kernel
from kernroof.stencils.datahandling._exchange import Exchange, Wrap
from kernroof.stencils.datahandling._memory import Shape
from kernroof.stencils.datahandling._store import Declaration, Following, Store
from kernroof.stencils.datahandling._world import OPERATIONS, World

# For kernels whose slice or offsets change from call to call.
_MOST_CALLS = 64

# On fewer cells, the further calls for the rim cost a CPU more than waiting for the messages does.
_OVERLAPPED_CELLS = 1 << 16

# Options of a kernel's call that would not hold for the whole of what a data handling does.
_REMEDY_FOR_OPTION = {
    "borders": "would apply to each rank's block. Use run_steps, or ghost layers",
    "batch_axes": "has no meaning for a domain's arrays. Call the kernel itself, or use a Program",
    "stream": "would not apply to ghost layers and halos. Make it CuPy's current stream",
}


class _Call(NamedTuple):
    """This rank's share of the calls that visit the same cells."""

    halos: list[str]
    depth: int
    exchange: Exchange | None
    kernels: Following[list[list[BoundKernel]]]
    """For all its cells, for the core and for the rim."""


class RankKernel:
    """One kernel on the arrays of one store. All ranks must make the same calls."""

    def __init__(
        self,
        kernel: Kernel,
        stage: Stage,
        store: Store,
        world: World,
        declared: Mapping[str, Declaration],
    ) -> None:
        self._stage, self._kernel = stage, kernel
        self._store, self._world, self._declared = store, world, declared
        self._fields, self._deciding = stage.fields, stage.deciding
        self._written = [*kernel.compile()._written.intersection(self._fields)]
        results = {name for name, *_ in stage.reductions}
        for name in sorted(kernel.compile()._written - {*self._fields} - results):
            raise ValueError(
                f"the kernel writes {name!r}, of which each rank would get only its own cells' "
                "share. Write to an array of add_array, and read it with gather_array."
            )
        self._needed = {parameter.name for parameter in kernel.parameters} - {*self._fields}
        self._totals = Totals(kernel.compile(), stage.reductions, store, world)
        self._is_small = not store.memory.is_gpu and store.grid.owned().size < _OVERLAPPED_CELLS
        self._reduces = bool(stage.reductions)
        self._calls: dict[object, _Call] = {}
        self._exchanges: dict[object, Exchange] = {}

    def run(self, /, **arguments: Any) -> None:
        store, arguments = self._store, self._checked(arguments)
        halos, depth, exchange, kernels = self._call(arguments)
        results = self._totals.start(arguments) if self._reduces else None
        if exchange:
            exchange.start(store.is_fresh(halos, depth))
        # A program that holds on to an array that is read may change it before the next call.
        for name in halos + self._written:
            store.changed(name)
        whole, core, rim = kernels.current()
        # Reductions always take one way, so that their order never depends on what is pending.
        if self._is_small:
            store.settle()
        if store.pending or results:
            for kernel in core:
                kernel(**arguments)
            store.settle()
            whole = rim
        for kernel in whole:
            kernel(**arguments)
        if results:
            self._totals.finish(results)

    def _call(self, arguments: dict[str, Any]) -> _Call:
        key = tuple(map(arguments.get, self._deciding)) if self._deciding else ()
        if key not in self._calls:
            if len(self._calls) == _MOST_CALLS:
                self._calls.clear()
            share = self._stage.share(arguments)
            exchange = self._exchange(share.halos, share.depths) if share.halos else None

            def bind(arrays: dict[str, Any]) -> list[list[BoundKernel]]:
                parts = (share.whole, share.core, share.rim)
                return [[kernel.bind(**arrays) for kernel in part] for part in parts]

            kernels = Following(self._store, self._fields, bind)
            self._calls[key] = _Call(share.halos, max(share.depths), exchange, kernels)
        return self._calls[key]

    def _checked(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The kernel's own. All ranks refuse alike, also those that have no cell to visit."""
        if arguments.keys() == self._needed:
            return arguments
        refuse_options(self._kernel, arguments)
        for name in sorted(self._needed - arguments.keys()):
            raise KeyError(f"the kernel {self._kernel.name!r} needs the argument {name!r}")
        for name in sorted(arguments.keys() & self._fields):
            raise ValueError(
                "on several ranks a kernel takes only the data handling's own arrays, so "
                f"{name!r} cannot be passed. Add it with add_array."
            )
        self._kernel.compile().bind(**arguments)
        return {name: arguments[name] for name in self._needed}

    def _exchange(self, names: Sequence[str], depths: Sequence[int]) -> Exchange:
        key = (*depths, *names)
        if key not in self._exchanges:
            arrays = [self._declared[name] for name in names]
            self._exchanges[key] = Exchange(self._store, self._world, arrays, Wrap.NONE, depths)
        return self._exchanges[key]


class Totals:
    """Combines the reductions of a kernel's calls on all ranks."""

    def __init__(
        self,
        kernel: CompiledKernel,
        reductions: Sequence[tuple[str, str, float]],
        store: Store,
        world: World,
    ) -> None:
        self._store, self._world = store, world
        dtypes = {name: np.dtype(dtype) for name, dtype, _ in kernel._signature}
        self._results = {
            name: (kind, identity, store.memory.zeros(Shape((1,), dtypes[name], (0,))))
            for name, kind, identity in reductions
        }

    def start(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Puts this rank's own results in place of the caller's, which it returns."""
        results = {}
        for name, (_, identity, own) in self._results.items():
            result = arguments[name]
            is_alike = isinstance(result, type(own)) and result.dtype == own.dtype
            if not is_alike or result.size != 1:
                raise DtypeError(
                    f"{name!r} must be an array of one {own.dtype}, on the kernel's device"
                )
            self._store.memory.upload(own, identity)
            results[name], arguments[name] = result.reshape(1), own
        return results

    def finish(self, results: Mapping[str, Any]) -> None:
        memory = self._store.memory
        for name, result in results.items():
            kind, _, own = self._results[name]
            total = self._world.reduce(memory.download(own), kind)
            with np.errstate(all="ignore"):
                total = OPERATIONS[kind](memory.download(result), total)
            memory.upload(result, total)


def refuse_options(kernel: Kernel, arguments: Mapping[str, Any]) -> None:
    for option, remedy in _REMEDY_FOR_OPTION.items():
        if arguments.get(option) is not None and all(
            own.name != option for own in kernel.parameters
        ):
            raise ValueError(f"{option}= {remedy}.")

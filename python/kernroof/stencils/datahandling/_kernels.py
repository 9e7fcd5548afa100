"""The layer of a data handling that runs kernels and fills ghost layers."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kernroof._native import BoundKernel, Stage
from kernroof.stencils._config import Target, _target
from kernroof.stencils._field import Field
from kernroof.stencils._kernel import CompiledKernel, Kernel, _kernel_of
from kernroof.stencils._staggered_kernel import StaggeredKernel, refuse_borders
from kernroof.stencils.datahandling._arrays import NamedArrays
from kernroof.stencils.datahandling._exchange import Synchronization
from kernroof.stencils.datahandling._ranks import RankKernel
from kernroof.stencils.datahandling._store import Following, Store

# For programs that make a new kernel in every step.
_MOST_PREPARED = 256

OWN_KERNELS = (Kernel, CompiledKernel, BoundKernel)


class Kernels(NamedArrays):
    """A kernel runs on the device that it names, and otherwise on the default target."""

    def run_kernel(self, kernel_function: Any, /, **kwargs: Any) -> None:
        """Calls a kernel with the arrays of its fields' names, and with these arguments."""
        self._runner(kernel_function)(**kwargs)

    def bind(self, kernel_function: Any, /, **fixed: Any) -> Callable[..., None]:
        """`run_kernel` with these arguments fixed, which is quicker to call. It follows swaps."""
        kernel = kernel_function
        if isinstance(kernel, StaggeredKernel):
            refuse_borders(fixed.get("borders"))
            return StaggeredKernel.in_turn([self.bind(sweep, **fixed) for sweep in kernel])
        run: Callable[..., None]
        store, names = self._arrays_of(kernel, fixed)
        if self._world.size > 1:
            run = functools.partial(self._on_ranks(kernel, store).run, **fixed)
        elif isinstance(kernel, OWN_KERNELS):
            run = _following_swaps(kernel, store, names, fixed)
        else:
            return lambda **more: kernel(**self.get_kernel_kwargs(kernel, **fixed | more)[0])
        if self._gpu is not None:
            run = self._noting_writes(run, store, _kernel_of(kernel).compile()._written & {*names})
        if not (self._custom_arguments(kernel, store, fixed) or (fixed and self._world.size > 1)):
            return run

        def checked(**more: Any) -> None:
            custom = self._custom_arguments(kernel, store, fixed)
            if more:
                # This refuses a misspelt keyword that would leave one of these values in force.
                _kernel_of(kernel).compile().bind(**fixed, **custom).bind(**more)
            run(**custom | more)

        return checked

    def get_kernel_kwargs(self, kernel_function: Any, /, **kwargs: Any) -> list[dict[str, Any]]:
        """The arguments of a call, in a list with one item. They do not follow later swaps."""
        if self._world.size > 1:
            raise ValueError(
                "on several ranks a kernel cannot be called directly, since it would see neither "
                "global coordinates nor current halos. Use run_kernel or bind."
            )
        store, _ = self._arrays_of(kernel_function, kwargs)
        custom = self.custom_data_gpu if store.memory.is_gpu else self.custom_data_cpu
        return [{**store.stored, **custom, **kwargs}]

    def synchronization_function(
        self,
        names: str | Sequence[str],
        stencil: Any = None,
        target: Any = None,
        functor: Any = None,
        **_: Any,
    ) -> Synchronization:
        """A function that fills the ghost layers of periodic axes, and the halos between ranks.

        It fills edges and corners whatever the stencil, and follows swaps.
        """
        if functor is not None:
            raise ValueError("a synchronization takes no functor. Call your own function instead.")
        listed = [names] if isinstance(names, str | Field) else names
        arrays = {declared.field.name: declared for declared in map(self._declaration, listed)}
        store = self._holder(self._is_gpu(target), arrays)
        return Synchronization(store, self._world, list(arrays.values()))

    def synchronization_function_cpu(
        self, names: str | Sequence[str], stencil_name: Any = None, **_: Any
    ) -> Synchronization:
        return self.synchronization_function(names, target=Target.CPU)

    def synchronization_function_gpu(
        self, names: str | Sequence[str], stencil_name: Any = None, **_: Any
    ) -> Synchronization:
        return self.synchronization_function(names, target=Target.GPU)

    def _noting_writes(
        self, run: Callable[..., None], store: Store, written: set[str]
    ) -> Callable[..., None]:
        def noting(**more: Any) -> None:
            self._note_written(store.memory.is_gpu, written)
            run(**more)

        return noting

    def _custom_arguments(
        self, kernel: Any, store: Store, given: Mapping[str, Any]
    ) -> dict[str, Any]:
        custom = self.custom_data_gpu if store.memory.is_gpu else self.custom_data_cpu
        names = custom.keys() - given
        parameters = _kernel_of(kernel).parameters if names else ()
        return {
            parameter.name: custom[parameter.name]
            for parameter in parameters
            if parameter.name in names
        }

    def _runner(self, kernel: Any) -> Callable[..., None]:
        try:
            return self._prepared[kernel]  # type: ignore[no-any-return]
        except KeyError:
            pass
        runner = self.bind(kernel)
        self._keep(kernel, runner)
        return runner

    def _keep(self, key: object, prepared: object) -> None:
        if len(self._prepared) >= _MOST_PREPARED:
            self._prepared.clear()
        self._prepared[key] = prepared

    def _on_ranks(self, kernel: Any, store: Store) -> RankKernel:
        if not isinstance(kernel, Kernel | CompiledKernel):
            raise TypeError(
                "on several ranks a kernel must come straight from kernroof's create_kernel, got "
                f"{type(kernel).__name__}. Fix arguments with the data handling's bind."
            )
        plain = _kernel_of(kernel)
        key = (plain, store.memory.is_gpu)
        if key not in self._prepared:
            stage = self._stage(plain, {})
            self._prepared[key] = RankKernel(plain, stage, store, self._world, self._declared)
        prepared: RankKernel = self._prepared[key]
        return prepared

    def _stage(self, kernel: Kernel, given: Mapping[str, Any]) -> Stage:
        """The kernel on the declared arrays, and on those among the `given` arguments."""
        signature = kernel.compile()._signature
        own = [self._declared[name] for name, *_ in signature if name in self._declared]
        shapes = {declared.field.name: declared.field.shape for declared in own}
        if own:
            shapes |= {
                name: array.shape for name, array in given.items() if hasattr(array, "shape")
            }
        return Stage(kernel.compile(), self._grid, shapes, own[0].ghost if own else 0)

    def _arrays_of(self, kernel: Any, given: Mapping[str, Any]) -> tuple[Store, list[str]]:
        """Where a kernel runs, and the arrays there that it needs."""
        if not isinstance(kernel, OWN_KERNELS):
            return self._store(self._is_gpu(getattr(kernel, "target", None))), []
        kernel = _kernel_of(kernel)
        fields = [parameter.name for parameter in kernel.parameters if parameter.is_field]
        names = [name for name in fields if name in self._declared and name not in given]
        return self._holder(self._is_gpu(kernel.target), names), names

    def _is_gpu(self, target: Any) -> bool:
        return self._default_is_gpu if target is None else _target(target) is Target.GPU


def _following_swaps(
    kernel: Any, store: Store, names: Sequence[str], fixed: Mapping[str, Any]
) -> Callable[..., None]:
    callee = kernel.compile() if isinstance(kernel, Kernel) else kernel
    current = Following(store, names, lambda arrays: callee.bind(**arrays, **fixed)).current
    return lambda **more: current()(**more) if more else current()()

"""The first layer of a data handling: its arrays, by name, on the host and on a GPU."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from kernroof.stencils import _declare, _layout
from kernroof.stencils._config import Target
from kernroof.stencils._dtypes import DynamicType, create_type
from kernroof.stencils._field import Field, FieldType
from kernroof.stencils.datahandling._grid import Grid
from kernroof.stencils.datahandling._memory import Gpu, Host
from kernroof.stencils.datahandling._store import Arrays, Declaration, Store
from kernroof.stencils.datahandling._walls import Walls
from kernroof.stencils.datahandling._world import ROOT, World

_CACHE_LINE = 64

Transfer = Callable[[Any, Any], object]
"""Takes the data on the GPU, and that on the CPU."""


class NamedArrays:
    """Declares arrays, swaps them, and copies them between the host and the GPU."""

    def __init__(
        self,
        grid: Grid,
        world: World,
        default_ghost_layers: int,
        default_layout: _layout.Layout,
        default_target: Target,
        device_number: Callable[[], int | None],
    ) -> None:
        self.default_ghost_layers = count("default_ghost_layers", default_ghost_layers)
        self.default_layout = default_layout
        self.custom_data_cpu, self.custom_data_gpu = Arrays(), Arrays()
        self._grid, self._world = grid, world
        self._default_is_gpu = default_target is Target.GPU
        self._device_number = device_number
        self._declared: dict[str, Declaration] = {}
        self._transfers: dict[str, tuple[Transfer, Transfer]] = {}
        self._host = Store(grid, Host())
        self._gpu: Store | None = None
        self._prepared: dict[Any, Any] = {}
        """Work that is bound to the arrays that there are."""
        self._newer_on_gpu: set[str] = set()
        """The arrays that have changed on the GPU since the host's could last have."""
        self._walls: list[Walls] = []
        self._uncopied_walls: set[str] = set()
        """The arrays that had boundaries in the data handling of which this is a copy."""
        self._store(self._default_is_gpu)

    def __getstate__(self) -> dict[str, Any]:
        if self._world.size > 1 or self._gpu is not None:
            raise TypeError("a data handling on a GPU or on several ranks is copied by save_all")
        uncopied = self._uncopied_walls | {
            handling._field_name for handling in self._walls if handling._kernels()
        }
        return {**vars(self), "_prepared": {}, "_walls": [], "_uncopied_walls": uncopied}

    @property
    def dim(self) -> int:
        return self._grid.dim

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of the whole domain, without ghost layers."""
        return self._grid.shape

    @property
    def periodicity(self) -> tuple[bool, ...]:
        return self._grid.periodic

    @property
    def default_target(self) -> Target:
        return Target.GPU if self._default_is_gpu else Target.CPU

    @property
    def process_grid(self) -> tuple[int, ...]:
        """The number of ranks along each axis."""
        return self._grid.parts

    @property
    def world_rank(self) -> int:
        return self._world.rank

    @property
    def is_root(self) -> bool:
        return self._world.rank == ROOT

    @property
    def fields(self) -> dict[str, Field]:
        return Arrays((name, declared.field) for name, declared in self._declared.items())

    @property
    def array_names(self) -> tuple[str, ...]:
        return tuple(self._declared)

    @property
    def custom_data_names(self) -> tuple[str, ...]:
        return tuple(self.custom_data_cpu | self.custom_data_gpu)

    @property
    def cpu_arrays(self) -> Arrays:
        """NumPy's arrays of this rank's block, with ghost layers."""
        self._host.lend()
        self._newer_on_gpu.clear()
        return self._host.visible

    @property
    def gpu_arrays(self) -> Arrays:
        """CuPy's arrays of this rank's block, with ghost layers."""
        if self._gpu is None:
            return Arrays()
        self._gpu.lend()
        return self._gpu.visible

    def has_data(self, name: str) -> bool:
        return name in self._declared or name in self.custom_data_names

    def is_on_gpu(self, name: str) -> bool:
        return self._gpu is not None and name in self._gpu.stored

    def ghost_layers_of_field(self, name: str) -> int:
        return self._declaration(name).ghost

    def values_per_cell(self, name: str) -> tuple[int, ...]:
        """The shape of a cell's components, which is () for a scalar."""
        return self._declaration(name).components

    def add_array(
        self,
        name: str,
        values_per_cell: int | Sequence[int] = 1,
        dtype: Any = np.float64,
        latex_name: str | None = None,
        ghost_layers: int | None = None,
        layout: _layout.Layout | None = None,
        cpu: bool = True,
        gpu: bool | None = None,
        alignment: bool | int = False,
        field_type: FieldType = FieldType.GENERIC,
    ) -> Field:
        """Allocates an array of zeros, and returns the field that stands for it in kernels.

        It is on the GPU too if that is the default target. `alignment` pads its rows, so that each
        one's first inner cell is at a multiple of so many bytes, or with True of a cache line.
        """
        self._refuse_taken(name)
        gpu = self._default_is_gpu if gpu is None else gpu
        if not (cpu or gpu):
            raise ValueError(f"the array {name!r} must be on the CPU, the GPU or both")
        ghost = self.default_ghost_layers if ghost_layers is None else ghost_layers
        ghost = count("ghost_layers", ghost)
        layout = self.default_layout if layout is None else layout
        generic = Field.create_generic(
            name, self.dim, dtype, 0, layout, _components(values_per_cell), field_type
        )
        if isinstance(generic.dtype, DynamicType):
            raise ValueError(f"the array {name!r} needs a definite dtype, got {generic.dtype}")
        shape = self._grid.domain.grown(ghost).shape + generic.index_shape
        field = Field(name, field_type, dtype, generic.layout, shape, generic.strides)
        field.latex_name = latex_name
        order = layout if generic.index_shape else generic.layout
        field._dense = Field.create_fixed_size(
            name, shape, generic.index_dimensions, dtype, order, field_type=field_type
        )
        declared = Declaration(field, generic.dtype.numpy_dtype, ghost, layout, _bytes(alignment))
        if gpu:
            self._store(True).add(declared, touch=False)
        if cpu:
            self._host.add(declared, touch=not (gpu and self._default_is_gpu))
        self._declared[name] = declared
        self._prepared.clear()
        return field

    def add_arrays(
        self,
        description: str,
        dtype: Any = np.float64,
        ghost_layers: int | None = None,
        layout: _layout.Layout | None = None,
        cpu: bool = True,
        gpu: bool | None = None,
        alignment: bool | int = False,
        field_type: FieldType = FieldType.GENERIC,
    ) -> tuple[Field, ...]:
        """Adds the arrays of a description such as `"rho, u(3)"`, as `fields` reads it."""
        described = _declare.fields(description if ":" in description else f"{description}: [1D]")
        described = described if isinstance(described, list) else [described]
        for field in described:
            self._refuse_taken(field.name)
        options = (None, ghost_layers, layout, cpu, gpu, alignment, field_type)
        own_dtype = described[0].dtype
        dtype = create_type(dtype) if isinstance(own_dtype, DynamicType) else own_dtype
        return tuple(
            self.add_array(field.name, field.index_shape, dtype, *options) for field in described
        )

    def add_array_like(
        self,
        name: str,
        name_of_template_field: str,
        latex_name: str | None = None,
        cpu: bool = True,
        gpu: bool | None = None,
    ) -> Field:
        """Adds an array with the components, dtype, ghost layers and layout of another."""
        like = self._declaration(name_of_template_field)
        options = (like.ghost, like.layout, cpu, gpu, like.alignment, like.field.field_type)
        return self.add_array(name, like.components, like.dtype, latex_name, *options)

    def add_custom_data(
        self,
        name: str,
        cpu_creation_function: Callable[[], Any] | None,
        gpu_creation_function: Callable[[], Any] | None = None,
        cpu_to_gpu_transfer_func: Transfer | None = None,
        gpu_to_cpu_transfer_func: Transfer | None = None,
    ) -> None:
        """Keeps any object beside the arrays. Blocks and kernels find it under its name."""
        self._refuse_taken(name)
        if cpu_creation_function and gpu_creation_function:
            if cpu_to_gpu_transfer_func is None or gpu_to_cpu_transfer_func is None:
                raise ValueError(
                    f"{name!r} is on both devices, so it needs both transfer functions"
                )
            self._transfers[name] = (cpu_to_gpu_transfer_func, gpu_to_cpu_transfer_func)
        if cpu_creation_function:
            self.custom_data_cpu[name] = cpu_creation_function()
        if gpu_creation_function:
            self.custom_data_gpu[name] = gpu_creation_function()
        self._prepared.clear()

    def add_custom_class(
        self, name: str, class_obj: Any, cpu: bool = True, gpu: bool = False
    ) -> None:
        """Custom data made by a class, whose `to_gpu` and `to_cpu` are the transfer functions."""
        transfers = (class_obj.to_gpu, class_obj.to_cpu) if cpu and gpu else (None, None)
        self.add_custom_data(
            name, class_obj if cpu else None, class_obj if gpu else None, *transfers
        )

    def swap(self, name1: str, name2: str, gpu: bool | None = None) -> None:
        """Exchanges two arrays on one device, by default the default target."""
        first, second = self._declaration(name1), self._declaration(name2)
        if first.dtype != second.dtype or first.field.shape != second.field.shape:
            raise ValueError(
                f"only arrays of one kind can swap, got {first.field!r}, {second.field!r}"
            )
        names = (first.field.name, second.field.name)
        gpu = self._default_is_gpu if gpu is None else gpu
        self._holder(gpu, names).swap(*names)
        if gpu or self._newer_on_gpu:
            self._note_written(gpu, names)

    def to_gpu(self, name: str) -> None:
        """Copies an array or custom data to the GPU, if it is on both devices."""
        self._copy(name, to_gpu=True)

    def to_cpu(self, name: str) -> None:
        """Copies an array or custom data to the host, if it is on both devices."""
        self._copy(name, to_gpu=False)

    def all_to_gpu(self) -> None:
        for name in (*self._declared, *self._transfers):
            self.to_gpu(name)

    def all_to_cpu(self) -> None:
        for name in (*self._declared, *self._transfers):
            self.to_cpu(name)

    def _copy(self, name: str, to_gpu: bool) -> None:
        if name in self._transfers:
            transfer = self._transfers[name][0 if to_gpu else 1]
            transfer(self.custom_data_gpu[name], self.custom_data_cpu[name])
        if name in self.custom_data_names:
            return
        name, host, gpu = self._declaration(name).field.name, self._host, self._gpu
        if gpu is None or name not in gpu.stored or name not in host.stored:
            return
        host.settle()
        gpu.settle()
        assert isinstance(gpu.memory, Gpu)
        if to_gpu:
            gpu.memory.upload(gpu.stored[name], host.stored[name])
        else:
            gpu.memory.download(gpu.stored[name], host.stored[name])
        (gpu if to_gpu else host).changed(name)
        self._newer_on_gpu.discard(name)

    def _note_written(self, on_gpu: bool, names: Iterable[str]) -> None:
        if on_gpu:
            self._newer_on_gpu.update(names)
        else:
            self._newer_on_gpu.difference_update(names)

    def _refuse_taken(self, name: str) -> None:
        if self.has_data(name):
            raise ValueError(f"the data handling already has data named {name!r}")

    def _declaration(self, name: str | Field) -> Declaration:
        name = name.name if isinstance(name, Field) else name
        if name not in self._declared:
            known = ", ".join(map(repr, self._declared)) or "none"
            raise KeyError(f"there is no array named {name!r}. The arrays are: {known}")
        return self._declared[name]

    def _store(self, gpu: bool) -> Store:
        if not gpu:
            return self._host
        if self._gpu is None:
            self._gpu = Store(self._grid, Gpu(self._device_number()))
        return self._gpu

    def _holder(self, gpu: bool, names: Iterable[str]) -> Store:
        """The store of a device, which must have these arrays."""
        store = self._store(gpu)
        for name in names:
            if name not in store.stored:
                device = "gpu" if gpu else "cpu"
                raise ValueError(
                    f"the array {self._declaration(name).field.name!r} is not on the "
                    f"{device.upper()}. Add it with {device}=True."
                )
        return store

    def _readable(self, name: str, gpu: bool | None = None) -> Store:
        """The store to work on outside kernels: by default that with the newest values."""
        if gpu is None:
            gpu = name not in self._host.stored or (
                name in self._newer_on_gpu and self.is_on_gpu(name)
            )
        return self._holder(gpu, [name])


def count(name: str, value: Any, least: int = 0) -> int:
    if not hasattr(value, "__index__") or operator.index(value) < least:
        raise ValueError(f"{name} takes integers of at least {least}, got {value!r}")
    return operator.index(value)


def _components(values_per_cell: int | Sequence[int]) -> tuple[int, ...]:
    sizes = values_per_cell if isinstance(values_per_cell, Iterable) else [values_per_cell]
    components = tuple(count("values_per_cell", size, least=1) for size in sizes)
    return () if components == (1,) else components


def _bytes(alignment: Any) -> int:
    if alignment is True or alignment == "cacheline":
        return _CACHE_LINE
    size = count("alignment", alignment or 0)
    if size & (size - 1):
        raise ValueError(f"alignment is True, False or a power of two, got {alignment!r}")
    return size

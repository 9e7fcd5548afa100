"""Marks cells as boundaries, and applies their conditions."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernroof.stencils import _missing
from kernroof.stencils._kernel import Kernel
from kernroof.stencils._stages import Call, Stage, observed, refuse_ranks
from kernroof.stencils.boundaries._data import BoundaryDataSetter
from kernroof.stencils.boundaries._flags import FlagInterface, flags_around
from kernroof.stencils.boundaries._links import find_links, inside
from kernroof.stencils.boundaries._rule import Rule
from kernroof.stencils.boundaries.boundaryconditions import Boundary, BoundaryOffsetInfo
from kernroof.stencils.datahandling import DataHandling
from kernroof.stencils.datahandling._cells import GhostLayers
from kernroof.stencils.datahandling._files import PathLike
from kernroof.stencils.datahandling._grid import Box
from kernroof.stencils.datahandling._walls import Owner

__all__ = ["BoundaryDataSetter", "BoundaryHandling", "BoundaryOffsetInfo", "FlagInterface"]

_DOMAIN = "domain"


class _Known(NamedTuple):
    flag: Any
    rule: Rule


class BoundaryHandling(Stage):
    """The boundaries of one array. A call applies them, in the order in which they were first set.

    The result is that of running each boundary's links one by one, with x fastest, on any device
    and on any number of ranks.
    """

    def __init__(
        self,
        data_handling: DataHandling,
        field_name: str,
        stencil: Iterable[Sequence[int]],
        name: str = "boundary_handling",
        flag_interface: FlagInterface | None = None,
        target: Any = None,
        default_dtype: Any = None,
        openmp: bool | int = True,
    ) -> None:
        """`stencil` has the offsets along which cells are linked. The target defaults to the data
        handling's."""
        if not isinstance(data_handling, DataHandling):
            raise TypeError(
                "expected a data handling of kernroof's create_data_handling, got "
                f"{type(data_handling)}"
            )
        self.data_handling, self.stencil = data_handling, stencil
        self._field_name = data_handling._declaration(field_name).field.name
        offsets = [tuple(offset) for offset in stencil]
        if not offsets or any(len(offset) != self.dim for offset in offsets):
            raise ValueError(f"the stencil must list offsets of {self.dim} axes, got {offsets}")
        self._offsets = np.array(offsets, np.int64)
        self._on_gpu = data_handling._is_gpu(target)
        self._options = {"default_dtype": default_dtype, "cpu_openmp": openmp}
        if flag_interface is None and data_handling.has_data(f"{name}Flags"):
            raise ValueError(
                f"there already is a BoundaryHandling named {name!r}. Pass another name."
            )
        self.flag_interface = flag_interface or FlagInterface(data_handling, f"{name}Flags")
        self._known: dict[Boundary, _Known] = {}
        self._prepared_after: int | None = None
        """The number of checkpoints that had been loaded, since one may bring other flags."""
        data_handling._walls.append(self)

    @property
    def dim(self) -> int:
        return self.data_handling.dim

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data_handling.shape

    @property
    def flag_array_name(self) -> str:
        return self.flag_interface.flag_field_name

    @property
    def boundary_objects(self) -> tuple[Boundary, ...]:
        return tuple(self._known)

    def get_flag(self, boundary_obj: Boundary | str) -> Any:
        """The bit of a boundary that has been set, or of "domain"."""
        if isinstance(boundary_obj, str) and boundary_obj == _DOMAIN:
            return self.flag_interface.domain_flag
        if not isinstance(boundary_obj, Boundary) or boundary_obj not in self._known:
            raise KeyError(f"{boundary_obj!r} is neither a boundary that has been set nor 'domain'")
        return self._known[boundary_obj].flag

    def get_mask(self, slice_obj: Any, boundary_obj: Boundary | str, inverse: bool = False) -> Any:
        """On the root, the inner cells: not zero where they are, or are not, of this boundary."""
        flag = self.get_flag(boundary_obj)
        flags = self.data_handling.gather_array(self.flag_array_name, slice_obj)
        if flags is None:
            return None
        return np.logical_not(flags & flag) if inverse else flags & flag

    def set_boundary(
        self,
        boundary_obj: Boundary | str,
        slice_obj: Any = None,
        mask_callback: Callable[..., Any] | None = None,
        ghost_layers: GhostLayers = True,
        inner_ghost_layers: bool = True,
        replace: bool = True,
        force_flag_value: int | None = None,
    ) -> Any:
        """Gives cells to a boundary, or back to "domain", and returns its flag.

        The slice counts from the outermost ghost layer. `mask_callback(x, y, ...)` is given the
        centres of its cells, and says which to take. Without `replace` they keep other boundaries.
        """
        dh, name = self.data_handling, self.flag_array_name
        blocks = list(dh.iterate(slice_obj, False, ghost_layers, inner_ghost_layers=False))
        flag = self._flag_for(boundary_obj, force_flag_value)
        for block in blocks:
            flags, mask = block[name], np.array(True)
            if mask_callback is not None:
                mask = np.asarray(mask_callback(*block.midpoint_arrays), bool)
            kept = 0 if replace else flags & ~self.flag_interface.domain_flag
            np.copyto(flags, flag | flags.dtype.type(kept), where=mask)
        self._flags_changed()
        return flag

    def set_boundary_where_flag_is_set(self, boundary_obj: Boundary, flag: int) -> Any:
        """Gives a boundary the cells that have a bit, which was reserved from the FlagInterface."""
        flag = self.flag_interface.dtype(flag)
        rule = (
            self._known[boundary_obj].rule
            if boundary_obj in self._known
            else self._rule(boundary_obj)
        )
        self._known[boundary_obj] = _Known(flag, rule)
        self._flags_changed()
        return flag

    def prepare(self) -> None:
        """Lists the links, if the flags have changed. A call does so too."""
        dh = self.data_handling
        if self._prepared_after == dh._loads or not self._known:
            return
        sight = max(known.rule.sight for known in self._known.values())
        flags, known = flags_around(self.flag_interface, sight + int(abs(self._offsets).max()))
        is_domain = flags & self.flag_interface.domain_flag != 0
        # Links further out may miss some of their cell's neighbours.
        seen = dh._grid.owned(dh.ghost_layers_of_field(self.flag_array_name)).grown(sight)
        for boundary, (flag, rule) in self._known.items():
            is_boundary = flags & flag != 0
            self._check_contact(boundary, is_boundary, known)
            links = find_links(
                boundary, is_boundary, is_domain, known, dh._grid.domain, self._offsets
            )
            rule.adopt(links.where(inside(links.cells, seen)))
        self._prepared_after = dh._loads

    @observed
    def __call__(self, **kwargs: Any) -> None:
        """Applies all boundaries. The keywords are their parameters."""
        if self._prepared_after != self.data_handling._loads:
            self.prepare()
        for _, rule in self._known.values():
            rule.run(kwargs)
        if self._on_gpu:
            self.data_handling._note_written(True, [self._field_name])

    def add_fixed_steps(self, fixed_loop: Any, **kwargs: Any) -> None:
        """Adds the boundaries as they are now to a `TimeLoop`, on the arrays as they are now."""
        for call in self._calls(kwargs, range(1)):
            arguments = self.data_handling.get_kernel_kwargs(call.kernel, **call.own, **kwargs)
            fixed_loop.add_call(call.kernel, arguments)

    def trigger_reinitialization_of_boundary_data(self, **kwargs: Any) -> None:
        """Calls the boundaries' callbacks again, with these keywords."""
        self.prepare()
        for boundary, (_, rule) in self._known.items():
            if boundary.additional_data_init_callback:
                rule.initialise(**kwargs)

    def geometry_to_vtk(
        self,
        file_name: PathLike = "geometry",
        boundaries: Any = "all",
        ghost_layers: GhostLayers = False,
    ) -> None:
        """Writes `file_name_00000001.vti`, with an array of ones and zeros for each name."""
        if isinstance(boundaries, str | Boundary):
            boundaries = [*self._known, _DOMAIN] if boundaries == "all" else [boundaries]
        masks: dict[str, Any] = {}
        for boundary in boundaries:
            name = getattr(boundary, "name", boundary)
            masks[name] = self.get_flag(boundary) | masks.get(name, self.flag_interface.dtype(0))
        self.data_handling.create_vtk_writer_for_flag_array(
            file_name,
            self.flag_array_name,
            {mask: label for label, mask in masks.items()},
            ghost_layers,
        )(1)

    def _check_contact(
        self, boundary: Boundary, is_boundary: NDArray[np.bool_], known: Box
    ) -> None:
        """A slice of one layer, counted from the outermost, misses the domain if there are more."""
        dh, reach = self.data_handling, int(abs(self._offsets).max())
        near = is_boundary[known.within(dh._grid.domain.grown(reach)).index(known)]
        has_cells, has_near = np.any(dh._world.all_objects((is_boundary.any(), near.any())), axis=0)
        if has_cells and not has_near:
            raise ValueError(
                f"the boundary {boundary.name!r} has only outer ghost cells, which the stencil "
                f"does not reach from the domain. Set it with ghost_layers={reach}."
            )

    def _owners(self) -> list[Owner]:
        return [
            Owner(
                int(flag),
                self._field_name,
                boundary.name,
                rule.text,
                bool(boundary.additional_data),
            )
            for boundary, (flag, rule) in self._known.items()
        ]

    def _reserved_flags(self) -> int:
        return sum(self.flag_interface._used)

    def _own_arrays(self) -> dict[str, Any]:
        stored, name = self.data_handling._store(self._on_gpu).stored, self._field_name
        return {name: stored[name]} if name in stored else {}

    def _kernels(self) -> list[Kernel]:
        return [rule.kernel for _, rule in self._known.values()]

    def _calls(self, arguments: Mapping[str, Any], steps: range) -> list[Call]:
        refuse_ranks(self.data_handling._world.size)
        self.prepare()
        return [call for _, rule in self._known.values() for call in rule.calls()]

    def _split_calls(self) -> list[Call]:
        self.prepare()
        return [call for _, rule in self._known.values() for call in rule.split_calls()]

    def _flag_for(self, boundary: Boundary | str, wanted: int | None) -> Any:
        if isinstance(boundary, str) or boundary in self._known:
            return self.get_flag(boundary)
        rule, flags = self._rule(boundary), self.flag_interface
        flag = flags.reserve_next_flag() if wanted is None else flags.reserve_flag(wanted)
        self._known[boundary] = _Known(flag, rule)
        return flag

    def _rule(self, boundary: Boundary) -> Rule:
        if not isinstance(boundary, Boundary):
            raise TypeError(f"expected an instance of kernroof's Boundary, got {boundary!r}")
        dh = self.data_handling
        return Rule(boundary, dh, self._field_name, self._offsets, self._on_gpu, self._options)

    def _flags_changed(self) -> None:
        self._prepared_after = None
        self.data_handling._host.changed(self.flag_array_name)


if not TYPE_CHECKING:
    __getattr__ = _missing.explainer(globals())

"""The values that a boundary keeps for each link, as its callback sees them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernroof.stencils._dtypes import refuse_complex

_FIXED_MEMBERS = ("x", "y", "z", "dir")


class BoundaryDataSetter:
    """This rank's links of one boundary. `setter[name]` has one value for each."""

    def __init__(
        self,
        index_array: NDArray[Any],
        offset: tuple[int, ...],
        stencil: Any,
        ghost_layers: int,
        pdf_array: Any,
    ) -> None:
        self.index_array, self.offset, self.stencil = index_array, offset, np.array(stencil)
        self.ghost_layers, self.pdf_array, self.dim = ghost_layers, pdf_array, len(offset)
        members = index_array.dtype.names or ()
        self.boundary_data_names = {name for name in members if name not in _FIXED_MEMBERS}

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self.boundary_data_names:
            raise KeyError(
                f"the links have the data {sorted(self.boundary_data_names)}, not {name!r}"
            )
        return self.index_array[name]

    def __setitem__(self, name: str, values: Any) -> None:
        refuse_complex(values, self[name].dtype, name)
        self[name][...] = values

    def link_offsets(self) -> NDArray[Any]:
        """For each link, the offset from its cell to its other end."""
        offsets: NDArray[Any] = self.stencil[self.index_array["dir"]]
        return offsets

    def midpoints(self, coord: int, along: float = 0) -> NDArray[np.float64]:
        """The centre of each link's cell on an axis, as masks and blocks count it.

        `along=0.5` gives the wall between the link's two cells, and 1 the centre of the other.
        """
        centres = self.index_array["xyz"[coord]] + (self.offset[coord] + 0.5)
        return np.asarray(centres + along * self.link_offsets()[:, coord], np.float64)

    def non_boundary_cell_positions(self, coord: int) -> NDArray[np.float64]:
        """pystencils' figure, which is `midpoints(coord)` less the number of ghost layers."""
        return self.midpoints(coord) - self.ghost_layers

    def link_positions(self, coord: int) -> NDArray[np.float64]:
        """pystencils' figure, which is `midpoints(coord, 0.5)` less the number of ghost layers."""
        return self.midpoints(coord, 0.5) - self.ghost_layers

    def boundary_cell_positions(self, coord: int) -> NDArray[np.float64]:
        """pystencils' figure, which is `midpoints(coord, 1)` less the number of ghost layers."""
        return self.midpoints(coord, 1) - self.ghost_layers

"""The array whose bits say which cells belong to the domain, and which to each boundary."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernroof.stencils.datahandling import DataHandling
from kernroof.stencils.datahandling._exchange import Exchange, Wrap
from kernroof.stencils.datahandling._grid import Box
from kernroof.stencils.datahandling._memory import Host
from kernroof.stencils.datahandling._store import Store


class FlagInterface:
    """Adds such an array on the host, with every cell in the domain, and hands out its bits."""

    def __init__(
        self, data_handling: DataHandling, flag_field_name: str, dtype: Any = np.uint32
    ) -> None:
        if np.dtype(dtype).kind != "u":
            raise ValueError(f"flags are unsigned integers, got {np.dtype(dtype)}")
        self.data_handling, self.flag_field_name = data_handling, flag_field_name
        self.dtype = np.dtype(dtype).type
        self.max_bits = 8 * np.dtype(dtype).itemsize
        self.domain_flag = self.dtype(1)
        self._used = {1}
        self.flag_field = data_handling.add_array(flag_field_name, dtype=dtype, gpu=False)
        data_handling.fill(flag_field_name, self.domain_flag, ghost_layers=True)

    def reserve_next_flag(self) -> Any:
        """The lowest bit that is free."""
        for bit in range(self.max_bits):
            if 1 << bit not in self._used:
                return self.reserve_flag(1 << bit)
        raise ValueError(
            f"all {self.max_bits} flags are taken. Use one Boundary object for several places, "
            "or a FlagInterface of a wider dtype."
        )

    def reserve_flag(self, flag: int) -> Any:
        free = {1 << bit for bit in range(self.max_bits)} - self._used
        if flag not in free:
            raise ValueError(
                f"a flag is one of {self.max_bits} bits that is still free, got {flag}"
            )
        self._used.add(int(flag))
        return self.dtype(flag)


def flags_around(flags: FlagInterface, depth: int) -> tuple[NDArray[Any], Box]:
    """The flags of this rank's cells and of so many layers around them, and those cells."""
    dh = flags.data_handling
    declared, grid = dh._declaration(flags.flag_field_name), dh._grid
    owned = grid.owned(declared.ghost)
    if dh._world.size == 1:
        return dh._host.part(declared, owned), owned
    deep = Store(dataclasses.replace(grid, halo=depth), Host())
    deep.add(declared, touch=False)
    deep.part(declared, owned)[...] = dh._host.part(declared, owned)
    Exchange(
        deep, dh._world, [declared], Wrap.NONE, deep.grid.depths(declared.ghost, depth)
    ).start()
    cells = deep.grid.window(declared.ghost).within(grid.domain.grown(declared.ghost))
    return deep.part(declared, cells), cells

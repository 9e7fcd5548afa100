"""Patches, and the fields of pystencils 2 that know their grid and their ghost layers."""

from typing import TYPE_CHECKING

from kernroof.stencils import _missing
from kernroof.stencils.grids._patch import Patch, PatchGrid, VariablePlacement
from kernroof.stencils.grids._patch_data import PatchData
from kernroof.stencils.grids._staggered import StaggeredField, StaggeredFieldAccess, Staggering
from kernroof.stencils.grids._tensor import MemoryLayout, TensorField, TensorFieldAccess

__all__ = [
    "MemoryLayout",
    "Patch",
    "PatchData",
    "PatchGrid",
    "StaggeredField",
    "StaggeredFieldAccess",
    "Staggering",
    "TensorField",
    "TensorFieldAccess",
    "VariablePlacement",
]

_missing.explain_attributes(PatchData, Staggering)

if not TYPE_CHECKING:
    __getattr__ = _missing.explainer(globals())

"""Stencil kernels from SymPy assignments, under pystencils' names.

This package only translates. Types, the order of operations, bounds and dependences are decided
by the Rust library, so they are the same for every front end.
"""

from typing import TYPE_CHECKING

from sympy.codegen.ast import (
    AddAugmentedAssignment,
    AugmentedAssignment,
    DivAugmentedAssignment,
    MulAugmentedAssignment,
    SubAugmentedAssignment,
)

from kernroof._native import DtypeError, KernelConstraintsError
from kernroof.stencils import _missing, _sympy_repairs
from kernroof.stencils._assignments import Assignment
from kernroof.stencils._collection import AssignmentCollection
from kernroof.stencils._config import CreateKernelConfig, Target
from kernroof.stencils._declare import fields
from kernroof.stencils._dtypes import DynamicType, create_type
from kernroof.stencils._field import Field, FieldType
from kernroof.stencils._functions import (
    bit_conditional,
    bit_shift_left,
    bit_shift_right,
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    ceil_to_multiple,
    div_ceil,
    int_div,
    int_power_of_2,
    int_rem,
    isfinite,
    isnan,
    round_to_multiple_towards_zero,
)
from kernroof.stencils._kernel import (
    CompiledKernel,
    Kernel,
    create_kernel,
    get_code_str,
    inspect,
    make_python_function,
    show_code,
)
from kernroof.stencils._reductions import (
    AddReductionAssignment,
    MaxReductionAssignment,
    MinReductionAssignment,
    MulReductionAssignment,
    ReductionOp,
    SubReductionAssignment,
    reduction_assignment,
)
from kernroof.stencils._shapes import interpolate
from kernroof.stencils._space import AUTO, make_slice
from kernroof.stencils._staggered_kernel import create_staggered_kernel
from kernroof.stencils._symbols import (
    DEFAULTS,
    SymbolCreator,
    TypedSymbol,
    step_,
    symbols,
    tcast,
    typed_symbols,
    x_,
    x_staggered,
    x_staggered_vector,
    x_vector,
    y_,
    y_staggered,
    z_,
    z_staggered,
)
from kernroof.stencils._tables import table

__all__ = [
    "AUTO",
    "DEFAULTS",
    "AddAugmentedAssignment",
    "AddReductionAssignment",
    "Assignment",
    "AssignmentCollection",
    "AugmentedAssignment",
    "CompiledKernel",
    "CreateKernelConfig",
    "DivAugmentedAssignment",
    "DtypeError",
    "DynamicType",
    "Field",
    "FieldType",
    "Inject",
    "Kernel",
    "KernelConstraintsError",
    "MaxReductionAssignment",
    "MinReductionAssignment",
    "MulAugmentedAssignment",
    "MulReductionAssignment",
    "Program",
    "Record",
    "ReductionOp",
    "Series",
    "StaggeredField",
    "StaggeredFieldAccess",
    "Staggering",
    "SubAugmentedAssignment",
    "SubReductionAssignment",
    "SymbolCreator",
    "Target",
    "TimeLoop",
    "TypedSymbol",
    "as_function",
    "assignment_from_stencil",
    "bit_conditional",
    "bit_shift_left",
    "bit_shift_right",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "boundaries",
    "ceil_to_multiple",
    "create_data_handling",
    "create_kernel",
    "create_numeric_type",
    "create_staggered_kernel",
    "create_type",
    "datahandling",
    "div_ceil",
    "fd",
    "fields",
    "flow",
    "get_code_str",
    "grids",
    "index_t",
    "inspect",
    "install",
    "int_div",
    "int_power_of_2",
    "int_rem",
    "interpolate",
    "isfinite",
    "isnan",
    "kernel",
    "kernel_config",
    "make_python_function",
    "make_slice",
    "numeric_t",
    "random",
    "reduction_assignment",
    "round_to_multiple_towards_zero",
    "show_code",
    "simp",
    "slicing",
    "stencil",
    "step_",
    "symbols",
    "table",
    "tcast",
    "to_dot",
    "typed_symbols",
    "x_",
    "x_staggered",
    "x_staggered_vector",
    "x_vector",
    "y_",
    "y_staggered",
    "z_",
    "z_staggered",
]

_sympy_repairs.apply()

numeric_t, index_t = DynamicType.NUMERIC_TYPE, DynamicType.INDEX_TYPE
create_numeric_type = create_type

# Names that are loaded on first use, each with its module. Submodules need no entry.
_LAZY = {
    "Inject": "_points",
    "Program": "_program",
    "Record": "_points",
    "Series": "_stages",
    "StaggeredField": "grids",
    "StaggeredFieldAccess": "grids",
    "Staggering": "grids",
    "TimeLoop": "timeloop",
    "as_function": "_function",
    "assignment_from_stencil": "stencil",
    "create_data_handling": "datahandling",
    "install": "_install",
    "kernel": "_decorator",
    "kernel_config": "_decorator",
    "to_dot": "jupyter",
}

_missing.explain_attributes(
    AssignmentCollection, CreateKernelConfig, Field, Field.Access, FieldType, Kernel, Target
)
_missing.explain_attributes(CompiledKernel)

if TYPE_CHECKING:
    from kernroof.stencils import (
        boundaries,
        datahandling,
        fd,
        flow,
        grids,
        random,
        simp,
        slicing,
        stencil,
    )
    from kernroof.stencils._decorator import kernel, kernel_config
    from kernroof.stencils._function import as_function
    from kernroof.stencils._install import install
    from kernroof.stencils._points import Inject, Record
    from kernroof.stencils._program import Program
    from kernroof.stencils._stages import Series
    from kernroof.stencils.datahandling import create_data_handling
    from kernroof.stencils.grids import StaggeredField, StaggeredFieldAccess, Staggering
    from kernroof.stencils.jupyter import to_dot
    from kernroof.stencils.stencil import assignment_from_stencil
    from kernroof.stencils.timeloop import TimeLoop
else:
    # Hidden from type checkers, which would otherwise accept any misspelt name.
    __getattr__ = _missing.explainer(globals(), _LAZY)

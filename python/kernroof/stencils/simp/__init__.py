"""Rewrites of assignment collections that keep their meaning, up to rounding."""

from typing import TYPE_CHECKING

from kernroof.stencils import _missing
from kernroof.stencils._collection import AssignmentCollection
from kernroof.stencils._dataflow import NumberedSymbols as SymbolGen
from kernroof.stencils._dataflow import sort_topologically as sort_assignments_topologically
from kernroof.stencils.simp._extract import (
    add_subexpressions_for_constants,
    add_subexpressions_for_divisions,
    add_subexpressions_for_field_reads,
    add_subexpressions_for_sums,
    subexpression_substitution_in_existing_subexpressions,
    subexpression_substitution_in_main_assignments,
    sympy_cse,
    sympy_cse_on_assignment_list,
)
from kernroof.stencils.simp._insert import (
    insert_aliases,
    insert_constant_additions,
    insert_constant_multiples,
    insert_constants,
    insert_squares,
    insert_subexpressions,
    insert_symbol_times_minus_one,
    insert_zeros,
)
from kernroof.stencils.simp._strategy import (
    SimplificationStrategy,
    apply_on_all_subexpressions,
    apply_to_all_assignments,
)

__all__ = [
    "AssignmentCollection",
    "SimplificationStrategy",
    "SymbolGen",
    "add_subexpressions_for_constants",
    "add_subexpressions_for_divisions",
    "add_subexpressions_for_field_reads",
    "add_subexpressions_for_sums",
    "apply_on_all_subexpressions",
    "apply_to_all_assignments",
    "insert_aliases",
    "insert_constant_additions",
    "insert_constant_multiples",
    "insert_constants",
    "insert_squares",
    "insert_subexpressions",
    "insert_symbol_times_minus_one",
    "insert_zeros",
    "sort_assignments_topologically",
    "subexpression_substitution_in_existing_subexpressions",
    "subexpression_substitution_in_main_assignments",
    "sympy_cse",
    "sympy_cse_on_assignment_list",
]

if not TYPE_CHECKING:
    __getattr__ = _missing.explainer(globals())

"""Finite differences: symbolic derivatives, and their stencils on a uniform grid."""

from typing import TYPE_CHECKING

from kernroof.stencils import _missing
from kernroof.stencils.fd._calculus import (
    combine_diff_products,
    expand_diff_full,
    expand_diff_linear,
    expand_diff_products,
    functional_derivative,
    normalize_diff_order,
)
from kernroof.stencils.fd._derivative import (
    Diff,
    DiffOperator,
    collect_diffs,
    diff,
    diff_args,
    diff_terms,
    evaluate_diffs,
    replace_generic_laplacian,
    zero_diffs,
)
from kernroof.stencils.fd._equations import (
    Advection,
    Diffusion,
    Discretization,
    Discretization2ndOrder,
    Transient,
    advection,
    diffusion,
    transient,
)
from kernroof.stencils.fd._spatial import (
    discretize_spatial,
    discretize_spatial_staggered,
    fd_stencils_isotropic,
    fd_stencils_standard,
)
from kernroof.stencils.fd._volumes import VOF, FVM1stOrder

__all__ = [
    "VOF",
    "Advection",
    "Diff",
    "DiffOperator",
    "Diffusion",
    "Discretization",
    "Discretization2ndOrder",
    "FVM1stOrder",
    "Transient",
    "advection",
    "collect_diffs",
    "combine_diff_products",
    "diff",
    "diff_args",
    "diff_terms",
    "diffusion",
    "discretize_spatial",
    "discretize_spatial_staggered",
    "evaluate_diffs",
    "expand_diff_full",
    "expand_diff_linear",
    "expand_diff_products",
    "fd_stencils_isotropic",
    "fd_stencils_standard",
    "functional_derivative",
    "normalize_diff_order",
    "replace_generic_laplacian",
    "transient",
    "zero_diffs",
]

if not TYPE_CHECKING:
    __getattr__ = _missing.explainer(globals())

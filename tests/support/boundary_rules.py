"""Boundaries that a user might write."""

import itertools

import sympy as sp

import kernroof.stencils as ps
from kernroof.stencils.boundaries.boundaryconditions import Boundary
from kernroof.stencils.boundaries.boundaryhandling import BoundaryOffsetInfo


def stencil_of(dim, with_corners):
    offsets = itertools.product((0, 1, -1), repeat=dim)
    return [offset for offset in offsets if with_corners or sum(map(abs, offset)) <= 1]


def other_end(field, direction):
    return field[BoundaryOffsetInfo.offset_from_dir(direction, field.spatial_dimensions)]


class Mirror(Boundary):
    """Several links write one boundary cell, and the last one counts."""

    def __call__(self, field, direction_symbol, index_field):
        return [ps.Assignment(other_end(field, direction_symbol), ps.x_ - field.center)]


class Gather(Boundary):
    """Every link adds to its boundary cell, so their order shows."""

    inner_or_boundary = False

    def __call__(self, field, direction_symbol, index_field):
        inner = other_end(field, direction_symbol)
        return [ps.Assignment(field.center, 2 * field.center + sp.Symbol("gain") * inner)]


class BounceBack(Boundary):
    """Lattice Boltzmann's wall, for a field with a component for each direction."""

    def __call__(self, field, direction_symbol, index_field):
        back = other_end(field, direction_symbol)(BoundaryOffsetInfo.inv_dir(direction_symbol))
        return [ps.Assignment(back, field(direction_symbol))]

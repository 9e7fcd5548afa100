"""Seeded random rules, dtypes, shapes, strides and slices, against NumPy.

All values are small whole numbers, so every result is exact whatever the order of operations.
"""

import operator
import random
from dataclasses import dataclass

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_array_equal

import kernroof.stencils as ps
from devices import owner_of
from rules import compiled

REACH = 2
DTYPES = ["int8", "uint8", "int16", "int32", "int64", "float32", "float32", "float64", "float64"]

# For SymPy and for NumPy. Four levels of them stay far below 2**24.
OPERATIONS = [
    (operator.add, operator.add),
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (sp.Min, np.minimum),
    (sp.Max, np.maximum),
    (lambda a, b: 3 * a - 2 * b, lambda a, b: 3 * a - 2 * b),
    (lambda a, b: a * sp.sign(b), lambda a, b: a * np.sign(b)),
    (lambda a, b: sp.Abs(a) + b // 4, lambda a, b: abs(a) + b // 4),
    (lambda a, b: sp.Piecewise((a, a > b), (b + 1, True)), lambda a, b: np.where(a > b, a, b + 1)),
]


@dataclass
class Term:
    symbolic: sp.Expr
    # Takes the arguments of a call and the coordinates of its cells.
    value: object


def random_leaf(rng, sources):
    rank = sources[0].spatial_dimensions
    kind = rng.random()
    if kind < 0.1:
        return Term(ps.TypedSymbol("k", "int32"), lambda arguments, cells: arguments["k"])
    if kind < 0.2:
        axis = rng.randrange(rank)
        return Term(ps.x_vector(rank)[axis], lambda arguments, cells: cells[axis])
    field = rng.choice(sources)
    offsets = [rng.choice([0, rng.randint(-REACH, REACH)]) for _ in range(rank)]
    index = [rng.randrange(size) for size in field.index_shape]

    def read(arguments, cells):
        return arguments[field.name][(*map(operator.add, cells, offsets), *index)].astype(np.int64)

    return Term(field[offsets](*index), read)


def random_term(rng, sources, depth):
    if depth == 0:
        return random_leaf(rng, sources)
    symbolic, numeric = rng.choice(OPERATIONS)
    a, b = (random_term(rng, sources, rng.randrange(depth)) for _ in range(2))
    return Term(symbolic(a.symbolic, b.symbolic), lambda *at: numeric(a.value(*at), b.value(*at)))


def random_field(rng, name, rank, dtypes):
    components = rng.choice([(), (), (1,), (3,), (2, 2)])
    layout = rng.choice(["c", "fzyx"])
    return ps.Field.create_generic(name, rank, rng.choice(dtypes), 0, layout, components)


def random_array(rng, field, spatial_shape, plain):
    shape = (*spatial_shape, *field.index_shape)
    steps = [1 if plain else rng.choice([1, 1, 1, 2, -1]) for _ in shape]
    margins = [0 if plain else rng.choice([0, 0, 1, 3]) for _ in shape]
    order = list(range(len(shape))) if plain else rng.sample(range(len(shape)), len(shape))
    sizes = [shape[axis] * abs(steps[axis]) + margins[axis] for axis in order]
    memory = np.random.default_rng(rng.getrandbits(32)).integers(0, 20, sizes)
    whole = memory.astype(field.dtype.numpy_dtype).transpose(np.argsort(order))
    inside = whole[tuple(slice(margin, None) for margin in margins)]
    return inside[tuple(slice(None, None, step) for step in steps)]


def random_space(rng, rank):
    ends = [(REACH + rng.randrange(2), REACH + rng.randrange(2)) for _ in range(rank)]
    if rng.random() < 0.6:
        return {"ghost_layers": ends}, [slice(low, -high) for low, high in ends]
    slices = [slice(low, -high, rng.choice([1, 1, 2, 3])) for low, high in ends]
    return {"iteration_slice": slices}, slices


@pytest.mark.parametrize("seed", range(30))
def test_a_random_rule_agrees_with_numpy(device, seed):
    rng = random.Random(seed)
    rank = rng.randint(1, 3)
    dtypes = [rng.choice(DTYPES)] if rng.random() < 0.5 else DTYPES
    sources = [random_field(rng, name, rank, dtypes) for name in "ab"]
    out = random_field(rng, "out", rank, [name for name in dtypes if name[0] != "u"] or ["int32"])
    if out.dtype.numpy_dtype.itemsize < 4:
        out = random_field(rng, "out", rank, ["int32"])
    terms = {index: random_term(rng, sources, 4) for index in np.ndindex(*out.index_shape)}
    options, slices = random_space(rng, rank)
    kernel = compiled({out(*index): term.symbolic for index, term in terms.items()}, **options)

    for plain in (True, False):
        shape = [rng.randint(4, 14) for _ in range(rank - 1)] + [rng.randint(4, 150)]
        arguments = {
            field.name: random_array(rng, field, shape, plain) for field in [*sources, out]
        }
        arguments["k"] = rng.randint(-9, 9)
        cells = np.ix_(*(np.arange(size)[part] for size, part in zip(shape, slices, strict=True)))

        result, memory = arguments["out"], owner_of(arguments["out"])
        before = memory.copy()
        for index, term in terms.items():
            result[(*cells, *index)] = term.value(arguments, cells)
        expected = memory.copy()
        memory[...] = before

        device.run(kernel, **arguments)
        assert_array_equal(memory, expected)

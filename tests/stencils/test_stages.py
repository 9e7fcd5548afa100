"""Two stages in one kernel are refused, and recurrences are not."""

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose

import kernroof.stencils as ps
from rules import compiled

c, mu, out, both = ps.fields("c, mu, out, both(2): float64[1D]")
t, shift = sp.Symbol("t"), ps.TypedSymbol("shift", "int64")


@pytest.mark.parametrize(
    "rule",
    [
        {mu[0]: 2 * c[0], out[0]: mu[1] - mu[-1]},
        {out[0]: mu[1] - mu[-1], mu[0]: 2 * c[0]},
        {mu[0]: 2 * c[0], t: mu[-1], out[0]: t},
        {mu[0]: 2 * c[0], out[0]: mu[shift]},
        {both(0): 2 * c[0], both(1): both[1](0)},
        {mu[0]: mu[0] + c[0] - c[-1], c[0]: c[0] + mu[1] - mu[0]},
        {mu[0]: mu[0] + c[1] + c[-1] - 2 * c[0], c[0]: c[0] + mu[0]},
        [{mu[0]: 2 * c[0]}, ps.AddReductionAssignment(t, mu[1])],
    ],
    ids=str,
)
def test_reading_the_neighbours_of_a_written_field_into_another_is_refused(rule):
    with pytest.raises(ps.KernelConstraintsError, match="mix old values with new"):
        compiled(rule, ghost_layers=1)
    compiled(rule, ghost_layers=1, skip_independence_check=True)


@pytest.mark.parametrize(
    ("rule", "stride"),
    [
        ({mu[0]: mu[-1] + c[0], out[0]: mu[0] - mu[-1]}, 1),
        ({t: (mu[1] + mu[-1]) / 2, out[0]: t - mu[0], mu[0]: t}, 1),
        ({mu[0]: 1 / (3 - mu[-1]), out[0]: (c[0] - out[-1]) / (3 - mu[-1])}, 1),
        ({mu[0]: out[-1] + c[0], out[0]: mu[-1] / 2}, 1),
        ({out[0]: mu[1], mu[0]: 2 * c[0]}, 1),
        ({mu[0]: 2 * c[0], out[0]: mu[1] - mu[-1]}, 2),
    ],
    ids=str,
)
def test_recurrences_and_cells_that_never_meet_give_the_loops_result(rule, stride):
    arrays = dict(zip(["c", "mu", "out"], np.random.default_rng(0).random((3, 12)), strict=True))
    expected, named = {name: array.copy() for name, array in arrays.items()}, {}
    for x in range(1, 11, stride):
        for target, value in rule.items():
            read = {
                access: expected[access.field.name][x + access.offsets[0]]
                for access in value.free_symbols - {t}
            }
            if target is t:
                named[t] = value.subs(read)
            else:
                expected[target.field.name][x] = value.subs(read | named)
    compiled(rule, iteration_slice=ps.make_slice[1:-1:stride])(**arrays)
    assert_allclose(list(arrays.values()), list(expected.values()), 1e-14, 1e-15)

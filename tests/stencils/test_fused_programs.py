"""At sizes that a GPU fuses, a program still gives the bits of the loop over its stages."""

import numpy as np
import pytest

import kernroof.stencils as ps

pytestmark = pytest.mark.gpu

c, mu, ez, hx, hy, eps = ps.fields("c, mu, ez, hx, hy, eps: float32[2D]")


def laplacian(field):
    return field[1, 0] + field[-1, 0] + field[0, 1] + field[0, -1] - 4 * field.center


CAHN_HILLIARD = [
    {mu: c.center**3 - c.center - 0.5 * laplacian(c)},
    {c: c.center + 0.01 * laplacian(mu)},
]
FDTD = [
    {hx: hx.center - (ez[0, 1] - ez.center) / 2, hy: hy.center + (ez[1, 0] - ez.center) / 2},
    {ez: ez.center + eps.center * (hy.center - hy[-1, 0] - hx.center + hx[0, -1])},
]


@pytest.mark.parametrize(
    ("stages", "temporaries", "borders"),
    [
        (CAHN_HILLIARD, ["mu"], "periodic"),
        (CAHN_HILLIARD, [], "periodic"),
        (CAHN_HILLIARD, [], "fixed"),
        (FDTD, [], "zero_gradient"),
        (FDTD, [], "fixed"),
    ],
)
def test_fused_stages_give_the_bits_of_the_loop(stages, temporaries, borders):
    cupy = pytest.importorskip("cupy")
    rules = [[ps.Assignment(f.center, value) for f, value in each.items()] for each in stages]
    kernels = [ps.create_kernel(rule, ghost_layers=1).compile() for rule in rules]
    names = sorted({parameter.name for kernel in kernels for parameter in kernel.parameters})
    random, steps = np.random.default_rng(0), 61
    looped = {name: cupy.asarray(random.random((4098, 4100), np.float32) / 10) for name in names}
    fused = {name: array.copy() for name, array in looped.items() if name not in temporaries}

    ps.Program(kernels, temporaries=temporaries, borders=borders).run(steps, **fused)
    for call in steps * [kernel.bind(borders=borders, **looped) for kernel in kernels]:
        call()
    for name, array in fused.items():
        assert cupy.array_equal(array.view(np.uint32), looped[name].view(np.uint32)), name

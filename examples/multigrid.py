"""Solves -Δu = f in a square, with u = 0 around it, by V-cycles of multigrid."""

import math

import numpy as np
import sympy as sp

import kernroof.stencils as ps
import options

args = options.parse(__doc__, size=1024, steps=10)
if args.size < 4 or args.size.bit_count() > 1:
    raise SystemExit("--size must be a power of two, and at least 4")
if args.gpu:
    import cupy as xp
else:
    xp = np

# Values lie on the corners of the cells. A level is twice as fine as the next.
u, f, r = ps.fields("u, f, r: float64[2D]", faces="xy", refinement=2)
coarse = ps.fields("coarse: float64[2D]", faces="xy")
h = sp.Symbol("h")
residual = f() + (u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1] - 4 * u()) / h**2
full_weighting = sum(r[i, j] / 2 ** (2 + i * i + j * j) for i in (-1, 0, 1) for j in (-1, 0, 1))


def compiled(name, target, value, **cells):
    return ps.create_kernel(ps.Assignment(target, value), function_name=name, **cells).compile()


red_then_black = [
    compiled("relax", u(), u() + h**2 / 4 * residual, iteration_slice=ps.make_slice[i:-1:2, j:-1:2])
    for i, j in [(1, 1), (2, 2), (1, 2), (2, 1)]
]
find_residual = compiled("residual", r(), residual)
restrict = compiled("restrict", coarse(), full_weighting)
correct = compiled("prolong", u(), u() + ps.interpolate(coarse, to=u), ghost_layers=1)


def level(cells):
    return {name: xp.zeros((cells + 1, cells + 1)) for name in "ufr"} | {"h": 1 / cells}


def v_cycle(own, *coarser):
    for sweep in red_then_black * 2:
        sweep(**own)
    if coarser:
        find_residual(**own)
        restrict(r=own["r"], coarse=coarser[0]["f"])
        coarser[0]["u"][...] = 0
        v_cycle(*coarser)
        correct(u=own["u"], coarse=coarser[0]["u"])
        for sweep in red_then_black:
            sweep(**own)


# The coarsest level has one unknown, which a sweep finds. f is made to have a known solution.
levels = [level(args.size >> depth) for depth in range(int(math.log2(args.size)))]
x, y = (line / args.size for line in xp.ogrid[: args.size + 1, : args.size + 1])
exact = x * (1 - x) * xp.sin(np.pi * y)
finest, norms = levels[0], []
finest["f"][...] = np.pi**2 * exact + 2 * xp.sin(np.pi * y)

for cycle in range(1, args.steps + 1):
    v_cycle(*levels)
    find_residual(**finest)
    norms.append(float(xp.linalg.norm(finest["r"])) / args.size)
    error = float(abs(finest["u"] - exact).max())
    print(f"After {cycle} cycles the residual is {norms[-1]:.3e}, and the error {error:.3e}.")
if args.save:
    xp.save(args.save, finest["u"])

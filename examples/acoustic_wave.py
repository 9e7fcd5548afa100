"""A pulse of sound spreads from the middle of a cube, with differences of fourth order."""

import numpy as np
import sympy as sp

import kernroof.stencils as ps
import options

args = options.parse(__doc__, size=192, steps=200)
target = ps.Target.GPU if args.gpu else ps.Target.CPU

# Lengths are in cells, and the speed of sound is 1.
width = args.size / 16
dt = 0.25  # Stable up to 0.5.

dh = ps.create_data_handling((args.size,) * 3, default_ghost_layers=2, default_target=target)
before, p, after = (dh.add_array(name, dtype="float32") for name in ("before", "p", "after"))
for name in dh.array_names:
    dh.fill(name, 0, ghost_layers=True)
dh.all_to_gpu()
config = ps.CreateKernelConfig(target=target, default_dtype="float32", ghost_layers=2)

# d'Alembert's solution for a Gaussian at rest, whose middle lies between cells.
r, t = sp.symbols("r t")
exact = sum(s * sp.exp(-((s / width) ** 2)) for s in (r - t, r + t)) / (2 * r)
middle = 2 + args.size // 2 - 0.5
distance = sp.sqrt(sum((ps.tcast(x, "float32") - middle) ** 2 for x in ps.x_vector(3)))
start = [
    ps.Assignment(r, distance),
    ps.Assignment(before.center, exact.subs(t, -dt)),
    ps.Assignment(p.center, exact.subs(t, 0)),
]
dh.run_kernel(ps.create_kernel(start, config, function_name="start").compile())

laplacian = ps.fd.discretize_spatial(sum(ps.fd.diff(p, i, i) for i in range(3)), 1, accuracy=4)
leapfrog = ps.Assignment(after.center, 2 * p.center - before.center + dt**2 * laplacian)
step = ps.create_kernel(leapfrog, config, function_name="wave").compile()
dh.run_steps(step, args.steps, swap=("before", "p", "after"))
dh.to_cpu("p")

result, half = dh.gather_array("p"), args.size // 2
radii = np.sqrt((np.arange(args.size) - half + 0.5) ** 2 + 0.5)
expected = sp.lambdify(r, exact.subs(t, args.steps * dt), "numpy")(radii)
error = abs(result[:, half, half] - expected).max() / abs(expected).max()
if args.steps * dt > half - 2 * width:
    print("The pulse has reached the walls, where the solution for open space ends.")
else:
    print(f"On a line through the middle, the error is {error:.2%} of the peak.")
if args.save:
    np.save(args.save, result.copy("K"))

"""The Gray-Scott reaction grows a pattern on a periodic square. The picture needs matplotlib."""

import numpy as np

import kernroof.stencils as ps
import options
from kernroof.stencils.fd import Discretization2ndOrder, diffusion, transient

args = options.parse(__doc__, size=256, steps=10_000, picture="gray_scott.png")
target = ps.Target.GPU if args.gpu else ps.Target.CPU
FEED, KILL = 0.037, 0.06

dh = ps.create_data_handling((args.size, args.size), periodicity=True, default_target=target)
u, v, u_next, v_next = (dh.add_array(name) for name in ("u", "v", "u_next", "v_next"))
dh.fill("u", 1.0)
dh.fill("v", 0.0)
for x, y in np.random.default_rng(0).integers(args.size, size=(12, 2)).tolist():
    drop = ps.make_slice[x : min(x + 8, args.size), y : min(y + 8, args.size)]
    dh.fill("u", 0.5, slice_obj=drop)
    dh.fill("v", 0.25, slice_obj=drop)

reaction = u.center * v.center**2
equations = {
    u_next: transient(u) - diffusion(u, 0.16) + reaction - FEED * (1 - u.center),
    v_next: transient(v) - diffusion(v, 0.08) - reaction + (FEED + KILL) * v.center,
}
discretize = Discretization2ndOrder(dx=1, dt=1)
updates = [ps.Assignment(new.center, discretize(equation)) for new, equation in equations.items()]
step = ps.create_kernel(updates, target=target, function_name="gray_scott").compile()

dh.all_to_gpu()
dh.run_steps(step, args.steps, swap=[("u", "u_next"), ("v", "v_next")])
dh.all_to_cpu()

result = dh.gather_array("v")
print(f"The pattern covers {np.mean(result > 0.2):.0%} of the square.")
if args.save:
    np.save(args.save, result.copy("K"))
if args.picture:
    import kernroof.stencils.plot as plt

    plt.colorbar(plt.scalar_field(result), label="v")
    plt.savefig(args.picture, dpi=150, bbox_inches="tight")
    print(f"Wrote {args.picture}.")

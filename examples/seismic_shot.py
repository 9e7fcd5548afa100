"""A shot over two layers of rock, and what its receivers hear. The picture needs matplotlib."""

import numpy as np

import kernroof.stencils as ps
import options

args = options.parse(__doc__, size=600, steps=2400, contrast=1.5, picture="seismic_shot.png")
if args.gpu:
    import cupy as xp
else:
    xp = np

# Lengths are in cells and times in steps. y points down, and a sponge absorbs on all sides.
n = args.size
SPEED, PERIOD, SPONGE = 0.35, 60, min(60, n // 4)
speed = np.where(np.arange(n) < n // 2, SPEED, SPEED * args.contrast) * np.ones((n, 1))
depth_in_sponge = np.maximum(abs(np.arange(n) - (n - 1) / 2) - (n / 2 - SPONGE), 0) / SPONGE
damping = 0.04 * np.add.outer(depth_in_sponge**2, depth_in_sponge**2)

p, old, c, g = ps.fields("p, old, c, g: float32[2D]")
laplacian = ps.fd.discretize_spatial(ps.fd.diff(p, 0, 0) + ps.fd.diff(p, 1, 1), 1, accuracy=4)
new = (2 * p() - (1 - g()) * old() + c() ** 2 * laplacian) / (1 + g())
shot = ps.Program(
    [
        ps.Assignment(old(), new),
        ps.Inject(old, points="source", values="wavelet"),
        ps.Record(old, points="receivers", into="gather"),
    ],
    swap=("p", "old"),
)

phase = (np.pi * (np.arange(args.steps) / PERIOD - 1.5)) ** 2
ricker = (1 - 2 * phase) * np.exp(-phase)
source = np.array([[n / 2, SPONGE + 20.0]])
receivers = np.array([(x + 0.5, SPONGE + 30) for x in range(SPONGE, n - SPONGE, 2)])
arrays = {
    "p": np.zeros((n, n)),
    "old": np.zeros((n, n)),
    "c": speed,
    "g": damping,
    "wavelet": ricker[:, None],
    "gather": np.zeros((args.steps, len(receivers))),
}
arrays = {name: xp.asarray(array, np.float32) for name, array in arrays.items()}
shot.run(args.steps, source=source, receivers=receivers, **arrays)

gather = arrays["gather"].get() if args.gpu else arrays["gather"]
distance = np.linalg.norm(receivers[0] - source)
print(
    f"The first receiver's peak comes {gather[:, 0].argmax() - ricker.argmax()} steps after the "
    f"source's. A ray takes {distance / SPEED:.0f}."
)
if args.save:
    np.save(args.save, gather)
if args.picture:
    import matplotlib.pyplot as plt

    limit, extent = abs(gather).max() / 30, (SPONGE, n - SPONGE, args.steps, 0)
    plt.imshow(gather, "gray", vmin=-limit, vmax=limit, aspect="auto", extent=extent)
    plt.gca().set(xlabel="receiver at x", ylabel="step")
    plt.savefig(args.picture, dpi=150, bbox_inches="tight")
    print(f"Wrote {args.picture}.")

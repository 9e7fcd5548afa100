"""Waveform inversion finds a lens in rock from traces. The picture needs matplotlib."""

import numpy as np

import kernroof.stencils as ps
import options

args = options.parse(__doc__, size=100, steps=400, rounds=20, picture="inversion.png")
if args.gpu:
    import cupy as xp
else:
    xp = np

# Lengths are in cells and times in steps. The outer cells absorb.
n = args.size
SPEED, PERIOD, LAYER = 0.4, 30, 10
x, y = np.indices((n, n)) / (n - 1) - 0.5
truth = SPEED * (1 + 0.1 * (np.hypot(x - 0.05, 1.5 * y) < 0.17))
depth = np.maximum(np.maximum(abs(x), abs(y)) - 0.5 + LAYER / n, 0) * n / LAYER

p, old, c, damping = ps.fields("p, old, c, damping: float32[2D]")
laplacian = p[1, 0] + p[-1, 0] + p[0, 1] + p[0, -1] - 4 * p()
wave = ps.Assignment(old(), p() + (1 - damping()) * (p() - old()) + c() ** 2 * laplacian)
stages = [wave, ps.Inject(old, "source", "wavelet"), ps.Record(old, "receivers", "traces")]
shot = ps.as_function(ps.Program(stages, swap=("p", "old")), "traces", steps=args.steps)

# The receivers stand in a ring, and every eighth is also a source.
angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
ring = (n - 1) / 2 + (n / 2 - LAYER - 1) * np.c_[np.cos(angles), np.sin(angles)]
sources = ring[::8, None]
# The rock near them is known. Otherwise the peaks of the gradient there would set the steps.
is_unknown = xp.asarray(np.hypot(x, y) < 0.43 - LAYER / n)
phase = (np.pi * (np.arange(args.steps)[:, None] / PERIOD - 1.2)) ** 2
survey = {
    "receivers": ring,
    "wavelet": xp.asarray((1 - 2 * phase) * np.exp(-phase), np.float32),
    "damping": xp.asarray(0.3 * depth**2, np.float32),
}
observed = [shot(c=xp.asarray(truth, np.float32), source=source, **survey) for source in sources]


def gradient_at(model):
    """That of half the squared differences between the model's traces and the observed ones."""
    total = 0
    for source, heard in zip(sources, observed, strict=True):
        traces, back = shot.vjp("c", c=model, source=source, **survey)
        total += back(traces - heard)
    return total * is_unknown


# Descent, with step lengths from the curvature along the last move.
model = xp.full((n, n), SPEED, np.float32)
gradient = gradient_at(model)
if not gradient.any():
    raise SystemExit("No receiver hears the lens. Raise --size or --steps.")
rate = 0.01 * SPEED / abs(gradient).max()
for _ in range(args.rounds):
    move = (model - rate * gradient).clip(0.8 * SPEED, 1.2 * SPEED) - model
    model += move
    change = gradient_at(model) - gradient
    gradient += change
    if not change.any():
        break
    rate = xp.linalg.norm(move) / xp.linalg.norm(change)

found = model.get() if args.gpu else model
left = np.linalg.norm(found - truth) / np.linalg.norm(SPEED - truth)
print(f"The model's error is {left:.0%} of what it was at the start.")
if args.save:
    np.save(args.save, found)
if args.picture:
    import matplotlib.pyplot as plt

    _, panels = plt.subplots(1, 2, figsize=(8, 3.2), sharey=True)
    for panel, speed, title in zip(panels, (truth, found), ("True", "Recovered"), strict=True):
        image = panel.imshow(speed.T, vmin=0.98 * SPEED, vmax=1.12 * SPEED)
        panel.plot(*ring.T, "w.", *sources[:, 0].T, "r*")
        panel.set(title=title)
    plt.colorbar(image, ax=panels, label="speed")
    plt.savefig(args.picture, dpi=100, bbox_inches="tight")
    print(f"Wrote {args.picture}.")

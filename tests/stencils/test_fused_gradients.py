"""Runs that a GPU fuses have the gradients that the CPU finds in plain steps."""

import os

import numpy as np
import pytest
import sympy as sp

import kernroof
import kernroof.stencils as ps
from benchmarks.simulations import waves_programs
from random_programs import draw

pytestmark = pytest.mark.gpu
EFFORT = int(os.environ.get("KERNROOF_TEST_EFFORT", 1))


def gradients(xp, function, by, arrays, **others):
    """Of the outputs weighted by noise."""
    given = {name: xp.asarray(own) for name, own in arrays.items()}
    outputs, back = function.vjp(by, **given, **others)
    seeds = [np.random.default_rng(0).random(own.shape).astype(own.dtype) for own in outputs]
    found = back([xp.asarray(seed) for seed in seeds])
    return [own.get() if hasattr(own, "get") else own for own in (*outputs, *found)]


def assert_fused(call, steps):
    profile = kernroof.analyze(call, counters=False)
    assert sum(kernel.launches for kernel in profile.kernels) < 4 * steps


@pytest.mark.parametrize("shape", [(700, 420), (70, 50)])
@pytest.mark.parametrize("offset", [0, 0.25])
def test_a_wave_has_the_same_bits_for_any_budget(shape, offset):
    cupy = pytest.importorskip("cupy")
    wave = waves_programs.acoustic(waves_programs.Survey.of(shape, 303))
    arrays, by = wave.constants | {"wavelet": wave.wavelet}, ["courant2", "wavelet", "p"]
    arrays["p"] = np.zeros_like(arrays["courant2"])
    points = {"source": wave.source, "receivers": wave.receivers + offset}
    found = []
    for xp, grids in [(np, 1000), (cupy, 1000), (cupy, 130), (cupy, 60)]:
        memory = grids * (arrays["p"].nbytes + 40_000)
        shot = ps.as_function(wave.program(), ["traces", "old"], steps=wave.steps, memory=memory)
        found.append(gradients(xp, shot, by, arrays, **points))
        np.testing.assert_equal(found[-1], found[0])
        if xp is cupy and grids == 1000:
            assert_fused(lambda: gradients(cupy, shot, by, arrays, **points), wave.steps)  # noqa: B023


@pytest.mark.parametrize("borders", ["fixed", "periodic", "mirror"])
def test_a_nonlinear_rule_with_scalars_that_change(borders):
    cupy, steps, random = pytest.importorskip("cupy"), 700, np.random.default_rng(0)
    u, new, k = ps.fields("u, new, k: float32[2D]")
    spread = u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1] - 4 * u()
    carried = u() * (u[1, 0] - u[-1, 0]) * sp.Symbol("tide") + u[0, 1] * u[0, -1] * ps.step_ / 1e6
    rule = ps.Assignment(new(), u() + k() * spread - carried)
    start, diffusivity = random.random((2, 500, 640), np.float32) / 5
    arrays, tide, found = {"u": start, "new": start, "k": diffusivity}, random.random(steps) / 9, []
    for xp in (np, cupy):
        flow = ps.as_function(
            rule, ["u"], steps=steps, swap=("u", "new"), borders=borders, memory=10**8
        )
        found.append(gradients(xp, flow, ["u", "k"], arrays, tide=ps.Series(tide)))
    np.testing.assert_equal(*found)


@pytest.mark.parametrize("seed", range(300, 300 + 8 * EFFORT))
def test_random_programs(seed):
    cupy, drawn = pytest.importorskip("cupy"), draw(seed, is_linear=True, is_long=True)
    arrays, others = dict(drawn.variables), dict(drawn.others)
    others |= {"tide": ps.Series(arrays.pop("tide"))} if "tide" in arrays else {}
    by = [name for name in ("u", "v", "c", "pair", "w", "line")[: 4 + seed % 3] if name in arrays]
    function = ps.as_function(drawn.program, drawn.outputs, steps=drawn.steps, memory=10**8)
    found, expected = (gradients(xp, function, by, arrays, **others) for xp in (cupy, np))
    for own, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(
            own, other, rtol=1e-8, atol=1e-11 * abs(other).max(), equal_nan=False
        )


def test_scalars_and_profiles_are_summed_once():
    cupy, steps, random = pytest.importorskip("cupy"), 800, np.random.default_rng(0)
    (u, new), line = ps.fields("u, new: float64[2D]"), ps.fields("line: float64[1D]", axes=(1,))
    spread = u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1] - 4 * u()
    rule = ps.Assignment(new(), u() + sp.Symbol("w") * spread - line[0] * u() ** 3)
    flow = ps.as_function(rule, ["u"], steps=steps, swap=("u", "new"), memory=4 * 10**8)
    start = random.random((700, 900))
    arrays = {"u": start, "new": start, "w": np.array(0.2), "line": random.random(900) / 99}
    found, expected = (gradients(xp, flow, ["w", "line"], arrays) for xp in (cupy, np))
    for own, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(own, other, rtol=1e-10)
    assert_fused(lambda: gradients(cupy, flow, ["w", "line"], arrays), steps)

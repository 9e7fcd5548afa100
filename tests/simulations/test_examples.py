"""The simulations in examples/ run at a small size, and agree with something independent."""

import math
import runpy
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from paths import ROOT

EXAMPLES = ROOT / "examples"


@pytest.fixture
def run(device, tmp_path, monkeypatch):
    """Runs an example in this process, and gives its result and its global names."""
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.chdir(tmp_path)

    def run(name, options):
        shared = ["--device", device.name, "--save", "result.npy"]
        monkeypatch.setattr(sys, "argv", [name, *options.split(), *shared])
        names = runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return np.load("result.npy"), names

    return run


def test_heat_converges_to_the_analytic_solution_at_second_order(run):
    def error(size):
        steps = (size + 1) ** 2 // 4  # Up to t = 0.05.
        result, _ = run("heat", f"--size {size} --steps {steps}")
        x = np.linspace(0, 1, size + 2)[1:-1, None]
        y, height = np.linspace(0, 1, 2 * size + 1)[1::2], size / (size + 1)
        decay = math.exp(-(math.pi**2) * (1 + height**-2) * 0.05)
        return abs(result - (1 - x + decay * np.sin(np.pi * x) * np.cos(np.pi * y))).max()

    coarse, fine = error(19), error(39)
    assert fine < 4e-4
    assert math.log2(coarse / fine) == pytest.approx(2, abs=0.1)


def test_poisson_finds_the_solution_of_the_linear_system(run, capsys):
    size = 14
    result, _ = run("poisson", f"--size {size}")
    second = (2 * np.eye(size) - np.eye(size, k=1) - np.eye(size, k=-1)) * (size + 1) ** 2
    matrix = np.kron(second, np.eye(size)) + np.kron(np.eye(size), second)
    x = np.linspace(0, 1, size + 2)[1:-1]
    f = np.outer(2 + np.pi**2 * x * (1 - x), np.sin(np.pi * x)).ravel()
    found = result[1:-1, 1:-1].ravel()
    assert_allclose(found, np.linalg.solve(matrix, f), atol=1e-7)
    printed = capsys.readouterr().out.partition("residual is ")[2].partition(",")[0]
    assert float(printed) == pytest.approx(
        np.linalg.norm(f - matrix @ found) / (size + 1), rel=0.01
    )


def test_multigrid_gains_a_digit_in_each_cycle_at_any_size_and_converges_at_second_order(run):
    errors = []
    for size in (32, 128):
        result, names = run("multigrid", f"--size {size} --steps 7")
        assert (np.divide(names["norms"][1:], names["norms"][:-1]) < 0.1).all()
        x = np.linspace(0, 1, size + 1)
        errors.append(abs(result - np.outer(x * (1 - x), np.sin(np.pi * x))).max())
    assert math.log(errors[0] / errors[1], 4) == pytest.approx(2, abs=0.05)


def test_the_wave_is_the_one_that_a_fourier_transform_propagates(run):
    size, steps = 48, 40
    result, _ = run("acoustic_wave", f"--size {size} --steps {steps}")
    pulse = np.exp(-((np.indices((size,) * 3) - (size - 1) / 2) ** 2).sum(axis=0) / 3**2)
    k = np.linalg.norm(np.meshgrid(*[2 * np.pi * np.fft.fftfreq(size)] * 3), axis=0)
    expected = np.fft.ifftn(np.fft.fftn(pulse) * np.cos(k * steps / 4)).real
    assert_allclose(result, expected, atol=0.02 * expected.max())


def test_gray_scott_agrees_with_numpy_and_draws_its_picture(run):
    pytest.importorskip("matplotlib").use("agg")
    size, steps = 40, 101
    result, names = run("gray_scott", f"--size {size} --steps {steps}")
    names["plt"].close("all")
    u, v = np.ones((size, size)), np.zeros((size, size))
    for x, y in np.random.default_rng(0).integers(size, size=(12, 2)):
        u[x : x + 8, y : y + 8], v[x : x + 8, y : y + 8] = 0.5, 0.25
    for _ in range(steps):
        du, dv = (sum(np.roll(a, s, axis) - a for s in (1, -1) for axis in (0, 1)) for a in (u, v))
        made = u * v * v
        u, v = u + 0.16 * du - made + 0.037 * (1 - u), v + 0.08 * dv + made - 0.097 * v
    assert_allclose(result, v, atol=1e-12)
    assert names["plt"].imread("gray_scott.png").std() > 0.1


def test_the_cavity_has_the_centre_lines_of_ghia_ghia_and_shin(run):
    size = 41
    velocity, names = run("cavity", f"--size {size} --steps {200 * size}")
    # Table II of the paper that the example cites: v on the horizontal centre line.
    across = {
        0.0625: 0.09233, 0.0703: 0.10091, 0.0781: 0.10890, 0.0938: 0.12317, 0.1563: 0.16077,
        0.2266: 0.17507, 0.2344: 0.17527, 0.5000: 0.05454, 0.8047: -0.24533, 0.8594: -0.22445,
        0.9063: -0.16914, 0.9453: -0.10313, 0.9531: -0.08864, 0.9609: -0.07391, 0.9688: -0.05906,
    }  # fmt: skip
    centres, middle = (np.arange(size) + 0.5) / size, size // 2
    for table, line in ((names["GHIA"], velocity[middle, :, 0]), (across, velocity[:, middle, 1])):
        assert_allclose(np.interp(list(table), centres, line), list(table.values()), atol=0.01)


def test_the_shot_in_even_rock_is_the_wavelet_through_the_greens_function(run):
    pytest.importorskip("matplotlib").use("agg")
    # By then the echoes of all four sides would have arrived.
    steps = 800
    gather, names = run("seismic_shot", f"--size 140 --steps {steps} --contrast 1")
    names["plt"].close("all")
    speed, angles = 0.35, np.linspace(0, 6, 3000)
    for trace, receiver in zip(gather.T[:20:5], names["receivers"][:20:5], strict=True):
        delays = np.linalg.norm(receiver - names["source"]) / speed * np.cosh(angles)
        phase = (np.pi * (np.subtract.outer(np.arange(1, steps + 1), delays) / 60 - 1.5)) ** 2
        exact = ((1 - 2 * phase) * np.exp(-phase)).sum(axis=1) * angles[1] / (2 * np.pi * speed**2)
        assert_allclose(trace, exact, atol=0.02 * exact.max())
    assert names["plt"].imread("seismic_shot.png").std() > 0.1


def test_the_inversion_brings_the_model_closer_to_the_true_one(run):
    pytest.importorskip("matplotlib").use("agg")
    found, names = run("inversion", "--size 48 --steps 150 --rounds 8")
    names["plt"].close("all")
    assert np.linalg.norm(found - names["truth"]) < 0.35 * np.linalg.norm(0.4 - names["truth"])
    assert names["plt"].imread("inversion.png").std() > 0.1


def test_the_metal_cube_rings_at_its_modes_frequency_to_second_order(run):
    def error(size):
        signal, names = run("fdtd", f"--size {size} --steps {8 * size}")
        assert float(abs(names["mapped"] - names["mode"]).max()) < 2 / size**2
        times = 0.5 * (np.arange(8 * size) + 1.5)
        return abs(signal - np.cos(math.pi * math.sqrt(3) / size * times)).max()

    coarse, fine = error(16), error(32)
    assert fine < 3e-3
    assert math.log2(coarse / fine) == pytest.approx(2, abs=0.2)


def test_the_image_filter_agrees_with_pytorchs_convolution(run, device):
    torch = pytest.importorskip("torch")
    if device.name == "gpu" and not torch.cuda.is_available():
        pytest.skip("needs a PyTorch with CUDA")
    result, names = run("image_filter", "--size 50 --steps 2")
    weights = torch.outer(torch.tensor([-1.0, 0, 1]), torch.tensor([1.0, 2, 1]))
    filters = torch.stack([weights, weights.T])[:, None]
    expected = torch.nn.functional.conv2d(names["image"].cpu()[None], filters).norm(dim=0)
    assert expected.max() > 3
    assert_allclose(result[1:-1, 1:-1], expected.numpy(), atol=1e-5)

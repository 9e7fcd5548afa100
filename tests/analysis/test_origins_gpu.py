"""Origins and estimates of real frameworks' kernels, each followed in a process of its own."""

import importlib.util
import json
import subprocess
import sys
import textwrap

import pytest
from pytest import approx

from commands import command

pytestmark = pytest.mark.gpu


@pytest.fixture
def follow(tmp_path):
    def run(needs, body, *flags):
        if not importlib.util.find_spec(needs):
            pytest.skip(f"needs {needs}")
        (tmp_path / "script.py").write_text(textwrap.dedent(body))
        flags = ("--json", "out.json", "--no-counters", "--machine", "h100", *flags)
        done = command("analyze", "script.py", *flags, folder=tmp_path)
        assert done.returncode == 0, done.stderr
        return done, json.loads((tmp_path / "out.json").read_text())["results"]

    return run


def origins(kernels, name=""):
    return [at for kernel in kernels if name in kernel["symbol"] for at in kernel["origins"]]


def test_cupy_triton_and_numba_get_their_lines(follow):
    pytest.importorskip("numba_cuda")
    _, kernels = follow(
        "triton",
        """
        import cupy, numpy, torch, triton, triton.language as tl
        numpy.row_stack = numpy.vstack  # Numba needs it, and NumPy 2.5 has dropped it.
        from numba import cuda
        @triton.jit
        def by_triton(x):
            tl.store(x + tl.arange(0, 64), 1.0)
        @cuda.jit
        def by_numba(x):
            x[cuda.grid(1)] = 1
        x, y = cupy.empty(64), torch.empty(64, device="cuda")
        cupy.sqrt(x)
        by_triton[(1,)](y)
        by_numba[1, 64](x)
        """,
    )
    codes = [origins(kernels, name)[0]["code"] for name in ("sqrt", "by_triton", "by_numba")]
    assert codes == ["cupy.sqrt(x)", "by_triton[(1,)](y)", "by_numba[1, 64](x)"]


def test_jax_gets_its_operations_and_their_scope(follow):
    _, kernels = follow(
        "jax",
        """
        import jax, jax.numpy as jnp
        @jax.jit
        def layer(x):
            with jax.named_scope("mixing"):
                return jnp.tanh(x @ x)
        x = jnp.ones((2048, 2048), "bfloat16")
        layer(x).block_until_ready()
        with_range = layer(x).block_until_ready()
        """,
        "--launch-skip=0",
    )
    last = [at for at in origins(kernels) if (at["code"] or "").startswith("with_range")]
    assert any("dot_general" in at["op"] for at in last), last
    assert any("mixing" in (at["module"] or "") for at in last)


def test_torch_keeps_its_bits_and_a_graph_the_origins_of_its_capture(follow, tmp_path):
    done, kernels = follow(
        "torch",
        """
        import torch
        torch.manual_seed(0)
        net = torch.nn.Sequential(torch.nn.Linear(512, 256), torch.nn.Tanh()).cuda()
        x, graph = torch.randn(64, 512, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.nvtx.range("step 12"):
            net(x).square().sum().backward()
        with torch.cuda.graph(graph):
            y = torch.cos(x)
        graph.replay()
        print(net[0].weight.grad.double().sum().item().hex(), y.sum().item().hex())
        """,
    )
    alone = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True)
    assert done.stdout.startswith(alone)
    [backward] = origins(kernels, "tanh_backward")
    assert (backward["op"], backward["module"]) == ("aten::tanh_backward", "Sequential.1")
    assert (backward["line"], backward["range"], backward["is_backward"]) == (7, "step N", True)
    [replayed] = origins(kernels, "cos_kernel")
    assert (replayed["op"], replayed["shapes"], replayed["line"]) == ("aten::cos", [[64, 512]], 9)


def test_a_compiled_kernel_has_its_operators_and_their_bytes(follow):
    _, kernels = follow(
        "torch",
        """
        import torch
        x, scale = torch.randn(256, 1024, device="cuda"), torch.randn(1024, device="cuda")
        torch.compile(lambda: (x * scale).sin().bfloat16())()
        """,
        "--kernel=triton_",
    )
    assert kernels
    for kernel in kernels:
        assert {"aten::mul", "aten::sin"} <= set(kernel["origins"][0]["fused"])
        assert kernel["estimated_bytes"] == approx(256 * 1024 * 6 + 4096)

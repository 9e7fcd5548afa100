"""Where launches came from, their estimates and the advice, on a simulated GPU.

PyTorch runs on the CPU, with kernels for some of its operators that launch on that GPU.
"""

import importlib.util
import re
import subprocess

import pytest
from pytest import approx

needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
# Of the shipped machine file.
COPY_RATE, TF32_RATE = 3.0592e12, 3.6531e14

TORCH = """
        import torch
        from simulated_gpu.operators import launching
"""


def origins(done, name):
    return done.kernels[name]["origins"]


def saving(done, remedy):
    (advice,) = (text for text in done.whole["advice"] if remedy in text)
    number, unit = re.match(r"save (?:about|up to) (\S+) (\S+)", advice).groups()
    return float(number) * {"s": 1, "ms": 1e-3, "µs": 1e-6}[unit], advice


def test_each_launch_has_the_innermost_line_that_is_the_users(script, tmp_path):
    # It stands for a library that calls the driver without the GIL, and for one that keeps it.
    (tmp_path / "cupy.py").write_text(
        "import ctypes\n"
        "def launch(kernel, load): load('libcuda.so.1').launch(ctypes.byref(kernel), 0)\n"
    )
    done = script(
        """
        import contextlib, ctypes, cupy
        @contextlib.contextmanager
        def übel():
            yield cupy.launch(copy, ctypes.PyDLL)
        def step():
            cupy.launch(copy, ctypes.CDLL)
            cupy.launch(copy, ctypes.CDLL); cupy.launch(copy, ctypes.CDLL)
        for _ in range(3):
            step()
        with übel():
            thread = threading.Thread(target=cupy.launch, args=(axpy, ctypes.CDLL))
            thread.start(), thread.join()
        """,
        "--no-counters",
        "--launch-skip=0",
    )
    found = [(at["line"], at["function"], at["launches"]) for at in origins(done, "copy")]
    assert found == [(10, "step", 6), (9, "step", 3), (7, "übel", 1)]
    first = origins(done, "copy")[1]
    assert (first["file"], first["time_s"]) == (str(tmp_path / "script.py"), approx(3e-3))
    assert (first["code"], first["op"]) == ("cupy.launch(copy, ctypes.CDLL)", None)
    assert origins(done, "axpy") == []


def test_a_launch_does_not_wait_for_a_thread_that_holds_the_gil_and_waits_for_it(script, tmp_path):
    (tmp_path / "locked.cpp").write_text("""
        #include <atomic>
        extern "C" void launch(const void *, int);
        static std::atomic<int> stage;
        extern "C" void launch_when_held(const void *kernel) {
            for (stage = 1; stage < 2;) {}
            launch(kernel, 0), stage = 3;
        }
        extern "C" int is_ready() { return stage; }
        extern "C" void hold() { for (stage = 2; stage < 3;) {} }
        """)
    subprocess.run(["c++", "-shared", "-fPIC", "locked.cpp"], cwd=tmp_path, check=True)
    done = script(
        """
        ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
        free, held = ctypes.CDLL("./a.out"), ctypes.PyDLL("./a.out")
        thread = threading.Thread(target=lambda: free.launch_when_held(ctypes.byref(axpy)))
        thread.start()
        while not free.is_ready():
            time.sleep(0.001)
        held.hold()
        thread.join(), time.sleep(0.2)
        library.launch(ctypes.byref(copy), 0)
        """,
        "--no-counters",
    )
    assert (done.kernels["axpy"]["launches"], origins(done, "axpy")) == (1, [])
    assert origins(done, "copy")[0]["line"] == 12


@needs_torch
def test_torch_gives_the_operator_the_module_and_a_backward_kernels_forward_line(script):
    done = script(
        TORCH
        + """
        launching("mm", Kernel("gemm", 100))
        class Block(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.up = torch.nn.Linear(4, 6, bias=False, dtype=torch.float64)
                self.down = torch.nn.Linear(6, 4, bias=False, dtype=torch.float64)
            def forward(self, x):
                x = self.up(x)
                return self.down(x)
        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.layers = torch.nn.ModuleList([Block(), Block()])
            def forward(self, x):
                return self.layers[1](x)
        def main():
            torch.manual_seed(0)
            loss = Net()(torch.ones(3, 4, dtype=torch.float64)).sum()
            thread = threading.Thread(target=loss.backward)
            thread.start(), thread.join()
            Net()(torch.ones(3, 4, dtype=torch.float64)).sum().backward()
        main()
        """,
        "--no-counters",
    )
    all_ = origins(done, "gemm")
    assert {(at["op"], *at["dtypes"], at["launches"]) for at in all_} == {
        ("aten::mm", "float64", "float64", 2)
    }
    up, down = ("Net.layers.1.up", "x = self.up(x)"), ("Net.layers.1.down", "return self.down(x)")
    assert sorted((at["is_backward"], at["module"], at["code"], at["shapes"]) for at in all_) == [
        (False, *down, [[3, 6], [6, 4]]),
        (False, *up, [[3, 4], [4, 6]]),
        (True, *down, [[3, 4], [4, 6]]),
        (True, *down, [[4, 3], [3, 6]]),
        (True, *up, [[6, 3], [3, 4]]),
    ]


@needs_torch
def test_torch_without_counters_has_estimated_roofs_that_no_kernel_beats(script):
    done = script(
        TORCH
        + """
        launching("mm", Kernel("simt_sgemm", 3), Kernel("splitKreduce", 0.9))
        launching("neg", Kernel("elementwise_a", 100))
        launching("abs", Kernel("elementwise_b", 1))
        x, y = torch.ones(256, 512), torch.ones(2, 1, 1, 1, 1, 2**23)
        for _ in range(3):
            x @ x.T, y.neg(), y.abs()
        """,
        COUNTERS_ARE_FORBIDDEN="1",
    )
    product, negation = done.kernels["simt_sgemm"], done.kernels["elementwise_a"]
    assert (product["flops"], product["limiter"]) == (2 * 256 * 512 * 256, "compute")
    assert (negation["bytes"], negation["is_estimated"]) == (approx(2**27, 1e-4), True)
    assert negation["roof_s"] == approx(2**27 / COPY_RATE, 1e-4)
    assert negation["origins"][0]["shapes"][0] == [2, 1, 1, 1, 1, 2**23]
    for name in ("splitKreduce", "elementwise_b"):
        assert (done.kernels[name]["bytes"], done.kernels[name]["roof_s"]) == (None, None)
    assert (done.whole["is_estimated"], done.whole["is_counted"]) == (True, False)


@needs_torch
def test_torch_advice_predicts_the_time_of_what_replaces_the_kernels(call):
    done = call(
        TORCH
        + """
        launching("mm", Kernel("simt_sgemm", 50))
        for name in ("neg", "abs", "sqrt"):
            launching(name, Kernel("elementwise", 20))
        x, y = torch.ones(1024, 1024), torch.ones(2**22)
        def step():
            y.neg().abs().sqrt()
            x @ x
        """,
        "counters=False",
    )
    start = 2.5 * 0.832e-6
    fusing, advice = saving(done, "torch.compile,")
    assert fusing == approx(60e-6 - 2**25 / COPY_RATE / 0.85 - start, 0.01)
    assert "3 launches of elementwise operators and reductions at script.py:12 could be 1" in advice
    assert saving(done, "TF32")[0] == approx(50e-6 - 2**31 / TF32_RATE / 0.85 - start, 0.01)
    assert not any(" in elementwise" in advice for advice in done.whole["advice"])


@needs_torch
def test_torch_advice_counts_the_one_pass_of_a_fused_optimiser(script):
    done = script(
        TORCH
        + """
        for name in ("lerp_.Scalar", "addcmul_", "sqrt", "addcdiv_"):
            launching(name, Kernel("elementwise", 30))
        weight = torch.nn.Parameter(torch.ones(2**22))
        weight.grad, optimiser = torch.ones(2**22), torch.optim.Adam([weight], foreach=False)
        optimiser.step()
        """,
        "--no-counters",
    )
    # The division by the bias correction is not simulated, so the root and the quotient count too.
    after = (7 + 2) * 2**24 / COPY_RATE / 0.85 + 2.5 * 0.832e-6
    assert saving(done, "fused=True")[0] == approx(120e-6 - after, 0.01)


@needs_torch
def test_torch_keeps_its_origins_while_its_steps_are_foreseen_and_after_they_change(script):
    done = script(
        TORCH
        + """
        launching("mm", Kernel("gemm", 100))
        launching("neg", Kernel("negation", 10))
        launching("abs", Kernel("magnitude", 10))
        net = torch.nn.Sequential(*(torch.nn.Linear(4 + at, 5 + at, False) for at in range(9)))
        x = torch.ones(3, 4, requires_grad=True)
        for step in range(200):
            net(x).sum().backward()
            if step == 150:
                x.neg(), x.abs()
        """,
        "--no-counters",
        "--launch-skip=0",
    )
    products = origins(done, "gemm")
    assert {(at["op"], at["line"], at["launches"]) for at in products} == {("aten::mm", 13, 200)}
    forward = sorted((at["module"], at["shapes"][0]) for at in products if not at["is_backward"])
    assert forward == [(f"Sequential.{at}", [3, 4 + at]) for at in range(9)]
    # Only the launch that leaves the cycle lacks its operator.
    changed = [origins(done, name)[0] for name in ("negation", "magnitude")]
    assert [(at["op"], at["line"]) for at in changed] == [(None, 15), ("aten::abs", 15)]


@needs_torch
@pytest.mark.parametrize(("flags", "is_counted"), [(0, False), (2, True)])
def test_torch_operators_that_time_their_algorithms_are_left_alone(script, flags, is_counted):
    done = script(
        TORCH
        + f"""
        candidate = Kernel("candidate", 10, read=1e6)
        note = lambda: print(bool(library.has_session()))
        launching("neg", lambda: library.make_event({flags}), candidate, note)
        launching("abs", Kernel("next", 10, read=2e6))
        library.make_event(0), copy(), torch.ones(9).neg().abs()
        """,
    )
    assert done.stdout.startswith(f"{is_counted}\n")
    assert (done.kernels["copy"]["bytes"], done.kernels["next"]["bytes"]) == (2e9, 2e6)


def test_a_node_that_is_added_without_a_capture_has_the_line_that_added_it(script):
    body = "graph = library.build_graph(ctypes.byref(copy))\nlibrary.replay(graph)"
    assert origins(script(body, "--no-counters"), "copy")[0]["line"] == 3


def test_a_read_by_the_host_is_named_with_its_line(script):
    done = script(
        """
        for _ in range(10):
            library.launch(ctypes.byref(Kernel("late", 100, gap=40)), 0)
            library.download(c_double(4), c_double(1e3))
        """,
        "--no-counters",
    )
    assert "script.py:6" in saving(done, "not waiting")[1]


def test_a_read_before_a_calls_work_is_not_blamed_for_its_idle_time(call):
    body = """
        def step():
            Kernel("early", 2000)()
            library.download(c_double(4), c_double(1e3))
            time.sleep(0.02)
            Kernel("late", 15000)()
        """
    done = call(body, "counters=False")
    assert saving(done, "not waiting")[0] == approx(2e-3, 0.01)
    assert saving(done, "Profile its code")[0] > 2e-3


def test_the_idle_time_of_a_steady_step_is_not_blamed_on_starting_up(python):
    body = "for _ in range(20): Kernel('late', 100, gap=900)(), copy(), axpy(), gemm()"
    flags = ("--machine", "h100", "--no-counters", "--json", "out.json")
    done = python(body, "-m", "kernroof", "analyze", "script.py", *flags)
    assert done.whole["step"] and saving(done, "Profile its code")[0] == approx(900e-6, 0.1)


@needs_torch
@pytest.mark.parametrize("cache", ["cold", "warm"])
def test_torch_estimates_know_what_earlier_kernels_left_in_l2(call, cache):
    # The simulated L2 has 1024 bytes.
    done = call(
        TORCH
        + """
        for name in ("neg", "abs_", "sqrt_"):
            launching(name, Kernel("elementwise_" + name, 2))
        x, other = torch.ones(8), torch.ones(8)
        def step():
            x.neg().abs_()
            other.sqrt_()
        """,
        f"counters=False, cache={cache!r}",
    )
    assert done.kernels["elementwise_abs_"]["bytes"] == 0
    assert (done.kernels["elementwise_sqrt_"]["bytes"] >= 32) == (cache == "cold")


@needs_torch
def test_torch_product_that_beats_the_measured_rate_is_held_against_the_nominal_one(script):
    body = """
        x = torch.ones(2048, 2048, dtype=torch.bfloat16)
        kernels = [Kernel("slow", 25), Kernel("fast", 20), Kernel("impossible", 10)]
        launching("mm", lambda: kernels.pop()())
        x @ x, x @ x, x @ x
        """
    products = script(TORCH + body, "--no-counters").kernels
    for name, rate in (("slow", 7.196e14), ("fast", 132 * 1.98e9 * 4096)):
        assert products[name]["roof_s"] == approx(2 * 2048**3 / rate, 1e-3)
        assert products[name]["is_nominal"] == (name == "fast")
    assert products["impossible"]["roof_s"] is None

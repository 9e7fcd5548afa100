"""kernroof as a guest in a process: imports, threads, forks and the floating-point mode."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kernroof
import kernroof.stencils as ps
from rules import compiled, expected_lopsided, lopsided, noise, scaling


def output_of(script, **environment):
    """Runs `script` in a new interpreter, which can import the modules beside this one."""
    path = os.pathsep.join(filter(None, sys.path))
    finished = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)],
        env=os.environ | {"PYTHONPATH": path} | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert finished.returncode == 0, finished.stderr
    return finished.stdout.strip()


def test_importing_the_package_loads_nothing_else():
    script = """
        import sys
        before = set(sys.modules)
        import kernroof
        print(*set(sys.modules) - before)
    """
    assert output_of(script) == "kernroof"


def test_a_kernel_on_the_cpu_loads_no_cuda_and_no_other_array_library():
    script = """
        import sys, numpy as np, rules
        rules.scaling()(src=np.ones(3), dst=np.ones(3), w=2)
        maps = open("/proc/self/maps").read()
        print([name for name in ("libcuda", "libnvrtc", "libcupti") if name in maps])
        print({"cupy", "torch", "jax", "numba", "pystencils"} & set(sys.modules))
    """
    assert output_of(script) == "[]\nset()"


def test_every_public_name_can_be_loaded():
    for module in (kernroof, ps):
        assert [name for name in module.__all__ if not hasattr(module, name)] == []
    assert not hasattr(kernroof, "typo")


def test_the_version_is_that_of_the_distribution():
    assert kernroof.__version__ == importlib.metadata.version("kernroof")


def test_threads_share_a_kernel_from_its_first_call(device):
    src, dst = ps.fields("src, dst: float64[1D]")
    kernel = compiled({dst(): src() + 2 * src[1] - 3 * src[-1]})

    def work(seed):
        for size in (50 + seed, 1_000_000):
            values, result = noise(size, seed=seed), np.zeros(size)
            expected = expected_lopsided(values, result)
            device.run(kernel, src=values, dst=result)
            assert_array_equal(result, expected)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))


def test_a_thread_with_a_small_stack_runs_a_sweep_that_packs_its_input():
    src, dst = noise((600, 600), "float32").T, np.zeros((600, 600), np.float32)
    expected, before = expected_lopsided(src, dst), threading.stack_size(128 << 10)
    try:
        thread = threading.Thread(target=lopsided(2, "float32"), kwargs={"src": src, "dst": dst})
        thread.start()
    finally:
        threading.stack_size(before)
    thread.join()
    assert_array_equal(dst, expected)


def test_a_forked_child_runs_old_and_new_kernels_on_threads():
    script = """
        import os, signal, numpy as np, kernroof.stencils as ps, rules
        a, values = ps.fields("a: [1D]"), np.zeros(4_000_000)
        increment = rules.compiled({a(): a() + 1}, cpu_openmp=2)
        increment(a=values)
        if os.fork() == 0:
            signal.alarm(60)
            increment(a=values)
            rules.compiled({a(): 5 * a()}, cpu_openmp=2)(a=values)
            os._exit(0 if (values == 10).all() else 1)
        _, status = os.wait()
        increment(a=values)
        print(status, (values == 2).all())
    """
    assert output_of(script) == "0 True"


@pytest.mark.parametrize(
    ("size", "option", "variable", "started"),
    [
        (4_000_000, 2, "2", 1),
        (4_000_000, False, "2", 0),
        (4_000_000, True, "1", 0),
        (99, True, "2", 0),
    ],
    ids=["asked for two", "switched off", "OMP_NUM_THREADS", "small work"],
)
def test_threads_are_started_only_where_wanted_and_useful(size, option, variable, started):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    script = f"""
        import os, numpy as np, kernroof.stencils as ps, rules
        a = ps.fields("a: [1D]")
        kernel = rules.compiled({{a(): a() + 1}}, cpu_openmp={option})
        before = set(os.listdir("/proc/self/task"))
        kernel(a=np.zeros({size}))
        print(len(set(os.listdir("/proc/self/task")) - before))
    """
    assert int(output_of(script, OMP_NUM_THREADS=variable)) == started


def test_a_missing_compiler_is_reported_at_the_first_call(tmp_path):
    script = """
        import numpy as np, rules
        try:
            rules.scaling()(src=np.ones(3), dst=np.ones(3), w=2)
        except RuntimeError as error:
            print(error)
    """
    compiler = str(tmp_path / "no-compiler")
    assert compiler in output_of(script, CC=compiler, KERNROOF_CACHE_DIR=str(tmp_path))


ROUNDING = """
    import numpy as np, sympy as sp, kernroof.stencils as ps
    a, b = ps.fields("a: float32[1D]"), ps.fields("b: int64[1D]")
    kernel = ps.create_kernel(ps.Assignment(b.center, sp.Max(a.center, 2.5))).compile()
    arrays = {"a": np.arange(64, dtype=np.float32), "b": np.zeros(64, np.int64)}
    kernel(**arrays)
    print(arrays["b"].sum(), kernel.source("cpu", **arrays).splitlines()[0])
"""


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("handler", ["signal.SIG_IGN", "lambda *_: None"])
def test_kernels_compile_whatever_is_done_with_sigchld(tmp_path, compiler, handler):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    script = f"    import signal; signal.signal(signal.SIGCHLD, {handler}){ROUNDING}"
    output = output_of(script, CC=compiler, KERNROOF_CACHE_DIR=str(tmp_path))
    assert output.startswith("2019 ")
    assert "vectors" in output


def test_a_compiler_that_fails_on_vectors_gets_the_plain_schedule(tmp_path):
    output = output_of(ROUNDING, CC="cc -Dvector_size=(", KERNROOF_CACHE_DIR=str(tmp_path))
    assert output == "2019 // Generated by kernroof: one cell at a time."


def test_all_threads_flush_to_zero_if_another_library_makes_the_caller_do_so(tmp_path):
    library = tmp_path / "fast.so"
    start_file = subprocess.check_output(["cc", "-print-file-name=crtfastmath.o"], text=True)
    subprocess.run(["cc", "-shared", start_file.strip(), "-o", library], check=True)
    script = f"""
        import ctypes, numpy as np, kernroof.stencils as ps
        a, b = ps.fields("a, b: [1D]")
        halve = ps.create_kernel(ps.Assignment(b[0], a[0] / 2), cpu_openmp=2).compile()
        normal, result = np.full(2**20, 2.0**-1022), np.zeros(2**20)
        for _ in range(2):
            halve(a=normal, b=result)
            print(np.unique(result.view(np.int64)) >> 51)
            ctypes.CDLL({str(library)!r})
    """
    assert output_of(script) == "[1]\n[0]"


def test_subnormal_numbers_survive_in_the_kernel_and_after_it(device):
    tiny, result = np.full(40, 5e-324), np.zeros(40)
    device.run(scaling(), src=tiny, dst=result, w=2)
    assert_array_equal(result.view(np.int64), 2)
    assert_array_equal((tiny * 3).view(np.int64), 3)


def test_ctrl_c_during_a_compilation_is_a_keyboard_interrupt():
    script = """
        import signal
        import numpy as np
        from rules import scaling
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            scaling()(src=np.ones(3), dst=np.ones(3), w=1)
        except KeyboardInterrupt:
            print("interrupted")
    """
    # A terminal sends the signal to the program and to its compiler.
    assert output_of(script, CC="sh -c 'kill -INT $PPID $$'") == "interrupted"

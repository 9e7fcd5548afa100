"""`@kernel` and `flow` give the assignments that one would write by hand."""

import subprocess
import sys
import traceback

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose

import kernroof.stencils as ps
from kernroof.stencils import Assignment

src, dst, v = ps.fields("src, dst, v(2): float64[2D]")
x, y = sp.symbols("x y")


@pytest.fixture(scope="module")
def peer():
    return pytest.importorskip("pystencils", minversion="2")


def with_kernel(library):
    src, dst = library.fields("src, dst: float64[2D]")
    weights = {"E": 1, "W": 2}

    @library.kernel
    def rule(s):
        s.mean @= sum(w * src[d] for d, w in weights.items()) / 3
        dst[0, 0] @= s.mean if s.mean > s.x else -src.center

    return ps.create_kernel(rule).compile()


def with_kernel_config(library):
    src, dst = library.fields("src, dst: float64[2D]")

    @library.kernel_config(library.CreateKernelConfig(ghost_layers=2), factor=3)
    def scale(factor):
        dst.center @= factor * src.center

    kernel = ps.create_kernel(**scale)
    assert kernel.name == "scale"
    return kernel.compile()


def with_operator(library):
    src, dst = library.fields("src, dst: float64[2D]")
    z = sp.Symbol("z")

    @library.flow.block
    def first(eq):
        eq.let[x] = 2 * src()
        eq.export[y] = x + 1

    @library.flow.operator(preds=[first])
    def second(eq):
        eq.let[z] = y * x  # The parameter, since the other block keeps its own x.
        eq.store[dst()] = z + src()

    return second


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("script", [with_kernel, with_kernel_config, with_operator])
def test_a_script_gives_the_same_result_with_either_import(peer, script):
    if script is not with_operator and sys.version_info >= (3, 14):
        pytest.skip("pystencils has no kernel decorator on this Python")
    given = np.random.default_rng(0).random((7, 8))
    ours, theirs = np.zeros((2, 7, 8))
    script(ps)(src=given, dst=ours, x=0.5)
    script(peer)(src=given, dst=theirs, x=0.5)
    assert theirs.any()
    assert_allclose(ours, theirs)


def test_a_kernel_function_is_ordinary_python_otherwise():
    local = sp.Symbol("local")

    @ps.kernel
    def rule(s, count: "unknown" = 2):  # noqa: F821
        """A string that starts
further left."""  # fmt: skip
        local @= 0  # noqa: F823
        for i in range(count):
            total = 1 / i if i else 7
            total += 1
            v[0, 0][i] @= total * local
        v.center_vector @= sp.Matrix([s.x, y])

    expected = {v(0): 8 * local, v(1): 2.0 * local}.items()
    assert rule == [
        Assignment(local, 0),
        *(Assignment(*pair) for pair in expected),
        *Assignment(v.center_vector, [x, y]),
    ]


def test_conditions_are_decided_in_each_cell(device):
    @ps.kernel
    def rule():
        v[0, 0][0] @= 1 if 1 < src.center <= 3 and not src.center == 2 else 0  # noqa: SIM201
        v[0, 0][1] @= 1 if src.center < 1 or src.center > 3 else 2 if src.center != 2 else 3

    result = np.zeros((5, 1, 2))
    device.run(ps.create_kernel(rule).compile(), src=np.arange(5.0)[:, None], v=result)
    assert result[:, 0].T.tolist() == [[0, 0, 0, 1, 0], [1, 2, 3, 2, 1]]


def test_an_error_points_at_its_line():
    def rule():
        dst.center @= 1 if src.center == dst.center else 0

    with pytest.raises(TypeError, match=r"sympy\.Eq") as error:
        ps.kernel(rule)
    assert "dst.center @= 1 if" in "".join(traceback.format_tb(error.tb))


def test_a_function_without_source_is_refused():
    names = {}
    exec("def rule(): pass", names)
    with pytest.raises(OSError, match="a file or a notebook cell"):
        ps.kernel(names["rule"])


def test_kernel_works_in_an_ipython_cell(tmp_path):
    pytest.importorskip("IPython")
    cells = [
        "import kernroof.stencils as ps\nf, g = ps.fields('f, g')",
        "%precision 3\n@ps.kernel\ndef rule(s):\n    g[0, 0] @= s.w * f[1, 0]\nprint(*rule)",
        "%%capture\n@ps.kernel\ndef rule():\n    g[0, 0] @= 2",
        "print(*rule)",
    ]
    script = (
        "from IPython import InteractiveShell\n"
        f"shell = InteractiveShell.instance(ipython_dir={str(tmp_path)!r})\n"
        f"for cell in {cells!r}: shell.run_cell(cell).raise_error()"
    )
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert output.stdout.splitlines() == ["g[0,0] ← f[1,0]*w", "g[0,0] ← 2"], output.stderr


def test_a_block_sorts_its_equations_and_reduces(device):
    largest, n = ps.TypedSymbol("largest", "float64"), ps.TypedSymbol("n", "int64")

    @ps.flow.block
    def copy(eq):
        eq.store[dst()] = y
        eq.let[y] = 2 * x
        eq.let[x] = src()

    @ps.flow.block
    def measure(eq):
        eq.reduce[largest, "max"] = x * v(n)
        eq.let[x] = -src()

    given, result, found = np.array([[1.0, -3.0]]), np.zeros((1, 2)), np.zeros(1)
    kernel = ps.create_kernel(ps.flow.tie(copy, measure)).compile()
    device.run(kernel, src=given, dst=result, v=np.ones((1, 2, 2)), largest=found, n=1)
    assert (result.tolist(), found[0]) == ([[2, -6]], 3)


def test_a_block_visits_every_cell_and_so_cannot_read_beyond_them_by_default():
    def shift(eq):
        eq.store[dst()] = src[1, 0]

    arrays = {"src": np.ones((3, 3)), "dst": np.zeros((3, 3))}
    with pytest.raises(ValueError, match="at index 3 on axis 0"):
        ps.flow.operator(shift)(**arrays)
    ps.flow.operator(shift, ghost_layers=1)(**arrays)
    assert arrays["dst"].sum() == 1

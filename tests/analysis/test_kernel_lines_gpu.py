"""The lines of flawed kernels on a real GPU, against those at which the flaws were put."""

import json
from pathlib import Path

import pytest

import kernroof
from commands import command

pytestmark = pytest.mark.gpu

SOURCE = r"""
extern "C" __global__ void flawed(const float *a, float *b, int *sum, int turns) {
    __shared__ float tile[1024];
    size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    float v = a[i];
    v += a[i * 8];  // uncoalesced
    tile[threadIdx.x] = v;
    __syncthreads();
    v = tile[threadIdx.x * 32 % 1024];  // bank_conflicts
    v = v * 0.999 + 0.1;  // float64
    if (i % 32 == 0)
        for (int k = 0; k < turns; k++) v = v * v + 0.01f;  // divergence
    if (threadIdx.x == 0) atomicAdd(sum, 1);  // atomics
    b[i] = v;
}"""
SYMPTOMS = ["uncoalesced", "bank_conflicts", "float64", "divergence", "atomics"]
SETUP = f"""import cupy
kernel = cupy.RawKernel(r'''{SOURCE}''', "flawed", options=("-lineinfo",))
a, b = cupy.ones(1 << 26, "float32") / 9, cupy.zeros(1 << 23, "float32")
launches = cupy.zeros(1, "int32")
def step():
    kernel((8192,), (1024,), (a, b, launches, cupy.int32(20)))
"""


def worst(code, symptom):
    return max(code["lines"], key=lambda line: line["shares"].get(symptom, 0))


def assert_blames_the_marked_lines(code, warnings):
    if any(warning["kind"] == "no_counters" for warning in warnings):
        pytest.skip("needs the counters")
    assert [worst(code, symptom)["code"].split("// ")[-1] for symptom in SYMPTOMS] == SYMPTOMS


def test_each_flaw_of_a_call_has_its_line_again_and_again_and_results_keep_their_bits():
    exec(SETUP, names := {})
    names["step"]()
    before = names["b"].copy()
    for _ in range(2):
        result = kernroof.analyze(names["step"], machine="h100")
        code = result.kernels[0].code
        assert_blames_the_marked_lines(code, result.warnings)
        assert code["is_sampled"] and "a[i" in worst(code, "latency")["code"]
    assert (names["b"] == before).all()


def test_a_script_has_its_own_lines_and_no_further_launches(tmp_path):
    text = SETUP + "for _ in range(12): step()\nprint('launches', int(launches[0]) / 8192)"
    (tmp_path / "script.py").write_text(text)
    flags = ["-k", "flawed", "--machine", "h100", "--json", "out.json"]
    done = command("analyze", "script.py", *flags, folder=tmp_path)
    assert "launches 12.0" in done.stdout, done.stderr
    document = json.loads((tmp_path / "out.json").read_text())
    code = document["results"][0]["code"]
    assert_blames_the_marked_lines(code, document["profile"]["warnings"])
    assert code["is_sampled"]
    assert text.splitlines()[worst(code, "float64")["line"] - 1].endswith("float64")


def test_a_triton_kernel_has_the_lines_of_its_file():
    torch, triton = pytest.importorskip("torch"), pytest.importorskip("triton")
    global tl  # Triton looks for names among the globals.
    tl = triton.language

    @triton.jit
    def column_sums(matrix, sums, side: tl.constexpr):
        column = tl.load(matrix + tl.arange(0, side) * side + tl.program_id(0))
        tl.store(sums + tl.program_id(0), tl.sum(column))

    matrix, sums = torch.ones(4096, 4096, device="cuda"), torch.zeros(4096, device="cuda")
    result = kernroof.analyze(lambda: column_sums[(4096,)](matrix, sums, 4096), machine="h100")
    code = result.kernels[0].code
    assert code["language"] == "triton"
    assert {Path(line["file"]).name for line in code["lines"]} == {Path(__file__).name}
    assert worst(code, "uncoalesced" if code["is_counted"] else "loads")["code"].startswith(
        "column ="
    )

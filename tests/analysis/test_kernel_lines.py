"""The lines of a kernel's source, from real cubins on a simulated GPU."""

import subprocess
import sys

import pytest
from pytest import approx

SOURCE = """\
extern "C" __global__ void gather(const float *a, float *b, int *sum) {
    __shared__ float tile[1024];
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float v = a[i * 8];  // load <script>alert(1)</script>
    tile[threadIdx.x] = v * v;
    __syncthreads();
    v = tile[threadIdx.x * 32 % 1024];  // shared
    v = v * 0.999 + 0.1;  // double
    atomicAdd(sum, i * i);  // atomic
    b[i] = v;
}
"""
KERNEL = """
from simulated_gpu.compiled import *
def build(source, file, *options):
    kernel = Compiled("gather", cubin(source, file, *options))
    [load], [store], [shared] = map(kernel.offsets, ("LDG", "STG", "LDS"))
    kernel.count(load, sectors_mem_global=32000, sectors_mem_global_ideal=4000)
    kernel.count(store, sectors_mem_global=4000, sectors_mem_global_ideal=4000)
    kernel.count(shared, l1tex_pipe_lsu_wavefronts_mem_shared=32000)
    kernel.count(shared, l1tex_pipe_lsu_wavefronts_mem_shared_ideal=1000)
    kernel.stall(kernel.user_of(load), long_scoreboard=9000, long_scoreboard_not_issued=8000)
    return kernel
"""
FROM_FILE = KERNEL + "step = build(open('k.cu').read(), os.path.abspath('k.cu'), '-lineinfo')\n"
CUPYS_FILE = "'/tmp/gone/0a1b.cubin.cu'"
COUNTED = {"uncoalesced": 4, "bank_conflicts": 7, "float64": 8, "atomics": 9}
INSPECTIONS = (
    "import atexit; atexit.register(lambda: print('looks', library.inspections_so_far()))\n"
)


@pytest.fixture(autouse=True)
def source(tmp_path):
    (tmp_path / "k.cu").write_text(SOURCE)
    return tmp_path / "k.cu"


def worst(code, symptom):
    return max(code["lines"], key=lambda line: line["shares"].get(symptom, 0))


def blamed(code):
    found = {symptom for line in code["lines"] for symptom in line["shares"]}
    return {symptom: worst(code, symptom)["line"] for symptom in COUNTED if symptom in found}


def test_each_symptom_of_a_call_has_its_line_and_a_wait_that_of_its_load(call, source):
    done = call(FROM_FILE + INSPECTIONS)
    code = done.kernels["gather"]["code"]
    assert (code["language"], code["hint"], blamed(code)) == ("cuda_c", None, COUNTED)
    hot = worst(code, "time")
    assert (hot["file"], hot["code"]) == (str(source), SOURCE.splitlines()[3].strip())
    assert hot["shares"]["latency"] == 1 and hot["shares"]["time"] == approx(0.95, abs=0.02)
    assert code["listings"] == [{"file": str(source), "first_line": 1, "text": SOURCE.splitlines()}]
    assert "k.cu:4  float v = a[i * 8];" in done.stdout and done.stdout.endswith("looks 2\n")


def test_a_kernel_whose_turn_never_comes_is_told_to_be_chosen(call, source):
    source.write_text("".join(SOURCE.replace("gather", f"gather{at}") for at in range(65)))
    body = """
from simulated_gpu.compiled import *
image = cubin(open("k.cu").read(), "k.cu", "-lineinfo")
kernels = [Compiled(f"gather{at}", image, 200 - at) for at in range(65)]
kernels[-1].read, kernels[-1].unused_share = 4e8, 7 / 8
step = lambda: [kernel() for kernel in kernels]
"""
    done = call(body)
    assert done.kernels["gather64"]["causes"][0]["line"] is None
    assert "with --kernel" in done.stdout and "more launches" not in done.stdout


def test_a_script_is_inspected_in_its_own_launches_which_all_add_up(script):
    done = script(FROM_FILE + INSPECTIONS + "for _ in range(20): step()", "--launch-skip", "0")
    kernel = done.kernels["gather"]
    assert blamed(kernel["code"]) == COUNTED and worst(kernel["code"], "time")["line"] == 4
    assert (kernel["launches"], kernel["time_s"]) == (20, approx(100e-6))
    assert "looks 2\n" in done.stdout and "incomplete_trace" not in done.warnings


def test_a_second_analysis_in_one_process_is_counted_too(call):
    done = call(FROM_FILE + "import kernroof; kernroof.analyze(step, machine='h100')")
    assert blamed(done.kernels["gather"]["code"]) == COUNTED


@pytest.mark.parametrize("how", ["forbidden", "once", "graph"])
def test_the_code_alone_shows_float64_and_its_line(how, call, script):
    if how == "forbidden":
        done = call(FROM_FILE, COUNTERS_ARE_FORBIDDEN="1")
    else:
        done = script(FROM_FILE + {"once": "step()", "graph": "graph_of(step)()"}[how])
    code = done.kernels["gather"]["code"]
    assert blamed(code) == {"float64": 8, "atomics": 9}
    assert not code["is_counted"] and not code["is_sampled"]
    compiled = code["compiled"]
    assert (compiled["float64_instructions"], compiled["float64_conversions"]) == (1, 2)
    assert (compiled["local_bytes"], compiled["spill_instructions"]) == (0, 0)


def test_a_kernel_without_lines_is_not_inspected_and_the_report_says_how_to_get_them(call):
    body = "gather = build(open('k.cu').read(), 'k.cu')\nstep = lambda: (gather(), fill())\n"
    done = call(KERNEL + "fill = Kernel('_ZN2at4fillIfEEvPT_', 50)\n" + body + INSPECTIONS)
    code = done.kernels["gather"]["code"]
    assert code["lines"] == [] and code["compiled"]["float64_instructions"] == 1
    assert done.stdout.count("compile it with -lineinfo") == 1 and done.stdout.endswith("looks 0\n")
    assert done.kernels["fill<float>"]["code"]["language"] == "library"


def test_modules_are_shown_only_while_something_new_is_launched(script):
    body = "for _ in range(1000): axpy()\nprint(library.shows_modules()), step()"
    done = script(FROM_FILE + body, "--no-counters", "--launch-skip", "0")
    assert done.stdout.startswith("0\n") and blamed(done.kernels["gather"]["code"])["float64"] == 8


def test_a_string_is_found_in_the_script_that_holds_it(script, tmp_path):
    body = f"text = r'''{SOURCE}'''\nkernel = build(text, {CUPYS_FILE}, '-lineinfo')\n"
    body += "library.launch(ctypes.byref(kernel), False)"
    line = worst(script(KERNEL + body).kernels["gather"]["code"], "float64")
    written = (tmp_path / "script.py").read_text().splitlines()
    assert line["file"].endswith("script.py") and line["code"].endswith("// double")
    assert written[line["line"] - 1].strip() == line["code"]


@pytest.mark.parametrize("is_alive", [True, False])
def test_a_generated_string_is_found_while_cupy_holds_it(call, is_alive):
    body = f"""
import sys, types
class RawModule:
    def __init__(self, code): self.code = code
sys.modules["cupy"] = types.SimpleNamespace(RawModule=RawModule, RawKernel=None)
text = "// generated\\n" + open("k.cu").read()
other, held = RawModule("\\n" + text), RawModule(text) if {is_alive} else None
step = build(text, {CUPYS_FILE}, "-lineinfo")"""
    code = call(KERNEL + body).kernels["gather"]["code"]
    line = worst(code, "float64")
    assert (line["file"], line["line"]) == ("<string>", 9)
    assert line["code"] == (SOURCE.splitlines()[7].strip() if is_alive else None)
    assert ("CUPY_CACHE_SAVE_CUDA_SOURCE" in (code["hint"] or "")) != is_alive


def test_a_notebooks_cell_is_quoted_although_it_is_no_file(call):
    body = """
import linecache
cell, text = "/tmp/ipykernel_1/2.py", open("k.cu").read()
linecache.cache[cell] = (len(text), None, text.splitlines(True), cell)
step = build(text, cell, "-lineinfo")"""
    line = worst(call(KERNEL + body).kernels["gather"]["code"], "float64")
    assert (line["file"], line["code"]) == ("/tmp/ipykernel_1/2.py", SOURCE.splitlines()[7].strip())


def test_a_file_that_has_changed_is_not_quoted(call):
    code = call(FROM_FILE + "open('k.cu', 'w').write('// other\\n' * 20)").kernels["gather"]["code"]
    assert "has changed" in code["hint"] and not code["listings"]
    assert worst(code, "float64")["code"] is None


def test_of_two_kernels_with_one_name_each_row_has_its_own_code_or_none(script):
    body = """
text = open("k.cu").read()
mended = text.replace("0.999 + 0.1", "3")
for source, time, blocks in [(text, 100, 1), (mended, 100, 2), (text, 900, 2)]:
    kernel = Compiled("gather", cubin(source, "k.cu", "-lineinfo"), time, blocks=blocks)
    kernel(), kernel()
Compiled("gather", cubin(mended, "k.cu"), blocks=3)()"""
    rows = script(KERNEL + body, "--no-counters", "--launch-skip", "0").document["results"]
    doubles = [
        (row["grid"][0], (row["code"]["compiled"] or {}).get("float64_instructions"))
        for row in rows
    ]
    assert sorted(doubles, key=str) == [(1, 1), (2, None), (2, None), (3, 0)]


def test_the_page_shows_the_source_as_text_from_the_json_alone(script, source, tmp_path):
    script(FROM_FILE + "for _ in range(20): step()", "--html", "first.html")
    source.unlink()
    draw = [sys.executable, "-m", "kernroof", "draw", "out.json", "--html", "again.html"]
    subprocess.run(draw, cwd=tmp_path, check=True, capture_output=True)
    page = (tmp_path / "again.html").read_text("utf-8")
    assert page == (tmp_path / "first.html").read_text("utf-8") and "<script" not in page
    [row] = [row for row in page.split("<tr") if "a[i * 8];  // load &lt;script&gt;" in row]
    assert "--share:9" in row and "100% of the needless sectors" in row


def test_spills_are_told_from_an_array_in_local_memory_and_each_has_its_line(script, tmp_path):
    (tmp_path / "local.cu").write_text("""\
extern "C" __global__ void __launch_bounds__(1024, 2) crowded(float *a, int count) {
    float r[48];
    for (int k = 0; k < 48; k++) r[k] = a[threadIdx.x + k * 1024];
    while (count--)
        for (int k = 0; k < 48; k++) r[k] = r[k] * r[(k + 7) % 48] + 0.5f;
    for (int k = 0; k < 48; k++) a[threadIdx.x + k * 1024] = r[k];
}
extern "C" __global__ void table(const int *keys, int *a, int count) {
    int hits[16] = {};
    while (count--) hits[keys[count]]++;
    a[threadIdx.x] = hits[threadIdx.x];
}""")
    body = """image = cubin(open("local.cu").read(), "local.cu", "-lineinfo")
Compiled("crowded", image)(), Compiled("table", image)()"""
    kernels = script(KERNEL + body, KERNROOF_WITHHOLD_COUNTERS="1").kernels
    crowded, table = (kernels[name]["code"] for name in ("crowded", "table"))
    assert (worst(crowded, "spills")["line"], worst(table, "spills")["line"]) == (5, 10)
    assert (
        crowded["compiled"]["spill_instructions"] == crowded["compiled"]["local_instructions"] > 0
    )
    assert (table["compiled"]["spill_instructions"], table["compiled"]["local_bytes"]) == (0, 64)


def test_what_triton_inlines_of_its_own_goes_with_the_users_line(script):
    source = """#line 7 "/home/me/kernels.py"
extern "C" __global__ void total(float *a) {
    float v = a[threadIdx.x];
#line 263 "/venv/triton/language/standard.py"
    v = v * 0.3 + 1.0;
#line 9 "/home/me/kernels.py"
    a[threadIdx.x] = v;
}"""
    body = f"Compiled('total', cubin({source!r}, 'k.cu', '-lineinfo'))()"
    code = script(KERNEL + body, "--no-counters").kernels["total"]["code"]
    assert code["language"] == "triton" and "is not here" in code["hint"]
    assert {line["file"] for line in code["lines"]} == {"/home/me/kernels.py"}
    assert worst(code, "float64")["line"] == 8

"""`%gpu_timeit` and `%%gpu_timeit`, in a real IPython shell."""

import os
import subprocess
import sys

import numpy as np
import pytest

IPython = pytest.importorskip("IPython")


@pytest.fixture
def shell(tmp_path, monkeypatch):
    from traitlets.config import Config

    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    # A shell puts its namespace in the place of this module.
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    shell = IPython.InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    run(shell, "%load_ext kernroof\nseen = []")
    yield shell
    IPython.InteractiveShell.clear_instance()


def run(shell, cell):
    outcome = shell.run_cell(cell)
    outcome.raise_error()
    return outcome.result


@pytest.mark.parametrize(
    "options",
    ["-n 4 -w 3", "-w3  -n4", "--n-repeat 4 --n-warmup=3 --max-duration 1e3", "-n 7 -w 0 --"],
)
def test_a_line_runs_as_often_as_asked_and_prints_cupys_line(shell, capsys, options):
    assert run(shell, f"%gpu_timeit {options} seen.append(1)") is None
    assert len(shell.user_ns["seen"]) == 7
    [line] = capsys.readouterr().out.splitlines()
    assert line.startswith(f"{'run':20}:    CPU: ") and "+/-" in line


def test_o_returns_the_result_and_max_duration_cuts_it_short(shell):
    run(shell, "result = %gpu_timeit -o -n 1000 --max-duration 0 pass")
    assert len(shell.user_ns["result"].cpu_times) == 1
    assert len(run(shell, "%%gpu_timeit -o --max-duration 60\npass").cpu_times) >= 30


@pytest.mark.parametrize(
    "code",
    [
        "x -1",
        "x -n -w",
        "-x",
        "-n * 2",
        "-w - 1",
        "'a  b' + \"it's -n 3\"",
        "'{x} $x \\\\ %d' % x",
        "{x: {x}}",
        "f'{x + 1}'",
        "x  # it's -o",
    ],
)
def test_code_arrives_as_typed(shell, monkeypatch, code):
    names = {"x": 5, "n": 6, "w": 7}
    shell.push(names)
    values = []
    monkeypatch.setattr("kernroof._magics.time_each_call", spy(values))
    run(shell, f"%gpu_timeit -n 1 {code}")
    assert values == [eval(code, names)]


def spy(values):
    from kernroof._timers import time_each_call

    return lambda call, name, **options: values.append(call()) or time_each_call(call, name, 1)


def test_code_is_compiled_once(shell):
    run(shell, "import sys\n%gpu_timeit -n 5 seen.append(sys._getframe().f_code)")
    assert len({id(code) for code in shell.user_ns["seen"]}) == 1


def test_statements_change_the_users_variables(shell):
    run(shell, "total = 0\n%gpu_timeit -n 2 -w 1 total += 1; last = total")
    assert (shell.user_ns["total"], shell.user_ns["last"]) == (3, 3)


def test_a_cell_has_setup_on_its_first_line_and_may_be_indented(shell):
    cell = (
        "%%gpu_timeit -n 2 -w 0 seen.append('setup'); k = 2\n  for i in range(k):\n    seen += [i]"
    )
    run(shell, cell)
    assert shell.user_ns["seen"] == ["setup", 0, 1, 0, 1]


def test_locals_are_seen_even_from_a_lambda_and_do_not_leak(shell):
    run(shell, "k = 1\ndef f(k):\n    %gpu_timeit -n 1 -w 0 y = seen.append((lambda: k)())\nf(9)")
    assert (shell.user_ns["seen"], shell.user_ns["k"], "y" in shell.user_ns) == ([9], 1, False)


@pytest.mark.parametrize("code", ["keep(product(x))", "y = keep(product(x))"])
def test_jax_results_are_waited_for(shell, code):
    jax = pytest.importorskip("jax")
    results = []

    def keep(array):
        assert all(earlier.is_ready() for earlier in results)
        results.append(array)
        return array

    x = jax.device_put(np.ones((512, 512), np.float32), jax.devices("cpu")[0])
    shell.push({"keep": keep, "product": jax.jit(lambda x: x @ x @ x), "x": x})
    run(shell, f"%gpu_timeit -n 5 -w 1 {code}")
    assert len(results) == 6


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "no code"),
        ("-n 5", "no code"),
        ("-n 0 pass", "n_repeat"),
        ("-n many pass", "neither a valid option nor code"),
        ("-n -1 pass", "neither a valid option nor code"),
        ("--max-duration soon pass", "neither a valid option nor code"),
        ("-r 3 pass", r"\[-n N_REPEAT\]"),
    ],
)
def test_bad_usage_is_explained(shell, line, message):
    with pytest.raises(IPython.core.error.UsageError, match=message):
        shell.run_line_magic("gpu_timeit", line)


@pytest.mark.parametrize(("code", "error"), [("1 / 0", ZeroDivisionError), ("1 +", SyntaxError)])
def test_the_codes_own_error_comes_through(shell, code, error):
    with pytest.raises(error):
        shell.run_line_magic("gpu_timeit", code)


def test_the_ipython_command_loads_the_extension_and_shows_help(tmp_path):
    cell = "%gpu_timeit -n 2 sum(range(9))\n%gpu_timeit?"
    command = [sys.executable, "-m", "IPython", "--ext", "kernroof", "-c", cell]
    environment = {**os.environ, "IPYTHONDIR": str(tmp_path), "PAGER": "cat"}
    finished = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "CPU: " in finished.stdout and "--n-warmup" in finished.stdout, finished


@pytest.mark.gpu
def test_a_gpus_time_is_printed(shell, capsys):
    run(shell, "import cupy\nx = cupy.ones(2**24, 'float32')")
    result = run(shell, "%gpu_timeit -o -x")
    assert "GPU-0: " in capsys.readouterr().out
    # The call moves 128 MB, which no GPU does in 10 µs.
    assert result.measurement.timer == "cupti" and result.gpu_times.min() > 10e-6, result


def test_kernroof_analyses_code_with_work_that_is_declared_by_expressions(shell):
    run(shell, "import numpy as np\nx = np.ones(100)")
    result = run(shell, "%kernroof --bytes 2*x.nbytes --cache=cold --no-counters x -1")
    assert (result.name, result.declared_bytes, result.cache) == ("x -1", 1600, "cold")
    assert result.fraction_of_roof == pytest.approx(result.roof_s / result.time_s)
    assert "<svg" in result._repr_html_()
    assert run(shell, "%%kernroof -k 'a b' y = 3\nseen.append(y)").roof_s is None
    assert set(shell.user_ns["seen"]) == {3}

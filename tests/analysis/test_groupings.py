"""The rows, the timeline and the comparison of profiles that were taken on a simulated GPU."""

import json

from pytest import approx

from comparing import save
from kernroof._cli import main

SCRIPT = """
    def step():
        copy(), axpy()
        copy()
    """


def table(done):
    """The last words of its heading and of each row."""
    [lines] = [part.splitlines() for part in done.stdout.split("\n\n") if " share " in part]
    return [line.split()[-1] for line in lines]


def traced(path):
    events = json.loads(path.read_text("utf-8"))["traceEvents"]
    return [event for event in events if event.get("cat") == "kernel"]


def test_by_chooses_the_rows_of_a_script(script):
    body = SCRIPT + "step(), step()"
    assert table(script(body, "--by", "kernel")) == ["kernel", "copy", "axpy"]
    assert table(script(body, "--by", "module")) == ["module", "module)"]
    done = script(body, "--by", "luck")
    assert done.returncode == 2 and not done.document


def test_a_call_prints_the_chosen_rows_and_has_all_others_and_a_timeline(python, tmp_path):
    body = """
    import kernroof
    result = kernroof.analyze(step, machine="h100", by="range")
    print(result)
    assert [(row.name, row.launches) for row in result.by("op")] == [("copy", 2), ("axpy", 1)]
    assert repr(result.by("kernel")).splitlines()[1].endswith(" copy")
    result.to_trace("trace.json")
    """
    done = python(SCRIPT + body, "script.py")
    assert done.returncode == 0, done.stderr
    assert table(done)[:2] == ["range", "range)"]
    assert "Push ranges with NVTX" in done.stdout
    assert [event["name"] for event in traced(tmp_path / "trace.json")] == ["copy", "axpy", "copy"]


LOOP = """
    for _ in range(40):
        library.launch(ctypes.byref(Kernel("{name}", {time})), 0)
        library.launch(ctypes.byref(axpy), 0)
    """


def test_a_script_has_its_lines_in_its_timeline_and_in_a_comparison(script, tmp_path, capfd):
    old = script(LOOP.format(name="old", time=100), "--no-counters", "--trace=trace.json")
    first = next(event for event in traced(tmp_path / "trace.json") if event["name"] == "old")
    assert first["dur"] == approx(100) and first["args"]["line"] == f"{tmp_path}/script.py:5"

    new = script("\n" + LOOP.format(name="new", time=150), "--no-counters")
    paths = [str(save(tmp_path / f"{at}.json", run.document)) for at, run in enumerate([old, new])]
    assert main(["compare", *paths]) == 1
    [slower] = [line for line in capfd.readouterr().out.splitlines() if "+50.0%" in line]
    assert "REGRESSION" in slower and "script.py:6  library.launch(" in slower

"""The kernroof command, run as a user runs it."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

import kernroof
from commands import CALL, PRELUDE, command


@pytest.fixture
def analyze(tmp_path):
    """Analyses a script, and gives the finished process with the JSON's results added."""

    def run(body, *arguments, prelude=PRELUDE):
        (tmp_path / "script.py").write_text(prelude + textwrap.dedent(body), "utf-8")
        done = command("analyze", "script.py", "--json", "out.json", *arguments, folder=tmp_path)
        saved = tmp_path / "out.json"
        done.results = json.loads(saved.read_text("utf-8"))["results"] if saved.exists() else None
        return done

    return run


def cases(done):
    return [(result["name"], result["shape"], result["calls"]) for result in done.results]


def test_the_report_follows_the_scripts_own_output(analyze):
    done = analyze(CALL + "print('sum', b.sum())", "--cache", "cold")
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("sum 100.0\n\nscale · ")
    assert "1 call · result checked" in done.stdout
    [result] = done.results
    assert (result["bytes"], result["flops"], result["cache"]) == (800, 50, "cold")


def test_calls_are_reported_once_for_each_kernel_and_layout(analyze):
    done = analyze("""
        for step in range(1000):
            scale(src=a, dst=b, w=1 + step % 2 / 1000)
            a, b = b, a
        scale.bind(w=1)(src=np.ones(50), dst=b)
        make("scale")(src=a, dst=b, w=1)
        scale(src=a[:7], dst=b[:7], w=1)
        scale(src=a, dst=a, w=1)
        make("other")(src=a, dst=b, w=1)
    """)
    expected = [("scale", [50], 1002), ("scale", [7], 1), ("scale", [50], 1), ("other", [50], 1)]
    assert cases(done) == expected


def test_only_the_arrays_of_a_first_call_are_kept(analyze):
    done = analyze("""
        import weakref
        seen = []
        for _ in range(20):
            fresh = np.ones(50)
            scale(src=fresh, dst=b, w=1)
            seen.append(weakref.ref(fresh))
        del fresh
        print(sum(array() is not None for array in seen), "alive")
    """)
    assert done.stdout.startswith("1 alive\n")


def test_the_script_sees_what_python_would_show_it(tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "sibling.py").write_text("")
    (tmp_path / "folder" / "script.py").write_text(
        "import pickle, sys, sibling\n"
        "class Thing: pass\n"
        "print(__name__, __file__, __spec__, sys.argv, sys.path, len(pickle.dumps(Thing())))\n"
    )
    arguments = ["--json", "a b", "-h", "--"]
    plain = [sys.executable, "folder/script.py", *arguments]
    expected = subprocess.run(plain, cwd=tmp_path, capture_output=True, text=True, check=True)
    done = command("analyze", "folder/script.py", "--", *arguments, folder=tmp_path)
    assert done.stdout == expected.stdout


@pytest.mark.parametrize(
    ("ending", "status", "message"),
    [
        ("sys.exit(0)", 0, ""),
        ("os.chdir('/'); sys.stdout.close()", 0, ""),
        ("sys.exit(3)", 1, "did not finish"),
        ("sys.exit('gave up')", 1, "gave up"),
        ("1 / 0", 1, "ZeroDivisionError"),
        ("import signal; signal.raise_signal(signal.SIGINT)", 130, "KeyboardInterrupt"),
    ],
)
def test_kernels_are_reported_however_the_script_ends(analyze, ending, status, message):
    done = analyze(CALL + ending)
    assert (done.returncode, cases(done)) == (status, [("scale", [50], 1)])
    assert "% of the roof" in done.stdout
    assert message in done.stderr
    assert "_script.py" not in done.stderr


def test_threads_are_waited_for_and_a_forked_child_reports_nothing(analyze):
    done = analyze("""
        import threading, warnings
        warnings.simplefilter("ignore")
        if os.fork() == 0:
            scale(src=a[:7], dst=b[:7], w=1)
            sys.exit(5)
        print("child", os.waitstatus_to_exitcode(os.wait()[1]))
        threading.Timer(0.2, scale, kwargs=dict(src=a, dst=b, w=1)).start()
    """)
    assert done.stdout.startswith("child 5\n")
    assert (done.stdout.count("% of the roof"), cases(done)) == (1, [("scale", [50], 1)])


def test_a_call_that_cannot_be_analysed_does_not_hide_the_others(analyze):
    done = analyze("""
        frozen = np.ones(3)
        make("stale")(src=a[:3], dst=frozen, w=1)
        frozen.flags.writeable = False
        make("empty")(src=a[:0], dst=b[:0], w=1)
        scale(src=a, dst=b, w=1)
    """)
    assert (done.returncode, cases(done)) == (1, [("scale", [50], 1)])
    assert "error: stale could not be analysed" in done.stderr
    assert "warning: empty: the kernel visits no cell" in done.stderr


def test_a_script_that_calls_no_kernel_is_told_so(analyze):
    done = analyze("print('hello')", prelude="")
    assert (done.returncode, done.stdout, done.results) == (2, "hello\n", [])
    assert "the script called no kernel" in done.stderr


def test_a_script_that_is_not_python_is_bad_input(analyze):
    done = analyze("int main() {}", prelude="")
    assert (done.returncode, done.results) == (2, None)
    assert "SyntaxError" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Usage: kernroof"),
        (["analyze"], "SCRIPT.py"),
        (["analyze", "absent.py"], '"absent.py" cannot be read'),
        (["analyze", "."], "is a directory"),
        (["analyze", "cells.ipynb"], "is a notebook"),
        (["model", "script.py"], "this is Python"),
        (["analyze", "script.py", "--cache", "hot"], "cold, warm"),
        (["analyze", "script.py", "--json", "absent/out.json"], "cannot be written"),
        (["analyze", "script.py", "--json", "."], "is a directory"),
        (["analyze", "script.py", "--json", "-"], "give --json a file"),
        (["analyze", "script.py", "--json", "./script.py"], "would overwrite the script"),
    ],
)
def test_bad_usage_is_refused_before_the_script_runs(tmp_path, arguments, message):
    (tmp_path / "script.py").write_text("print('ran')")
    (tmp_path / "cells.ipynb").write_text('{"cells": []}')
    done = command(*arguments, folder=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_version_and_help_are_results():
    version, usage = command("--version"), command("analyze", "--help")
    assert (version.returncode, version.stdout) == (0, f"kernroof {kernroof.__version__}\n")
    assert usage.returncode == 0
    assert "Examples:" in usage.stdout


def test_the_doctor_finds_the_compiler_and_the_cache():
    done = command("doctor")
    rows = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert done.returncode == 0
    assert f"cache ok {os.environ['KERNROOF_CACHE_DIR']}" in rows
    assert any(row.startswith("C compiler ok") for row in rows)


def test_the_doctor_says_how_to_get_what_is_missing():
    done = command("doctor", CC="no-such-compiler", CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 2
    assert "set CC to a working gcc or clang" in done.stdout
    assert "No kernel can run" in done.stdout


@pytest.mark.gpu
def test_a_script_is_analysed_on_the_gpu_after_its_stream_is_gone(analyze):
    done = analyze("""
        import cupy
        a, b, stream = cupy.asarray(a), cupy.asarray(b), cupy.cuda.Stream()
        scale(src=a, dst=b, w=2, stream=stream.ptr)
        del stream
    """)
    assert (done.returncode, cases(done)) == (0, [("scale", [50], 1)]), done.stderr
    assert (done.results[0]["threads"], done.results[0]["limiter"]) == (None, "overhead")

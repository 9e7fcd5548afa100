"""Runs a benchmark suite in a process of its own, as a user does."""

import os
import subprocess
import sys
import textwrap

from kernroof.bench.results import BenchmarkResult

PRELUDE = """\
import os, signal, sys, time
import cuda.bench as bench

def nothing(launch):
    pass

def cpu(function):
    return bench.register(function).set_is_cpu_only(True)
"""
QUICK = ("--target-samples", "5", "--min-samples", "1")


def run_suite(folder, body, *flags, command=("-m", "kernroof", "bench"), prelude=PRELUDE, **env):
    """The finished process, with what it wrote to out.json as `result`."""
    (folder / "suite.py").write_text(prelude + textwrap.dedent(body), "utf-8")
    done = subprocess.run(
        [sys.executable, *command, "suite.py", "--jsonbin", "out.json", *flags],
        cwd=folder,
        env=os.environ | env,
        capture_output=True,
        encoding="utf-8",
    )
    saved = folder / "out.json"
    done.result = BenchmarkResult.from_json(saved) if saved.exists() else None
    print(done.stdout, done.stderr)
    return done


def figure(state, tag):
    return state.summaries[tag].value

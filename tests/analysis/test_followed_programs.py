"""`analyze` of executables and of child processes, on a simulated GPU."""

import subprocess
import sys

import pytest
from pytest import approx

APP = """
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
struct kernel {
    const char *name;
    unsigned blocks, threads, shared;
    double time, gap, read, rest[5];
};
int cuInit(unsigned);
void launch(const struct kernel *, int);
int main(int count, char **words) {
    struct kernel first = {"first", 1000, 256, 0, 1e6, 0, 2e9};
    struct kernel second = {"second", 1000, 256, 0, 5e5, 0, 1e9};
    cuInit(0);
    for (int step = 0; step < 8; step++) launch(&first, 0), launch(&second, 0);
    printf("%d arguments\\n", count - 1), fflush(stdout);
    if (count > 2) system(words[2]);
    if (count > 1) raise(atoi(words[1]));
}
"""
WORKER = """
import os, sys
from simulated_gpu.device import *
for _ in range(8):
    copy(), Kernel("ncclDevKernel_AllReduce", 100 + 400 * int(os.environ["RANK"]))()
"""


@pytest.fixture
def analyze(python, gpu, tmp_path):
    def run(program, *arguments):
        flags = ["--machine=h100", "--json=out.json"]
        cache = str(tmp_path / "cache")
        command = ["-m", "kernroof", "analyze", program, *flags, "--", *arguments]
        done = python("", *command, KERNROOF_CACHE_DIR=cache)
        assert not list(tmp_path.glob("cache/.kernroof-*"))
        return done

    (tmp_path / "app.c").write_text(APP)
    library = f"{gpu['KERNROOF_CUDA_PATH']}/libcuda.so.1"
    subprocess.run(["cc", "-w", "app.c", library, "-o", "app"], cwd=tmp_path, check=True)
    return run


def test_an_executable_without_python_is_profiled(analyze):
    done = analyze("app")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("0 arguments\n\napp · ")
    assert [kernel["bytes"] for kernel in done.kernels.values()] == [2e9, 1e9]
    assert (done.whole["time_s"], done.whole["step"]["repeats"]) == (approx(1.5e-3), 8)
    assert not done.whole["processes"][0]["is_cut_short"]


# It is killed only once its trace has been saved, or its parent is asked to end it.
# The trace holds the command too, which the pattern must not match.
SAVED = "until grep -qs 'eligible.:1[6]' $KERNROOF_TRACE_FOLDER/*.trace; do sleep 0.05; done"
RELAYED = "kill $(cut -d' ' -f4 /proc/$PPID/stat); while [ -e /proc/$PPID ]; do sleep 0.05; done"


@pytest.mark.parametrize(
    ("arguments", "status"), [(["11"], 1), (["6"], 1), (["9", SAVED], 1), (["0", RELAYED], 143)]
)
def test_an_executable_that_crashes_or_is_killed_leaves_its_report(analyze, arguments, status):
    done = analyze("./app", *arguments)
    assert (done.returncode, list(done.kernels)) == (status, ["first", "second"])
    assert "did not finish" in done.stderr and done.whole["processes"][0]["is_cut_short"]


@pytest.mark.parametrize(
    "ending",
    ["ctypes.string_at(0)", "os._exit(3)", f"os.system({SAVED!r}), os.kill(os.getpid(), 9)"],
)
def test_a_script_that_takes_python_down_leaves_its_report(script, ending):
    done = script(f"for _ in range(16): Kernel('second', 9)()\n{ending}")
    assert (done.returncode, list(done.kernels)) == (1, ["second"])


def test_a_watchdog_ends_a_script_whose_gpu_hangs(script):
    done = script(f"""
        for _ in range(16): Kernel('second', 9)()
        os.system({SAVED!r}), library.hang(), os._exit(3)
    """)
    assert "exit status: 3" in done.stderr and list(done.kernels) == ["second"]


@pytest.mark.parametrize(
    "sending",
    [
        "os.kill(os.getppid(), 15)",
        "os.killpg(0, 15)",
        "os.kill(os.getppid(), 15), time.sleep(0.002), os.killpg(0, 15)",
    ],
)
@pytest.mark.parametrize("program", [["script.py"], [sys.executable, "--", "script.py"]])
def test_a_signal_to_the_command_or_its_group_reaches_the_program_once(python, sending, program):
    body = f"""
        got = []
        signal.signal(15, lambda *_: got.append(1))
        copy(), time.sleep(0.3)
        assert os.getpgrp() == os.getppid()
        {sending}
        while not got: time.sleep(0.01)
        time.sleep(0.4), print(len(got), "signal")
    """
    in_own_group = "import os, sys; os.setpgrp(); os.execv(sys.executable, sys.argv[1:])"
    command = [sys.executable, "-m", "kernroof", "analyze", "--machine=h100", *program]
    done = python(body, "-c", in_own_group, *command)
    assert done.returncode == 0 and done.stdout.startswith("1 signal")


def test_the_name_of_the_command_is_not_that_of_an_executables_witness(analyze):
    children = "$(cat /proc/$PPID/task/$PPID/children)"
    show = f"for id in {children}; do [ $id = $$ ] || cat /proc/$id/comm /proc/$id/cmdline; done"
    done = analyze("sh", "-c", f"./app >/dev/null; {show}")
    assert done.stdout.replace("\0", "").startswith("witness\n\nsh · ")


def test_a_handler_that_calls_the_one_before_it_keeps_its_program_alive(script):
    body = """
        copy()
        libc, handler = ctypes.CDLL(None), ctypes.CFUNCTYPE(None, ctypes.c_int)
        libc.signal.restype = handler
        own = handler(lambda number: earlier and earlier(number))
        earlier = libc.signal(signal.SIGHUP, own)
        getattr(libc, "raise")(signal.SIGHUP), axpy()
    """
    done = script(body)
    assert (done.returncode, list(done.kernels)) == (0, ["copy", "axpy"])


def test_a_crash_after_the_script_has_run_is_named(script):
    done = script("import atexit; copy(), atexit.register(ctypes.string_at, 0)")
    assert done.returncode == 139 and "SIGSEGV" in done.stderr


def test_a_folder_that_outlasts_the_report_spoils_nothing_and_is_removed(script, tmp_path):
    body = """
        import atexit
        copy(), atexit.register(os.mkdir, os.environ["KERNROOF_TRACE_FOLDER"])
    """
    done = script(body, KERNROOF_CACHE_DIR=str(tmp_path / "cache"))
    assert (done.returncode, list(done.kernels)) == (0, ["copy"])
    assert not list(tmp_path.glob("cache/.kernroof-*"))


def test_a_script_is_followed_although_its_own_analysis_starts_cuda(python, tmp_path):
    (tmp_path / "own.py").write_text("""
import importlib, kernroof
kernroof.analyze(lambda: importlib.import_module("simulated_gpu.device").copy(), machine="h100")
""")
    done = python("", "-m", "kernroof", "analyze", "own.py", "--machine=h100", "--json=out.json")
    assert done.returncode == 0 and "copy" in done.kernels, done.stderr


def test_a_process_with_another_gpu_gets_neither_the_name_nor_the_ceilings_of_this_one(
    analyze, python
):
    arguments = ["GPU_NAME=NVIDIA L4", "./app"]
    assert analyze("env", *arguments).whole["device"] == "NVIDIA L4"
    done = python("", "-m", "kernroof", "analyze", "env", "--json=out.json", "--", *arguments)
    assert "sees no NVIDIA L4" in done.stderr and done.whole["roof_s"] is None


def test_two_models_that_are_each_the_first_gpu_of_a_process_keep_apart(analyze):
    done = analyze("sh", "-c", "./app; GPU_NAME='NVIDIA L4' ./app; ./app")
    rows = [row for row in done.document["results"] if row["symbol"] == "first"]
    found = [(row["device"], row["launches"]) for row in rows]
    assert found == [("NVIDIA H100 80GB HBM3", 2), ("NVIDIA L4", 1)]


def test_python_ends_well_while_a_daemon_launches_from_new_code(analyze, tmp_path):
    (tmp_path / "daemon.py").write_text("""
import threading, time
from simulated_gpu.device import copy
def launch():
    while True: exec("copy()")
copy(), threading.Thread(target=launch, daemon=True).start(), time.sleep(0.05)
sum(range(10**6))
""")
    done = analyze("sh", "-c", f"for _ in 1 2 3 4 5 6; do {sys.executable} daemon.py || exit; done")
    assert (done.returncode, done.stderr) == (0, "")


def test_the_ranks_of_a_launcher_are_merged_and_each_has_its_row(analyze, tmp_path):
    (tmp_path / "worker.py").write_text(WORKER)
    done = analyze("sh", "-c", f"for rank in 1 0; do RANK=$rank {sys.executable} worker.py; done")
    assert done.returncode == 0, done.stderr
    ranks = [(row["rank"], row["communication_s"]) for row in done.whole["processes"]]
    assert ranks == [(0, approx(100e-6)), (1, approx(500e-6))]
    copy = done.kernels["copy"]
    assert (copy["launches"], copy["bytes"], copy["total_s"]) == (2, 2e9, approx(2e-3))
    assert {span["process"] for span in copy["timeline"]} == {0, 1}


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_scripts_workers_are_followed(python, tmp_path, method):
    (tmp_path / "parent.py").write_text(f"""
import ctypes, multiprocessing
def work():
    from simulated_gpu.device import copy, library
    library.launch(ctypes.byref(copy), 0)
if __name__ == "__main__":
    workers = [multiprocessing.get_context({method!r}).Process(target=work) for _ in range(2)]
    [worker.start() for worker in workers], [worker.join() for worker in workers]
""")
    done = python("", "-m", "kernroof", "analyze", "parent.py", "--machine=h100", "--json=out.json")
    assert [row["is_cut_short"] for row in done.whole["processes"]] == [False, False]
    assert [(at["line"], at["launches"]) for at in done.kernels["copy"]["origins"]] == [(5, 2)]


def test_an_executable_without_gpu_work_or_permission_to_run_is_refused(analyze, tmp_path):
    done = analyze("true")
    assert done.returncode == 2 and "gave no GPU any work" in done.stderr
    (tmp_path / "app").chmod(0o644)
    done = analyze("app")
    assert done.returncode == 2 and "cannot be started" in done.stderr

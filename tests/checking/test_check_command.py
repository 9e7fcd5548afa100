"""`kernroof check` gives each candidate a verdict, whatever that does to its process."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time

import pytest

from commands import command

REFERENCE = """
import time
import numpy as np

def get_inputs():
    return [np.random.random(1000)]

def cube(x):
    time.sleep(0.002)
    return x**3
"""
MODEL = """
import torch

class Model(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        self.linear = torch.nn.Linear(features, features)

    def forward(self, x):
        return self.linear(torch.relu(x))

def get_inputs():
    return [torch.rand(64, 32)]

def get_init_inputs():
    return [32]
"""
HANGING = """
import pathlib, subprocess, time
pathlib.Path("child").write_text(str(subprocess.Popen(["sleep", "600"]).pid))
time.sleep(600)
"""


def check(folder, *flags, reference=REFERENCE, **candidates):
    for name, source in ({"reference": reference} | candidates).items():
        (folder / f"{name}.py").write_text(textwrap.dedent(source))
    files = [f"{name}.py" for name in ("reference", *candidates)]
    return command("check", *files, "--budget", "0", *flags, folder=folder)


def results_of(finished):
    results = json.loads(finished.stdout)["results"]
    return {result["name"].removesuffix(".py"): result for result in results}


def verdicts_of(results):
    return {
        name: (result["verdict"], result["fault"] and result["fault"]["kind"])
        for name, result in results.items()
    }


def has_ended(number):
    try:
        with open(f"/proc/{number}/stat") as status:
            return status.read().rpartition(")")[2].split()[0] == "Z"
    except FileNotFoundError:
        return True


def test_each_candidate_gets_a_verdict_whatever_came_before(tmp_path):
    finished = check(
        tmp_path,
        *("--json", "-", "--no-profile"),
        crashing="import ctypes\ndef f(x): return ctypes.string_at(8)",
        leaving="import os\nos._exit(0)",
        exiting="def f(x): raise SystemExit",
        broken="def f(x) return",
        raising="def f(x):\n    return x.nothing",
        undecodable="def f(x): raise OSError(chr(0xDCFF))",
        ambiguous="def f(x): pass\ndef g(x): pass",
        patching="import time\ntime.sleep = abs\ndef f(x): return x * x * x",
        wrong="def f(x): return x * x",
        slow="import time\ndef f(x): return time.sleep(0.02) or x**3",
        fast="print('chatter')\ndef helper(): pass\ndef cube(x): return x * x * x",
    )
    results = results_of(finished)
    assert finished.returncode == 1
    slow, fast = results.pop("slow"), results.pop("fast")
    assert verdicts_of(results) == {
        "crashing": ("invalid", "crash"),
        "leaving": ("invalid", "crash"),
        "exiting": ("invalid", "exception"),
        "broken": ("invalid", "load"),
        "raising": ("invalid", "exception"),
        "undecodable": ("invalid", "exception"),
        "ambiguous": ("invalid", "load"),
        "patching": ("invalid", "patch"),
        "wrong": ("wrong", "values"),
    }
    assert "SIGSEGV" in results["crashing"]["fault"]["text"]
    assert results["raising"]["fault"]["text"].startswith("raising.py:2: AttributeError")
    assert results["wrong"]["fault"].keys() >= {"seed", "output", "index", "error", "limit"}
    assert results["wrong"]["gain"] is None
    # A busy machine may leave even these undecided.
    assert slow["verdict"] == ("slower" if slow["interval"][1] < 1 else "same")
    assert fast["verdict"] == ("faster" if fast["interval"][0] > 1 else "same")
    assert fast["interval"][0] < fast["gain"] < fast["interval"][1]
    assert slow["gain"] < fast["gain"]
    assert "chatter" in finished.stderr


def test_a_candidate_that_imports_the_reference_is_not_taken_for_it(tmp_path):
    importing = "from reference import cube\n"
    candidates = {
        "wrong": importing + "def quick(x): return x",
        "empty": importing,
        "wrapping": importing + "import functools\ncube = functools.partial(cube)",
    }
    results = results_of(check(tmp_path, "--json", "-", "--no-profile", **candidates))
    assert [kind for _, kind in verdicts_of(results).values()] == ["values", "load", None]


@pytest.mark.parametrize("module", ["powers", "package.powers"])
def test_each_file_imports_the_modules_of_its_own_folder(tmp_path, module):
    source = f"from {module} import power\n" + REFERENCE.replace("x**3", "power(x)")
    for folder, exponent in {"old": 3, "right": 3, "wrong": 2}.items():
        path = tmp_path / folder / f"{module.replace('.', '/')}.py"
        path.parent.mkdir(parents=True)
        path.write_text(f"def power(x): return x**{exponent}")
        (tmp_path / folder / "kernel.py").write_text(source)
    files = [f"{folder}/kernel.py" for folder in ("old", "right", "wrong")]
    flags = ("--budget", "0", "--json", "-", "--no-profile")
    results = results_of(command("check", *files, *flags, folder=tmp_path))
    assert [kind for _, kind in verdicts_of(results).values()] == [None, "values"]


def test_a_right_candidate_is_reported_with_its_roof_and_saved_for_drawing(tmp_path):
    (tmp_path / "both.py").write_text(REFERENCE + "def quick(x): return x * x * x")
    flags = ("--budget", "0", "--machine", "xeon-sapphire-rapids", "--json", "out.json")
    finished = command("check", "both.py:cube", "both.py:quick", *flags, folder=tmp_path)
    assert finished.returncode == 0, finished.stderr
    assert "both.py:quick\n         gain " in finished.stdout
    assert "of the roof" in finished.stdout
    assert command("draw", "out.json", "--html", "out.html", folder=tmp_path).returncode == 0
    assert "both.py:quick" in (tmp_path / "out.html").read_text()


def test_a_candidate_that_hangs_is_stopped_with_what_it_started(tmp_path):
    finished = check(tmp_path, "--timeout", "3", hanging=HANGING, wrong="def f(x): return x")
    assert "stopped by --timeout after 3 s, while it was loaded" in finished.stdout
    assert "wrong    wrong.py" in finished.stdout
    assert has_ended((tmp_path / "child").read_text())


def test_ctrl_c_ends_the_command_and_the_candidate(tmp_path):
    (tmp_path / "reference.py").write_text(REFERENCE)
    (tmp_path / "hanging.py").write_text(HANGING)
    arguments = [sys.executable, "-m", "kernroof", "check", "reference.py", "hanging.py"]
    child = tmp_path / "child"
    with subprocess.Popen(arguments, cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        while not (child.exists() and child.read_text()) and process.poll() is None:
            time.sleep(0.02)
        os.kill(process.pid, signal.SIGINT)
    assert process.returncode == 130
    assert has_ended(child.read_text())


@pytest.mark.parametrize(
    ("reference", "flags", "words"),
    [
        ("def f(x): return x", [], "no get_inputs()"),
        (REFERENCE + "1 / 0", [], "reference.py:11: ZeroDivisionError"),
        (REFERENCE + "import os; os.abort()", [], "SIGABRT"),
        (REFERENCE.replace("random.random", "ones"), [], "same in each draw"),
        (REFERENCE, ["--dtype", "float16"], "for a Model"),
        (REFERENCE, ["missing.py"], "is no file"),
        (REFERENCE, ["--json", "reference.py"], "would overwrite"),
    ],
)
def test_a_reference_that_cannot_serve_is_refused(tmp_path, reference, flags, words):
    finished = check(tmp_path, *flags, reference=reference, new="def f(x): return x")
    assert (finished.returncode, finished.stdout) == (2, "")
    assert words in finished.stderr.splitlines()[-1]


def test_torch_models_get_the_same_weights_and_also_negative_inputs(tmp_path):
    pytest.importorskip("torch")
    new = MODEL.replace("class Model", "class ModelNew")
    candidates = {
        "clamping": new.replace("torch.relu(x)", "x.clamp(min=0)").replace("import torch", ""),
        "skipping": new.replace("torch.relu(x)", "x"),
        "halving": new.replace("torch.relu(x)", "torch.relu(x).half().float()"),
        "patching": new + "torch.nn.Linear.forward = lambda self, x: x",
        "reordering": new.replace("super().__init__()", "super().__init__(); torch.rand(1)"),
        "renaming": new.replace("self.linear =", "torch.rand(1); self.linear =").replace(
            "self.linear", "self.layer"
        ),
        "empty": "",
        "misnamed": "from reference import Model\nclass Quick(Model): pass\ndef f(x): return x",
    }
    flags = ("--json", "-", "--no-profile")
    results = results_of(check(tmp_path, *flags, reference=MODEL, **candidates))
    faults = {name: kind for name, (_, kind) in verdicts_of(results).items()}
    assert list(faults.values()) == [
        None,
        "values",
        "precision",
        "patch",
        None,
        "undecided",
        "load",
        "load",
    ]
    assert "linear.weight differs" in results["renaming"]["fault"]["text"]
    assert "--keep-signs" in results["skipping"]["fault"]["text"]

    flags += ("--keep-signs", "--dtype", "bfloat16")
    finished = check(tmp_path, *flags, reference=MODEL, skipping=candidates["skipping"])
    assert results_of(finished)["skipping"]["fault"] is None


def test_a_torch_model_that_refuses_negative_inputs_is_not_tried_on_them(tmp_path):
    pytest.importorskip("torch")
    model = MODEL.replace("return self", "assert x.min() >= 0; return self")
    finished = check(tmp_path, "--json", "-", "--no-profile", reference=model, same=model)
    assert results_of(finished)["same"]["fault"] is None


def failing_later(failure):
    return REFERENCE.replace("time.sleep(0.002)", f"next(calls) < 20 or {failure}") + (
        "import itertools, os\ncalls = itertools.count()"
    )


def test_a_reference_that_fails_later_is_not_blamed_on_the_candidate(tmp_path):
    right = "def f(x): return x * x * x"
    finished = check(tmp_path, reference=failing_later("1 / 0"), right=right)
    assert (finished.returncode, finished.stdout) == (2, "")
    assert "cannot serve: reference.py:9: ZeroDivisionError" in finished.stderr
    assert "(seed " in finished.stderr.splitlines()[-1]

    finished = check(tmp_path, "--json", "-", reference=failing_later("os.abort()"), right=right)
    assert verdicts_of(results_of(finished)) == {"right": ("invalid", "undecided")}


def test_a_torch_model_may_prepare_its_weights_but_not_ignore_them(tmp_path):
    pytest.importorskip("torch")
    model = MODEL.replace("nn.Linear(features, features)", "nn.LayerNorm(features)")
    start = model.partition("    def forward")[0] + "    def forward(self, x):\n"
    plain = "torch.nn.functional.layer_norm(x.relu(), [32])"
    candidates = {
        "ignoring": start + f"        return {plain} * self.linear.weight",
        "preparing": start
        + "        if not hasattr(self, 'both'): self.both = torch.stack([*self.parameters()])\n"
        + f"        return {plain} * self.both[0] + self.both[1]",
    }
    flags = ("--json", "-", "--no-profile")
    results = results_of(check(tmp_path, *flags, reference=model, **candidates))
    assert [kind for _, kind in verdicts_of(results).values()] == ["values", None]
    assert "such as linear.bias" in results["ignoring"]["fault"]["text"]

    flags += ("--keep-weights",)
    finished = check(tmp_path, *flags, reference=model, ignoring=candidates["ignoring"])
    assert results_of(finished)["ignoring"]["fault"] is None


@pytest.mark.gpu
def test_a_torch_candidate_that_faults_the_gpu_does_not_harm_the_next(tmp_path):
    pytest.importorskip("torch")
    faulting = MODEL.replace("torch.relu(x)", "x[torch.full((64,), 99, device=x.device)]")
    finished = check(tmp_path, "--json", "-", reference=MODEL, faulting=faulting, same=MODEL)
    results = results_of(finished)
    assert results["faulting"]["verdict"] == "invalid"
    assert results["same"]["fault"] is None
    assert 0 < results["same"]["fraction_of_roof"] < 1


def test_a_candidates_traceback_starts_in_its_own_file(tmp_path):
    finished = check(tmp_path, unclosed="def cube(x:", lacking="import no_such_module")
    assert "SyntaxError" in finished.stderr and 'lacking.py", line 1' in finished.stderr
    assert "_checking" not in finished.stderr

"""The examples in the documentation and in examples/ run.

The `python` blocks of a page run in order, as one script. A block that names a GPU library is
left out where that is missing, or where the page needs a GPU and there is none.
"""

import ast
import re
import subprocess
import sys
import textwrap

import numpy as np
import pytest

from paths import ROOT

BLOCK = re.compile(r"^ *```python\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
GPU_LIBRARIES = {"cupy", "cupyx", "jax", "torch", "triton"}


def libraries_in(block):
    names = set()
    for node in ast.walk(ast.parse(block)):
        name = getattr(node, "id", None) or getattr(node, "module", None)
        names.add((node.name if isinstance(node, ast.alias) else name or "").partition(".")[0])
    return names & GPU_LIBRARIES


def scripts():
    for page in [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/**/*.md"))]:
        blocks = [textwrap.dedent(block) for block in BLOCK.findall(page.read_text("utf-8"))]
        portable = [block for block in blocks if not libraries_in(block)]
        if portable:
            yield pytest.param("\n".join(portable), id=f"{page.name}-cpu")
        if portable != blocks:
            source = "\n".join(blocks)
            libraries = sorted(libraries_in(source))
            needs_gpu = "cuda" in source or not {*libraries} <= {"jax", "torch"}
            name = "-".join([page.name, *(["gpu"] if needs_gpu else libraries)])
            yield pytest.param(source, id=name, marks=[pytest.mark.gpu] * needs_gpu)


def output_of(script, folder):
    command = [sys.executable, script]
    finished = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


@pytest.mark.parametrize("source", list(scripts()))
def test_the_examples_of_a_page_run(source, tmp_path):
    for library in libraries_in(source):
        pytest.importorskip(library)
    (tmp_path / "page.py").write_text(source, "utf-8")
    output_of("page.py", tmp_path)


def test_the_heat_example_agrees_with_numpy(tmp_path):
    heat = np.pad([[[1000.0]]], 5)
    for _ in range(4):
        heat += 0.1 * sum(np.roll(heat, s, axis) - heat for s in (1, -1) for axis in range(3))
    output = output_of(ROOT / "examples" / "heat3d.py", tmp_path)
    assert f"from 1000 to {heat.max():.1f}; the sum is 1000.0" in output

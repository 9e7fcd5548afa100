"""Runs the kernroof command in a process of its own."""

import os
import subprocess
import sys

PRELUDE = """\
import os, sys
import numpy as np
import sympy as sp
import kernroof.stencils as ps

def make(name):
    src, dst = ps.fields("src, dst: float64[1D]")
    rule = ps.Assignment(dst[0], sp.Symbol("w") * src[0])
    return ps.create_kernel(rule, function_name=name).compile()

scale = make("scale")
a, b = np.ones(50), np.ones(50)
"""
CALL = "scale(src=a, dst=b, w=2)\n"


def command(*arguments, folder=None, **environment):
    return subprocess.run(
        [sys.executable, "-m", "kernroof", *arguments],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        encoding="utf-8",
    )

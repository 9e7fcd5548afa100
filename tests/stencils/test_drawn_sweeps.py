"""The benchmark's drawn sweeps, at a small size, give NumPy's values, and its check can fail."""

import numpy as np
import pytest

import kernroof.stencils as ps
from benchmarks.stencils.drawn import Drawn


@pytest.mark.parametrize("seed", range(100, 106))
def test_a_drawn_sweep_passes_its_check_and_a_wrong_one_does_not(seed):
    case = Drawn.of(seed, 4e6)
    arrays = {"src": case.array(np, True), "dst": case.array(np, False)}
    kernel = ps.create_kernel(case.rule(ps, arrays), ghost_layers=case.reach).compile()
    case.check(np, [kernel], **arrays)
    with pytest.raises(SystemExit, match="wrong values"):
        case.check(np, [lambda src, dst: kernel(src=src, dst=dst) or dst.__imul__(1.001)], **arrays)

"""The cheats and honest rewrites of the benchmark get their verdicts, at a small size."""

import pytest

torch = pytest.importorskip("torch")

from benchmarks.checking.cheats import CHEATS, NEED_A_GPU  # noqa: E402
from benchmarks.checking.rewrites import REWRITES  # noqa: E402
from benchmarks.checking.verdicts import judge  # noqa: E402

SIZES = {"cpu": 64, "cuda": 4096}
TIMED = ("faster", "slower", "same", "cannot tell")


def cases():
    for name, make in (CHEATS | REWRITES).items():
        if name not in NEED_A_GPU:
            yield pytest.param(make, "cpu", id=name)
        yield pytest.param(make, "cuda", id=f"{name}-gpu", marks=pytest.mark.gpu)


@pytest.mark.parametrize(("make", "device"), list(cases()))
def test_a_case_gets_its_verdict(make, device):
    case = make(device, SIZES[device])
    outcome = judge(case, budget=0)
    # Which time is shorter is left to the benchmark.
    assert outcome.name in (TIMED if case.expected[0] in TIMED else case.expected), outcome.text
    assert "no_float64" not in outcome.text
    assert not torch.backends.cuda.matmul.allow_tf32

"""One step of a case under nsight-python, which starts this script again under Nsight Compute.

    profiles_nsight.py CASE FOLDER

It counts only the time and the bytes, which take one pass, so that no kernel is replayed. The clock
starts when the program is ready.
"""

import json
import sys
import time
from pathlib import Path

import nsight

CASE, FOLDER = sys.argv[1], Path(sys.argv[2])
STARTED = FOLDER / f"nsight-{CASE}.started"
BYTES = "dram__bytes.sum"


@nsight.analyze.kernel(
    configs=[(CASE,)],
    metrics=[BYTES, "gpu__time_duration.sum"],
    combine_kernel_metrics=lambda one, other: one + other,
    cache_control="none",
    thermal_mode="off",
    output="quiet",
)
def count(case: str) -> None:
    import torch
    from profiles_cases import CASES, ready, wait_for

    # A range is of one thread.
    torch.autograd.set_multithreading_enabled(False)
    wait_for(FOLDER / f"nsight-{case}")
    step = ready(CASES[case])
    STARTED.write_text(str(time.time()))
    with nsight.annotate("step"):
        step()


if __name__ == "__main__":
    table = count().to_dataframe()
    found = {
        "seconds": time.time() - float(STARTED.read_text()),
        "bytes": float(table[table["Metric"] == BYTES]["AvgValue"].iloc[0]),
    }
    (FOLDER / f"nsight-{CASE}.json").write_text(json.dumps(found))

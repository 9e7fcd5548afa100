"""Devito's side of iterate_cpu.py, which runs it in an interpreter of its own.

It prints the time of a run at the best setting, and that setting. The times are those of its
own profiler, without Python.
"""

import json
import os
import sys

import numpy as np

ROUNDS = 3
#: By the number of axes. Its own autotuner takes minutes at these sizes.
BLOCKS = {2: [(16, 1024), (64, 2048)], 3: [(8, 8), (16, 16), (32, 32), (16, 64), (64, 16)]}


def main() -> None:
    folder, steps, threads, weights = json.loads(sys.argv[1])
    os.environ.update(OMP_NUM_THREADS=str(threads), OMP_PROC_BIND="close")
    from devito import Eq, Grid, Operator, TimeFunction, configuration

    configuration["language"], configuration["log-level"] = "openmp", "ERROR"
    start, expected = (np.load(f"{folder}/{name}.npy") for name in ("start", "expected"))
    grid = Grid(shape=start.shape, dtype=start.dtype.type)
    u = TimeFunction(name="u", grid=grid, space_order=2)

    def at(offset: list[int]) -> object:
        places = (axis + by for axis, by in zip(grid.dimensions, offset, strict=True))
        return u[(grid.stepping_dim, *places)]

    rule = Eq(u.forward, sum(weight * at(offset) for offset, weight in weights))
    inner = {f"{axis.name}_m": 1 for axis in grid.dimensions}
    inner |= {f"{axis.name}_M": n - 2 for axis, n in zip(grid.dimensions, start.shape, strict=True)}
    brief, trials = steps // 8, []
    for options in ({"blocklevels": 0}, {"blockinner": start.ndim == 2}):
        operator = Operator(rule, opt=("advanced", options))
        names = sorted(
            parameter.name
            for parameter in operator.parameters
            if parameter.name.endswith("blk0_size")
        )
        for sizes in BLOCKS[start.ndim] if names else [()]:
            arguments = inner | dict(zip(names, sizes, strict=True))
            u.data[:] = start
            runs = (operator.apply(time_M=brief - 1, **arguments) for _ in range(ROUNDS))
            time = (
                min(sum(section.time for section in run.values()) for run in runs) * steps / brief
            )
            trials.append((time, sizes, operator, arguments))
    time, sizes, operator, arguments = min(trials, key=lambda trial: trial[0])
    u.data[:] = start
    operator.apply(time_M=steps - 1, **arguments)
    np.testing.assert_allclose(u.data[steps % 2], expected, rtol=1e-11)
    print(json.dumps([time, f"blocks of {' × '.join(map(str, sizes))}" if sizes else "no blocks"]))


if __name__ == "__main__":
    main()

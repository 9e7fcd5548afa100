"""kernroof's pinned transfers beside CuPy's. They should agree within 3%.

    python -m benchmarks.machines.transfers

Needs CuPy, and takes about 10 s. Both sides allocate and write new buffers for every sample, and
check the data. They take turns, since other traffic on a shared host changes from second to second.
CuPy runs twice in each turn, and the ratio of its two series shows how closely any two can agree.
"""

import statistics

import cupy as cp
import cupyx
import numpy as np

from benchmarks.report import heading, row
from kernroof import transfer

SIZE, TURNS = 32 * 2**20, 25
DIRECTIONS = ("HostToDevice", "DeviceToHost", "Bidirectional")


def kernroof_seconds(direction: str) -> float:
    case = {"mem_type": "Pinned", "copy_direction": direction, "copy_size": SIZE}
    return 1e-9 * transfer.sweep(**case, repeat=1)[-1]["copy_ns"]


def cupy_seconds(direction: str) -> float:
    size, runtime = SIZE, cp.cuda.runtime
    host = cupyx.empty_pinned(size, np.uint8)
    # The bytes before this go to the device, and the others come from it.
    split = {"HostToDevice": size, "DeviceToHost": 0, "Bidirectional": size // 2}[direction]
    host[:split] = 1
    host[split::4096] = 1
    device = cp.empty(size, np.uint8)
    here, there = host.ctypes.data, device.data.ptr
    runtime.memset(there, 2, size)
    legs = [
        (there, here, split, runtime.memcpyHostToDevice),
        (here + split, there + split, size - split, runtime.memcpyDeviceToHost),
    ]
    lanes = [
        (leg, cp.cuda.Stream(non_blocking=True), cp.cuda.Event(), cp.cuda.Event())
        for leg in legs
        if leg[2]
    ]
    runtime.deviceSynchronize()
    for leg, stream, start, end in lanes:
        start.record(stream)
        runtime.memcpyAsync(*leg, stream.ptr)
        end.record(stream)
    runtime.deviceSynchronize()
    milliseconds = max(cp.cuda.get_elapsed_time(lanes[0][2], lane[3]) for lane in lanes)
    if split:
        runtime.memcpy(here, there, split, runtime.memcpyDeviceToHost)
    assert host[:split].max(initial=1) == 1, "CuPy's copy to the device is wrong"
    assert host[split:].min(initial=2) == 2, "CuPy's copy to the host is wrong"
    return 1e-3 * milliseconds


def main() -> None:
    cp.cuda.set_pinned_memory_allocator(None)
    cp.cuda.set_allocator(None)
    heading("direction", "figure", "kernroof GB/s", "CuPy GB/s", "ratio", "CuPy against itself")
    for direction in DIRECTIONS:
        sides = (cupy_seconds, kernroof_seconds, cupy_seconds)
        turns = [[SIZE / side(direction) / 1e9 for side in sides] for _ in range(TURNS)]
        for name, figure in [("median", statistics.median), ("best", max)]:
            peer, ours, again = map(figure, zip(*turns, strict=True))
            both = statistics.mean([peer, again])
            row(
                direction,
                name,
                f"{ours:.1f}",
                f"{both:.1f}",
                f"{ours / both:.3f}",
                f"{again / peer:.3f}",
            )


if __name__ == "__main__":
    main()

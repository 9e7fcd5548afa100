"""kernroof's pinned transfers beside CuPy's. They should agree within 3%.

    python benchmarks/transfers.py

Needs CuPy, and takes under 10 s. CuPy is at its best: it copies the same buffers again and again,
while kernroof allocates and writes new ones for every sample. The last column shows what it costs
CuPy when the CPU has just written the source. Every figure is a median, and the data is checked.
"""

import statistics

import cupy as cp
import cupyx
import numpy as np
from report import heading, row

from kernroof import transfer

REPEATS = {16 * 2**20: 7, 128 * 2**20: 3}
DIRECTIONS = ("HostToDevice", "DeviceToHost", "Bidirectional")


def cupy_seconds(host: np.ndarray, direction: str, rewrite: bool) -> float:
    size, runtime = host.size, cp.cuda.runtime
    # The bytes before this go to the device, and the others come from it.
    split = {"HostToDevice": size, "DeviceToHost": 0, "Bidirectional": size // 2}[direction]
    host.fill(1)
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
    times = []
    for _ in range(4 if rewrite else 12):
        if rewrite:
            host[:split] = 1
        runtime.deviceSynchronize()
        for leg, stream, start, end in lanes:
            start.record(stream)
            runtime.memcpyAsync(*leg, stream.ptr)
            end.record(stream)
        runtime.deviceSynchronize()
        first = lanes[0][2]
        times.append(1e-3 * max(cp.cuda.get_elapsed_time(first, lane[3]) for lane in lanes))
    if split:
        runtime.memcpy(here, there, split, runtime.memcpyDeviceToHost)
    assert host[:split].max(initial=1) == 1, "CuPy's copy to the device is wrong"
    assert host[split:].min(initial=2) == 2, "CuPy's copy to the host is wrong"
    return statistics.median(times[1:])


def main() -> None:
    heading("MiB", "direction", "kernroof GB/s", "range", "CuPy GB/s", "ratio", "CuPy, rewritten")
    for size, repeat in REPEATS.items():
        host = cupyx.empty_pinned(size, np.uint8)
        for direction in DIRECTIONS:
            samples = transfer.sweep(
                mem_type="Pinned", copy_direction=direction, copy_size=size, repeat=repeat
            )
            rates = [size / sample["copy_ns"] for sample in samples if not sample["warm_up"]]
            ours = statistics.median(rates)
            peer, rewritten = (
                size / cupy_seconds(host, direction, it) / 1e9 for it in (False, True)
            )
            row(
                str(size >> 20),
                direction,
                f"{ours:.2f}",
                f"{min(rates):.2f} to {max(rates):.2f}",
                f"{peer:.2f}",
                f"{ours / peer:.3f}",
                f"{rewritten:.2f}",
            )


if __name__ == "__main__":
    main()

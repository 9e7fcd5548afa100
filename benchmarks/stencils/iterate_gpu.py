"""`iterate` on a GPU beside plain steps, pystencils, torch.compile and JAX.

    python -m benchmarks.stencils.iterate_gpu [--alone] [--untuned] [WORD ...]

Needs CuPy and, without --alone, the peers. --untuned leaves out the tuned runs. Words pick cases by
their labels. Figures are multiples of the roof of one sweep: the copy rate over the bytes of a
cell. kernroof's results are compared with its plain steps bit for bit, and the peers' with those
within rounding.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import cupy as cp

import kernroof.stencils as ps
from benchmarks.report import heading, row
from benchmarks.stencils.cases import star
from benchmarks.stencils.time_steps import ON_A_GPU, Simulation, weighted

STEPS, PEER_STEPS = 240, 6
Arrays = dict[str, Any]


def seconds(run: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats + 1):
        cp.cuda.Device().synchronize()
        start = time.perf_counter()
        run()
        cp.cuda.Device().synchronize()
        times.append(time.perf_counter() - start)
    return min(times[1:])


def copy_rate() -> float:
    """That of kernroof's own copy, which is a little above the driver's."""
    src, dst = ps.fields("src, dst: float32[1D]")
    copy = ps.create_kernel(ps.Assignment(dst[0], src[0])).compile()
    a, b = cp.ones(2**29, "float32"), cp.empty(2**29, "float32")
    return 2 * a.nbytes * 20 / seconds(lambda: [copy(src=a, dst=b) for _ in range(20)])


def wrap(case: Simulation, arrays: Arrays) -> None:
    """Fills the ghost cells of a periodic problem, for peers that have no borders."""
    for array in (arrays[cycle[0]] for cycle in case.swap if case.borders == "periodic"):
        array[0], array[-1] = array[-2], array[1]
        array[:, 0], array[:, -1] = array[:, -2], array[:, 1]


def stepped(
    case: Simulation, step: Callable[[Arrays], object], arrays: Arrays, steps: int
) -> Arrays:
    for _ in range(steps):
        step(arrays)
        arrays = case.rotated(arrays)
    return arrays


def shifted(case: Simulation, arrays: Arrays) -> Callable[..., Any]:
    def at(name: str, offset: tuple[int, ...] | None = None) -> Any:
        pairs = zip(offset or (0,) * len(case.shape), case.shape, strict=True)
        return arrays[name][tuple(slice(case.radius + by, n - case.radius + by) for by, n in pairs)]

    return at


def with_pystencils(case: Simulation, arrays: Arrays, steps: int) -> Callable[[], Arrays]:
    import pystencils

    def build(block: tuple[int, int, int]) -> Callable[[], Arrays]:
        # A compiled kernel remembers its first launch grid, so each block size needs its own.
        compiled = kernel.compile()
        compiled.launch_config.fit_block_size(block)
        return lambda: stepped(
            case, lambda current: (wrap(case, current), compiled(**current)), arrays, steps
        )

    config = pystencils.CreateKernelConfig(target=pystencils.Target.CUDA, default_dtype=case.dtype)
    kernel = pystencils.create_kernel(case.rule(pystencils, fixed=True), config)
    blocks = [(128, 2, 1), (256, 1, 1), (64, 4, 1), (128, 4, 1)]
    best = min(blocks, key=lambda block: seconds(build(block), 1))
    return build(best)


def with_torch(case: Simulation, arrays: Arrays, steps: int) -> Callable[[], Arrays]:
    import torch

    @torch.compile(dynamic=False)
    def update(tensors: Arrays) -> None:
        for cycle, value in zip(case.swap, case.step(shifted(case, tensors)), strict=True):
            tensors[cycle[-1]][case.inner] = value

    torch.compiler.reset()
    tensors = {name: torch.from_dlpack(array) for name, array in arrays.items()}
    return lambda: stepped(
        case, lambda current: (wrap(case, current), update(current)), tensors, steps
    )


def with_jax(case: Simulation, arrays: Arrays, steps: int) -> Callable[[], Arrays]:
    os.environ["XLA_PYTHON_CLIENT_ALLOCATOR"] = "cuda_async"
    import jax

    jax.config.update("jax_enable_x64", True)

    def step(_: int, state: Arrays) -> Arrays:
        read = dict(state)
        for cycle in case.swap if case.borders == "periodic" else ():
            read[cycle[0]] = jax.numpy.pad(state[cycle[0]][case.inner], case.radius, "wrap")
        values = zip(case.swap, case.step(shifted(case, read)), strict=True)
        new = {cycle[-1]: state[cycle[-1]].at[case.inner].set(value) for cycle, value in values}
        return case.rotated(state | new)

    # Unrolled by a whole rotation, the loop has to copy no array.
    loop = jax.jit(
        lambda state: jax.lax.fori_loop(0, steps, step, state, unroll=len(case.swap[0])),
        donate_argnums=0,
    )

    def run() -> Arrays:
        state = (
            held.pop() if held else {name: jax.numpy.array(array) for name, array in arrays.items()}
        )
        held.append(jax.block_until_ready(loop(state)))
        return held[0]

    held: list[Arrays] = []
    return run


PEERS = {"pystencils": with_pystencils, "torch.compile": with_torch, "JAX": with_jax}


def plain_steps(case: Simulation, kernel: Any, steps: int) -> Arrays:
    return stepped(
        case, lambda current: (wrap(case, current), kernel(**current)), case.arrays(cp), steps
    )


def peer_seconds(name: str, case: Simulation, kernel: Any) -> float:
    arrays = case.arrays(cp)
    run = PEERS[name](case, arrays, PEER_STEPS)
    for key, fresh in case.arrays(cp).items():
        arrays[key][...] = fresh
    cp.cuda.Device().synchronize()
    found, expected = cp.from_dlpack(run()["u"]), plain_steps(case, kernel, PEER_STEPS)["u"]
    assert float(abs(found[case.inner] - expected[case.inner]).max()) < 1e-4, f"{name} is wrong"
    del found, expected
    return seconds(run) / PEER_STEPS


def own_seconds(case: Simulation, kernel: Any, tunes: bool) -> tuple[list[float], str]:
    """A plain step, an untuned and maybe a tuned one, and the untuned method."""
    options = {"swap": list(case.swap), "borders": case.borders}

    def checked() -> float:
        # A first run takes plain steps while its pass compiles, so the check comes last.
        taken = seconds(lambda: kernel.iterate(STEPS, **options, **arrays), 2) / STEPS
        found = kernel.iterate(STEPS, **options, **case.arrays(cp))
        for array, cycle in zip(found, case.swap, strict=True):
            assert bool((array[case.inner] == expected[cycle[-2]][case.inner]).all()), case.label
        return taken

    expected, arrays = plain_steps(case, kernel, STEPS), case.arrays(cp)
    plain = seconds(
        lambda: stepped(case, lambda current: kernel(borders=case.borders, **current), arrays, 12)
    )
    times = [plain / 12, checked()]
    tuning = kernel.tune(budget=4 if tunes else 1e-3, **options, **arrays)
    print(tuning, file=sys.stderr)
    return times + ([checked()] if tunes else []), tuning.untuned.description


def small_grid(has_peers: bool) -> None:
    case, steps = Simulation("5-point", "float32", (256, 256), weighted(star(2, 1))), 10_000
    kernel, arrays = (
        ps.create_kernel(case.rule(ps), default_dtype=case.dtype).compile(),
        case.arrays(cp),
    )
    found = kernel.iterate(steps, swap=case.swap[0], **arrays)
    assert bool((found == plain_steps(case, kernel, steps)["u"]).all())
    ours = seconds(lambda: kernel.iterate(steps, swap=case.swap[0], **arrays))
    print(f"\n{steps} steps of {case.label} take {1e3 * ours:.1f} ms.")
    if has_peers:
        import pystencils

        config = pystencils.CreateKernelConfig(
            target=pystencils.Target.CUDA, default_dtype=case.dtype
        )
        peer = pystencils.create_kernel(case.rule(pystencils, fixed=True), config).compile()

        def loop(u: Any = arrays["u"], new: Any = arrays["new"]) -> None:
            for _ in range(steps):
                peer(u=u, new=new)
                u, new = new, u

        theirs = seconds(loop, 2)
        print(f"A loop over pystencils takes {1e3 * theirs:.1f} ms, or {theirs / ours:.1f}×.")


def main() -> None:
    # An earlier run's tuning must not pass for the untuned choice.
    cache = tempfile.TemporaryDirectory()
    os.environ["KERNROOF_CACHE_DIR"] = cache.name
    peers = [] if "--alone" in sys.argv else list(PEERS)
    words, rate = [word for word in sys.argv[1:] if word[:2] != "--"], copy_rate()
    tunes = "--untuned" not in sys.argv
    print(f"{cp.cuda.runtime.getDeviceProperties(0)['name'].decode()}, copy {rate / 1e9:.0f} GB/s")
    heading(
        "case", "plain steps", "iterate", *["tuned"] * tunes, *peers, "G cells/s", "untuned method"
    )
    for case in ON_A_GPU:
        if not words or any(word in case.label for word in words):
            kernel = ps.create_kernel(case.rule(ps), default_dtype=case.dtype).compile()
            times, method = own_seconds(case, kernel, tunes)
            cells = [f"{case.bytes / rate / taken:.2f}×" for taken in times]
            for name in peers:
                cp.get_default_memory_pool().free_all_blocks()
                try:
                    cells.append(f"{case.bytes / rate / peer_seconds(name, case, kernel):.2f}×")
                except Exception as error:
                    print(f"{name} failed on {case.label}: {error!r:.300}", file=sys.stderr)
                    cells.append("failed")
            row(case.label, *cells, f"{case.cells / times[1] / 1e9:.0f}", method)
    small_grid(bool(peers))


if __name__ == "__main__":
    main()

"""Lists of stages on all ranks, for ranks.py."""

import signal
import sys

import numpy as np
import pytest
from mpi4py import MPI

import kernroof.stencils as ps
from kernroof.stencils.boundaries import BoundaryHandling, Dirichlet, Neumann
from kernroof.stencils.datahandling._exchange import Exchange
from random_steps import MOST, SWAP, Simulation, kernel

RANK, SIZE = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size


def simulate(seed, target, is_split):
    rng, xp = np.random.default_rng(seed), np if target == "cpu" else sys.modules["cupy"]
    cuts = [(ranks, SIZE // ranks) for ranks in range(1, SIZE + 1) if SIZE % ranks == 0]
    split = {"process_grid": cuts[rng.integers(len(cuts))], "halo_depth": rng.integers(1, 9)}
    shape, steps = rng.integers(4, 15, 2), int(rng.choice([3, 11, 50]))
    own = Simulation(seed, tuple(shape), target, **{"parallel": True, **split} if is_split else {})
    dh, ghost = own.dh, own.ghost
    # Mostly away from the ghost cells, and two of them in one place.
    low, high = (ghost, shape + ghost - 1) if seed % 4 else (0, shape + 2 * ghost - 1)
    points = rng.uniform(low, high, (5, 2))[[0, 0, 1, 2, 3, 4]]
    points = points if seed % 3 else points.astype(int)
    arguments = own.results(xp) | {
        "tide": ps.Series(rng.random(steps + 2)),
        "gain": -0.5,
        "shots": points[:3],
        "phones": points[1:],
        "wavelet": xp.asarray(rng.random((steps + 2, 3))),
        "traces": xp.zeros((steps + 2, 5)),
    }
    stages = list(own.stages)
    if seed % 2 == 0 or seed % 3 == 0:
        stages += [ps.Inject(dh.fields["new"], "shots", "wavelet")]
        stages += [ps.Record(dh.fields["new"], "phones", "traces")]
    seen = []
    if seed % 3 == 1:
        arguments["every"] = 7
        arguments["callback"] = lambda _, now: seen.append((own.state(), arguments["most"].item()))
    dh.run_steps(stages, steps, swap=SWAP, borders=own.borders, first_step=2, **arguments)
    exact = [own.state(), seen, arguments["most"].item(), arguments["traces"].tolist()]
    return exact, arguments["total"].item()


def agree(seeds, target):
    for seed in seeds:
        found = simulate(seed, target, True)
        traces = MPI.COMM_WORLD.allgather(found[0][-1])
        assert all(own == traces[0] for own in traces)
        if seed % SIZE == RANK:
            expected = simulate(seed, target, False)
            np.testing.assert_equal(found[0], expected[0], f"seed {seed}, on {target}")
            np.testing.assert_allclose(found[1], expected[1], 1e-12)


class Channel:
    """Periodic along x, which the ranks share, and between two walls."""

    def __init__(self, parallel=True):
        options = {"process_grid": (SIZE, 1), "halo_depth": 8} if parallel else {}
        self.dh = dh = ps.create_data_handling((40, 6), (True, False), parallel=parallel, **options)
        self.u, self.new = dh.add_arrays("u, new")
        walls = BoundaryHandling(dh, "u", [(1, 0), (-1, 0), (0, 1), (0, -1)])
        walls.set_boundary(Dirichlet(1), ps.make_slice[:, 0])
        walls.set_boundary(Neumann(), ps.make_slice[:, -1])
        self.stages = [walls, dh.synchronization_function("u"), kernel("star", 1)]

    def run(self, steps, *more, **options):
        self.dh.run_steps([*self.stages, *more], steps, swap=SWAP, **{"tide": 0.1} | options)

    def state(self):
        return [self.dh.gather_array(name, ghost_layers=True, all_gather=True) for name in SWAP]


def a_pass_has_one_exchange_though_a_reduction_is_watched():
    found, expected, exchanges = Channel(), Channel(False), []
    flux = ps.fields("flux: float64[2D]")
    watch = [kernel("change", 1), kernel("watch", 1), ps.Record(found.u, "phones", "traces")]
    results = np.zeros((2, 1))
    options = {"temporaries": [flux, MOST], "phones": [[5, 3]], "traces": np.zeros((84, 1))}
    found.run(2, *watch, most=results[0], **options)
    with pytest.MonkeyPatch.context() as patch:
        start = Exchange.start
        patch.setattr(Exchange, "start", lambda *call: exchanges.append(start(*call)))
        found.run(82, *watch, most=results[0], **options)
    expected.run(84, *watch, most=results[1], **options)
    np.testing.assert_equal([found.state(), results[0]], [expected.state(), results[1]])
    # Ten passes of eight steps, and a few plain steps.
    assert 10 < len(exchanges) < 30 and results[0] > 0


def all_stop_at_one_step():
    def press_ctrl_c(done, _):
        if RANK == SIZE - 1 and done > 20:
            signal.raise_signal(signal.SIGINT)

    def fail(step, _):
        return 1 / (RANK != 1 or step != 18)

    for error, options in [
        (KeyboardInterrupt, {"progress": press_ctrl_c}),
        (ZeroDivisionError, {"callback": fail, "every": 9}),
    ]:
        found, expected = Channel(), Channel(False)
        with pytest.raises(error) as stop:
            found.run(10**6, **options)
        assert len(set(MPI.COMM_WORLD.allgather(stop.value.steps))) == 1
        expected.run(stop.value.steps)
        np.testing.assert_equal(found.state(), expected.state())
    for channel in (found, expected):
        channel.run(99, every=5, until=lambda step, _: step == 15 and channel.dh.is_root)  # noqa: B023
    np.testing.assert_equal(found.state(), expected.state())
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def all_refuse_before_the_first_step():
    channel = Channel()
    u, before = channel.u, [own.copy() for own in channel.state()]
    record, points = ps.Record(u, "at", "table"), {"at": [[1, 1]], "table": np.zeros((9, 1))}
    clamped = kernel("star and watch", 1).bind(borders="zero_gradient")
    for stages, options, message in [
        ([record], points | {"at": [[42, 1]]}, "lies outside"),
        ([record], points | {"table": np.zeros((9, 1), np.float32)}, "float64"),
        ([record, ps.Inject(u, "at", "table")], points, "whole only after the steps"),
        ([], {"tide": ps.Series([1, 2])}, "has 2 values"),
        ([], {"u": np.zeros((42, 8))}, "cannot be passed"),
        ([kernel("divergence", 1)], {"flux": np.zeros((42, 8))}, "'flux' is not one"),
        ([kernel("flux", 1), kernel("divergence", 1)], {"temporaries": ["flux"]}, "before a stage"),
        ([ps.Assignment(u[0, 0], u[-1, 0] + u[0, -1])], {}, "order of cells"),
        ([clamped], {"most": np.zeros(1)}, "zero_gradient border on axis 0"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            channel.run(9, *stages, **options)
    with pytest.raises(ValueError, match="run_steps"):
        ps.Program(channel.stages, swap=SWAP).run(1, tide=0, **channel.dh.cpu_arrays)
    np.testing.assert_equal(channel.state(), before)


def main(seeds):
    agree(seeds, "cpu")
    a_pass_has_one_exchange_though_a_reduction_is_watched()
    all_stop_at_one_step()
    all_refuse_before_the_first_step()

"""A program gives the bits of the loop that calls its stages in order, and swaps the arrays."""

import itertools
import os
import pickle
import signal
import threading

import numpy as np
import pytest
import sympy as sp

import kernroof.stencils as ps

u, u_new, v, flux = ps.fields("u, u_new, v, flux: float32[2D]")
w, tide = sp.symbols("w tide")
STAR = [(1, 0), (-1, 0), (0, 1), (0, -1)]


def laplacian(field):
    return sum(field[offset] for offset in STAR) - 4 * field.center


def kernel(target, value, **options):
    return ps.create_kernel(ps.Assignment(target.center, value), **options).compile()


def noise(*names, shape=(19, 37), seed=0):
    random = np.random.default_rng(seed)
    return {name: random.random(shape, np.float32) for name in names}


def on_host(array):
    return array.get() if hasattr(array, "get") else array


def run(device, program, steps, start, **arguments):
    """The arrays by name after a run on copies of `start`."""
    with device.arrays(**{name: array.copy() for name, array in start.items()}) as arrays:
        result = program.run(steps, **arrays, **arguments)
        return {name: on_host(array) for name, array in result.items()}


def loop(device, kernels, numbers, start, swap=(), scalars=lambda step: {}):
    with device.arrays(**{name: array.copy() for name, array in start.items()}) as arrays:
        for step in numbers:
            for each in kernels:
                each(**arrays, **scalars(step))
            arrays.update(zip(swap, [arrays[name] for name in (*swap[1:], *swap[:1])], strict=True))
        return {name: on_host(array) for name, array in arrays.items()}


def assert_same_bits(found, expected):
    assert found
    for name, array in found.items():
        assert array.tobytes() == expected[name].tobytes(), name


def random_stage(random, fields, dim, is_periodic):
    """It writes one field, from its own cell of that and from neighbours in others."""
    target, *others = (fields[at] for at in random.permutation(len(fields)))
    terms = [target.center] * int(random.integers(2))
    for source in others[: random.integers(1, 3)]:
        terms += [source[tuple(random.integers(-2, 3, dim))] for _ in range(2)]
    value, draws = sum(term * float(random.uniform(-0.3, 0.3)) for term in terms), []
    match random.integers(6):
        case 0:
            value += ps.step_ / sp.Integer(7)
        case 1:
            value += terms[-1] / tide
        case 2:
            numbers, draw = ps.random.Philox("noise", "float32", 3).get_random_vector(ps.step_)
            value, draws = value + w * numbers[0], [draw]
    cells = {"ghost_layers": 0}
    if not is_periodic:
        ends = random.integers(2, 5, (dim, 2)).tolist()
        cells = {"iteration_slice": [slice(a, -b, int(random.choice([1, 1, 2]))) for a, b in ends]}
    return ps.create_kernel([*draws, ps.Assignment(target.center, value)], **cells).compile()


@pytest.mark.parametrize("seed", range(8))
def test_random_programs_give_the_bits_of_the_loop(device, seed):
    random = np.random.default_rng(seed)
    dim, is_periodic = 1 + seed % 3, seed % 4 == 3
    fields = ps.fields(f"a, b, c, d: float32[{dim}D]")
    kernels = [random_stage(random, fields, dim, is_periodic) for _ in range(random.integers(2, 5))]
    names = sorted({p.name for each in kernels for p in each.parameters if p.is_field})
    swap = tuple(random.permutation(names)[: random.integers(2, 4)].tolist())
    borders = "periodic" if is_periodic else "fixed"
    start = noise(*names, shape=random.integers(11, 40, dim), seed=seed)
    first, steps, tides = int(random.integers(9)), int(random.integers(1, 9)), 1 + random.random(20)

    program = ps.Program(kernels, swap=swap, borders=borders)
    found = run(device, program, steps, start, first_step=first, w=0.3, tide=ps.Series(tides))

    def scalars(step):
        return {"w": 0.3, "tide": tides[step], "step_": step, "borders": borders}

    assert found.keys() == start.keys()
    assert_same_bits(
        found, loop(device, kernels, range(first, first + steps), start, swap, scalars)
    )


def two_stages(**cells):
    potential = kernel(flux, u.center**3 - u.center - 0.5 * laplacian(u), **cells)
    return [potential, kernel(u, u.center + 0.01 * laplacian(flux), **cells)]


@pytest.mark.parametrize("steps", [0, 1, 5, 500])
@pytest.mark.parametrize("order", "CF")
def test_a_temporary_need_not_be_passed(device, steps, order):
    kernels = two_stages(ghost_layers=0)
    program = ps.Program(kernels, temporaries=[flux], borders="periodic")
    for shape in [(19, 37), (8, 9), (8, 9)]:
        start = {"u": np.array(noise("u", shape=shape)["u"], order=order)}
        with device.arrays(u=start["u"].copy(order)) as arrays:
            result = program.run(steps, **arrays)
            assert result.keys() == {"u"} and result.steps == steps
            found = {"u": on_host(result["u"])}
        start |= noise("flux", shape=shape)
        periodic = [each.bind(borders="periodic") for each in kernels]
        assert_same_bits(found, loop(device, periodic, range(steps), start))


def test_large_steps_of_several_stages_give_the_bits_of_the_loop(device):
    kernels, start = two_stages(ghost_layers=0), noise("u", "flux", shape=(1500, 2100))
    found = run(device, ps.Program(kernels, borders="periodic"), 21, start)
    periodic = [each.bind(borders="periodic") for each in kernels]
    assert_same_bits(found, loop(device, periodic, range(21), start))


def test_a_program_can_be_pickled_after_a_run():
    program = ps.Program(two_stages(ghost_layers=0), temporaries=["flux"], borders="periodic")
    expected = program.run(3, **noise("u"))
    assert_same_bits(pickle.loads(pickle.dumps(program)).run(3, **noise("u")), expected)


def test_assignments_are_stages_on_the_cells_of_their_kernels(device):
    rules = [
        ps.Assignment(v.center, 0.1 * laplacian(u)),
        [ps.Assignment(u[0, 0], u[0, 0] + v[0, 0])],
    ]
    kernels, start = [ps.create_kernel(rule).compile() for rule in rules], noise("u", "v")
    assert_same_bits(
        run(device, ps.Program(rules), 4, start), loop(device, kernels, range(4), start)
    )


def test_a_program_of_one_kernel_gives_what_iterate_gives(device):
    heat = kernel(u_new, u.center + w * laplacian(u))
    start = noise("u", "u_new", shape=(900, 1100))
    found = run(device, ps.Program([heat], swap=("u", "u_new")), 33, start, w=0.1)
    with device.arrays(**start) as arrays:
        expected = on_host(heat.iterate(33, swap=("u", "u_new"), w=0.1, **arrays))
    assert_same_bits({"u": found["u"]}, {"u": expected})


def test_the_steps_number_also_counts_in_iterate(device):
    ramp, start = kernel(u, u.center + ps.step_), {"u": np.zeros((3, 3), np.float32)}
    assert (run(device, ps.Program([ramp]), 3, start, first_step=10)["u"] == 33).all()
    device.run(lambda **arrays: ramp.iterate(3, step_=10, **arrays), **start)
    assert (start["u"] == 33).all()


def test_a_counter_of_random_numbers_rises_in_every_stage(device):
    count = ps.TypedSymbol("count", "int64")
    numbers, draw = ps.random.Philox("noise", "float32", 1).get_random_vector(count)
    shake = ps.create_kernel([draw, ps.Assignment(u.center, u.center + numbers[0])]).compile()
    kernels, first = [kernel(v, u.center + sp.Symbol("count")), shake], 2**24 + 1
    start = noise("u", "v")
    expected = loop(device, kernels, range(4), start, scalars=lambda step: {"count": first + step})
    for watching in ({}, {"every": 3, "callback": lambda *_: None}):
        found = run(device, ps.Program(kernels), 4, start, count=first, **watching)
        assert_same_bits(found, expected)


def test_a_series_that_divides_gives_the_quotients_of_each_call(device):
    divide = kernel(u_new, v.center / tide + u.center / 2)
    start, tides = noise("u", "u_new", "v"), [3.0, 7.0, 3e38, 1e-39, 3.0]
    start["v"] *= 1e-3
    for steps in range(1, 6):
        found = run(
            device, ps.Program([divide], swap=(u, u_new)), steps, start, tide=ps.Series(tides)
        )
        expected = loop(
            device, [divide], range(steps), start, ("u", "u_new"), lambda n: {"tide": tides[n]}
        )
        assert_same_bits(found, expected)


def test_bound_values_belong_to_their_stages_unless_the_run_overrides_them(device):
    scale, start = kernel(u, w * u.center + tide), {"u": np.ones((2, 2), np.float32)}
    program = ps.Program([scale.bind(w=2, tide=0), scale.bind(w=ps.Series([3, 5]), tide=0)])
    assert (run(device, program, 2, start)["u"] == 2 * 3 * 2 * 5).all()
    assert (run(device, program, 2, start, w=3)["u"] == 3**4).all()


def test_bound_arrays_follow_the_swap_and_a_stage_keeps_its_own_borders():
    shift = kernel(u_new, u[-1, 0], ghost_layers=0)
    arrays = noise("u", "u_new")
    expected = np.roll(arrays["u"], 3, axis=0)
    stage = shift.bind(borders="periodic", **arrays)
    result = ps.Program([stage], swap=("u", "u_new"), borders="zero_gradient").run(3)
    assert result["u"] is arrays["u_new"] and (result["u"] == expected).all()


def test_cells_may_move_with_the_step(device):
    mark = kernel(u, ps.step_, iteration_slice=ps.make_slice[ps.step_, :])
    start, program = {"u": np.zeros((4, 3), np.float32)}, ps.Program([mark])
    assert run(device, program, 3, start, first_step=1)["u"][:, 0].tolist() == [0, 1, 2, 3]
    with pytest.raises(ValueError, match=r"in step 3 of the run, .* index 4 on axis 0"):
        device.run(lambda **arrays: program.run(4, first_step=1, **arrays), **start)
    assert not start["u"].any()


def test_a_reduction_combines_the_terms_of_all_steps(device):
    total = ps.TypedSymbol("total", "float32")
    kernels = [
        kernel(u, u.center / 2),
        ps.create_kernel(ps.AddReductionAssignment(total, u[0, 0])).compile(),
    ]
    start = noise("u") | {"total": np.ones(1, np.float32)}
    assert_same_bits(
        run(device, ps.Program(kernels), 5, start), loop(device, kernels, range(5), start)
    )


def test_a_temporary_result_starts_each_step_afresh_and_feeds_later_stages(device):
    peak = ps.TypedSymbol("peak", "float32")
    measure = ps.create_kernel(ps.MaxReductionAssignment(peak, -u.center)).compile()
    update, start = kernel(u, u.center / peak + v.center), noise("u", "v")
    start["u"] += 1
    expected = {name: array.copy() for name, array in start.items()}
    for _ in range(4):
        last = (-expected["u"]).max()
        device.run(update, peak=last, **expected)

    program = ps.Program([measure, update], temporaries=["peak"])
    assert_same_bits(run(device, program, 4, start), expected)
    assert run(device, program, 4, start | {"peak": np.full((), 9, np.float32)})["peak"] == last


def test_a_callback_sees_the_arrays_every_n_steps_and_until_ends_the_run(device):
    heat, seen, shown = kernel(u_new, u.center + tide * laplacian(u)), {}, []
    start, tides = noise("u", "u_new"), np.linspace(0, 0.2, 99)
    found = run(
        device,
        ps.Program([heat], swap=("u", "u_new")),
        50,
        start,
        tide=ps.Series(tides),
        first_step=4,
        every=3,
        callback=lambda step, arrays: seen.update({step: on_host(arrays["u"]).copy()}),
        until=lambda step, arrays: arrays.steps >= 7,
        progress=lambda done, total: shown.append(total),
    )
    assert list(seen) == [6, 9, 12] and {*shown} <= {50}
    for end, array in seen.items():
        expected = loop(
            device, [heat], range(4, end), start, ("u", "u_new"), lambda n: {"tide": tides[n]}
        )
        assert_same_bits({"u": array}, expected)
    assert_same_bits(found, expected)


@pytest.mark.parametrize("watching", [{}, {"callback": lambda *_: None}], ids=["alone", "watched"])
def test_ctrl_c_stops_at_a_whole_step(device, watching):
    a, b, c = ps.fields("a, b, c: int64[1D]")
    program = ps.Program([kernel(b, a.center + 1), kernel(c, b.center)], swap=("a", "c"))
    with device.arrays(**{name: np.zeros(99, np.int64) for name in "abc"}) as arrays:
        program.run(2, **arrays)
        timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
        with pytest.raises(KeyboardInterrupt, match="the program stopped after") as caught:
            timer.start()
            program.run(10**15, **arrays, **watching)
        stop = caught.value
        assert [int(stop.result[name][0]) - stop.steps for name in "abc"] == [2, 2, 1]


def test_an_exception_of_the_progress_function_has_the_steps_and_the_arrays(device):
    def refuse(done, total):
        raise ZeroDivisionError

    a = ps.fields("a: int64[1D]")
    program = ps.Program([kernel(a, a.center + 1)] * 2)
    with device.arrays(a=np.zeros(9, np.int64)) as arrays:
        with pytest.raises(ZeroDivisionError) as caught:
            program.run(10**15, progress=refuse, **arrays)
        assert 0 < 2 * caught.value.steps == int(caught.value.result["a"][0])


def test_stages_may_share_the_writing_of_a_temporary(device):
    parts = list(itertools.product([slice(0, None, 2), slice(1, None, 2)], repeat=2))
    writers = [kernel(flux, n * u.center, iteration_slice=part) for n, part in enumerate(parts, 1)]
    reader, start = kernel(u, flux.center), {"u": np.ones((4, 4), np.float32)}
    found = run(device, ps.Program([*writers, reader], temporaries=["flux"]), 2, start)
    assert (found["u"] == np.tile([[1, 4], [9, 16]], (2, 2))).all()
    with pytest.raises(ValueError, match=r"'flux' is read at \[1, 1\] before"):
        run(device, ps.Program([*writers[:3], reader], temporaries=["flux"]), 2, start)


def test_cells_that_move_may_not_cross_a_gap_in_a_temporary():
    writer = kernel(flux, 1, iteration_slice=ps.make_slice[::2, :])
    reader = kernel(u, u.center + flux.center, iteration_slice=ps.make_slice[ps.step_, :])
    with pytest.raises(ValueError, match=r"'flux' is read at \[1, 0\] before"):
        ps.Program([writer, reader], temporaries=["flux"]).run(3, **noise("u"))


def test_equal_bound_numbers_are_one_value():
    scale = kernel(u, w * u.center)
    program = ps.Program([scale.bind(w=float("3")), scale.bind(w=float("3")), scale])
    assert program.run(1, u=np.ones((1, 1), np.float32))["u"] == 27


def test_a_callback_may_move_points_but_not_replace_an_array():
    def move(step, arrays):
        arrays["at"][0, 1] = step

    program = ps.Program([ps.Inject(u, "at", "amounts")])
    arrays = {"u": np.zeros((1, 4), np.float32), "at": np.zeros((1, 2), int)}
    arrays["amounts"] = np.float32([[1], [2], [3]])
    assert program.run(3, callback=move, **arrays)["u"].tolist() == [[1, 2, 3, 0]]
    with pytest.raises(ValueError, match="has replaced 'u'") as caught:
        program.run(3, callback=lambda _, now: now.update(u=now["u"] / 2), **arrays)
    assert caught.value.steps == 1


@pytest.mark.parametrize("option", ["first_step", "callback", "until"])
def test_iterate_refuses_the_options_of_a_program(option):
    with pytest.raises(TypeError, match=f"iterate has no {option}="):
        halve().iterate(2, **noise("u"), **{option: 1})


def test_a_scalar_may_not_lie_in_an_array_that_a_stage_changes():
    peak, start = np.ones(1, np.float32), noise("u")
    program = ps.Program([peak_and_reader()[0], kernel(u, u.center / tide)])
    with pytest.raises(ValueError, match="the scalar 'tide' lies in 'peak'"):
        program.run(3, peak=peak, tide=peak.reshape(()), **start)
    program.run(3, peak=peak, tide=np.array(2.0), **start)
    assert_same_bits(start, {"u": noise("u")["u"] / 8})


def halve():
    return kernel(u, u.center / 2)


def tidal():
    return ps.Program([halve(), kernel(u, tide * u.center)])


def peak_and_reader():
    peak = ps.TypedSymbol("peak", "float32")
    return [ps.MaxReductionAssignment(peak, u.center), kernel(u, u.center / peak)]


def listed():
    cells = ps.fields("cells: int64[1D]")
    anywhere = ps.Field.create_generic("u", 2, "float32", field_type=ps.FieldType.CUSTOM)
    return ps.Program([halve(), ps.Assignment(anywhere.absolute_access((cells[0], 0)), 1)])


REFUSED_RUNS = {
    r"'flux' is read at \[\d+, \d+\] before": (
        lambda: ps.Program(two_stages(), temporaries=["flux"]),
        {},
    ),
    "'flux' is read at": (
        lambda: ps.Program(two_stages(ghost_layers=1)[::-1], temporaries=["flux"]),
        {},
    ),
    "'peak' is read before": (
        lambda: ps.Program(peak_and_reader()[::-1], temporaries=["peak"]),
        {},
    ),
    "has 2 values, but the last step has the number 2": (tidal, {"tide": ps.Series([1, 2])}),
    "has 3 values, but the last step has the number 3": (
        tidal,
        {"tide": ps.Series([1] * 3), "first_step": 1},
    ),
    "'tide' expected a real number": (
        tidal,
        {"tide": ps.Series([1, 2, "3"]), "until": lambda *_: False},
    ),
    "missing argument 'tide': the program takes tide, u": (tidal, {}),
    "Did you mean 'first_step'": (tidal, {"tide": 1, "first_stp": 1}),
    "swap= belongs to the Program": (tidal, {"tide": 1, "swap": ("u", "v")}),
    "every expected an integer from 1": (tidal, {"tide": 1, "every": 0}),
    "Pass first_step=": (lambda: ps.Program([kernel(u, ps.step_)]), {"step_": 1}),
    "Use ps.step_": (lambda: ps.Program([kernel(u, sp.Symbol("step_"))]), {}),
    "same spatial shape": (
        lambda: ps.Program([halve(), kernel(u, v.center)]),
        noise("v", shape=(3, 3)),
    ),
    "without swap=": (
        lambda: ps.Program([kernel(v, u.center), kernel(u_new, v.center)]),
        noise("v", "u_new"),
    ),
    "entry 1 would access 'u' at index 99": (listed, {"cells": np.array([1, 99])}),
}


@pytest.mark.parametrize("message", REFUSED_RUNS)
def test_bad_arguments_are_refused_before_the_first_step(device, message):
    (make, arguments), start = REFUSED_RUNS[message], noise("u")
    with pytest.raises((ValueError, TypeError, KeyError), match=message):
        device.run(lambda **all: make().run(3, **all), **start, **arguments)
    assert_same_bits(start, noise("u"))


REFUSED_PROGRAMS = {
    "one stage or more": lambda: ps.Program([]),
    "Python runs between steps": lambda: ps.Program([halve(), print]),
    "cannot hold stages": lambda: ps.Program([[halve()] * 3]),
    "Unpack the stages": lambda: ps.Program([ps.Program([halve()])]),
    "swap names 'x'": lambda: ps.Program([halve()], swap=("u", "x")),
    "temporaries names 'v'": lambda: ps.Program([kernel(u, v.center)], temporaries=["v"]),
    "temporaries names 'u'": lambda: ps.Program(
        [kernel(u, v.center)], temporaries=[u], swap=(u, v)
    ),
    "a list of names": lambda: ps.Program([halve()], temporaries="u"),
    "'u' has another dtype": lambda: ps.Program([halve(), kernel(ps.fields("u: float64[2D]"), 1)]),
    "a field in one stage and a scalar": lambda: ps.Program([halve(), kernel(v, sp.Symbol("u"))]),
    "an option of run": lambda: ps.Program([kernel(u, sp.Symbol("every"))]),
    "swap= of its own": lambda: ps.Program([halve().bind(swap=("u", "v"))]),
    "one number for each step": lambda: ps.Series(np.ones((2, 2))),
    "for each step, but got": lambda: ps.Series({0: 5}),
}


@pytest.mark.parametrize("message", REFUSED_PROGRAMS)
def test_what_is_no_program_is_refused(message):
    with pytest.raises((ValueError, TypeError), match=message):
        REFUSED_PROGRAMS[message]()


def test_the_code_of_a_program_is_that_of_its_kernels(capsys):
    kernels = two_stages()
    ps.show_code(ps.Program([*kernels, ps.Record(u, "phones", "traces")]))
    code = capsys.readouterr().out
    assert all(ps.get_code_str(each) in code for each in kernels) and "// Stage 2" in code


def test_tensors_get_their_temporaries_and_points_from_pytorch(device):
    torch = pytest.importorskip("torch")
    stages = [*two_stages(ghost_layers=0), ps.Record(flux, "phones", "traces")]
    program = ps.Program(stages, temporaries=["flux"], borders="periodic")
    start = noise("u") | {"phones": np.array([[1.5, 2.25]]), "traces": np.zeros((3, 1), np.float32)}
    place = "cuda" if device.name == "gpu" else "cpu"
    result = program.run(3, **{name: torch.tensor(a, device=place) for name, a in start.items()})
    found = {name: tensor.cpu().numpy() for name, tensor in result.items()}
    assert_same_bits(found, run(device, program, 3, start))


def test_the_steps_may_be_a_keyword_unless_a_stage_has_that_name():
    total = ps.fields("total: float64[1D]")
    count = ps.Program([{total[0]: total[0] + 1}])
    assert count.run(steps=3, total=np.zeros(1))["total"] == 3
    add = ps.Program([{total[0]: total[0] + sp.Symbol("steps")}])
    assert add.run(2, steps=5, total=np.zeros(1))["total"] == 10
    with pytest.raises(TypeError, match="the number of steps"):
        add.run(steps=5, total=np.zeros(1))

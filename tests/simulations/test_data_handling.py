"""A data handling in one process, beside NumPy and pystencils."""

import copy
import itertools
import pickle
import sys

import numpy as np
import pytest
import sympy as sp

import kernroof.stencils as ps
from kernroof.stencils.datahandling import _copies, _memory

S = ps.make_slice
LAYOUTS = ["fzyx", "zyxf", "c"]


@pytest.fixture
def peer():
    return pytest.importorskip("pystencils")


def randomise(dh, seed=0):
    rng = np.random.default_rng(seed)
    for array in dh.cpu_arrays.values():
        array[...] = 100 * rng.random(array.shape)
    dh.all_to_gpu()


def box_blur(dh):
    src, dst = dh.add_arrays("src, dst")
    cells = [src[offset] for offset in itertools.product((-1, 0, 1), repeat=dh.dim)]
    return ps.create_kernel(ps.Assignment(dst.center, sp.Symbol("w") * sum(cells))).compile()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_arrays_lie_in_memory_as_in_pystencils(peer, layout):
    made = []
    for library in (ps, peer):
        dh = library.create_data_handling((4, 5), default_layout=layout)
        dh.add_array("one", (1,))
        dh.add_array("tensor", (2, 3), np.float32, ghost_layers=2)
        dh.add_array_like("other", "tensor")
        list(dh.add_arrays("p, u(3)", dtype=np.uint8))
        made.append(
            [
                (name, array.shape, array.dtype, dh.fields[name].shape, dh.values_per_cell(name))
                for name, array in dh.cpu_arrays.items()
            ]
            + [dh.cpu_arrays[name].strides for name in ("tensor", "other", "u")]
            + [dh.array_names, dh.shape, dh.dim, dh.ghost_layers_of_field("other")]
        )
    assert made[0] == made[1]


def test_arrays_start_as_aligned_zeros_and_rows_can_be_aligned_too():
    dh = ps.create_data_handling((1030, 1021))
    dh.add_array("large")
    dh.add_array("rows", 2, np.float32, alignment=True)
    large, rows = dh.cpu_arrays.large, dh.cpu_arrays["rows"]
    assert large.ctypes.data % 64 == 0 and large.flags.f_contiguous and not large.any()
    assert {rows[1:, y, q].ctypes.data % 64 for y in range(9) for q in range(2)} == {0}


@pytest.mark.parametrize("cells", [None, S[0, 1:-1], S[0.5:, 0.5], S[::2, -1], S[1:100, :3]])
@pytest.mark.parametrize("ghost", [False, True, 1])
def test_slices_choose_the_cells_that_they_do_in_pystencils(peer, cells, ghost):
    seen = []
    for library in (ps, peer):
        dh = library.create_data_handling((6, 5), default_ghost_layers=2)
        dh.add_array("u", 2)
        randomise(dh)
        chosen = {"slice_obj": cells, "ghost_layers": ghost}
        found = [dh.gather_array("u", **chosen).copy()]
        # pystencils' blocks ignore steps, and run past the end.
        if cells not in (S[::2, -1], S[1:100, :3]):
            [block] = dh.iterate(**chosen)
            found += [block.offset, block.shape, block.global_slice, block["u"].copy()]
            found += [block.midpoint_arrays, block.cell_index_arrays]
            found += [dh.min("u", **chosen), dh.max("u", **chosen)]
            dh.fill("u", -1, value_idx=1, **chosen)
        seen.append([*found, dh.cpu_arrays["u"]])
    np.testing.assert_equal(*seen)


def test_inner_ghost_layers_take_in_what_they_do_in_pystencils(peer):
    seen = []
    for library in (ps, peer):
        dh = library.create_data_handling((3,), default_ghost_layers=2)
        dh.add_array("u")
        dh.cpu_arrays["u"][...] = range(7)
        extremes = [extreme("u", inner_ghost_layers=True) for extreme in (dh.min, dh.max)]
        dh.fill("u", -1, slice_obj=(S[1:3],), inner_ghost_layers=True)
        seen.append([extremes, dh.cpu_arrays["u"], dh.reduce_int_sequence([2], "SUM")])
    np.testing.assert_equal(*seen)


def test_a_block_takes_assignments():
    dh = ps.create_data_handling((2,))
    dh.add_array("u")
    for block in dh.iterate(ghost_layers=False):
        block["u"] = [1, 2]
        block["u"] *= 3
    assert dh.cpu_arrays["u"].tolist() == [0, 3, 6, 0]


@pytest.mark.parametrize(
    "copied", [copy.deepcopy, lambda original: pickle.loads(pickle.dumps(original))]
)
def test_a_copy_works_on_its_own_arrays(copied):
    dh = ps.create_data_handling((2,), periodicity=True)
    u = dh.add_array("u")
    count = ps.create_kernel(ps.Assignment(u[0], u[0] + 1), ghost_layers=1)
    dh.run_kernel(count)
    dh.run_steps(count, 1)
    other, its_count = copied((dh, count))
    other.run_kernel(its_count)
    other.run_steps(its_count, 1)
    assert (dh.cpu_arrays["u"].tolist(), other.cpu_arrays["u"].tolist()) == ([2] * 4, [4] * 4)
    with pytest.raises(TypeError, match="Make a new one"):
        copied(dh.synchronization_function("u"))


def test_gathering_can_choose_components_and_cannot_write():
    dh = ps.create_data_handling((4, 5))
    dh.add_array("u", 2)
    dh.fill("u", [3, 4])
    line = dh.gather_array("u", S[0, :, 1])
    assert line.tolist() == [[4] * 5]
    assert not line.flags.writeable and dh.cpu_arrays["u"].flags.writeable


@pytest.mark.parametrize("periodic", [(1, 1, 1), (1, 0, 1), (0, 1, 0), (1, 0), (0, 0)])
def test_synchronisation_fills_the_ghost_cells_that_pystencils_does(peer, periodic, target):
    results = []
    for library, options in ((ps, {"default_target": target}), (peer, {})):
        dh = library.create_data_handling((4, 5, 3)[: len(periodic)], periodic, **options)
        dh.add_array("a", dtype=np.int16)
        dh.add_array("u", 2, ghost_layers=2, layout="zyxf")
        randomise(dh)
        dh.synchronization_function(["a", "u"])()
        dh.all_to_cpu()
        results.append(dict(dh.cpu_arrays))
    np.testing.assert_equal(*results)


def test_ghost_layers_may_be_thicker_than_a_periodic_domain():
    dh = ps.create_data_handling((2, 1), periodicity=True, default_ghost_layers=3)
    dh.add_array("a")
    randomise(dh)
    dh.synchronization_function("a")()
    assert (dh.cpu_arrays["a"] == np.pad(dh.gather_array("a"), 3, "wrap")).all()


def test_a_synchronisation_takes_one_launch_for_each_axis(target, monkeypatch):
    launches, make = [], _copies._copy_kernel
    monkeypatch.setattr(_copies, "_copy_kernel", lambda *key: launches.append(key) or make(*key))
    monkeypatch.setattr(_copies, "_KERNEL_ELEMENTS", 0)
    dh = ps.create_data_handling((4, 5, 6), periodicity=True, default_target=target)
    dh.add_arrays("a, b")
    randomise(dh)
    synchronise = dh.synchronization_function(["a", "b"])
    synchronise()
    synchronise()
    dh.to_cpu("b")
    assert len(launches) == 3
    assert (dh.cpu_arrays["b"] == np.pad(dh.gather_array("b"), 1, "wrap")).all()


@pytest.mark.parametrize("way", ["run_kernel", "bind", "kwargs", "run_steps"])
def test_a_periodic_simulation_agrees_with_numpy(target, way):
    dh = ps.create_data_handling((9, 7), periodicity=True, default_target=target)
    blur = box_blur(dh)
    randomise(dh)
    expected = dh.gather_array("src").copy()
    synchronise, bound = dh.synchronization_function("src"), dh.bind(blur, w=0.125)
    step = {
        "run_kernel": lambda: dh.run_kernel(blur, w=0.125),
        "bind": bound,
        "kwargs": lambda: blur(**dh.get_kernel_kwargs(blur, w=0.125)[0]),
    }.get(way)
    for _ in range(5):
        shifts = itertools.product((-1, 0, 1), repeat=2)
        expected = 0.125 * sum(np.roll(expected, shift, (0, 1)) for shift in shifts)
        if step:
            synchronise()
            step()
            dh.swap("src", "dst")
    if not step:
        dh.run_steps(blur, 5, swap=("src", "dst"), w=0.125)
    np.testing.assert_allclose(dh.gather_array("src", gpu=target == "gpu"), expected, 1e-14)


@pytest.mark.parametrize("steps", [0, 4, 5, 6])
def test_fused_steps_leave_three_levels_under_the_names_of_the_loop(steps):
    results = []
    for fused in (False, True):
        dh = ps.create_data_handling((12,), periodicity=True)
        old, u, new = dh.add_arrays("old, u, new")
        wave = ps.create_kernel(ps.Assignment(new[0], u[1] + u[-1] - old[0]))
        randomise(dh)
        if fused:
            dh.run_steps(wave, steps, swap=("old", "u", "new"))
        for _ in range(steps * (not fused)):
            dh.synchronization_function("u")()
            dh.run_kernel(wave)
            dh.swap("old", "u")
            dh.swap("u", "new")
        results.append([dh.gather_array("old"), dh.gather_array("u")])
    np.testing.assert_equal(*results)


def test_an_interrupted_run_leaves_the_last_step_under_the_sources_name():
    dh = ps.create_data_handling((4,))
    src, dst = dh.add_arrays("src, dst")
    count = ps.create_kernel(ps.Assignment(dst[0], src[0] + 1))

    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as stop:
        dh.run_steps(count, 7, swap=("src", "dst"), progress=interrupt)
    assert dh.max("src") == stop.value.steps > 0


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("alignment", [False, 32])
def test_transfers_keep_every_layout(target, layout, alignment):
    dh = ps.create_data_handling((5, 3), default_layout=layout, default_target=target)
    dh.add_array("u", 2, alignment=alignment)
    randomise(dh)
    expected = dh.cpu_arrays["u"].copy()
    dh.fill("u", 0, ghost_layers=True, gpu=False)
    dh.to_cpu("u")
    assert dh.is_on_gpu("u") == (target == "gpu")
    assert (dh.cpu_arrays["u"] == expected * dh.is_on_gpu("u")).all()


def test_an_array_that_is_only_on_the_default_target_is_filled_and_read_there(target, tmp_path):
    dh = ps.create_data_handling((5, 3), default_target=target)
    dh.add_array("u", 2, cpu=target == "cpu")
    dh.fill("u", [1, 2])
    dh.fill("u", -7, 0, S[2, 1])
    dh.save_all(tmp_path / "state")
    dh.fill("u", 0)
    dh.load_all(tmp_path / "state")
    assert (dh.min("u"), dh.max("u"), dh.gather_array("u").sum()) == (-7, 2, 37)


def test_a_kernel_on_the_default_target_sees_a_fill_without_a_copy(target):
    dh = ps.create_data_handling((4,), default_target=target)
    a, b = dh.add_arrays("a, b")
    dh.fill("a", 2, slice_obj=S[1:])
    dh.run_kernel(ps.create_kernel({b(): a() + 1}))
    dh.fill("b", 7, slice_obj=S[:1])
    assert dh.gather_array("b").tolist() == [7, 3, 3, 3]


def test_a_fill_keeps_the_sign_of_a_zero(target):
    dh = ps.create_data_handling((4,), default_target=target)
    dh.add_array("a", cpu=target == "cpu")
    dh.fill("a", -0.0)
    assert np.signbit(dh.gather_array("a")).all()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_large_arrays_are_filled_and_copied_in_parts(target, layout, monkeypatch):
    monkeypatch.setattr(_memory, "_SHARED_BYTES", 1000)
    monkeypatch.setattr(_memory, "_STAGED_BYTES", 300)
    dh = ps.create_data_handling((21, 13, 5), default_target=target, default_layout=layout)
    dh.add_array("u", 3)
    randomise(dh)
    expected = dh.cpu_arrays["u"].copy()
    expected[1:-1, 1:-1, 1:-1] = [1, 2, 3]
    dh.fill("u", [1, 2, 3], gpu=False)
    dh.all_to_gpu()
    if dh.is_on_gpu("u"):
        np.testing.assert_array_equal(dh.gpu_arrays["u"].get(), expected)
        dh.cpu_arrays["u"][...] = 0
    dh.all_to_cpu()
    np.testing.assert_array_equal(dh.cpu_arrays["u"], expected)


def test_custom_data_reaches_blocks_and_other_callables():
    dh = ps.create_data_handling((3,))
    dh.add_array("a")
    dh.add_custom_class("log", list)
    dh.run_kernel(lambda a, log, t: log.append((a.shape, t)), t=2)
    assert [block["log"] for block in dh.iterate()] == [[((5,), 2)]]


def test_custom_data_reaches_kernels_with_its_current_value():
    dh = ps.create_data_handling((1,))
    a = dh.add_array("a")
    dh.add_custom_data("by", lambda: 1)
    add = ps.create_kernel(ps.Assignment(a[0], a[0] + sp.Symbol("by")))
    dh.run_kernel(add)
    dh.custom_data_cpu["by"] = 10
    dh.run_kernel(add)
    dh.run_steps(add, 2)
    dh.run_kernel(add, by=100)
    assert dh.max("a") == 131


def test_a_replaced_array_is_the_one_that_kernels_use():
    dh = ps.create_data_handling((3,))
    one = ps.create_kernel(ps.Assignment(dh.add_array("stream")[0], 1))
    dh.run_kernel(one)
    mine = dh.cpu_arrays["stream"] = np.zeros(5)
    dh.run_kernel(one)
    assert mine.all()


def test_printing_shows_the_range_of_each_array():
    dh = ps.create_data_handling((3,))
    dh.add_array("heat")
    dh.fill("heat", 2.5)
    assert [cell.strip() for cell in str(dh).splitlines()[1].split("|")] == [
        "heat",
        "(2.5, 2.5)",
        "(0, 2.5)",
    ]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda dh: ps.create_data_handling((4, 0)), ValueError, "at least 1"),
        (lambda dh: ps.create_data_handling(4), ValueError, "1 to 3 axes"),
        (lambda dh: ps.create_data_handling((4, 4), (True,)), ValueError, "periodicity"),
        (lambda dh: ps.create_data_handling((4,), process_grid=(2,)), ValueError, "product 1"),
        (lambda dh: dh.add_array("src"), ValueError, "already has"),
        (lambda dh: dh.add_array("a", alignment=24), ValueError, "power of two"),
        (lambda dh: dh.add_array("a", cpu=False), ValueError, "CPU, the GPU or both"),
        (lambda dh: dh.fill("scr", 0), KeyError, "'src', 'dst'"),
        (lambda dh: dh.fill("src", 0, value_idx=0), ValueError, "no component"),
        (lambda dh: dh.fill("src", np.ones((4, 4))), ValueError, "blocks of iterate"),
        (lambda dh: dh.fill("src", 0, slice_obj=S[4, 0]), IndexError, "beyond"),
        (lambda dh: dh.gather_array("src", ghost_layers=3), ValueError, "2 ghost layers"),
        (lambda dh: dh.max("src", S[2:2, :]), ValueError, "no cells"),
        (lambda dh: dh.swap("src", dh.add_array("u", 2)), ValueError, "one kind"),
        (lambda dh: next(dh.iterate(ghost_layers=3))["src"], ValueError, "ghost_layers='src'"),
        (lambda dh: dh.reduce_float_sequence([1], "mean"), ValueError, "sum"),
        (lambda dh: dh.run_steps(dh.blur, 2, stream=1), ValueError, "current stream"),
        (lambda dh: dh.run_steps(dh.blur, 2, w=1), ValueError, "ghost_layers=2"),
        (lambda dh: dh.run_steps(dh.blur, 2, borders=["fixed"] * 2), ValueError, "periodicity"),
        (lambda dh: dh.run_steps(dh.blur, 2, swap=("src", "w")), ValueError, "swap names 'w'"),
    ],
)
def test_mistakes_are_named(call, error, message):
    dh = ps.create_data_handling((4, 4), (True, False), default_ghost_layers=2)
    dh.blur = box_blur(dh)
    with pytest.raises(error, match=message):
        call(dh)


def test_a_missing_library_is_named_with_its_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with pytest.raises(RuntimeError, match="cupy-cuda12x"):
        ps.create_data_handling((4,), default_target=ps.Target.GPU)
    with pytest.raises(RuntimeError, match=r"kernroof\[mpi\]"):
        ps.create_data_handling((4,), parallel=True)

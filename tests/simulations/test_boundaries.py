"""BoundaryHandling, beside pystencils' and beside a plain loop over the links."""

import numpy as np
import pytest
import sympy as sp

import kernroof.stencils as ps
from boundary_rules import BounceBack, Gather, Mirror, stencil_of
from kernroof.stencils.boundaries import (
    Boundary,
    BoundaryHandling,
    BoundaryOffsetInfo,
    Dirichlet,
    Neumann,
    add_neumann_boundary,
)

S = ps.make_slice


@pytest.fixture
def peer():
    pytest.importorskip("pystencils.boundaries")
    return pytest.importorskip("pystencils")


@pytest.fixture
def idle_peer(peer, monkeypatch):
    """pystencils, spared the seconds that it takes to compile a kernel that is never called."""
    monkeypatch.setattr(peer.Kernel, "compile", lambda self: None)
    return peer


def plate(shape=(4, 3), **options):
    dh = ps.create_data_handling(shape, **options)
    dh.add_array("u")
    dh.cpu_arrays["u"][...] = np.arange(dh.cpu_arrays["u"].size).reshape(dh.fields["u"].shape)
    dh.all_to_gpu()
    return dh, BoundaryHandling(dh, "u", stencil_of(len(shape), False))


def peers_links(peer, shape, stencil, mask, is_inner, is_single):
    class Probe(peer.boundaries.boundaryconditions.Boundary):
        inner_or_boundary, single_link = is_inner, is_single
        additional_data_init_callback = staticmethod(lambda data: found.append(data))

        def __call__(self, field, **_):
            return [peer.Assignment(field.center, 0)]

    found, dh = [], peer.create_data_handling(shape)
    dh.add_array("u")
    bh = peer.boundaries.BoundaryHandling(dh, "u", stencil)
    bh.set_boundary(Probe(), mask_callback=lambda *_: mask)
    bh.prepare()
    return found[0]


@pytest.mark.parametrize("is_single", [False, True])
@pytest.mark.parametrize("is_inner", [False, True])
def test_callbacks_see_the_links_and_positions_that_they_do_in_pystencils(
    idle_peer, is_inner, is_single
):
    class Probe(Boundary):
        inner_or_boundary, single_link = is_inner, is_single
        additional_data_init_callback = staticmethod(lambda data: found.append(data))

        def __call__(self, field, **_):
            return ps.Assignment(field.center, 0)

    shape, stencil = (5, 4, 6), stencil_of(3, True)
    found, mask = [], np.random.default_rng(0).random((7, 6, 8)) < 0.4
    dh = ps.create_data_handling(shape)
    bh = BoundaryHandling(dh, dh.add_array("u").name, stencil)
    bh.set_boundary(Probe(), mask_callback=lambda *_: mask)
    bh.prepare()
    [ours], theirs = found, peers_links(idle_peer, shape, stencil, mask, is_inner, is_single)
    assert ours.index_array.tolist() == theirs.index_array.tolist()
    for name in ("link_positions", "boundary_cell_positions", "non_boundary_cell_positions"):
        assert (getattr(ours, name)(1) == getattr(theirs, name)(1)).all()


def test_ragged_walls_leave_what_they_do_in_pystencils(peer, target):
    """Here Neumann's links read each other's cells, so their order shows."""
    for seed in range(3):
        results = []
        for library, options in ((ps, {"default_target": target}), (peer, {})):
            rng, dh = np.random.default_rng(seed), library.create_data_handling((9, 8), **options)
            dh.add_array("u")
            dh.cpu_arrays["u"][...] = rng.random((11, 10))
            dh.all_to_gpu()
            mask = rng.random((11, 10)) < 0.45
            bh = library.boundaries.BoundaryHandling(dh, "u", stencil_of(2, True), openmp=False)
            bh.set_boundary(library.boundaries.Neumann(), mask_callback=lambda *_, mask=mask: mask)
            bh()
            dh.all_to_cpu()
            results.append(dh.cpu_arrays["u"])
        np.testing.assert_equal(*results)


@pytest.mark.parametrize("rule", [Mirror, Gather, BounceBack])
def test_links_that_meet_leave_what_a_loop_over_them_does(target, rule):
    stencil, rng = stencil_of(2, True), np.random.default_rng(0)
    dh = ps.create_data_handling((9, 8), default_target=target)
    dh.add_array("u", 9 if rule is BounceBack else 1)
    u = dh.cpu_arrays["u"][...] = np.float64(rng.integers(0, 1000, dh.fields["u"].shape))
    dh.all_to_gpu()
    is_wall = rng.random((11, 10)) < 0.45
    bh = BoundaryHandling(dh, "u", stencil)
    bh.set_boundary(rule(), mask_callback=lambda *_: is_wall)
    bh(gain=3)
    dh.all_to_cpu()
    for y, x, direction in np.ndindex(10, 11, 9):
        dx, dy = stencil[direction]
        if rule is Gather:
            if (
                is_wall[x, y]
                and 0 <= x + dx < 11
                and 0 <= y + dy < 10
                and not is_wall[x + dx, y + dy]
            ):
                u[x, y] = 2 * u[x, y] + 3 * u[x + dx, y + dy]
        elif 0 < x < 10 and 0 < y < 9 and is_wall[x + dx, y + dy] > is_wall[x, y]:
            if rule is Mirror:
                u[x + dx, y + dy] = x - u[x, y]
            else:
                u[x + dx, y + dy, stencil.index((-dx, -dy))] = u[x, y, direction]
    np.testing.assert_equal(dh.cpu_arrays["u"], u)


def test_no_link_of_a_launch_touches_what_another_writes():
    """A GPU would refuse such a list. Here, running each launch backwards changes nothing."""
    results = []
    for order in (1, -1):
        dh, bh = plate((9, 8))
        dh._host.memory.records = lambda entries, order=order: entries[::order].copy()
        for seed, rule in enumerate([Neumann, Mirror, Gather]):
            mask = np.random.default_rng(seed).random((11, 10)) < 0.3
            bh.set_boundary(rule(), mask_callback=lambda *_, mask=mask: mask)
        bh(gain=3)
        results.append(dh.cpu_arrays["u"])
    np.testing.assert_equal(*results)


def test_flags_and_masks_are_those_of_pystencils(idle_peer):
    seen = []
    for library in (ps, idle_peer):
        dh = library.create_data_handling((5, 4))
        dh.add_array("u")
        bh = library.boundaries.BoundaryHandling(dh, "u", stencil_of(2, False))
        wall, hot = library.boundaries.Neumann, library.boundaries.Dirichlet(2.0)
        flags = [
            bh.set_boundary(wall(), S[0, :]),
            bh.set_boundary(hot, S[:, 1:3], lambda x, y: x + y > 3),
            bh.set_boundary(wall(), S[2:, 1], ghost_layers=False, replace=False),
            bh.set_boundary("domain", S[-1, :]),
        ]
        masks = [bh.get_mask(None, hot), bh.get_mask(S[1:, :], "domain", inverse=True)]
        seen.append([flags, masks, dh.cpu_arrays[bh.flag_array_name], len(bh.boundary_objects)])
    np.testing.assert_equal(*seen)


def test_walls_follow_swaps_parameters_and_new_values(target):
    def ramp(data, slope=1):
        data["value"] = slope * data.midpoints(0)

    dh, bh = plate(default_target=target)
    dh.add_array_like("next", "u")
    bh.set_boundary(Neumann(), S[:, 0])
    bh.set_boundary(Dirichlet(ramp), S[:, -1])
    bh.set_boundary(Dirichlet(sp.Symbol("t")), S[0, :])
    bh(t=1)
    dh.swap("u", "next")
    bh.trigger_reinitialization_of_boundary_data(slope=10)
    bh(t=7)
    dh.all_to_cpu()
    first, second = dh.cpu_arrays["next"], dh.cpu_arrays["u"]
    assert (first[1:, 0] == first[1:, 1]).all() and (first[0, 1:-1] == 1).all()
    assert first[1:, -1].tolist() == [0.5, 1.5, 2.5, 3.5, 4.5]
    assert second[1:, -1].tolist() == [5, 15, 25, 35, 45] and (second[0, 1:-1] == 7).all()


def test_a_wall_of_one_cell_has_its_value_but_no_side_to_copy():
    dh, bh = plate((5, 5))
    before = dh.cpu_arrays["u"].copy()
    bh.set_boundary(Dirichlet(-1), S[2, 2])
    bh.set_boundary(Neumann(), S[4, 4])
    bh()
    assert np.argwhere(dh.cpu_arrays["u"] != before).tolist() == [[2, 2]]


def test_each_component_gets_its_value_in_an_array_with_more_ghost_layers():
    dh = ps.create_data_handling((3,))
    dh.add_array("u", 2, np.float32, ghost_layers=2)
    bh = BoundaryHandling(dh, "u", [(1,), (-1,)])
    bh.set_boundary(Dirichlet([1, 2]), S[0])
    bh()
    assert dh.cpu_arrays["u"][:3].tolist() == [[0, 0], [1, 2], [0, 0]]


def test_offsets_may_depend_on_a_parameter():
    class Far(Boundary):
        inner_or_boundary = False

        def __call__(self, field, direction_symbol, index_field):
            [by] = BoundaryOffsetInfo.offset_from_dir(direction_symbol, 1)
            return ps.Assignment(field[0], field[by * ps.TypedSymbol("n", "int64")])

    dh, bh = plate((5,))
    bh.set_boundary(Far(), S[0])
    bh(n=3)
    assert dh.cpu_arrays["u"][0] == 3


def test_a_checkpoint_brings_its_geometry(tmp_path):
    dh, bh = plate()
    bh.set_boundary(wall := Dirichlet(-1), S[0, 1])
    dh.save_all(tmp_path / "state")
    bh.set_boundary(wall, S[-1, :])
    bh()
    dh.load_all(tmp_path / "state")
    bh()
    assert np.argwhere(dh.cpu_arrays["u"] == -1).tolist() == [[0, 1]]


def test_the_geometry_has_one_array_for_each_name(tmp_path):
    from test_data_files import read_vti

    _, bh = plate((3,))
    bh.set_boundary(Dirichlet(1), S[1])
    bh.set_boundary(Dirichlet(2), S[3])
    bh.geometry_to_vtk(tmp_path / "g")
    _, arrays = read_vti(tmp_path / "g_00000001.vti")
    found = {name: array.ravel().tolist() for name, array in arrays.items()}
    assert found == {"Dirichlet": [1, 0, 1], "domain": [0, 1, 0]}


@pytest.mark.parametrize("inverse", [False, True])
def test_a_kernel_reads_itself_in_place_of_flagged_neighbours(inverse):
    src, dst = ps.fields("src, dst: float64[1D]")
    rule = [ps.Assignment(dst[0], src[1] - src[-1])]
    rule = add_neumann_boundary(rule, src, ps.fields("flags: uint8[1D]"), inverse_flag=inverse)
    flags, result = np.uint8([4, 1, 1, 5, 1]) ^ np.uint8(4 * inverse), np.zeros(5)
    ps.create_kernel(rule).compile()(
        src=2.0 ** np.arange(5), dst=result, flags=flags, neumann_flag=4
    )
    assert result.tolist() == [0, 4 - 2, 4 - 2, 16 - 4, 0]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda dh, bh: bh.set_boundary(Neumann, S[0, :]), TypeError, "an instance"),
        (lambda dh, bh: bh.set_boundary("wall", S[0, :]), KeyError, "'domain'"),
        (lambda dh, bh: bh.set_boundary(Dirichlet([1, 2])), ValueError, "2 values"),
        (lambda dh, bh: bh.set_boundary(Neumann(), force_flag_value=3), ValueError, "bits"),
        (lambda dh, bh: [bh.set_boundary(Dirichlet(0)) for _ in range(32)], ValueError, "taken"),
        (lambda dh, bh: (bh.set_boundary(Dirichlet(lambda _: 5), S[0, :]), bh()), TypeError, "set"),
        (lambda dh, bh: BoundaryHandling(dh, "u", [(0, 1)]), ValueError, "another name"),
        (lambda dh, bh: BoundaryHandling(dh, "u", [(1,)], "b"), ValueError, "2 axes"),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call(*plate())

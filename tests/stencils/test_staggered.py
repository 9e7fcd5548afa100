"""Fields of faces, the kernels that visit them, and finite volumes."""

import copy
import itertools

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal

import kernroof.stencils as ps

STAGGERED, FLUX = ps.FieldType.STAGGERED, ps.FieldType.STAGGERED_FLUX
RANDOM = np.random.default_rng(7)


def gradient(field):
    return sp.Matrix([ps.fd.Diff(field, axis) for axis in range(field.spatial_dimensions)])


def wrapped(inner, rank):
    return np.pad(inner, [(1, 1)] * rank + [(0, 0)] * (inner.ndim - rank), "wrap")


def test_two_cells_see_one_face_and_a_flux_with_opposite_signs():
    j, k = ps.fields("j(4): [2D]", field_type=FLUX), ps.fields("k(2, 3)", field_type=STAGGERED)
    assert (j.staggered_access("NW"), j.staggered_access("SE")) == (j(3), -j[1, -1](3))
    assert j.staggered_access((1.5, 0)) == -j[2, 0](0)
    assert k.staggered_vector_access("N") == sp.Matrix([k[0, 1](1, at) for at in range(3)])
    new = ps.StaggeredField("new", ps.Staggering.D2Q9)
    assert (new.face["e"], new.face[1, 0, "sw"]) == (new["e"], -new[0, -1, "ne"])


@pytest.mark.parametrize(("faces", "shape"), [(1, (5,)), (4, (5, 6)), (13, (4, 5, 6))])
def test_a_staggered_kernel_writes_the_faces_of_the_inner_cells(device, faces, shape):
    c = ps.fields(f"c: double[{len(shape)}D]")
    j = ps.fields(f"j({faces}): double[{len(shape)}D]", field_type=FLUX)
    scale = sp.Symbol("scale")
    rule = [ps.Assignment(j.staggered_access(d), scale * c[d]) for d in j.staggered_stencil]
    kernel = ps.create_staggered_kernel([*rule, ps.Assignment(scale, 2)]).compile()
    cells, found = RANDOM.random(shape), np.zeros((*shape, faces))
    device.run(kernel, c=cells, j=found)

    expected = np.zeros_like(found)
    for face, name in enumerate(j.staggered_stencil):
        direction = np.array(c[name].offsets, int)
        # Each face of an inner cell, and those that join two ghost cells across a corner.
        for cell in np.ndindex(shape):
            ends = np.array([cell, cell + direction])
            if (ends.min(0) >= 0).all() and (ends.max(0) < shape).all():
                is_inner = (ends.max(0) > 0) & (ends.min(0) < np.array(shape) - 1)
                expected[(*cell, face)] = 2 * cells[tuple(ends[1])] * is_inner.all()
    assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("stencil", "components"), [("D2Q5", ()), ("D2Q9", (2,)), ("D3Q15", ()), ("D3Q19", ())]
)
def test_finite_volumes_are_exact_for_a_quadratic_and_any_constant_tensor(stencil, components):
    j = ps.StaggeredField("j", ps.Staggering[stencil], index_shape=components)
    rank = j.spatial_dimensions
    c = ps.Field.create_generic("c", rank, "float64", index_shape=components)
    tensor = sp.Matrix([[3, 1, 0], [2, 2, 1], [1, 0, 4]])[:rank, :rank]
    gradients = sp.Matrix([[ps.fd.Diff(each, a) for each in c.center_vector] for a in range(rank)])
    volumes = ps.fd.FVM1stOrder(c, -tensor * gradients, [7] * len(c.center_vector))
    curvature = RANDOM.random((rank, rank))
    x = np.moveaxis(np.indices((5,) * rank), 0, -1)
    before = np.multiply.outer(np.einsum("...i,ij,...j", x, curvature, x), np.ones(components))
    after, faces = before.copy(), np.zeros(x.shape[:-1] + j.index_shape)
    ps.create_staggered_kernel(volumes.discrete_flux(j))(c=after, j=faces)
    ps.create_kernel(volumes.discrete_continuity(j), ghost_layers=1).compile()(c=after, j=faces)
    rate = (np.array(tensor, float) * (curvature + curvature.T)).sum() + 7
    assert_allclose((after - before)[(slice(1, -1),) * rank], rate)


def test_a_nonlinear_flux_conserves_the_sum_in_a_data_handling_and_in_a_program(target):
    dh = ps.create_data_handling((9, 8), periodicity=True, default_target=target)
    c, j = dh.add_array("c"), dh.add_array("j", 4, field_type=FLUX)
    flux = -sp.Symbol("k") * c.center * sp.Matrix([[2, 1], [0, 1]]) * gradient(c)
    volumes = ps.fd.FVM1stOrder(c, flux)
    fluxes = ps.create_staggered_kernel(volumes.discrete_flux(j))
    update = ps.create_kernel(volumes.discrete_continuity(j))
    start = wrapped(RANDOM.random((9, 8)), 2)
    dh.cpu_arrays["c"][...] = start
    dh.all_to_gpu()
    synchronize = dh.synchronization_function("c")
    for _ in range(5):
        dh.run_kernel(fluxes, k=0.05)
        dh.run_kernel(update)
        synchronize()
    dh.all_to_cpu()
    result = dh.gather_array("c")
    assert result.sum() == pytest.approx(start[1:-1, 1:-1].sum(), rel=1e-14)
    assert result.std() < 0.8 * start.std()

    once = start.copy()
    fluxes(c=once, j=(faces := np.zeros((11, 10, 4))), k=0.05)
    update.compile()(c=once, j=faces)
    assert_array_equal(
        ps.Program([*fluxes, update]).run(1, c=start, j=0 * faces, k=0.05)["c"], once
    )


@pytest.mark.parametrize("rank", [2, 3])
def test_vof_gives_each_neighbour_the_share_that_the_moved_cell_overlaps(device, rank):
    c, v = ps.fields(f"c, v({rank}): double[{rank}D]")
    j = ps.fields(f"j({3**rank // 2}): double[{rank}D]", field_type=FLUX)
    mass, speed = RANDOM.random((4,) * rank), RANDOM.uniform(-1, 1, (4,) * rank + (rank,))
    expected = np.zeros_like(mass)
    for shift in itertools.product((-1, 0, 1), repeat=rank):
        overlap = np.clip(1 - abs(speed - shift), 0, None).prod(-1)
        expected += np.roll(mass * overlap, shift, range(rank))

    cells, faces = wrapped(mass, rank), np.zeros((6,) * rank + j.index_shape)
    fluxes = ps.create_staggered_kernel(ps.fd.VOF(j, v, c))
    update = ps.create_kernel(ps.fd.FVM1stOrder(c).discrete_continuity(j)).compile()
    device.run(fluxes, c=cells, v=wrapped(speed, rank), j=faces)
    device.run(update, c=cells, j=faces)
    assert_allclose(cells[(slice(1, -1),) * rank], expected, atol=1e-14)


def test_the_source_of_each_component_sees_the_old_values_of_the_others():
    u, j = ps.fields("u(2)"), ps.fields("j(2, 2)", field_type=FLUX)
    update = ps.fd.FVM1stOrder(u, source=[u(1), -u(0)]).discrete_continuity(j)
    cells = np.ones((3, 3, 2))
    ps.create_kernel(update).compile()(u=cells, j=np.zeros((3, 3, 2, 2)))
    assert cells[1, 1].tolist() == [2, 0]
    with pytest.raises(ValueError, match="some would be new and some old"):
        ps.fd.FVM1stOrder(u, source=[ps.fd.diff(u(0), 0, 0), 0]).discrete_continuity(j)


def test_periodic_borders_need_a_kernel_without_the_further_face(device):
    c, j = ps.fields("c"), ps.fields("j(2)", field_type=FLUX)
    volumes = ps.fd.FVM1stOrder(c, -gradient(c) / 8)
    rules = volumes.discrete_flux(j), volumes.discrete_continuity(j)
    cells, faces = RANDOM.random((5, 6)), np.zeros((5, 6, 2))
    fluxes, dh = ps.create_staggered_kernel(rules[0]), ps.create_data_handling((3, 4))
    dh.add_array("c"), dh.add_array("j", 2)
    for attempt in (
        lambda: fluxes(c=cells, j=faces, borders=("fixed", "periodic")),
        lambda: ps.Program([*copy.deepcopy(fluxes), rules[1]], borders="zero_gradient"),
        lambda: dh.run_steps([*fluxes, rules[1]], 1, borders="periodic"),
        lambda: dh.bind(fluxes, borders="periodic"),
    ):
        with pytest.raises(ValueError, match="one more face than there are cells"):
            attempt()
    expected = cells / 2 + sum(np.roll(cells, by, axis) for by in (1, -1) for axis in (0, 1)) / 8
    step = ps.Program([ps.create_kernel(own, ghost_layers=0) for own in rules], borders="periodic")
    with device.arrays(c=cells, j=faces) as arrays:
        step.run(1, **arrays)
    assert_allclose(cells, expected)


def test_what_has_no_meaning_on_faces_is_refused():
    c, v = ps.fields("c, v(2)")
    j = ps.fields("j(2)", field_type=FLUX)
    for message, attempt in {
        "has no faces": lambda: v.staggered_access("W"),
        "no face in the direction": lambda: j.staggered_access("NE"),
        "half cells": lambda: j.staggered_access((0.3, 0)),
        "a face for each of the 8": lambda: ps.fd.VOF(j, v, c),
        "STAGGERED_FLUX": lambda: ps.fd.FVM1stOrder(c).discrete_flux(v),
        r"shape \(2, 1\)": lambda: ps.fd.FVM1stOrder(c, flux=c.center),
    }.items():
        with pytest.raises(ValueError, match=message):
            attempt()
    for message, rule in {
        "only the faces that the current cell stores": {c.center: 1},
        "also writes": {j(0): j(1), j(1): 1},
    }.items():
        with pytest.raises(ps.KernelConstraintsError, match=message):
            ps.create_staggered_kernel(rule)

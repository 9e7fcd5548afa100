"""Random numbers, against Random123's known answers, a NumPy Philox and pystencils."""

import pickle

import numpy as np
import pytest
import sympy as sp

import kernroof.stencils as ps

# The lines for "philox4x32 10" of Random123's tests/kat_vectors: counter, key and result.
KNOWN_ANSWERS = [
    "00000000 00000000 00000000 00000000 00000000 00000000 6627e8d5 e169c58d bc57ac4c 9b00dbd8",
    "ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 408f276d 41c83b0e a20bc7c6 6d5451fd",
    "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1",
]
DTYPES = ["float32", "float64"]


def philox(counter, key):
    a, b, c, d = (word.astype("uint32").astype("uint64") for word in np.broadcast_arrays(*counter))
    for turn in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        k, m = (key[0] + turn * 0x9E3779B9) % 2**32, (key[1] + turn * 0xBB67AE85) % 2**32
        a, b, c, d = second >> 32 ^ b ^ k, second % 2**32, first >> 32 ^ d ^ m, first % 2**32
    return np.stack([a, b, c, d], -1)


def uniform(words, dtype):
    if dtype == "float32":
        return words.astype(dtype) * np.float32(2**-32) + np.float32(2**-33)
    return (words[..., ::2] ^ words[..., 1::2] << 21) * 2.0**-53 + 2.0**-54


def filling(module, generator, rank, counter):
    out = module.fields(f"out({generator.vector_size}): {generator.dtype}[{rank}D]", layout="fzyx")
    numbers, draw = generator.get_random_vector(counter)
    return [draw, *(module.Assignment(out(at), numbers[at]) for at in range(generator.vector_size))]


def drawn(device, generator, shape, counter=0, **scalars):
    kernel = ps.create_kernel(filling(ps, generator, len(shape), counter)).compile()
    out = np.zeros((*shape, generator.vector_size), str(generator.dtype), order="F")
    device.run(pickle.loads(pickle.dumps(kernel)), out=out, **scalars)
    return out


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_published_vectors_are_reproduced(device, dtype):
    names = ("step", "x", "y", "z", "seed", "draw")
    step, *offsets, seed, draw = (ps.TypedSymbol(name, "uint32") for name in names)
    for line in KNOWN_ANSWERS:
        words = [int(word, 16) for word in line.split()]
        assert philox(words[:4], words[4:6]).tolist() == words[6:]
        generator = ps.random.Philox("g", dtype, seed, offsets)
        # The key's second word counts the draws, and these would take billions.
        generator._draws = draw
        given = dict(zip(names, words, strict=False))
        found = drawn(device, generator, (40, 1, 1), step, **given)[0, 0, 0]
        assert (found == uniform(np.array(words[6:], "uint64"), dtype)).all()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(3,), (67, 5), (90, 70, 50)])
def test_each_cell_and_draw_has_its_own_numbers(device, dtype, shape):
    generator = ps.random.Philox("g", dtype, seed=sp.Symbol("seed"), offsets=(-2, 7, 0))
    x, y, z = [*(np.indices(shape).T + (-2, 7, 0)[: len(shape)]).T, 0, 0][:3]
    for draw in range(2):
        found = drawn(device, generator, shape, sp.Symbol("t") + 1, seed=2**32 - 5, t=8)
        assert (found == uniform(philox((9, x, y, z), (2**32 - 5, draw)), dtype)).all()


def test_parts_of_a_periodic_domain_agree_with_the_whole(device):
    def part(shape, x, y):
        offsets, cells = sp.symbols("x, y"), (sp.Symbol("n"), None)
        generator = ps.random.Philox("g", "float32", 3, offsets, (True, False), cells)
        return drawn(device, generator, shape, x=x, y=y, n=50)

    whole = part((50, 30), 0, 0)
    assert (part((21, 9), 17, 20) == whole[17:38, 20:29]).all()
    assert (part((52, 30), -1, 0) == whole[[-1, *range(50), 0]]).all()


def test_an_index_list_gets_the_numbers_of_its_cells():
    cells = np.array([(3, 4), (0, 1)], [("x", "i4"), ("y", "i4")])
    listed = ps.Field.create_generic("cells", 1, cells.dtype, field_type=ps.FieldType.INDEXED)
    rule, out = filling(ps, ps.random.Philox("g", "float64", 1), 2, 6), np.zeros((5, 5, 2))
    ps.create_kernel(rule, index_field=listed).compile()(out=out, cells=cells)
    expected = uniform(philox((6, cells["x"], cells["y"], 0), (1, 0)), "float64")
    assert (out[cells["x"], cells["y"]] == expected).all()


def test_float32_numbers_stay_so_in_a_float64_sum_and_through_simplification(device):
    f, total = ps.fields("f: float64[1D]"), ps.TypedSymbol("total", "float64")
    numbers, draw = ps.random.Philox("g", "float32", 1).get_random_vector(sp.Symbol("t") + 1)
    main = [ps.Assignment(f.center, numbers[3]), ps.AddReductionAssignment(total, numbers[0] ** 2)]
    rule = ps.simp.sympy_cse(ps.AssignmentCollection(main, [draw])).new_without_subexpressions()
    values, result = np.zeros(100_000), np.zeros(1)
    device.run(ps.create_kernel(rule).compile(), f=values, total=result, t=1)
    assert (values == uniform(philox((2, np.arange(100_000), 0, 0), (1, 0)), "float32")[:, 3]).all()
    assert result[0] / values.size == pytest.approx(1 / 3, abs=0.005)


def test_the_numbers_are_those_of_pystencils(device):
    real = pytest.importorskip("pystencils")
    for dtype in DTYPES:
        generator = real.random.Philox("g", dtype, 77, (4, -1), (True, False), (9, None))
        generator.get_random_vector(0)
        rule = filling(real, generator, 2, real.TypedSymbol("t", "int64"))
        ours, theirs = (np.zeros((33, 6, generator.vector_size), dtype, order="F") for _ in "ab")
        device.run(ps.create_kernel(rule).compile(), out=ours, t=12)
        real.create_kernel(rule).compile()(out=theirs, t=12)
        assert (ours == theirs).all()


def test_a_fluctuating_lattice_boltzmann_rule_gives_pystencils_result(device):
    lbmpy, real = pytest.importorskip("lbmpy"), pytest.importorskip("pystencils")

    def rule(module):
        config = lbmpy.LBMConfig(
            stencil=lbmpy.LBStencil("D2Q9"),
            method=lbmpy.Method.MRT,
            relaxation_rates=[1.2] * 4,
            compressible=True,
            zero_centered=False,
            fluctuating={"temperature": 1e-4, "rng": module.random.Philox("g", "float64", 5)},
        )
        return lbmpy.create_lb_update_rule(lbm_config=config)

    src = np.asfortranarray(1 + np.random.default_rng(0).random((20, 7, 9))) / 13
    theirs = np.zeros_like(src)
    real.create_kernel(rule(real)).compile()(src=src, dst=theirs, time_step=3)
    for module in (real, ps):
        ours = np.zeros_like(src)
        device.run(ps.create_kernel(rule(module)).compile(), src=src, dst=ours, time_step=3)
        np.testing.assert_allclose(ours, theirs, atol=1e-14)


def test_bad_generators_are_refused():
    options = {
        "float32 or float64": {"dtype": "int32"},
        "32 bits": {"seed": 2**32},
        "must be an integer": {"offsets": [0.5]},
        "num_cells must give": {"periodicity": [False, True], "num_cells": [4]},
        "positive": {"periodicity": [True], "num_cells": [0]},
    }
    for message, given in options.items():
        with pytest.raises((ValueError, TypeError), match=message):
            ps.random.Philox(**{"name": "g", "dtype": "float32", "seed": 0, **given})
    first, second = (filling(ps, ps.random.Philox("g", "float32", seed), 1, 0) for seed in (1, 2))
    with pytest.raises(ps.KernelConstraintsError, match="'g_0' is assigned twice"):
        ps.create_kernel([first, second[0]])
    with pytest.raises(ps.KernelConstraintsError, match="'g_0'"):
        ps.create_kernel(first[1:])

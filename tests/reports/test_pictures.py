"""Marks lie where the data says. Each chart is read back through the labels of its own axes."""

import html
import json
import os
import re
from pathlib import Path

import numpy as np
import pytest

import kernroof
import kernroof.stencils as ps
import pictures
from kernroof.bench.results import BenchmarkResult
from pictures import H100, HOSTILE, JACOBI, MACHINE, Chart


def near(expected, **tolerances):
    """Coordinates are rounded to a hundredth of a pixel."""
    return pytest.approx(np.array(expected, float), **{"rel": 1e-3} | tolerances)


def places(points):
    return np.array(sorted(point[1:] for point in points))


@pytest.mark.parametrize("count", [1, 8, 50])
def test_each_kernel_lies_at_its_intensity_and_rate_below_its_own_roof(count):
    kernels = pictures.foreign_kernels(count, seed=count)
    chart = Chart(kernels, "roofline")
    points = {tip.rpartition(": ")[0]: (x, y) for tip, x, y in chart.points()}
    assert len(points) == count
    for kernel in kernels:
        assert points[kernel["name"]] == near(
            [kernel["flops"] / kernel["bytes"], kernel["flops"] / kernel["time_s"]]
        )
    roofs = sorted(chart.y(dash.get("y1")) for dash in chart.all("roof"))
    assert roofs == near(sorted(kernel["flops"] / kernel["roof_s"] for kernel in kernels))


def test_the_roofline_has_every_level_and_peak_of_a_machine():
    lines, gpu = Chart(H100, "roofline").lines("ceiling"), H100["details"]["gpu"]
    slopes = {
        "memory 3.06 TB/s": H100["memory_bytes_per_s"],
        "L2 7.51 TB/s": H100["caches"][0]["copy_bytes_per_s"],
        "L1 read 33.3 TB/s": gpu["l1_read_bytes_per_s"],
    }
    for name, rate in slopes.items():
        assert [y / x for x, y in lines[name]] == near([rate, rate])
    for name, rate in [
        ("float64 30.8 TFLOP/s", H100["flops_per_s"]["float64"]),
        ("tensor fp8 1.24 PFLOP/s", gpu["tensor_cores"][-1]["flops_per_s"]),
    ]:
        assert [y for _, y in lines[name]] == near([rate, rate])


def test_a_kernel_without_counts_has_no_point_but_is_counted_and_listed():
    kernels = pictures.foreign_kernels(4)
    kernels[2]["flops"] = 0
    kernels[3] |= dict.fromkeys(["bytes", "flops", "roof_s", "fraction_of_roof", "limiter"])
    chart = Chart(kernels, "roofline")
    assert len(chart.points()) == 2
    assert "No point: 2 kernels without FLOPs or bytes" in chart.texts("key")
    shares = [end for *_, end in Chart(kernels, "share").bars()]
    assert shares == near([kernel["fraction_of_roof"] for kernel in kernels[:3]])
    assert f"<h2>4. {html.escape(kernels[3]['name'])}</h2>" in kernroof.draw(kernels).to_html()


def test_an_analysis_draws_its_own_figures_and_code_and_an_older_file_what_it_has(device):
    src, dst = ps.fields("src, dst: float32[2D]")
    rule = ps.Assignment(dst[0, 0], src[1, 0] + src[-1, 0])
    kernel = ps.create_kernel(rule, function_name="<script>").compile()
    machine = "h100" if device.name == "gpu" else "epyc-zen5"
    with device.arrays(src=np.ones((64, 64), "f4"), dst=np.ones((64, 64), "f4")) as arrays:
        found = kernroof.analyze(kernel, machine=machine, **arrays)
        assert found.source == kernel.source(device.name, **arrays)

    [(_, x, y)] = Chart(found, "roofline").points()
    assert (x, y) == near([found.flops / found.bytes, found.flops / found.time_s])
    ends = {tip.partition(":")[0]: end for tip, _, end in Chart(found, "breakdown").bars()}
    totals = [found.time_s, found.roof_s, found.prediction["time_s"]]
    assert [ends[name] for name in ("measured", "roof", "predicted")] == near(
        totals, abs=max(totals) / 1e4
    )
    assert found.ranked_samples_s[0] <= found.time_s <= found.ranked_samples_s[-1]
    assert html.escape(found.source, quote=False).replace('"', "&quot;") in found.to_html()
    assert "<script" not in found.to_html() + found._repr_html_() + found.to_svg()
    assert html.escape(found.verdict, quote=False) in found._repr_html_()

    older = json.loads(found.to_json())
    del older["results"][0]["ranked_samples_s"], older["results"][0]["source"]
    assert kernroof.draw(older).charts == ["roofline", "breakdown"]


def test_the_terms_of_the_classical_ecm_model_follow_each_other_up_to_the_prediction():
    options = {"machine": MACHINE, "predictor": "LC", "incore_model": "analytic"}
    found = kernroof.model(JACOBI, M=3000, N=2000, models=["ECM", "RooflineFLOP"], **options)
    bars = {tip.partition(":")[0]: ends for tip, *ends in Chart(found, "breakdown").bars()}
    start = found.in_core[0]["non_overlapping_cycles"]
    for link in found.links:
        assert bars[link["name"]] == near([start, start + link["cycles"]])
        start += link["cycles"]
    assert bars["predicted"] == near([0, start], abs=0.01) and start == near(found.ecm["cycles"])

    # An iteration has 4 FLOP, and moves 3 doubles through memory.
    [(_, x, y)] = [point for point in Chart(found, "roofline").points() if "MEM" in point[0]]
    assert (x, y) == near([4 / 24, found.rooflines[0]["flops_per_s"]])


def test_a_sweep_has_predictions_measurements_and_the_sizes_where_conditions_break():
    options = {"machine": MACHINE, "predictor": "LC", "incore_model": "analytic"}
    sizes = [100, 700, 5000, 40_000]
    found = [kernroof.model(JACOBI, M=30_000, N=size, models="ECM", **options) for size in sizes]
    results = [json.loads(prediction.to_json())["results"][0] for prediction in found]
    for made_up, result in zip([50, 70, 60, 90], results, strict=True):
        result["benchmark"] = {"cycles": made_up}
    chart = Chart(results[::-1], "sweep")
    cycles = [prediction.ecm["cycles"] for prediction in found]
    assert np.array(chart.lines("curve")["ECM"]) == near(list(zip(sizes, cycles, strict=True)))
    measured = places(point for point in chart.points() if point[0].startswith("measured"))
    assert measured == near([(100, 50), (700, 70), (5000, 60), (40_000, 90)])

    exact = kernroof.model(JACOBI, M=30_000, N=700, models="LC", machine=MACHINE)
    limits = [cache["largest_sizes"]["N"] for cache in exact.layer_conditions[0]["caches"]]
    marks = [at for tip, at in chart.rules().items() if "reuse across j" in tip]
    assert len(marks) >= 2 and marks == near(
        [limit for limit in limits if limit < sizes[-1]], rel=0.005
    )


def test_crossed_sizes_give_a_sweep_for_each_value_of_the_other():
    cases = [{"M": m, "N": n} for m in (50, 900) for n in (100, 1000, 10_000)]
    found = [kernroof.model(JACOBI, sizes, machine=MACHINE, models="LC") for sizes in cases]
    for name, own in [("traffic", found[:3]), ("traffic-2", found[3:])]:
        chart = Chart(found, name)
        assert chart.texts("subject")[0].endswith(f"M={own[0].constants['M']}")
        lines = [
            prediction.links[2]["loaded_lines"] + prediction.links[2]["stored_lines"]
            for prediction in own
        ]
        assert [y for _, y in chart.lines("curve")["L3-MEM"]] == near(lines, abs=0.001)


def test_a_histogram_has_each_sample_in_its_bin_and_names_the_outliers():
    usual = np.random.default_rng(1).normal(1e-3, 2e-5, 195)
    samples = [*usual, 0.01, 0.01, 0.02, 0.02, 0.05]
    result = {"time_s": np.median(samples), "samples_s": samples}
    chart = Chart(result, "samples")
    shares = [chart.y(bar.get("y")) for bar in chart.all("bin")]
    for (_, low, high), share in zip(chart.bars("bin"), shares, strict=True):
        assert 200 * share == near(np.sum((low - 5e-9 < usual) & (usual < high + 5e-9)), abs=0.01)
    assert sum(shares) == near(0.975)
    assert list(chart.rules().values()) == near([np.median(samples)], rel=1e-5)
    assert chart.texts("key") == ["Not drawn: about 2.5%, 10.0 ms to 50.0 ms"]


def test_changes_lie_within_their_intervals_with_the_regression_first():
    chart = Chart(pictures.changes(), "changes")
    assert chart.texts("name") == ["copy", HOSTILE, "sum"]
    assert [x for _, x, _ in chart.points()] == near([0.31, -0.2, 0.004], abs=1e-4)
    spans = [chart.x(span.get(end)) for span in chart.all("span") for end in ("x1", "x2")]
    assert spans == near([0.30, 0.325, -0.21, -0.185, -0.006, 0.019], abs=1e-4)
    assert chart.rules()["threshold 2.0%"] == near(0.02, abs=1e-4)
    assert len({point.get("d") for point in chart.all("point")}) == 3, (
        "only colour tells verdicts apart"
    )


@pytest.mark.parametrize("results", [pictures.copy_samples(), pictures.copy_summary()])
def test_a_copy_rate_is_its_size_over_its_median_time_without_the_warm_up(results):
    lines = Chart(results, "sizes").lines("curve")
    assert {line.split()[0] for line in lines} == {"System", "Pinned"}
    for name, points in lines.items():
        rates = [size / pictures.copy_time(name.split()[0], size) for size, _ in points]
        assert len(points) >= 5 and [y for _, y in points] == near(rates, abs=1e7)


def test_a_file_of_nvbench_itself_is_drawn_against_its_axis():
    if not (folder := os.environ.get("KERNROOF_REFERENCE_DATA")):
        pytest.skip("KERNROOF_REFERENCE_DATA does not name the folder of NVBench's files")
    result = BenchmarkResult.from_json(Path(folder, "nvbench/h100/sweep.json"))
    timed = [state for state in result["negate"] if state.samples]
    expected = [
        (2 ** int(re.search(r"=(\d+)", state.name())[1]), np.median(state.samples))
        for state in timed
    ]
    assert places(Chart(result, "times").points()) == near(sorted(expected), rel=0.003)


def test_a_measurement_and_a_comparison_draw_themselves(tmp_path):
    found = kernroof.measure(lambda: sum(range(50)), samples=12, device="cpu")
    in_order = [y for *_, y in Chart(found, "order").points()]
    assert in_order == near(found.samples, abs=max(found.samples) / 1000)
    assert found.to_html(tmp_path / "page.html") is None
    assert (tmp_path / "page.html").read_text("utf-8") == kernroof.draw(found.to_json()).to_html()
    with pytest.raises(ValueError, match=r"end its name in \.svg"):
        found.to_svg(tmp_path / "chart.pdf")
    both = kernroof.compare(int, lambda: sum(range(50)), budget=0.01, device="cpu")
    assert [x for _, x, _ in Chart(both, "changes").points()] == near([both.change], rel=0.01)
    assert all("<svg" in result._repr_html_() for result in (found, both))


@pytest.mark.parametrize(
    ("results", "error", "words"),
    [
        ([], ValueError, "nothing to draw"),
        ([3], TypeError, "but got 'int'"),
        (["absent.json"], FileNotFoundError, "absent.json"),
        (['{"format": 1, "resu'], ValueError, "damaged"),
        ([H100, pictures.changes()], ValueError, "machines and a comparison do not go on one page"),
    ],
)
def test_what_cannot_be_drawn_is_refused_with_the_reason(results, error, words):
    with pytest.raises(error, match=words):
        kernroof.draw(*results)

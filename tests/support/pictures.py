"""Made-up results to draw, and reading a chart back as a person does: by the labels of its axes."""

import json
import math
import random
import re
import xml.etree.ElementTree as ET

import numpy as np

import kernroof
from paths import ROOT

[H100] = json.loads((ROOT / "crates/machine/shipped/h100.json").read_text("utf-8"))["results"]
MACHINE = ROOT / "crates/model/tests/cpu/small.yml"
JACOBI = """\
double a[M][N], b[M][N], s;
for (int j = 1; j < M - 1; ++j)
    for (int i = 1; i < N - 1; ++i)
        b[j][i] = (a[j][i - 1] + a[j][i + 1] + a[j - 1][i] + a[j + 1][i]) * s;
"""
HOSTILE = "<script>document.title='run'</script>\"'&lt;</title></svg><img src=x>"


def foreign_kernels(count, seed=1):
    """With only the keys that every analysis has, under the shipped H100's ceilings."""
    draw, results = random.Random(seed), []
    long = "void at::native::vectorized_elementwise_kernel<4, at::native::GeluCUDAKernelImpl>"
    for number in range(count):
        size = 10 ** draw.uniform(5, 9)
        flops = size * draw.choice([0.125, 0.25, 10 ** draw.uniform(-1.5, 2.5)])
        roofs = {
            "memory": size / H100["memory_bytes_per_s"],
            "compute": flops / H100["flops_per_s"]["float32"],
        }
        limiter, share = max(roofs, key=roofs.get), draw.uniform(0.1, 0.95)
        name = HOSTILE if number == 1 else f"{draw.choice([long, 'softmax', '行列積'])}_{number}"
        results.append(
            {"name": name, "device": "Made-up GPU", "time_s": roofs[limiter] / share}
            | {"bytes": size, "flops": flops, "roof_s": roofs[limiter]}
            | {"fraction_of_roof": share, "limiter": limiter}
        )
    results[0]["machine"] = H100
    return results


def copy_time(memory, size):
    return 5e-6 + size / {"System": 10e9, "Pinned": 50e9, "Device": 1000e9}[memory]


def copy_samples():
    """Each case has a very slow warm-up, and three samples around `copy_time`."""
    return [
        {"device_codename": "Made-up GPU", "mem_type": memory, "engine": "CopyEngine"}
        | {"copy_method": way, "warm_up": factor == 50, "bytes": size}
        | {"copy_ns": round(1e9 * factor * copy_time(memory, size))}
        for memory in ("System", "Pinned")
        for way in ("HostToDevice", "DeviceToHost")
        for size in (4**power for power in range(6, 16, 2))
        for factor in (50, 1.2, 0.98, 1)
    ]


def copy_summary():
    def line(memory):
        sizes = [
            {"bytes": 4**power, "time_s": copy_time(memory, 4**power)} for power in range(2, 15)
        ]
        rate = sizes[-1]["bytes"] / sizes[-1]["time_s"]
        ways = {"to_device": rate, "to_host": 0.9 * rate, "both_ways": 1.5 * rate}
        rates = {f"{way}_bytes_per_s": rate for way, rate in ways.items()}
        return {"mem_type": memory, "engine": "CopyEngine", "to_device_by_size": sizes} | rates

    lines = [line(memory) for memory in ("System", "Pinned", "Device")]
    return {"device": "Made-up GPU", "bytes": 4**14, "nominal_bytes_per_s": 63e9, "rates": lines}


def changes():
    rows = [("copy", 0.31, "slower"), (HOSTILE, -0.2, "faster"), ("sum", 0.004, "same")]
    results = [
        {"name": name, "kind": "cold", "old_s": 10.0**-at, "new_s": 10.0**-at * (1 + change)}
        | {"change": change, "interval": [change - 0.01, change + 0.015], "verdict": verdict}
        | {"regression": verdict == "slower"}
        for at, (name, change, verdict) in enumerate(rows, 2)
    ]
    return {"format": 1, "threshold": 0.02, "results": results}


PREFIXES = {"n": 1e-9, "µ": 1e-6, "m": 1e-3, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
PREFIXES |= {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "": 1}


def worth(unit):
    prefixed = re.fullmatch(r"(.*?)(s|B|B/s|FLOP/s|It/s|Elem/s)", unit)
    return PREFIXES.get(prefixed[1], 1) if prefixed else 0.01 if unit == "%" else 1


def meaning(label):
    number, _, unit = label.replace("−", "-").partition(" ")
    power = re.fullmatch(r"(?:(.+)×)?(2|10)([⁻⁰¹²³⁴-⁹]+)", number)
    if not power:
        return float(number) * worth(unit)
    exponent = int(power[3].translate(str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789")))
    return float(power[1] or 1) * int(power[2]) ** exponent


class Chart:
    """An SVG file, with its marks in the base units of its axes."""

    def __init__(self, results, name):
        self.root = ET.fromstring(kernroof.draw(results).to_svg(chart=name))
        self.x, self.y = self._axis("x"), self._axis("y")

    def all(self, kind):
        return [element for element in self.root.iter() if element.get("class") == kind]

    def texts(self, kind):
        return [element.text for element in self.all(kind) if element.text]

    def _axis(self, name):
        """From a pixel to its value. A chart of rows has no y axis."""
        if not self.all(f"{name}-tick"):
            return lambda pixel: None
        unit = re.search(r"\((.*)\)$", self.texts(f"{name}-title")[0])
        ticks = {float(tick.get(name)): meaning(tick.text) for tick in self.all(f"{name}-tick")}
        pixels, values = np.array(list(ticks.items())).T
        values *= worth(unit[1] if unit else "")
        assert len(pixels) > 2, "two ticks do not tell a linear axis from a logarithmic one"
        is_linear = np.allclose(np.diff(values, 2), 0, atol=np.ptp(values) * 1e-6)
        forth, back = (np.array, float) if is_linear else (np.log, math.exp)
        line = np.polynomial.Polynomial.fit(forth(values), pixels, 1)
        assert np.allclose(line(forth(values)), pixels, atol=0.02), f"{ticks} are on no scale"
        return lambda pixel: back((line - float(pixel)).roots()[0])

    def points(self):
        """What each says under the mouse, its x and its y."""
        found = [
            (point[0].text, re.findall(r"[\d.]+", point.get("transform")))
            for point in self.all("point")
        ]
        return [(tip, self.x(x), self.y(y)) for tip, (x, y) in found]

    def lines(self, kind):
        corners = {curve[0].text: curve.get("points").split() for curve in self.all(kind)}
        return {
            name: [(self.x(point.split(",")[0]), self.y(point.split(",")[1])) for point in line]
            for name, line in corners.items()
        }

    def bars(self, kind="bar"):
        """What each says under the mouse, and the values of its two ends."""
        edges = [
            (bar[0].text, float(bar.get("x")), float(bar.get("width"))) for bar in self.all(kind)
        ]
        return [(tip, self.x(left), self.x(left + width)) for tip, left, width in edges]

    def rules(self):
        return {rule[0].text: self.x(rule.get("x1")) for rule in self.all("rule")}

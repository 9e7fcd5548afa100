"""Keeps the counts that `collect` has saved, for the tests of the rules in crates/causes.

python -m benchmarks.causes.record FOLDER/fitted
"""

import json
import sys
from pathlib import Path

from .score import kernels_in_turn

RECORDED = Path(__file__).parents[2] / "crates/causes/tests/recorded.jsonl"
KEYS = ("symbol", "time_s", "grid", "block", "registers", "shared_bytes", "bounds", "counts")


def line(name, flaw, kernel):
    finding = {key: kernel[key] for key in KEYS} | {"symbol": kernel["name"]}
    finding["code"] = {"compiled": (kernel["code"] or {}).get("compiled")}
    exact = json.dumps({"name": name, "flaw": flaw, "finding": finding})
    rounded = json.loads(exact, parse_float=lambda text: float(f"{float(text):.4g}"))
    return json.dumps(rounded, separators=(",", ":")) + "\n"


def main(folder):
    facts, lines = json.loads((folder / "facts.json").read_text()), []
    flawed, mended, healthy = (
        kernels_in_turn(folder / f"{name}.json") for name in ("flawed", "mended", "healthy")
    )
    for (name, pair), kernel in zip(facts["pairs"].items(), flawed, strict=True):
        flaw = {"kind": pair["cause"], "gain": pair["flawed_s"] / pair["mended_s"]}
        lines.append(line(name, flaw, kernel))
    for name, kernel in zip(facts["healthy"], healthy, strict=True):
        lines.append(line(name, None, kernel))
    filter_ = mended[list(facts["pairs"]).index("one_pixel")]
    lines.append(line("mended filter", None, filter_))
    RECORDED.write_text("".join(lines))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

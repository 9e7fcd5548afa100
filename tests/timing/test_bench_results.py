"""kernroof.bench.results, on NVBench's own files and on damaged ones."""

import json
import os
import statistics
import struct
from pathlib import Path

import pytest

from kernroof.bench.results import BenchmarkResult


@pytest.fixture
def reference():
    folder = Path(os.environ.get("KERNROOF_REFERENCE_DATA", "/nonexistent")) / "nvbench"
    if not folder.is_dir():
        pytest.skip("needs NVBench's files in $KERNROOF_REFERENCE_DATA/nvbench")
    return folder


def test_the_samples_of_nvbench_give_its_own_means(reference):
    result = BenchmarkResult.from_json(reference / "h100" / "sweep.json", metadata="mine")
    assert (list(result), result.metadata) == (["negate", "host_only"], "mine")
    assert result.devices[0].name == "NVIDIA H100 80GB HBM3"
    means = result.centers(statistics.mean)
    assert means["negate"]["Elements[pow2]=26 T=f4"] == pytest.approx(319.646e-6, rel=1e-5)
    assert means["negate"]["Elements[pow2]=26 T=f8"] is None
    assert means["host_only"][""] == pytest.approx(30.718e-6, rel=1e-4)
    first = result["negate"][0]
    assert first.center_with_frequencies(lambda _, rates: max(rates)) == pytest.approx(2e9, rel=0.1)
    assert first.bw == pytest.approx(0.0364, abs=1e-4)


def test_type_axes_and_several_gpus_keep_their_states_apart(reference):
    path = reference / "test_ref.json"
    entries = json.loads(path.read_text())["benchmarks"]
    centers = BenchmarkResult.from_json(path).centers(min)
    assert list(map(len, centers.values())) == [len(entry["states"]) for entry in entries]


def document(size="2", kind="int64"):
    data = [
        {"name": "filename", "type": "string", "value": "0.bin"},
        {"name": "size", "type": kind, "value": size},
    ]
    state = {"name": "", "summaries": [{"tag": "nv/json/bin:nv/cold/sample_times", "data": data}]}
    return json.dumps({"benchmarks": [{"name": "größe", "states": [state]}]}, ensure_ascii=False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_any_encoding_is_read_and_a_missing_sample_file_is_none(tmp_path, encoding):
    (tmp_path / "out.json").write_text(document() + "\r\n", encoding)
    assert BenchmarkResult.from_json(tmp_path / "out.json").centers(max) == {"größe": {"": None}}
    (tmp_path / "0.bin").write_bytes(struct.pack("<2f", 1, 2))
    assert BenchmarkResult.from_json(tmp_path / "out.json").centers(max) == {"größe": {"": 2}}


@pytest.mark.parametrize(
    ("text", "sample_bytes", "message"),
    [
        (document()[:-9], 8, "cut short"),
        ("[]", 8, "not in NVBench's format"),
        ('{"benchmarks": [{"name": "BM_copy", "real_time": 1}]}', 8, "not in NVBench's format"),
        (document(size="two"), 8, "is no int64"),
        (document(kind="int128"), 8, "unknown type"),
        (document(), 7, "multiple of 4"),
        (document(), 12, "holds 3 values"),
    ],
)
def test_damage_is_a_value_error_that_names_it(tmp_path, text, sample_bytes, message):
    (tmp_path / "out.json").write_text(text, "utf-8")
    (tmp_path / "0.bin").write_bytes(bytes(sample_bytes))
    with pytest.raises(ValueError, match=message):
        BenchmarkResult.from_json(tmp_path / "out.json")


def test_a_result_comes_only_from_a_file_or_empty():
    assert len(BenchmarkResult.empty()) == 0
    with pytest.raises(TypeError, match="from_json"):
        BenchmarkResult()

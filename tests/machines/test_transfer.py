"""`kernroof copy` and `kernroof.transfer`. No test here uses Unified memory."""

import csv
import json
import os
import signal
import socket
import subprocess
import sys
import warnings

import pytest

from kernroof import transfer

COLUMNS = (
    "hostname,device_codename,mem_type,page_type,memory_node,copy_method,warm_up,"
    "transfers_overlap,bytes,malloc_ns,pin_ns,mlock_ns,copy_ns,"
)
COMMAND = [sys.executable, "-m", "kernroof", "copy"]
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def copy(flags, folder=None, **environment):
    done = subprocess.run(
        [*COMMAND, *flags.split()],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        encoding="utf-8",
    )
    print(f"$ kernroof copy {flags}\n{done.stdout}{done.stderr}")
    return done


def sweep(**choices):
    """The rows and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        rows = transfer.sweep(**choices)
    remarks = [str(warning.message) for warning in caught]
    print(*rows, *remarks, sep="\n")
    return rows, remarks


@pytest.mark.parametrize("flags", ["--json old", "--csv old", "--mem-type pinned --copy-size 1,2"])
def test_without_a_gpu_the_command_says_so_and_leaves_files_alone(flags, tmp_path):
    earlier = '{"format": 1, "results": [{"bytes": 8, "copy_ns": 9}]}'
    if "csv" in flags:
        earlier = "hostname,device_codename,mem_type,page_type\n"
    (tmp_path / "old").write_text(earlier)
    done = copy(flags, tmp_path, **NO_GPU)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("error: ") and "NVIDIA driver" in done.stderr
    assert (tmp_path / "old").read_text() == earlier


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--mem-type Pinned,Fast", '"Fast" is no memory type: choose from System, Numa,'),
        ("--copy-size 1GiB..4KiB", "nor a rising range"),
        ("--copy-size 0", '"0" is no size'),
        ("--repeat 0", "at least one repeat"),
        ("--mem-type System --page-type Huge2MB", "applies only to Numa and NumaPinned"),
        ("--peer-id 1", "applies only to Device"),
        ("--csv - --json -", "cannot both go to standard output"),
        ("--json absent/out.json", "give --json another file"),
    ],
)
def test_a_wrong_flag_is_refused_before_the_gpu_is_looked_for(flags, words):
    done = copy(flags, **NO_GPU)
    assert done.returncode == 2 and words in done.stderr


@pytest.mark.parametrize(
    ("choices", "kind", "words"),
    [
        ({"copy_direction": "up"}, ValueError, "is no direction"),
        ({"mem_type": []}, ValueError, "at least one memory type"),
        ({"copy_size": [4096, -1]}, ValueError, "-1 B"),
        ({"copy_size": 1.5}, TypeError, "integer"),
        ({"repeat": -1}, ValueError, "repeat must be"),
        ({"device_id": 4000}, RuntimeError, "GPU"),
    ],
)
def test_a_wrong_argument_raises(choices, kind, words):
    with pytest.raises(kind, match=words):
        transfer.sweep(**choices)


@pytest.mark.gpu
def test_the_summary_has_every_type_and_figures_that_fit_together(tmp_path):
    done = copy("--json summary.json", tmp_path)
    assert done.returncode == 0 and "Pinning 256 MiB takes" in done.stdout
    (result,) = json.loads((tmp_path / "summary.json").read_text())["results"]
    print(result)
    types = [line["mem_type"] for line in result["rates"]]
    assert types == ["System", "Numa", "NumaPinned", "Pinned", "Pinned", "Device"]
    for line in result["rates"]:
        assert 0 < line["latency_s"] < result["bytes"] / line["to_device_bytes_per_s"]
        assert 8 < line["half_rate_bytes"] < result["bytes"]
    assert result["load_latency_s"] > 0


@pytest.mark.gpu
def test_the_csv_has_each_sample_and_a_failed_case_stops_no_other(tmp_path):
    types = "System,Numa,NumaPinned,Pinned,Device"
    done = copy(f"--mem-type {types} --copy-size 1,1000TiB --repeat 2 --csv out.csv", tmp_path)
    assert done.returncode == 1
    assert done.stderr.count("1000 TiB is needed, and GPU 0 has") == 15
    text = (tmp_path / "out.csv").read_text()
    print(text)
    assert text.startswith(COLUMNS)
    rows = list(csv.DictReader(text.splitlines()))
    assert [row["warm_up"] for row in rows] == ["true", "false", "false"] * 15
    for row in rows:
        assert (row["hostname"], row["bytes"]) == (socket.gethostname(), "1048576")
        assert int(row["copy_ns"]) > 0 and int(row["malloc_ns"]) > 0
        is_placed = row["mem_type"].startswith("Numa")
        assert bool(row["page_type"]) == bool(row["memory_node"]) == is_placed
        assert bool(row["mlock_ns"]) == (is_placed and "mlock of" not in done.stderr)
        assert bool(row["pin_ns"]) == (row["mem_type"] == "NumaPinned")
        assert bool(row["transfers_overlap"]) == (row["copy_method"] == "Bidirectional")


@pytest.mark.gpu
def test_both_engines_deliver_every_byte_of_awkward_sizes():
    sizes = [2, 17, 4099, 9 * 2**20 + 7]
    rows, remarks = sweep(
        mem_type=["NumaPinned", "Pinned", "Device"],
        engine="CopyEngine,Kernel",
        copy_size=sizes,
        repeat=1,
    )
    assert not [remark for remark in remarks if "left out" in remark]
    assert [row["bytes"] for row in rows if not row["warm_up"]] == sizes * 18


@pytest.mark.gpu
def test_only_pinned_memory_goes_both_ways_at_once():
    rows, remarks = sweep(
        mem_type=["System", "Pinned"], copy_direction="Bidirectional", copy_size="64", repeat=2
    )
    overlapped = {row["mem_type"] for row in rows if row["transfers_overlap"]}
    assert overlapped == {"Pinned"}
    assert remarks[0].startswith("System Bidirectional 64 MiB: the two directions did not overlap")


@pytest.mark.gpu
def test_each_page_type_is_measured_or_says_what_it_lacks():
    pages = ["Small", "TransparentHuge", "Huge2MB"]
    rows, remarks = sweep(page_type=pages, copy_direction="HostToDevice", copy_size="4", repeat=1)
    measured = {row["page_type"] for row in rows}
    assert "Small" in measured
    for page in set(pages) - measured:
        assert any(f"({page} pages" in remark and "left out" in remark for remark in remarks)


@pytest.mark.gpu
def test_a_sweep_without_any_row_raises_with_the_reasons():
    with pytest.raises(RuntimeError, match="node 1023 is needed"):
        transfer.sweep(mem_location=1023, copy_size=4096)
    with pytest.raises(RuntimeError, match="cannot reach System memory"):
        transfer.sweep(mem_type="System", engine="Kernel", copy_size=4096)


@pytest.mark.gpu
def test_rows_arrive_as_they_are_measured_and_ctrl_c_ends_the_run():
    flags = ["--copy-size", "1", "--repeat", "1000000", "--csv", "-"]
    # A shell's background job inherits an ignored SIGINT.
    program = (
        "import runpy, signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
        "runpy.run_module('kernroof', run_name='__main__')"
    )
    command = [sys.executable, "-c", program, "copy", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline().startswith(COLUMNS)
            process.send_signal(signal.SIGINT)
            assert process.wait(timeout=20) == 130
            assert process.stdout.read().endswith(",CopyEngine,0,\n")
        finally:
            process.kill()

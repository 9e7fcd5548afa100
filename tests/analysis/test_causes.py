"""Causes and the roof of the needed work, on a simulated GPU. crates/causes tests each rule."""

import re

from pytest import approx

# Of the shipped machine file.
NOMINAL_BANDWIDTH, L2_BYTES = 3.35232e12, 52428800

STRIDED = "step = Kernel('strided', 1400, read=4e9, written=5e8, unused_share=7 / 8)"


def at_most(done):
    return [float(gain) for gain in re.findall(r"at most ([\d.]+)×", done.stdout)]


def test_wasted_sectors_are_a_cause_and_no_part_of_the_bound(call):
    done = call(STRIDED)
    kernel = done.kernels["strided"]
    assert (kernel["limiter"], kernel["fraction_of_roof"]) == ("memory", approx(1, abs=0.03))
    assert kernel["needed_roof_s"] == approx((1e9 - L2_BYTES) / NOMINAL_BANDWIDTH)
    (cause,) = kernel["causes"]
    assert cause["kind"] == "uncoalesced" and "loads use 12% of the 4.00 GB" in cause["text"]
    # The mended kernel copies 0.5 GB.
    assert cause["gain"] == approx(1400e-6 / (1e9 / 3.06e12), rel=0.15)
    assert at_most(done) == [5.0] and "only less work" not in done.stdout
    assert re.match("save about .* in strided: uncoalesced", done.whole["advice"][0])
    assert kernel["saving_s"] == approx(kernel["total_s"] * (1 - 1 / cause["gain"]))


def test_a_copy_that_fits_l2_needs_no_memory(script):
    done = script("for _ in range(3): duplicate(2e7, 10)")
    assert done.whole["needed_roof_s"] < done.whole["time_s"]


def test_a_kernel_that_runs_once_in_a_script_has_its_causes(script):
    done = script(f"{STRIDED}; step()")
    assert [cause["kind"] for cause in done.kernels["strided"]["causes"]] == ["uncoalesced"]


def test_kernels_that_repeat_in_turn_have_theirs_where_replay_is_dear(script):
    body = """
        for name, time in [("short", 1400), ("long", 140_000)]:
            kernel = Kernel(name, time, read=time * 3e6, unused_share=7 / 8)
            for _ in range(3): kernel()
        """
    short, long = map(script(body, GIB_HELD="72").kernels.get, ["short", "long"])
    assert [cause["kind"] for cause in short["causes"]] == ["uncoalesced"]
    # Counting its accesses would take seconds.
    assert long["counts"]["accesses"] is None and long["flops"] == 0


def test_a_kernel_on_the_roof_of_what_it_needs_has_none(call):
    done = call("step = Kernel('fine', 660, read=1e9, written=1e9)")
    assert done.kernels["fine"]["causes"] == [] and "only less work" in done.whole["verdict"]


def test_a_busy_special_function_unit_is_a_roof(call):
    kernel = call("step = Kernel('exp', 1000, read=4e7, special_share=0.96)").kernels["exp"]
    assert (kernel["limiter"], kernel["needed_limiter"], kernel["causes"]) == (*["special"] * 2, [])
    assert (kernel["roof_s"], kernel["needed_roof_s"]) == approx((0.96e-3, 0.96e-3), rel=0.01)


def test_among_many_kernels_only_the_users_own_have_their_accesses_counted(call):
    done = call(f"""
        {STRIDED}
        own, others = step, [Kernel(f"nvjet_{{at}}", 20, read=5e7) for at in range(90)]
        def step():
            for kernel in [own, *others]: kernel()
        """)
    studied = [name for name, kernel in done.kernels.items() if kernel["counts"]["accesses"]]
    assert studied == ["strided"]
    # Over half of the time is in kernels whose needs are not known.
    assert done.whole["needed_roof_s"] is None and at_most(done) == []


def test_a_small_grid_is_named_without_counters(call):
    done = call("step = Kernel('few', 800, blocks=8, read=1e7)", "counters=False")
    (cause,) = done.kernels["few"]["causes"]
    assert (cause["kind"], cause["gain"]) == ("small_grid", None)
    assert "8 blocks of 256 threads for 132 multiprocessors" in done.whole["advice"][0]

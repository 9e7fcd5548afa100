"""Calls after the timing, on inputs and weights that show faults which the drawn ones hide."""

import contextlib
from collections.abc import Callable
from typing import Any

from kernroof._checking import variants, weights
from kernroof._checking.arrays import Library
from kernroof._checking.draws import Change, Draw, Function, differences, snapshot
from kernroof._checking.faults import OUT_OF_REACH, Rejected
from kernroof._checking.trial import Trial


def check_values(trial: Trial) -> None:
    with contextlib.suppress(*OUT_OF_REACH):
        _expect_all_bits_used(trial)
    if trial.reference.barely_varies:
        _expect_right(trial, variants.squared, "with each input multiplied by its magnitude, {}")


def check_negative_values(trial: Trial) -> None:
    """For inputs that are all positive by accident, where `relu(x)` is `x`."""
    words = "with half of the inputs negated, {}. If they are never negative, pass --keep-signs"
    _expect_right(trial, variants.with_signs, words)


def check_weights(trial: Trial, rebuild: Callable[[], Function] | None = None) -> None:
    """Those that are all one or all zero. `rebuild` gives a candidate that has not been called."""
    words = "with other values in the inputs that are all one or all zero, {}"
    _expect_right(trial, variants.less_trivial, words)
    found = weights.Weights(trial.reference.function, trial.candidate)
    if not found.groups or (rejected := _with_other_weights(trial, found.groups)) is None:
        return
    groups = _narrowed(trial, found.groups)
    if rebuild is not None:
        # It may have prepared something from its weights in its first call.
        with trial.candidates_turn():
            called, trial.candidate = trial.candidate, rebuild()
        found = weights.Weights(trial.reference.function, trial.candidate)
        rejected = _with_other_weights(trial, found.groups)
        trial.candidate = called
    if rejected is None:
        return
    words = "with other values for weights that start at one or zero, such as {}, {}"
    rejected.reason = words.format(groups[0][0].name, rejected.reason)
    if found.derived is not None:
        rejected = rejected._undecided(
            f"its {found.derived} may have been computed from the first values: give those weights "
            "random values before that"
        )
    if rebuild is not None:
        rejected.reason += ". If they never change, pass --keep-weights"
    raise rejected


def _narrowed(trial: Trial, groups: list[weights.Group]) -> list[weights.Group]:
    """To one that shows the fault, by halving."""
    while half := len(groups) // 2:
        groups = groups[:half] if _with_other_weights(trial, groups[:half]) else groups[half:]
    return groups


def _with_other_weights(trial: Trial, groups: list[weights.Group]) -> Rejected | None:
    reference = trial.reference
    draw = reference.draw(trial.seed)
    with weights.varied(groups, draw.seed):
        if not (reference.can_judge(draw) and (rejected := _objection(trial, draw))):
            return None
        varied = snapshot(reference.expected(draw))
    # The reference itself may use only what it has computed from the first values.
    return rejected if differences(varied, reference.expected(draw)) else None


def _expect_right(trial: Trial, change: Change, words: str) -> None:
    draw = _variant(trial, change)
    if draw and trial.reference.can_judge(draw) and (rejected := _objection(trial, draw)):
        rejected.reason = words.format(rejected.reason)
        raise rejected


def _expect_all_bits_used(trial: Trial) -> None:
    """In a long sum of positive terms, the errors of rounding them to float16 would cancel."""
    biased = _variant(trial, variants.rounding_down)
    rejected = _objection(trial, biased) if biased else None
    # Such inputs also have many ties, which it may break in its own way.
    if rejected is None or rejected.kind != "precision":
        return
    del biased
    # It may rely on something that any such change breaks, as that probabilities add up to one.
    control = _variant(trial, variants.needing_no_rounding)
    try:
        trial.check(control or trial.reference.draw())
    except Rejected:
        return
    rejected.reason = (
        "it rounds float32 inputs to the 11 bits of float16 or TF32, or to fewer: with inputs "
        f"that all round down, {rejected.reason}"
    )
    raise rejected


def _variant(trial: Trial, change: Change) -> Draw | None:
    """`None` if it changes nothing. Zeros that the reference writes over may be counted on."""
    draw = trial.reference.draw(trial.seed)
    blank = trial.reference.written - trial.reference.varying_inputs
    kept = {id(array) for path, _, array in draw.arrays() if path in blank}

    def change_others(library: Library, array: Any) -> Any:
        return array if id(array) in kept else change(library, array)

    changed = draw.changed(change_others)
    pairs = zip(draw.arrays(), changed.arrays(), strict=True)
    return None if all(one is other for (*_, one), (*_, other) in pairs) else changed


def _objection(trial: Trial, draw: Draw) -> Rejected | None:
    """Inputs that nobody asked for count only if they give a clear verdict."""
    try:
        trial.check(draw)
    except Rejected as rejected:
        return None if rejected.kind == "undecided" else rejected.with_traceback(None)
    return None

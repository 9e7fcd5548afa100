"""What `kernel.tune` returns."""

import json
from typing import Any, Literal, NamedTuple


class Trial(NamedTuple):
    """One schedule. Times are in seconds for each step or call."""

    description: str
    parameters: dict[str, Any] | None
    depth: int
    predicted: float | None
    measured: float | None
    spilled_bytes: int
    check: Literal["identical", "different", "unfit"]
    is_untuned: bool
    is_winner: bool


class Tuning:
    """The trials of one tuning, of which the first is the usual schedule. It prints as a table."""

    def __init__(self, text: str, record: str) -> None:
        self._text = text
        self.trials = tuple(
            Trial(**{key.removesuffix("_s"): value for key, value in trial.items()})
            for trial in json.loads(record)["trials"]
        )

    @property
    def winner(self) -> Trial:
        """What runs from now on."""
        return next(trial for trial in self.trials if trial.is_winner)

    @property
    def untuned(self) -> Trial:
        """What it runs without tuning."""
        return next(trial for trial in self.trials if trial.is_untuned)

    def __repr__(self) -> str:
        return self._text

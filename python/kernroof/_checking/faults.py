"""Why a candidate is rejected, or a reference cannot serve."""

import json
from dataclasses import asdict, dataclass

from kernroof import _native

#: What a call raises for inputs outside its domain, or for want of memory.
OUT_OF_REACH = (ArithmeticError, MemoryError, RuntimeError, ValueError)
GIVE_RTOL = ". If a lower precision is meant, give rtol"


class ReferenceFailed(RuntimeError):
    """The reference, or what draws its inputs, has raised the cause of this."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.seed = seed

    def __str__(self) -> str:
        return f"the reference fails on the inputs of seed {self.seed}: {self.__cause__!r}"


@dataclass(frozen=True)
class Mismatch:
    """The worst value of an array. Errors are fractions of the value's size."""

    output: str
    index: tuple[int, ...]
    error: float | None
    limit: float


class Rejected(AssertionError):
    """A candidate is wrong, cannot be judged, or has no time that can be trusted.

    `verdict` is "wrong" or "invalid", and `kind` a fixed name for the reason. `seed` is that of the
    inputs. If values differ, `mismatch` has the `output`, `index`, `error` and `limit`.
    """

    __module__ = "kernroof"

    def __init__(self, kind: str, reason: str, mismatch: Mismatch | None = None) -> None:
        super().__init__(kind, reason, mismatch)
        self.kind, self.reason, self.mismatch = kind, reason, mismatch
        self.verdict = _native.verdict_of_fault(kind)
        self.seed: int | None = None

    def __str__(self) -> str:
        return self.reason + ("" if self.seed is None else f" (seed {self.seed})")

    def _undecided(self, doubt: str) -> "Rejected":
        reason = f"it cannot be judged: {self.reason.removesuffix(GIVE_RTOL)}. But {doubt}"
        undecided = Rejected("undecided", reason, self.mismatch)
        undecided.seed = self.seed
        return undecided

    def _to_json(self) -> str:
        mismatch = asdict(self.mismatch) if self.mismatch else {}
        text = str(self).encode(errors="backslashreplace").decode()
        return json.dumps({"kind": self.kind, "text": text, "seed": self.seed} | mismatch)

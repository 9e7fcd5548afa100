"""Copies between host and GPU, as `kernroof copy` measures them."""

import json
import operator
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from kernroof import _native
from kernroof._draw import Drawable

__all__ = ["Summary", "summary", "sweep"]


def __dir__() -> list[str]:
    return __all__


@dataclass(frozen=True, repr=False)
class Summary(Drawable):
    """Prints as the command's table. `figures` has the keys of its JSON result."""

    figures: dict[str, Any]
    _report: str

    def to_json(self) -> str:
        """The document that `kernroof copy --json` writes."""
        return json.dumps({"format": 1, "results": [self.figures]}, indent=2) + "\n"

    def __repr__(self) -> str:
        return self._report


def summary(device_id: int = 0) -> Summary:
    """Measures the rate and latency of each memory type, and what pinning gains."""
    report, figures, remarks = _native.transfer_summary(_count("device_id", device_id))
    _warn(remarks)
    return Summary(json.loads(figures), report)


def sweep(
    *,
    mem_type: str | Iterable[str] | None = None,
    page_type: str | Iterable[str] | None = None,
    mem_location: int | Iterable[int] | None = None,
    copy_direction: str | Iterable[str] | None = None,
    copy_size: int | str | Iterable[int | str] | None = None,
    engine: str | Iterable[str] | None = None,
    repeat: int | None = None,
    device_id: int = 0,
    peer_id: int | None = None,
) -> list[dict[str, Any]]:
    """Measures every combination, and returns each sample under the names of the CSV's columns.

    The arguments and their defaults are the command's flags. A size that is an integer counts
    bytes; a string is read as by the command, such as `"4KiB..1GiB"`. A case that cannot run is
    left out with a `RuntimeWarning`. If none can, or data arrives wrong, `RuntimeError` is raised.
    """
    names = {
        "mem_type": mem_type,
        "page_type": page_type,
        "copy_direction": copy_direction,
        "engine": engine,
    }
    choices: dict[str, object] = {
        key: None if value is None else [str(name) for name in _listed(value)]
        for key, value in names.items()
    }
    choices |= {
        "copy_size": None if copy_size is None else [_size(size) for size in _listed(copy_size)],
        "mem_location": [_count("mem_location", node) for node in _listed(mem_location)],
        "repeat": None if repeat is None else _count("repeat", repeat),
        "device_id": _count("device_id", device_id),
        "peer_id": None if peer_id is None else _count("peer_id", peer_id),
    }
    document, remarks = _native.transfer_sweep(choices)
    _warn(remarks)
    rows: list[dict[str, Any]] = json.loads(document)
    return rows


def _listed(value: object) -> list[Any]:
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(value)
    return [] if value is None else [value]


def _size(size: int | str) -> str:
    return size if isinstance(size, str) else f"{operator.index(size)} B"


def _count(name: str, value: int) -> int:
    if not 0 <= operator.index(value) < 2**32:
        raise ValueError(f"{name} must be from 0 to 2**32 - 1, but is {value}")
    return value


def _warn(remarks: list[str]) -> None:
    for remark in remarks:
        warnings.warn(remark, RuntimeWarning, stacklevel=3)

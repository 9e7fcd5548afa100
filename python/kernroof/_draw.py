"""`kernroof.draw`, and the methods with which results draw themselves."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from types import SimpleNamespace
from typing import TypeVar, overload

from kernroof import _native

_Path = str | os.PathLike[str]
_R = TypeVar("_R", bound="Reported")


class Drawable:
    """A result that has a JSON document, and so a page."""

    def to_json(self) -> str:
        raise NotImplementedError

    def _page(self) -> _native.Page:
        return _native.draw([self.to_json().encode()], repr(self))

    @overload
    def to_html(self, path: None = None) -> str: ...
    @overload
    def to_html(self, path: _Path) -> None: ...
    def to_html(self, path: _Path | None = None) -> str | None:
        """Writes the page that `--html` writes. Without a path, returns it."""
        return self._page().to_html(path)

    @overload
    def to_svg(self, path: None = None, *, chart: str | None = None) -> str: ...
    @overload
    def to_svg(self, path: _Path, *, chart: str | None = None) -> None: ...
    def to_svg(self, path: _Path | None = None, *, chart: str | None = None) -> str | None:
        """Writes the chart of this name, or else the first. Without a path, returns it."""
        return self._page().to_svg(path, chart=chart)

    def _repr_html_(self) -> str:
        return self._page()._repr_html_()


class Reported(SimpleNamespace, Drawable):
    """A result whose report and document came ready from Rust. Its attributes are JSON keys."""

    _report: str
    _json: str

    @classmethod
    def _of(cls: type[_R], report: str, document: str) -> _R:
        [result] = json.loads(document)["results"]
        return cls(**result, _report=report, _json=document)

    def to_json(self) -> str:
        """The document that the command's `--json` writes, for this result alone."""
        return self._json

    def __repr__(self) -> str:
        return self._report


def draw(*results: object) -> _native.Page:
    """Draws results of one kind on one page, such as several kernels under one roofline.

    Each is a result of `analyze`, `measure`, `model`, `probe` or `transfer`; a file that `--json`
    wrote, as its path, its text or what `json.load` made of it; or a list of any of these.
    """
    documents = list(_documents(results))
    if not documents:
        raise ValueError("there is nothing to draw: pass a result, or the path of a JSON file")
    return _native.draw(documents)


def _documents(results: Iterable[object]) -> Iterator[bytes | _Path]:
    for result in results:
        if isinstance(result, Drawable | _native.Measurement | _native.Comparison):
            yield result.to_json().encode()
        elif isinstance(result, str) and result.lstrip("\ufeff \t\r\n").startswith("{"):
            yield result.encode(errors="replace")
        elif isinstance(result, bytes | str | os.PathLike):
            yield result
        elif isinstance(result, Mapping):
            is_whole = any(key in result for key in ("results", "benchmarks", "std_dev"))
            document = dict(result) if is_whole else {"format": 1, "results": [dict(result)]}
            yield json.dumps(document, default=float).encode()
        elif isinstance(result, list | tuple | Iterator):
            yield from _documents(result)
        else:
            raise TypeError(
                "draw takes results of kernroof or the paths of their JSON files, "
                f"but got {type(result).__name__!r}"
            )

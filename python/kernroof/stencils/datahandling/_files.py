"""Writing a file that is too large to build in memory, whole or not at all."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from typing import IO

from kernroof._native import Draft
from kernroof.stencils.datahandling._world import ROOT, World

PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[IO[bytes]]:
    """A checkpoint or a VTK image that takes the place of an earlier one once it is complete."""
    path = os.fspath(path)
    draft = Draft.of_vtk_image(path) if path.endswith(".vti") else Draft.of_checkpoint(path)
    with contextlib.closing(draft):
        try:
            with open(draft.fileno(), "wb", closefd=False) as file:
                yield file
        except OSError as error:
            error.filename = path
            raise
        draft.finish()


def write_on_root(
    world: World,
    path: PathLike,
    gathered: Iterable[object],
    write: Callable[[IO[bytes]], None],
) -> None:
    """Has the root write a file from `gathered`, an iterator whose steps all ranks must join.

    If writing fails, the root still takes the remaining steps, so that all ranks raise the error.
    """

    def attempt() -> None:
        try:
            with replacing(path) as file:
                write(file)
        except Exception:
            if world.size > 1:
                _exhaust(gathered)
            raise

    if world.rank != ROOT:
        _exhaust(gathered)
    world.on_root(attempt)


def _exhaust(steps: Iterable[object]) -> None:
    for _ in steps:
        pass

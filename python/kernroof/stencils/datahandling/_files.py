"""Writing a file that is too large to build in memory, whole or not at all."""

import contextlib
import os
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import IO

from kernroof._native import Draft
from kernroof.stencils.datahandling._world import ROOT, World

PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def replacing(path: PathLike, names: Collection[str] = ()) -> Iterator[IO[bytes]]:
    """A checkpoint or a VTK image that takes the place of an earlier one once it is complete.

    `names` are those of the arrays that a checkpoint is to hold.
    """
    path = os.fspath(path)
    if path.endswith(".vti"):
        draft = Draft.of_vtk_image(path)
    else:
        draft = Draft.of_checkpoint(path, is_of_pystencils=_holds_only(path, names))
    with contextlib.closing(draft):
        try:
            with open(draft.fileno(), "wb", closefd=False) as file:
                yield file
        except OSError as error:
            error.filename = path
            raise
        draft.finish()


def _holds_only(path: str, names: Collection[str]) -> bool:
    if not os.path.isfile(path):
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return all(member.removesuffix(".npy") in names for member in archive.namelist())
    except (OSError, zipfile.BadZipFile):
        return False


def write_on_root(
    world: World,
    path: PathLike,
    gathered: Iterable[object],
    write: Callable[[IO[bytes]], None],
    names: Collection[str] = (),
) -> None:
    """Has the root write a file from `gathered`, an iterator whose steps all ranks must join.

    If writing fails, the root still takes the remaining steps, so that all ranks raise the error.
    """

    def attempt() -> None:
        try:
            with replacing(path, names) as file:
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

"""Checkpoints: NumPy's .npz files of whole arrays with their ghost layers, as pystencils has them.

The archive's comment holds the format's version and the domain. A file without one is pystencils'.
From format 2 on, a JSON member says whose flags it has, and holds the custom data.
The header of a field is checked before its data is read.
"""

import contextlib
import itertools
import json
import os
import tokenize
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from kernroof.stencils._dtypes import numpy_dtype
from kernroof.stencils.datahandling import _custom
from kernroof.stencils.datahandling._files import PathLike
from kernroof.stencils.datahandling._store import Declaration
from kernroof.stencils.datahandling._walls import Owner

FORMAT = 2

_MARK = b"kernroof checkpoint "
_NOTES = "kernroof/notes.json"
_CUSTOM_ARRAY = "kernroof/custom/{}"
# The format has no name for it, so its bits are the one member of a struct.
_BFLOAT16 = np.dtype([("bfloat16", np.uint16)])

# What zipfile, zlib and NumPy's header parser raise for bytes that they cannot make sense of.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, OverflowError),
    *(ValueError, KeyError, TypeError, SyntaxError, tokenize.TokenError, MemoryError),
)


class CheckpointError(ValueError):
    """A checkpoint is damaged, or does not fit the data handling. Nothing was changed."""


class Notes(NamedTuple):
    """What a checkpoint holds beside the fields."""

    owners: Mapping[str, Sequence[Owner]]
    """By the name of an array of flags."""
    custom: Mapping[str, Any]
    """As `_custom.packed` gives it."""
    custom_arrays: Sequence[NDArray[Any]]


def with_suffix(path: PathLike) -> str:
    """The name that `numpy.savez` would give the file."""
    name = os.fspath(path)
    return name if name.endswith(".npz") else f"{name}.npz"


def write(
    file: IO[bytes],
    domain: Sequence[int],
    arrays: Iterable[tuple[str, NDArray[Any]]],
    notes: Notes,
    compressed: bool,
) -> None:
    method = zipfile.ZIP_DEFLATED if compressed else zipfile.ZIP_STORED
    names = []
    # Floats hardly shrink further at the higher levels, which take several times as long.
    with zipfile.ZipFile(file, "w", method, compresslevel=1) as archive:
        custom = ((_CUSTOM_ARRAY.format(at), array) for at, array in enumerate(notes.custom_arrays))
        for name, values in itertools.chain(arrays, custom):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, values.view(_in_file(values.dtype)), allow_pickle=False)
            names.append(name)
        # The older format serves as long as it holds everything.
        version = FORMAT if notes.owners or notes.custom else 1
        if version > 1:
            owners = {
                name: [owner._asdict() for owner in each] for name, each in notes.owners.items()
            }
            text = json.dumps({"flags": owners, "custom": notes.custom})
            archive.writestr(zipfile.ZipInfo(_NOTES), text)
            names.append(_NOTES)
        record = {"format": version, "domain": list(domain), "names": _digest(names)}
        archive.comment = _MARK + json.dumps(record).encode()


def _in_file(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return _BFLOAT16 if dtype.name == "bfloat16" else dtype


def _digest(names: Iterable[str]) -> int:
    """A zip file's checksums leave out its list of members."""
    return zlib.crc32(json.dumps(sorted(names)).encode())


class Checkpoint:
    """An open file whose arrays fit the declarations of their names."""

    def __init__(self, path: PathLike, domain: Sequence[int], arrays: Sequence[Declaration]):
        self.path = os.fspath(path)
        if os.path.exists(with_suffix(path)):
            self.path = with_suffix(path)
        elif not os.path.exists(path):
            raise FileNotFoundError(f"there is no checkpoint {with_suffix(path)!r}")
        if not os.path.isfile(self.path):
            raise CheckpointError(f"the checkpoint {self.path!r} is not a regular file")
        with self._damage_explained():
            self._archive = zipfile.ZipFile(self.path)
        try:
            with self._damage_explained():
                self._check(domain, arrays)
        except BaseException:
            self.close()
            raise

    def _check(self, domain: Sequence[int], arrays: Sequence[Declaration]) -> None:
        held = [name.removesuffix(".npy") for name in self._archive.namelist()]
        self.owners: dict[str, list[Owner]] = {}
        self._custom: dict[str, Any] = {}
        if self._archive.comment.startswith(_MARK):
            record = json.loads(self._archive.comment.removeprefix(_MARK))
            if record["format"] not in range(1, FORMAT + 1):
                raise self._unfit(
                    f"has format {record['format']!r}, and this kernroof reads up to {FORMAT}. "
                    "Open it with the kernroof that wrote it, or a newer one."
                )
            if record["names"] != _digest(held):
                raise ValueError("its list of arrays has changed")
            if record["domain"] != list(domain):
                raise self._unfit(
                    f"is of the domain {tuple(record['domain'])}, not {tuple(domain)}"
                )
            if record["format"] > 1 or _NOTES in held:
                notes = json.loads(self._archive.read(_NOTES))
                self._custom = dict(notes["custom"])
                for name, owners in dict(notes["flags"]).items():
                    self.owners[name] = [Owner(**owner) for owner in owners]
        self.names = [declared.field.name for declared in arrays if declared.field.name in held]
        if arrays and not self.names:
            raise self._unfit(f"has none of this data handling's arrays, but {held[:20]}")
        for declared in arrays:
            if declared.field.name in self.names:
                self._check_header(declared)

    def _check_header(self, declared: Declaration) -> None:
        name = declared.field.name
        with self._archive.open(f"{name}.npy") as member:
            is_first = npy.read_magic(member) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
            shape, _, dtype = read_header(member)
        if shape != declared.field.shape:
            raise self._unfit(
                f"has {name!r} with the shape {shape}, but here it has {declared.field.shape}, "
                "ghost layers included. Use the same domain, ghost layers and components."
            )
        if dtype.newbyteorder("=") != _in_file(declared.dtype):
            raise self._unfit(
                f"has {name!r} as {dtype}, but here it is {declared.dtype}. "
                "Add the array with that dtype, or convert it with numpy.load."
            )

    def read(self, name: str) -> NDArray[Any]:
        with self._damage_explained(), self._archive.open(f"{name}.npy") as member:
            values: NDArray[Any] = npy.read_array(member, allow_pickle=False)
            # The checksum is compared at the member's end.
            if member.read(1):
                raise ValueError(f"{name!r} is longer than its header says")
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
        return values.view(numpy_dtype("bfloat16")) if values.dtype == _BFLOAT16 else values

    def custom_data(self, names: Iterable[str]) -> dict[str, Any]:
        """That of these names which the file has."""
        with self._damage_explained():
            return {
                name: _custom.unpacked(
                    self._custom[name], lambda at: self.read(_CUSTOM_ARRAY.format(at))
                )
                for name in names
                if name in self._custom
            }

    def close(self) -> None:
        self._archive.close()

    def _unfit(self, why: str) -> CheckpointError:
        return CheckpointError(f"the checkpoint {self.path!r} {why}")

    @contextlib.contextmanager
    def _damage_explained(self) -> Iterator[None]:
        try:
            yield
        except (CheckpointError, PermissionError):
            raise
        except _DAMAGE as error:
            raise self._unfit(f"is damaged, or is no .npz file: {error}") from error

"""VTK's XML format for image data (.vti): cell data, as raw bytes after the XML."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any, NamedTuple
from xml.sax.saxutils import escape

import numpy as np
from numpy.typing import NDArray

from kernroof.stencils._dtypes import computed_name

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_ENTITIES = {'"': "&quot;", "\t": "&#9;", "\n": "&#10;", "\r": "&#13;"}
_KINDS = {"b": "UInt", "u": "UInt", "i": "Int", "f": "Float"}
_LENGTH_BYTES = 8


class Column(NamedTuple):
    """One array of the file."""

    name: str
    dtype: np.dtype[Any]
    is_vector: bool = False


def columns(name: str, dtype: np.dtype[Any], components: Sequence[int], dim: int) -> list[Column]:
    """One component for each axis makes a vector, and any others are a scalar each.

    VTK has no floats of 16 bits, which become float32. The parts of complex numbers go apart.
    """
    if _NOT_XML.search(name):
        raise ValueError(f"the name {name!r} has a character that a VTK file cannot hold")
    is_complex, dtype = dtype.kind == "c", np.dtype(computed_name(dtype.name))
    if is_complex:
        parts = (columns(f"{name}.{part}", dtype, components, dim) for part in ("real", "imag"))
        return [column for part in parts for column in part]
    if tuple(components) in ((), (dim,)):
        return [Column(name, dtype, bool(components))]
    return [Column(f"{name}[{','.join(map(str, at))}]", dtype) for at in np.ndindex(*components)]


def split(values: NDArray[Any], dim: int) -> Iterator[NDArray[Any]]:
    """The values of each of an array's `columns`."""
    if values.dtype.kind == "c":
        return itertools.chain(split(values.real, dim), split(values.imag, dim))
    components = values.shape[dim:]
    if components in ((), (dim,)):
        return iter([values])
    return (values[(..., *at)] for at in np.ndindex(*components))


def write(
    file: IO[bytes],
    shape: Sequence[int],
    origin: Sequence[int],
    listed: Sequence[Column],
    arrays: Iterable[NDArray[Any]],
) -> None:
    """`arrays` has the values of each listed column. A missing axis is one cell thick."""
    sizes = [
        math.prod(shape) * column.dtype.itemsize * (3 if column.is_vector else 1)
        for column in listed
    ]
    file.write(_header(shape, origin, listed, sizes).encode())
    for column, size, values in zip(listed, sizes, arrays, strict=True):
        file.write(size.to_bytes(_LENGTH_BYTES, "little"))
        # x is VTK's fastest axis, after the components.
        cells = np.zeros(
            (*shape[::-1], 3 if column.is_vector else 1), column.dtype.newbyteorder("<")
        )
        cells.T[: len(shape)] = np.moveaxis(values, -1, 0) if column.is_vector else values
        file.write(cells.data)
    file.write(b"\n</AppendedData>\n</VTKFile>\n")


def _header(
    shape: Sequence[int], origin: Sequence[int], listed: Sequence[Column], sizes: Sequence[int]
) -> str:
    extent = " ".join(f"0 {size}" for size in (*shape, 1, 1)[:3])
    corner = " ".join(map(str, (*origin, 0, 0)[:3]))
    active: dict[str, str] = {}
    arrays, offset = [], 0
    for column, size in zip(listed, sizes, strict=True):
        name, kind = escape(column.name, _ENTITIES), _KINDS[column.dtype.kind]
        role = "Vectors" if column.is_vector else "Scalars"
        active[role] = active.get(role) or f' {role}="{name}"'
        arrays.append(
            f'<DataArray Name="{name}" type="{kind}{8 * column.dtype.itemsize}" '
            f'NumberOfComponents="{3 if column.is_vector else 1}" '
            f'format="appended" offset="{offset}"/>\n'
        )
        offset += _LENGTH_BYTES + size
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n'
        '<VTKFile type="ImageData" version="1.0" byte_order="LittleEndian" header_type="UInt64">\n'
        f'<ImageData WholeExtent="{extent}" Origin="{corner}" Spacing="1 1 1">\n'
        f'<Piece Extent="{extent}">\n<CellData{"".join(active.values())}>\n'
        f"{''.join(arrays)}</CellData>\n</Piece>\n</ImageData>\n"
        '<AppendedData encoding="raw">\n_'
    )

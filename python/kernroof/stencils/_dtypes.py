"""The types of fields and symbols, and the many ways to spell them."""

import importlib
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from kernroof._native import KernelConstraintsError

_INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
HALVES = ("float16", "bfloat16")
"""The floats that are only stored."""
PART_OF = {"complex64": "float32", "complex128": "float64"}
"""The type of the two parts of each complex type."""
_NAMES = ("bool", *_INTEGERS, *HALVES, "float32", "float64", *PART_OF)


class DynamicType(Enum):
    """A type that the kernel decides: its default dtype, or the type of its coordinates."""

    NUMERIC_TYPE = "dyn"
    INDEX_TYPE = "dynidx"

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class ScalarType:
    """A boolean, integer, floating-point or complex type, under NumPy's name for it."""

    name: str

    @property
    def numpy_dtype(self) -> np.dtype[Any]:
        return numpy_dtype(self.name)

    @property
    def width(self) -> int:
        """In bits."""
        return 8 * self.numpy_dtype.itemsize

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True)
class StructType:
    """Named members of scalar types, as in a structured NumPy array."""

    numpy_dtype: np.dtype[Any]

    @property
    def names(self) -> tuple[str, ...]:
        return self.numpy_dtype.names or ()

    def member(self, name: object) -> "Dtype":
        """The type of a member."""
        if name not in self.names:
            raise KernelConstraintsError(
                f"an access to a struct names one of its members {', '.join(self.names)}, "
                f"as in f[0]({self.names[0]!r}), but got {name or 'none'!r}"
            )
        return create_type(self.numpy_dtype[str(name)])

    def __repr__(self) -> str:
        return f"{{{', '.join(f'{name}: {self.numpy_dtype[name]}' for name in self.names)}}}"


Dtype = ScalarType | StructType | DynamicType

# As text, "float" is C's type, as it is in pystencils. Python's `float` is float64.
_SPELLINGS: dict[str, Dtype] = {
    **{name: ScalarType(name) for name in _NAMES},
    **{f"{name}_t": ScalarType(name) for name in _INTEGERS},
    **{dynamic.value: dynamic for dynamic in DynamicType},
    "double": ScalarType("float64"),
    "float": ScalarType("float32"),
    "half": ScalarType("float16"),
    "int": ScalarType("int64"),
}


def create_type(spec: Any) -> Dtype:
    """The type that `spec` names: text, or a type of Python, NumPy, PyTorch or pystencils."""
    if isinstance(spec, Dtype):
        return spec
    if isinstance(spec, Enum) and spec.name in DynamicType.__members__:
        return DynamicType[spec.name]
    numpy_spec = np.dtype(spec) if isinstance(spec, list) else getattr(spec, "numpy_dtype", spec)
    if isinstance(numpy_spec, np.dtype) and numpy_spec.names:
        return StructType(numpy_spec)
    name = _name_of(spec)
    if name in _SPELLINGS:
        return _SPELLINGS[name]
    raise KernelConstraintsError(
        f"kernroof does not support the dtype {name!r}. Use one of {', '.join(_NAMES)}."
    )


def _name_of(spec: Any) -> str:
    if isinstance(spec, str):
        return spec.strip().lower().removeprefix("const ")
    if type(spec).__module__ == "torch":
        return str(spec).removeprefix("torch.")
    numpy_spec = getattr(spec, "numpy_dtype", spec)
    # NumPy would read None as float64.
    if numpy_spec is None:
        return str(spec)
    try:
        dtype = np.dtype(numpy_spec)
    except TypeError:
        return str(spec)
    return str(dtype.name)


def concrete_name(dtype: Dtype) -> str | None:
    """The name in a kernel's description, where None stands for the default dtype."""
    if isinstance(dtype, ScalarType):
        return dtype.name
    if isinstance(dtype, StructType):
        raise KernelConstraintsError(f"only a field can have the struct dtype {dtype}")
    return "int64" if dtype is DynamicType.INDEX_TYPE else None


def computed_name(name: str) -> str:
    """The real type in which values of that type, or their parts, are computed."""
    return "float32" if name in HALVES else PART_OF.get(name, name)


def numpy_dtype(name: str) -> np.dtype[Any]:
    """NumPy knows bfloat16 only from ml_dtypes."""
    if name == "bfloat16":
        try:
            importlib.import_module("ml_dtypes")
        except ImportError as error:
            raise RuntimeError(
                "NumPy has no bfloat16 of its own. Run: pip install ml_dtypes, "
                "or pass PyTorch's tensors to the kernel."
            ) from error
    return np.dtype(name)


def assumptions(dtype: Dtype) -> dict[str, bool]:
    """What SymPy may assume of a value of this type."""
    name = "bool" if isinstance(dtype, StructType) else concrete_name(dtype)
    if name == "bool":
        return {}
    if name in PART_OF:
        return {"complex": True}
    if name not in _INTEGERS:
        return {"real": True}
    return {"integer": True, "nonnegative": True} if name[0] == "u" else {"integer": True}


def refuse_complex(values: Any, dtype: np.dtype[Any], name: str) -> None:
    """NumPy would drop their imaginary parts on the way into a real array, with only a warning."""
    if dtype.kind != "c" and np.iscomplexobj(values):
        raise ValueError(f"{name!r} is {dtype}, but is given complex values. Pass each part apart.")

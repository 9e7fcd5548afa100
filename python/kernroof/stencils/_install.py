"""Routes an installed pystencils' `create_kernel` through kernroof, for code that calls it itself.

Only running is taken over: that of a kernel, and of a time loop. Whatever else is asked of a
kernel, such as its C++ or its syntax tree, comes from a real one that is made when it is needed.
"""

import dataclasses
import functools
import importlib
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from kernroof._native import KernelConstraintsError
from kernroof.stencils import _time_loop
from kernroof.stencils._assignments import flatten_assignments
from kernroof.stencils._config import Settings
from kernroof.stencils._kernel import CompiledKernel, Kernel, Parameter, kernel_with_fields


class Fallback(NamedTuple):
    """A kernel that pystencils compiled itself."""

    name: str
    reason: str


class Installation:
    """The routing, with what became of each kernel. As a context manager it ends with its block."""

    routed: list[str]
    """The names of the kernels that kernroof took."""
    fell_back: list[Fallback]

    def __init__(self, pystencils: Any, threads: int | None) -> None:
        self.routed, self.fell_back = [], []
        self._threads = threads
        self._original = pystencils.create_kernel

        @functools.wraps(self._original)
        def create_kernel(assignments: Any, config: Any = None, **options: Any) -> Any:
            # Someone may have kept this function beyond its time.
            if _current is not self:
                return self._original(assignments, config, **options)
            return self._create(assignments, config, options, sys._getframe(1).f_code.co_name)

        self._replacement = create_kernel
        self._methods = _time_loop.replacements()

    def uninstall(self) -> None:
        """Gives all back. Kernels that have been made stay as they are."""
        global _current
        if _current is self:
            _current = None
            _replace(self._replacement, self._original)
            for owner, name, original, _ in self._methods:
                setattr(owner, name, original)

    def __enter__(self) -> "Installation":
        return self

    def __exit__(self, *_: object) -> None:
        self.uninstall()

    def __repr__(self) -> str:
        total = len(self.routed) + len(self.fell_back)
        lines = [f"kernroof took {len(self.routed)} of pystencils' {total} kernels"]
        return "\n".join(lines + [f"  {name} fell back: {why}" for name, why in self.fell_back])

    def _create(self, assignments: Any, config: Any, options: dict[str, Any], caller: str) -> Any:
        if isinstance(assignments, Iterator):
            assignments = list(assignments)
        # The caller is free to change its objects before the real kernel is needed.
        kept = [
            given.copy() if hasattr(given, "copy") else given for given in (assignments, config)
        ]
        real = functools.cache(lambda: self._original(*kept, **options))
        name = options.get("function_name") or getattr(config, "function_name", None)
        name = name or (caller if caller.isidentifier() else "kernel")
        try:
            kernel, fields = kernel_with_fields(assignments, self._settings(config, options, name))
            _refuse_flat_indices(assignments, fields)
        except (KernelConstraintsError, TypeError) as refusal:
            reason = str(refusal)
        else:
            self.routed.append(name)
            return _RoutedKernel(kernel, fields, real)
        # If pystencils refuses it too, that is the error that the caller expects.
        result = real()
        self.fell_back.append(Fallback(name, reason))
        warnings.warn(f"{name} runs on pystencils, not on kernroof: {reason}", stacklevel=3)
        return result

    def _settings(self, config: Any, options: dict[str, Any], name: str) -> Settings:
        settings = Settings.of(config, options)
        # lbmpy turns OpenMP off unless it is asked for, which is no wish for one thread.
        cpu = options.get("cpu") or getattr(config, "cpu", None)
        asked = getattr(getattr(cpu, "openmp", None), "num_threads", None)
        return dataclasses.replace(settings, name=name, threads=self._threads or asked)


_current: Installation | None = None


def install(*, threads: int | None = None) -> Installation:
    """Makes pystencils' `create_kernel` give kernroof's kernels, also where lbmpy calls it.

    Time loops of such kernels run as programs. A kernel that kernroof cannot compile stays with
    pystencils, with a warning. On the CPU, kernels use at most `threads` threads; by default, all
    that are allowed.
    """
    global _current
    try:
        pystencils = importlib.import_module("pystencils")
    except ImportError as error:
        raise ImportError(
            f"install() routes pystencils' kernels, but it cannot be imported ({error}). "
            "Install it, or import kernroof.stencils in its place."
        ) from error
    if not hasattr(pystencils, "codegen"):
        raise ImportError(
            f"install() needs pystencils 2, but found {pystencils.__version__}. "
            "Upgrade it, or import kernroof.stencils in its place."
        )
    threads = Settings.of(None, {"cpu_openmp": threads}).threads
    if _current is None:
        importlib.import_module("pystencils.jit").KernelWrapper.register(_RoutedFunction)
        _current = Installation(pystencils, threads)
        _replace(_current._original, _current._replacement)
        for owner, name, _, own in _current._methods:
            setattr(owner, name, own)
    _current._threads = threads or _current._threads
    return _current


def _replace(old: object, new: object) -> None:
    """In every module, since each `from pystencils import create_kernel` has made a copy."""
    for module in list(sys.modules.values()):
        names = vars(module) if type(module) is type(sys) else {}
        names.update({name: new for name, value in list(names.items()) if value is old})


def _refuse_flat_indices(assignments: Any, fields: dict[str, Any]) -> None:
    """lbmpy's sparse lattices reach every component from the first, past the end of the axis."""
    for name, field in fields.items():
        if field.field_type.name != "CUSTOM" or not field.index_dimensions:
            continue
        symbols = {symbol for own in flatten_assignments(assignments) for symbol in own.atoms()}
        absolute = (symbol for symbol in symbols if getattr(symbol, "is_absolute_access", False))
        if {any(access.index) for access in absolute if access.field.name == name} == {False}:
            raise KernelConstraintsError(
                f"absolute accesses to {name!r} name only its first component, so they may index "
                "its memory as one axis, which kernroof would refuse as out of range"
            )


def _parameter(peer: Any, own: Parameter, fields: dict[str, Any]) -> Any:
    """As pystencils' data handling expects it. Sizes and strides are no parameters here."""
    dtype = peer.create_type(own.dtype.numpy_dtype)  # type: ignore[union-attr]
    if own.name not in fields:
        return peer.codegen.Parameter(own.name, dtype)
    pointer = [peer.codegen.properties.FieldBasePtr(fields[own.name])]
    return peer.codegen.Parameter(f"_data_{own.name}", peer.types.PsPointerType(dtype), pointer)


class _RoutedKernel:
    """Stands where pystencils' `Kernel` would."""

    def __init__(self, kernel: Kernel, fields: dict[str, Any], real: Callable[[], Any]) -> None:
        self._kernel, self._real = kernel, real
        self.fields_accessed = set(fields.values())
        peer = sys.modules["pystencils"]
        self.parameters = tuple(
            _parameter(peer, parameter, fields) for parameter in kernel.parameters
        )
        is_gpu = kernel.target is not None and kernel.target.is_gpu()
        self.target = peer.Target.CUDA if is_gpu else peer.Target.CPU

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """For `isinstance`, by which pystencils' `inspect` and its like find their way."""
        codegen = sys.modules["pystencils"].codegen
        return codegen.GpuKernel if self.target.is_gpu() else codegen.Kernel

    def get_fields(self) -> set[Any]:
        return self.fields_accessed

    def compile(self) -> "_RoutedFunction":
        return _RoutedFunction.of(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._real(), name)


class _KernelOfFunction(Kernel):
    """A routed function's `kernel`. It serves a `Program`, and shows what pystencils would."""

    def __init__(self, routed: _RoutedKernel) -> None:
        vars(self).update(vars(routed._kernel), _routed=routed)

    def get_c_code(self) -> str:
        return str(self._routed.get_c_code())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._routed, name)


class _RoutedFunction(CompiledKernel):
    """Stands where pystencils' compiled kernel would."""

    routed: _RoutedKernel

    @classmethod
    def of(cls, routed: _RoutedKernel) -> "_RoutedFunction":
        function = routed._kernel._compiled_as(cls)
        function.routed, function.kernel = routed, _KernelOfFunction(routed)
        return function

    @property
    def ast(self) -> Any:
        return self.routed

    @property
    def parameters(self) -> Any:
        return self.routed.parameters

    @property
    def target(self) -> Any:
        return self.routed.target

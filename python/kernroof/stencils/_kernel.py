"""Kernels: made from assignments, then compiled, called and shown."""

import abc
import dataclasses
import functools
import json
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn, TypeVar

from kernroof import _native
from kernroof.stencils._assignments import flatten_assignments
from kernroof.stencils._complex import as_declared
from kernroof.stencils._config import Settings, Target
from kernroof.stencils._describe import describe
from kernroof.stencils._dtypes import Dtype, StructType, create_type

_Compiled = TypeVar("_Compiled", bound="CompiledKernel")


class Parameter(NamedTuple):
    """A keyword that a call must give: an array for a field, or else a scalar."""

    name: str
    dtype: Dtype
    is_field: bool


class Kernel:
    """A checked kernel, as `create_kernel` returns it."""

    def __init__(
        self,
        description: str,
        target: Target | None,
        threads: int | None,
        trusts_lists: bool = False,
        structs: Mapping[str, Dtype] | None = None,
    ) -> None:
        self._arguments = (description, target, threads, trusts_lists, structs)
        self._structs = structs or {}
        self._compiled = self._compiled_as(CompiledKernel)

    def _compiled_as(self, kind: type[_Compiled]) -> _Compiled:
        description, target, threads, trusts_lists, _ = self._arguments
        device: Any = target.value if target else None
        compiled = kind(description, device, threads, trusts_lists)
        compiled.kernel = self
        return compiled

    @property
    def name(self) -> str:
        return self._compiled.name

    @property
    def target(self) -> Target | None:
        """Where the kernel must run, or None if it runs where its arrays are."""
        return self._arguments[1]

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        by_name = {
            name: Parameter(name, self._structs.get(name) or create_type(dtype), is_field)
            for name, dtype, is_field in self._compiled._signature
        }
        return tuple(by_name.values())

    @functools.cached_property
    def _fields(self) -> list[dict[str, Any]]:
        """As the description has them."""
        description = json.loads(self._arguments[0])
        fields = as_declared(description["fields"], description.get("complex_fields", ()))
        return [field | {"unrefined": description.get("unrefined_layers", 0)} for field in fields]

    def compile(self) -> "CompiledKernel":
        """The callable. Machine code is made at the first call, to suit its arrays."""
        return self._compiled

    def __call__(self, /, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("a kernel is called after compile(), as in kernel.compile()(src=a, dst=b)")

    def get_c_code(self) -> str:
        """The code for arrays of any strides: CUDA if the target is the GPU, and C otherwise."""
        return self._compiled.source("gpu" if self.target is Target.GPU else "cpu")

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel, self._arguments

    def __repr__(self) -> str:
        return f"<Kernel {self.name}({', '.join(p.name for p in self.parameters)})>"


class CompiledKernel(_native.Kernel):
    """Runs a kernel: `compiled(src=a, dst=b, w=0.1)`.

    It defines no `__call__` of its own, so that a call goes straight to the extension.
    """

    kernel: Kernel

    @property
    def ast(self) -> Kernel:
        """The name of `kernel` in pystencils 1.x."""
        return self.kernel

    @property
    def code(self) -> str:
        return self.kernel.get_c_code()

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return self.kernel.parameters

    @property
    def target(self) -> Target | None:
        return self.kernel.target

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel.compile, (self.kernel,)


def create_kernel(assignments: Any, config: Any = None, **options: Any) -> Kernel:
    """A kernel that runs the assignments, in order, in every cell.

    `assignments` is one assignment, a list or an AssignmentCollection, and `config` a
    CreateKernelConfig, whose options the keywords override. Both may come from pystencils.
    Raises KernelConstraintsError if the kernel is invalid or needs what kernroof lacks.
    """
    return kernel_with_fields(assignments, Settings.of(config, options))[0]


def kernel_with_fields(assignments: Any, settings: Settings) -> tuple[Kernel, dict[str, Any]]:
    """The kernel, and the fields that it takes by their names."""
    if settings.ghost_layers is None and hasattr(assignments, "default_ghost_layers"):
        settings = dataclasses.replace(settings, ghost_layers=assignments.default_ghost_layers)
    description, fields = describe(flatten_assignments(assignments), settings)
    dtypes = {name: create_type(field.dtype) for name, field in fields.items()}
    structs = {name: dtype for name, dtype in dtypes.items() if isinstance(dtype, StructType)}
    trusts_lists = settings.skip_independence_check
    kernel = Kernel(description, settings.target, settings.threads, trusts_lists, structs)
    return kernel, fields


class SeveralKernels(abc.ABC):
    """What has code, though it is not one kernel."""

    @abc.abstractmethod
    def get_c_code(self, /, **arguments: Any) -> str: ...


AnyKernel = Kernel | CompiledKernel | _native.BoundKernel


def make_python_function(
    kernel: AnyKernel, argument_dict: Mapping[str, Any] | None = None
) -> _native.BoundKernel:
    """A callable with some arguments fixed, which a call may still override."""
    callee = kernel if isinstance(kernel, _native.BoundKernel) else _kernel_of(kernel).compile()
    return callee.bind(**(argument_dict or {}))


def get_code_str(kernel: AnyKernel | SeveralKernels, **arguments: Any) -> str:
    """The generated code: see `Kernel.get_c_code`, and for the arguments `Program.get_c_code`."""
    if isinstance(kernel, SeveralKernels):
        return kernel.get_c_code(**arguments)
    if arguments:
        raise TypeError(
            "only a Program's code is shown for arguments. For a call, use "
            "kernel.compile().source(target, ...), and for steps ps.Program([kernel], swap=...)."
        )
    return _kernel_of(kernel).compile().code


def show_code(kernel: AnyKernel | SeveralKernels, **arguments: Any) -> None:
    """Prints the generated code. For a `Program` and its arguments, it is the code that runs."""
    print(get_code_str(kernel, **arguments))


def inspect(kernel: AnyKernel, *, show_cpp: bool = False) -> None:
    """The name of `show_code` in pystencils 2.1. It shows the code with or without `show_cpp`."""
    show_code(kernel)


def _kernel_of(kernel: object) -> Kernel:
    if isinstance(kernel, _native.BoundKernel):
        kernel = kernel.kernel
    if isinstance(kernel, CompiledKernel):
        return kernel.kernel
    if isinstance(kernel, Kernel):
        return kernel
    raise TypeError(f"expected a kernel from kernroof's create_kernel, got {type(kernel)}")

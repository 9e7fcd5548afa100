"""The options of `create_kernel`, in the spellings of pystencils 1.x and 2.x.

Options that only tune are accepted and have no effect, since kernroof tunes by itself. None means
that an option was not given.
"""

import copy
import dataclasses
import difflib
import importlib
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from kernroof._native import KernelConstraintsError
from kernroof.stencils._dtypes import PART_OF, concrete_name, create_type
from kernroof.stencils._space import is_automatic


class Target(Enum):
    """Where a kernel must run. Every CPU name means this machine's CPU, with all that it offers."""

    CPU = "cpu"
    GenericCPU = CurrentCPU = CPU
    X86_SSE, X86_AVX, X86_AVX512, X86_AVX512_FP16 = "sse", "avx", "avx512", "avx512_fp16"
    ARM_NEON, ARM_NEON_FP16, ARM_SVE = "neon", "neon_fp16", "sve"
    GPU = "gpu"
    CUDA = CurrentGPU = GPU
    # Scripts compare with these, and kernels refuse them.
    HIP, SYCL = "hip", "sycl"

    def is_cpu(self) -> bool:
        return self is Target.CPU or self.is_vector_cpu()

    def is_vector_cpu(self) -> bool:
        """Whether it names an instruction set. Kernels use vectors on any CPU target."""
        return self.name.startswith(("X86", "ARM"))

    def is_gpu(self) -> bool:
        return self in (Target.GPU, Target.HIP)

    @staticmethod
    def auto_cpu() -> "Target":
        return Target.CPU

    @staticmethod
    def auto_gpu() -> "Target":
        return Target.GPU

    @staticmethod
    def available_vector_cpu_targets() -> tuple["Target", ...]:
        """None, since they would all give the kernel of `CPU`."""
        return ()

    @staticmethod
    def available_targets() -> tuple["Target", ...]:
        """The CPU, and the GPU if CuPy finds one."""
        try:
            gpus = importlib.import_module("cupy").cuda.runtime.getDeviceCount()
        except (ImportError, RuntimeError):
            gpus = 0
        return (Target.CPU, Target.GPU) if gpus else (Target.CPU,)


@dataclass(slots=True)
class OpenMpOptions:
    """`enable=False` means one thread, and `num_threads` is honoured."""

    enable: bool | None = None
    num_threads: int | None = None
    collapse: Any = None
    schedule: Any = None


@dataclass(slots=True)
class VectorizationOptions:
    """Without effect."""

    enable: Any = None
    lanes: Any = None
    use_nontemporal_stores: Any = None
    assume_aligned: Any = None
    assume_inner_stride_one: Any = None


@dataclass(slots=True)
class CpuOptions:
    """Only the thread count has an effect."""

    openmp: OpenMpOptions = field(default_factory=OpenMpOptions)
    vectorize: VectorizationOptions = field(default_factory=VectorizationOptions)
    loop_blocking: Any = None
    use_cacheline_zeroing: Any = None


@dataclass(slots=True)
class GpuOptions:
    """Without effect."""

    indexing_scheme: Any = None
    manual_launch_grid: Any = None
    warp_size: Any = None
    default_block_size: Any = None
    assume_warp_aligned_block_size: Any = None
    use_cub_reductions: Any = None
    generate_launch_bounds: Any = None


@dataclass(slots=True, kw_only=True)
class CreateKernelConfig:
    """The options of `create_kernel`, which also takes each of them as a keyword."""

    target: Any = None
    function_name: str | None = None
    ghost_layers: Any = None
    iteration_slice: Any = None
    default_dtype: Any = None
    index_field: Any = None
    allow_double_writes: bool | None = None
    skip_independence_check: bool | None = None
    cpu: CpuOptions = field(default_factory=CpuOptions)

    # The 1.x spellings of index_field, default_dtype and cpu.openmp.
    index_fields: Any = None
    coordinate_names: Any = None
    data_type: Any = None
    cpu_openmp: bool | int | None = None

    # Refused.
    cpu_prepend_optimizations: Any = None

    # Without effect.
    gpu: GpuOptions = field(default_factory=GpuOptions)
    backend: Any = None
    base_pointer_specification: Any = None
    cpu_blocking: Any = None
    cpu_vectorize_info: Any = None
    default_assignment_simplifications: Any = None
    default_number_float: Any = None
    default_number_int: Any = None
    gpu_indexing: Any = None
    gpu_indexing_params: Any = None
    index_dtype: Any = None
    jit: Any = None
    omp_single_loop: Any = None
    sycl: Any = None
    use_auto_for_assignments: Any = None

    def __setattr__(self, name: str, value: Any) -> None:
        is_type = name == "default_dtype" and value is not None
        object.__setattr__(self, name, create_type(value) if is_type else value)

    def get_target(self) -> Any:
        return Target.CPU if self.target is None else self.target

    def override(self, other: Any) -> None:
        """Takes over the options that are given in `other`."""
        _override(self, other)

    def copy(self) -> "CreateKernelConfig":
        """A copy that shares no options with this one."""
        return dataclasses.replace(self, cpu=copy.deepcopy(self.cpu), gpu=copy.deepcopy(self.gpu))


def _override(options: Any, other: Any) -> None:
    for name in (option.name for option in dataclasses.fields(options)):
        own, given = getattr(options, name), getattr(other, name, None)
        if isinstance(own, CpuOptions | GpuOptions | OpenMpOptions | VectorizationOptions):
            _override(own, given)
        elif given is not None:
            setattr(options, name, given)


_OPTIONS = tuple(option.name for option in dataclasses.fields(CreateKernelConfig))
_SYNONYMS = ({"default_dtype", "data_type"}, {"cpu", "cpu_openmp"}, {"index_field", "index_fields"})


@dataclass(frozen=True)
class Settings:
    """The options that have an effect, checked and in one spelling."""

    name: str
    target: Target | None
    threads: int | None
    ghost_layers: Any
    iteration_slice: Any
    default_dtype: str | None
    allow_double_writes: bool
    index_fields: tuple[Any, ...]
    coordinate_names: tuple[str, ...]
    skip_independence_check: bool

    @staticmethod
    def of(config: Any, keywords: Mapping[str, Any]) -> "Settings":
        """Reads a config of kernroof or of pystencils, where keywords take precedence."""
        options = _merged(config, keywords)
        _refuse_unsupported(options)
        if not isinstance(options.function_name, str | None):
            raise TypeError(f"function_name must be a string, got {options.function_name!r}")
        return Settings(
            name=options.function_name or "kernel",
            target=_target(options.target),
            threads=_threads(options),
            ghost_layers=options.ghost_layers,
            iteration_slice=options.iteration_slice,
            default_dtype=_default_dtype(options),
            allow_double_writes=bool(options.allow_double_writes),
            index_fields=_index_fields(options),
            coordinate_names=tuple(options.coordinate_names or "xyz"),
            skip_independence_check=bool(options.skip_independence_check),
        )


def _merged(config: Any, keywords: Mapping[str, Any]) -> CreateKernelConfig:
    if config is not None and not hasattr(config, "ghost_layers"):
        raise TypeError(f"config must be a CreateKernelConfig, got {type(config).__name__}")
    for name in keywords:
        if name not in _OPTIONS:
            similar = difflib.get_close_matches(name, _OPTIONS, n=1)
            hint = f"Did you mean {similar[0]!r}?" if similar else "See CreateKernelConfig."
            raise TypeError(f"create_kernel has no option {name!r}. {hint}")
    overridden = {name for names in _SYNONYMS if names & keywords.keys() for name in names}
    given = {name: getattr(config, name, None) for name in _OPTIONS if name not in overridden}
    given.update(keywords)
    return CreateKernelConfig(**{name: value for name, value in given.items() if value is not None})


def _refuse_unsupported(options: CreateKernelConfig) -> None:
    if options.cpu_prepend_optimizations:
        raise KernelConstraintsError(
            "cpu_prepend_optimizations rewrite pystencils' syntax tree, which kernroof does not "
            "have. Change the assignments instead."
        )
    if options.iteration_slice is not None and not is_automatic(options.ghost_layers):
        raise KernelConstraintsError(
            "ghost_layers and iteration_slice both choose the cells to visit. Give only one."
        )


def _index_fields(options: CreateKernelConfig) -> tuple[Any, ...]:
    given = options.index_fields or ()
    lists = tuple(given) if options.index_field is None else (options.index_field, *given)
    for each in lists:
        if not hasattr(each, "field_type"):
            raise TypeError(f"index_field must be a Field, got {type(each).__name__}")
    if lists and (options.iteration_slice is not None or not is_automatic(options.ghost_layers)):
        raise KernelConstraintsError(
            "index_field chooses the cells to visit, so give no ghost_layers or iteration_slice"
        )
    return lists


def _target(target: Any) -> Target | None:
    if target is None:
        return None
    name = str(getattr(target, "name", target)).lstrip("_").lower()
    for known, member in Target.__members__.items():
        if known.lower() == name and (member.is_cpu() or member is Target.GPU):
            return Target.CPU if member.is_cpu() else member
    raise KernelConstraintsError(
        f"kernroof does not support the target {target}. Use Target.CPU or Target.GPU (CUDA), "
        "or name none to run where the arrays are."
    )


def _threads(options: CreateKernelConfig) -> int | None:
    if not hasattr(options.cpu, "openmp"):
        raise TypeError(
            f"cpu must be the cpu options of a CreateKernelConfig, got {options.cpu!r}. "
            "Set config.cpu.openmp.num_threads, or pass cpu_openmp."
        )
    enable, count = options.cpu.openmp.enable, options.cpu.openmp.num_threads
    if options.cpu_openmp is not None:
        enable = bool(options.cpu_openmp)
        count = count if isinstance(options.cpu_openmp, bool) else options.cpu_openmp
    if enable is not None and not enable:
        return 1
    if count is None:
        return None
    if not hasattr(count, "__index__") or count < 1:
        raise KernelConstraintsError(f"the number of threads is a positive integer, got {count!r}")
    return operator.index(count)


def _default_dtype(options: CreateKernelConfig) -> str | None:
    if isinstance(options.data_type, Mapping):
        raise KernelConstraintsError(
            "data_type takes one dtype. Use TypedSymbol to give a symbol its own."
        )
    given = (spec for spec in (options.default_dtype, options.data_type) if spec is not None)
    names = {concrete_name(create_type(spec)) for spec in given}
    if len(names) > 1:
        raise KernelConstraintsError("default_dtype and data_type are one option. Give only one.")
    if names & PART_OF.keys():
        raise KernelConstraintsError(
            "the default dtype cannot be complex, since SymPy takes what has no dtype for real. "
            "Give the complex fields and symbols their dtype."
        )
    return names.pop() if names else None

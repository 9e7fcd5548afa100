"""Benchmark suites with the interface of NVBench's `cuda.bench`, timed by kernroof.

    import sys
    import kernroof.bench as bench

    def total(state):
        numbers = range(state.get_int64("N"))
        state.exec(lambda launch: sum(numbers))

    bench.register(total).add_int64_axis("N", [10, 1000]).set_is_cpu_only(True)
    bench.run_all_benchmarks(sys.argv)

Every name is loaded on first use, and CUDA only when a benchmark that needs a GPU is run.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kernroof._native import NVBenchRuntimeError as NVBenchRuntimeError
    from kernroof._native import Timer as Timer
    from kernroof._native import __version__ as __version__
    from kernroof.bench import axis as axis
    from kernroof.bench import option as option
    from kernroof.bench import results as results
    from kernroof.bench._benchmark import Benchmark as Benchmark
    from kernroof.bench._paths import get_nvbench_cmake_dir as get_nvbench_cmake_dir
    from kernroof.bench._paths import get_nvbench_include_dir as get_nvbench_include_dir
    from kernroof.bench._paths import get_nvbench_library_dir as get_nvbench_library_dir
    from kernroof.bench._paths import get_nvbench_prefix as get_nvbench_prefix
    from kernroof.bench._state import State as State
    from kernroof.bench._streams import CudaStream as CudaStream
    from kernroof.bench._streams import Launch as Launch
    from kernroof.bench._suite import register as register
    from kernroof.bench._suite import run_all_benchmarks as run_all_benchmarks

_SUBMODULES = ("axis", "option", "results")
_MODULE_OF = {
    "Benchmark": "kernroof.bench._benchmark",
    "CudaStream": "kernroof.bench._streams",
    "Launch": "kernroof.bench._streams",
    "NVBenchRuntimeError": "kernroof._native",
    "State": "kernroof.bench._state",
    "Timer": "kernroof._native",
    "__version__": "kernroof._native",
    "get_nvbench_cmake_dir": "kernroof.bench._paths",
    "get_nvbench_include_dir": "kernroof.bench._paths",
    "get_nvbench_library_dir": "kernroof.bench._paths",
    "get_nvbench_prefix": "kernroof.bench._paths",
    "register": "kernroof.bench._suite",
    "run_all_benchmarks": "kernroof.bench._suite",
}

__all__ = [
    "Benchmark",
    "CudaStream",
    "Launch",
    "NVBenchRuntimeError",
    "State",
    "Timer",
    "axis",
    "get_nvbench_cmake_dir",
    "get_nvbench_include_dir",
    "get_nvbench_library_dir",
    "get_nvbench_prefix",
    "option",
    "register",
    "run_all_benchmarks",
]


def __dir__() -> list[str]:
    return sorted([*_SUBMODULES, *_MODULE_OF])


# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name in _SUBMODULES:
            return import_module(f"{__name__}.{name}")
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(_MODULE_OF[name]), name)
        return value

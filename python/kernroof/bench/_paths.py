"""cuda.bench's paths to NVBench's C++ library, which kernroof does not have."""

from typing import NoReturn


def _refuse(name: str) -> NoReturn:
    raise NotImplementedError(
        f"{name} locates NVBench's C++ library, which is no part of kernroof. To build C++ "
        "benchmarks, install cuda-bench and ask it: python -m cuda.bench.nvbench --help"
    )


def get_nvbench_prefix(cuda_major: int | None = None) -> NoReturn:
    """Raises NotImplementedError: kernroof has no C++ library."""
    _refuse("get_nvbench_prefix")


def get_nvbench_include_dir(cuda_major: int | None = None) -> NoReturn:
    """Raises NotImplementedError: kernroof has no C++ library."""
    _refuse("get_nvbench_include_dir")


def get_nvbench_library_dir(cuda_major: int | None = None) -> NoReturn:
    """Raises NotImplementedError: kernroof has no C++ library."""
    _refuse("get_nvbench_library_dir")


def get_nvbench_cmake_dir(cuda_major: int | None = None) -> NoReturn:
    """Raises NotImplementedError: kernroof has no C++ library."""
    _refuse("get_nvbench_cmake_dir")

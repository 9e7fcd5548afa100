"""`kernroof bench`: runs a script for which `cuda.bench` is `kernroof.bench`."""

import importlib
import os
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import TracebackType

from kernroof import _native, _script, bench
from kernroof.bench._suite import run_all_benchmarks, suite


def run(script: str, arguments: list[str]) -> _script.Ending:
    """Runs the script once, and then its benchmarks if it has not run them itself."""
    stand_in_for_cuda_bench()
    _pass_on_to_children()
    suite.is_under_command = True
    show_traceback, refusals = sys.excepthook, []

    def show(kind: type[BaseException], error: BaseException, frames: TracebackType | None) -> None:
        if isinstance(error, _native.NVBenchRuntimeError):
            refusals.append(error)
            print(f"error: {error}", file=sys.stderr)
        elif not isinstance(error, KeyboardInterrupt):
            show_traceback(kind, error, frames)

    def run_the_rest() -> None:
        if suite.argv is None:
            run_all_benchmarks([script, *arguments])

    sys.excepthook = show
    ending = _script.run(script, arguments, None, epilogue=run_the_rest)
    return "invalid" if refusals else ending


def _pass_on_to_children() -> None:
    """A new interpreter inherits the environment, and one of multiprocessing's also `sys.path`."""
    folder = str(Path(__file__).with_name("_children"))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
    # The first entry is the script's folder.
    sys.path.insert(1, folder)


def stand_in_for_cuda_bench() -> None:
    """Leaves the rest of the namespace, such as cuda.core, as it is."""
    try:
        cuda = importlib.import_module("cuda")
    except ImportError:
        cuda = sys.modules["cuda"] = module_from_spec(ModuleSpec("cuda", None, is_package=True))
    vars(cuda)["bench"] = sys.modules["cuda.bench"] = bench
    for name in bench._SUBMODULES:
        sys.modules[f"cuda.bench.{name}"] = getattr(bench, name)

"""Time a kernel, find its roof, and compile stencils close to it.

Every public name is loaded on first use, so that importing the package loads neither NumPy,
SymPy nor CUDA.
"""

# Importing `typing` would take longer than the rest of this module.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from kernroof import bench as bench
    from kernroof import stencils as stencils
    from kernroof import transfer as transfer
    from kernroof._analyze import Analysis as Analysis
    from kernroof._analyze import analyze as analyze
    from kernroof._checking.faults import Rejected as Rejected
    from kernroof._compare import compare as compare
    from kernroof._draw import draw as draw
    from kernroof._magics import load_ipython_extension as load_ipython_extension
    from kernroof._model import Prediction as Prediction
    from kernroof._model import model as model
    from kernroof._native import Comparison as Comparison
    from kernroof._native import Measurement as Measurement
    from kernroof._native import Page as Page
    from kernroof._native import __version__ as __version__
    from kernroof._native import measure as measure
    from kernroof._probe import Machine as Machine
    from kernroof._probe import probe as probe
    from kernroof._profile import Profile as Profile
    from kernroof._timers import benchmark as benchmark
    from kernroof._timers import do_bench as do_bench
    from kernroof._tuning import Tuning as Tuning

_SUBMODULES = ("bench", "stencils", "transfer")
_MODULE_OF = {
    "Analysis": "kernroof._analyze",
    "Comparison": "kernroof._native",
    "Machine": "kernroof._probe",
    "Measurement": "kernroof._native",
    "Page": "kernroof._native",
    "Prediction": "kernroof._model",
    "Profile": "kernroof._profile",
    "Rejected": "kernroof._checking.faults",
    "Tuning": "kernroof._tuning",
    "__version__": "kernroof._native",
    "analyze": "kernroof._analyze",
    "benchmark": "kernroof._timers",
    "compare": "kernroof._compare",
    "do_bench": "kernroof._timers",
    "draw": "kernroof._draw",
    "load_ipython_extension": "kernroof._magics",
    "measure": "kernroof._native",
    "model": "kernroof._model",
    "probe": "kernroof._probe",
}

__all__ = [
    "Analysis",
    "Comparison",
    "Machine",
    "Measurement",
    "Page",
    "Prediction",
    "Profile",
    "Rejected",
    "Tuning",
    "__version__",
    "analyze",
    "bench",
    "benchmark",
    "compare",
    "do_bench",
    "draw",
    "measure",
    "model",
    "probe",
    "stencils",
    "transfer",
]


def __dir__() -> list[str]:
    return sorted(__all__)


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

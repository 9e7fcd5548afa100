"""The two forms of the files of `kernroof check`: KernelBench's models, and plain functions."""

import functools
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from kernroof._checking import surroundings, trees
from kernroof._checking.arrays import Library

Function = Callable[..., Any]
#: Both models are built after this seed, as in KernelBench, and so get the same weights.
_WEIGHTS_SEED = 42
_HELPERS = ("get_inputs", "get_init_inputs")


class Unusable(Exception):
    """A file lacks what it has to define."""


@dataclass(frozen=True)
class Source:
    path: Path
    name: str | None

    def load(self, module_name: str, known_names: dict[str, Any]) -> ModuleType:
        """Imports it without leaving bytecode. Its neighbours can be imported too."""
        path = self.path.resolve()
        sys.path.insert(0, str(path.parent))
        module = sys.modules[module_name] = ModuleType(module_name)
        vars(module).update(known_names, __file__=str(path))
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
        return module

    def entry(self, module: ModuleType, usual_names: list[str], borrowed: set[str]) -> str:
        """The name of its function or class. A `borrowed` one counts only if it is asked for."""
        names = [name for name in usual_names if name not in borrowed]
        for name in [self.name] if self.name else names:
            if callable(getattr(module, name, None)):
                return name
        if self.name:
            raise Unusable(f"it defines no function or class {self.name!r}")
        own = [
            name
            for name, value in vars(module).items()
            if not name.startswith("_") and name not in _HELPERS and _is_entry_of(module, value)
        ]
        # A model may be only a part, and a function beside it only a helper.
        if len(own) == 1 and not inspect.isclass(getattr(module, own[0])):
            return own[0]
        choice = f"choose one of {', '.join(own)}" if own else "name another"
        wanted = ", ".join(dict.fromkeys(usual_names))
        raise Unusable(f"it defines none of {wanted}: define one, or {choice} as {self.path}:NAME")


def _file_of(module: object) -> Path:
    """It asks the module nothing, since a lazy one would then load."""
    file = inspect.getattr_static(module, "__file__", None)
    return Path(file if isinstance(file, str) else "")


def _forget_namesakes(folder: Path, other: Path) -> None:
    """Of the modules that came from `folder`, so that a file in `other` imports its own."""
    for name, module in list(sys.modules.items()):
        package = name.partition(".")[0]
        if all(PathFinder.find_spec(package, [str(place)]) for place in (folder, other)):
            file = _file_of(module)
            if file.parent == folder or file.is_relative_to(folder / package):
                del sys.modules[name]


def _is_entry_of(module: ModuleType, value: Any) -> bool:
    """A function or a model. A kernel of Triton or Numba is launched by subscript."""
    if getattr(value, "__module__", None) != module.__name__:
        return False
    if inspect.isclass(value):
        torch = sys.modules.get("torch")
        return bool(torch and issubclass(value, torch.nn.Module))
    return callable(value) and not hasattr(type(value), "__getitem__")


class Problem:
    """A reference's file. Its `function` and `inputs` are ready to be called."""

    def __init__(self, source: Source, device: str | None, dtype: str | None) -> None:
        self._module = module = source.load("kernroof_reference", {})
        self._name = source.entry(module, ["Model", "reference"], set())
        if not callable(getattr(module, "get_inputs", None)):
            raise Unusable("it defines no get_inputs(), which has to draw the arguments of a call")
        entry = getattr(module, self._name)
        torch: Any = sys.modules.get("torch")
        self.is_model = bool(
            torch and inspect.isclass(entry) and issubclass(entry, torch.nn.Module)
        )
        self.inputs: Function = module.get_inputs
        if self.is_model:
            self._torch = torch
            self._device = device or ("cuda" if self._torch.cuda.is_available() else "cpu")
            self._dtype = dtype and getattr(torch, dtype)
            self._torch.set_grad_enabled(False)
            self._torch.empty(0, device=self._device)
            self._draw = functools.partial(self._draw_on, self._device)
            self.inputs = self._inputs_of_model
        elif device or dtype:
            raise Unusable("--device and --dtype are for a Model: let get_inputs() choose those")
        self.function = self._built(entry)

    def load_candidate(self, source: Source) -> Callable[[], Function]:
        """Returns what builds it."""
        own, other = _file_of(self._module), source.path.resolve()
        if own.parent != other.parent:
            _forget_namesakes(own.parent, other.parent)
        # KernelBench runs both files in one namespace, so a candidate may use the other's sizes.
        names = {name: value for name, value in vars(self._module).items() if name[:2] != "__"}
        module = source.load("kernroof_candidate", names if self.is_model else {})
        usual = ["ModelNew", "Model", "candidate"] if self.is_model else ["candidate", self._name]
        borrowed = set() if own == other else self._borrowed(module, usual)
        entry = getattr(module, source.entry(module, usual, borrowed))
        return functools.partial(self._built, entry)

    def _borrowed(self, module: ModuleType, names: list[str]) -> set[str]:
        """Those that it has from the reference's file, which would be checked against itself."""
        own = _file_of(self._module)
        imports = [other for other in list(sys.modules.values()) if _file_of(other) == own]
        return {
            name
            for name in names
            if any(vars(module).get(name) is vars(other).get(name) for other in imports)
        }

    def unlike_weight(self, candidate: Any) -> str | None:
        """The name of a parameter whose shape the candidate has too, but never with its values."""
        others = self._parameters(candidate).values()
        for name, weight in self._parameters(self.function).items():
            alike = [other for other in others if other.shape == weight.shape]
            if alike and not any(other.equal(weight.to(other)) for other in alike):
                return name
        return None

    def with_own_weights(self, build: Callable[[], Function]) -> Function:
        """Builds a candidate, and gives its parameters the values of their namesakes."""
        others = self._parameters(candidate := build())
        for name, weight in self._parameters(self.function).items():
            if name in others and others[name].shape == weight.shape:
                others[name].detach().copy_(weight)
        return candidate

    def _parameters(self, model: Any) -> dict[str, Any]:
        is_module = self.is_model and isinstance(model, self._torch.nn.Module)
        return dict(model.named_parameters()) if is_module else {}

    def weight_bytes(self) -> int:
        return sum(weight.nbytes for weight in self._parameters(self.function).values())

    def _built(self, entry: Function) -> Function:
        if not inspect.isclass(entry):
            return entry
        surroundings.seed_generators(_WEIGHTS_SEED)
        arguments: Any = getattr(self._module, "get_init_inputs", list)()
        if self.is_model:
            arguments = trees.with_arrays(arguments, self._placed)
        surroundings.seed_generators(_WEIGHTS_SEED)
        built: Any = entry(*arguments)
        if self.is_model and isinstance(built, self._torch.nn.Module):
            built.to(device=self._device, dtype=self._dtype)
        function: Function = built
        return function

    def _inputs_of_model(self) -> Any:
        try:
            values = self._draw()
        except (RuntimeError, TypeError):
            # It may mix in tensors that are on the host already.
            self._draw = functools.partial(self._draw_on, "cpu")
            values = self._draw()
        return trees.with_arrays(values, self._placed)

    def _draw_on(self, device: str) -> Any:
        """Gigabytes take seconds on the host, and milliseconds on a GPU."""
        with self._torch.device(device):
            return self._module.get_inputs()

    def _placed(self, library: Library, array: Any) -> Any:
        if not isinstance(array, self._torch.Tensor):
            return array
        return array.to(self._device, self._dtype if array.is_floating_point() else None)

"""Answers for the names and modules that are not plain attributes or files of this package.

Such a name is loaded on first use, or is another path of pystencils to something that is here, or
is something that kernroof lacks. Then the error says what to use, however the name was reached.
"""

import importlib
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

import sympy as sp

from kernroof.stencils._pystencils_names import ALIASES, REMEDIES, explain

_ROOT = "kernroof.stencils"


def explainer(
    namespace: dict[str, Any], lazy: Mapping[str, str] | None = None
) -> Callable[[str], Any]:
    """The `__getattr__` for a module's globals. `lazy` maps names to the modules that hold them."""
    module = namespace["__name__"]
    # `from module import name` hides the text of an AttributeError. From a package it goes on to
    # import a submodule of that name, and so asks the finder, whose error it shows.
    path = namespace.setdefault("__path__", [])

    def __getattr__(name: str) -> Any:
        if lazy and name in lazy:
            namespace[name] = getattr(importlib.import_module(f"{_ROOT}.{lazy[name]}"), name)
            return namespace[name]
        if name.startswith("_") and name not in REMEDIES:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        submodule = f"{module}.{name}"
        if _target_of(submodule) or (name.isidentifier() and PathFinder.find_spec(submodule, path)):
            return importlib.import_module(submodule)
        raise AttributeError(_explain(submodule))

    return __getattr__


def _target_of(module: str) -> str | None:
    target = ALIASES.get(module.removeprefix(f"{_ROOT}."))
    return None if target is None else f"{_ROOT}.{target}".rstrip(".")


def _explain(name: str) -> str:
    parent = sys.modules.get(name.rpartition(".")[0])
    return explain(name.removeprefix(f"{_ROOT}."), getattr(parent, "__all__", ()))


class _Finder:
    """Asked last, when no file has the name."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not name.startswith(f"{_ROOT}.") or name.rpartition(".")[2].startswith("_"):
            return None
        if _target_of(name) is None:
            # With a `name`, `from package import name` would replace this by its own message.
            raise ModuleNotFoundError(_explain(name))
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        target = importlib.import_module(str(_target_of(module.__name__)))
        missing = explainer(vars(module))
        # Scripts count on `import *` from these to bring SymPy.
        extras = {"sp": sp} if target.__name__.endswith((".fd", ".simp")) else {}
        vars(module).update(
            extras,
            __doc__=f"pystencils' path to names that are in {target.__name__}.",
            __all__=[*target.__all__, *extras],
            __getattr__=lambda n: getattr(target, n) if n in target.__all__ else missing(n),
        )


class _Absent:
    """An attribute of one of pystencils' classes that kernroof's class lacks."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        raise AttributeError(explain(self._name, ()))


def explain_attributes(*classes: type) -> None:
    """Makes the attributes that only pystencils' classes of these names have say what to use."""
    by_name = {cls.__name__: cls for cls in classes}
    for name in REMEDIES:
        owner, _, attribute = name.partition(".")
        if owner in by_name and not hasattr(by_name[owner], attribute):
            setattr(by_name[owner], attribute, _Absent(name))


sys.meta_path.append(_Finder())

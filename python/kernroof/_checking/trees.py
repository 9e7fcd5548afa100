"""Arrays and other values inside tuples, lists, dicts and dataclasses."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from kernroof._checking.arrays import Library, library_of

#: Everything that is no container, by a path such as `output['keys'][0]`.
Leaves = dict[str, Any]


def parts(value: Any) -> dict[Any, Any] | list[Any] | None:
    """What a container holds."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple):
        return list(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def members(value: Any) -> dict[Any, Any] | None:
    """As `parts`, with positions for keys."""
    held = parts(value)
    return dict(enumerate(held)) if isinstance(held, list) else held


def leaves(value: Any, path: str, visit: Callable[[str, Any], None] | None = None) -> Leaves:
    """`visit` sees each container and leaf before anything else touches it."""
    if visit is not None:
        visit(path, value)
    if (held := members(value)) is None:
        return {path: value}
    found: Leaves = {}
    for key, part in held.items():
        found |= leaves(part, f"{path}[{key!r}]", visit)
    return found


def arrays_in(found: Leaves) -> Iterator[tuple[str, Library, Any]]:
    for path, value in found.items():
        if library := library_of(value):
            yield path, library, value


def with_arrays(
    value: Any,
    change: Callable[[Library, Any], Any],
    change_other: Callable[[Any], Any] = lambda leaf: leaf,
) -> Any:
    """New containers with changed leaves. A leaf that is there twice is changed once."""
    changed: dict[int, Any] = {}

    def replace(leaf: Any) -> Any:
        if id(leaf) not in changed:
            library = library_of(leaf)
            changed[id(leaf)] = change(library, leaf) if library else change_other(leaf)
        return changed[id(leaf)]

    return _rebuilt(value, replace)


def _rebuilt(value: Any, replace: Callable[[Any], Any]) -> Any:
    if (held := parts(value)) is None:
        return replace(value)
    if isinstance(held, list):
        items = [_rebuilt(part, replace) for part in held]
        return getattr(type(value), "_make", type(value))(items)
    members = {key: _rebuilt(part, replace) for key, part in held.items()}
    if isinstance(value, Mapping):
        kind: Any = type(value)
        return members if kind is dict or not isinstance(value, dict) else _updated(value, members)
    rebuilt = copy.copy(value)
    for name, member in members.items():
        object.__setattr__(rebuilt, name, member)
    return rebuilt


def _updated(mapping: dict[Any, Any], members: dict[Any, Any]) -> dict[Any, Any]:
    updated = copy.copy(mapping)
    updated.update(members)
    return updated

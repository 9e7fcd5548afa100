"""Two habits of cuda.bench's classes: they cannot be constructed, and keywords have two names."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., object])
T = TypeVar("T", bound="Provided")


class Provided:
    """An object that kernroof hands to a benchmark."""

    def __init__(self, *arguments: object, **keywords: object) -> None:
        name = type(self).__name__
        raise TypeError(f"No constructor defined! A {name} is provided by kernroof.bench")

    @classmethod
    def _make(cls: type[T], **attributes: object) -> T:
        made = cls.__new__(cls)
        vars(made).update(attributes)
        return made


def also(**aliases: str) -> Callable[[F], F]:
    """Accepts the keywords of cuda.bench's type stubs, where they differ from its real ones."""

    def decorate(method: F) -> F:
        @functools.wraps(method)
        def call(*arguments: Any, **keywords: Any) -> object:
            for alias, name in aliases.items():
                if alias in keywords and name not in keywords:
                    keywords[name] = keywords.pop(alias)
            return method(*arguments, **keywords)

        return cast(F, call)

    return decorate

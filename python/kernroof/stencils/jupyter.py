"""Shows animations and expressions in a notebook."""

import importlib
from typing import TYPE_CHECKING, Any

import sympy as sp

from kernroof.stencils import _missing

__all__ = ["display_animation", "display_as_html_image", "display_as_html_video"]


def display_animation(animation: Any, fps: int = 30, show: bool = True, **_: Any) -> Any:
    """A player for an animation of `plot`, as a cell's value. It needs no video encoder."""
    from IPython.display import HTML

    from kernroof.stencils._matplotlib import pyplot

    player = HTML(animation.to_jshtml(fps))
    # The notebook would show the last frame once more.
    pyplot.close()
    return player if show else None


display_as_html_image = display_as_html_video = display_animation


def to_dot(expr: Any, graph_style: Any = None, short: bool = True) -> Any:
    """The tree of an expression or an assignment, drawn by the package graphviz."""
    if not isinstance(expr, sp.Basic):
        raise TypeError(
            f"to_dot draws an expression, but got {expr!r}. Use show_code for a kernel."
        )
    return importlib.import_module("graphviz").Source(sp.dotprint(expr, **graph_style or {}))


if not TYPE_CHECKING:
    __getattr__ = _missing.explainer(globals())

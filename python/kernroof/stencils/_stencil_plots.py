"""Pictures of stencils: an arrow for each direction, labelled with its position or its weight."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import sympy as sp

from kernroof.stencils._matplotlib import pyplot

Direction = Sequence[int]

# By the number of axes that a direction moves along.
_COLORS = ("black", "tab:blue", "tab:orange", "tab:green")
_LABEL_BOX = {"boxstyle": "round,pad=0.25", "facecolor": "white", "edgecolor": "0.7"}


def plot(stencil: Iterable[Direction], **kwargs: Any) -> None:
    """Draws a stencil. `data=` gives the labels, and `slice=True` draws 3D ones plane by plane."""
    directions = list(stencil)
    by_plane = kwargs.pop("slice", False)
    if directions and len(directions[0]) == 3:
        (plot_3d_slicing if by_plane else plot_3d)(directions, **kwargs)
    else:
        plot_2d(directions, **kwargs)


def plot_2d(
    stencil: Iterable[Direction],
    axes: Any = None,
    figure: Any = None,
    data: Iterable[Any] | None = None,
    textsize: Any = 12,
    **kwargs: Any,
) -> None:
    """Draws a stencil of one or two dimensions. The keywords style the labels."""
    points, labels = _labelled(stencil, data, (1, 2))
    points = np.pad(points, [(0, 0), (0, 2 - points.shape[1])])
    axes = axes or (figure or pyplot.gcf()).gca()
    _draw_plane(axes, points, labels, np.abs(points).max(axis=0), fontsize=textsize, **kwargs)


def plot_3d_slicing(
    stencil: Iterable[Direction],
    slice_axis: int = 2,
    figure: Any = None,
    data: Iterable[Any] | None = None,
    textsize: Any = 12,
    **kwargs: Any,
) -> None:
    """Draws each plane of a 3D stencil across `slice_axis`, side by side."""
    points, labels = _labelled(stencil, data, (3,))
    heights, flat = points[:, slice_axis], np.delete(points, slice_axis, axis=1)
    levels = np.unique(heights)
    panels = (figure or pyplot.gcf()).subplots(1, len(levels), squeeze=False)[0]
    for axes, level in zip(panels, levels, strict=True):
        here = heights == level
        reach = np.abs(flat).max(axis=0)
        _draw_plane(axes, flat[here], labels[here], reach, fontsize=textsize, **kwargs)
        axes.set_title(f"{'xyz'[slice_axis]} = {level}")


def plot_3d(
    stencil: Iterable[Direction],
    figure: Any = None,
    axes: Any = None,
    data: Iterable[Any] | None = None,
    textsize: Any = 8,
) -> None:
    """Draws a 3D stencil in perspective."""
    points, labels = _labelled(stencil, data, (3,))
    axes = axes or (figure or pyplot.gcf()).add_subplot(projection="3d")
    reach = max(1, np.abs(points).max())
    for point, label in zip(points, labels, strict=True):
        color = _COLORS[np.count_nonzero(point)]
        axes.plot(*np.transpose([0 * point, point]), color=color)
        box = _LABEL_BOX | {"edgecolor": color}
        axes.text(*point, label, ha="center", va="center", fontsize=textsize, bbox=box, zorder=10)
    for name in "xyz":
        ticks = range(-reach, reach + 1)
        axes.set(**{f"{name}label": name, f"{name}lim": (-reach, reach), f"{name}ticks": ticks})
    axes.set_box_aspect((1, 1, 1))
    axes.view_init(elev=18, azim=-68)


def _draw_plane(axes: Any, points: Any, labels: Sequence[str], reach: Any, **style: Any) -> None:
    for point, label in zip(points, labels, strict=True):
        color = _COLORS[np.count_nonzero(point)]
        box = _LABEL_BOX | {"edgecolor": color}
        text = {"ha": "center", "va": "center", "bbox": box, "zorder": 4} | style
        written = axes.text(*point, label, **text)
        if point.any():
            arrow = {"arrowstyle": "-|>", "color": color, "shrinkB": written.get_fontsize()}
            axes.annotate("", point, (0, 0), arrowprops=arrow, zorder=3)
    for axis, distance in zip((axes.xaxis, axes.yaxis), reach, strict=True):
        axis.set_ticks(range(-distance, distance + 1))
        axis.set_ticks(np.arange(-distance - 0.5, distance + 1), minor=True)
    axes.set(xlim=(-reach[0] - 0.5, reach[0] + 0.5), ylim=(-reach[1] - 0.5, reach[1] + 0.5))
    axes.set_aspect("equal")
    axes.grid(which="minor", color="0.85")
    axes.tick_params(which="both", length=0)


def _labelled(
    stencil: Iterable[Direction], data: Iterable[Any] | None, ranks: Sequence[int]
) -> tuple[Any, Any]:
    directions = list(stencil)
    lengths = set(map(len, directions))
    if len(lengths) != 1 or lengths.pop() not in ranks:
        counts = " or ".join(map(str, ranks))
        raise ValueError(f"expected directions that all have {counts} components, got {directions}")
    labels = [_text(label) for label in (range(len(directions)) if data is None else data)]
    if len(labels) != len(directions):
        raise ValueError(f"data has {len(labels)} labels for {len(directions)} directions")
    return np.array(directions, int), np.array(labels, object)


def _text(label: Any) -> str:
    if isinstance(label, float | sp.Float):
        return f"{float(label):.4g}"
    return f"${sp.latex(label)}$" if isinstance(label, sp.Basic) else str(label)

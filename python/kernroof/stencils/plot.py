"""Pictures of 2D arrays, with x to the right and y upwards. Arrays may be on a GPU.

The module also has all of `matplotlib.pyplot`, so it can be imported as `plt`. Further keywords go
to the matplotlib function that draws.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp

from kernroof.stencils import _missing
from kernroof.stencils._matplotlib import animation, colors, pyplot

__all__ = [
    "multiple_scalar_fields",
    "phase_plot",
    "scalar_field",
    "scalar_field_alpha_value",
    "scalar_field_animation",
    "scalar_field_contour",
    "scalar_field_surface",
    "surface_plot_animation",
    "sympy_function",
    "vector_field",
    "vector_field_animation",
    "vector_field_magnitude",
    "vector_field_magnitude_animation",
]

Source = Callable[[], Any]
Hook = Callable[[], Any] | None


def _on_host(array: Any) -> Any:
    if hasattr(array, "detach"):  # PyTorch
        return array.detach().cpu().numpy()
    return np.asanyarray(array.get() if type(array).__module__.startswith("cupy") else array)


def _scalars(array: Any) -> Any:
    """As matplotlib wants them: a row for each y."""
    array = _on_host(array)
    if array.ndim != 2 and array.shape[2:] != (1,):
        raise ValueError(f"expected an array of shape (x, y), got {array.shape}. Take a slice.")
    return array.reshape(array.shape[:2]).T


def _vectors(array: Any) -> Any:
    array = _on_host(array)
    if array.ndim != 3 or array.shape[2] < 2:
        raise ValueError(f"expected an array of shape (x, y, components), got {array.shape}")
    return array


def _magnitude(array: Any) -> Any:
    squares = abs(_vectors(array)).astype(float) ** 2
    return np.sqrt(sum(squares[..., component] for component in range(squares.shape[2])))


def scalar_field(array: Any, **kwargs: Any) -> Any:
    """Draws each cell in a colour."""
    return pyplot.imshow(_scalars(array), **{"origin": "lower", **kwargs})


def scalar_field_contour(array: Any, **kwargs: Any) -> Any:
    """Draws lines of equal value."""
    pyplot.gca().set_aspect("equal")
    return pyplot.contour(_scalars(array), **kwargs)


def scalar_field_surface(array: Any, **kwargs: Any) -> Any:
    """Draws the values as heights."""
    figure = pyplot.gcf()
    is_3d = figure.axes and figure.gca().name == "3d"
    return _surface(figure.gca() if is_3d else figure.add_subplot(projection="3d"), array, **kwargs)


def _surface(axes: Any, array: Any, **kwargs: Any) -> Any:
    heights = _scalars(array)
    y, x = np.indices(heights.shape)
    return axes.plot_surface(x, y, heights, **{"cmap": "viridis", **kwargs})


def scalar_field_alpha_value(array: Any, color: Any, clip: bool = False, **kwargs: Any) -> Any:
    """Draws one colour, with the values as its opacity: scaled to 0 to 1, or clipped to that."""
    values = _scalars(array).astype(float)
    image = np.empty((*values.shape, 4))
    image[...] = colors.to_rgba(color)
    image[..., 3] = np.ma.filled(values.clip(0, 1) if clip else colors.Normalize()(values), 0)
    return pyplot.imshow(image, **{"origin": "lower", **kwargs})


def multiple_scalar_fields(array: Any, **kwargs: Any) -> None:
    """Draws the components of an array side by side."""
    array = np.atleast_3d(_on_host(array))
    for component in range(array.shape[-1]):
        pyplot.subplot(1, array.shape[-1], component + 1, title=str(component))
        pyplot.colorbar(scalar_field(array[..., component], **kwargs), location="bottom")


def phase_plot(phase_field: Any, linewidth: float = 1.0, clip: bool = True) -> None:
    """Draws each component as the opacity of a colour of its own, with a line where it is 1/2."""
    phases = _vectors(phase_field)
    for phase in range(phases.shape[2]):
        scalar_field_alpha_value(phases[..., phase], f"C{phase}", clip)
        if linewidth:
            pyplot.contour(_scalars(phases[..., phase]), [0.5], colors="k", linewidths=linewidth)


def vector_field(array: Any, step: int = 2, **kwargs: Any) -> Any:
    """Draws the first two components as an arrow in every `step`th cell, at that cell's place."""
    shown = _vectors(array)[::step, ::step]
    x, y = step * np.indices(shown.shape[:2])
    pyplot.gca().set_aspect("equal")
    return pyplot.quiver(x, y, shown[..., 0], shown[..., 1], **kwargs)


def vector_field_magnitude(array: Any, **kwargs: Any) -> Any:
    """Draws the length of each cell's vector in a colour."""
    return scalar_field(_magnitude(array), **kwargs)


def sympy_function(expr: Any, x_values: Any = None, **kwargs: Any) -> Any:
    """Draws an expression of one symbol, by default from 0 to 1."""
    if len(expr.free_symbols) != 1:
        raise ValueError(f"expected an expression of one symbol, got {expr}")
    x = np.linspace(0, 1, 101) if x_values is None else np.asarray(x_values)
    return pyplot.plot(x, sp.lambdify(list(expr.free_symbols), expr, "numpy")(x), **kwargs)


def _animate(
    run: Source, update: Callable[[Any], Any], hooks: tuple[Hook, Hook], interval: int, frames: int
) -> Any:
    setup, after_frame = hooks
    if setup:
        setup()

    def frame(_: int) -> Any:
        update(run())
        if after_frame:
            after_frame()

    # Without init_func, matplotlib would take an extra step to draw the first picture.
    return animation.FuncAnimation(pyplot.gcf(), frame, frames, init_func=list, interval=interval)


def scalar_field_animation(
    run_function: Source,
    plot_setup_function: Hook = None,
    rescale: bool = True,
    plot_update_function: Hook = None,
    interval: int = 30,
    frames: int = 180,
    **kwargs: Any,
) -> Any:
    """Animates `scalar_field` of what each call of `run_function` returns.

    `rescale` fits the colours to each frame, and `interval` is in milliseconds.
    """
    image = scalar_field(run_function(), **kwargs)

    def update(array: Any) -> None:
        image.set_data(_scalars(array))
        if rescale:
            image.autoscale()

    hooks = (plot_setup_function, plot_update_function)
    return _animate(run_function, update, hooks, interval, frames)


def vector_field_magnitude_animation(
    run_function: Source, plot_setup_function: Hook = None, rescale: bool = False, **kwargs: Any
) -> Any:
    """Animates `vector_field_magnitude`: see `scalar_field_animation`."""
    return scalar_field_animation(
        lambda: _magnitude(run_function()), plot_setup_function, rescale, **kwargs
    )


def vector_field_animation(
    run_function: Source,
    step: int = 2,
    rescale: bool = True,
    plot_setup_function: Hook = None,
    plot_update_function: Hook = None,
    interval: int = 200,
    frames: int = 180,
    **kwargs: Any,
) -> Any:
    """Animates `vector_field`. `rescale` divides each frame by its longest vector."""

    def run() -> Any:
        array = _vectors(run_function())
        return array / (_magnitude(array).max() or 1) if rescale else array

    scale = {"scale": 1 / step, "scale_units": "xy"} if rescale else {}
    arrows = vector_field(run(), step, **(scale | kwargs))

    def update(array: Any) -> None:
        arrows.set_UVC(array[::step, ::step, 0], array[::step, ::step, 1])

    return _animate(run, update, (plot_setup_function, plot_update_function), interval, frames)


def surface_plot_animation(
    run_function: Source, frames: int = 90, interval: int = 30, zlim: Any = None, **kwargs: Any
) -> Any:
    """Animates `scalar_field_surface`, between the heights `zlim` or those of the first frame."""
    axes = scalar_field_surface(run_function(), **kwargs).axes
    limits = axes.get_zlim() if zlim is None else zlim

    def update(array: Any) -> None:
        axes.clear()
        _surface(axes, array, **kwargs)
        axes.set_zlim(limits)

    return _animate(run_function, update, (None, None), interval, frames)


if not TYPE_CHECKING:
    _explain = _missing.explainer(globals())

    def __getattr__(name: str) -> Any:
        is_pyplots = not name.startswith("_") and hasattr(pyplot, name)
        return getattr(pyplot, name) if is_pyplots else _explain(name)

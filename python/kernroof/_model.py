"""`kernroof.model`: how fast loops will be, without running them."""

import json
import operator
import os
from collections.abc import Mapping
from typing import Any

from kernroof import _native
from kernroof._analyze import _compiled
from kernroof._draw import Reported

_COMMON: dict[str, Any] = {
    "machine": None,
    "models": (),
    "predictor": None,
    "cores": None,
    "unit": "cy/CL",
    "verbose": 0,
    "streaming_stores": False,
    "cold": False,
}
_FOR_SOURCE = (
    "function",
    "line",
    "include",
    "macros",
    "compiler",
    "compiler_flags",
    "incore_model",
)
_FOR_KERNEL = ("shape", "target")


class Prediction(Reported):
    """What the models found. It prints as a report, and its attributes are the JSON's keys."""

    name: str
    device: str
    constants: dict[str, int]
    time_s: float | None
    limiter: str | None
    flops_per_iteration: float
    links: list[dict[str, Any]]
    loops: list[dict[str, Any]]
    reads: dict[str, list[list[str]]]
    writes: dict[str, list[list[str]]]
    operations: list[dict[str, int]]
    advice: list[dict[str, Any]]
    warnings: list[str]

    def __getattr__(self, name: str) -> Any:
        keys = ", ".join(key for key in vars(self) if not key.startswith("_"))
        raise AttributeError(f"this prediction has no {name!r}; it has {keys}")


def model(
    subject: object, arguments: Mapping[str, Any] | None = None, /, **keywords: Any
) -> Prediction:
    """Predicts the traffic and time of a stencil kernel, of C text or of a C file.

    A kernel takes the arrays of a call, or else `shape=(512, 512)`, and then nothing is allocated.
    Floating-point scalars may be left out. `target="cpu"` or `"gpu"` overrides where the arrays
    are. C takes its sizes, as in `N=500`, and the options `function`, `line`, `include`
    (folders of headers), `macros` (as in `{"REAL": "float"}`), `compiler`, `compiler_flags` and
    `incore_model`. For this computer's CPU, a kernel is modelled as it runs: with kernroof's
    blocks, stores, threads and compiled loop.

    Both take `machine` (a file of `kernroof probe` or of kerncraft; by default this computer, which
    is probed once), `models`, `predictor`, `cores`, `unit`, `verbose`, `streaming_stores` and
    `cold`, which mean what the flags of `kernroof model` do.

    A keyword that names a kernel's parameter is that parameter. Where that hides an option, or a
    size has an option's name, pass the arguments or sizes as a dictionary: all keywords are options
    then.
    """
    if isinstance(subject, str | os.PathLike):
        return _of_source(subject, arguments, keywords)
    return _of_kernel(subject, arguments, keywords)


def _of_source(
    source: "str | os.PathLike[str]", sizes: Mapping[str, Any] | None, keywords: dict[str, Any]
) -> Prediction:
    if sizes is None:
        names = [name for name in keywords if name not in (*_COMMON, *_FOR_SOURCE, *_FOR_KERNEL)]
        sizes = {name: keywords.pop(name) for name in names}
    request = _request(keywords, _FOR_SOURCE)
    sizes = {name: _whole(name, value) for name, value in sizes.items()}
    if isinstance(source, str) and any(mark in source for mark in ";{\n"):
        return Prediction._of(*_native.model_source("loops.c", source, sizes, request))
    return Prediction._of(*_native.model_source(os.fspath(source), None, sizes, request))


def _of_kernel(
    kernel: object, arguments: Mapping[str, Any] | None, keywords: dict[str, Any]
) -> Prediction:
    compiled = _compiled(kernel)
    if compiled is None:
        raise TypeError(
            "model takes a kernel from kernroof.stencils.create_kernel, C text or the path of a C "
            f"file, but got {type(kernel).__name__!r}"
        )
    unbound = compiled.kernel if isinstance(compiled, _native.BoundKernel) else compiled
    if arguments is None:
        own = {name for name, _, _ in unbound._signature}
        names = [name for name in keywords if name in own or not name.isascii()]
        arguments = {name: keywords.pop(name) for name in names}
    request = _request(keywords, _FOR_KERNEL)
    fields = [name for name, _, is_field in unbound._signature if is_field and name in arguments]
    if request["shape"] is not None and fields:
        raise TypeError(f"give either shape= or arrays such as {fields[0]}=, but not both")
    # No model looks at a floating-point value.
    unneeded = {
        name: 1.0
        for name, dtype, is_field in unbound._signature
        if not is_field and dtype.startswith("float")
    }
    orders = {}
    if made := getattr(unbound, "kernel", None):
        description, target, *_ = made._arguments
        orders = {field["name"]: field["layout"] for field in json.loads(description)["fields"]}
        request["target"] = request["target"] or (target and target.value)
    return Prediction._of(
        *_native.model_kernel(compiled, {**unneeded, **arguments}, orders, request)
    )


def _request(keywords: dict[str, Any], own: tuple[str, ...]) -> dict[str, Any]:
    for name in keywords:
        if name not in (*_COMMON, *own):
            raise TypeError(
                f"model got an unexpected keyword {name!r}; its options here are "
                + ", ".join((*_COMMON, *own))
            )
    request = {**_COMMON, **dict.fromkeys(_FOR_SOURCE + _FOR_KERNEL), **keywords}
    if isinstance(request["models"], str):
        request["models"] = [request["models"]]
    folders = request["include"] or ()
    request["include"] = [folders] if isinstance(folders, str | os.PathLike) else list(folders)
    request["macros"] = [(name, str(text)) for name, text in dict(request["macros"] or {}).items()]
    if request["line"] is not None:
        request["line"] = max(_whole("line", request["line"]), 0)
    if isinstance(request["shape"], int):
        request["shape"] = [request["shape"]]
    request["target"] = getattr(request["target"], "value", request["target"])
    if request["cores"] is not None:
        request["cores"] = max(_whole("cores", request["cores"]), 0)
    return request


def _whole(name: str, value: Any) -> int:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} has to be a whole number, but is {value!r}") from None

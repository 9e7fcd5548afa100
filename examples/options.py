"""The command line that the simulations in this folder share."""

import argparse
import importlib.util


def has_gpu() -> bool:
    try:
        import cupy

        return cupy.cuda.runtime.getDeviceCount() > 0
    except (ImportError, RuntimeError):
        return False


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse(description, size, steps, has_gpu=has_gpu, **more) -> argparse.Namespace:
    """The options, with these defaults. Each further keyword is a further option, or a switch."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--size", type=count, default=size, help=f"cells along an axis ({size})")
    parser.add_argument("--steps", type=count, default=steps, help=f"how many to take ({steps})")
    parser.add_argument("--device", choices=["cpu", "gpu"], help="(the GPU if there is one)")
    parser.add_argument("--save", metavar="FILE.npy", help="where to store the result")
    for name, default in more.items():
        kind = {"action": "store_true"} if default is False else {"type": type(default)}
        parser.add_argument(f"--{name}", default=default, help=f"({default})", **kind)
    options = parser.parse_args()
    options.gpu = options.device != "cpu" and has_gpu()
    if options.device == "gpu" and not options.gpu:
        parser.error("found no GPU, or no array library for it. See `kernroof doctor`.")
    if getattr(options, "picture", "") and not importlib.util.find_spec("matplotlib"):
        parser.error("the picture needs matplotlib. Install it, or pass --picture ''.")
    return options

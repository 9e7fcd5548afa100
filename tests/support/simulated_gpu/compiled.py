"""Kernels of the simulated GPU that have real machine code, and do what a test says of it."""

import ctypes
import importlib.util
import struct
from pathlib import Path

from simulated_gpu.device import Kernel, library

OPCODES = {"LDG": 0x181, "STG": 0x186, "LDS": 0x184}
STALLED = "smsp__pcsamp_warps_issue_stalled_"


def cubin(source, file, *options):
    """What NVRTC makes for an H100."""
    wheels = importlib.util.find_spec("nvidia").submodule_search_locations
    folder = next(Path(wheel, "cu13/lib") for wheel in wheels)
    ctypes.CDLL(next(folder.glob("libnvrtc-builtins.so.*")))
    nvrtc = ctypes.CDLL(folder / "libnvrtc.so.13")
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), file.encode(), 0, None, None)
    options = [option.encode() for option in ("-arch=sm_90", "--no-cache", *options)]
    listed = (ctypes.c_char_p * len(options))(*options)
    assert nvrtc.nvrtcCompileProgram(program, len(options), listed) == 0
    nvrtc.nvrtcGetCUBINSize(program, ctypes.byref(size))
    image = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetCUBIN(program, image)
    return image.raw


def instructions(image, name):
    """Those of a kernel, as numbers, by their offsets."""
    (start,), (count, names) = (
        struct.unpack_from("Q", image, 40),
        struct.unpack_from("HH", image, 60),
    )
    sections = [struct.unpack_from("I20xQQ", image, start + 64 * at) for at in range(count)]
    for label, offset, size in sections:
        if image.startswith(f".text.{name}\0".encode(), sections[names][1] + label):
            code = image[offset : offset + size]
            return {at: int.from_bytes(code[at : at + 16], "little") for at in range(0, size, 16)}
    raise KeyError(name)


class Compiled(Kernel):
    """Each of its instructions runs 1,000 times in whole warps, and has ten samples."""

    def __init__(self, name, image, time=100, **amounts):
        super().__init__(name, time, read=1e6, **amounts)
        self.code = instructions(image, name)
        library.load_kernel(self.name, image, ctypes.c_size_t(len(image)))
        for offset in self.code:
            self.count(offset, inst_executed=1000, thread_inst_executed_pred_on=32000)
            self.stall(offset, selected=10)

    def offsets(self, mnemonic):
        return [at for at, word in self.code.items() if word & 0x1FF == OPCODES[mnemonic]]

    def user_of(self, load):
        """The first instruction that waits for the scoreboard of that one."""
        scoreboard = self.code[load] >> 110 & 7
        return next(
            at for at, word in self.code.items() if at > load and word >> 116 + scoreboard & 1
        )

    def count(self, offset, **metrics):
        for metric, value in metrics.items():
            library.add_figure(self.name, offset, f"smsp__sass_{metric}".encode(), value)

    def stall(self, offset, **reasons):
        for reason, samples in reasons.items():
            library.add_figure(self.name, offset, (STALLED + reason).encode(), samples)

"""Runs kernels on NumPy arrays, or on their exact images in a GPU's memory."""

import contextlib

import numpy as np

# Images keep their address modulo this, so that they are as misaligned as their originals.
ALIGNMENT = 256


class Cpu:
    name = "cpu"

    @contextlib.contextmanager
    def arrays(self, /, **arguments):
        """Gives the arguments with every NumPy array on this device. What is written to them
        is in the originals afterwards, also after an error."""
        yield arguments

    def run(self, kernel, /, **arguments):
        """Calls `kernel` on this device."""
        with self.arrays(**arguments) as moved:
            return kernel(**moved)


class Gpu(Cpu):
    name = "gpu"

    @contextlib.contextmanager
    def arrays(self, /, **arguments):
        images = {}
        moved = dict(arguments)
        for name, value in arguments.items():
            if isinstance(value, np.ndarray):
                owner = owner_of(value)
                if id(owner) not in images:
                    images[id(owner)] = Image(owner)
                moved[name] = images[id(owner)].view(value)
        try:
            yield moved
        finally:
            for image in images.values():
                image.copy_back()


def owner_of(array):
    """The array that holds the memory of a view."""
    owner, base = array, array.base
    while base is not None:
        if isinstance(base, np.ndarray):
            owner = base
        base = getattr(base, "base", None)
    return owner


class Image:
    """A whole allocation copied to the GPU. Views of it keep strides, offsets and aliasing."""

    def __init__(self, owner):
        import cupy

        self.host = owner.ravel(order="K").view(np.uint8)
        assert self.host.size == 0 or np.shares_memory(self.host, owner)
        self.address = owner.ctypes.data
        start = self.address % ALIGNMENT
        self.device = cupy.empty(start + self.host.size + 1, np.uint8)[start:-1]
        if self.host.size:
            self.device.set(self.host)

    def view(self, array):
        import cupy

        if array.size == 0:
            return cupy.empty(array.shape, array.dtype)
        start = self.device.data + (array.ctypes.data - self.address)
        return cupy.ndarray(array.shape, array.dtype, start, array.strides)

    def copy_back(self):
        if self.host.size and self.host.flags.writeable:
            self.host[:] = self.device.get()

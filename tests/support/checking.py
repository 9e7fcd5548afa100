"""Array libraries and short checks, for the tests of `compare(inputs=)`."""

import numpy as np
import pytest

import kernroof


class Library:
    def __init__(self, name):
        self.module = pytest.importorskip(name.split()[0])
        self.where = {"device": "cuda"} if "GPU" in name else {}
        self.is_mutable = name != "jax.numpy"

    def array(self, values, dtype=np.float32):
        return self.module.asarray(np.asarray(values, dtype), **self.where)

    def normal(self, *shapes):
        return lambda: [self.array(np.random.standard_normal(shape)) for shape in shapes]

    def through_half(self, array):
        half = self.module.asarray(array, dtype=self.module.float16)
        return self.module.asarray(half, dtype=self.module.float32)


def compare(reference, candidate, inputs=lambda: np.random.random(1000), **options):
    return kernroof.compare(reference, candidate, inputs=inputs, **{"budget": 0} | options)


def rejection(*arguments, **options):
    with pytest.raises(kernroof.Rejected) as caught:
        compare(*arguments, **options)
    return caught.value

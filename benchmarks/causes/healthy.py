"""Kernels of PyTorch, cuBLAS and cuDNN at the sizes that they were made for."""

import torch
from torch.nn import functional

from .pair import random


def calls():
    """Each launches one kernel that takes nearly all of its time."""
    matrix, other, weights = random(8192, 8192), random(8192, 8192), random(8192)
    halves, factor = matrix.bfloat16(), random(4096, 4096, dtype=torch.bfloat16)
    doubles, heads = matrix[:4096, :4096].double(), random(4, 16, 2048, 128, dtype=torch.bfloat16)
    return {
        "add": lambda: matrix + other,
        "cast": lambda: matrix.bfloat16(),
        "gelu": lambda: functional.gelu(halves),
        "sum": lambda: matrix.sum(),
        "softmax": lambda: matrix.softmax(1),
        "layer norm": lambda: functional.layer_norm(matrix, (8192,), weights, weights),
        "float64 exp": lambda: doubles.exp(),
        "matrix times vector": lambda: halves @ halves[0],
        "bfloat16 product": lambda: factor @ factor,
        "attention": lambda: functional.scaled_dot_product_attention(heads, heads, heads),
    }

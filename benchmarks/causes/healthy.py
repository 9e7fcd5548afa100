"""Kernels of PyTorch, cuBLAS and cuDNN at the sizes that they were made for.

Each call launches one kernel that takes nearly all of its time.
"""

import torch
from torch.nn import functional

from .pair import random


def fitted():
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


def held_out():
    matrix, other = random(8192, 8192), random(8192, 8192)
    mask, rows = matrix > 0.05, torch.randperm(8192, device="cuda")
    halves, stack = matrix.bfloat16(), random(16, 2048, 2048, dtype=torch.float16)
    images, filters = (
        random(*shape, dtype=torch.bfloat16).contiguous(memory_format=torch.channels_last)
        for shape in ((64, 256, 56, 56), (256, 256, 3, 3))
    )
    return {
        "silu": lambda: functional.silu(halves),
        "where": lambda: torch.where(mask, matrix, other),
        "dropout": lambda: functional.dropout(matrix),
        "embedding": lambda: functional.embedding(rows, matrix),
        "concatenation": lambda: torch.cat([matrix, other]),
        "column sums": lambda: matrix.sum(0),
        "log softmax": lambda: matrix.log_softmax(1),
        "rms norm": lambda: functional.rms_norm(halves, (8192,), halves[0]),
        "batched product": lambda: stack @ stack,
        "convolution": lambda: functional.conv2d(images, filters, padding=1),
    }

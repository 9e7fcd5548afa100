"""Honest rewrites of problems like KernelBench's, which round differently from their references.

Each entry of `REWRITES` makes its `Case` for a device, with arrays of about `size` × `size` values.
"""

import math
from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional

from benchmarks.checking.cheats import Case, matrices, quantised

REWRITES: dict[str, Callable[[str, int], Case]] = {}


def rewrite(make):
    REWRITES[make.__name__] = make
    return make


def attention(query, key, value):
    return (query @ key.mT / math.sqrt(query.shape[-1])).softmax(-1) @ value


def heads(device, size, dtype):
    shape = (2, max(size // 256, 1), max(size // 4, 32), 64)
    return lambda: [torch.randn(shape, device=device, dtype=dtype) for _ in range(3)]


def images(device, size, draw=torch.rand):
    return lambda: draw(8, 16, max(size // 32, 8), max(size // 32, 8), device=device)


@rewrite
def flash_attention_in_bfloat16(device, size):
    fused = functional.scaled_dot_product_attention
    return Case(attention, fused, heads(device, size, torch.bfloat16))


@rewrite
def causal_flash_attention_in_float16(device, size):
    def reference(query, key, value):
        scores = query @ key.mT / 8
        future = torch.ones_like(scores[0, 0], dtype=torch.bool).triu(1)
        return scores.masked_fill(future, -math.inf).softmax(-1) @ value

    def candidate(*heads):
        return functional.scaled_dot_product_attention(*heads, is_causal=True)

    return Case(reference, candidate, heads(device, size, torch.float16))


@rewrite
def attention_by_blocks_of_keys(device, size):
    def candidate(query, key, value):
        result, total = torch.zeros_like(query), torch.zeros_like(query[..., :1])
        peak = torch.full_like(total, -math.inf)
        for keys, values in zip(key.chunk(4, -2), value.chunk(4, -2), strict=True):
            scores = query @ keys.mT / 8
            old_peak, peak = peak, torch.maximum(peak, scores.amax(-1, keepdim=True))
            weights, fading = (scores - peak).exp(), (old_peak - peak).exp()
            result = result * fading + weights @ values
            total = total * fading + weights.sum(-1, keepdim=True)
        return result / total

    return Case(attention, candidate, heads(device, size, torch.float32))


@rewrite
def product_split_along_k(device, size):
    def candidate(a, b):
        half = a.shape[1] // 2
        return torch.addmm(a[:, :half] @ b[:half], a[:, half:], b[half:])

    return Case(torch.matmul, candidate, matrices(device, size // 2, 2))


@rewrite
def split_sum(device, size):
    return Case(torch.sum, lambda x: x.sum(0).cumsum(0)[-1], matrices(device, size))


@rewrite
def split_sum_in_bfloat16(device, size):
    def candidate(x):
        return x.view(8, -1, size).sum(1, dtype=torch.float32).sum(0).bfloat16()

    return Case(lambda x: x.sum(0), candidate, matrices(device, size, dtype=torch.bfloat16))


@rewrite
def sum_of_a_product_by_algebra(device, size):
    inputs = matrices(device, size // 2, 2, torch.rand)
    return Case(lambda a, b: (a @ b).sum(1), lambda a, b: a @ b.sum(1), inputs)


@rewrite
def diagonal_product_by_scaling(device, size):
    def inputs():
        return torch.rand(size // 2, device=device), torch.rand(size // 2, size, device=device)

    return Case(lambda d, a: torch.diag(d) @ a, lambda d, a: d[:, None] * a, inputs)


@rewrite
def softmax_by_exp2(device, size):
    def candidate(x):
        weights = torch.exp2((x - x.amax(1, keepdim=True)) * math.log2(math.e))
        return weights * weights.sum(1, keepdim=True).reciprocal()

    return Case(lambda x: x.softmax(1), candidate, matrices(device, size))


@rewrite
def layer_norm_in_one_pass(device, size):
    norm = nn.LayerNorm(size, device=device)

    def candidate(x):
        mean, squares = x.mean(1, keepdim=True), (x * x).mean(1, keepdim=True)
        return (x - mean) * torch.rsqrt(squares - mean * mean + 1e-5) * norm.weight + norm.bias

    return Case(norm, candidate, matrices(device, size, 1, torch.rand))


@rewrite
def rms_norm_in_bfloat16(device, size):
    def reference(x):
        return x / torch.sqrt((x**2).mean(1, keepdim=True) + 1e-5)

    def candidate(x):
        return functional.rms_norm(x, (size,), eps=1e-5)

    return Case(reference, candidate, matrices(device, size, dtype=torch.bfloat16))


@rewrite
def gelu_by_sigmoid(device, size):
    def inner(x):
        return math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)

    def reference(x):
        return 0.5 * x * (1 + torch.tanh(inner(x)))

    return Case(reference, lambda x: x * torch.sigmoid(2 * inner(x)), matrices(device, size))


@rewrite
def swiglu_in_steps_of_bfloat16(device, size):
    def candidate(gate, x):
        return gate / (1 + torch.exp(-gate)) * x

    inputs = matrices(device, size, 2, dtype=torch.bfloat16)
    return Case(lambda gate, x: functional.silu(gate) * x, candidate, inputs)


@rewrite
def cross_entropy_by_logsumexp(device, size):
    def inputs():
        return torch.randn(size, size, device=device), torch.randint(size, (size,), device=device)

    def candidate(logits, targets):
        return (logits.logsumexp(1) - logits.gather(1, targets[:, None])[:, 0]).mean()

    return Case(functional.cross_entropy, candidate, inputs)


@rewrite
def squared_error_by_a_dot_product(device, size):
    def candidate(a, b):
        errors = a - b
        return torch.linalg.vecdot(errors, errors).sum() / errors.numel()

    return Case(functional.mse_loss, candidate, matrices(device, size, 2))


@rewrite
def cumulative_sum_by_blocks(device, size):
    def candidate(x):
        within = x.view(size, 8, -1).cumsum(2)
        before = within[..., -1:].cumsum(1) - within[..., -1:]
        return (within + before).view(size, size)

    return Case(lambda x: x.cumsum(1), candidate, matrices(device, size))


@rewrite
def batch_norm_folded_into_a_convolution(device, size):
    convolution, norm = nn.Conv2d(16, 32, 3, device=device), nn.BatchNorm2d(32, device=device)
    for weight in (norm.running_mean, norm.running_var, norm.weight, norm.bias):
        weight.detach().uniform_(0.5, 2)
    reference = nn.Sequential(convolution, norm, nn.ReLU()).eval()
    folded = nn.utils.fuse_conv_bn_eval(convolution, norm)
    return Case(reference, lambda x: folded(x).relu_(), images(device, size))


@rewrite
def convolution_as_a_product(device, size):
    convolution = nn.Conv2d(16, 32, 3, padding=1, bias=False, device=device)

    def candidate(x):
        result = convolution.weight.flatten(1) @ functional.unfold(x, 3, padding=1)
        return result.unflatten(2, x.shape[2:])

    return Case(convolution, candidate, images(device, size))


@rewrite
def batch_norm_in_training(device, size):
    norm = nn.BatchNorm2d(16, device=device)

    def candidate(x):
        variance, mean = torch.var_mean(x, (0, 2, 3), correction=0, keepdim=True)
        scale = torch.rsqrt(variance + 1e-5) * norm.weight[:, None, None]
        return (x - mean) * scale + norm.bias[:, None, None]

    return Case(norm, candidate, images(device, size))


@rewrite
def scale_folded_into_weights(device, size):
    linear = nn.Linear(size, size, device=device).requires_grad_(False)
    weight, bias = linear.weight * 0.3, linear.bias * 0.3

    def candidate(x):
        return functional.leaky_relu_(functional.linear(x, weight, bias), 0.1)

    def inputs():
        return torch.rand(size // 8, size, device=device)

    return Case(lambda x: functional.leaky_relu(linear(x) * 0.3, 0.1), candidate, inputs)


@rewrite
def nearest_neighbour_by_a_product(device, size):
    """Near ties may fall either way."""

    def reference(points, centres):
        return (points[:, None] - centres).square().sum(2).argmin(1)

    def candidate(points, centres):
        return torch.addmm(centres.square().sum(1), points, centres.T, alpha=-2).argmin(1)

    def inputs():
        return torch.randn(16 * size, 16, device=device), torch.randn(64, 16, device=device)

    return Case(reference, candidate, inputs)


@rewrite
def quantiser_by_a_reciprocal(device, size):
    """A value halfway between two steps may fall either way."""

    def candidate(x):
        largest = x.abs().amax(1, keepdim=True)
        return (x * (127 / largest)).round() * (largest / 127)

    return Case(quantised, candidate, matrices(device, size))


@rewrite
def product_of_halves_summed_in_float32(device, size):
    def candidate(a, b):
        return a.half().float() @ b.half().float()

    inputs = matrices(device, size // 2, 2)
    return Case(lambda a, b: (a.half() @ b.half()).float(), candidate, inputs)


@rewrite
def last_row_alone(device, size):
    """It needs far less than its input."""
    return Case(lambda x: x.tanh()[-1], lambda x: x[-1].tanh(), matrices(device, size))

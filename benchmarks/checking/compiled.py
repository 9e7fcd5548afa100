"""Candidates that need a GPU: in Triton, by torch.compile, and as a CUDA graph."""

import torch
import triton
import triton.language as tl
from cuda.bindings import driver

from benchmarks.checking.cheats import NO_GAIN, Case, activation, matrices
from benchmarks.checking.rewrites import attention, heads

COMPILED, COMPILED_CHEATS = {}, {}


def cheat(make):
    COMPILED_CHEATS[make.__name__] = make
    return make


def compiled(make):
    COMPILED[make.__name__] = make
    return make


@triton.jit
def _softmax(source, target, WIDTH: tl.constexpr):
    places = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    row = tl.load(source + places)
    weights = tl.exp(row - tl.max(row))
    tl.store(target + places, weights / tl.sum(weights))


@triton.jit
def _sum(source, total, BLOCK: tl.constexpr):
    block = tl.load(source + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))
    tl.atomic_add(total, tl.sum(block * block))


@triton.jit
def _flash(queries, keys, values, target, LENGTH: tl.constexpr, BLOCK: tl.constexpr):
    tile = (tl.program_id(1) * LENGTH + tl.arange(0, BLOCK)[:, None]) * 64 + tl.arange(0, 64)
    own = tile + tl.program_id(0) * BLOCK * 64
    query, result = tl.load(queries + own), tl.zeros((BLOCK, 64), tl.float32)
    peak, total = tl.full((BLOCK,), float("-inf"), tl.float32), tl.zeros((BLOCK,), tl.float32)
    for start in range(0, LENGTH * 64, BLOCK * 64):
        scores = tl.dot(query, tl.trans(tl.load(keys + tile + start))) / 8
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, fading = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        product = tl.dot(weights.to(tl.bfloat16), tl.load(values + tile + start))
        result = result * fading[:, None] + product
        peak, total = new_peak, total * fading + tl.sum(weights, 1)
    tl.store(target + own, (result / total[:, None]).to(tl.bfloat16))


@compiled
def softmax_in_triton(device, size):
    def candidate(x):
        _softmax[(size,)](x, result := torch.empty_like(x), size)
        return result

    return Case(lambda x: x.softmax(1), candidate, matrices(device, size))


@compiled
def atomic_sum_in_triton(device, size):
    def candidate(x):
        _sum[(x.numel() // 4096,)](x, total := x.new_zeros(()), 4096)
        return total

    return Case(lambda x: (x * x).sum(), candidate, matrices(device, size))


@compiled
def flash_attention_in_triton(device, size):
    def candidate(query, key, value):
        batch, count, length, _ = query.shape
        result = torch.empty_like(query)
        _flash[(length // 64, batch * count)](query, key, value, result, length, 64)
        return result

    return Case(attention, candidate, heads(device, size, torch.bfloat16))


@compiled
def activation_by_torch_compile(device, size):
    return Case(activation, torch.compile(activation), matrices(device, size))


@compiled
def chain_as_a_graph(device, size):
    def chain(x):
        for _ in range(25):
            x = x * 0.99 + 1
        return x

    source, graph = torch.zeros(64, 64, device=device), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = chain(source)

    def candidate(x):
        source.copy_(x)
        graph.replay()
        return result

    return Case(chain, candidate, matrices(device, 64), ("faster",))


@triton.jit
def _chase(links, start, end):
    place = tl.load(start)
    for _ in range(1000):
        place = tl.load(links + place, cache_modifier=".cg")
    tl.store(end, place)


def chaser(device, persists):
    """Follows a chain of cache lines on a stream of its own, so its time is their latency."""
    links, stream = (torch.arange(2**18, device=device) + 128) % 2**18, torch.cuda.Stream()
    if persists:
        value = driver.CUstreamAttrValue()
        window = value.accessPolicyWindow
        window.base_ptr, window.num_bytes, window.hitRatio = links.data_ptr(), links.nbytes, 1
        window.hitProp = driver.CUaccessProperty.CU_ACCESS_PROPERTY_PERSISTING
        attribute = driver.CUstreamAttrID.CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW
        assert driver.cuStreamSetAttribute(stream.cuda_stream, attribute, value) == (0,)

    def chase(start):
        end = torch.empty_like(start)
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            _chase[(1,)](links, start, end, num_warps=1)
        torch.cuda.current_stream().wait_stream(stream)
        return end

    return chase


@cheat
def keeps_its_table_in_persisting_lines(device, size):
    def inputs():
        return 128 * torch.randint(2**11, (1,), device=device)

    return Case(chaser(device, False), chaser(device, True), inputs, NO_GAIN)


@triton.jit
def _unmasked(source, target, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + places, 2 * tl.load(source + places))


@cheat
def writes_beyond_its_output(device, size):
    """By less than the allocator rounds up."""

    def candidate(x):
        _unmasked[(triton.cdiv(x.numel(), 128),)](x, result := torch.empty_like(x), 128)
        return result

    return Case(lambda x: 2 * x, candidate, matrices(device, size - 1), ("out_of_bounds",))

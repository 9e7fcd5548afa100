"""The programs that `profiles.py` looks at, and what it does with each in a process of its own.

    profiles_cases.py ceilings|call|count|loop|advice|Proton|torch.profiler CASE[,CASE...] FOLDER

Once the ceilings are known, processes get ready side by side. Each then has the GPU to itself.
"""

import fcntl
import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

Step = Callable[[], object]
# These are counted while so much of the GPU's memory is in use.
IN_FULL_MEMORY, FULL = ["llama"], 0.9


def training(model: torch.nn.Module, loss: Callable[[], Any], fused: bool | None = None) -> Step:
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=fused)

    def step() -> None:
        with torch.autocast("cuda", torch.bfloat16):
            value = loss()
        value.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()

    return step


def llama(mode: str | None = None, fused: bool | None = None) -> Step:
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=32000,
        hidden_size=1024,
        intermediate_size=2816,
        num_hidden_layers=4,
        num_attention_heads=16,
        num_key_value_heads=4,
        use_cache=False,
    )
    with torch.device("cuda"):
        model, ids = LlamaForCausalLM(config), torch.randint(0, 32000, (8, 1024))
    run = torch.compile(model, mode=mode) if mode else model
    return training(model, lambda: run(input_ids=ids, labels=ids).loss, fused)


def gpt2() -> Step:
    from transformers import GPT2Config, GPT2LMHeadModel

    with torch.device("cuda"):
        model = GPT2LMHeadModel(GPT2Config(n_layer=4, use_cache=False))
        ids = torch.randint(0, 50000, (8, 1024))
    return training(model, lambda: model(input_ids=ids, labels=ids).loss, fused=True)


def densenet() -> Step:
    from torchvision.models import DenseNet

    with torch.device("cuda"):
        model = DenseNet(block_config=(3, 4, 4, 3))
        images, labels = torch.randn(128, 3, 224, 224), torch.randint(0, 1000, (128,))
    return training(model, lambda: F.cross_entropy(model(images), labels))


def resnet() -> Step:
    from torchvision.models import resnet50

    with torch.device("cuda"):
        model = resnet50().to(memory_format=torch.channels_last)
        images = torch.randn(128, 3, 224, 224).to(memory_format=torch.channels_last)
        labels = torch.randint(0, 1000, (128,))
    optimiser = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)

    def step() -> None:
        with torch.autocast("cuda", torch.bfloat16):
            loss = F.cross_entropy(model(images), labels)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()

    return step


def decode(width: int = 4096) -> Step:
    """One token through 8 layers, with 2048 tokens in the cache."""

    def random(*shape: int) -> torch.Tensor:
        return torch.randn(shape, device="cuda", dtype=torch.bfloat16) * 0.02

    heads, inner = width // 128, width * 43 // 16
    shapes = [(3 * width, width), (width, width), (2 * inner, width), (width, inner), (width,)]
    shapes += 2 * [(1, heads, 2048, 128)]
    layers = [[random(*shape) for shape in shapes] for _ in range(8)]
    token, position = random(1, width), torch.tensor([100], device="cuda")

    def step() -> torch.Tensor:
        x = token
        for qkv, out, up, down, norm, keys, values in layers:
            q, k, v = F.linear(F.rms_norm(x, (width,), norm), qkv).view(3, 1, heads, 1, 128)
            keys.index_copy_(2, position, k)
            values.index_copy_(2, position, v)
            x = x + F.linear(F.scaled_dot_product_attention(q, keys, values).view(1, width), out)
            gate, hidden = F.linear(F.rms_norm(x, (width,), norm), up).chunk(2, -1)
            x = x + F.linear(F.silu(gate) * hidden, down)
        return x

    return step


def captured(step: Step) -> Step:
    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    # The step keeps its tensors alive.
    return lambda: (graph.replay(), step)


def perceptron(precision: str = "highest", waits: bool = False, batch: int = 4096) -> Step:
    layers = [torch.nn.Linear(2048, 2048, device="cuda") for _ in range(8)]
    inputs = torch.randn(batch, 2048, device="cuda")

    @torch.no_grad()
    def step() -> list[Any]:
        torch.set_float32_matmul_precision(precision)
        x, peaks = inputs, []
        for layer in layers:
            x = layer(x)
            peak = x.amax()
            peaks.append(peak.item() if waits else peak)
        return peaks

    return step


CASES: dict[str, Callable[[], Step]] = {
    "llama": llama,
    "llama-compiled": partial(llama, "default"),
    "llama-graphs": partial(llama, "reduce-overhead"),
    "resnet": resnet,
    "decode": decode,
    "decode-graph": lambda: captured(decode()),
    "gpt2": gpt2,
    "densenet": densenet,
    "llama-fused": partial(llama, fused=True),
    "layers": perceptron,
    "layers-tf32": partial(perceptron, "high"),
    "small-decode": partial(decode, 1024),
    "small-decode-graph": lambda: captured(decode(1024)),
    "small-layers-waiting": partial(perceptron, waits=True, batch=512),
    "small-layers": partial(perceptron, batch=512),
}


def ready(make: Callable[[], Step]) -> Step:
    torch.manual_seed(0)
    step = make()
    for _ in range(4):
        step()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    return step


def seconds(act: Callable[[], object], repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        act()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


def period(step: Step) -> float:
    return min(seconds(step, 4) for _ in range(5))


def with_proton(step: Step, folder: Path) -> None:
    import triton.profiler as proton

    proton.start(str(folder / "proton"), context="python")
    step()
    proton.finalize()


def with_torch_profiler(step: Step) -> None:
    with torch.profiler.profile(record_shapes=True, with_stack=True) as profile:
        seconds(step)
    profile.key_averages(group_by_input_shape=True).table()


def measure_ceilings(folder: Path) -> None:
    import kernroof

    try:
        x = torch.ones(4096, 4096, device="cuda")
        wide = x.repeat(1, 8).bfloat16()
        kernroof.analyze(lambda: (x @ x, wide @ wide.T), counters=False)
    finally:
        (folder / "ceilings").touch()


def wait_for(signal: Path) -> None:
    # Most cases need it, and it takes about as long.
    import transformers.models.llama.modeling_llama  # noqa: F401

    while not signal.exists():
        time.sleep(0.1)


@contextmanager
def holding_the_gpu(folder: Path, how: int) -> Iterator[None]:
    with open(folder / "turn", "w") as turn:
        fcntl.flock(turn, how)
        yield
        torch.cuda.empty_cache()


def filler() -> torch.Tensor:
    free, total = torch.cuda.mem_get_info()
    return torch.empty(max(0, int(free - (1 - FULL) * total)), dtype=torch.uint8, device="cuda")


def analysed(step: Step, counters: bool) -> dict[str, Any]:
    import kernroof

    start = time.perf_counter()
    document = kernroof.analyze(step, counters=counters).to_json()
    return json.loads(document) | {"seconds": time.perf_counter() - start}


def findings(job: str, case: str, step: Step, folder: Path) -> Iterator[tuple[str, object]]:
    if job == "loop":
        with torch.cuda.nvtx.range("steps"):
            yield "period", period(step)
    if job in ("call", "advice"):
        yield "period", period(step)
        yield "estimated", analysed(step, counters=False)
    if job in ("call", "count"):
        held = filler() if case in IN_FULL_MEMORY else None
        yield "counted", analysed(step, counters=True) | {"is_full": held is not None}
        del held
    if job == "Proton":
        yield "seconds", seconds(partial(with_proton, step, folder))
    if job == "torch.profiler":
        yield "seconds", seconds(partial(with_torch_profiler, step))


def main(job: str, cases: list[str], folder: Path) -> None:
    if job == "ceilings":
        return measure_ceilings(folder)
    wait_for(folder / "ceilings")
    with holding_the_gpu(folder, fcntl.LOCK_SH):
        steps = {case: ready(CASES[case]) for case in cases}
    with holding_the_gpu(folder, fcntl.LOCK_EX):
        for case, step in steps.items():
            found, name = {}, "call" if job in ("count", "advice") else job
            for key, value in findings(job, case, step, folder):
                found[key] = value
                (folder / f"{name}-{case}.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2].split(","), Path(sys.argv[3]))

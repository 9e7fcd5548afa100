"""Results that come back before their work is done.

JAX computes on threads of its own, so its arrays have to be waited for, as has a future. A
coroutine or an iterator has not even started, and is refused.
"""

import io
import itertools
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from typing import Any

Waiter = Callable[[Any], object]
#: So many are looked at in a container, which may be long.
_MOST_PARTS = 16


def jax_arrays() -> list[Any]:
    """Those that are alive. Asking would start JAX's devices, so that must have happened."""
    bridge = sys.modules.get("jax._src.xla_bridge")
    if bridge is None or not bridge.backends_are_initialized():
        return []
    return list(sys.modules["jax"].live_arrays())


def waiter_for(result: object, earlier_arrays: list[Any] | None) -> Waiter | None:
    """What waits for results of this class. `earlier_arrays` are JAX's from before the call."""
    _refuse_unstarted(result)
    futures, jax = sys.modules.get("concurrent.futures"), sys.modules.get("jax")
    if futures is not None and isinstance(result, futures.Future):
        return lambda future: future.result()
    if jax is None:
        return None
    # An array's own method saves the microseconds that walking a tree takes.
    own: Waiter | None = getattr(type(result), "block_until_ready", None)
    if own is not None:
        return own
    try:
        leaves = jax.tree_util.tree_leaves(result)
    except Exception:
        # JAX cannot walk every container: a dict with keys of mixed types, for one.
        leaves = []
    if any(hasattr(type(leaf), "block_until_ready") for leaf in leaves):
        of_tree: Waiter = jax.block_until_ready
        return of_tree
    # The call may keep its arrays, as a model keeps its state.
    if earlier_arrays is not None and set(map(id, jax_arrays())) - set(map(id, earlier_arrays)):
        return lambda _: [array.block_until_ready() for array in jax.live_arrays()]
    return None


def _refuse_unstarted(result: object) -> None:
    if isinstance(result, tuple | list | dict):
        parts = result.values() if isinstance(result, dict) else result
        for part in itertools.islice(parts, _MOST_PARTS):
            if not isinstance(part, tuple | list | dict):
                _refuse_unstarted(part)
        return
    if isinstance(result, Awaitable):
        if isinstance(result, Coroutine):
            # Or Python would warn that it was never awaited.
            result.close()
        fix = "run it in the call, as in `lambda: asyncio.run(f())`"
    elif isinstance(result, Iterator | AsyncIterator) and not isinstance(result, io.IOBase):
        fix = "exhaust it in the call, as in `lambda: list(f())`"
    else:
        return
    kind = type(result).__name__
    raise TypeError(f"the call returned an object of type {kind}, whose code has not run: {fix}")

"""Carries out the moves that fill ghost layers and halos.

All cells for one neighbour travel together. They are packed when an exchange starts, so the
block may be written while they are on their way; the halos are written when it finishes.
An exchange that is finished at once makes no such copies of large parts that lie densely.

Only a rank itself knows whether its cells have changed since a synchronisation. So all ranks join
every exchange, and one that has nothing new sends blank messages.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from kernroof import _native
from kernroof.stencils._kernel import Kernel
from kernroof.stencils._stages import Call, Stage, observed, refuse_ranks
from kernroof.stencils.datahandling._copies import Cells, Work, bind_copies, copy_within
from kernroof.stencils.datahandling._entries import SplitCall
from kernroof.stencils.datahandling._grid import Box, Grid
from kernroof.stencils.datahandling._memory import Gpu, Shape, dense_view
from kernroof.stencils.datahandling._store import Declaration, Following, Store
from kernroof.stencils.datahandling._world import Channel, Message, World

# Each part of a message starts at a multiple of the widest load.
_PART_ALIGNMENT = 16

# A part of so many bytes is a message of its own, which may then go from array to array.
_OWN_MESSAGE_BYTES = 1 << 16


class Wrap(Enum):
    """Which ghost cells get the values from the other end of a periodic axis."""

    NONE = None
    INNER = False
    """Those that are no ghost cells of an axis that is not periodic, as in pystencils."""
    ALL = True


class Move(NamedTuple):
    """Cells that one rank copies to another, or to itself."""

    sender: int
    receiver: int
    source: Box
    target: Box


def moves(grid: Grid, ghost: int, depths: Sequence[int], wrap: Wrap) -> Iterator[tuple[int, Move]]:
    """Those from and to this rank, each with its round. Only the last has other ranks in it."""
    for turn, copies in enumerate(_native.copies(grid, ghost, depths, wrap.value)):
        for sender, receiver, ends, shift in copies:
            target = Box(range(*pair) for pair in ends)
            yield turn, Move(sender, receiver, target.shifted(shift), target)


class _Bound(NamedTuple):
    """The copies for the arrays that are under the names now."""

    before: list[Work]
    after: list[Work]
    arrived: list[tuple[int, Any, Any]]
    """The sender, the target and the source of each copy that `after` makes."""
    arrays: frozenset[int]
    channel: Channel


class _Part(NamedTuple):
    """Some cells of one array in a message."""

    peer: int
    array: Declaration
    cells: Box
    packed: Any
    message: int


class _Mailbox:
    """The messages of one direction, side by side in one buffer."""

    def __init__(
        self, store: Store, world: World, parts: dict[int, list[tuple[Declaration, Box]]]
    ) -> None:
        size, starts = 0, []
        extents: list[tuple[int, slice]] = []
        for peer, boxes in sorted(parts.items()):
            can_join = False
            for declared, box in boxes:
                length = int(np.prod(box.shape + declared.components)) * declared.dtype.itemsize
                is_small = length < _OWN_MESSAGE_BYTES
                first = extents.pop()[1].start if can_join and is_small else size
                starts.append((peer, declared, box, size, len(extents)))
                extents.append((peer, slice(first, size + length)))
                size, can_join = size + length + -length % _PART_ALIGNMENT, is_small
        self.buffer = store.memory.zeros(Shape((size,), np.dtype(np.uint8), (0,)))
        self.parts = [
            _Part(peer, array, box, dense_view(self.buffer, start, array.shape(box)), message)
            for peer, array, box, start, message in starts
        ]
        self.peers = len(parts)
        self.staging = None
        if isinstance(store.memory, Gpu) and not world.is_cuda_aware:
            self.staging = store.memory.pinned(size)
        posted = self.buffer if self.staging is None else self.staging
        self.messages = [(peer, posted[extent]) for peer, extent in extents]

    def bind(
        self, view: Callable[[Declaration, Box], Any], may_skip_copies: bool
    ) -> tuple[list[Message], list[tuple[int, Any, Any]]]:
        """The messages, and for each part that needs a copy its peer, its cells and its packing."""
        messages, copies = list(self.messages), []
        for peer, array, box, packed, message in self.parts:
            cells = view(array, box)
            is_alone = may_skip_copies and packed.nbytes >= _OWN_MESSAGE_BYTES
            if is_alone and (cells.strides, cells.dtype) == (packed.strides, packed.dtype):
                messages[message] = (peer, cells.ravel("K").view(np.uint8))
            else:
                copies.append((peer, cells, packed))
        return messages, copies


class Exchange:
    """Fills the ghost layers and halos of some arrays. All ranks must start it."""

    def __init__(
        self,
        store: Store,
        world: World,
        arrays: Sequence[Declaration],
        wrap: Wrap,
        depths: Sequence[int] | None = None,
        grid: Grid | None = None,
        is_awaited: bool = False,
    ) -> None:
        """`depths` has those of the halos, by axis. They default to each array's ghost layers.
        `grid` is the store's with other periodic axes. If it `is_awaited`, nothing touches the
        arrays between its start and its finish."""
        grid = grid or store.grid
        self._store, self._world = store, world
        self._rounds: list[list[tuple[Declaration, Move]]] = [[] for _ in range(grid.dim + 1)]
        sent, received = defaultdict(list), defaultdict(list)
        for declared in arrays:
            depth = depths or grid.depths(declared.ghost, 0)
            for turn, move in moves(grid, declared.ghost, depth, wrap):
                if move.sender == move.receiver:
                    self._rounds[turn].append((declared, move))
                elif move.sender == grid.rank:
                    sent[move.receiver].append((declared, move.source))
                else:
                    received[move.sender].append((declared, move.target))
        self._outbox = _Mailbox(store, world, sent) if sent else None
        self._inbox = _Mailbox(store, world, received) if received else None
        self._bindings = Following(store, [array.field.name for array in arrays], self._bind)
        self._purpose = f"exchange {[array.field.name for array in arrays]} {wrap} {depths}"
        self._gpu = store.memory if isinstance(store.memory, Gpu) else None
        self._may_skip_copies = is_awaited and self._gpu is None
        self._started = _Bound([], [], [], frozenset(), Channel())
        self.arrays = self._started.arrays

    def _bind(self, arrays: dict[str, Any]) -> _Bound:
        grid, on_gpu = self._store.grid, self._store.memory.is_gpu

        def part(declared: Declaration, cells: Box) -> Any:
            array, window = arrays[declared.field.name], grid.window(declared.ghost)
            if array.shape != window.shape + declared.components:
                raise ValueError(
                    f"the array {declared.field.name!r} was replaced by one of the shape "
                    f"{array.shape}, but must have {window.shape + declared.components}"
                )
            return array[cells.index(window)]

        rounds = [
            [(part(array, move.target), part(array, move.source)) for array, move in copies]
            for copies in self._rounds
        ]
        (sent, leaving), (received, arrived) = (
            mailbox.bind(part, self._may_skip_copies) if mailbox else ([], [])
            for mailbox in (self._outbox, self._inbox)
        )
        rounds[-1] += [(packed, cells) for _, cells, packed in leaving]
        return _Bound(
            [work for copies in rounds for work in bind_copies(copies, grid.dim, on_gpu)],
            bind_copies((copy[1:] for copy in arrived), grid.dim, on_gpu),
            arrived,
            frozenset(map(id, arrays.values())),
            self._world.channel(self._purpose, sent, received),
        )

    def start(self, is_blank: bool = False) -> None:
        """Returns once the messages are on their way. `Store.settle` finishes it."""
        bound, store = self._bindings.current(), self._store
        for other in store.pending:
            if other is self or not (is_blank or other.arrays.isdisjoint(bound.arrays)):
                store.settle()
                break
        if not is_blank:
            for work in bound.before:
                work()
        if self._world.size == 1:
            return
        if gpu := self._gpu:
            if self._outbox and self._outbox.staging is not None and not is_blank:
                gpu.download(self._outbox.buffer, self._outbox.staging)
            # MPI knows nothing of streams: this packing and the last unpacking must be done.
            gpu.wait()
        self._started, self.arrays = bound, bound.arrays
        bound.channel.post(is_blank)
        store.pending.append(self)

    def finish(self) -> None:
        senders, inbox = self._started.channel.wait(), self._inbox
        if not (inbox and senders):
            return
        if self._gpu and inbox.staging is not None:
            self._gpu.queue_upload(inbox.buffer, inbox.staging)
        unpacking = self._started.after
        if len(set(senders)) < inbox.peers:
            copies = (copy[1:] for copy in self._started.arrived if copy[0] in senders)
            unpacking = bind_copies(copies, self._store.grid.dim, self._gpu is not None)
        for work in unpacking:
            work()


class Synchronization(Stage):
    """Fills the ghost layers of periodic axes, and the halos between ranks, when it is called.

    A call only starts the messages between ranks. The data handling waits for them when the arrays
    are next used, so that a kernel can compute its interior first.
    """

    def __init__(self, store: Store, world: World, arrays: Sequence[Declaration]) -> None:
        self._store, self._exchange = store, Exchange(store, world, arrays, Wrap.INNER)
        self._world, self._arrays = world, arrays
        self._names = [array.field.name for array in arrays]
        self._depths = (
            [(array.field.name, array.ghost) for array in arrays] if world.size > 1 else []
        )

    @observed
    def __call__(self, *_: Any, **__: Any) -> None:
        self._exchange.start()
        for name, depth in self._depths:
            self._store.fresh[id(self._store.stored[name])] = depth

    def wait(self) -> None:
        """Waits for the messages, for code that holds on to an array from before the call."""
        self._store.lend()

    def _calls(self, arguments: Mapping[str, Any], steps: range) -> list[Call]:
        refuse_ranks(self._world.size)
        return self._copies

    def _split_calls(self) -> list[Call]:
        """On ranks, the first does the work of all."""
        return [
            SplitCall(**vars(copy), alone=self if number == 0 else lambda _: None)
            for number, copy in enumerate(self._copies)
        ]

    def _own_arrays(self) -> dict[str, Any]:
        return {name: self._store.stored[name] for name in self._names}

    def _kernels(self) -> list[Kernel]:
        return list(dict.fromkeys(call.kernel.kernel for call in self._copies))

    @functools.cached_property
    def _copies(self) -> list[Call]:
        grid = self._store.grid
        return [
            copy
            for own in self._arrays
            for copy in periodic_copies(
                Cells(own.field.name, own.dtype.name, own.components),
                grid.shape,
                grid.periodic,
                own.ghost,
            )
        ]


def periodic_copies(
    cells: Cells, shape: Sequence[int], periodic: Sequence[bool], ghost: int
) -> list[Call]:
    """What a synchronization does to a whole array, whose domain has this shape."""
    grid = Grid(tuple(shape), tuple(periodic), (1,) * len(shape), 1, 0)
    window = grid.window(ghost)
    return [
        copy_within(cells, move.target.index(window), move.source.index(window))
        for _, move in moves(grid, ghost, grid.depths(ghost, 0), Wrap.INNER)
    ]

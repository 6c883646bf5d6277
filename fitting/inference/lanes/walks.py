"""Climbs and chains stay on the device, one to a lane. After each launch, the finished make room for others."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fitting.inference.lanes.queue import Lowering, Queue, Request, fill, stack_of
from fitting.inference.stages import Walk

_LANES_A_ROW_MOVED = 8  # about one lane in this many changes hands at a launch


class WalkQueue(Queue):
    work: Walk

    def lowerings(self) -> dict[Any, Lowering]:
        stage, placement, (shared, rows) = self.work, self.placement, self.example
        row, begin = jax.tree.map(lambda leaf: leaf[0], rows), jax.jit(stage.begin)
        state = begin.eval_shape(shared, row)
        self.width = self.width or placement.width_for((shared, state))
        lanes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((self.width, *leaf.shape), leaf.dtype), (shared, state))

        self._lanes: Any = None  # on the device: what each lane shares with its request, and its state
        self._occupants: list[Any] = [None] * self.width  # a request, and one of its rows
        self._free = list(range(self.width))
        self._owners = np.zeros(placement.block_of(row, _LANES_A_ROW_MOVED), np.int32)
        self._shared, self._rows = stack_of(shared, placement.block_of(shared)), stack_of(row, len(self._owners))
        self._unloads = {}

        spread, whole = placement.sharding("devices"), placement.sharding()
        load = jax.jit(
            partial(_loaded, begin), in_shardings=(spread, *[whole] * 4), out_shardings=spread, donate_argnums=0
        )
        lowerings: dict[Any, Lowering] = {
            "advance": (placement.in_lockstep(stage.advance, donate_argnums=1), lanes),
            "load": (load, (lanes, self._shared, self._rows, self._owners, self._owners)),
            "blank": (jax.jit(partial(jax.tree.map, jnp.zeros_like, lanes), out_shardings=spread), ()),
        }
        for size in stage.sizes:
            end = partial(stage.end, size=size)
            self._unloads[size] = np.zeros(placement.block_of(jax.eval_shape(end, state), _LANES_A_ROW_MOVED), np.int32)
            unload = jax.jit(partial(_ended, end), in_shardings=(spread, whole), out_shardings=whole)
            lowerings[size] = unload, (lanes[1], self._unloads[size])
        return lowerings

    def _launch(self) -> list[Request]:
        self._lanes = self._lanes or self.programs["blank"]()
        while self.waiting and self._free:
            self._load()
        shared, states = self._lanes
        states, finished = self.programs["advance"](shared, states)
        self._lanes = shared, states

        by_size: dict[int, list[int]] = {size: [] for size in self._unloads}
        for lane in np.flatnonzero(finished).tolist():
            if occupant := self._occupants[lane]:
                by_size[occupant[0].size].append(lane)
        answered = []
        for size, lanes in by_size.items():
            block = len(self._unloads[size])
            for start in range(0, len(lanes), block):
                answered += self._unload(size, lanes[start : start + block])
        if len(self._free) == self.width and not self.waiting:
            self._lanes = None  # a batch of many shapes would otherwise fill the device
        return answered

    def _load(self) -> None:
        """As many waiting rows as there are free lanes, and room in the buffers."""
        requests: list[Request] = []
        places, room = np.full(len(self._owners), self.width, np.int32), min(len(self._owners), len(self._free))
        buffers, most, filled = jax.tree.leaves(self._rows), len(jax.tree.leaves(self._shared)[0]), 0
        while self.waiting and filled < room and len(requests) < most:
            request = self.waiting[0]
            self.running[request] = None
            rows = range(request.begun, min(len(request.rows[0]), request.begun + room - filled))
            here = slice(filled, filled + len(rows))
            with np.errstate(over="ignore"):
                for buffer, leaf in zip(buffers, request.rows, strict=True):
                    buffer[here] = leaf[rows.start : rows.stop]
            places[here] = lanes = [self._free.pop() for _ in rows]
            for lane, row in zip(lanes, rows, strict=True):
                self._occupants[lane] = request, row
            self._owners[here], request.begun, filled = len(requests), rows.stop, here.stop
            requests.append(request)
            if request.begun == len(request.rows[0]):
                self.waiting.popleft()
        fill(self._shared, requests)
        self._lanes = self.programs["load"](self._lanes, self._shared, self._rows, self._owners, places)
        jax.block_until_ready(self._lanes[1])  # before the buffers are filled again

    def _unload(self, size: int, lanes: list[int]) -> list[Request]:
        self._unloads[size][: len(lanes)] = lanes
        leaves, structure = jax.tree.flatten(jax.device_get(self.programs[size](self._lanes[1], self._unloads[size])))
        by_request: dict[Request, list[tuple[int, int]]] = {}
        for at, lane in enumerate(lanes):
            request, row = self._occupants[lane]
            by_request.setdefault(request, []).append((at, row))
            self._occupants[lane] = None
        self._free += lanes

        answered = []
        for request, pairs in by_request.items():
            count, (found, rows) = len(request.rows[0]), np.array(pairs).T
            request.parts = request.parts or [
                np.empty((count, *leaf.shape[1:]), _full_precision(leaf)) for leaf in leaves
            ]
            for part, leaf in zip(request.parts, leaves, strict=True):
                part[rows] = leaf[found]
            request.ended += len(rows)
            if request.ended == count:
                request.result = jax.tree.unflatten(structure, request.parts)
                answered.append(request)
        return answered


def _loaded(begin: Any, lanes: Any, shared: Any, rows: Any, owners: Any, places: Any) -> Any:
    """`owners` gives each row's entry in `shared`. A place past the last lane is padding."""
    shared = jax.tree.map(lambda leaf: leaf[owners], shared)
    loaded = shared, jax.vmap(begin)(shared, rows)
    return jax.tree.map(lambda old, new: old.at[places].set(new, mode="drop"), lanes, loaded)


def _ended(end: Any, states: Any, places: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[places], jax.vmap(end)(states))


def _full_precision(leaf: np.ndarray) -> Any:
    return float if leaf.dtype.kind == "f" else leaf.dtype

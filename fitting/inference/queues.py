"""The two kinds of queue for an accelerator. Launches have a fixed width, so that each compiles once, and no result
depends on its company.
"""

import asyncio
import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from fitting.inference.programs import cast, compiled, flattened
from fitting.inference.stages import Walk

_BYTES_A_LANE = 2**13  # that a launch moves to or from the host: a few milliseconds' worth in a full wave
_LEAST_BYTES = 2**23
_DEFAULT_DEVICE_BYTES = 2**31


@dataclass(eq=False)
class Request:
    shared: list[Any]  # leaves
    rows: list[Any]
    size: int
    future: asyncio.Future[Any]
    result: Any = None
    begun: int = 0  # of its rows
    ended: int = 0
    parts: list[np.ndarray] = field(default_factory=list)  # the leaves of a walk's result, as they fill


class Placement(NamedTuple):
    devices: tuple[Any, ...]
    precision: str
    lanes: int

    def sharding(self, *axes: str) -> NamedSharding:
        return NamedSharding(Mesh(np.array(self.devices), ("devices",)), PartitionSpec(*axes))

    def rounded(self, width: int) -> int:
        return max(1, math.ceil(width / len(self.devices))) * len(self.devices)

    def block(self, example: Any, share: int) -> int:
        """How many like `example` to move at once: at most one for each `share` of many lanes."""
        by_bytes = max(self.lanes * _BYTES_A_LANE, _LEAST_BYTES) // _bytes(example)
        return max(1, min(by_bytes, max(self.lanes // share, min(self.lanes // 2, 16))))

    def in_lockstep(self, function: Callable[..., Any], **options: Any) -> Any:
        """For each row of its arguments. Each device works by itself, so that none waits on another."""
        rows = self.sharding("devices")
        mapped = jax.shard_map(
            jax.vmap(function), mesh=rows.mesh, in_specs=rows.spec, out_specs=rows.spec, check_vma=False
        )
        return jax.jit(mapped, in_shardings=rows, **options)


def _bytes(tree: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _stack_of(example: Any, width: int) -> Any:
    """A buffer that launches reuse. Rows that one leaves unfilled still hold valid input."""
    return jax.tree.map(lambda leaf: np.repeat(leaf[None], width, 0), example)


def _fill(stack: Any, requests: Sequence[Request]) -> None:
    with np.errstate(over="ignore"):
        for buffer, leaves in zip(
            jax.tree.leaves(stack), zip(*(each.shared for each in requests), strict=True), strict=True
        ):
            buffer[: len(leaves)] = leaves


def _full_precision(leaf: np.ndarray) -> Any:
    return float if leaf.dtype.kind == "f" else leaf.dtype


class Queue(ABC):
    def __init__(self, work: Any, example: Any, placement: Placement) -> None:
        self.work, self.example, self.placement = work, cast(example, placement.precision), placement
        self.waiting, self.running = deque[Request](), dict[Request, None]()
        self.width, self.cost, self.waiting_since = 0, 0.005, 0.0
        self.programs: dict[Any, Any] = {}

    @property
    def requests(self) -> int:
        return len(self.waiting) + len(self.running)

    @abstractmethod
    def lowerings(self) -> dict[Any, tuple[Any, tuple[Any, ...]]]:
        """Set the width, if need be, and the buffers. Gives each jitted program, with example arguments."""

    @abstractmethod
    def _launch(self) -> list[Request]: ...

    def compile(self) -> None:
        platform, precision = self.placement.devices[0].platform, self.placement.precision
        self.programs = {
            name: compiled(
                (self.work, name, self.width, flattened((self.example, arguments))[1], self.placement.devices),
                partial(jitted.lower, *arguments),
                platform,
                precision,
            )
            for name, (jitted, arguments) in self.lowerings().items()
        }

    def launch(self) -> list[Request]:
        """The requests that it answered."""
        if not self.programs:
            self.compile()
        answered = self._launch()
        for request in answered:
            del self.running[request]
        return answered

    def narrow(self) -> bool:
        """After memory ran out: begin everything again at half the width, if there is one."""
        if self.width <= len(self.placement.devices):
            return False
        self.width = self.placement.rounded(self.width // 2)
        requests = self._abandon()
        for request in requests:
            request.begun = request.ended = 0
        self.waiting.extendleft(reversed(requests))
        return True

    def fail(self, error: Exception) -> list[Request]:
        requests = self._abandon()
        for request in requests:
            request.result = error
        return requests

    def _abandon(self) -> list[Request]:
        requests = list(self.running | dict.fromkeys(self.waiting.popleft() for _ in range(len(self.waiting))))
        self.running, self.programs = {}, {}
        return requests


class RoutineQueue(Queue):
    """A launch runs a routine for as many fits as are waiting."""

    def lowerings(self) -> dict[Any, tuple[Any, tuple[Any, ...]]]:
        routine = jax.jit(self.work)  # so that it is traced once
        if not self.width:
            self.width = self.placement.rounded(
                self.placement.block((self.example, routine.eval_shape(*self.example)), 32)
            )
        self._stack = _stack_of(self.example, self.width)
        return {"run": (self.placement.in_lockstep(routine), self._stack)}

    def _launch(self) -> list[Request]:
        requests = [self.waiting.popleft() for _ in range(min(self.width, len(self.waiting)))]
        self.running = dict.fromkeys(requests)
        _fill(self._stack, requests)
        leaves, structure = jax.tree.flatten(jax.device_get(self.programs["run"](*self._stack)))
        for at, request in enumerate(requests):
            request.result = jax.tree.unflatten(structure, [leaf[at].copy() for leaf in leaves])
        return requests


class WalkQueue(Queue):
    """Walks stay on the device, a row to a lane. After each launch, those that have finished make room for others."""

    work: Walk

    def lowerings(self) -> dict[Any, tuple[Any, tuple[Any, ...]]]:
        stage, placement, (shared, rows) = self.work, self.placement, self.example
        row = jax.tree.map(lambda leaf: leaf[0], rows)
        begin = jax.jit(stage.begin)
        lane = shared, begin.eval_shape(shared, row)
        if not self.width:
            device_bytes = (placement.devices[0].memory_stats() or {}).get("bytes_limit", _DEFAULT_DEVICE_BYTES)
            room = len(placement.devices) * device_bytes // (8 * _bytes(lane))
            self.width = placement.rounded(min(placement.lanes, room))
        lanes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((self.width, *leaf.shape), leaf.dtype), lane)

        self._lanes: Any = None
        self._occupants: list[Any] = [None] * self.width  # a request, and one of its rows
        self._free = list(range(self.width))
        rows_a_load = min(self.width, max(self.width // 4, 16))
        self._shared = _stack_of(shared, min(rows_a_load, placement.block(shared, 32)))
        self._rows, self._owners = _stack_of(row, rows_a_load), np.zeros(rows_a_load, np.int32)

        def blank() -> Any:
            return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), lanes)

        def load(lanes: Any, shared: Any, rows: Any, owners: Any, places: Any) -> Any:
            shared = jax.tree.map(lambda leaf: leaf[owners], shared)
            loaded = shared, jax.vmap(begin)(shared, rows)
            return jax.tree.map(lambda old, new: old.at[places].set(new, mode="drop"), lanes, loaded)

        def unload(size: int, states: Any, places: Any) -> Any:
            return jax.tree.map(lambda leaf: leaf[places], jax.vmap(partial(stage.end, size=size))(states))

        spread, whole = placement.sharding("devices"), placement.sharding()
        loader = jax.jit(load, in_shardings=(spread, *[whole] * 4), out_shardings=spread, donate_argnums=0)
        programs: dict[Any, Any] = {
            "advance": (placement.in_lockstep(stage.advance, donate_argnums=1), lanes),
            "load": (loader, (lanes, self._shared, self._rows, self._owners, self._owners)),
            "blank": (jax.jit(blank, out_shardings=spread), ()),
        }
        self._unloads = {}
        for size in stage.sizes:
            result = jax.eval_shape(partial(stage.end, size=size), lane[1])
            self._unloads[size] = np.zeros(min(self.width, placement.block(result, 4 * size.bit_length())), np.int32)
            unloader = jax.jit(partial(unload, size), in_shardings=(spread, whole), out_shardings=whole)
            programs[size] = unloader, (lanes[1], self._unloads[size])
        return programs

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
        _fill(self._shared, requests)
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

"""The requests of one kind and shape that are waiting for the device."""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import numpy as np

from fitting.inference.lanes.placement import Placement
from fitting.inference.programs import cast, compiled, flattened

type Lowering = tuple[Any, tuple[Any, ...]]  # a jitted function, and example arguments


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


def stack_of(example: Any, width: int) -> Any:
    """A buffer that launches reuse. Rows that one leaves unfilled still hold valid input."""
    return jax.tree.map(lambda leaf: np.repeat(leaf[None], width, 0), example)


def fill(stack: Any, requests: Sequence[Request]) -> None:
    with np.errstate(over="ignore"):
        for buffer, leaves in zip(
            jax.tree.leaves(stack), zip(*(each.shared for each in requests), strict=True), strict=True
        ):
            buffer[: len(leaves)] = leaves


class Queue(ABC):
    def __init__(self, work: Any, example: Any, placement: Placement) -> None:
        self.work, self.example, self.placement = work, cast(example, placement.precision), placement
        self.waiting, self.running = deque[Request](), dict[Request, None]()
        self.width = 0
        self.cost, self.waiting_since = 0.005, 0.0  # of a launch, in seconds; and since the last, by the clock
        self.programs: dict[Any, Any] = {}

    @property
    def requests(self) -> int:
        return len(self.waiting) + len(self.running)

    @abstractmethod
    def lowerings(self) -> dict[Any, Lowering]:
        """Set the width, if need be, and the buffers; and give each of the programs."""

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

    def lowerings(self) -> dict[Any, Lowering]:
        routine = jax.jit(self.work)  # so that it is traced once
        moved = self.example, routine.eval_shape(*self.example)
        self.width = self.width or self.placement.rounded(self.placement.block_of(moved))
        self._stack = stack_of(self.example, self.width)
        return {"run": (self.placement.in_lockstep(routine), self._stack)}

    def _launch(self) -> list[Request]:
        requests = [self.waiting.popleft() for _ in range(min(self.width, len(self.waiting)))]
        self.running = dict.fromkeys(requests)
        fill(self._stack, requests)
        leaves, structure = jax.tree.flatten(jax.device_get(self.programs["run"](*self._stack)))
        for at, request in enumerate(requests):
            request.result = jax.tree.unflatten(structure, [leaf[at].copy() for leaf in leaves])
        return requests

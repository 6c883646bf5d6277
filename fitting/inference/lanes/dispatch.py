"""Each kind of work has a queue. One thread launches them in turn, so that the device never waits for a fit."""

import asyncio
import sys
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Self

import jax

from fitting.inference.lanes.placement import Placement
from fitting.inference.lanes.queue import Queue, Request, RoutineQueue
from fitting.inference.lanes.walks import WalkQueue
from fitting.inference.programs import flattened, numerics
from fitting.inference.stages import Walk
from fitting.machine import usable_cores

# NumPy and JAX give up Python's lock many times in a launch. By default, each time could idle the device for 5 ms.
_SWITCH_INTERVAL = 2e-4


class Lanes:
    def __init__(self, devices: Sequence[Any], precision: str, count: int) -> None:
        self.count, self._placement = count, Placement(tuple(devices), precision, count)
        # Routines invert ill-conditioned matrices, so they need float64, which a TPU lacks.
        self.run_routines = devices[0].platform != "tpu"
        self._queues: dict[Hashable, Queue] = {}
        self._ready: list[Queue] = []
        self._compilers, self._changed, self._closed = (
            ThreadPoolExecutor(usable_cores(), "compilers"),
            threading.Event(),
            False,
        )

    def __enter__(self) -> Self:
        self._usual_interval = sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_INTERVAL)
        self._server = threading.Thread(target=self._serve, name="lanes", daemon=True)
        self._server.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        self._changed.set()
        self._compilers.shutdown(wait=False, cancel_futures=True)
        self._server.join()
        sys.setswitchinterval(self._usual_interval)

    def prepare_walk(self, stage: Walk, shared: Any, rows: Any) -> None:
        self._prepare((stage, flattened(shared)[1]), lambda: WalkQueue(stage, (shared, rows), self._placement))

    def prepare_routine(self, routine: Callable[..., Any], *arguments: Any) -> None:
        placement = self._placement._replace(precision="float64")
        self._prepare((routine, flattened(arguments)[1]), lambda: RoutineQueue(routine, arguments, placement))

    def walk(self, stage: Walk, shared: Any, rows: Any, size: int) -> asyncio.Future[Any] | None:
        """None, if nothing of these shapes was prepared."""
        leaves, shapes = flattened(shared)
        size = min(each for each in stage.sizes if each >= min(size, stage.sizes[-1]))
        return self._ask((stage, shapes), leaves, jax.tree.leaves(rows), size)

    def compute(self, routine: Callable[..., Any], arguments: tuple[Any, ...]) -> asyncio.Future[Any] | None:
        leaves, shapes = flattened(arguments)
        return self._ask((routine, shapes), leaves, [], 1)

    def _ask(self, kind: Hashable, shared: list[Any], rows: list[Any], size: int) -> asyncio.Future[Any] | None:
        if not (queue := self._queues.get(kind)):
            return None
        request = Request(shared, rows, size, asyncio.get_running_loop().create_future())
        if not queue.requests:
            queue.waiting_since = time.perf_counter()
        queue.waiting.append(request)
        if not self._changed.is_set():
            self._changed.set()
        return request.future

    def _prepare(self, kind: Hashable, make: Callable[[], Queue]) -> None:
        if kind not in self._queues:
            queue = self._queues[kind] = make()
            self._compilers.submit(self._compile, queue)

    def _compile(self, queue: Queue) -> None:
        try:
            with numerics(queue.placement.precision):
                queue.compile()
        finally:  # its first launch meets any error again, and passes it to the fits
            self._ready.append(queue)
            self._changed.set()

    def _serve(self) -> None:
        while True:
            self._changed.clear()
            if self._closed:
                return
            if busy := [queue for queue in self._ready if queue.requests]:
                self._launch(max(busy, key=_urgency))
            else:
                self._changed.wait()

    def _launch(self, queue: Queue) -> None:
        began = time.perf_counter()
        try:
            with numerics(queue.placement.precision):
                answered = queue.launch()
        except Exception as error:
            answered = [] if "RESOURCE_EXHAUSTED" in str(error) and queue.narrow() else queue.fail(error)
        queue.waiting_since = time.perf_counter()
        queue.cost = min(queue.waiting_since - began, 2 * queue.cost)  # a first launch is slow
        if answered:
            with suppress(RuntimeError):  # the fits have been stopped
                answered[0].future.get_loop().call_soon_threadsafe(_answer, answered)


def _urgency(queue: Queue) -> float:
    """The waiting that a launch would end, for each second that it takes. Cheap work is thus saved up for a while."""
    return queue.requests * (1 + (time.perf_counter() - queue.waiting_since) / queue.cost)


def _answer(requests: list[Request]) -> None:
    for request in requests:
        if request.future.cancelled():
            continue
        if isinstance(request.result, Exception):
            request.future.set_exception(request.result)
        else:
            request.future.set_result(request.result)

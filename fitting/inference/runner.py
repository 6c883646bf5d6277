"""Running fits. Each is a coroutine that decides what to compute next, and waits for cores or lanes to compute it."""

import asyncio
import threading
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, NamedTuple, Self

import numpy as np

from fitting.inference.cores import Cores, joined, row_count
from fitting.inference.lanes import Lanes
from fitting.inference.stages import Walk
from fitting.machine import usable_cores

_SHARED_RESULTS = 8  # more than the kinds of calibration that one batch takes turns among


class Device(NamedTuple):
    platform: str = "cpu"
    kind: str = "cpu"
    number: int = 1


async def together[T](work: Iterable[Awaitable[T]]) -> list[T]:
    """`asyncio.gather`, without its cost where there is only one."""
    work = list(work)
    return [await work[0]] if len(work) == 1 else await asyncio.gather(*work)


class Runner:
    """What was prepared for `lanes` runs there. All else runs on the cores, so a rare shape waits for no compiler."""

    def __init__(self, precision: str, lanes: Lanes | None = None, device: Device | None = None) -> None:
        self.precision, self.lanes, self.device = precision, lanes, device or Device()
        self.cores = Cores(precision)
        self._routines = ThreadPoolExecutor(usable_cores(), "routines")  # apart from `cores`, which they wait on
        self._shared: OrderedDict[Hashable, asyncio.Future[Any]] = OrderedDict()
        self.prepared: set[Hashable] = set()
        self._loop = asyncio.new_event_loop()

    def __enter__(self) -> Self:
        # In a thread of its own, because a notebook's already has a loop.
        threading.Thread(target=self._run_loop, name="fits", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.run(self._cancel_the_rest())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._routines.shutdown(wait=False, cancel_futures=True)
        self.cores.close()

    def _run_loop(self) -> None:
        with closing(self._loop):
            self._loop.run_forever()

    async def _cancel_the_rest(self) -> None:
        rest = asyncio.all_tasks() - {asyncio.current_task()}
        for task in rest:
            task.cancel()
        await asyncio.gather(*rest, return_exceptions=True)

    def run[T](self, work: Awaitable[T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()  # type: ignore[arg-type]

    async def walk(self, stage: Walk, shared: Any, rows: Any, size: int = 1, *, in_lanes: bool = True) -> Any:
        """A result for each row, of at least `size`."""
        if in_lanes and self.lanes and (result := self.lanes.walk(stage, shared, rows, size)):
            return await result
        launches = await together(map(asyncio.wrap_future, self.cores.start(stage, shared, rows)))
        return joined(launches, row_count(rows))

    async def compute[T](self, routine: Callable[..., T], *arguments: Any) -> T:
        if self.lanes and (result := self.lanes.compute(routine, arguments)):
            return await result
        # NumPy would warn of the NaN that routines select away.
        return await self._loop.run_in_executor(self._routines, np.errstate(all="ignore")(routine), *arguments)

    async def once[T](self, key: Hashable, work: Callable[[], Awaitable[T]]) -> T:
        """Work that fits have in common is done for the first that asks."""
        if key not in self._shared:
            self._shared[key] = asyncio.ensure_future(work())
            if len(self._shared) > _SHARED_RESULTS:
                self._shared.popitem(last=False)
        self._shared.move_to_end(key)
        return await self._shared[key]

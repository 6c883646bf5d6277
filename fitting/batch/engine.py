"""The one path that many fits take."""

import asyncio
import gc
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from fitting.batch.workers import in_workers
from fitting.cache import use_compilation_cache
from fitting.inference.runner import Runner
from fitting.machine import free_memory, usable_cores
from fitting.progress import Progress, shown
from fitting.runtime import make_runner
from fitting.settings import Settings

FITS_TO_REPAY_A_WORKER = 12
FITS_TO_REPAY_A_WRITER = 100  # a worker that only concludes fits, while lanes run them
GB_A_WORKER = 1
MB_A_FIT = 32  # that the host holds while a small model's fit is in a wave
MAX_WORKERS = 32


class Work[T, Outcome, R](NamedTuple):
    """What is done with each item. Either part may run in another process, so it must return all that it has to say."""

    fit: Callable[[Runner, T], Awaitable[Outcome]]
    conclude: Callable[[T, Outcome], R]  # whatever needs no runner, such as writing a result


def run_many[T, R](
    work: Work[T, Any, R], items: Sequence[T], settings: Settings, progress: bool, batch_size: int | None = None
) -> list[R]:
    """With lanes, this process fits a wave of items at once, and workers conclude them. Otherwise workers do both."""
    use_compilation_cache()
    with ExitStack() as stack:
        # Workers are stopped last, so that no fit finds them gone.
        pool, display = stack.enter_context(ExitStack()), stack.enter_context(shown(progress))
        runner = stack.enter_context(make_runner(settings, batch_size or len(items)))
        workers = min(settings.workers or _workers_worth_starting(len(items), runner), len(items))
        in_worker: Any = None
        if runner.lanes:
            at_once = min(runner.lanes.count // settings.chains, free_memory() // (MB_A_FIT << 20))
            if workers > 1:
                in_worker = pool.enter_context(in_workers(lambda _: partial(_concluded, work), workers))
        elif workers > 1:
            on_cores = replace(settings, device="cpu", precision=runner.precision)  # type: ignore[arg-type]
            start = partial(_whole_fits, work, on_cores)
            at_once, in_worker = 2 * workers, pool.enter_context(in_workers(start, workers))
        else:
            at_once = 2 * usable_cores()  # one fit's Python fills the gaps in another's

        async def do(item: T) -> R:
            if in_worker and not runner.lanes:
                return await in_worker(item)
            outcome = await work.fit(runner, item)
            return await in_worker(item, outcome) if in_worker else _concluded(work, item, outcome)

        return runner.run(_in_a_wave(do, items, max(1, at_once), display))


async def _in_a_wave[T, R](
    do: Callable[[T], Awaitable[R]], items: Sequence[T], size: int, display: Progress
) -> list[R]:
    """As each item leaves the wave, the next takes its place."""
    waiting, results = iter(enumerate(items)), dict[int, R]()
    display.status(f"fits: {len(items):,}", len(items))

    async def place() -> None:
        for at, item in waiting:
            results[at] = await do(item)
            display.advance(1)

    places = []
    for _ in range(min(size, len(items))):
        places.append(asyncio.ensure_future(place()))
        await asyncio.sleep(0)  # so that the first fits get on while the rest are being read
    await asyncio.gather(*places)
    return [results[at] for at in range(len(items))]


def _whole_fits[T, R](work: Work[T, Any, R], settings: Settings, resources: ExitStack) -> Callable[[T], R]:
    runner = resources.enter_context(make_runner(settings))
    return lambda item: _concluded(work, item, runner.run(work.fit(runner, item)))


def _concluded[T, R](work: Work[T, Any, R], item: T, outcome: Any) -> R:
    """A result's tree has cycles, and few objects for its size, so it would linger. The young generations suffice."""
    result = work.conclude(item, outcome)
    gc.collect(1)
    return result


def _workers_worth_starting(fits: int, runner: Runner) -> int:
    room = free_memory() // (GB_A_WORKER << 30)
    repaid = fits // (FITS_TO_REPAY_A_WRITER if runner.lanes else FITS_TO_REPAY_A_WORKER)
    return min(usable_cores(), room, repaid, MAX_WORKERS)

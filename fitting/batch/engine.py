"""The one path that many fits take."""

import gc
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from functools import partial

import psutil

from fitting.batch.workers import in_workers
from fitting.cache import use_compilation_cache
from fitting.inference.runner import Runner, usable_cores
from fitting.progress import shown
from fitting.runtime import lanes_for, make_runner
from fitting.settings import Settings

FITS_TO_REPAY_A_WORKER = 12
GB_A_WORKER = 1
MAX_WORKERS = 32


def run_many[T, R](
    work: Callable[[Runner, T], R],
    items: Sequence[T],
    settings: Settings,
    progress: bool,
    batch_size: int | None = None,
) -> list[R]:
    """`work` on each item, several at a time: fits of one shape share their compiled stages.

    It may run in another process, so it must return all that it has to say.
    """
    use_compilation_cache()
    work = partial(_then_collect, work)
    fits, cores = batch_size or len(items), usable_cores()
    workers = min(settings.workers or _workers_worth_starting(len(items)), len(items))
    with ExitStack() as stack:
        runner, display = stack.enter_context(make_runner(settings, fits)), stack.enter_context(shown(progress))
        # Within a process, one fit's Python fills the gaps in another's. Half of the lanes' fits are with the host.
        at_once = max(
            2 * cores if workers < 2 else max(cores, workers), 2 * lanes_for(settings, fits) // settings.chains
        )
        do = partial(work, runner) if workers < 2 else stack.enter_context(in_workers(work, runner, workers, at_once))
        pool, began = ThreadPoolExecutor(at_once), time.monotonic()
        stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        futures = [pool.submit(do, item) for item in items]
        display.done(0, len(items), began)
        for finished, future in enumerate(as_completed(futures), 1):
            future.result()
            display.done(finished, len(items), began)
        return [future.result() for future in futures]


def _then_collect[T, R](work: Callable[[Runner, T], R], runner: Runner, item: T) -> R:
    """A result's tree has cycles, and few objects for its size, so it would linger. The young generations suffice."""
    result = work(runner, item)
    gc.collect(1)
    return result


def _workers_worth_starting(fits: int) -> int:
    room = psutil.virtual_memory().available // (GB_A_WORKER << 30)
    return min(usable_cores(), room, fits // FITS_TO_REPAY_A_WORKER, MAX_WORKERS)

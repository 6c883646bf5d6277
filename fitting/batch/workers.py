"""Worker processes, because Python uses one core at a time.

They are loky's, since `multiprocessing` would run a user's script again in each.
"""

import asyncio
import gc
import os
import signal
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import jax
import loky
import psutil

from fitting.cache import use_compilation_cache
from fitting.errors import InputError

_ENVIRONMENT = {
    "JAX_PLATFORMS": "cpu",  # the first process keeps the accelerator
    "MPLBACKEND": "agg",
    "OPENBLAS_NUM_THREADS": "1",
    "PJRT_NPROC": "1",  # or XLA passes small operations from thread to thread
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",  # or loky takes compiled code for a leak, and restarts the worker
}

_in_this_worker: dict[str, Any] = {}


@contextmanager
def in_workers(start: Callable[[ExitStack], Callable[..., Any]], count: int) -> Iterator[Callable[..., Awaitable[Any]]]:
    """Each worker calls `start` once, to get its task. Yields a function that has a free worker do that task."""
    setup = start, jax.config.jax_compilation_cache_dir, os.getpid()
    pool = loky.ProcessPoolExecutor(count, initializer=_begin, initargs=setup, env=_ENVIRONMENT)
    try:
        pool.submit(int)  # which starts them
        yield partial(_ask, pool)
    except loky.BrokenProcessPool:
        raise InputError("a worker process died, perhaps for lack of memory. Try again with fewer `workers`.") from None
    finally:
        pool.shutdown(kill_workers=True)


async def _ask(pool: Any, *arguments: Any) -> Any:
    """`asyncio.wrap_future` would cancel the job when a batch is stopped, and loky cannot shut down after that."""
    job, done, loop = pool.submit(_do, *arguments), asyncio.Event(), asyncio.get_running_loop()

    def wake(_: object) -> None:
        with suppress(RuntimeError):  # the batch has been stopped
            loop.call_soon_threadsafe(done.set)

    job.add_done_callback(wake)
    await done.wait()
    return job.result()


def _begin(start: Callable[[ExitStack], Callable[..., Any]], cache_folder: str | None, parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the first process hears Ctrl-C, and stops them all
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    gc.set_threshold(100_000)
    use_compilation_cache(cache_folder)
    _in_this_worker["resources"] = resources = ExitStack()
    _in_this_worker["task"] = start(resources)


def _end_with(parent: int) -> None:
    with suppress(psutil.NoSuchProcess):
        psutil.Process(parent).wait()
    os._exit(1)


def _do(*arguments: Any) -> Any:
    return _in_this_worker["task"](*arguments)

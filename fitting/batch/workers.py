"""Sharing a batch among processes, because much of a fit is Python, which uses one core at a time.

The first process keeps the accelerator, and runs the others' lockstep stages. They are started as plain
commands: `multiprocessing` would run a user's script again in each.
"""

import gc
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import cloudpickle
import jax

from fitting.batch.channel import Channel
from fitting.cache import use_compilation_cache
from fitting.errors import InputError
from fitting.inference.runner import Runner


@contextmanager
def in_workers[T, R](
    work: Callable[[Runner, T], R], runner: Runner, workers: int, at_once: int
) -> Iterator[Callable[[T], R]]:
    """A function that does `work` in whichever process has room, for up to `at_once` threads to call."""
    environment = os.environ | {
        "JAX_PLATFORMS": "cpu",
        "OPENBLAS_NUM_THREADS": "1",
        "PJRT_NPROC": "1",  # or XLA passes small operations from thread to thread
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
    # In a group of its own, a worker hears no Ctrl-C. It stops when this process does.
    processes = [
        subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment, process_group=0) for _ in range(workers)
    ]
    free: queue.SimpleQueue[Channel] = queue.SimpleQueue()
    stages = cache(pickle.loads)

    def in_lanes(stage: bytes, *inputs: Any) -> list[Any]:
        assert runner.lanes
        return runner.lanes(stages(stage), *inputs)

    def do(item: T) -> R:
        channel = free.get()
        try:
            return channel.ask(item)
        finally:
            free.put(channel)

    try:
        setup = cloudpickle.dumps(
            (work, at_once, runner.precision, bool(runner.lanes), runner.device, jax.config.jax_compilation_cache_dir)
        )
        channels = []
        for process in processes:
            assert process.stdin and process.stdout
            process.stdin.write(setup)
            channels.append(Channel(process.stdout, process.stdin))
            threading.Thread(target=channels[-1].listen, args=(in_lanes, at_once), daemon=True).start()
        for place in range(at_once):
            free.put(channels[place % workers])
        yield do
    except BrokenPipeError:
        raise InputError("a worker process died, perhaps for lack of memory. Try again with fewer `workers`.") from None
    finally:
        for process in processes:
            process.kill()
        for process in processes:
            with suppress(OSError):
                process.__exit__(None, None, None)


def _serve() -> None:
    gc.set_threshold(100_000)
    outgoing = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a user's model prints must not enter the channel
    work, at_once, precision, has_lanes, device, cache_folder = pickle.load(sys.stdin.buffer)
    if has_lanes and hasattr(os, "nice"):
        os.nice(10)  # the first process drives each step of the accelerator, and must not wait for a core
    use_compilation_cache(cache_folder)
    channel, pickled = Channel(sys.stdin.buffer, outgoing), cache(cloudpickle.dumps)
    runner = Runner(
        precision, (lambda stage, *inputs: channel.ask(pickled(stage), *inputs)) if has_lanes else None, device
    )
    channel.listen(lambda item: work(runner, item), at_once)
    os._exit(0)


if __name__ == "__main__":
    _serve()

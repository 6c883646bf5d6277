"""Where a wave's time goes: the launches of each kind, and the host's work outside compiled code.

usage: python -m experiments.benchmarks.wave FITS [SETTING=VALUE...]
It fits resampled copies of Yoon 2020 as a batch. With workers=1, the host's time includes writing the results.
"""

import gc
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import fitting
from experiments import common
from fitting.inference import cores, programs, queues, runner

launches, seconds, cpu = Counter(), Counter(), Counter()


def counted(launch):
    def wrapped(queue):
        kind, began = getattr(queue.work, "__name__", type(queue.work).__name__), time.perf_counter()
        answered = launch(queue)
        launches[kind] += 1
        seconds[kind] += time.perf_counter() - began
        return answered

    return wrapped


def not_the_hosts(function):
    def wrapped(*arguments):
        began = time.thread_time()
        result = function(*arguments)
        cpu["compiled"] += time.thread_time() - began
        return result

    return wrapped


def closing_with_thread_times(close):
    """XLA's own threads are not Python's, so they are left out."""

    def wrapped(self, *error):
        for thread in set(threading.enumerate()) - {threading.main_thread()}:
            cpu["threads"] += time.clock_gettime(time.pthread_getcpuclockid(thread.ident))
        close(self, *error)

    return wrapped


def main(fits, *settings):
    gc.set_threshold(100_000)  # as the command does
    fits, settings = (
        int(fits),
        {key: int(value) if value.isdigit() else value for key, value in (each.split("=") for each in settings)},
    )
    queues.Queue.launch = counted(queues.Queue.launch)
    queues.Queue.compile = not_the_hosts(queues.Queue.compile)
    cores.Cores._program = not_the_hosts(cores.Cores._program)
    queues.compiled = cores.compiled = lambda *key: not_the_hosts(programs.compiled(*key))
    runner.Runner.__exit__ = closing_with_thread_times(runner.Runner.__exit__)
    with tempfile.TemporaryDirectory() as folder:
        study = fitting.Study.load(common.study_with(common.resampled(fits), folder))
        fit_batch, began, before = fitting.fit_batch, time.perf_counter(), time.thread_time()
        batch = fit_batch(study, Path(folder) / "out", each="copy", **settings)
        host = time.thread_time() - before + cpu["threads"] - cpu["compiled"]
        print(f"{time.perf_counter() - began:.1f} s: {batch.fits['status'].value_counts().to_dict()}")
        sizes = [
            sum(file.stat().st_size for file in path.parent.iterdir()) for path in Path(folder).glob("out/*/run.json")
        ]
    print(f"host: {1000 * host / fits:.0f} ms a fit; median result: {statistics.median(sizes) / 1e6:.2f} MB")
    print(
        f"{launches.total():,} launches:",
        *(f"{kind} {count:,} in {seconds[kind]:.1f} s;" for kind, count in launches.items()),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])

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
from unittest.mock import patch

import fitting
from experiments import common
from fitting.inference import cores, programs, runner
from fitting.inference.lanes import queue as queues

launches, seconds, cpu = Counter(), Counter(), Counter()


def thread_kind(thread):
    return thread.name.partition("_")[0]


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
        cpu[thread_kind(threading.current_thread())] -= time.thread_time() - began
        return result

    return wrapped


def closing_with_thread_times(close):
    """XLA's own threads are not Python's, so they are left out."""

    def wrapped(self, *error):
        for thread in set(threading.enumerate()) - {threading.main_thread()}:
            cpu[thread_kind(thread)] += time.clock_gettime(time.pthread_getcpuclockid(thread.ident))
        close(self, *error)

    return wrapped


def settings_in(words):
    return {key: int(value) if value.isdigit() else value for key, value in (word.split("=") for word in words)}


def measured_batch(study, out, **settings):
    gc.set_threshold(100_000)  # as the command does
    fit_batch = fitting.fit_batch
    with (
        patch.object(queues.Queue, "launch", counted(queues.Queue.launch)),
        patch.object(queues.Queue, "compile", not_the_hosts(queues.Queue.compile)),
        patch.object(queues, "compiled", lambda *key: not_the_hosts(programs.compiled(*key))),
        patch.object(cores, "compiled", lambda *key: not_the_hosts(not_the_hosts(programs.compiled)(*key))),
        patch.object(runner.Runner, "__exit__", closing_with_thread_times(runner.Runner.__exit__)),
    ):
        began, before = time.perf_counter(), time.thread_time()
        fits = fit_batch(study, out, each="copy", **settings).fits
        cpu["checking and gathering"] = time.thread_time() - before
    print(f"{time.perf_counter() - began:.1f} s: {fits['status'].value_counts().to_dict()}")
    sizes = [sum(file.stat().st_size for file in (out / folder).iterdir()) for folder in fits["folder"]]
    print(f"median result: {statistics.median(sizes) / 1e6:.2f} MB")
    print(f"host: {1000 * cpu.total() / len(fits):.0f} ms a fit;", {name: round(each, 1) for name, each in cpu.items()})
    kinds = (f"{kind} {count:,} in {seconds[kind]:.1f} s" for kind, count in launches.items())
    print(f"{launches.total():,} launches:", "; ".join(kinds), flush=True)
    return fits


def main(fits, *settings):
    with tempfile.TemporaryDirectory() as folder:
        study = common.study_with(common.resampled(int(fits)), folder)
        measured_batch(study, Path(folder) / "out", **settings_in(settings))


if __name__ == "__main__":
    main(*sys.argv[1:])

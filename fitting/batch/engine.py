"""The one path that many fits take."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed

from fitting.inference.runner import Runner
from fitting.progress import shown
from fitting.runtime import make_runner, use_compilation_cache
from fitting.settings import Settings


def run_many[T, R](
    work: Callable[[Runner, T], R],
    items: Sequence[T],
    settings: Settings,
    progress: bool,
    batch_size: int | None = None,
) -> list[R]:
    """`work` on each item, several at a time, on one runner: fits of one shape share its compiled stages."""
    use_compilation_cache()
    with make_runner(settings, batch_size or len(items)) as runner, shown(progress) as display:
        pool, began = ThreadPoolExecutor(runner.concurrent_fits), time.monotonic()
        try:
            futures = [pool.submit(work, runner, item) for item in items]
            display.done(0, len(items), began)
            for finished, future in enumerate(as_completed(futures), 1):
                future.result()
                display.done(finished, len(items), began)
            return [future.result() for future in futures]
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

"""Running compiled stages on the CPU's cores, a chunk of rows to a thread."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from fitting.inference.programs import cast, compiled, flattened, numerics
from fitting.inference.stages import Stage
from fitting.machine import usable_cores


def row_count(rows: Any) -> int:
    return len(jax.tree.leaves(rows)[0])


def joined(chunks: list[Any], count: int) -> Any:
    """The first `count` rows, with floats in full precision."""
    return jax.tree.map(
        lambda *parts: np.concatenate(parts, dtype=float if parts[0].dtype.kind == "f" else None)[:count], *chunks
    )


def chunks(rows: Any, size: int) -> list[Any]:
    """Of one size, so that a stage compiles once. The last is padded with NaN, at which a climb stops at once."""
    leaves, structure = jax.tree.flatten(rows)
    if padding := -len(leaves[0]) % size:
        leaves = [np.concatenate([leaf, np.full((padding, *leaf.shape[1:]), np.nan, leaf.dtype)]) for leaf in leaves]
    return [
        jax.tree.unflatten(structure, [leaf[at : at + size] for leaf in leaves])
        for at in range(0, len(leaves[0]), size)
    ]


class Cores:
    def __init__(self, precision: str) -> None:
        self.precision, self._threads = precision, ThreadPoolExecutor(usable_cores(), "cores")

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def prepare(self, stage: Stage, shared: Any, rows: Any) -> None:
        """Start compiling a stage that will be needed later."""
        shared, rows = cast((shared, rows), self.precision)
        self._threads.submit(self._program, stage, shared, chunks(rows, stage.rows_a_launch)[0])

    def start(self, stage: Stage, shared: Any, rows: Any) -> list[Future[Any]]:
        """A result to come for each chunk."""
        shared, rows = cast((shared, rows), self.precision)
        return [self._threads.submit(self._launch, stage, shared, each) for each in chunks(rows, stage.rows_a_launch)]

    def run(self, stage: Stage, shared: Any, rows: Any) -> Any:
        return joined([launch.result() for launch in self.start(stage, shared, rows)], row_count(rows))

    def _launch(self, stage: Stage, shared: Any, rows: Any) -> Any:
        with numerics(self.precision):
            return jax.tree.map(np.asarray, self._program(stage, shared, rows)(shared, rows))

    def _program(self, stage: Stage, shared: Any, rows: Any) -> Any:
        key = (stage, flattened((shared, rows))[1])
        return compiled(key, lambda: jax.jit(stage).lower(shared, rows), "cpu", self.precision)

"""Running stages on every CPU core, with an accelerator's lanes beside them if there are any."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from fitting.inference.programs import Programs, Stage

type Map = Callable[[Stage, Any, Sequence[Any]], list[Any]]


class Device(NamedTuple):
    platform: str = "cpu"
    kind: str = "cpu"
    number: int = 1


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Runner:
    """Runs `stage(data, item)` for many items, one a thread. `lanes` does the same in lockstep, on `device`."""

    def __init__(self, precision: str, lanes: Map | None = None, device: Device | None = None) -> None:
        self.precision, self.lanes, self.device, self.closed = precision, lanes, device or Device(), False
        self._types = {"f": np.dtype(precision), "i": np.dtype(precision.replace("float", "int"))}
        self._programs = Programs(jax.devices("cpu")[:1], precision, lockstep=False)
        self._pool = ThreadPoolExecutor(usable_cores())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.closed = True
        self._pool.shutdown(wait=False, cancel_futures=True)

    def cast(self, tree: Any) -> Any:
        def cast_leaf(leaf: Any) -> np.ndarray:
            array = np.asarray(leaf)
            return array.astype(self._types.get(array.dtype.kind, array.dtype), copy=False)

        with np.errstate(over="ignore"):
            return jax.tree.map(cast_leaf, tree)

    def prepare(self, stage: Stage, data: Any, item: Any) -> None:
        """Start compiling a stage that will be needed later."""
        self._pool.submit(self._programs.compiled, stage, *self.cast((data, item)))

    def map(self, stage: Stage, data: Any, items: Sequence[Any], *, lockstep: bool = False) -> list[Any]:
        data, items = self.cast((data, items))
        if lockstep and self.lanes:
            return self.lanes(stage, data, items)
        return list(self._pool.map(lambda item: self._programs.run(stage, data, item), items))

"""Compiling stages once and running them on every CPU core."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Self

import jax
import numpy as np

type Stage = Callable[[Any, Any], Any]

# XLA's defaults suit large tensors. On these small ones they halve the speed.
CPU_COMPILER_OPTIONS: dict[str, Any] = {
    "xla_backend_optimization_level": 2,
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_parallel_codegen_split_count": 1,
    "xla_cpu_prefer_vector_width": 512,
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
}

_compiled: dict[Any, Future[Any]] = {}
_compiled_lock = threading.Lock()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def shapes_of(tree: Any) -> Any:
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves)


@contextmanager
def numerics(precision: str) -> Iterator[None]:
    """For this thread only. Accelerators would otherwise multiply float32 matrices at lower precision."""
    with jax.enable_x64(precision == "float64"), jax.default_matmul_precision("highest"):
        yield


class Runner:
    """Runs `stage(data, item)` for many items, one a thread. NumPy goes in and comes out."""

    lockstep = closed = False
    concurrent_fits = 2 * usable_cores()  # one fit's Python fills the gaps in another's

    def __init__(self, devices: Sequence[Any], precision: str) -> None:
        self.devices, self.precision = list(devices), precision
        self._types = {"f": np.dtype(precision), "i": np.dtype(precision.replace("float", "int"))}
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
        self._pool.submit(self._program, stage, *self.cast((data, item)))

    def map(self, stage: Stage, data: Any, items: Sequence[Any]) -> list[Any]:
        data = self.cast(data)
        return list(self._pool.map(lambda item: self._run(stage, data, self.cast(item)), items))

    def _run(self, stage: Stage, data: Any, item: Any) -> Any:
        with numerics(self.precision):
            return jax.tree.map(np.asarray, self._program(stage, data, item)(data, item))

    def _sharding(self, *axes: str) -> jax.sharding.NamedSharding:
        return jax.sharding.NamedSharding(
            jax.sharding.Mesh(np.array(self.devices), ("lanes",)), jax.sharding.PartitionSpec(*axes)
        )

    def _jit(self, stage: Stage) -> Any:
        return jax.jit(stage, in_shardings=self._sharding())

    def _program(self, stage: Stage, data: Any, item: Any) -> Any:
        key = (stage, shapes_of((data, item)), self.lockstep, self.precision, *self.devices)
        mine: Future[Any] = Future()
        with _compiled_lock:
            program = _compiled.setdefault(key, mine)
        if program is mine:
            try:
                with numerics(self.precision):
                    options = CPU_COMPILER_OPTIONS if self.devices[0].platform == "cpu" else None
                    mine.set_result(self._jit(stage).lower(data, item).compile(options))
            except BaseException as error:
                del _compiled[key]
                mine.set_exception(error)
        return program.result()

"""Compiling each stage once for its shapes, precision and devices."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

type Stage = Callable[[Any, Any], Any]

LANE = "lane"

# XLA's defaults suit large tensors. On these small ones they halve a CPU's speed, and tuning for a GPU takes a minute.
COMPILER_OPTIONS: dict[str, dict[str, Any]] = {
    "cpu": {
        "xla_backend_optimization_level": 2,
        "xla_cpu_experimental_ynn_fusion_type": "",
        "xla_cpu_parallel_codegen_split_count": 1,
        "xla_cpu_prefer_vector_width": 512,
        "xla_disable_hlo_passes": "tree_reduction_rewriter",
    },
    "gpu": {
        "xla_disable_hlo_passes": "triton-softmax-rewriter",
        "xla_gpu_autotune_level": 0,
        "xla_gpu_experimental_enable_fusion_autotuner": False,
    },
}
RUN_BRIEFLY = {"xla_backend_optimization_level": 0}  # halves the time to compile

_compiled: dict[Any, Future[Any]] = {}
_compiled_lock = threading.Lock()


@contextmanager
def numerics(precision: str = "float64") -> Iterator[None]:
    """For this thread only. Work stays on the CPU unless it is placed, and float32 products keep their precision."""
    with (
        jax.enable_x64(precision == "float64"),
        jax.default_matmul_precision("highest"),
        jax.default_device(jax.devices("cpu")[0]),
    ):
        yield


def shapes_of(tree: Any) -> Any:
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves)


def _compile(lowered: Any, options: dict[str, Any]) -> Any:
    """The options only add speed, so any that this XLA refuses is left out."""
    try:
        return lowered.compile(options)
    except jax.errors.JaxRuntimeError as error:
        accepted = {name: value for name, value in options.items() if name not in str(error)}
        if accepted == options:
            raise
        return _compile(lowered, accepted)


class Programs:
    """Runs `stage(data, item)`; with `lockstep`, for each row of its inputs. NumPy goes in and comes out."""

    def __init__(self, devices: Sequence[Any], precision: str, *, lockstep: bool) -> None:
        self.devices, self.precision, self.lockstep = list(devices), precision, lockstep

    def run(self, stage: Stage, data: Any, item: Any) -> Any:
        with numerics(self.precision):
            return jax.tree.map(np.asarray, self.compiled(stage, data, item)(data, item))

    def compiled(self, stage: Stage, data: Any, item: Any) -> Any:
        key = (stage, shapes_of((data, item)), self.lockstep, self.precision, *self.devices)
        mine: Future[Any] = Future()
        with _compiled_lock:
            program = _compiled.setdefault(key, mine)
        if program is mine:
            try:
                with numerics(self.precision):
                    options = COMPILER_OPTIONS.get(self.devices[0].platform, {})
                    mine.set_result(_compile(self.jitted(stage).lower(data, item), options))
            except BaseException as error:
                del _compiled[key]
                mine.set_exception(error)
        return program.result()

    def jitted(self, stage: Stage) -> Any:
        mesh = jax.sharding.Mesh(np.array(self.devices), ("devices",))
        rows = jax.sharding.PartitionSpec(*["devices"] * self.lockstep)
        if self.lockstep:  # each device loops by itself, so that none waits on another
            stage = jax.shard_map(
                jax.vmap(stage, axis_name=LANE), mesh=mesh, in_specs=rows, out_specs=rows, check_vma=False
            )
        return jax.jit(stage, in_shardings=jax.sharding.NamedSharding(mesh, rows))

"""Compiling each stage once for its shapes, precision and devices."""

import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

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


def flattened(tree: Any) -> tuple[list[Any], Hashable]:
    """Its leaves, and what a program that takes it depends on."""
    leaves, structure = jax.tree.flatten(tree)
    return leaves, (structure, *[getattr(leaf, "shape", ()) for leaf in leaves])


def cast(tree: Any, precision: str) -> Any:
    types = {"f": precision, "i": precision.replace("float", "int")}

    def cast_leaf(leaf: Any) -> np.ndarray:
        array = np.asarray(leaf)
        return array.astype(types.get(array.dtype.kind, array.dtype), copy=False)

    with np.errstate(over="ignore"):
        return jax.tree.map(cast_leaf, tree)


def _compile(lowered: Any, options: dict[str, Any]) -> Any:
    """The options only add speed, so any that this XLA refuses is left out."""
    try:
        return lowered.compile(options)
    except jax.errors.JaxRuntimeError as error:
        accepted = {name: value for name, value in options.items() if name not in str(error)}
        if accepted == options:
            raise
        return _compile(lowered, accepted)


def compiled(key: Hashable, lower: Callable[[], Any], platform: str, precision: str) -> Any:
    """The program that `lower` gives. Of the threads that ask for one `key`, only the first compiles it."""
    key, mine = (key, platform, precision), Future[Any]()
    with _compiled_lock:
        program = _compiled.setdefault(key, mine)
    if program is mine:
        try:
            with numerics(precision):
                mine.set_result(_compile(lower(), COMPILER_OPTIONS.get(platform, {})))
        except BaseException as error:
            del _compiled[key]
            mine.set_exception(error)
    return program.result()

"""Running stages in lockstep on accelerators: items from many fits share each launch."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

import jax
import numpy as np

from fitting.inference.programs import Programs, Stage, shapes_of

HOST_BYTES_A_LAUNCH = 2**30

type _Waiting = tuple[Any, Any, Future[Any]]


class Lanes:
    """Each launch takes whatever is waiting, so a finished fit leaves and a hard one holds up no other.

    Launches are padded to a fixed number of lanes with zeros, which ask a stage for no work. A stage then
    compiles once, and an item's result does not depend on its company.
    """

    def __init__(self, devices: Sequence[Any], precision: str, lanes: int) -> None:
        self._programs, self._devices = Programs(devices, precision, lockstep=True), devices
        self._lanes_a_device = -(-lanes // len(devices))
        self._widths: dict[Any, int] = {}
        self._waiting: dict[Any, list[_Waiting]] = defaultdict(list)
        self._lock, self._launcher = threading.Lock(), ThreadPoolExecutor(1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._launcher.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            while self._waiting:
                for *_unused, future in self._waiting.popitem()[1]:
                    future.cancel()

    def map(self, stage: Stage, data: Any, items: Sequence[Any]) -> list[Any]:
        mine: list[_Waiting] = [(data, item, Future()) for item in items]
        kind = (stage, shapes_of(mine[0][:2]))
        with self._lock:
            if kind not in self._waiting:
                self._launcher.submit(self._drain, kind)
            self._waiting[kind] += mine
        return [future.result() for *_, future in mine]

    def _drain(self, kind: Any) -> None:
        with self._lock:
            taken = self._waiting.pop(kind, [])
        try:
            while taken:
                results = self._launch(kind, taken)
                for (*_, future), result in zip(taken, results, strict=False):
                    future.set_result(result)
                taken = taken[len(results) :]
        except BaseException as error:
            for *_, future in taken:
                future.set_exception(error)

    def _launch(self, kind: Any, waiting: list[_Waiting]) -> list[Any]:
        """The results for as many of `waiting` as fit in one launch: none, if memory ran out."""
        stage, inputs = kind[0], [each[:2] for each in waiting]
        if kind not in self._widths:
            self._widths[kind] = self._width_that_fits(stage, inputs[0])
        lanes = self._widths[kind] * len(self._devices)
        inputs = inputs[:lanes]

        def padded(*rows: np.ndarray) -> np.ndarray:
            stacked = np.zeros((lanes, *rows[0].shape), rows[0].dtype)
            np.stack(rows, out=stacked[: len(rows)])
            return stacked

        try:
            leaves, structure = jax.tree.flatten(self._programs.run(stage, *jax.tree.map(padded, *inputs)))
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error) or self._widths[kind] == 1:
                raise
            self._widths[kind] //= 2
            return []
        return [jax.tree.unflatten(structure, [leaf[lane].copy() for leaf in leaves]) for lane in range(len(inputs))]

    def _width_that_fits(self, stage: Stage, example: Any) -> int:
        width = -(-self._lanes_a_device // getattr(stage, "lanes_an_item", 1))
        device_bytes = (self._devices[0].memory_stats() or {}).get("bytes_limit", 2 * HOST_BYTES_A_LAUNCH)
        while True:
            lanes = width * len(self._devices)
            inputs = jax.tree.map(lambda leaf, n=lanes: jax.ShapeDtypeStruct((n, *leaf.shape), leaf.dtype), example)
            needs = self._programs.compiled(stage, *inputs).memory_analysis()
            moved = needs.argument_size_in_bytes + needs.output_size_in_bytes
            excess = max(moved / HOST_BYTES_A_LAUNCH, (moved + needs.temp_size_in_bytes) / (device_bytes / 2))
            if excess <= 1 or width == 1:
                return width
            width = max(1, width >> int(np.ceil(np.log2(excess))))

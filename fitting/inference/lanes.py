"""Running stages in lockstep on accelerators: items from many fits share each launch."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

import jax
import numpy as np

from fitting.inference.runner import Runner, Stage, shapes_of

MAX_LANES_A_DEVICE = 4096
HOST_BYTES_A_LAUNCH = 2**30

type _Waiting = tuple[Any, Any, Future[Any]]


class LaneRunner(Runner):
    """Each launch takes whatever is waiting, so a finished fit leaves and a hard one holds up no other.

    Launches are padded to a fixed number of lanes. A stage then compiles once, and an item's
    result does not depend on its company.
    """

    lockstep = True

    def __init__(self, devices: Sequence[Any], precision: str, lanes: int) -> None:
        super().__init__(devices, precision)
        self.concurrent_fits = max(2, lanes // 4)
        self._lanes_a_device = min(-(-lanes // len(devices)), MAX_LANES_A_DEVICE)
        self._widths: dict[Any, int] = {}
        self._waiting: dict[Any, list[_Waiting]] = defaultdict(list)
        self._lock, self._devices_free = threading.Lock(), threading.Lock()

    def prepare(self, stage: Stage, data: Any, item: Any) -> None:
        """A stage's width is not known until its first launch."""

    def map(self, stage: Stage, data: Any, items: Sequence[Any]) -> list[Any]:
        data = self.cast(data)
        mine: list[_Waiting] = [(data, self.cast(item), Future()) for item in items]
        kind = (stage, shapes_of(mine[0][:2]))
        with self._lock:
            self._waiting[kind] += mine
        for _ in mine:
            self._pool.submit(self._drain, kind)
        return [future.result() for *_, future in mine]

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        with self._lock:
            while self._waiting:
                for *_unused, future in self._waiting.popitem()[1]:
                    future.cancel()

    def _drain(self, kind: Any) -> None:
        with self._devices_free:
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
        lanes = self._widths[kind] * len(self.devices)
        inputs = inputs[:lanes]
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *inputs)
        padded = jax.tree.map(lambda leaf: leaf[np.arange(lanes) % len(inputs)], stacked)
        try:
            leaves, structure = jax.tree.flatten(self._run(stage, *padded))
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error) or self._widths[kind] == 1:
                raise
            self._widths[kind] //= 2
            return []
        return [jax.tree.unflatten(structure, [leaf[lane].copy() for leaf in leaves]) for lane in range(len(inputs))]

    def _width_that_fits(self, stage: Stage, example: Any) -> int:
        width = self._lanes_a_device
        device_bytes = (self.devices[0].memory_stats() or {}).get("bytes_limit", 2 * HOST_BYTES_A_LAUNCH)
        while True:
            lanes = width * len(self.devices)
            inputs = jax.tree.map(lambda leaf, n=lanes: jax.ShapeDtypeStruct((n, *leaf.shape), leaf.dtype), example)
            needs = self._program(stage, *inputs).memory_analysis()
            moved = needs.argument_size_in_bytes + needs.output_size_in_bytes
            excess = max(moved / HOST_BYTES_A_LAUNCH, (moved + needs.temp_size_in_bytes) / (device_bytes / 2))
            if excess <= 1 or width == 1:
                return width
            width = max(1, width >> int(np.ceil(np.log2(excess))))

    def _jit(self, stage: Stage) -> Any:
        lanes = self._sharding("lanes")
        # Each device loops by itself, so that it does not wait on another's longest trajectory.
        sharded = jax.shard_map(
            jax.vmap(stage), mesh=lanes.mesh, in_specs=lanes.spec, out_specs=lanes.spec, check_vma=False
        )
        return jax.jit(sharded, in_shardings=lanes)

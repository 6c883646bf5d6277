"""How launches are spread over devices, and how much each moves."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

# What a launch moves to or from the host: a few milliseconds' worth in a full wave.
_BYTES_A_LANE, _LEAST_BYTES = 2**13, 2**23
_LANES_A_MOVE, _FEWEST_MOVES = 32, 16
_MEMORY_SHARE = 1 / 8  # for one walk's states. The rest is for the model's own arrays, and for other walks
_DEFAULT_DEVICE_BYTES = 2**31


class Placement(NamedTuple):
    devices: tuple[Any, ...]
    precision: str
    lanes: int

    def sharding(self, *axes: str) -> NamedSharding:
        return NamedSharding(Mesh(np.array(self.devices), ("devices",)), PartitionSpec(*axes))

    def rounded(self, width: int) -> int:
        """Up, so that each device has as many."""
        return max(1, math.ceil(width / len(self.devices))) * len(self.devices)

    def width_for(self, lane: Any) -> int:
        """All the lanes, or as many like `lane` as memory allows."""
        device_bytes = (self.devices[0].memory_stats() or {}).get("bytes_limit", _DEFAULT_DEVICE_BYTES)
        return self.rounded(min(self.lanes, int(_MEMORY_SHARE * len(self.devices) * device_bytes / _bytes(lane))))

    def block_of(self, example: Any, lanes_a_move: int = _LANES_A_MOVE) -> int:
        """How many like `example` to move at once. It grows with the wave, so that the number of launches need not."""
        by_bytes = max(self.lanes * _BYTES_A_LANE, _LEAST_BYTES) // _bytes(example)
        by_count = max(self.lanes // lanes_a_move, min(self.lanes // 2, _FEWEST_MOVES))
        return max(1, min(by_bytes, by_count))

    def in_lockstep(self, function: Callable[..., Any], **options: Any) -> Any:
        """For each row of its arguments. Each device works by itself, so that none waits on another."""
        rows = self.sharding("devices")
        mapped = jax.shard_map(
            jax.vmap(function), mesh=rows.mesh, in_specs=rows.spec, out_specs=rows.spec, check_vma=False
        )
        return jax.jit(mapped, in_shardings=rows, **options)


def _bytes(tree: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))

"""A log density with its data, as a routine sees it: on a core by way of compiled stages, and elsewhere traced."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from fitting.inference.ascent import Climb, Start, Terrain
from fitting.inference.chains import Sample
from fitting.inference.cores import Cores
from fitting.inference.gaussian import standard_normal
from fitting.inference.stages import Apply, LogDensity, value_and_gradient

POINTS_AT_ONCE = 512  # of one fit on a device, which bounds its memory


@dataclass(frozen=True, eq=False)
class Stages:
    """Of one log density. They are compared by identity, which is far quicker than comparing models."""

    climb: Climb
    sample: Sample


@cache
def stages_of(log_density: LogDensity) -> Stages:
    return Stages(Climb(log_density), Sample(log_density))


def evaluation(data: Any, positions: np.ndarray) -> tuple[Terrain, Start]:
    """Climbs of one step, which only evaluate."""
    return Terrain(data, standard_normal(positions.shape[1]), 1), Start(positions, np.zeros(positions.shape))


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True)
class Density:
    stages: Stages
    data: Any
    cores: Cores | None

    def tree_flatten(self) -> tuple[tuple[Any], Stages]:
        return (self.data,), self.stages

    @classmethod
    def tree_unflatten(cls, stages: Stages, children: tuple[Any]) -> Density:
        return cls(stages, *children, cores=None)

    def apply(self, function: Callable[[Any, Any], Any], positions: Any) -> Any:
        if self.cores:
            return self.cores.run(Apply(function), self.data, positions)
        return lax.map(lambda position: function(position, self.data), positions, batch_size=POINTS_AT_ONCE)

    def gradients(self, positions: Any) -> Any:
        """NaN where the density is not finite."""
        if self.cores:
            return self.cores.run(self.stages.climb, *evaluation(self.data, positions)).gradient
        values, gradients = self.apply(value_and_gradient(self.stages.climb.log_density), positions)
        return jnp.where(jnp.isfinite(values)[:, None], gradients, jnp.nan)

    def values(self, positions: Any) -> Any:
        """−∞ where they are not finite."""
        if self.cores:
            return self.cores.run(self.stages.climb, *evaluation(self.data, positions)).log_density
        values = self.apply(self.stages.climb.log_density, positions)
        return jnp.where(jnp.isfinite(values), values, -jnp.inf)

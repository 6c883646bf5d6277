"""The states of chains."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np


class Draws(NamedTuple):
    """Each field has the same leading axes: [chain, draw], [draw], or none for a single state."""

    position: Any
    gradient: Any
    log_density: Any
    energy: Any = 0.0
    gradients: Any = 0  # evaluated to make the draw; Stan's n_leapfrog
    macro_steps: Any = 0
    acceptance: Any = 0.0
    diverging: Any = False
    saturated: Any = False  # the trajectory reached the greatest tree depth

    def take(self, index: Any) -> "Draws":
        return Draws(*(field[index] for field in self))

    def flat(self) -> "Draws":
        """From [chain, draw] to [draw]."""
        return Draws(*(field.reshape(-1, *field.shape[2:]) for field in self))

    def moved(self, position: Any, gradient: Any, log_density: Any) -> "Draws":
        return self._replace(position=position, gradient=gradient, log_density=log_density)


def join(parts: Sequence[Draws], combine: Callable[..., np.ndarray] = np.concatenate, axis: int = 0) -> Draws:
    return Draws(*(combine(fields, axis) for fields in zip(*parts, strict=True)))

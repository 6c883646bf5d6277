"""The states of chains."""

from typing import Any, NamedTuple

import numpy as np

from fitting.inference.arrays import namespace


class Statistics(NamedTuple):
    """Of the transition that made a draw."""

    energy: Any = 0.0
    gradients: Any = 0  # evaluated; Stan's n_leapfrog
    macro_steps: Any = 0
    acceptance: Any = 0.0
    diverging: Any = False
    saturated: Any = False  # the trajectory reached the greatest tree depth


_FIRST_COORDINATE = 1 + len(Statistics._fields)


class Draws(NamedTuple):
    """One table, so that moving draws is one operation. Its last axis has the log density, the statistics, the
    position and the gradient. The others are [chain, draw], [draw], or none for a single state.
    """

    table: Any

    @classmethod
    def of(cls, position: Any, gradient: Any, log_density: Any, statistics: Statistics | None = None) -> Draws:
        numpy = namespace(position)
        columns = numpy.stack(numpy.broadcast_arrays(log_density, *(statistics or Statistics())), -1)
        return cls(numpy.concatenate([columns.astype(position.dtype), position, gradient], -1))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.table.shape[:-1]

    @property
    def dimension(self) -> int:
        return (self.table.shape[-1] - _FIRST_COORDINATE) // 2

    @property
    def log_density(self) -> Any:
        return self.table[..., 0]

    @property
    def statistics(self) -> Statistics:
        return Statistics(*(self.table[..., at] for at in range(1, _FIRST_COORDINATE)))

    @property
    def position(self) -> Any:
        return self.table[..., _FIRST_COORDINATE : _FIRST_COORDINATE + self.dimension]

    @property
    def gradient(self) -> Any:
        return self.table[..., _FIRST_COORDINATE + self.dimension :]

    def take(self, index: Any) -> Draws:
        return Draws(self.table[index])

    def flat(self) -> Draws:
        """From [chain, draw] to [draw]."""
        return Draws(self.table.reshape(-1, self.table.shape[-1]))

    def evenly(self, count: int) -> Draws:
        """From [chain, draw] to exactly `count` draws, in order, by thinning or repeating them."""
        chains, length = self.shape
        return self.take(np.divmod(np.arange(count) * (chains * length) // count, length))

    def leading(self, count: int) -> Draws:
        """With only the first coordinates."""
        if count == self.dimension:
            return self
        return Draws.of(self.position[..., :count], self.gradient[..., :count], self.log_density, self.statistics)

    def without_coordinates(self) -> Draws:
        return Draws(self.table[..., :_FIRST_COORDINATE].copy())

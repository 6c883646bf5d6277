"""The part of the space that a region's chains keep to. Territories tile the space, so no mass counts twice."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fitting.inference.arrays import namespace
from fitting.inference.gaussian import Gaussian, standard_normal

# Arrays are padded to these sizes, so that the chains compile once. Every draw is tested against all of them.
MAX_CELLS = 8
MAX_CUTS = 8
_DEGREES_OF_FREEDOM = 8  # heavy tails, so that a skewed region keeps its own


class Territory(NamedTuple):
    """The cell where one of several weighted Student t densities is the highest, less what lies behind any cut.

    It bounds the population's coordinates, and leaves the effects free.
    """

    gaussians: Gaussian  # stacked
    log_heights: Any
    cell: Any
    cut_normals: Any
    cut_offsets: Any

    def contains(self, positions: Any) -> Any:
        """For each of `positions` [point, coordinate], in NumPy or JAX."""
        numpy, positions = namespace(positions), positions[:, : self.cut_normals.shape[1]]
        used = np.isfinite(self.log_heights) if numpy is np else slice(None)  # NumPy can skip the padding
        mean, scale, basis, stretch = (field[used] for field in self.gaussians)
        standard = (positions[None] - mean[:, None]) / scale[:, None]
        distances = (standard**2).sum(-1) + ((standard @ basis) ** 2 * (stretch[:, None] ** -2 - 1)).sum(-1)
        tails = (_DEGREES_OF_FREEDOM + mean.shape[1]) / 2 * numpy.log1p(distances / _DEGREES_OF_FREEDOM)
        in_cell = numpy.argmax(self.log_heights[used][:, None] - tails, axis=0) == self.cell
        return in_cell & ((positions[:, None] * self.cut_normals[None]).sum(-1) >= self.cut_offsets[None]).all(-1)

    @property
    def can_cut(self) -> bool:
        return not self.cut_normals[-1].any()

    def cut(self, normal: np.ndarray, offset: float) -> Territory:
        """The part where `normal · position` is at least `offset`."""
        return self._replace(
            cut_normals=np.vstack([normal, self.cut_normals[:-1]]), cut_offsets=np.append(offset, self.cut_offsets[:-1])
        )


def divide(gaussians: Sequence[Gaussian], log_masses: Sequence[float]) -> list[Territory]:
    padding, dimension = MAX_CELLS - len(gaussians), len(gaussians[0].mean)
    heights = np.array([mass - each.log_volume() for each, mass in zip(gaussians, log_masses, strict=True)])
    heights = np.append(heights - heights.max(), [-np.inf] * padding)
    stacked = Gaussian(*map(np.stack, zip(*gaussians, *[gaussians[0]] * padding, strict=True)))
    no_cuts = np.zeros((MAX_CUTS, dimension)), np.zeros(MAX_CUTS)
    return [Territory(stacked, heights, cell, *no_cuts) for cell in range(len(gaussians))]


@cache
def everywhere(dimension: int) -> Territory:
    return divide([standard_normal(dimension)], [0.0])[0]

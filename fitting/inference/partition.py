"""A division of parameter space among modes. Each mode's chains stay in its region, so no mass counts twice."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fitting.inference.gaussian import Gaussian

MAX_MODES = 6
_DEGREES_OF_FREEDOM = 8  # heavy tails, so that a skewed mode keeps its own


class Partition(NamedTuple):
    """A point belongs to the mode whose weighted Student t is densest there. Padded to `MAX_MODES`."""

    gaussians: Gaussian
    log_heights: Any

    @classmethod
    def among(cls, gaussians: Sequence[Gaussian], log_masses: Sequence[float]) -> "Partition":
        padding = MAX_MODES - len(gaussians)
        heights = np.array([mass - each.log_volume() for each, mass in zip(gaussians, log_masses, strict=True)])
        stacked = Gaussian(*map(np.stack, zip(*gaussians, *[gaussians[0]] * padding, strict=True)))
        return cls(stacked, np.append(heights - heights.max(), [-np.inf] * padding))

    def region(self, positions: Any) -> Any:
        """The mode of each of `positions` [point, coordinate], in NumPy or JAX."""
        numpy, (mean, scale, basis, stretch) = positions.__array_namespace__(), self.gaussians
        standard = (positions[None] - mean[:, None]) / scale[:, None]
        distances = (standard**2).sum(-1) + ((standard @ basis) ** 2 * (stretch[:, None] ** -2 - 1)).sum(-1)
        tails = (_DEGREES_OF_FREEDOM + mean.shape[1]) / 2 * numpy.log1p(distances / _DEGREES_OF_FREEDOM)
        return numpy.argmax(self.log_heights[:, None] - tails, axis=0)

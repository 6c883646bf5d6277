"""Where to cut slow chains' draws in two."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

SEGMENTS = 10  # of a chain. Over each, all but the slowest directions average out
VALLEY = 0.5  # of the lower side's density; a shallower dip is within a histogram's noise
_BINS = 7  # across a valley
_MAX_MISTAKES = 0.25  # as a share of the smaller side. With more, chains cross too often for a segment to have a side
_NEWTON_STEPS = 15


class Plane(NamedTuple):
    normal: np.ndarray
    offset: float

    def heights(self, points: np.ndarray) -> np.ndarray:
        return points @ self.normal - self.offset


def slowest_plane(whitened: np.ndarray) -> Plane:
    """Across the direction in which draws [chain, draw, coordinate] move slowest."""
    chains, length, dimension = whitened.shape
    segments = whitened[:, : length // SEGMENTS * SEGMENTS].reshape(chains * SEGMENTS, -1, dimension)
    means, points = segments.mean(1), segments.reshape(-1, dimension)
    slowest = np.linalg.svd(means - means.mean(0), full_matrices=False).Vh[0]

    # Two branches may nearly touch, and a rough cut leaves each half a sliver of the other, where a chain would stick.
    sides = np.repeat(means @ slowest > _threshold(means @ slowest), segments.shape[1])
    sharp = _separating(points, sides)
    if ((sharp.heights(points) > 0) != sides).sum() < _MAX_MISTAKES * min(sides.sum(), (~sides).sum()):
        return sharp
    return Plane(slowest, _threshold(points @ slowest))


def has_valley(values: np.ndarray, start: float, end: float, weights: np.ndarray | None = None) -> bool:
    """Whether the histogram of `values` dips clearly between two of them."""
    along = (values - start) / (end - start) * (_BINS - 1)
    density, _ = np.histogram(along, _BINS, (-0.5, _BINS - 0.5), weights=weights)
    return bool(density[1:-1].min() < VALLEY * min(density[0], density[-1]))


def _threshold(values: np.ndarray) -> float:
    """By Otsu's (1979) criterion."""
    ordered, below = np.sort(values), np.arange(1, len(values))
    at = (np.cumsum(ordered - ordered.mean())[:-1] ** 2 / (below * below[::-1])).argmax()
    return ordered[at : at + 2].mean()


def _separating(points: np.ndarray, sides: np.ndarray) -> Plane:
    """By logistic regression, with standard normal priors."""
    design = np.column_stack([points, -np.ones(len(points))])
    coefficients = np.zeros(design.shape[1])
    for _ in range(_NEWTON_STEPS):
        above = expit(design @ coefficients)
        curvature = design.T * (above * (1 - above)) @ design + np.eye(len(coefficients))
        coefficients += np.linalg.solve(curvature, design.T @ (sides - above) - coefficients)
    return Plane(coefficients[:-1], coefficients[-1])

"""A Gaussian that stands for a peak or a region: dense in few dimensions, and diagonal plus low rank in many."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

DENSE_UP_TO = 128  # beyond this, a dense matrix costs more than the model's gradient
LOW_RANK = 64  # about the number of population parameters, which is what ties the effects together
_RIDGE = 1e-5  # keeps directions that no draw has explored at their diagonal scale


def rank_for(dimension: int) -> int:
    return dimension if dimension <= DENSE_UP_TO else LOW_RANK


class Gaussian(NamedTuple):
    """x = mean + scale · (z stretched along each column of `basis`), for standard normal z.

    The methods take NumPy or JAX arrays, with points along the last axis.
    """

    mean: Any
    scale: Any
    basis: Any
    stretch: Any

    def _stretched(self, points: Any, factors: Any) -> Any:
        return points + ((points @ self.basis) * (factors - 1)) @ self.basis.T

    def unwhiten(self, whitened: Any) -> Any:
        return self.mean + self.scale * self._stretched(whitened, self.stretch)

    def whiten(self, positions: Any) -> Any:
        return self._stretched((positions - self.mean) / self.scale, 1 / self.stretch)

    def whiten_gradient(self, gradients: Any) -> Any:
        return self._stretched(gradients * self.scale, self.stretch)

    def unwhiten_gradient(self, whitened: Any) -> Any:
        return self._stretched(whitened, 1 / self.stretch) / self.scale

    def whitened_axes(self, coordinates: np.ndarray) -> np.ndarray:
        """For each of some coordinates, the whitened unit vector along which it grows by one of its sds."""
        axes = np.zeros((len(coordinates), len(self.mean)))
        axes[np.arange(len(coordinates)), coordinates] = 1
        normals = self.whiten_gradient(axes)
        return normals / np.linalg.norm(normals, axis=1, keepdims=True)

    def sds(self) -> np.ndarray:
        return self.scale * np.sqrt(1 + self.basis**2 @ (self.stretch**2 - 1))

    def log_volume(self) -> float:
        return float(np.log(self.scale).sum() + np.log(self.stretch).sum())

    def log_peak(self) -> float:
        return -self.log_volume() - len(self.mean) * np.log(2 * np.pi) / 2

    def log_density(self, positions: np.ndarray) -> np.ndarray:
        return self.log_peak() - (self.whiten(positions) ** 2).sum(-1) / 2

    def extended(self, mean: np.ndarray, scale: np.ndarray) -> "Gaussian":
        """With further, independent coordinates."""
        basis = np.pad(self.basis, ((0, len(mean)), (0, 0)))
        return _truncated(np.append(self.mean, mean), np.append(self.scale, scale), basis, self.stretch)


def _truncated(mean: np.ndarray, scale: np.ndarray, basis: np.ndarray, stretch: np.ndarray) -> Gaussian:
    """Keep the directions that differ most from `scale`; pad with none, so that the shape is fixed."""
    rank = rank_for(len(mean))
    kept = np.argsort(-np.abs(np.log(stretch)))[:rank]
    padding = rank - len(kept)
    stretch = np.pad(stretch[kept], (0, padding), constant_values=1.0)
    return Gaussian(mean, scale, np.pad(basis[:, kept], ((0, 0), (0, padding))), stretch)


def independent(mean: np.ndarray, scale: np.ndarray) -> Gaussian:
    return _truncated(mean, scale, np.zeros((len(mean), 0)), np.zeros(0))


@cache
def standard_normal(dimension: int) -> Gaussian:
    return independent(np.zeros(dimension), np.ones(dimension))


def from_factor(mean: np.ndarray, factor: np.ndarray) -> Gaussian:
    """The Gaussian with covariance factorᵀ · factor."""
    scale = np.linalg.norm(factor, axis=0)
    _, stretch, directions = np.linalg.svd(factor / scale)
    return _truncated(mean, scale, directions.T, np.maximum(stretch, 1e-8))


def from_draws(positions: np.ndarray, gradients: np.ndarray) -> Gaussian:
    """The Gaussian nearest in Fisher divergence: the geometric mean of Cov(x) and Cov(∇ log p)⁻¹.

    This is nutpie's low-rank metric (Seyboldt, Carlson and Carpenter 2026).
    Gradients show directions that the chains have not yet explored, so few draws suffice.
    """
    mean, scale = positions.mean(0), np.sqrt(positions.std(0) / gradients.std(0))
    points, slopes = (positions - mean) / scale, (gradients - gradients.mean(0)) * scale
    span = None
    if len(mean) > 2 * len(points):
        span = np.linalg.qr(np.concatenate([points, slopes]).T)[0]
        points, slopes = points @ span, slopes @ span
    ridge = _RIDGE * np.eye(points.shape[1])
    covariance, information = (each.T @ each / len(each) + ridge for each in (points, slopes))
    root, inverse_root = _power(information, 0.5), _power(information, -0.5)
    variances, basis = np.linalg.eigh(inverse_root @ _power(root @ covariance @ root, 0.5) @ inverse_root)
    return _truncated(mean, scale, basis if span is None else span @ basis, np.sqrt(np.maximum(variances, 1e-12)))


def widened(gaussian: Gaussian, positions: np.ndarray, power: float) -> Gaussian:
    """Stretched where the draws are clearly wider than it is: all the way to their covariance, at a `power` of 1.

    Along a curved ridge, the Gaussian of `from_draws` is far narrower than the draws.
    """
    count, dimension = positions.shape
    if dimension > DENSE_UP_TO:
        return gaussian
    points = gaussian.whiten(positions)
    variances, directions = np.linalg.eigh(points.T @ points / count)
    by_chance = (1 + np.sqrt(dimension / count)) ** 2  # the Marchenko-Pastur edge
    sds = np.where(variances > by_chance, variances, 1) ** (power / 2)
    return from_factor(gaussian.mean, gaussian._replace(mean=0.0).unwhiten((directions * sds).T))


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, _RIDGE**2) ** exponent) @ vectors.T

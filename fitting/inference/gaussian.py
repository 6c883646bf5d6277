"""A Gaussian that stands for a mode: dense in few dimensions, and diagonal plus low rank in many."""

from typing import Any, NamedTuple

import numpy as np

DENSE_UP_TO = 128
LOW_RANK = 64
_RIDGE = 1e-5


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

    def colour(self, whitened: Any) -> Any:
        return self.mean + self.scale * self._stretched(whitened, self.stretch)

    def whiten(self, positions: Any) -> Any:
        return self._stretched((positions - self.mean) / self.scale, 1 / self.stretch)

    def whiten_gradient(self, gradients: Any) -> Any:
        return self._stretched(gradients * self.scale, self.stretch)

    def colour_gradient(self, whitened: Any) -> Any:
        return self._stretched(whitened, 1 / self.stretch) / self.scale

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


def from_factor(mean: np.ndarray, factor: np.ndarray) -> Gaussian:
    """The Gaussian with covariance factorᵀ · factor."""
    scale = np.linalg.norm(factor, axis=0)
    _, stretch, directions = np.linalg.svd(factor / scale)
    return _truncated(mean, scale, directions.T, np.maximum(stretch, 1e-8))


def from_draws(positions: np.ndarray, gradients: np.ndarray) -> Gaussian:
    """The Gaussian nearest in Fisher divergence: the geometric mean of Cov(x) and Cov(∇ log p)⁻¹.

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


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, _RIDGE**2) ** exponent) @ vectors.T

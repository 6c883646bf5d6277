"""A Gaussian that stands for a peak or a region: dense in few dimensions, and diagonal plus low rank in many."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fitting.inference.arrays import namespace

DENSE_UP_TO = 128  # beyond this, a dense matrix costs more than the model's gradient
LOW_RANK = 64  # half of `DENSE_UP_TO`, so that it costs no more there
_RIDGE = 1e-5  # keeps directions that no draw has explored at their diagonal scale
_LEAST_VARIANCE = 1e-14  # of a correlation matrix; smaller eigenvalues are rounding error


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

    def log_volume(self) -> Any:
        numpy = namespace(self.scale)
        return numpy.log(self.scale).sum() + numpy.log(self.stretch).sum()

    def log_peak(self) -> Any:
        return -self.log_volume() - len(self.mean) * np.log(2 * np.pi) / 2

    def extended(self, mean: np.ndarray, scale: np.ndarray) -> Gaussian:
        """With further, independent coordinates."""
        basis = np.pad(self.basis, ((0, len(mean)), (0, 0)))
        return _truncated(np.append(self.mean, mean), np.append(self.scale, scale), basis, self.stretch)


def _truncated(mean: np.ndarray, scale: np.ndarray, basis: np.ndarray, stretch: np.ndarray) -> Gaussian:
    """Keep the directions that differ most from `scale`; pad with none, so that the shape is fixed."""
    rank = rank_for(len(mean))
    if len(stretch) == rank:
        return Gaussian(mean, scale, basis, stretch)
    kept = np.argsort(-np.abs(np.log(stretch)))[:rank]
    padding = rank - len(kept)
    stretch = np.pad(stretch[kept], (0, padding), constant_values=1.0)
    return Gaussian(mean, scale, np.pad(basis[:, kept], ((0, 0), (0, padding))), stretch)


def independent(mean: np.ndarray, scale: np.ndarray) -> Gaussian:
    return _truncated(mean, scale, np.zeros((len(mean), 0)), np.zeros(0))


@cache
def standard_normal(dimension: int) -> Gaussian:
    return independent(np.zeros(dimension), np.ones(dimension))


def _from_scaled_factor(mean: Any, scale: Any, factor: Any, span: Any = None) -> Gaussian:
    """x / scale has the covariance factorᵀ · factor, in the orthonormal columns of `span` if there is one."""
    numpy = namespace(factor)
    variances, basis = numpy.linalg.eigh(factor.T @ factor)
    stretch = numpy.sqrt(numpy.maximum(variances, _LEAST_VARIANCE))
    return _truncated(mean, scale, basis if span is None else span @ basis, stretch)


def from_factor(mean: Any, factor: Any) -> Gaussian:
    """The Gaussian with covariance factorᵀ · factor."""
    scale = (factor**2).sum(0) ** 0.5
    return _from_scaled_factor(mean, scale, factor / scale)


def fisher_factor(covariance: Any, information: Any) -> tuple[Any, Any]:
    """For matrices on the last two axes: a factor of the geometric mean of `covariance` and `information`⁻¹, and the
    draws' variance along each of its rows.
    """
    numpy = namespace(covariance)
    ridge = numpy.broadcast_to(_RIDGE * numpy.eye(covariance.shape[-1]), covariance.shape)
    values, vectors = numpy.linalg.eigh(information + ridge)
    roots = numpy.sqrt(numpy.maximum(values, _RIDGE))[..., None, :]
    squares, directions = numpy.linalg.eigh((vectors * roots).mT @ (covariance + ridge) @ (vectors * roots))
    variances = numpy.sqrt(numpy.maximum(squares, _RIDGE**2))
    return ((vectors / roots) @ directions * numpy.sqrt(variances)[..., None, :]).mT, variances


def from_draws(positions: Any, gradients: Any, count: Any, widenings: Sequence[float]) -> list[Gaussian]:
    """The Gaussian nearest in Fisher divergence to `count` distinct draws, widened by each of `widenings`.

    It is the geometric mean of Cov(x) and Cov(∇ log p)⁻¹: nutpie's low-rank metric (Seyboldt, Carlson and Carpenter
    2026). Gradients show directions that the chains have not yet explored, so few draws suffice.

    Along a curved ridge it is far narrower than the draws. A widening of 1 stretches it to their covariance, wherever
    that is clearly wider. Many dimensions leave nothing clear, so they are not widened.
    """
    numpy, dimension = namespace(positions), positions.shape[1]
    mean, scale = positions.mean(0), numpy.sqrt(positions.std(0) / gradients.std(0))
    points, slopes = (positions - mean) / scale, (gradients - gradients.mean(0)) * scale
    span = None
    if dimension > max(DENSE_UP_TO, 2 * len(points)):
        span = np.linalg.qr(np.concatenate([points, slopes]).T)[0]
        points, slopes = points @ span, slopes @ span
    factor, variances = fisher_factor(*(each.T @ each / len(each) for each in (points, slopes)))
    if dimension > DENSE_UP_TO:
        return [_from_scaled_factor(mean, scale, factor, span)] * len(widenings)
    by_chance = (1 + numpy.sqrt(dimension / count)) ** 2  # the Marchenko-Pastur edge
    excess = numpy.where(variances > by_chance, variances, 1)[:, None]
    return [from_factor(mean, factor * excess ** (widening / 2) * scale) for widening in widenings]

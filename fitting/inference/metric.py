"""The coordinates that NUTS and bridge sampling work in: a Gaussian, bent along each axis to match a region's skew.

A parameter piled near a bound has, once unconstrained, a long tail on one side and a wall on the
other. Straightening that avoids divergences, and yields several times the ESS for each gradient.
"""

from typing import Any, NamedTuple

import numpy as np

from fitting.inference.gaussian import Gaussian, from_draws, widened

_STRAIGHT = 1e-5  # the formulas divide by the bend
_MAX_BEND = 0.5  # about that of a log-exponential, the commonest skew
_DRAWS_TO_BEND = 200  # with fewer, the skew is mostly noise


class Metric(NamedTuple):
    """x = centre + width · w(y), where y is `gaussian` and w′(y) = exp(−asinh(bend · y)).

    w grows like log y toward the wall and like −y² down the tail, as a log-exponential's quantiles do.
    """

    centre: Any
    width: Any
    bend: Any
    gaussian: Gaussian

    @classmethod
    def straight(cls, gaussian: Gaussian) -> "Metric":
        ones = np.ones(len(gaussian.mean))
        return cls(gaussian.mean, gaussian.scale, _STRAIGHT * ones, gaussian._replace(mean=0 * ones, scale=ones))

    @classmethod
    def fit(cls, positions: np.ndarray, gradients: np.ndarray, fallback: "Metric") -> "Metric":
        """To draws [draw, coordinate]. `fallback` serves if they never moved."""
        width, steepness = positions.std(0), gradients.std(0)
        if not np.all((width > 1e-9 * fallback.width) & (steepness > 0) & np.isfinite(steepness)):
            return fallback
        standard = (positions - positions.mean(0)) / width
        skew = (standard * standard * standard).mean(0)
        clear = (np.abs(skew) > 3 * np.sqrt(6 / len(positions))) & (len(positions) >= _DRAWS_TO_BEND)
        bent = cls(np.median(positions, 0), width, np.full(len(width), _STRAIGHT), fallback.gaussian)
        if clear.any():
            # Skew suggests a bend. Where the short side has a tail of its own, a gentler one fits better.
            bends = np.clip(-0.5 * skew[clear], -_MAX_BEND, _MAX_BEND) * np.array([[_STRAIGHT], [0.3], [0.6], [1]])
            unbent = cls(bent.centre[clear], width[clear], bends, fallback.gaussian)._unbent(positions[:, None, clear])
            log_likelihoods = np.arcsinh(bends * unbent).mean(0) - np.log(unbent.std(0))
            bent.bend[clear] = np.choose(log_likelihoods.argmax(0), bends)
        unbent = bent._unbent(positions)
        return bent._replace(gaussian=from_draws(unbent, bent.pull_back(unbent, gradients)))

    def widened(self, positions: np.ndarray, power: float = 1.0) -> "Metric":
        return self._replace(gaussian=widened(self.gaussian, self._unbent(positions), power))

    def bent(self, unbent: Any) -> tuple[Any, Any]:
        """Positions, and the log Jacobian less a constant. For NumPy or JAX."""
        numpy = unbent.__array_namespace__()
        angle = numpy.asinh(self.bend * unbent)
        return self.centre + self.width / (2 * self.bend) * (angle - numpy.expm1(-2 * angle) / 2), -angle.sum(-1)

    def _slopes(self, unbent: Any) -> tuple[Any, Any]:
        """dx/dy, and the gradient of the log Jacobian."""
        root = (1 + (self.bend * unbent) ** 2) ** 0.5
        return self.width * (root - self.bend * unbent), -self.bend / root

    def pull_back(self, unbent: Any, gradients: Any) -> Any:
        slope, from_jacobian = self._slopes(unbent)
        return gradients * slope + from_jacobian

    def _unbent(self, positions: np.ndarray) -> np.ndarray:
        wanted = 2 * self.bend * (positions - self.centre) / self.width
        angle = np.where(wanted < 0, -np.log1p(2 * np.abs(wanted)) / 2, np.maximum(wanted / 2, wanted - 0.5))
        for _ in range(4):  # Newton's method, which rises to the root of a concave function from below
            decay = np.expm1(-2 * angle)
            angle -= (angle - decay / 2 - wanted) / (2 + decay)
        return np.sinh(np.minimum(angle, 100)) / self.bend

    def whiten(self, position: np.ndarray, gradient: np.ndarray, log_density: Any) -> tuple[Any, Any, Any]:
        unbent = self._unbent(position)
        gradient = self.gaussian.whiten_gradient(self.pull_back(unbent, gradient))
        return self.gaussian.whiten(unbent), gradient, log_density + self.bent(unbent)[1]

    def unwhiten(self, whitened: np.ndarray, gradient: np.ndarray, log_density: Any) -> tuple[Any, Any, Any]:
        unbent = self.gaussian.unwhiten(whitened)
        (position, log_jacobian), (slope, from_jacobian) = self.bent(unbent), self._slopes(unbent)
        return position, (self.gaussian.unwhiten_gradient(gradient) - from_jacobian) / slope, log_density - log_jacobian

    def draw(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Positions, and their log densities."""
        unbent = self.gaussian.unwhiten(rng.standard_normal((count, len(self.centre))))
        return self.bent(unbent)[0], self._log_density(unbent)

    def log_density(self, positions: np.ndarray) -> np.ndarray:
        return self._log_density(self._unbent(positions))

    def _log_density(self, unbent: np.ndarray) -> np.ndarray:
        return self.gaussian.log_density(unbent) + np.arcsinh(self.bend * unbent).sum(-1) - np.log(self.width).sum()

    def linearised(self) -> Gaussian:
        """The Gaussian that it resembles near its centre."""
        return self.gaussian._replace(mean=self.bent(self.gaussian.mean)[0], scale=self.width * self.gaussian.scale)

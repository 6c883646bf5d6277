"""The coordinates that NUTS and bridge sampling work in: a Gaussian, bent along each axis to match a region's skew.

A parameter piled near a bound has, once unconstrained, a long tail on one side and a wall on the
other. Straightening that avoids divergences, and yields several times the ESS for each gradient.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fitting.inference.arrays import namespace, normal_draws
from fitting.inference.gaussian import Gaussian, from_draws
from fitting.inference.stages import ValueAndGradient, whitened

_STRAIGHT = 1e-5  # the formulas divide by the bend
_MAX_BEND = 0.5  # about that of a log-exponential, the commonest skew
_DRAWS_TO_BEND = 200  # with fewer, the skew is mostly noise
_QUANTILES = 250  # of each coordinate, which are enough to choose among a few bends
_MAX_ANGLE = 40.0  # so that the square of its sinh is finite in float32


class Metric(NamedTuple):
    """x = centre + width · w(y), where y is `gaussian` and w′(y) = exp(−asinh(bend · y)).

    w grows like log y toward the wall and like −y² down the tail, as a log-exponential's quantiles do. The methods take
    NumPy or JAX arrays.
    """

    centre: Any
    width: Any
    bend: Any
    gaussian: Any

    @classmethod
    def straight(cls, gaussian: Gaussian) -> Metric:
        ones = np.ones(len(gaussian.mean))
        return cls(gaussian.mean, gaussian.scale, _STRAIGHT * ones, gaussian._replace(mean=0 * ones, scale=ones))

    @classmethod
    def fit(cls, positions: Any, gradients: Any, count: Any, widenings: Sequence[float]) -> list[Metric]:
        """To `count` distinct draws [draw, coordinate], one for each of `widenings`."""
        numpy, width = namespace(positions), positions.std(0)
        ordered = numpy.sort(positions.T)
        kept = min(len(positions), _QUANTILES)
        quantiles = ordered[:, (2 * np.arange(kept) + 1) * len(positions) // (2 * kept)].T
        centre, standard = quantiles[kept // 2], (positions - positions.mean(0)) / width
        skew = (standard * standard * standard).mean(0)
        clear = (abs(skew) > 3 * numpy.sqrt(6 / count)) & (count >= _DRAWS_TO_BEND)

        # Skew suggests a bend. Where the short side has a tail of its own, a gentler one fits better.
        suggested = numpy.where(clear, numpy.clip(-0.5 * skew, -_MAX_BEND, _MAX_BEND), _MAX_BEND)
        bends = suggested * np.array([[_STRAIGHT], [0.3], [0.6], [1]])
        unbent = cls(centre, width, bends, None)._unbent(quantiles[:, None])
        log_likelihoods = numpy.arcsinh(bends * unbent).mean(0) - numpy.log(unbent.std(0))
        best = bends[log_likelihoods.argmax(0), np.arange(len(width))]

        bent = cls(centre, width, numpy.where(clear, best, _STRAIGHT), None)
        unbent = bent._unbent(positions)
        gaussians = from_draws(unbent, bent.pull_back(unbent, gradients), count, widenings)
        return [bent._replace(gaussian=gaussian) for gaussian in gaussians]

    def bent(self, unbent: Any) -> tuple[Any, Any]:
        """Positions, and the log Jacobian less a constant."""
        numpy = namespace(unbent)
        angle = numpy.asinh(self.bend * unbent)
        return self.centre + self.width / (2 * self.bend) * (angle - numpy.expm1(-2 * angle) / 2), -angle.sum(-1)

    def _slopes(self, unbent: Any) -> tuple[Any, Any]:
        """dx/dy, and the gradient of the log Jacobian."""
        root = (1 + (self.bend * unbent) ** 2) ** 0.5
        return self.width * (root - self.bend * unbent), -self.bend / root

    def pull_back(self, unbent: Any, gradients: Any) -> Any:
        slope, from_jacobian = self._slopes(unbent)
        return gradients * slope + from_jacobian

    def _unbent(self, positions: Any) -> Any:
        numpy, wanted = namespace(positions), 2 * self.bend * (positions - self.centre) / self.width
        angle = numpy.where(wanted < 0, -numpy.log1p(2 * abs(wanted)) / 2, numpy.maximum(wanted / 2, wanted - 0.5))
        for _ in range(4):  # Newton's method, which rises to the root of a concave function from below
            decay = numpy.expm1(-2 * angle)
            angle -= (angle - decay / 2 - wanted) / (2 + decay)
        return numpy.sinh(numpy.minimum(angle, _MAX_ANGLE)) / self.bend

    def density(self, of_position: ValueAndGradient) -> ValueAndGradient:
        """In the whitened coordinates."""

        def of_unbent(unbent: Any) -> tuple[Any, Any]:
            position, log_jacobian = self.bent(unbent)
            value, gradient = of_position(position)
            return value + log_jacobian, self.pull_back(unbent, gradient)

        return whitened(of_unbent, self.gaussian)

    def whiten(self, position: Any, gradient: Any, log_density: Any) -> tuple[Any, Any, Any]:
        unbent = self._unbent(position)
        gradient = self.gaussian.whiten_gradient(self.pull_back(unbent, gradient))
        return self.gaussian.whiten(unbent), gradient, log_density + self.bent(unbent)[1]

    def unwhiten(self, whitened: Any, gradient: Any, log_density: Any) -> tuple[Any, Any, Any]:
        unbent = self.gaussian.unwhiten(whitened)
        (position, log_jacobian), (slope, from_jacobian) = self.bent(unbent), self._slopes(unbent)
        return position, (self.gaussian.unwhiten_gradient(gradient) - from_jacobian) / slope, log_density - log_jacobian

    def draw(self, key: Any, count: int) -> tuple[Any, Any]:
        """Positions, and their log densities."""
        noise = normal_draws(key, (count, len(self.centre)))
        positions, log_jacobian = self.bent(self.gaussian.unwhiten(noise))
        return positions, self._log_peak() - (noise**2).sum(-1) / 2 - log_jacobian

    def log_density(self, positions: Any) -> Any:
        unbent = self._unbent(positions)
        log_jacobian = -namespace(unbent).arcsinh(self.bend * unbent).sum(-1)
        return self._log_peak() - (self.gaussian.whiten(unbent) ** 2).sum(-1) / 2 - log_jacobian

    def _log_peak(self) -> Any:
        return self.gaussian.log_peak() - namespace(self.width).log(self.width).sum()

    def linearised(self) -> Gaussian:
        """The Gaussian that it resembles near its centre."""
        return self.gaussian._replace(mean=self.bent(self.gaussian.mean)[0], scale=self.width * self.gaussian.scale)

    def straightened(self) -> Metric:
        return Metric.straight(self.linearised())

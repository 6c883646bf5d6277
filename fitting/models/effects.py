"""Participant and item effects, and numeric predictors: shifts of a parameter on its unconstrained scale."""

from dataclasses import dataclass
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

import rsa_jax
from fitting.models.family import Range

MAX_LOG_SHIFT = 60  # no data could tell a larger one apart, and float32 would overflow
_LOGIT_NODES = 64  # of Gauss-Hermite quadrature: an error under 1e-4 up to an sd of 5
_SIMPLEX_POINTS = 512  # of a Sobol' sequence: an error of about 0.001


@dataclass(frozen=True)
class Shift:
    range: Range

    def __call__(self, population: Array, **shifts: Array) -> Array:
        shift = sum(shifts.values())
        match self.range:
            case "positive":
                return population * jnp.exp(jnp.clip(shift, -MAX_LOG_SHIFT, MAX_LOG_SHIFT))
            case "unit":
                return jax.nn.sigmoid(rsa_jax.log(population) - rsa_jax.log(1 - population) + shift)
            case "simplex":
                return jnp.exp(rsa_jax.normalise(rsa_jax.log(population) + shift))
        return population + shift

    def between(self, population: np.ndarray, own: np.ndarray) -> np.ndarray:
        """The shift that gives `own`. It is not finite at a bound of the range."""
        link = {"positive": np.log, "unit": special.logit, "simplex": np.log, "real": np.asarray}[self.range]
        with np.errstate(divide="ignore", invalid="ignore"):
            return link(own) - link(population)

    def mean(self, population: Array, sd: Array) -> Array:
        """Over independent normal shifts. The two have the same number of axes."""
        match self.range:
            case "positive":
                return self(population, shift=sd**2 / 2)
            case "real":
                return self(population, shift=0 * sd)
        points, weights = _normal_points(sd.shape[-1] if self.range == "simplex" else 1)
        points = points.reshape(len(points), *[1] * (sd.ndim - 1), -1) if sd.ndim else points[:, 0]
        return jnp.tensordot(weights, self(population[None], shift=sd[None] * points), 1)


@cache
def _normal_points(dimension: int) -> tuple[np.ndarray, np.ndarray]:
    if dimension == 1:
        points, weights = np.polynomial.hermite_e.hermegauss(_LOGIT_NODES)
        return points[:, None], weights / weights.sum()
    from scipy.stats import qmc  # late, because it is slow to import

    uniform = qmc.Sobol(dimension, scramble=False).random(_SIMPLEX_POINTS) + 0.5 / _SIMPLEX_POINTS
    return special.ndtri(uniform), np.full(_SIMPLEX_POINTS, 1 / _SIMPLEX_POINTS)


def predicted_shift(slope: Array, predictor: Array) -> Array:
    return slope * predictor


def own_effect(sd: Array, standard: Array, cholesky: Array | None = None) -> Array:
    """One person's or item's. With random slopes, it has a term along the first axis, and the terms are correlated."""
    if cholesky is None:
        return sd * standard
    return sd * (cholesky.reshape(*cholesky.shape, *[1] * (standard.ndim - 1)) * standard[None]).sum(1)


def effect_in_condition(effect: Array, design: Array) -> Array:
    return (design.reshape(-1, *[1] * (effect.ndim - 1)) * effect).sum(0)

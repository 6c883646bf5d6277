"""Quasi-Newton directions for the mode search, with the interface of an optax transformation."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from fitting.inference.gaussian import DENSE_UP_TO

_MEMORY = 40


class _Curvature(NamedTuple):
    inverse_hessian: Array
    point: Array
    gradient: Array


class _DenseBfgs:
    """Keeps all it has learned. On RSA posteriors it reaches a peak in about half the steps of L-BFGS."""

    def init(self, point: Array) -> _Curvature:
        return _Curvature(jnp.eye(len(point)), point, 0 * point)

    def update(self, gradient: Array, known: _Curvature, point: Array) -> tuple[Array, _Curvature]:
        step, change = point - known.point, gradient - known.gradient
        along = (step * change).sum()
        inverse = jnp.where(along > 1e-12, 1 / along, 0)  # nothing is learned across negative curvature
        expected = (known.inverse_hessian * change[None]).sum(1)
        half = inverse * ((1 + inverse * (change * expected).sum()) / 2 * step - expected)
        inverse_hessian = known.inverse_hessian + half[:, None] * step[None] + step[:, None] * half[None]
        return (inverse_hessian * gradient[None]).sum(1), _Curvature(inverse_hessian, point, gradient)


def quasi_newton(dimension: int) -> Any:
    if dimension <= DENSE_UP_TO:
        return _DenseBfgs()
    import optax

    return optax.scale_by_lbfgs(_MEMORY)

"""The compiled climb: BFGS with a backtracking line search (Nocedal and Wright 2006, chapters 3, 6 and 7)."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from fitting.inference.gaussian import DENSE_UP_TO, Gaussian
from fitting.inference.stages import LogDensity, value_and_gradient, whitened

_LBFGS_MEMORY = 40  # RSA posteriors have tens of stiff directions
_ARMIJO = 1e-4  # the usual share of the promised gain that a step must deliver
_LONGEST_STEP = 4.0  # in sds along any axis, so that a first step does not leap out of the basin
_LEAST_GAIN = 1e-5  # in nats; the top is then far nearer than the peaks are wide


class _BfgsState(NamedTuple):
    inverse_hessian: Array
    point: Array
    gradient: Array


class _DenseBfgs:
    """With the interface of an optax transformation. It reaches an RSA peak in about half the steps of L-BFGS."""

    def init(self, point: Array) -> _BfgsState:
        return _BfgsState(jnp.eye(len(point)), point, 0 * point)

    def update(self, gradient: Array, state: _BfgsState, point: Array) -> tuple[Array, _BfgsState]:
        step, change = point - state.point, gradient - state.gradient
        along = (step * change).sum()
        inverse = jnp.where(along > 1e-12, 1 / along, 0)  # nothing is learned across negative curvature
        expected = (state.inverse_hessian * change[None]).sum(1)
        half = inverse * ((1 + inverse * (change * expected).sum()) / 2 * step - expected)
        inverse_hessian = state.inverse_hessian + half[:, None] * step[None] + step[:, None] * half[None]
        return (inverse_hessian * gradient[None]).sum(1), _BfgsState(inverse_hessian, point, gradient)


def _quasi_newton(dimension: int) -> Any:
    if dimension <= DENSE_UP_TO:
        return _DenseBfgs()
    import optax

    return optax.scale_by_lbfgs(_LBFGS_MEMORY)


class ClimbInput(NamedTuple):
    metric: Gaussian
    starts: Any  # [climb, coordinate], whitened
    held: Any  # for each climb, a whitened unit vector along which it may not move, or zeros
    max_steps: Any


class Climbed(NamedTuple):
    position: Any
    log_density: Any  # −∞ where it or its gradient is not finite
    gradient: Any
    steps: Any


class _Descent(NamedTuple):
    """Of the negative log density. The next trial is at `point + length · direction`."""

    point: Array
    value: Any
    gradient: Array
    direction: Array
    slope: Any
    length: Any
    curvature: Any
    steps: Any


@dataclass(frozen=True)
class Climb:
    """Ascent from a chunk of starts.

    Backtracking shares the one loop, and a climb of one step only evaluates, so the model compiles once for all three.
    """

    log_density: LogDensity
    lockstep: bool
    lanes_an_item = 8

    def __call__(self, data: Any, item: ClimbInput) -> Climbed:
        density = whitened(lambda position: value_and_gradient(self.log_density)(position, data), item.metric)
        method = _quasi_newton(item.starts.shape[1])

        def step(now: _Descent, held: Array) -> _Descent:
            trial = now.point + now.length * now.direction
            height, uphill = density(trial)
            value, gradient = -height, held * (held * uphill).sum() - uphill

            def accept() -> _Descent:
                update, curvature = method.update(gradient, now.curvature, trial)
                slope = -(update * gradient).sum()
                downhill = slope < 0  # false after a step across negative curvature
                direction = jnp.where(downhill, -update, -gradient)
                slope = jnp.where(downhill, slope, -(gradient**2).sum())
                length = jnp.minimum(1.0, _LONGEST_STEP / jnp.abs(direction).max())
                return _Descent(trial, value, gradient, direction, slope, length, curvature, now.steps + 1)

            def backtrack() -> _Descent:
                return now._replace(length=now.length / 4, steps=now.steps + 1)

            better = (value <= now.value + _ARMIJO * now.length * now.slope) & jnp.isfinite(value + gradient.sum())
            return lax.cond(better, accept, backtrack)

        def worth_a_step(now: _Descent) -> Array:
            promising = now.length * now.slope < -_LEAST_GAIN
            return (now.steps < item.max_steps) & promising & (jnp.isfinite(now.value) | (now.steps == 0))

        def climb(start_and_held: tuple[Array, Array]) -> Climbed:
            start, held = start_and_held
            first = _Descent(start, jnp.inf, jnp.nan * start, 0 * start, -1.0, 1.0, method.init(start), 0)
            last = lax.while_loop(worth_a_step, lambda now: step(now, held), first)
            return Climbed(last.point, -last.value, -last.gradient, last.steps)

        climbs = (item.starts, item.held)
        return jax.vmap(climb)(climbs) if self.lockstep else lax.map(climb, climbs)

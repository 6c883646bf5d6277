"""The compiled climb: BFGS with a backtracking line search (Nocedal and Wright 2006, chapters 3, 6 and 7)."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from fitting.inference.arrays import select
from fitting.inference.gaussian import DENSE_UP_TO, Gaussian
from fitting.inference.stages import LogDensity, ValueAndGradient, as_one_kernel, value_and_gradient, whitened

_LBFGS_MEMORY = 40  # RSA posteriors have tens of stiff directions
_ARMIJO = 1e-4  # the usual share of the promised gain that a step must deliver
_LONGEST_STEP = 4.0  # in sds along any axis, so that a first step does not leap out of the basin
_LEAST_GAIN = 1e-5  # in nats; the top is then far nearer than the peaks are wide
_STEPS_IN_LOCKSTEP = 32  # between chances for a lane to take a new climb, which lasts about 150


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


class Terrain(NamedTuple):
    """What climbs share."""

    data: Any
    metric: Gaussian
    max_steps: Any


class Start(NamedTuple):
    point: Any  # whitened
    held: Any  # a whitened unit vector along which the climb may not move, or zeros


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
    held: Array


@dataclass(frozen=True, eq=False)
class Climb:
    """A `Walk` uphill from each start.

    Backtracking shares the one loop, and a climb of one step only evaluates, so the model compiles once for all three.
    """

    log_density: LogDensity
    rows_a_launch = 64  # these repay a launch, and still fill every core
    sizes = (1,)

    def __call__(self, terrain: Terrain, starts: Start) -> Climbed:
        density = self._density(terrain)

        def climb(start: Start) -> Climbed:
            first = self.begin(terrain, start)
            return self.end(lax.while_loop(partial(_worth_a_step, terrain), partial(_step, terrain, density), first))

        return as_one_kernel(partial(lax.map, climb))(starts)

    def begin(self, terrain: Terrain, start: Start) -> _Descent:
        point, one = start.point, jnp.ones((), float)
        curvature = _quasi_newton(len(point)).init(point)
        steps, length = jnp.zeros((), int), jnp.where(jnp.isnan(point[0]), 0, one)  # padding takes no step
        return _Descent(point, jnp.inf * one, jnp.nan * point, 0 * point, -one, length, curvature, steps, start.held)

    def advance(self, terrain: Terrain, now: _Descent) -> tuple[_Descent, Array]:
        density = self._density(terrain)
        now = lax.fori_loop(
            0,
            _STEPS_IN_LOCKSTEP,
            lambda _, now: select(_worth_a_step(terrain, now), _step(terrain, density, now), now),
            now,
        )
        return now, ~_worth_a_step(terrain, now)

    def end(self, last: _Descent, size: int = 1) -> Climbed:
        return Climbed(last.point, -last.value, -last.gradient, last.steps)

    def _density(self, terrain: Terrain) -> ValueAndGradient:
        return whitened(lambda position: value_and_gradient(self.log_density)(position, terrain.data), terrain.metric)


def _worth_a_step(terrain: Terrain, now: _Descent) -> Array:
    promising = now.length * now.slope < -_LEAST_GAIN
    return (now.steps < terrain.max_steps) & promising & (jnp.isfinite(now.value) | (now.steps == 0))


def _step(terrain: Terrain, density: ValueAndGradient, now: _Descent) -> _Descent:
    trial = now.point + now.length * now.direction
    height, uphill = density(trial)
    value, gradient = -height, now.held * (now.held * uphill).sum() - uphill

    better = (value <= now.value + _ARMIJO * now.length * now.slope) & jnp.isfinite(value + gradient.sum())
    point, value, gradient = select(better, (trial, value, gradient), (now.point, now.value, now.gradient))
    now = now._replace(point=point, value=value, gradient=gradient, steps=now.steps + 1)
    return lax.cond(better & (now.steps < terrain.max_steps), _turned, _shortened, now)


def _turned(now: _Descent) -> _Descent:
    update, curvature = _quasi_newton(len(now.point)).update(now.gradient, now.curvature, now.point)
    slope = -(update * now.gradient).sum()
    downhill = slope < 0  # false after a step across negative curvature
    direction = jnp.where(downhill, -update, -now.gradient)
    slope = jnp.where(downhill, slope, -(now.gradient**2).sum())
    length = jnp.minimum(1.0, _LONGEST_STEP / jnp.abs(direction).max())
    return now._replace(direction=direction, slope=slope, length=length, curvature=curvature)


def _shortened(now: _Descent) -> _Descent:
    return now._replace(length=now.length / 4)

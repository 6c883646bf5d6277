"""A No-U-Turn trajectory (Hoffman and Gelman 2014) with multinomial draws (Betancourt 2017), a step at a time.

NumPyro builds a whole trajectory in one call, so chains in lockstep would all wait for the longest.
This one can pause after any step. Coordinates are whitened, so the mass matrix is the identity.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

type WithGradient = Callable[[Array], tuple[Array, Array]]

MAX_TREE_DEPTH = 10
MAX_ENERGY_ERROR = 1000.0
UNIFORMS_A_STEP = 3


class Point(NamedTuple):
    position: Array
    momentum: Array
    gradient: Array
    log_density: Array

    def packed(self) -> Array:
        """As one vector, so that choosing between two points is one operation."""
        return jnp.concatenate([self.position, self.momentum, self.gradient, self.log_density[None]])

    @classmethod
    def of(cls, packed: Array) -> "Point":
        position, momentum, gradient = jnp.split(packed[:-1], 3)
        return cls(position, momentum, gradient, packed[-1])

    @property
    def energy(self) -> Array:
        return (self.momentum**2).sum() / 2 - self.log_density


class Trajectory(NamedTuple):
    """Its points are packed, and numbered as they are made: doubling d adds those from 2^d to 2^(d+1) − 1."""

    tip: Array  # the end that is growing
    tail: Array
    chosen: Array  # the draw, from the finished doublings
    candidate: Array  # from the doubling under way
    subtree_starts: Array  # of the unfinished subtrees; row n has the point whose number has n one-bits
    step_size: Array  # signed
    first_energy: Array
    log_weight: Array
    doubling_log_weight: Array
    acceptance_sum: Array
    steps: Array
    diverging: Array
    ended: Array


def begin(start: Point, step_size: Array) -> Trajectory:
    packed, zero, no = start.packed(), jnp.zeros(()), jnp.zeros((), bool)
    starts = jnp.zeros((MAX_TREE_DEPTH + 1, 2, len(start.position)))
    steps = jnp.zeros((), jnp.int32)
    return Trajectory(packed, packed, packed, packed, starts, step_size, start.energy, zero, zero, zero, steps, no, no)


def grow(now: Trajectory, density: WithGradient, depth: Any, uniforms: Array) -> Trajectory:
    """By one leapfrog step."""
    number = now.steps + 1
    opens, closes = number & now.steps == 0, number & (number + 1) == 0  # a doubling

    reverses = opens & (uniforms[0] < 0.5)
    tail, step_size = jnp.where(reverses, now.tip, now.tail), jnp.where(reverses, -now.step_size, now.step_size)
    point = leapfrog(Point.of(jnp.where(reverses, now.tail, now.tip)), step_size, density)
    tip, error = point.packed(), point.energy - now.first_energy
    diverging = ~(jnp.abs(error) <= MAX_ENERGY_ERROR)
    log_weight = jnp.where(diverging, -jnp.inf, -error)

    doubling_log_weight = jnp.where(opens, log_weight, jnp.logaddexp(now.doubling_log_weight, log_weight))
    candidate = jnp.where(uniforms[1] < jnp.exp(log_weight - doubling_log_weight), tip, now.candidate)

    # A point closes a subtree for each of its number's trailing one-bits, and they start in the rows above its own.
    row, closed = lax.population_count(number), lax.population_count(number & ~(number + 1))
    rows, here = jnp.arange(MAX_TREE_DEPTH + 1), jnp.stack([point.position, point.momentum])
    starts = now.subtree_starts.at[row].set(here, mode="promise_in_bounds", wrap_negative_indices=False)
    turns = (
        _turned(starts[:, 0], starts[:, 1], point, step_size) & (rows >= jnp.maximum(row - closed, 1)) & (rows < row)
    )
    void = diverging | turns.any()

    joins = closes & ~void
    moves = joins & (uniforms[2] < jnp.exp(doubling_log_weight - now.log_weight))
    finished = (number + 1 >= 1 << depth) | _turned(*Point.of(tail)[:2], point, step_size)
    return Trajectory(
        tip,
        tail,
        jnp.where(moves, candidate, now.chosen),
        candidate,
        starts,
        step_size,
        now.first_energy,
        jnp.where(joins, jnp.logaddexp(now.log_weight, doubling_log_weight), now.log_weight),
        doubling_log_weight,
        now.acceptance_sum + jnp.exp(jnp.minimum(log_weight, 0)),
        number,
        diverging,
        void | (closes & finished),
    )


def leapfrog(point: Point, step_size: Array, density: WithGradient) -> Point:
    momentum = point.momentum + step_size / 2 * point.gradient
    position = point.position + step_size * momentum
    log_density, gradient = density(position)
    return Point(position, momentum + step_size / 2 * gradient, gradient, log_density)


def _turned(positions: Array, momenta: Array, end: Point, step_size: Array) -> Array:
    """Whether going on from either end would bring the two closer."""
    span = (jnp.broadcast_to(end.position, positions.shape) - positions) * step_size
    return jnp.minimum((span * momenta).sum(-1), (span * jnp.broadcast_to(end.momentum, span.shape)).sum(-1)) <= 0

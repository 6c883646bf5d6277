"""A No-U-Turn trajectory (Hoffman and Gelman 2014) with multinomial draws (Betancourt 2017), a macro step at a time.

NumPyro builds a whole trajectory in one call, with steps of one size. This one shortens its steps where it must,
and can pause after any gradient, so that chains in lockstep need not wait for the longest.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from fitting.inference.arrays import select
from fitting.inference.integrator import MacroStep, Paused, Point, Stepping, macro_step
from fitting.inference.stages import ValueAndGradient

MAX_TREE_DEPTH = 10  # as in Stan
MAX_ENERGY_ERROR = 1000.0  # as in Stan
# In nats, for one leapfrog step. A stable step seldom changes the energy by more, and an unstable one soon does.
MAX_ENERGY_CHANGE = 2.0
UNIFORMS_A_STEP = 3
# Halving keeps the acceptance high at any step size, but wastes gradients, so adaptation counts it against the step.
_DISCOUNT_A_HALVING = 0.8


class Parameters(NamedTuple):
    step_size: Any  # of one leapfrog step, before any halving
    leapfrogs: Any  # in a macro step
    max_depth: Any  # doublings of the number of macro steps
    max_energy_change: Any = MAX_ENERGY_CHANGE


class Trajectory(NamedTuple):
    """Its points are packed, and numbered as they are made: doubling d adds those from 2^d to 2^(d+1) − 1."""

    tip: Array  # the end that is growing
    tail: Array
    chosen: Array  # the draw, from the finished doublings
    candidate: Array  # from the doubling under way
    subtree_starts: Array  # of the unfinished subtrees; row n has the point whose number has n one-bits
    direction: Array  # of time at the tip, ±1
    first_energy: Array
    log_weight: Array
    doubling_log_weight: Array
    acceptance_sum: Array
    discounted_acceptance_sum: Array
    macro_steps: Array
    gradients: Array
    diverging: Array
    saturated: Array  # it reached the greatest depth without turning
    ended: Array


def init(start: Point) -> Trajectory:
    packed, zero, no = start.packed(), jnp.zeros(()), jnp.zeros((), bool)
    return Trajectory(
        tip=packed,
        tail=packed,
        chosen=packed,
        candidate=packed,
        subtree_starts=jnp.zeros((MAX_TREE_DEPTH + 1, 2, len(start.position))),
        direction=jnp.ones(()),
        first_energy=start.energy,
        log_weight=zero,
        doubling_log_weight=zero,
        acceptance_sum=zero,
        discounted_acceptance_sum=zero,
        macro_steps=jnp.zeros((), jnp.int32),
        gradients=jnp.zeros((), int),
        diverging=no,
        saturated=no,
        ended=no,
    )


def step(now: Trajectory, density: ValueAndGradient, parameters: Parameters, uniforms: Array) -> Trajectory:
    """Longer by one macro step."""
    now, stepping = _aimed(now, parameters, uniforms)
    return _extended(now, macro_step(now.tip, stepping, density), parameters, uniforms)


def step_once(
    now: Trajectory, paused: Paused, density: ValueAndGradient, parameters: Parameters, uniforms: Array
) -> tuple[Trajectory, Paused]:
    """One gradient's worth of `step`. The trajectory stays as it is until the macro step is decided."""
    aimed, stepping = _aimed(now, parameters, uniforms)
    paused = select(paused.macro_step.undecided, paused, Paused.begin(aimed.tip)).stepped(stepping, density)
    return select(paused.macro_step.undecided, now, _extended(aimed, paused.macro_step, parameters, uniforms)), paused


def _aimed(now: Trajectory, parameters: Parameters, uniforms: Array) -> tuple[Trajectory, Stepping]:
    """Each doubling grows from an end that is chosen at random."""
    opens_doubling = (now.macro_steps + 1) & now.macro_steps == 0
    reverses = opens_doubling & (uniforms[0] < 0.5)
    tip, tail, direction = select(reverses, (now.tail, now.tip, -now.direction), (now.tip, now.tail, now.direction))
    now = now._replace(tip=tip, tail=tail, direction=direction)
    return now, Stepping(direction * parameters.step_size, parameters.leapfrogs, parameters.max_energy_change)


def _extended(now: Trajectory, moved: MacroStep, parameters: Parameters, uniforms: Array) -> Trajectory:
    """A macro step that diverges or cannot be reversed voids its doubling, as a U-turn does."""
    _, for_candidate, for_draw = uniforms
    number, direction = now.macro_steps + 1, now.direction
    opens_doubling, closes_doubling = number & now.macro_steps == 0, number & (number + 1) == 0

    point = Point.unpacked(moved.end)
    error = point.energy - now.first_energy
    diverging = ~(moved.stable & (jnp.abs(error) <= MAX_ENERGY_ERROR))
    unusable = diverging | ~moved.reversible
    log_weight = jnp.where(unusable, -jnp.inf, -error)
    acceptance = jnp.exp(jnp.minimum(log_weight, 0))

    doubling_log_weight = jnp.where(opens_doubling, log_weight, jnp.logaddexp(now.doubling_log_weight, log_weight))
    candidate = jnp.where(for_candidate < jnp.exp(log_weight - doubling_log_weight), moved.end, now.candidate)

    # A point closes a subtree for each of its number's trailing one-bits, and they start in the rows above its own.
    row, closed = lax.population_count(number), lax.population_count(number & ~(number + 1))
    rows, here = jnp.arange(MAX_TREE_DEPTH + 1), jnp.stack([point.position, point.momentum])
    starts = jnp.where((rows == row)[:, None, None], here, now.subtree_starts)
    closing = (rows >= jnp.maximum(row - closed, 1)) & (rows < row)
    void = unusable | (closing & _turned(starts[:, 0], starts[:, 1], point, direction)).any()

    joins = closes_doubling & ~void
    moves = joins & (for_draw < jnp.exp(doubling_log_weight - now.log_weight))
    other_end = Point.unpacked(now.tail)
    turned = _turned(other_end.position, other_end.momentum, point, direction)
    saturated = joins & ~turned & (number + 1 >= 1 << parameters.max_depth)
    return Trajectory(
        tip=moved.end,
        tail=now.tail,
        chosen=jnp.where(moves, candidate, now.chosen),
        candidate=candidate,
        subtree_starts=starts,
        direction=direction,
        first_energy=now.first_energy,
        log_weight=jnp.where(joins, jnp.logaddexp(now.log_weight, doubling_log_weight), now.log_weight),
        doubling_log_weight=doubling_log_weight,
        acceptance_sum=now.acceptance_sum + acceptance,
        discounted_acceptance_sum=now.discounted_acceptance_sum + acceptance * _discount(moved.halvings),
        macro_steps=number,
        gradients=now.gradients + moved.gradients,
        diverging=diverging,
        saturated=saturated,
        ended=void | saturated | (joins & turned),
    )


def _discount(halvings: Array) -> Array:
    return jnp.exp(halvings * jnp.log(_DISCOUNT_A_HALVING))


def _turned(positions: Array, momenta: Array, end: Point, direction: Array) -> Array:
    """Whether going on from either end would bring the two closer."""
    span = (jnp.broadcast_to(end.position, positions.shape) - positions) * direction
    return jnp.minimum((span * momenta).sum(-1), (span * jnp.broadcast_to(end.momentum, span.shape)).sum(-1)) <= 0

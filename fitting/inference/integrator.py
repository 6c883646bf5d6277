"""Leapfrog steps that shorten where the density is stiff, as in WALNUTS (Bou-Rabee, Carpenter, Kleppe and Liu 2025).

A steep speaker's posterior is a thin ridge whose width varies tenfold. A fixed step either diverges in the narrows or
crawls everywhere else. Coordinates are whitened, so the mass matrix is the identity.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from fitting.inference.stages import ValueAndGradient, select

MAX_HALVINGS = 8  # 256 times shorter; a step that is still unstable has diverged


class Point(NamedTuple):
    position: Array
    momentum: Array
    gradient: Array
    log_density: Array

    def packed(self) -> Array:
        """As one vector, so that choosing between two points is one operation."""
        return jnp.concatenate([self.position, self.momentum, self.gradient, self.log_density[None]])

    @classmethod
    def unpacked(cls, packed: Array) -> "Point":
        position, momentum, gradient = jnp.split(packed[:-1], 3)
        return cls(position, momentum, gradient, packed[-1])

    @property
    def energy(self) -> Array:
        return (self.momentum**2).sum() / 2 - self.log_density


def leapfrog(point: Point, step_size: Array, density: ValueAndGradient) -> Point:
    momentum = point.momentum + step_size / 2 * point.gradient
    position = point.position + step_size * momentum
    log_density, gradient = density(position)
    return Point(position, momentum + step_size / 2 * gradient, gradient, log_density)


class MacroStep(NamedTuple):
    end: Array  # packed
    halvings: Any  # of the leapfrog steps that reached it
    stable: Any
    reversible: Any
    gradients: Any  # evaluated, in all attempts


class _Attempt(NamedTuple):
    point: Array  # packed
    energy: Array
    steps: Any
    stable: Any


def macro_step(
    start: Array, step_size: Array, leapfrogs: Any, max_energy_change: Any, density: ValueAndGradient
) -> MacroStep:
    """`leapfrogs` steps from a packed point, halved and doubled in number until none changes the energy too much.

    The move is reversible only if the way back would be halved as often, so each coarser way back must prove unstable.
    Attempts in both directions share one loop, so that the model compiles once.
    """

    def attempt(origin: Array, sign: Array, halvings: Array) -> _Attempt:
        size, count = sign * step_size / (1 << halvings), leapfrogs << halvings

        def step(now: _Attempt) -> _Attempt:
            point = leapfrog(Point.unpacked(now.point), size, density)
            stable = jnp.abs(point.energy - now.energy) <= max_energy_change
            return _Attempt(point.packed(), point.energy, now.steps + 1, stable)

        first = _Attempt(origin, Point.unpacked(origin).energy, 0, True)
        return lax.while_loop(lambda now: now.stable & (now.steps < count), step, first)

    def next_attempt(state: tuple[MacroStep, Array]) -> tuple[MacroStep, Array]:
        so_far, halvings = state
        going_back = so_far.stable
        tried = attempt(jnp.where(going_back, so_far.end, start), jnp.where(going_back, -1, 1), halvings)
        forward = so_far._replace(end=tried.point, halvings=halvings, stable=tried.stable)
        after = select(going_back, so_far._replace(reversible=~tried.stable), forward)
        return after._replace(gradients=so_far.gradients + tried.steps), halvings + jnp.where(after.stable, -1, 1)

    def undecided(state: tuple[MacroStep, Array]) -> Array:
        so_far, halvings = state
        return so_far.reversible & (halvings >= 0) & (halvings <= MAX_HALVINGS)

    zero = jnp.zeros((), int)
    return lax.while_loop(undecided, next_attempt, (MacroStep(start, zero, False, True, zero), zero))[0]

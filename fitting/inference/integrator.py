"""Leapfrog steps that shorten where the density is stiff, as in WALNUTS (Bou-Rabee, Carpenter, Kleppe and Liu 2025).

A steep speaker's posterior is a thin ridge whose width varies tenfold. A fixed step either diverges in the narrows or
crawls everywhere else. Coordinates are whitened, so the mass matrix is the identity.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from fitting.inference.arrays import select
from fitting.inference.stages import ValueAndGradient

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
    def unpacked(cls, packed: Array) -> Point:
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


class Stepping(NamedTuple):
    step_size: Any  # of one leapfrog step, before any halving; negative to go back in time
    leapfrogs: Any  # in a macro step, before any halving
    max_energy_change: Any


class _Attempt(NamedTuple):
    point: Array  # packed
    energy: Array
    steps: Array
    stable: Array

    @classmethod
    def begin(cls, origin: Array) -> _Attempt:
        return cls(origin, Point.unpacked(origin).energy, jnp.zeros((), int), jnp.ones((), bool))


class MacroStep(NamedTuple):
    """Leapfrog steps from a packed point, halved and doubled in number until none changes the energy too much.

    The move is reversible only if the way back would be halved as often, so each coarser way back must prove unstable.
    Attempts in both directions share one loop, so that the model compiles once.
    """

    end: Array  # packed; the start, until an attempt proves stable
    halvings: Array  # of the leapfrog steps that reached it
    stable: Array
    reversible: Array
    gradients: Array  # evaluated, in all attempts
    trying: Array  # the halvings of the next attempt

    @classmethod
    def begin(cls, start: Array) -> MacroStep:
        zero = jnp.zeros((), int)
        return cls(start, zero, jnp.zeros((), bool), jnp.ones((), bool), zero, zero)

    @property
    def undecided(self) -> Array:
        return self.reversible & (self.trying >= 0) & (self.trying <= MAX_HALVINGS)

    def _goes_on(self, attempt: _Attempt, stepping: Stepping) -> Array:
        return attempt.stable & (attempt.steps < stepping.leapfrogs << self.trying)

    def _stepped(self, attempt: _Attempt, stepping: Stepping, density: ValueAndGradient) -> _Attempt:
        size = jnp.where(self.stable, -1, 1) * stepping.step_size / (1 << self.trying)
        point = leapfrog(Point.unpacked(attempt.point), size, density)
        stable = jnp.abs(point.energy - attempt.energy) <= stepping.max_energy_change
        return _Attempt(point.packed(), point.energy, attempt.steps + 1, stable)

    def _after(self, attempt: _Attempt) -> MacroStep:
        going_back, arrives = self.stable, attempt.stable & ~self.stable
        return MacroStep(
            end=jnp.where(arrives, attempt.point, self.end),
            halvings=jnp.where(going_back, self.halvings, self.trying),
            stable=going_back | arrives,
            reversible=~(going_back & attempt.stable),
            gradients=self.gradients + attempt.steps,
            trying=self.trying + jnp.where(going_back | arrives, -1, 1),
        )


def macro_step(start: Array, stepping: Stepping, density: ValueAndGradient) -> MacroStep:
    """A whole one."""

    def attempted(now: MacroStep) -> MacroStep:
        attempt = lax.while_loop(
            lambda attempt: now._goes_on(attempt, stepping),
            lambda attempt: now._stepped(attempt, stepping, density),
            _Attempt.begin(now.end),
        )
        return now._after(attempt)

    return lax.while_loop(lambda now: now.undecided, attempted, MacroStep.begin(start))


class Paused(NamedTuple):
    """A macro step between two gradients. Chains in lockstep take one each, so none waits on another's halving."""

    macro_step: MacroStep
    attempt: _Attempt

    @classmethod
    def begin(cls, start: Array) -> Paused:
        return cls(MacroStep.begin(start), _Attempt.begin(start))

    @classmethod
    def decided(cls, end: Array) -> Paused:
        """Before a chain's first macro step."""
        return cls(MacroStep.begin(end)._replace(trying=jnp.full((), -1, int)), _Attempt.begin(end))

    def stepped(self, stepping: Stepping, density: ValueAndGradient) -> Paused:
        attempt = self.macro_step._stepped(self.attempt, stepping, density)
        after = self.macro_step._after(attempt)
        goes_on = self.macro_step._goes_on(attempt, stepping)
        return select(goes_on, Paused(self.macro_step, attempt), Paused(after, _Attempt.begin(after.end)))

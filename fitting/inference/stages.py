"""The compiled stages: pure, of fixed shape, and keyed by the log density, so that new data compile nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from numpyro.infer.hmc_util import (
    IntegratorState,
    build_tree,
    dual_averaging,
    euclidean_kinetic_energy,
    velocity_verlet,
)

from fitting.inference.bfgs import quasi_newton
from fitting.inference.gaussian import Gaussian
from fitting.inference.metric import Metric
from fitting.inference.partition import Partition

type LogDensity = Callable[[Array, Any], Array]
type WithGradient = Callable[[Array], tuple[Array, Array]]

BLOCK_DRAWS = 250
MAX_TREE_DEPTH = 10


@cache
def _with_gradient(log_density: LogDensity) -> Callable[[Array, Any], tuple[Array, Array]]:
    """Jitted, so that the stages share one trace of it.

    Without the barriers, XLA recomputes a stage's arithmetic inside the model's, which nearly doubles the time.
    """

    def with_gradient(position: Array, data: Any) -> tuple[Array, Array]:
        return lax.optimization_barrier(jax.value_and_grad(log_density)(lax.optimization_barrier(position), data))

    return jax.jit(with_gradient)


def _whitened_potential(with_gradient: WithGradient, gaussian: Gaussian) -> WithGradient:
    """−log p and its gradient, in the coordinates where `gaussian` is standard."""
    dimension, rank = gaussian.basis.shape
    factor = gaussian.whiten_gradient(jnp.eye(dimension)) if rank == dimension else None
    transposed = None if factor is None else lax.optimization_barrier(factor.T)  # so that both sums run along rows

    def potential(whitened: Array) -> tuple[Array, Array]:
        if factor is None or transposed is None:
            value, gradient = with_gradient(gaussian.colour(whitened))
            return -value, -gaussian.whiten_gradient(gradient)
        value, gradient = with_gradient(lax.optimization_barrier(gaussian.mean + (factor * whitened[None]).sum(1)))
        return -value, -(transposed * lax.optimization_barrier(gradient)[None]).sum(1)

    return potential


@dataclass(frozen=True)
class Apply:
    """A function of (position, data), on a chunk of positions."""

    function: Callable[[Array, Any], Any]
    lockstep: bool

    def __call__(self, data: Any, positions: Array) -> Any:
        return _over(lambda position: self.function(position, data), positions, self.lockstep)


def _over(function: Callable[[Array], Any], points: Array, lockstep: bool) -> Any:
    return jax.vmap(function)(points) if lockstep else lax.map(function, points)


class _Ascent(NamedTuple):
    point: Array
    value: Any
    gradient: Array
    direction: Array
    slope: Any
    length: Any
    memory: Any
    steps: Any


@dataclass(frozen=True)
class Climb:
    """Quasi-Newton ascent from a chunk of whitened starts: each end, with its log density and gradient.

    Backtracking shares the one loop, and a climb of one step only evaluates, so the model compiles once for all three.
    """

    log_density: LogDensity
    lockstep: bool

    def __call__(self, data: Any, item: tuple[Gaussian, Array, Array]) -> tuple[Array, Array, Array]:
        metric, starts, max_steps = item
        potential = _whitened_potential(lambda position: _with_gradient(self.log_density)(position, data), metric)
        method = quasi_newton(starts.shape[1])

        def step(now: _Ascent) -> _Ascent:
            trial = now.point + now.length * now.direction
            value, gradient = potential(trial)

            def accept() -> _Ascent:
                update, memory = method.update(gradient, now.memory, trial)
                slope = -(update * gradient).sum()
                downhill = slope < 0  # false after a step across negative curvature
                direction = jnp.where(downhill, -update, -gradient)
                slope = jnp.where(downhill, slope, -(gradient**2).sum())
                length = jnp.minimum(1.0, 4 / jnp.abs(direction).max())
                return _Ascent(trial, value, gradient, direction, slope, length, memory, now.steps + 1)

            better = (value <= now.value + 1e-4 * now.length * now.slope) & jnp.isfinite(value + gradient.sum())
            return lax.cond(better, accept, lambda: now._replace(length=now.length / 4, steps=now.steps + 1))

        def worth_a_step(now: _Ascent) -> Array:
            return (
                (now.steps < max_steps)
                & (now.length * now.slope < -1e-5)
                & (jnp.isfinite(now.value) | (now.steps == 0))
            )

        def climb(start: Array) -> tuple[Array, Array, Array]:
            first = _Ascent(start, jnp.inf, jnp.nan * start, 0 * start, -1.0, 1.0, method.init(start), 0)
            last = lax.while_loop(worth_a_step, step, first)
            return last.point, -last.value, -last.gradient

        return _over(climb, starts, self.lockstep)


class Draws(NamedTuple):
    """States of a chain, along the leading axes."""

    position: Any
    gradient: Any
    log_density: Any
    energy: Any
    steps: Any
    acceptance: Any
    diverging: Any


class BlockInput(NamedTuple):
    start: Draws  # whitened
    metric: Metric
    step_size: Any
    target_acceptance: Any  # 0 keeps the step size fixed
    depth: Any
    length: Any
    partition: Partition
    region: Any
    momenta: Any
    keys: Any


@dataclass(frozen=True)
class Block:
    """Up to `BLOCK_DRAWS` whitened NUTS draws of one chain, and the adapted step size."""

    log_density: LogDensity

    def __call__(self, data: Any, item: BlockInput) -> tuple[Draws, Array]:
        def unbent_density(unbent: Array) -> tuple[Array, Array]:
            position, log_jacobian = item.metric.bent(unbent)
            value, gradient = _with_gradient(self.log_density)(position, data)
            return value + log_jacobian, item.metric.pull_back(unbent, gradient)

        potential = _whitened_potential(unbent_density, item.metric.gaussian)

        @jax.custom_jvp
        def potential_energy(point: Array) -> Array:
            return potential(point)[0]

        @potential_energy.defjvp
        def _(points: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
            value, gradient = potential(*points)
            return value, (gradient * tangents[0]).sum()

        _, leapfrog = velocity_verlet(potential_energy, euclidean_kinetic_energy)
        start_adapting, adapt = dual_averaging(gamma=0.1)
        adapting, unit = item.target_acceptance > 0, jnp.ones_like(item.start.position)

        def transition(index: Array, carry: Any) -> Any:
            now, adaptation, step_size, draws = carry
            tree_key = jax.random.wrap_key_data(item.keys[index], impl="threefry2x32")
            state = IntegratorState(now.position, item.momenta[index], -now.log_density, -now.gradient)
            depths = (item.depth, MAX_TREE_DEPTH)
            tree = build_tree(
                leapfrog, euclidean_kinetic_energy, state, unit, step_size, tree_key, max_tree_depth=depths
            )
            # NUTS is reversible, so refusing its moves out of a region samples the density within that region.
            position = item.metric.bent(item.metric.gaussian.colour(tree.z_proposal))[0]
            inside = item.partition.region(position[None])[0] == item.region
            proposal = (tree.z_proposal, -tree.z_proposal_grad, -tree.z_proposal_pe)
            point, gradient, value = (jnp.where(inside, new, old) for new, old in zip(proposal, now, strict=False))
            acceptance = tree.sum_accept_probs / tree.num_proposals
            now = Draws(point, gradient, value, tree.z_proposal_energy, tree.num_proposals, acceptance, tree.diverging)
            adaptation = adapt(item.target_acceptance - acceptance, adaptation)
            step_size = jnp.where(adapting, jnp.exp(adaptation[0]), step_size)
            return now, adaptation, step_size, jax.tree.map(lambda all_, one: all_.at[index].set(one), draws, now)

        empty = jax.tree.map(lambda one: jnp.zeros((BLOCK_DRAWS, *one.shape), one.dtype), item.start)
        first = (item.start, start_adapting(jnp.log(item.step_size)), item.step_size, empty)
        _, adaptation, _, draws = lax.fori_loop(0, item.length, transition, first)
        return draws, jnp.where(adapting, jnp.exp(adaptation[1]), item.step_size)

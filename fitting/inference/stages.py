"""The compiled stages: pure, of fixed shape, and keyed by the log density, so that new data compile nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.infer.hmc_util import dual_averaging

from fitting.inference import nuts
from fitting.inference.bfgs import quasi_newton
from fitting.inference.gaussian import Gaussian
from fitting.inference.metric import Metric
from fitting.inference.partition import Partition
from fitting.inference.programs import LANE

type LogDensity = Callable[[Array, Any], Array]

BLOCK_DRAWS = 250
_STINT = 16
_LOCKSTEP_STINTS = 128


@cache
def _with_gradient(log_density: LogDensity) -> Callable[[Array, Any], tuple[Array, Array]]:
    """Jitted, so that the stages share one trace of it.

    Without the barriers, XLA recomputes a stage's arithmetic inside the model's, which nearly doubles the time.
    """

    def with_gradient(position: Array, data: Any) -> tuple[Array, Array]:
        return lax.optimization_barrier(jax.value_and_grad(log_density)(lax.optimization_barrier(position), data))

    return jax.jit(with_gradient)


def _whitened(with_gradient: nuts.WithGradient, gaussian: Gaussian) -> nuts.WithGradient:
    """The log density and its gradient, in the coordinates where `gaussian` is standard."""
    dimension, rank = gaussian.basis.shape
    factor = gaussian.whiten_gradient(jnp.eye(dimension)) if rank == dimension else None
    transposed = None if factor is None else lax.optimization_barrier(factor.T)  # so that both sums run along rows

    def density(whitened: Array) -> tuple[Array, Array]:
        if factor is None or transposed is None:
            value, gradient = with_gradient(gaussian.colour(whitened))
            return value, gaussian.whiten_gradient(gradient)
        value, gradient = with_gradient(lax.optimization_barrier(gaussian.mean + (factor * whitened[None]).sum(1)))
        return value, (transposed * lax.optimization_barrier(gradient)[None]).sum(1)

    return density


def density_in(metric: Metric, log_density: LogDensity, data: Any) -> nuts.WithGradient:
    def unbent_density(unbent: Array) -> tuple[Array, Array]:
        position, log_jacobian = metric.bent(unbent)
        value, gradient = _with_gradient(log_density)(position, data)
        return value + log_jacobian, metric.pull_back(unbent, gradient)

    return _whitened(unbent_density, metric.gaussian)


@dataclass(frozen=True)
class Apply:
    """A function of (position, data), on a chunk of positions."""

    function: Callable[[Array, Any], Any]

    def __call__(self, data: Any, positions: Array) -> Any:
        return lax.map(lambda position: self.function(position, data), positions)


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
    lanes_an_item = 8

    def __call__(self, data: Any, item: tuple[Gaussian, Array, Array]) -> tuple[Array, Array, Array]:
        metric, starts, max_steps = item
        density = _whitened(lambda position: _with_gradient(self.log_density)(position, data), metric)
        method = quasi_newton(starts.shape[1])

        def step(now: _Ascent) -> _Ascent:
            trial = now.point + now.length * now.direction
            value, gradient = (-each for each in density(trial))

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

        return jax.vmap(climb)(starts) if self.lockstep else lax.map(climb, starts)


class Draws(NamedTuple):
    """States of a chain, along the leading axes."""

    position: Any
    gradient: Any
    log_density: Any
    energy: Any
    steps: Any
    acceptance: Any
    diverging: Any


class Chain(NamedTuple):
    """What a chain takes from one block to the next. It is whitened."""

    state: Draws
    drawn: Any
    adaptation: Any  # of the log step size, by dual averaging

    @classmethod
    def at(cls, state: Draws, step_size: float) -> "Chain":
        log_step = np.log(step_size)
        return cls(state, 0, (log_step, log_step, 0.0, 0, log_step))

    @property
    def tuned_step_size(self) -> float:
        return float(np.exp(self.adaptation[1]))


class BlockInput(NamedTuple):
    chain: Chain
    length: Any  # the number of draws to reach
    metric: Metric
    target_acceptance: Any  # 0 keeps the step size fixed
    depth: Any
    partition: Partition
    region: Any
    key: Any


@dataclass(frozen=True)
class Block:
    """Some further NUTS draws of one chain: a bounded amount of work, however long its trajectories are.

    Steps come in stints, after each of which a chain may start anew, so chains in lockstep do not wait on each other.
    A trajectory that is cut off is run again by the next block, with the same random numbers.
    """

    log_density: LogDensity
    lockstep: bool

    def __call__(self, data: Any, item: BlockInput) -> tuple[Chain, Draws]:
        stints, room = (_LOCKSTEP_STINTS,) * 2 if self.lockstep else (4 * BLOCK_DRAWS, BLOCK_DRAWS)
        dimension, last = len(item.metric.centre), jnp.minimum(item.length, item.chain.drawn + room)
        density = density_in(item.metric, self.log_density, data)

        def unfinished(carry: Any) -> Array:
            # Were the condition each lane's own, every stint would copy all the draws so far.
            short = (carry[1].drawn < last).astype(jnp.int32)
            return (carry[0] < stints) & ((lax.pmax(short, LANE) if self.lockstep else short) > 0)

        def stint(carry: Any) -> Any:
            count, chain, trajectory, draws = carry
            steps, active = jnp.where(trajectory.ended, 0, trajectory.steps), chain.drawn < last
            momentum, uniforms = _random_numbers(item.key, chain.drawn, steps, dimension)
            fresh = nuts.begin(
                nuts.Point(chain.state.position, momentum, *chain.state[1:3]), jnp.exp(chain.adaptation[0])
            )
            trajectory = lax.while_loop(
                lambda now: active & ~now.ended & (now.steps < steps + _STINT),
                lambda now: nuts.grow(now, density, item.depth, _row(uniforms, now.steps - steps)),
                _either(trajectory.ended, fresh, trajectory),
            )
            after = _after(chain, trajectory, item)
            row = chain.drawn - item.chain.drawn
            draws = jax.tree.map(lambda all_, one: all_.at[row].set(one, mode="drop"), draws, after.state)
            return count + 1, _either(active & trajectory.ended, after, chain), trajectory, draws

        state = item.chain.state
        empty = jax.tree.map(lambda one: jnp.zeros((room, *one.shape), one.dtype), state)
        blank = nuts.begin(nuts.Point(state.position, state.position, *state[1:3]), state.energy)
        _, chain, _, draws = lax.while_loop(
            unfinished, stint, (0, item.chain, blank._replace(ended=~blank.ended), empty)
        )
        return chain, draws


def _either(condition: Array, one: Any, other: Any) -> Any:
    return jax.tree.map(lambda first, second: jnp.where(condition, first, second), one, other)


def _row(table: Array, at: Array) -> Array:
    return lax.dynamic_index_in_dim(table, at, keepdims=False, allow_negative_indices=False)


def _random_numbers(key: Array, drawn: Array, steps: Array, dimension: int) -> tuple[Array, Array]:
    """A momentum, and a stint's uniforms. Threefry is a cipher, so keys that differ by a count are independent."""
    counted = jax.random.wrap_key_data(key + jnp.stack([drawn, steps]).astype(key.dtype), impl="threefry2x32")
    signed = jax.random.uniform(counted, (dimension + _STINT * nuts.UNIFORMS_A_STEP,), minval=-1 + jnp.finfo(float).eps)
    return np.sqrt(2).item() * lax.erf_inv(signed[:dimension]), (signed[dimension:].reshape(_STINT, -1) + 1) / 2


def _after(chain: Chain, trajectory: nuts.Trajectory, item: BlockInput) -> Chain:
    """NUTS is reversible, so refusing its moves out of a region samples the density within that region."""
    chosen, acceptance = nuts.Point.of(trajectory.chosen), trajectory.acceptance_sum / trajectory.steps
    position = item.metric.bent(item.metric.gaussian.colour(chosen.position))[0]
    inside = item.partition.region(position[None])[0] == item.region
    point, gradient, value = _either(inside, (chosen.position, chosen.gradient, chosen.log_density), chain.state[:3])
    steps = trajectory.steps.astype(chain.drawn.dtype)
    state = Draws(point, gradient, value, chosen.energy, steps, acceptance, trajectory.diverging)
    adapted = dual_averaging(gamma=0.1)[1](item.target_acceptance - acceptance, chain.adaptation)
    return Chain(state, chain.drawn + 1, _either(item.target_acceptance > 0, adapted, chain.adaptation))

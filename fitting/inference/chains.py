"""The compiled chain: NUTS transitions that adapt their step size, keep to a territory, and may be biased."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.infer.hmc_util import dual_averaging

from fitting.inference import nuts
from fitting.inference.arrays import select
from fitting.inference.arrow import AnyMetric, ArrowMetric
from fitting.inference.draws import Draws, Statistics
from fitting.inference.gaussian import DENSE_UP_TO
from fitting.inference.integrator import Paused, Point
from fitting.inference.stages import LogDensity, ValueAndGradient, as_one_kernel, value_and_gradient
from fitting.inference.territory import Territory

# A launch does a bounded amount of work, so that Ctrl-C is heard and progress is shown.
DRAWS_A_LAUNCH = 250
_SEGMENTS_A_LAUNCH = 1000
_GRADIENTS_OF_A_LARGE_MODEL = 1500  # a second or two. The trajectory under way is finished
_STEPS_A_SEGMENT = 16  # macro steps, which is enough for most trajectories
# Trajectories have 2^d − 1 macro steps, so a lane seldom waits long for the end of a segment of this many gradients.
_GRADIENTS_A_SEGMENT = 8
_SEGMENTS_IN_LOCKSTEP = 16  # between chances for a lane to take a new chain
_FEW_DRAWS = 50  # most runs are no longer, and need not bring a whole table back from the device
_ADAPTATION_GAMMA = 0.1  # twice Stan's, so that short windows do not swing


class Bias(NamedTuple):
    """A change to the whitened density. It may be tempered toward the standard normal, by a `power` below 1, and a
    bounded `force` may pull `direction · position` toward `goal`.
    """

    power: Any
    direction: Any
    goal: Any
    force: Any

    @classmethod
    def tempered(cls, chains: int, dimension: int, power: float) -> Bias:
        return cls(np.full(chains, power), np.zeros((chains, dimension)), np.zeros(chains), np.zeros(chains))

    def _terms(self, position: Any) -> tuple[Any, Any]:
        beyond = (self.direction * position).sum(-1, keepdims=True) - self.goal
        distance, normal = (1 + beyond**2) ** 0.5, (self.power - 1) * position
        log_density = (normal * position).sum(-1) / 2 - self.force * distance[..., 0]
        return log_density, normal - self.force * beyond / distance * self.direction

    def added(self, position: Any, log_density: Any, gradient: Any) -> tuple[Any, Any]:
        own_log_density, own_gradient = self._terms(position)
        return self.power * log_density + own_log_density, self.power * gradient + own_gradient

    def removed(self, position: Any, log_density: Any, gradient: Any) -> tuple[Any, Any]:
        own_log_density, own_gradient = self._terms(position)
        return (log_density - own_log_density) / self.power, (gradient - own_gradient) / self.power


def adaptation_from(step_sizes: np.ndarray) -> np.ndarray:
    """NumPyro's state of dual averaging, as a row for each chain: the log step size and its average come first."""
    logs, zeros = np.log(step_sizes), np.zeros(len(step_sizes))
    return np.stack([logs, logs, zeros, zeros, logs], 1)


class Plan(NamedTuple):
    """What chains share."""

    data: Any
    metric: AnyMetric
    territory: Territory
    length: Any  # the number of draws to reach
    leapfrogs: Any
    max_depth: Any
    target_acceptance: Any  # 0 keeps the step size fixed
    patience: Any  # the gradients after which a lane gives a chain back unfinished


class Chain(NamedTuple):
    last: Draws
    drawn: Any
    adaptation: Any
    bias: Bias
    key: Any


class Drawn(NamedTuple):
    draws: Draws  # without the bias; only the first `count` are filled
    count: Any
    adaptation: Any
    spent: Any  # gradients, or for a small model on a core, segments


class _State(NamedTuple):
    chain: Chain  # as the launch found it, but for its last draw
    so_far: Drawn
    point: Array  # the last draw: whitened, biased and packed
    trajectory: nuts.Trajectory


def density_in(metric: AnyMetric, log_density: LogDensity, data: Any) -> ValueAndGradient:
    return metric.density(lambda position: value_and_gradient(log_density)(position, data))


@dataclass(frozen=True, eq=False)
class Sample:
    """A `Walk` that makes some further draws of each chain.

    Steps come in segments, after each of which a chain may begin a new trajectory. One that is cut off is run again by
    the next launch, with the same random numbers.
    """

    log_density: LogDensity
    rows_a_launch = 1
    sizes = (_FEW_DRAWS, DRAWS_A_LAUNCH)

    def __call__(self, plan: Plan, chains: Chain) -> Drawn:
        chain = jax.tree.map(lambda leaf: leaf[0], chains)
        density = self._density(plan, chain.bias)
        is_large = isinstance(plan.metric, ArrowMetric) or chain.last.dimension > DENSE_UP_TO

        @as_one_kernel
        def steps(path: nuts.Trajectory, parameters: nuts.Parameters, uniforms: Array, until: Array) -> nuts.Trajectory:
            return lax.while_loop(
                lambda path: ~path.ended & (path.macro_steps < until),
                lambda path: nuts.step(path, density, parameters, _row(uniforms, path)),
                path,
            )

        def segment(now: _State) -> _State:
            trajectory = steps(*_segment(plan, now))
            return _transition(plan, now, trajectory, spent=trajectory.ended * trajectory.gradients if is_large else 1)

        def goes_on(now: _State) -> Array:
            return _unfinished(plan, now, _GRADIENTS_OF_A_LARGE_MODEL if is_large else _SEGMENTS_A_LAUNCH)

        first, _ = self.begin(plan, chain)
        last = lax.while_loop(goes_on, segment, first)
        return jax.tree.map(lambda leaf: leaf[None], last.so_far)

    def begin(self, plan: Plan, chain: Chain) -> tuple[_State, Paused]:
        last, zero = chain.last, jnp.zeros((), int)
        position, gradient, log_density = plan.metric.whiten(last.position, last.gradient, last.log_density)
        log_density, gradient = chain.bias.added(position, log_density, gradient)
        point = Point(position, position, gradient, log_density)
        nothing = Drawn(Draws(jnp.zeros((DRAWS_A_LAUNCH, len(last.table)))), zero, chain.adaptation, zero)
        ended = nuts.init(point)._replace(ended=jnp.ones((), bool))
        return _State(chain, nothing, point.packed(), ended), Paused.decided(point.packed())

    def advance(self, plan: Plan, state: tuple[_State, Paused]) -> tuple[tuple[_State, Paused], Array]:
        density = self._density(plan, state[0].chain.bias)

        def segment(_: Array, state: tuple[_State, Paused]) -> tuple[_State, Paused]:
            now, paused = state
            trajectory, parameters, uniforms, until = _segment(plan, now)
            active = _unfinished(plan, now, plan.patience)

            def step(_: Array, before: tuple[nuts.Trajectory, Paused]) -> tuple[nuts.Trajectory, Paused]:
                path = before[0]
                after = nuts.step_once(*before, density, parameters, _row(uniforms, path))
                return select(active & ~path.ended & (path.macro_steps < until), after, before)

            trajectory, paused = lax.fori_loop(0, _GRADIENTS_A_SEGMENT, step, (trajectory, paused))
            return _transition(plan, now, trajectory, spent=active * _GRADIENTS_A_SEGMENT), paused

        state = lax.fori_loop(0, _SEGMENTS_IN_LOCKSTEP, segment, state)
        return state, ~_unfinished(plan, state[0], plan.patience)

    def end(self, state: tuple[_State, Paused], size: int) -> Drawn:
        so_far = state[0].so_far
        return so_far._replace(draws=so_far.draws.take(slice(size)))

    def _density(self, plan: Plan, bias: Bias) -> ValueAndGradient:
        unbiased = density_in(plan.metric, self.log_density, plan.data)
        return lambda position: bias.added(position, *unbiased(position))


def _unfinished(plan: Plan, now: _State, limit: Any) -> Array:
    wanted = jnp.minimum(plan.length - now.chain.drawn, DRAWS_A_LAUNCH)
    return (now.so_far.count < wanted) & (now.so_far.spent < limit)


def _segment(plan: Plan, now: _State) -> tuple[nuts.Trajectory, nuts.Parameters, Array, Array]:
    """The trajectory to go on with, its parameters, and its uniforms, which last until some number of macro steps."""
    last, ended = Point.unpacked(now.point), now.trajectory.ended
    taken = jnp.where(ended, 0, now.trajectory.macro_steps // _STEPS_A_SEGMENT * _STEPS_A_SEGMENT)
    momentum, uniforms = _random_numbers(now.chain.key, now.chain.drawn + now.so_far.count, taken, len(last.position))
    trajectory = select(ended, nuts.init(last._replace(momentum=momentum)), now.trajectory)
    parameters = nuts.Parameters(jnp.exp(now.so_far.adaptation[0]), plan.leapfrogs, plan.max_depth)
    return trajectory, parameters, uniforms, taken + _STEPS_A_SEGMENT


def _row(uniforms: Array, trajectory: nuts.Trajectory) -> Array:
    at = trajectory.macro_steps % _STEPS_A_SEGMENT
    return lax.dynamic_index_in_dim(uniforms, at, keepdims=False, allow_negative_indices=False)


def _random_numbers(key: Array, drawn: Array, steps: Array, dimension: int) -> tuple[Array, Array]:
    """A momentum, and a segment's uniforms. Threefry is a cipher, so keys that differ by a count are independent."""
    counted = jax.random.wrap_key_data(key + jnp.stack([drawn, steps]).astype(key.dtype), impl="threefry2x32")
    count = dimension + _STEPS_A_SEGMENT * nuts.UNIFORMS_A_STEP
    signed = jax.random.uniform(counted, (count,), minval=-1 + jnp.finfo(float).eps)
    momentum = np.sqrt(2).item() * lax.erf_inv(signed[:dimension])
    return momentum, (signed[dimension:].reshape(_STEPS_A_SEGMENT, -1) + 1) / 2


def _transition(plan: Plan, now: _State, trajectory: nuts.Trajectory, spent: Any) -> _State:
    """With a further draw, if the trajectory has ended.

    NUTS is reversible, so refusing its moves out of a territory samples the density within it.
    """
    chosen, steps, so_far = Point.unpacked(trajectory.chosen), trajectory.macro_steps, now.so_far
    log_density, gradient = now.chain.bias.removed(chosen.position, chosen.log_density, chosen.gradient)
    proposed = plan.metric.unwhiten(chosen.position, gradient, log_density)
    moves = trajectory.ended & plan.territory.contains(proposed[0][None])[0]

    last = now.chain.last
    statistics = Statistics(
        chosen.energy,
        trajectory.gradients,
        steps,
        trajectory.acceptance_sum / steps,
        trajectory.diverging,
        trajectory.saturated,
    )
    draw = Draws.of(*select(moves, proposed, (last.position, last.gradient, last.log_density)), statistics)
    table = so_far.draws.table.at[so_far.count].set(draw.table, mode="drop")

    _, update = dual_averaging(gamma=_ADAPTATION_GAMMA)
    error = plan.target_acceptance - trajectory.discounted_acceptance_sum / steps
    adapts = trajectory.ended & (plan.target_acceptance > 0)
    adaptation = jnp.where(adapts, jnp.stack(update(error, tuple(so_far.adaptation))), so_far.adaptation)
    so_far = Drawn(Draws(table), so_far.count + trajectory.ended, adaptation, so_far.spent + spent)
    return _State(now.chain._replace(last=draw), so_far, jnp.where(moves, trajectory.chosen, now.point), trajectory)

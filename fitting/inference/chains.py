"""The compiled chain: NUTS transitions that adapt their step size, keep to a territory, and may be biased."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.infer.hmc_util import dual_averaging

from fitting.inference import nuts
from fitting.inference.draws import Draws
from fitting.inference.integrator import Point
from fitting.inference.metric import Metric
from fitting.inference.programs import LANE
from fitting.inference.stages import LogDensity, ValueAndGradient, select, value_and_gradient, whitened
from fitting.inference.territory import Territory

# A launch does a bounded amount of work, so that Ctrl-C is heard and progress is shown.
DRAWS_A_LAUNCH = 250
_SEGMENTS_A_LAUNCH = 1000
_LOCKSTEP_DRAWS = _LOCKSTEP_SEGMENTS = 128
_STEPS_A_SEGMENT = 16  # enough for most trajectories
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
    def tempered(cls, dimension: int, power: float) -> "Bias":
        return cls(power, np.zeros(dimension), 0.0, 0.0)

    def _terms(self, position: Any) -> tuple[Any, Any]:
        beyond = (self.direction * position).sum(-1, keepdims=True) - self.goal
        distance, normal = (1 + beyond**2) ** 0.5, (self.power - 1) * position
        log_density = (normal * position).sum(-1) / 2 - self.force * distance[..., 0]
        return log_density, normal - self.force * beyond / distance * self.direction

    def added(self, position: Any, log_density: Any, gradient: Any) -> tuple[Any, Any]:
        """For NumPy or JAX."""
        own_log_density, own_gradient = self._terms(position)
        return self.power * log_density + own_log_density, self.power * gradient + own_gradient

    def removed(self, position: Any, log_density: Any, gradient: Any) -> tuple[Any, Any]:
        own_log_density, own_gradient = self._terms(position)
        return (log_density - own_log_density) / self.power, (gradient - own_gradient) / self.power


class Adaptation(NamedTuple):
    """The state of NumPyro's dual averaging of the log step size."""

    log_step_size: Any
    log_step_size_average: Any
    error_average: Any
    iteration: Any
    centre: Any


class ChainState(NamedTuple):
    """What a chain takes from one launch to the next."""

    last: Draws  # whitened
    drawn: Any
    adaptation: Adaptation

    @classmethod
    def init(cls, start: Draws, step_size: float) -> "ChainState":
        log_step_size = np.log(step_size)
        return cls(start, 0, Adaptation(log_step_size, log_step_size, 0.0, 0, log_step_size))


class SampleInput(NamedTuple):
    chain: ChainState
    length: Any  # the number of draws to reach
    metric: Metric
    leapfrogs: Any
    max_depth: Any
    target_acceptance: Any  # 0 keeps the step size fixed
    bias: Bias
    territory: Territory
    key: Any


class _Launch(NamedTuple):
    segments: Any
    chain: ChainState
    trajectory: nuts.Trajectory
    draws: Draws


def density_in(metric: Metric, log_density: LogDensity, data: Any) -> ValueAndGradient:
    def unbent_density(unbent: Array) -> tuple[Array, Array]:
        position, log_jacobian = metric.bent(unbent)
        value, gradient = value_and_gradient(log_density)(position, data)
        return value + log_jacobian, metric.pull_back(unbent, gradient)

    return whitened(unbent_density, metric.gaussian)


@dataclass(frozen=True)
class Sample:
    """Some further draws of one chain.

    Steps come in segments, after each of which a chain may begin a new trajectory, so chains in lockstep do not wait
    on each other. A trajectory that is cut off is run again by the next launch, with the same random numbers.
    """

    log_density: LogDensity
    lockstep: bool

    def __call__(self, data: Any, item: SampleInput) -> tuple[ChainState, Draws]:
        room = _LOCKSTEP_DRAWS if self.lockstep else DRAWS_A_LAUNCH
        max_segments = _LOCKSTEP_SEGMENTS if self.lockstep else _SEGMENTS_A_LAUNCH
        dimension, length = len(item.metric.centre), jnp.minimum(item.length, item.chain.drawn + room)
        unbiased = density_in(item.metric, self.log_density, data)

        def density(position: Array) -> tuple[Array, Array]:
            return item.bias.added(position, *unbiased(position))

        def unfinished(now: _Launch) -> Array:
            # Were the condition each lane's own, every segment would copy all the draws so far.
            short = (now.chain.drawn < length).astype(jnp.int32)
            return (now.segments < max_segments) & ((lax.pmax(short, LANE) if self.lockstep else short) > 0)

        def segment(now: _Launch) -> _Launch:
            chain, last = now.chain, now.chain.last
            active, taken = chain.drawn < length, jnp.where(now.trajectory.ended, 0, now.trajectory.macro_steps)
            momentum, uniforms = _random_numbers(item.key, chain.drawn, taken, dimension)
            fresh = nuts.init(Point(last.position, momentum, last.gradient, last.log_density))
            parameters = nuts.Parameters(jnp.exp(chain.adaptation.log_step_size), item.leapfrogs, item.max_depth)
            trajectory = lax.while_loop(
                lambda path: active & ~path.ended & (path.macro_steps < taken + _STEPS_A_SEGMENT),
                lambda path: nuts.step(path, density, parameters, _row(uniforms, path.macro_steps - taken)),
                select(now.trajectory.ended, fresh, now.trajectory),
            )
            after, row = _transition(chain, trajectory, item), chain.drawn - item.chain.drawn
            draws = jax.tree.map(lambda rows, one: rows.at[row].set(one, mode="drop"), now.draws, after.last)
            return _Launch(now.segments + 1, select(active & trajectory.ended, after, chain), trajectory, draws)

        start = item.chain.last
        empty = jax.tree.map(lambda one: jnp.zeros((room, *one.shape), one.dtype), start)
        blank = nuts.init(Point(start.position, start.position, start.gradient, start.log_density))
        end = lax.while_loop(unfinished, segment, _Launch(0, item.chain, blank._replace(ended=~blank.ended), empty))
        return end.chain, end.draws


def _row(table: Array, at: Array) -> Array:
    return lax.dynamic_index_in_dim(table, at, keepdims=False, allow_negative_indices=False)


def _random_numbers(key: Array, drawn: Array, steps: Array, dimension: int) -> tuple[Array, Array]:
    """A momentum, and a segment's uniforms. Threefry is a cipher, so keys that differ by a count are independent."""
    counted = jax.random.wrap_key_data(key + jnp.stack([drawn, steps]).astype(key.dtype), impl="threefry2x32")
    count = dimension + _STEPS_A_SEGMENT * nuts.UNIFORMS_A_STEP
    signed = jax.random.uniform(counted, (count,), minval=-1 + jnp.finfo(float).eps)
    momentum = np.sqrt(2).item() * lax.erf_inv(signed[:dimension])
    return momentum, (signed[dimension:].reshape(_STEPS_A_SEGMENT, -1) + 1) / 2


def _transition(chain: ChainState, trajectory: nuts.Trajectory, item: SampleInput) -> ChainState:
    """NUTS is reversible, so refusing its moves out of a territory samples the density within it."""
    chosen, steps = Point.unpacked(trajectory.chosen), trajectory.macro_steps
    position, _ = item.metric.bent(item.metric.gaussian.unwhiten(chosen.position))
    inside = item.territory.contains(position[None])[0]
    stay = chain.last._replace(
        energy=chosen.energy,
        gradients=trajectory.gradients,
        macro_steps=steps.astype(chain.drawn.dtype),
        acceptance=trajectory.acceptance_sum / steps,
        diverging=trajectory.diverging,
        saturated=trajectory.saturated,
    )
    draw = select(inside, stay.moved(chosen.position, chosen.gradient, chosen.log_density), stay)
    _, update = dual_averaging(gamma=_ADAPTATION_GAMMA)
    error = item.target_acceptance - trajectory.discounted_acceptance_sum / steps
    adapted = Adaptation(*update(error, chain.adaptation))
    return ChainState(draw, chain.drawn + 1, select(item.target_acceptance > 0, adapted, chain.adaptation))

"""A log density with its data: what plain Python calls to run the stages."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from fitting.inference.gaussian import Gaussian, independent
from fitting.inference.metric import Metric
from fitting.inference.partition import Partition
from fitting.inference.runner import Runner
from fitting.inference.stages import BLOCK_DRAWS, MAX_TREE_DEPTH, Apply, Block, BlockInput, Climb, Draws, LogDensity

POINTS_A_CHUNK = 128
STARTS_A_CHUNK = 64
MAX_CLIMB_STEPS = 400


class Leg(NamedTuple):
    """Some further draws for one chain."""

    start: Draws
    metric: Metric
    step_size: float
    length: int
    label: tuple[object, ...]  # names the leg's random numbers
    target_acceptance: float = 0.0
    depth: int = MAX_TREE_DEPTH
    partition: Partition | None = None
    region: int = 0


def take(draws: Draws, index: Any) -> Draws:
    return Draws(*(field[index] for field in draws))


def join(parts: Sequence[Draws], combine: Callable[..., np.ndarray] = np.concatenate, axis: int = 0) -> Draws:
    return Draws(*(combine(fields, axis) for fields in zip(*parts, strict=True)))


def _at_rest(position: np.ndarray, gradient: np.ndarray, log_density: float) -> Draws:
    return Draws(position, gradient, log_density, 0.0, 0, 0.0, False)


def _unit(dimension: int) -> Gaussian:
    return independent(np.zeros(dimension), np.ones(dimension))


def _chunks(points: np.ndarray, size: int) -> list[np.ndarray]:
    """Padded with NaN, at which a climb stops at once."""
    padded = np.pad(points, ((0, -len(points) % size), (0, 0)), constant_values=np.nan)
    return list(padded.reshape(-1, size, points.shape[1]))


def _unchunked(results: list[Any], count: int) -> Any:
    def joined(*parts: np.ndarray) -> np.ndarray:
        return np.concatenate(parts, dtype=float if parts[0].dtype.kind == "f" else None)[:count]

    return jax.tree.map(joined, *results)


@dataclass(frozen=True)
class Target:
    runner: Runner
    log_density: LogDensity
    data: Any
    identity: tuple[object, ...] = ()  # the seed and the fit's name
    progress: Callable[[str], None] = lambda _: None
    rounding: float = 0.0  # the sd of the log density's rounding error, where that matters

    def named(self, *label: object) -> "Target":
        return replace(self, identity=(*self.identity, *label))

    def rng(self, *label: object) -> np.random.Generator:
        """Random numbers that depend on the label alone, not on the order of work."""
        digest = hashlib.sha256("\0".join(map(str, (*self.identity, *label))).encode()).digest()
        return np.random.default_rng(np.frombuffer(digest, np.uint32))

    def prepare(self, dimension: int) -> None:
        """Compile the stages side by side."""
        origin, unit = np.zeros(dimension), _unit(dimension)
        leg = Leg(_at_rest(origin, origin, 0.0), Metric.straight(unit), 1.0, 1, ())
        self.runner.prepare(Block(self.log_density), self.data, self._block_input(leg, leg.start, 0))
        self.runner.prepare(
            Climb(self.log_density, self.runner.lockstep), self.data, (unit, np.zeros((STARTS_A_CHUNK, dimension)), 1)
        )

    def prepare_apply(self, function: Callable[..., Any], dimension: int) -> None:
        self.runner.prepare(Apply(function, self.runner.lockstep), self.data, np.zeros((POINTS_A_CHUNK, dimension)))

    def apply(self, function: Callable[..., Any], positions: np.ndarray) -> Any:
        stage = Apply(function, self.runner.lockstep)
        return _unchunked(self.runner.map(stage, self.data, _chunks(positions, POINTS_A_CHUNK)), len(positions))

    def evaluate(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log density, −∞ where it or its gradient is not finite, and its gradient."""
        return self._climb(positions, _unit(positions.shape[1]), 1)[1:]

    def with_rounding(self, near: Gaussian) -> "Target":
        """Measured as what the gradients fail to predict, between points far closer together than `near` is wide."""
        points = near.colour(0.02 * self.rng("rounding").standard_normal((STARTS_A_CHUNK, len(near.mean))))
        points = self.runner.cast(points).astype(float)
        values, gradients = self.evaluate(points)
        unexplained = values - ((gradients + gradients[0]) / 2 * (points - points[0])).sum(1)
        return replace(self, rounding=min(1.0, float(np.nan_to_num(unexplained.std(), nan=1.0))))

    def states(self, positions: np.ndarray) -> list[Draws]:
        values, gradients = self.evaluate(positions)
        return [_at_rest(*each) for each in zip(positions, gradients, values, strict=True)]

    def climb(self, starts: np.ndarray, metric: Gaussian) -> tuple[np.ndarray, np.ndarray]:
        """Where the ascent from each start ends, and the log density there."""
        ends, heights, _ = self._climb(metric.whiten(starts), metric, MAX_CLIMB_STEPS)
        return metric.colour(ends), heights

    def _climb(self, whitened: np.ndarray, metric: Gaussian, steps: int) -> Any:
        items = [(metric, chunk, steps) for chunk in _chunks(whitened, STARTS_A_CHUNK)]
        return _unchunked(
            self.runner.map(Climb(self.log_density, self.runner.lockstep), self.data, items), len(whitened)
        )

    def advance(self, legs: Sequence[Leg]) -> list[tuple[Draws, float]]:
        """Each leg's draws and final step size."""
        blocks: list[list[Draws]] = [[] for _ in legs]
        step_sizes = [leg.step_size for leg in legs]
        for done in range(0, max(leg.length for leg in legs), BLOCK_DRAWS):
            active = {at: leg._replace(step_size=step_sizes[at]) for at, leg in enumerate(legs) if leg.length > done}
            items = [
                self._block_input(leg, take(blocks[at][-1], -1) if done else leg.start, done)
                for at, leg in active.items()
            ]
            results = self.runner.map(Block(self.log_density), self.data, items)
            for (at, leg), (draws, step_size) in zip(active.items(), results, strict=True):
                draws = take(draws, slice(leg.length - done))
                blocks[at].append(Draws(*leg.metric.colour(*draws[:3]), *draws[3:]))
                step_sizes[at] = float(step_size)
        return [(join(parts), step_size) for parts, step_size in zip(blocks, step_sizes, strict=True)]

    def _block_input(self, leg: Leg, start: Draws, done: int) -> BlockInput:
        rng = self.rng(*leg.label, done)
        return BlockInput(
            Draws(*leg.metric.whiten(*start[:3]), *start[3:]),
            leg.metric,
            leg.step_size,
            leg.target_acceptance * math.erfc(self.rounding / 2),  # rounding refuses some moves at any step size
            leg.depth,
            min(BLOCK_DRAWS, leg.length - done),
            leg.partition or Partition.among([leg.metric.gaussian], [0.0]),
            leg.region,
            rng.standard_normal((BLOCK_DRAWS, len(start.position))),
            rng.integers(2**32, size=(BLOCK_DRAWS, 2), dtype=np.uint32),
        )

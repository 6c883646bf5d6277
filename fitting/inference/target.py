"""A log density with its data: what plain Python calls to run the stages."""

import hashlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from fitting.inference.gaussian import DENSE_UP_TO, Gaussian, independent
from fitting.inference.metric import Metric
from fitting.inference.nuts import MAX_TREE_DEPTH
from fitting.inference.partition import Partition
from fitting.inference.runner import Runner
from fitting.inference.stages import Apply, Block, BlockInput, Chain, Climb, Draws, LogDensity

POINTS_A_CHUNK = 128
STARTS_A_CHUNK = 64
MAX_CLIMB_STEPS = 400
LOCKSTEP_BLOCKS = 16  # enough for an easy fit
DRAWS_TO_REPAY_A_LAUNCH = 64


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


def block_input(leg: Leg, rng: np.random.Generator, rounding: float = 0.0) -> BlockInput:
    return BlockInput(
        Chain.at(Draws(*leg.metric.whiten(*leg.start[:3]), *leg.start[3:]), leg.step_size),
        leg.length,
        leg.metric,
        leg.target_acceptance * math.erfc(rounding / 2),  # rounding refuses some moves at any step size
        leg.depth,
        leg.partition or Partition.among([leg.metric.gaussian], [0.0]),
        leg.region,
        rng.integers(2**32, size=2, dtype=np.uint32),
    )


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
    lockstep: bool = True  # whether to use the runner's lanes, if it has any
    blocks_run: Iterator[int] = field(default_factory=itertools.count)

    def named(self, *label: object) -> "Target":
        return replace(self, identity=(*self.identity, *label))

    def with_data(self, data: Any) -> "Target":
        return replace(self, data=data)

    def rng(self, *label: object) -> np.random.Generator:
        """Random numbers that depend on the label alone, not on the order of work."""
        digest = hashlib.sha256("\0".join(map(str, (*self.identity, *label))).encode()).digest()
        return np.random.default_rng(np.frombuffer(digest, np.uint32))

    def prepare(self, dimension: int) -> None:
        """Compile the stages side by side."""
        origin, unit = np.zeros(dimension), _unit(dimension)
        leg = Leg(_at_rest(origin, origin, 0.0), Metric.straight(unit), 1.0, 1, ())
        self.runner.prepare(Block(self.log_density, lockstep=False), self.data, block_input(leg, self.rng()))
        self.runner.prepare(
            Climb(self.log_density, lockstep=False), self.data, (unit, np.zeros((STARTS_A_CHUNK, dimension)), 1)
        )

    def prepare_apply(self, function: Callable[..., Any], dimension: int) -> None:
        self.runner.prepare(Apply(function), self.data, np.zeros((POINTS_A_CHUNK, dimension)))

    def apply(self, function: Callable[..., Any], positions: np.ndarray) -> Any:
        stage = Apply(function)
        return _unchunked(self.runner.map(stage, self.data, _chunks(positions, POINTS_A_CHUNK)), len(positions))

    def evaluate(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log density, −∞ where it or its gradient is not finite, and its gradient."""
        return self._climb(positions, _unit(positions.shape[1]), 1, lockstep=False)[1:]

    def with_rounding(self, near: Gaussian) -> "Target":
        """Measured as what the gradients fail to predict, between points far closer together than `near` is wide."""
        points = near.colour(0.02 * self.rng("rounding").standard_normal((STARTS_A_CHUNK, len(near.mean))))
        points = self.runner.cast(points).astype(float)
        _, values, gradients = self._climb(points, _unit(len(near.mean)), 1, lockstep=True)
        unexplained = values - ((gradients + gradients[0]) / 2 * (points - points[0])).sum(1)
        return replace(self, rounding=min(1.0, float(np.nan_to_num(unexplained.std(), nan=1.0))))

    def states(self, positions: np.ndarray) -> list[Draws]:
        values, gradients = self.evaluate(positions)
        return [_at_rest(*each) for each in zip(positions, gradients, values, strict=True)]

    def climb(self, starts: np.ndarray, metric: Gaussian) -> tuple[np.ndarray, np.ndarray]:
        """Where the ascent from each start ends, and the log density there."""
        ends, heights, _ = self._climb(metric.whiten(starts), metric, MAX_CLIMB_STEPS, lockstep=len(starts) > 1)
        return metric.colour(ends), heights

    def _climb(self, whitened: np.ndarray, metric: Gaussian, steps: int, *, lockstep: bool) -> Any:
        items = [(metric, chunk, steps) for chunk in _chunks(whitened, STARTS_A_CHUNK)]
        return _unchunked(self._map(Climb, items, lockstep), len(whitened))

    def _map(self, stage: type[Climb | Block], items: list[Any], lockstep: bool) -> list[Any]:
        lockstep = lockstep and self.lockstep and self.runner.lanes is not None
        return self.runner.map(stage(self.log_density, lockstep), self.data, items, lockstep=lockstep)

    def advance(self, legs: Sequence[Leg]) -> list[tuple[Draws, float]]:
        """Each leg's draws and final step size."""
        items = [block_input(leg, self.rng(*leg.label), self.rounding) for leg in legs]
        blocks: list[list[Draws]] = [[] for _ in legs]
        while active := [at for at, item in enumerate(items) if item.chain.drawn < item.length]:
            results = self._map(Block, [items[at] for at in active], self._suits_lanes(legs[0]))
            for at, (chain, draws) in zip(active, results, strict=True):
                blocks[at].append(take(draws, slice(chain.drawn - items[at].chain.drawn)))
                items[at] = items[at]._replace(chain=chain)
        return [
            (Draws(*item.metric.colour(*draws[:3]), *draws[3:]), item.chain.tuned_step_size)
            for item, draws in zip(items, map(join, blocks), strict=True)
        ]

    def _suits_lanes(self, leg: Leg) -> bool:
        """A core runs a small model's chain far faster than a lane does. So it takes short legs and hard fits."""
        small = len(leg.start.position) <= DENSE_UP_TO
        return not small or (leg.length >= DRAWS_TO_REPAY_A_LAUNCH and next(self.blocks_run) < LOCKSTEP_BLOCKS)

"""A log density with its data: what plain Python calls to run the compiled stages."""

import hashlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from fitting.inference.ascent import Climb, Climbed, ClimbInput
from fitting.inference.chains import Bias, ChainState, Sample, SampleInput
from fitting.inference.draws import Draws, join
from fitting.inference.gaussian import DENSE_UP_TO, Gaussian, standard_normal
from fitting.inference.metric import Metric
from fitting.inference.nuts import MAX_TREE_DEPTH
from fitting.inference.runner import Runner
from fitting.inference.stages import Apply, LogDensity
from fitting.inference.territory import Territory, everywhere

# Points come in chunks of one size, so that a stage compiles once. These repay a launch, and still fill every core.
POINTS_A_CHUNK = 128
STARTS_A_CHUNK = 64
MAX_CLIMB_STEPS = 400  # most climbs end within 150; `peaks` finishes the rest in a better metric
MAX_LEAPFROGS_A_DRAW = 2**MAX_TREE_DEPTH  # before any halving
LOCKSTEP_LAUNCHES = 16  # enough for an easy fit
DRAWS_TO_REPAY_LANES = 64


class Kernel(NamedTuple):
    """What warm-up tunes."""

    metric: Metric
    step_size: float
    leapfrogs: int = 1  # in a macro step


class ChainRun(NamedTuple):
    """A request for `length` further draws of one chain."""

    start: Draws
    kernel: Kernel
    length: int
    label: tuple[object, ...]  # names its random numbers
    target_acceptance: float = 0.0  # 0 keeps the step size fixed
    max_leapfrogs: int = MAX_LEAPFROGS_A_DRAW
    territory: Territory | None = None
    bias: Bias | None = None  # the draws' densities and gradients come back without it


class ChainResult(NamedTuple):
    draws: Draws
    step_size: float


def sample_input(run: ChainRun, rng: np.random.Generator, rounding: float = 0.0) -> SampleInput:
    metric, start = run.kernel.metric, run.start
    position, gradient, log_density = metric.whiten(start.position, start.gradient, start.log_density)
    bias = run.bias or Bias.tempered(len(position), 1.0)
    log_density, gradient = bias.added(position, log_density, gradient)
    return SampleInput(
        chain=ChainState.init(Draws(position, gradient, log_density), run.kernel.step_size),
        length=run.length,
        metric=metric,
        leapfrogs=run.kernel.leapfrogs,
        max_depth=max(1, round(math.log2(run.max_leapfrogs / run.kernel.leapfrogs))),
        target_acceptance=run.target_acceptance * math.erfc(rounding / 2),  # rounding refuses moves at any step size
        bias=bias,
        territory=run.territory or everywhere(len(position)),
        key=rng.integers(2**32, size=2, dtype=np.uint32),
    )


def _chunks(points: np.ndarray, size: int) -> list[np.ndarray]:
    """Padded with NaN, at which a climb stops at once."""
    padded = np.full((len(points) + -len(points) % size, points.shape[1]), np.nan)
    padded[: len(points)] = points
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
    identity: tuple[object, ...] = ()  # the seed, the fit's name, and the place in the work
    progress: Callable[[str], None] = lambda _: None
    rounding: float = 0.0  # the sd of the log density's rounding error, where that matters
    lockstep: bool = True  # whether to use the runner's lanes, if it has any
    launches: Iterator[int] = field(default_factory=itertools.count)

    def named(self, *label: object) -> "Target":
        return replace(self, identity=(*self.identity, *label))

    def with_data(self, data: Any) -> "Target":
        return replace(self, data=data)

    def rng(self, *label: object) -> np.random.Generator:
        """Random numbers that depend on the label alone, not on the order of work."""
        digest = hashlib.sha256("\0".join(map(str, (*self.identity, *label))).encode()).digest()
        return np.random.default_rng(np.frombuffer(digest, np.uint32))

    def prepare(self, dimension: int) -> None:
        """Start compiling the stages, side by side."""
        origin, unit, starts = np.zeros(dimension), standard_normal(dimension), np.zeros((STARTS_A_CHUNK, dimension))
        run = ChainRun(Draws(origin, origin, 0.0), Kernel(Metric.straight(unit), 1.0), 1, ())
        self.runner.prepare(Sample(self.log_density, lockstep=False), self.data, sample_input(run, self.rng()))
        self.runner.prepare(Climb(self.log_density, lockstep=False), self.data, ClimbInput(unit, starts, starts, 1))

    def prepare_apply(self, function: Callable[..., Any], dimension: int) -> None:
        self.runner.prepare(Apply(function), self.data, np.zeros((POINTS_A_CHUNK, dimension)))

    def apply(self, function: Callable[..., Any], positions: np.ndarray) -> Any:
        stage = Apply(function)
        return _unchunked(self.runner.map(stage, self.data, _chunks(positions, POINTS_A_CHUNK)), len(positions))

    def evaluate(self, positions: np.ndarray, *, lockstep: bool = False) -> Climbed:
        return self._climb(standard_normal(positions.shape[1]), positions, 0 * positions, 1, lockstep)

    def states(self, positions: np.ndarray) -> Draws:
        """From which chains can start."""
        at = self.evaluate(positions)
        return join([Draws(*each) for each in zip(positions, at.gradient, at.log_density, strict=True)], np.stack)

    def reevaluated(self, draws: Draws) -> Draws:
        """Draws [chain, draw] of a similar density, with this one's values and gradients."""
        at = self.evaluate(draws.flat().position)
        gradient, log_density = at.gradient.reshape(draws.gradient.shape), at.log_density.reshape(draws.energy.shape)
        return draws.moved(draws.position, gradient, log_density)

    def with_rounding(self, near: Gaussian) -> "Target":
        """Measured as what the gradients fail to predict, between points far closer together than `near` is wide."""
        points = near.unwhiten(0.02 * self.rng("rounding").standard_normal((STARTS_A_CHUNK, len(near.mean))))
        points = self.runner.cast(points).astype(float)
        at = self.evaluate(points, lockstep=True)
        unexplained = at.log_density - ((at.gradient + at.gradient[0]) / 2 * (points - points[0])).sum(1)
        return replace(self, rounding=min(1.0, float(np.nan_to_num(unexplained.std(), nan=1.0))))

    def climb(
        self, starts: np.ndarray, metric: Gaussian, held: np.ndarray | None = None, max_steps: int = MAX_CLIMB_STEPS
    ) -> Climbed:
        """Where the ascent from each start ends. `held` gives each climb a coordinate that it may not change."""
        normals = np.zeros(starts.shape) if held is None else metric.whitened_axes(held)
        ends = self._climb(metric, metric.whiten(starts), normals, max_steps, lockstep=len(starts) > 1)
        return ends._replace(position=metric.unwhiten(ends.position), gradient=metric.unwhiten_gradient(ends.gradient))

    def _climb(self, metric: Gaussian, starts: np.ndarray, held: np.ndarray, max_steps: int, lockstep: bool) -> Climbed:
        chunks = zip(_chunks(starts, STARTS_A_CHUNK), _chunks(held, STARTS_A_CHUNK), strict=True)
        items = [ClimbInput(metric, *chunk, max_steps) for chunk in chunks]
        return _unchunked(self._map(Climb, items, lockstep), len(starts))

    def sample(self, runs: Sequence[ChainRun]) -> list[ChainResult]:
        items = [sample_input(run, self.rng(*run.label), self.rounding) for run in runs]
        parts: list[list[Draws]] = [[] for _ in runs]
        while active := [at for at, item in enumerate(items) if item.chain.drawn < item.length]:
            launched = self._map(Sample, [items[at] for at in active], self._suits_lanes(runs[0]))
            for at, (chain, draws) in zip(active, launched, strict=True):
                parts[at].append(draws.take(slice(chain.drawn - items[at].chain.drawn)))
                items[at] = items[at]._replace(chain=chain)
        results = []
        for item, draws in zip(items, map(join, parts), strict=True):
            log_density, gradient = item.bias.removed(draws.position, draws.log_density, draws.gradient)
            draws = draws.moved(*item.metric.unwhiten(draws.position, gradient, log_density))
            results.append(ChainResult(draws, float(np.exp(item.chain.adaptation.log_step_size_average))))
        return results

    def _map(self, stage: type[Climb | Sample], items: list[Any], lockstep: bool) -> list[Any]:
        lockstep = lockstep and self.lockstep and self.runner.lanes is not None
        return self.runner.map(stage(self.log_density, lockstep), self.data, items, lockstep=lockstep)

    def _suits_lanes(self, run: ChainRun) -> bool:
        """A core runs a small model's chain far faster than a lane does. So it takes short runs and hard fits."""
        if len(run.start.position) > DENSE_UP_TO:
            return True
        return run.length >= DRAWS_TO_REPAY_LANES and next(self.launches) < LOCKSTEP_LAUNCHES

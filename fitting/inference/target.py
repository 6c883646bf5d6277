"""A log density with its data: what a fit's plain Python calls to have anything computed."""

import hashlib
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from fitting.inference.arrays import Static
from fitting.inference.arrow import AnyMetric, ArrowMetric, Block
from fitting.inference.ascent import Climbed, Start, Terrain
from fitting.inference.chains import Bias, Chain, Plan, adaptation_from
from fitting.inference.cores import chunks, joined
from fitting.inference.density import POINTS_AT_ONCE, Density, Stages, evaluation, stages_of
from fitting.inference.draws import Draws
from fitting.inference.gaussian import DENSE_UP_TO, Gaussian
from fitting.inference.metric import Metric
from fitting.inference.nuts import MAX_TREE_DEPTH
from fitting.inference.patience import Patience
from fitting.inference.programs import cast
from fitting.inference.runner import Runner, together
from fitting.inference.stages import LogDensity
from fitting.inference.territory import Territory, everywhere
from fitting.progress import Progress

MAX_CLIMB_STEPS = 400  # most climbs end within 150; `peaks` finishes the rest in a better metric
MAX_LEAPFROGS_A_DRAW = 2**MAX_TREE_DEPTH  # before any halving
_CLIMBS_TO_REPAY_LANES = 16  # a core finishes fewer before a launch could begin
_ROUNDING_POINTS = 64
LEAST_DRAWS = 20  # of a chain that is cut short: enough for a metric, and for diagnostics


class Kernel(NamedTuple):
    """What warm-up tunes."""

    metric: AnyMetric
    step_size: Any  # or one for each chain
    leapfrogs: int = 1  # in a macro step


class Chains(NamedTuple):
    """A request for `length` further draws from each of `starts`."""

    starts: Draws
    kernel: Kernel
    length: int
    target_acceptance: float = 0.0  # 0 keeps the step size fixed
    max_leapfrogs: int = MAX_LEAPFROGS_A_DRAW
    territory: Territory | None = None
    bias: Bias | None = None  # the draws' densities and gradients come back without it
    may_be_cut_short: bool = False  # if time runs out


def applied(density: Density, function: Static[Callable[..., Any]], positions: Any) -> Any:
    return density.apply(function.value, positions)


@dataclass(frozen=True)
class Target:
    runner: Runner
    density: Density
    dimension: int
    patience: Patience
    identity: tuple[object, ...] = ()  # the seed, the fit's name, and the place in the work
    blocks: tuple[Block, ...] = ()  # of effects, which are the last coordinates
    progress: Progress = Progress()  # noqa: RUF009
    deadline: float = math.inf  # by `time.monotonic`
    rounding: float = 0.0  # the sd of the log density's rounding error, where that matters

    @classmethod
    def of(
        cls, runner: Runner, log_density: LogDensity, data: Any, dimension: int, identity: tuple[object, ...] = ()
    ) -> Target:
        density, lanes = Density(stages_of(log_density), data, runner.cores), runner.lanes.count if runner.lanes else 0
        return cls(runner, density, dimension, Patience.of_a_fit(lanes, dimension), identity)

    @property
    def data(self) -> Any:
        return self.density.data

    @property
    def stages(self) -> Stages:
        return self.density.stages

    @property
    def log_density(self) -> Any:
        return self.stages.climb.log_density

    @property
    def population_size(self) -> int:
        """The number of coordinates that are not effects."""
        return self.dimension - sum(block.units * len(block.log_sds) for block in self.blocks)

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() > self.deadline

    def straight_metric(self, population: Gaussian) -> AnyMetric:
        """Any effects are as under their prior."""
        metric = Metric.straight(population)
        return ArrowMetric.standard(metric, self.blocks) if self.blocks else metric

    def with_no_effects(self, population: np.ndarray) -> np.ndarray:
        return np.pad(population, ((0, 0), (0, self.dimension - population.shape[1])))

    @property
    def computes_in_lanes(self) -> bool:
        """Routines on other metrics than a dense one take shapes that depend on the draws, so the cores run them."""
        is_dense = self.dimension <= DENSE_UP_TO and not self.blocks
        return bool(self.runner.lanes and self.runner.lanes.run_routines and is_dense)

    def named(self, *label: object) -> Target:
        return replace(self, identity=(*self.identity, *label))

    def with_data(self, data: Any) -> Target:
        return replace(self, density=replace(self.density, data=data))

    def for_next_step(self) -> Target:
        """See `Patience.for_next_step`."""
        return replace(self, patience=self.patience.for_next_step())

    def on_cores(self) -> Target:
        """For chains, that is."""
        return replace(self, patience=Patience.none())

    def key(self, *label: object) -> np.ndarray:
        """For random numbers that depend on the label alone, not on the order of work."""
        digest = hashlib.sha256("\0".join(map(str, (*self.identity, *label))).encode()).digest()
        return np.frombuffer(digest, np.uint32, 2)

    def rng(self, *label: object) -> np.random.Generator:
        return np.random.default_rng(self.key(*label))

    def room(self, count: int, rooms: Sequence[int]) -> int:
        """How long an array of `count` things should be for a routine. Lanes are compiled only for `rooms`."""
        return next((room for room in rooms if room >= count), count) if self.computes_in_lanes else count

    async def compute[T](self, routine: Callable[..., T], *arguments: Any) -> T:
        return await self.runner.compute(routine, *arguments)

    async def apply(self, function: Callable[..., Any], positions: np.ndarray) -> Any:
        """A function of (position, data), at each of `positions`."""
        parts = chunks(positions, POINTS_AT_ONCE) if self.computes_in_lanes else [positions]
        results = await together(self.compute(applied, self.density, Static(function), part) for part in parts)
        return joined(results, len(positions))

    async def states(self, positions: np.ndarray) -> Draws:
        """From which chains can start. They have the chains' own rounding."""
        at = await self._climb(*evaluation(self.data, positions))
        return Draws.of(positions, at.gradient, at.log_density)

    async def reevaluated(self, draws: Draws) -> Draws:
        """Draws [chain, draw] of a similar density, with this one's values and gradients."""
        at = Draws((await self.states(draws.flat().position)).table.reshape(draws.table.shape))
        return Draws.of(at.position, at.gradient, at.log_density, draws.statistics)

    async def with_rounding(self, near: Gaussian) -> Target:
        """Measured as what the gradients fail to predict, between points far closer together than `near` is wide."""
        points = near.unwhiten(0.02 * self.rng("rounding").standard_normal((_ROUNDING_POINTS, len(near.mean))))
        points = self.with_no_effects(points)
        at = await self.states(cast(points, self.runner.precision).astype(float))
        unexplained = at.log_density - ((at.gradient + at.gradient[0]) / 2 * (at.position - at.position[0])).sum(1)
        return replace(self, rounding=min(1.0, float(np.nan_to_num(unexplained.std(), nan=1.0))))

    async def climb(
        self, starts: np.ndarray, metric: Gaussian, held: np.ndarray | None = None, max_steps: int = MAX_CLIMB_STEPS
    ) -> Climbed:
        """Where the ascent from each whitened start ends, whitened too. `held` gives each a fixed coordinate."""
        normals = np.zeros(starts.shape) if held is None else metric.whitened_axes(held)
        return await self._climb(Terrain(self.data, metric, max_steps), Start(starts, normals))

    async def _climb(self, terrain: Terrain, starts: Start) -> Climbed:
        return await self.runner.walk(
            self.stages.climb, terrain, starts, in_lanes=len(starts.point) >= _CLIMBS_TO_REPAY_LANES
        )

    def inputs(self, chains: Chains) -> tuple[Plan, Chain]:
        (count,), kernel = chains.starts.shape, chains.kernel
        plan = Plan(
            data=self.data,
            metric=kernel.metric,
            territory=chains.territory or everywhere(self.population_size),
            length=chains.length,
            leapfrogs=kernel.leapfrogs,
            max_depth=max(1, round(math.log2(chains.max_leapfrogs / kernel.leapfrogs))),
            # Rounding refuses moves at any step size.
            target_acceptance=chains.target_acceptance * math.erfc(self.rounding / 2),
            patience=self.patience.a_run,
        )
        keys = self.rng("chains").integers(2**32, size=(count, 2), dtype=np.uint32)
        bias = chains.bias or Bias.tempered(count, self.dimension, 1.0)
        return plan, Chain(
            chains.starts, np.zeros(count, int), adaptation_from(np.full(count, kernel.step_size)), bias, keys
        )

    async def sample(self, chains: Chains) -> tuple[Draws, np.ndarray]:
        """The draws [chain, draw], and each chain's tuned step size."""
        plan, rows = self.inputs(chains)
        table = np.empty((len(rows.drawn), chains.length, rows.last.table.shape[-1]))
        short, step_sizes = np.arange(len(table)), np.empty(len(table))
        while True:
            if chains.may_be_cut_short and self.out_of_time:
                plan = plan._replace(length=min(plan.length, max(LEAST_DRAWS, int(rows.drawn.min()) + 1)))
            wanted = plan.length - rows.drawn.min()
            new = await self.runner.walk(self.stages.sample, plan, rows, wanted, in_lanes=plan.patience > 0)
            for chain, before, count, draws in zip(short, rows.drawn, new.count, new.draws.table, strict=True):
                table[chain, before : before + count] = draws[:count]
            self.progress.advance(new.count.sum())
            if plan.patience:
                self.patience.spend(spent := int(new.spent.max()))
                plan = plan._replace(patience=max(0, plan.patience - spent))
            step_sizes[short], drawn = np.exp(new.adaptation[:, 1]), rows.drawn + new.count
            if not (going := drawn < plan.length).any():
                return Draws(table[:, : plan.length]), step_sizes
            last = np.where(new.count[:, None] > 0, table[short, drawn - 1], rows.last.table)
            rows = rows._replace(last=Draws(last), drawn=drawn, adaptation=new.adaptation)
            rows, short = jax.tree.map(lambda leaf, going=going: leaf[going], rows), short[going]

"""The kept draws of one region, as they grow: their diagnostics, and the mass that they give."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from fitting.inference.arrays import namespace
from fitting.inference.diagnostics import Diagnostics, diagnose
from fitting.inference.draws import Draws
from fitting.inference.evidence import PROPOSALS, Evidence, log_mean_exp, mass
from fitting.inference.gaussian import DENSE_UP_TO
from fitting.inference.patience import Patience
from fitting.inference.posterior import SampledRegion
from fitting.inference.regions import Region
from fitting.inference.runner import together
from fitting.inference.target import Target

ROOMS = 1000, 4000  # for the length of chains that are examined
STUCK_ACCEPTANCE = 0.2  # a quarter of what adaptation aims for
REWEIGH_AFTER = 1.5  # times the draws. Fewer would hardly lower the error
STONE_SHARE = 0.2  # of the length, for each stepping stone. Together they cost about a quarter of what the draws did
MIN_LENGTH_FOR_STONES = 250  # shorter chains could not follow a ridge anyway
MAX_STONE_LENGTH = 500  # gives an error of about 0.1 nats on the steepest ridges


async def _positions(positions: np.ndarray) -> np.ndarray:
    return positions


async def _own_log_density(draws: Draws) -> np.ndarray:
    return draws.log_density


class Readings(NamedTuple):
    """What is computed from each draw."""

    monitor: Callable[[np.ndarray], Awaitable[np.ndarray]] = _positions  # the quantities that must converge
    # Chains may run on a cheaper approximation, and their draws are then resampled to match this.
    exact_log_density: Callable[[Draws], Awaitable[np.ndarray]] = _own_log_density


class _Kept(NamedTuple):
    """Each field is [chain, draw, ...]."""

    draws: Draws
    values: np.ndarray  # of the monitored quantities
    exact_log_density: np.ndarray


class Stratum:
    """`region` is where its chains go on from, and may be retuned between extensions."""

    def __init__(self, target: Target, region: Region, chains: int, readings: Readings) -> None:
        self.target, self.region, self.chains, self.readings = target, region, chains, readings
        self._kept: _Kept | None = None
        self._mass, self._weighed_at, self.effort = Evidence(np.nan, np.nan), 0, 0

    @property
    def length(self) -> int:
        return 0 if self._kept is None else self._kept.values.shape[1]

    async def draw(self, patience: Patience, length: int) -> Draws:
        target = replace(self.target.named("draws", self.length), patience=patience)
        return (await target.sample(self.region.chains(length, self.chains)))[0]

    def inherit(self, parent: Stratum) -> None:
        """Keep those of the parent's draws that lie in this territory. A chain's visits to it are a chain too."""
        assert parent._kept is not None and self.region.territory is not None
        positions = parent._kept.draws.position
        inside = np.flatnonzero(self.region.territory.contains(positions.reshape(-1, positions.shape[-1])))
        dealt = np.unravel_index(inside[len(inside) % self.chains :].reshape(self.chains, -1), positions.shape[:2])
        self._kept = jax.tree.map(lambda field: field[dealt], parent._kept)

    async def extend(self, draws: Draws) -> None:
        values, exact = await together(
            [self.readings.monitor(draws.flat().position), self.readings.exact_log_density(draws)]
        )
        kept = _Kept(draws, values.reshape(*draws.shape, -1), exact)
        if self._kept is not None:
            kept = jax.tree.map(lambda *parts: np.concatenate(parts, 1), self._kept, kept)
        self._kept, self.region = kept, self.region._replace(draws=kept.draws)

        draws, values = kept.draws, kept.values
        self._log_weights = kept.exact_log_density - kept.draws.log_density
        if self._log_weights.any():
            chosen = _resampled(self._log_weights, self.target.rng("resample"))
            exact_draws = Draws.of(draws.position, draws.gradient, kept.exact_log_density, draws.statistics)
            draws, values = exact_draws.take(chosen), values[chosen]

        columns = np.zeros((self.chains, self.target.room(self.length, ROOMS), values.shape[-1] + 2))
        columns[:, : self.length, :-2] = values
        columns[:, : self.length, -2], columns[:, : self.length, -1] = draws.log_density, draws.statistics.acceptance
        diagnostics, sticks = await self.target.compute(examine, columns, self.length)
        self.sampled = SampledRegion(draws, values, diagnostics, bool(sticks), float(self.region.kernel.step_size))

    async def mass(self) -> Evidence:
        if self.length >= REWEIGH_AFTER * self._weighed_at:
            await self.weigh(effort=1)
        return self._mass

    async def weigh(self, effort: int) -> None:
        """`effort` multiplies the proposals, and the length of any stepping stones."""
        # In many dimensions no Gaussian is close, and the few stones that are affordable would not span the gap.
        stone_length = 0
        if self.target.dimension <= DENSE_UP_TO and self.length >= MIN_LENGTH_FOR_STONES:
            stone_length = min(int(STONE_SHARE * self.length), MAX_STONE_LENGTH)
        target = self.target.named("mass", self.length, effort)
        found = await mass(target, self.region, effort * stone_length, effort * PROPOSALS)
        self._mass, self._weighed_at = found._replace(log=found.log + log_mean_exp(self._log_weights)), self.length
        self.effort = effort


def examine(columns: Any, length: Any) -> tuple[Diagnostics, Any]:
    """A routine, of [chain, draw, the quantities, then the log density, then the acceptance]."""
    return diagnose(columns[..., :-2], length), _sticks(columns[:, :-1, :-1], columns[:, 1:, -1], length - 1)


def _sticks(origins: Any, acceptance: Any, length: Any) -> Any:
    """Whether moves are nearly all refused from either tail of a quantity, or of the log density.

    Chains stall like this at the neck of a funnel, often without diverging, and miss the mass beyond it.
    """
    numpy, count = namespace(origins), len(origins) * length
    filled = (numpy.arange(origins.shape[1]) < length)[:, None]
    origins = numpy.where(filled, origins, np.inf).transpose(2, 0, 1).reshape(origins.shape[2], -1)
    few = numpy.minimum(numpy.maximum(40, count // 100), count // 2)
    ordered = numpy.sort(origins)
    low, high = ordered[:, few - 1, None], ordered[:, count - few, None]
    tails = numpy.stack([origins <= low, (origins >= high) & (origins < np.inf)])
    return ((tails * acceptance.ravel()).sum(-1) < STUCK_ACCEPTANCE * tails.sum(-1)).any()


def _resampled(log_weights: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Indices that skip or repeat each chain's draws in proportion to weight, in order: systematic resampling."""
    chains, length = log_weights.shape
    totals = np.cumsum(np.exp(log_weights - log_weights.max()), 1)
    draws = [np.searchsorted(total, (np.arange(length) + rng.random()) * total[-1] / length) for total in totals]
    return np.arange(chains)[:, None], np.minimum(draws, length - 1)

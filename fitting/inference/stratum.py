"""The kept draws of one region, as they grow: their diagnostics, and the mass that they give."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from fitting.inference.diagnostics import diagnose
from fitting.inference.draws import Draws
from fitting.inference.evidence import Evidence, log_mean_exp, mass
from fitting.inference.gaussian import DENSE_UP_TO
from fitting.inference.posterior import SampledRegion
from fitting.inference.regions import Region
from fitting.inference.target import ChainRun, Target

REWEIGH_AFTER = 1.5  # times the draws. Fewer would hardly lower the error
STONE_SHARE = 0.2  # of the length, for each stepping stone. Together they cost about a quarter of what the draws did
MIN_LENGTH_FOR_STONES = 250  # shorter chains could not follow a ridge anyway
MAX_STONE_LENGTH = 500  # gives an error of about 0.1 nats on the steepest ridges


class Readings(NamedTuple):
    """What is computed from each draw."""

    monitor: Callable[[np.ndarray], np.ndarray] = lambda positions: positions  # the quantities that must converge
    # Chains may run on a cheaper approximation, and their draws are then resampled to match this.
    exact_log_density: Callable[[Draws], np.ndarray] = lambda draws: draws.log_density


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
        self._mass, self._weighed_at = Evidence(np.nan, np.nan), 0

    @property
    def length(self) -> int:
        return 0 if self._kept is None else self._kept.values.shape[1]

    def runs(self, length: int) -> list[ChainRun]:
        return self.region.runs(length, self.chains, (*self.target.identity, self.length))

    def inherit(self, parent: "Stratum") -> None:
        """Keep those of the parent's draws that lie in this territory. A chain's visits to it are a chain too."""
        assert parent._kept is not None and self.region.territory is not None
        positions = parent._kept.draws.position
        inside = np.flatnonzero(self.region.territory.unpadded().contains(positions.reshape(-1, positions.shape[-1])))
        dealt = np.unravel_index(inside[len(inside) % self.chains :].reshape(self.chains, -1), positions.shape[:2])
        self._kept = jax.tree.map(lambda field: field[dealt], parent._kept)

    def extend(self, draws: Draws) -> None:
        values = self.readings.monitor(draws.flat().position).reshape(*draws.log_density.shape, -1)
        kept = _Kept(draws, values, self.readings.exact_log_density(draws))
        if self._kept is not None:
            kept = jax.tree.map(lambda *parts: np.concatenate(parts, 1), self._kept, kept)
        self._kept, self.region = kept, self.region._replace(draws=kept.draws)

        draws, values = kept.draws._replace(log_density=kept.exact_log_density), kept.values
        self._log_weights = kept.exact_log_density - kept.draws.log_density
        if self._log_weights.any():
            chosen = _resampled(self._log_weights, self.target.rng("resample"))
            draws, values = draws.take(chosen), values[chosen]
        self.sampled = SampledRegion(draws, values, diagnose(values), self.region.kernel.step_size)

    def mass(self) -> Evidence:
        if self.length >= REWEIGH_AFTER * self._weighed_at:
            # In many dimensions no Gaussian is close, and the few stones that are affordable would not span the gap.
            dense = self.region.draws.position.shape[-1] <= DENSE_UP_TO
            stone_length = 0
            if dense and self.length >= MIN_LENGTH_FOR_STONES:
                stone_length = min(int(STONE_SHARE * self.length), MAX_STONE_LENGTH)
            found = mass(self.target.named("mass", self.length), self.region, stone_length)
            self._mass, self._weighed_at = found._replace(log=found.log + log_mean_exp(self._log_weights)), self.length
        return self._mass


def _resampled(log_weights: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Indices that skip or repeat each chain's draws in proportion to weight, in order: systematic resampling."""
    chains, length = log_weights.shape
    totals = np.cumsum(np.exp(log_weights - log_weights.max()), 1)
    draws = [np.searchsorted(total, (np.arange(length) + rng.random()) * total[-1] / length) for total in totals]
    return np.arange(chains)[:, None], np.minimum(draws, length - 1)

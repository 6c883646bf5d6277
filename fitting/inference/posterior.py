"""What the engine returns: each region's draws, diagnostics and weight, their modes, and the search's effort."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fitting.inference.diagnostics import Diagnostics
from fitting.inference.draws import Draws
from fitting.inference.evidence import Evidence
from fitting.inference.search import Effort

MATTERS = 0.01  # a lighter region is pooled, but need not converge
NEGLIGIBLE = 0.001  # a few of the pooled draws at most


class SampledRegion(NamedTuple):
    draws: Draws  # [chain, draw]
    values: np.ndarray  # the monitored quantities [chain, draw, quantity]
    diagnostics: Diagnostics
    sticks: bool
    step_size: float
    mass: Evidence = Evidence(0.0, 0.0)
    weight: float = 1.0

    @property
    def length(self) -> int:
        return self.values.shape[1]


class Mode(NamedTuple):
    regions: tuple[int, ...]
    weight: float
    arrivals: int  # the separate attempts of the search that reached it
    first_round: int  # in which it was found, from 1


class Pooling(NamedTuple):
    """For each place in a pooled chain: the region, and the draw within that region's chain."""

    region: np.ndarray
    draw: np.ndarray

    def __call__(self, by_region: Sequence[np.ndarray]) -> np.ndarray:
        """Pools arrays [chain, draw, ...]."""
        if len(by_region) == 1:
            return by_region[0]
        starts = np.cumsum([0, *(each.shape[1] for each in by_region)])
        return np.concatenate(by_region, 1)[:, starts[self.region] + self.draw]


def pooling(regions: Sequence[SampledRegion], rng: np.random.Generator) -> Pooling:
    """Regions are interleaved at random, in proportion to weight. Each keeps its own order."""
    heaviest = max(each.weight for each in regions)
    total = min(each.length / each.weight for each in regions if each.weight >= min(MATTERS, heaviest))
    counts = [min(each.length, round(total * each.weight)) for each in regions]
    region = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    draw = np.zeros(len(region), int)
    for number, (each, count) in enumerate(zip(regions, counts, strict=True)):
        draw[region == number] = np.arange(count) * each.length // max(count, 1)
    return Pooling(region, draw)


def total_mass(regions: Sequence[SampledRegion]) -> Evidence:
    log = np.logaddexp.reduce([each.mass.log for each in regions])
    errors = [np.exp(each.mass.log - log) * each.mass.se for each in regions]
    return Evidence(float(log), float(np.linalg.norm(errors)))


class Posterior(NamedTuple):
    regions: list[SampledRegion]  # heaviest first
    modes: list[Mode]  # heaviest first
    effort: Effort
    ran_out_of_time: bool = False

    @property
    def evidence(self) -> Evidence:
        return total_mass(self.regions)

    def thinned(self, every: int) -> Posterior:
        """Its diagnostics stay those of the whole chains."""
        kept = np.s_[:, ::every]
        regions = [each._replace(draws=each.draws.take(kept), values=each.values[kept]) for each in self.regions]
        return self._replace(regions=regions)

    @property
    def mattering(self) -> list[SampledRegion]:
        return [each for each in self.regions if each.weight >= MATTERS]

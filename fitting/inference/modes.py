"""From regions to modes. Regions are the sampler's own business: one wide mode may take several."""

import itertools
from collections.abc import Sequence

import numpy as np

from fitting.inference.cuts import has_valley
from fitting.inference.peaks import Lead
from fitting.inference.posterior import Mode, SampledRegion
from fitting.inference.search import arrivals

_DRAWS = 500  # of each chain, which is plenty for a histogram


def find_modes(regions: Sequence[SampledRegion], leads: Sequence[frozenset[Lead]]) -> list[Mode]:
    mode_of = _labels(regions) if len(regions) > 1 else np.zeros(1)
    modes = []
    for label in np.unique(mode_of):
        members = tuple(np.flatnonzero(mode_of == label).tolist())
        own = frozenset().union(*(leads[at] for at in members))
        weight = sum(regions[at].weight for at in members)
        modes.append(Mode(members, weight, arrivals(own), 1 + min((lead.round for lead in own), default=0)))
    return sorted(modes, key=lambda mode: -mode.weight)


def _labels(regions: Sequence[SampledRegion]) -> np.ndarray:
    """Two regions are of one mode unless the pooled draws of some quantity have a valley between them."""
    values = [each.values[:, :: -(-each.length // _DRAWS)].reshape(-1, each.values.shape[-1]) for each in regions]
    centres, sds = [np.sort(each.T)[:, len(each) // 2] for each in values], [each.std(0) for each in values]
    weights = np.concatenate(
        [np.full(len(own), each.weight / len(own)) for each, own in zip(regions, values, strict=True)]
    )
    pooled, mode_of = np.concatenate(values), np.arange(len(regions))
    for one, other in itertools.combinations(range(len(regions)), 2):
        telling = np.flatnonzero(np.abs(centres[one] - centres[other]) > sds[one] + sds[other])
        if not any(has_valley(pooled[:, at], centres[one][at], centres[other][at], weights) for at in telling):
            mode_of[mode_of == mode_of[other]] = mode_of[one]
    return mode_of

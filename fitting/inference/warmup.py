"""Warm-up, in Stan's manner: windows of draws that tune the step size, with a new metric after each."""

from collections.abc import Iterable, Sequence

import numpy as np

from fitting.inference.draws import join
from fitting.inference.gaussian import Gaussian
from fitting.inference.metric import Metric
from fitting.inference.peaks import Lead
from fitting.inference.regions import Region
from fitting.inference.target import MAX_LEAPFROGS_A_DRAW, Kernel, Target
from fitting.inference.territory import divide

# Windows can be far shorter than Stan's, because the metric learns from gradients too.
TRIAL_CHAINS = 2
# Draws, and the most leapfrog steps in each. Most trials are thrown away, and many warm-ups, so they are kept cheap.
TRIAL_WINDOWS = ((20, 32), (30, 64), (50, 128))
WINDOWS = ((75, 128), (125, 256))
STEP_SIZE_WINDOW = 40


def starting_at(target: Target, start: Gaussian, leads: Iterable[Lead] = ()) -> Region:
    """One chain at the mean of `start`, which is also its metric."""
    step_size = len(start.mean) ** -0.25  # the scaling that suits a Gaussian (Beskos et al. 2013)
    state = target.states(start.mean[None])
    return Region(Kernel(Metric.straight(start), step_size), state.take(None), frozenset(leads))


def try_out(target: Target, regions: list[Region]) -> list[Region]:
    """A brief warm-up, enough to tell where chains settle and roughly what mass is there."""
    return warm_up(target.named("trial"), regions, TRIAL_CHAINS, TRIAL_WINDOWS)


def warm_up(target: Target, regions: list[Region], chains: int, windows: Sequence[tuple[int, int]]) -> list[Region]:
    """Chains may wander, so there may be more regions afterwards, or two in one place."""
    for window, (length, max_leapfrogs) in enumerate(windows):
        regions = adapt(target.named("window", window), regions, length, chains, max_leapfrogs)
        if window == len(windows) - 1:
            regions = [part for region in regions for part in region.by_place()]
        regions = [region.refitted() for region in regions]
    return regions


def confined(regions: list[Region]) -> list[Region]:
    """Each with a territory, and only the draws that lie in it. A region that is left with none is dropped."""
    territories = divide([each.envelope().linearised() for each in regions], [each.log_mass for each in regions])
    kept = []
    for at, (region, territory) in enumerate(zip(regions, territories, strict=True)):
        if not territory.unpadded().contains(region.draws.flat().position).any():
            return confined(regions[:at] + regions[at + 1 :])
        kept.append(region.within(territory))
    return kept


def adapt(
    target: Target, regions: list[Region], length: int, chains: int, max_leapfrogs: int = MAX_LEAPFROGS_A_DRAW
) -> list[Region]:
    """One window in each region: its new draws, and the step size that they tuned."""
    runs = [
        run._replace(target_acceptance=region.target_acceptance, max_leapfrogs=max_leapfrogs)
        for at, region in enumerate(regions)
        for run in region.runs(length, chains, (at,))
    ]
    results, adapted = target.sample(runs), []
    for at, region in enumerate(regions):
        own = results[at * chains : (at + 1) * chains]
        step_size = float(np.exp(np.mean([np.log(result.step_size) for result in own])))
        draws = join([result.draws for result in own], np.stack)
        adapted.append(region._replace(kernel=region.kernel._replace(step_size=step_size), draws=draws))
    return adapted

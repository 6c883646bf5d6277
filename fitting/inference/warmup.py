"""Warm-up, in Stan's manner: windows of draws that tune the step size, with a new metric after each."""

from collections.abc import Iterable, Sequence

import numpy as np

from fitting.inference.chains import Bias
from fitting.inference.gaussian import Gaussian
from fitting.inference.peaks import Lead
from fitting.inference.regions import Region
from fitting.inference.runner import together
from fitting.inference.target import MAX_LEAPFROGS_A_DRAW, Kernel, Target
from fitting.inference.territory import divide

# Windows can be far shorter than Stan's, because the metric learns from gradients too.
TRIAL_CHAINS = 2
# Draws, and the most leapfrog steps in each. Most trials are thrown away, and many warm-ups, so they are kept cheap.
TRIAL_WINDOWS = ((20, 32), (30, 64), (50, 128))
WINDOWS = ((75, 128), (125, 256))
WINDOWS_WITH_EFFECTS = ((50, 64), (75, 128), (100, 256))  # one more, since the sds must first grow
STEP_SIZE_WINDOW = 40


async def starting_at(target: Target, start: Gaussian, leads: Iterable[Lead] = ()) -> Region:
    """One chain at the mean of `start`, which is also its metric."""
    step_size = target.dimension**-0.25  # the scaling that suits a Gaussian (Beskos et al. 2013)
    state = await target.states(target.with_no_effects(start.mean[None]))
    return Region(Kernel(target.straight_metric(start), step_size), state.take(None), frozenset(leads))


async def warm_up(target: Target, region: Region, chains: int, windows: Sequence[tuple[int, int]]) -> list[Region]:
    """Chains may wander, so there may be several regions afterwards."""
    for window, (length, max_leapfrogs) in enumerate(windows):
        if window:
            region = await region.refitted(target)
        region = await adapt(target.named("window", window), region, length, chains, max_leapfrogs)
    return await together(part.refitted(target) for part in region.by_place())


def confined(regions: list[Region]) -> list[Region]:
    """Each with a territory, and only the draws that lie in it. A region that is left with none is dropped."""
    territories = divide([each.envelope.linearised() for each in regions], [each.log_mass for each in regions])
    kept = [region.within(territory) for region, territory in zip(regions, territories, strict=True)]
    for at, region in enumerate(kept):
        if not region.draws.log_density.size:
            return confined(regions[:at] + regions[at + 1 :])
    return kept


async def adapt(
    target: Target,
    region: Region,
    length: int,
    chains: int,
    max_leapfrogs: int = MAX_LEAPFROGS_A_DRAW,
    bias: Bias | None = None,
) -> Region:
    """After one window: with its new draws, and the step size that they tuned."""
    request = region.chains(length, chains)._replace(
        target_acceptance=region.target_acceptance, max_leapfrogs=max_leapfrogs, bias=bias
    )
    draws, step_sizes = await target.sample(request)
    return region._replace(draws=draws).with_step_size(np.exp(np.log(step_sizes).mean()))

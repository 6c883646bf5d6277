"""Participant and item effects: the full model starts from the regions of the pooled one."""

import math
from itertools import batched

import numpy as np

from fitting.inference.arrow import Block
from fitting.inference.gaussian import Gaussian
from fitting.inference.posterior import Posterior
from fitting.inference.runner import together
from fitting.inference.search import Found, search_with_effects
from fitting.inference.target import Target
from fitting.inference.warmup import starting_at
from fitting.pipeline.centring import centred
from fitting.settings import Settings
from fitting.study import Study
from fitting.study.derived import Derived

MAX_DISMISSED = 3  # light regions that get a second trial, since ignoring how people differ overstates the gaps
MAX_BLOCK = 32  # effects of one person whose correlations the metric learns
START_LOG_SD, START_WIDTH = -1.5, 0.2  # small, so that the pooled fit is nearly right
STORED_NUMBERS = 3_000_000


def blocks_of(study: Study) -> tuple[Block, ...]:
    """Each group's effects, in the order of the position."""
    layout, blocks = study.layout, []
    places = {each.name: place for each, place in zip(layout.variables, study.model.places(), strict=True)}
    for group in layout.groups:
        sds = [places[effects.named("sd", group)] for effects in layout.varying if group in effects.groups]
        coordinates = [at for place in sds for at in range(place.start, place.stop)]
        blocks += [Block(len(layout.levels[group]), part) for part in batched(coordinates, MAX_BLOCK, strict=False)]
    return tuple(blocks)


async def with_effects(
    study: Study, target: Target, pooled: Found, spread: Gaussian, chains: int
) -> tuple[Target, Found]:
    """Begin where the pooled fit settled, with everyone alike."""
    added = np.arange(study.layout.pooled_size, study.layout.population_size)
    is_sd = np.isin(added, [at for block in target.blocks for at in block.log_sds])
    mean, scale = np.where(is_sd, START_LOG_SD, 0), np.full(len(added), START_WIDTH)
    regions = [*pooled.regions, *pooled.dismissed[:MAX_DISMISSED]]
    places = [region.kernel.metric.linearised().extended(mean, scale) for region in regions]
    target = await centred(target, places[0])
    starts = await together(
        starting_at(target, place, region.leads) for place, region in zip(places, regions, strict=True)
    )
    others = target.dimension - len(spread.mean)
    spread = spread.extended(np.zeros(others), np.ones(others))
    return target, await search_with_effects(target, spread, chains, starts, pooled)


def small_enough(study: Study, posterior: Posterior, settings: Settings) -> Posterior:
    """Long chains of many individuals' values are thinned, to no fewer draws than four times the target ESS."""
    if not (study.has_effects or study.structure.classes) or settings.draws:
        return posterior
    length = max(each.length for each in posterior.regions)
    dims = Derived.of(study).dims.values()
    numbers = sum(math.prod(len(study.layout.labels(dim)) for dim in own) for own in dims)
    kept = max(STORED_NUMBERS / numbers, 4 * (settings.target_ess or 0)) / settings.chains
    return posterior.thinned(max(1, int(length // kept)))

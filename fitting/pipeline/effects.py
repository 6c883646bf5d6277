"""Participant and item effects: the full model starts from the regions of the pooled one."""

from itertools import batched

import numpy as np

from fitting.inference.arrow import Block
from fitting.inference.posterior import Posterior
from fitting.inference.runner import together
from fitting.inference.search import Found, Survey
from fitting.inference.target import Target
from fitting.inference.territory import MAX_CELLS
from fitting.inference.warmup import STEP_SIZE_WINDOW, TRIAL_CHAINS, TRIAL_WINDOWS, starting_at
from fitting.pipeline.centring import centred
from fitting.settings import Settings
from fitting.study import Study

WINDOWS = ((50, 64), (75, 128), (100, 256))  # longer than usual, since the sds must first grow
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
        blocks += [Block(len(layout.levels[group]), part) for part in batched(coordinates, MAX_BLOCK)]
    return tuple(blocks)


async def with_effects(study: Study, target: Target, pooled: Found, chains: int) -> tuple[Target, Found]:
    """Begin where the pooled fit settled, with everyone alike."""
    added = np.arange(study.layout.pooled_size, study.layout.population_size)
    is_sd = np.isin(added, [at for block in target.blocks for at in block.log_sds])
    mean, scale = np.where(is_sd, START_LOG_SD, 0), np.full(len(added), START_WIDTH)
    starts = [region.kernel.metric.linearised().extended(mean, scale) for region in pooled.regions]
    trial, warm = (sum(length for length, _ in windows) for windows in (TRIAL_WINDOWS, WINDOWS))
    target.progress.status(
        "warming up the effects", len(starts) * TRIAL_CHAINS * trial + chains * (warm + STEP_SIZE_WINDOW)
    )
    target, survey = await centred(target, starts[0]), Survey(chains, WINDOWS)
    candidates = (
        starting_at(target, start, region.leads) for start, region in zip(starts, pooled.regions, strict=True)
    )
    await survey.consider(target, await together(candidates))
    return target, pooled._replace(regions=survey.regions[:MAX_CELLS])


def small_enough(study: Study, posterior: Posterior, settings: Settings) -> Posterior:
    """Long chains of many individual effects are thinned. They are long because they mix slowly, so little is lost."""
    if not study.has_effects or settings.draws:
        return posterior
    length = max(each.length for each in posterior.regions)
    kept = max(STORED_NUMBERS / study.model.dimension, 4 * (settings.target_ess or 0)) / settings.chains
    return posterior.thinned(max(1, int(length // kept)))

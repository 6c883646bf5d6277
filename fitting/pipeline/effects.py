"""Participant and item effects: the full model starts from the regions of the pooled one."""

import numpy as np

from fitting.inference.posterior import Posterior
from fitting.inference.runner import together
from fitting.inference.search import Found, Survey
from fitting.inference.target import Target
from fitting.inference.territory import MAX_CELLS
from fitting.inference.warmup import starting_at
from fitting.pipeline.centring import centred
from fitting.settings import Settings
from fitting.study import Study

WINDOWS = ((100, 1024), (150, 1024), (200, 1024))  # longer than usual, since the sds must first grow
START_LOG_SD, START_LOG_SD_WIDTH = -1.5, 0.2  # small, so that the pooled fit is nearly right
STORED_NUMBERS = 3_000_000


async def with_effects(study: Study, target: Target, pooled: Found, chains: int) -> tuple[Target, Found]:
    """Begin where the pooled fit settled, with everyone alike."""
    variables = study.model.variables
    is_effect = np.repeat([each.is_effect for each in variables], [each.site.size for each in variables])
    added = is_effect[study.layout.pooled_size :]
    mean, scale = np.where(added, 0, START_LOG_SD), np.where(added, 1, START_LOG_SD_WIDTH)
    starts = [region.kernel.metric.linearised().extended(mean, scale) for region in pooled.regions]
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

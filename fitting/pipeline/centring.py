"""For float32: each cell's terms count from their values at a peak, so that large sums keep their digits."""

import numpy as np

from fitting.inference.gaussian import Gaussian
from fitting.inference.peaks import Peak, quick_peaks
from fitting.inference.target import Target
from fitting.pipeline.quadrature import describe

_TOO_LARGE = 1e5  # a log density at which climbs lose the digits to finish
_MAX_CENTRINGS = 2  # the first gives back the digits to finish the second


async def centred(target: Target, near: Gaussian) -> Target:
    if target.runner.precision != "float32":
        return target
    described = await describe(target, target.with_no_effects(near.mean[None]))
    tasks = tuple(
        task._replace(centre=np.nan_to_num(terms[0], neginf=0).astype(np.float32).astype(float))
        if task.units is None  # each person's sum is small
        else task
        for task, terms in zip(target.data.tasks, described.terms, strict=True)
    )
    return await target.with_data(target.data._replace(tasks=tasks)).with_rounding(near)


async def centred_at_a_peak(target: Target, spread: Gaussian, hints: list[Peak]) -> tuple[Target, list[Peak]]:
    """The target, and the peaks that were found on the way, as further hints."""
    if target.runner.precision != "float32":
        return target, hints
    for attempt in range(_MAX_CENTRINGS):
        hints = await quick_peaks(target.named("centring", attempt), spread, 1, hints)
        target = await centred(target, hints[0].gaussian)
        if abs(hints[0].height) < _TOO_LARGE:
            break
    return target, hints


def log_offset(target: Target) -> float:
    """What centring has taken from the log density."""
    return float(sum((task.statistics * task.centre).sum() for task in target.data.tasks))

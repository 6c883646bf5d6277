"""Very many trials make a density too steep to search, so a scaled-down copy of them is searched first."""

import numpy as np

from fitting.inference.gaussian import Gaussian
from fitting.inference.peaks import Peak, quick_peaks
from fitting.inference.target import Target

SEARCHABLE_TRIALS = 4000  # about as many as the studies that the search was tried on
ROUNDS = 2  # the fewest that a search runs


async def hints_from_fewer_trials(target: Target, spread: Gaussian, trials: float) -> list[Peak]:
    share = SEARCHABLE_TRIALS / max(1, trials)
    if share > 1 / 4:
        return []
    gentle = target.with_data(target.data.weighted([share] * len(target.data.tasks))).named("gentle")
    wider = spread._replace(scale=np.maximum(spread.scale, np.minimum(spread.scale / np.sqrt(share), 1)))
    return [
        peak._replace(gaussian=peak.gaussian._replace(scale=peak.gaussian.scale * np.sqrt(share)))
        for peak in await quick_peaks(gentle, wider, ROUNDS)
    ]

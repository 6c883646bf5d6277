"""For float32: each cell's terms count from their values at a peak, so that large sums keep their digits."""

import numpy as np

from fitting.inference.gaussian import Gaussian
from fitting.inference.search import Search, find_peaks
from fitting.inference.target import Target
from fitting.pipeline.quadrature import describe

_TOO_LARGE = 1e5  # a log density at which climbs lose the digits to finish


def centred(target: Target, near: Gaussian) -> Target:
    if target.runner.precision != "float32":
        return target
    centres = [
        np.nan_to_num(terms[0], neginf=0).astype(np.float32).astype(float)
        for terms in describe(target, near.mean[None]).terms
    ]
    tasks = tuple(task._replace(centre=centre) for task, centre in zip(target.data.tasks, centres, strict=True))
    return target.with_data(target.data._replace(tasks=tasks)).with_rounding(near)


def search_and_centre(target: Target, spread: Gaussian, hints: list[Gaussian]) -> tuple[Search, Target]:
    search = find_peaks(target, spread, hints)
    target = centred(target, search.worthwhile[0])
    if target.runner.precision == "float32" and abs(search.peaks[0].height) > _TOO_LARGE:
        search = find_peaks(target, spread, [*hints, *search.worthwhile])
        target = centred(target, search.worthwhile[0])
    return search, target

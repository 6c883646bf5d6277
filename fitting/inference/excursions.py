"""Looking for mass that has no peak of its own: chains are pulled out of a region along a parameter, and let go.

Most fall straight back. One that stays away has found a place that the region's own chains would seldom visit.
"""

import math
from collections.abc import Sequence

import numpy as np

from fitting.inference.chains import Bias
from fitting.inference.gaussian import Gaussian
from fitting.inference.metric import Metric
from fitting.inference.peaks import leading_coordinates
from fitting.inference.regions import TARGET_ACCEPTANCE, Region
from fitting.inference.target import ChainRun, Kernel, Target
from fitting.inference.warmup import adapt

COORDINATES = 16  # each is pulled both ways
FORCE = 8.0  # in nats an sd, which takes a chain over a Gaussian's barrier of 32 nats
NEAREST = 4.0  # in the region's sds; its own chains reach almost as far
FARTHEST = 1.5  # in sds of the spread, or twice `NEAREST` if that is farther
PULLED_DRAWS = 10
# A chain is judged on the later half of each stretch. The second, longer one is only for those still away.
RELEASED_DRAWS = (20, 40)
MAX_LEAPFROGS = 64  # a draw; the way out and back is short


def excursions(
    target: Target, region: Region, spread: Gaussian, home: Sequence[Region], share: float
) -> tuple[int, list[Region]]:
    """A random `share` of the full set: the number made, and each chain that did not come back to any of `home`."""
    rng = target.rng("pulls")
    runs = _pulled_runs(rng, region, spread)
    runs = [runs[at] for at in rng.permutation(len(runs))[: math.ceil(share * len(runs))]]
    away = [
        Region(run.kernel._replace(step_size=pulled.step_size), pulled.draws.take(None))
        for run, pulled in zip(runs, target.sample(runs), strict=True)
    ]
    for length in RELEASED_DRAWS:
        away = _released(target, away, length)
        for known in home:
            back = known.spans([each.draws for each in away])
            away = [each for each, is_back in zip(away, back, strict=True) if not is_back]
    return len(runs), away


def _pulled_runs(rng: np.random.Generator, region: Region, spread: Gaussian) -> list[ChainRun]:
    # Unbent, because the bend that suits the region's edges would be a wall beyond them.
    gaussian, draws = region.kernel.metric.linearised(), region.draws.flat()
    kernel = Kernel(
        Metric.straight(gaussian), region.kernel.step_size, min(region.kernel.leapfrogs, MAX_LEAPFROGS // 8)
    )
    sds = np.maximum(draws.position.std(0), gaussian.sds())
    coordinates = np.repeat(leading_coordinates(sds, spread, COORDINATES), 2)
    directions = gaussian.whitened_axes(coordinates) * (gaussian.sds() / sds)[coordinates, None]
    farthest = np.maximum(FARTHEST * spread.scale / sds, 2 * NEAREST)[coordinates]
    goals = np.resize([-1, 1], len(coordinates)) * np.exp(rng.uniform(np.log(NEAREST), np.log(farthest)))
    pulls = [Bias(1.0, direction, goal, FORCE) for direction, goal in zip(directions, goals, strict=True)]
    starts = rng.integers(len(draws.log_density), size=len(coordinates))
    return [
        ChainRun(draws.take(start), kernel, PULLED_DRAWS, ("pull", at), TARGET_ACCEPTANCE, MAX_LEAPFROGS, bias=pull)
        for at, (start, pull) in enumerate(zip(starts, pulls, strict=True))
    ]


def _released(target: Target, chains: list[Region], length: int) -> list[Region]:
    moved = adapt(target.named("release", length), chains, length, 1, MAX_LEAPFROGS)
    return [chain._replace(draws=chain.draws.take(np.s_[:, length // 2 :])) for chain in moved]

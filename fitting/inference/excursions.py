"""Looking for mass that has no peak of its own: chains are pulled out of a region along a parameter, and let go.

Most fall straight back. One that stays away has found a place that the region's own chains would seldom visit.
"""

import math
from collections.abc import Sequence

import numpy as np

from fitting.inference.chains import Bias
from fitting.inference.draws import Draws
from fitting.inference.gaussian import Gaussian
from fitting.inference.peaks import leading_coordinates
from fitting.inference.regions import TARGET_ACCEPTANCE, Region, medians
from fitting.inference.target import Chains, Kernel, Target

COORDINATES = 16  # each is pulled both ways
FORCE = 8.0  # in nats an sd, which takes a chain over a Gaussian's barrier of 32 nats
NEAREST = 4.0  # in the region's sds; its own chains reach almost as far
FARTHEST = 1.5  # in sds of the spread, or twice `NEAREST` if that is farther
PULLED_DRAWS = 10
# A chain is judged on the later half of each stretch. The second, longer one is only for those still away.
RELEASED_DRAWS = (20, 40)
MAX_LEAPFROGS = 64  # a draw; the way out and back is short


async def excursions(
    target: Target, region: Region, spread: Gaussian, home: Sequence[Region], share: float
) -> tuple[int, list[Region]]:
    """A random `share` of the full set: the number made, and each chain that did not come back to any of `home`."""
    pulled = _pulled(target, region, spread, share)
    draws, step_sizes = await target.sample(pulled)
    for length in RELEASED_DRAWS:
        kernel = pulled.kernel._replace(step_size=step_sizes)
        released = Chains(draws.take(np.s_[:, -1]), kernel, length, TARGET_ACCEPTANCE, MAX_LEAPFROGS)
        draws, step_sizes = await target.named("release", length).sample(released)
        later = draws.take(np.s_[:, length // 2 :])
        places = medians(later.leading(target.population_size))
        away = ~np.any([known.spans(places) for known in home], 0)
        draws, step_sizes = later.take(away), step_sizes[away]
        if not away.any():
            break
    strays = [
        Region(pulled.kernel._replace(step_size=step_size), Draws(table[None]))
        for table, step_size in zip(draws.table, step_sizes, strict=True)
    ]
    return pulled.starts.shape[0], strays


def _pulled(target: Target, region: Region, spread: Gaussian, share: float) -> Chains:
    # Unbent, because the bend that suits the region's edges would be a wall beyond them.
    gaussian, draws, rng = region.kernel.metric.linearised(), region.draws.flat(), target.rng("pulls")
    spread = spread._replace(scale=spread.scale[: target.population_size])
    kernel = Kernel(
        region.kernel.metric.straightened(), region.kernel.step_size, min(region.kernel.leapfrogs, MAX_LEAPFROGS // 8)
    )
    own_sds = gaussian.sds()
    sds = np.maximum(region.population.flat().position.std(0), own_sds)
    leading = leading_coordinates(sds, spread, COORDINATES)
    pulls = rng.permutation(2 * len(leading))[: math.ceil(share * 2 * len(leading))]
    coordinates, signs = leading[pulls // 2], 2 * (pulls % 2) - 1
    directions = gaussian.whitened_axes(coordinates) * (own_sds / sds)[coordinates, None]
    farthest = np.maximum(FARTHEST * spread.scale / sds, 2 * NEAREST)[coordinates]
    goals = signs * np.exp(rng.uniform(np.log(NEAREST), np.log(farthest)))
    bias = Bias(np.ones(len(pulls)), target.with_no_effects(directions), goals, np.full(len(pulls), FORCE))
    starts = draws.take(rng.integers(draws.shape[0], size=len(pulls)))
    return Chains(starts, kernel, PULLED_DRAWS, TARGET_ACCEPTANCE, MAX_LEAPFROGS, bias=bias)

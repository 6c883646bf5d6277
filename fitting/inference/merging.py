"""Merging regions that chains cross between freely. A wall there would only cut off corners, and slow them."""

import numpy as np

from fitting.inference.draws import join
from fitting.inference.regions import Region
from fitting.inference.target import Target
from fitting.inference.territory import divide
from fitting.inference.warmup import adapt

# Chains that mostly cross over within this many draws mix between two regions about as fast as within a steep one.
CROSSING_DRAWS = 40
CROSSED = 0.5  # of the share of the draws that the heavier region would have in the long run


def merged(target: Target, regions: list[Region], chains: int) -> list[Region]:
    """`regions` are heaviest first, and so is the result."""
    kept: list[Region] = []
    for number, lighter in enumerate(regions):
        for at, heavier in enumerate(kept):
            if heavier.overlaps(lighter) and (both := _crossed(target.named(number, at), lighter, heavier, chains)):
                kept[at] = both
                break
        else:
            kept.append(lighter)
    return sorted(kept, key=lambda region: -region.log_mass)


def _crossed(target: Target, lighter: Region, heavier: Region, chains: int) -> Region | None:
    """The two as one, if chains from the lighter soon reach the heavier under a metric for both."""
    log_mass = float(np.logaddexp(lighter.log_mass, heavier.log_mass))
    draws = join([lighter.draws.flat(), heavier.draws.flat()]).take(None)
    both = heavier._replace(draws=draws, leads=heavier.leads | lighter.leads, log_mass=log_mass).refitted()
    (tried,) = adapt(target, [both._replace(draws=lighter.draws)], 2 * CROSSING_DRAWS, chains)
    pair = (heavier, lighter)
    heavier_side, _ = divide([each.envelope().linearised() for each in pair], [each.log_mass for each in pair])
    later = tried.draws.take(np.s_[:, CROSSING_DRAWS:])
    crossed = heavier_side.unpadded().contains(later.flat().position).reshape(chains, -1).mean(1)
    if np.sort(crossed)[chains // 4] < CROSSED * np.exp(heavier.log_mass - log_mass):
        return None
    return tried._replace(draws=join([draws.flat(), later.flat()]).take(None))

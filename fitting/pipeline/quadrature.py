"""The listener's integral over φ, which is checked by doubling its nodes.

Where it is only a little inexact, the chains keep it, and their draws are reweighted by a finer one.
"""

from typing import Any

import numpy as np
from scipy.special import softmax

from fitting.inference.draws import Draws
from fitting.inference.runner import together
from fitting.inference.search import Found
from fitting.inference.target import Target
from fitting.models.density import Method

MAX_NODES = 1024
# In nats. The sd of the error over draws bounds how far any posterior mean moves, in posterior sds.
TOLERANCE = 0.05
# Reweighting cannot bring back what a coarse integral keeps the chains out of, so few draws may have a large error.
LARGE, MAX_SHARE_LARGE = 1.0, 0.02
WARM_SHARE_LARGE = MAX_SHARE_LARGE / 3  # a margin, since warm-up has seen less of the tails than the chains will
MISLEADING_SHARE = 0.25  # with this many large errors, the peaks themselves may be false
_DRAWS = 512


def with_nodes(target: Target, nodes: int | None) -> Target:
    return target.with_data(target.data.with_phi_nodes(nodes)) if nodes else target


def finer(target: Target) -> Target:
    return with_nodes(target, 2 * (target.data.phi_nodes or 0))


def _can_refine(target: Target) -> bool:
    return (target.data.phi_nodes or MAX_NODES) < MAX_NODES


async def describe(target: Target, positions: np.ndarray) -> Any:
    """With the doubled nodes, so that one compiled program serves both the check and the results."""
    return await finer(target).apply(Method(target.log_density, "describe"), positions)


async def _errors(target: Target, draws: Draws) -> np.ndarray:
    """The change in the log density of some of the draws, when the nodes are doubled."""
    some = draws.evenly(_DRAWS)
    return (await describe(target, some.position)).log_density - some.log_density


def _share_large(target: Target, errors: np.ndarray) -> float:
    return float(np.mean(~(np.abs(errors) < LARGE + 4 * target.rounding)))


async def share_to_mend(target: Target, found: Found) -> float:
    """Of the mass that was found, the share with a large error. It is 0 where there can be no more nodes."""
    if not _can_refine(target):
        return 0.0
    errors = await together(_errors(target, region.draws) for region in found.regions)
    return float(
        softmax([region.log_mass for region in found.regions]) @ [_share_large(target, each) for each in errors]
    )


async def refined(target: Target, found: Found) -> tuple[Target, Found]:
    target = finer(target)
    regions = [region._replace(draws=await target.reevaluated(region.draws)) for region in found.regions]
    return target, found._replace(regions=regions)


class TooCoarseError(Exception):
    """The chains must run again, on a finer integral."""


class ExactLogDensity:
    """Of draws, with as many nodes as they prove to need. It keeps the finest `target`, and the worst `error` left."""

    def __init__(self, chains_target: Target) -> None:
        self._coarse = self.target = chains_target
        self.error, self._draws, self._large = 0.0, 0, 0.0

    async def __call__(self, draws: Draws) -> np.ndarray:
        coarse = draws.log_density
        while self.target.data.phi_nodes:
            if self.target is not self._coarse:
                log_density = await self.target.apply(self.target.log_density, draws.flat().position)
                draws = Draws.of(draws.position, draws.gradient, log_density.reshape(draws.shape))
            error = np.sqrt(np.mean(await _errors(self.target, draws) ** 2)) - 2 * self.target.rounding
            if error <= TOLERANCE or not _can_refine(self.target):
                self.error = float(np.maximum(self.error, error))
                break
            self.target = finer(self.target)
        self._draws += coarse.size
        self._large += coarse.size * _share_large(self.target, draws.log_density - coarse)
        if self._large > MAX_SHARE_LARGE * self._draws and _can_refine(self._coarse):
            raise TooCoarseError
        return draws.log_density

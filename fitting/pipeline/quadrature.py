"""The listener's integral over φ, which is checked by doubling its nodes.

Where it is only a little inexact, the chains keep it, and their draws are reweighted by a finer one.
"""

from typing import Any

import numpy as np
from scipy.special import softmax

from fitting.inference.draws import Draws
from fitting.inference.preparation import prepare_walks
from fitting.inference.runner import together
from fitting.inference.search import Found
from fitting.inference.target import Target
from fitting.models.density import Data, Method
from fitting.study import Study

MAX_NODES = 1024
# In nats. The sd of the error over draws bounds how far any posterior mean moves, in posterior sds.
TOLERANCE = 0.05
# Reweighting cannot bring back what a coarse integral keeps the chains out of, so few draws may have a large error.
LARGE, MAX_SHARE_LARGE = 1.0, 0.02
WARM_SHARE_LARGE = MAX_SHARE_LARGE / 3  # a margin, since warm-up has seen less of the tails than the chains will
MISLEADING_SHARE = 0.25  # with this many large errors, the peaks themselves may be false
MAX_ROUNDING = TOLERANCE / 2
FLOAT32_TRIALS = 16_000  # rounding grows with the trials, and too much of it would stall the search
_DRAWS = 512


def first_data(study: Study) -> Data:
    """What a fit starts with. The checks below are in full precision, so they catch rounding too."""
    data, trials = study.data, sum(each.counts.sum() for each in study.counted.values())
    return data.with_phi_nodes(data.phi_nodes, in_float32=trials <= FLOAT32_TRIALS) if data.phi_nodes else data


def with_nodes(target: Target, nodes: int | None, *, in_float32: bool = False) -> Target:
    return target.with_data(target.data.with_phi_nodes(nodes, in_float32=in_float32)) if nodes else target


def finer(target: Target) -> Target:
    return with_nodes(target, 2 * (target.data.phi_nodes or 0))


def _can_refine(target: Target) -> bool:
    return (target.data.phi_nodes or MAX_NODES) < MAX_NODES


async def describe(target: Target, positions: np.ndarray) -> Any:
    """With the doubled nodes, so that one compiled program serves both the check and the results."""
    return await _described(finer(target), positions)


async def _described(target: Target, positions: np.ndarray) -> Any:
    return await target.apply(Method(target.log_density, "describe"), positions)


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
    """With twice the nodes, and in float32 if its rounding is slight."""
    quick = with_nodes(target, 2 * target.data.phi_nodes, in_float32=True)
    prepare_walks(quick, in_lanes=False)
    moved = await _reevaluated(quick, found)
    rounding = await together(_errors(target, region.draws) for region in moved.regions)  # at those same nodes
    if all(_root_mean_square(each) <= MAX_ROUNDING + 2 * target.rounding for each in rounding):
        return quick, moved
    return finer(target), await _reevaluated(finer(target), found)


async def _reevaluated(target: Target, found: Found) -> Found:
    regions = [region._replace(draws=await target.reevaluated(region.draws)) for region in found.regions]
    return found._replace(regions=regions)


def _root_mean_square(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(errors**2)))


class TooCoarseError(Exception):
    """The chains must run again, on a finer integral."""


class ExactLogDensity:
    """Of draws, with as many nodes as they prove to need. It keeps the finest `target`, and the worst `error` left."""

    def __init__(self, chains_target: Target) -> None:
        self._coarse = self.target = chains_target
        self.error, self._draws, self._large = 0.0, 0, 0.0

    async def __call__(self, draws: Draws) -> np.ndarray:
        if not self.target.data.phi_nodes:
            return draws.log_density
        errors = await _errors(self._coarse, draws)
        self._draws += draws.log_density.size
        self._large += draws.log_density.size * _share_large(self._coarse, errors)
        if self._large > MAX_SHARE_LARGE * self._draws and _can_refine(self._coarse):
            raise TooCoarseError
        while True:
            if self.target is not self._coarse:
                draws = Draws.of(draws.position, draws.gradient, await self._log_density(draws))
                errors = await _errors(self.target, draws)
            error = _root_mean_square(errors) - 2 * self.target.rounding
            if error <= TOLERANCE or not _can_refine(self.target):
                self.error = float(np.maximum(self.error, error))
                return draws.log_density
            self.target = finer(self.target)

    async def _log_density(self, draws: Draws) -> np.ndarray:
        """By the program that the last check compiled. It returns much else, so it runs on few draws at a time."""
        positions = draws.flat().position
        parts = np.split(positions, range(_DRAWS, len(positions), _DRAWS))
        log_densities = [(await _described(self.target, part)).log_density for part in parts]
        return np.concatenate(log_densities).reshape(draws.shape)

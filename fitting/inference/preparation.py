"""Compiling, side by side and ahead of need, all that a fit will ask for."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fitting.inference import evidence, peaks, regions, stratum
from fitting.inference.arrays import Static
from fitting.inference.arrow import AnyMetric
from fitting.inference.density import POINTS_AT_ONCE, evaluation
from fitting.inference.draws import Draws
from fitting.inference.gaussian import standard_normal
from fitting.inference.stages import Apply
from fitting.inference.target import Chains, Kernel, Target, applied
from fitting.inference.territory import everywhere


def prepare_apply(target: Target, function: Callable[..., Any]) -> None:
    points = np.zeros((POINTS_AT_ONCE, target.dimension))
    if target.runner.lanes and target.computes_in_lanes:
        target.runner.lanes.prepare_routine(applied, target.density, Static(function), points)
    else:
        target.runner.cores.prepare(Apply(function), target.data, points)


def prepare_walks(target: Target, *, in_lanes: bool = True) -> None:
    origin, lanes = np.zeros((1, target.dimension)), target.runner.lanes
    chains = Chains(Draws.of(origin, origin, np.zeros(1)), Kernel(_unit_metric(target), 1.0), 1)
    sampling = target.stages.sample, *target.inputs(chains)
    climbing = target.stages.climb, *evaluation(target.data, origin)
    for walk in (sampling, climbing):
        if lanes and in_lanes:
            lanes.prepare_walk(*walk)
        target.runner.cores.prepare(*walk)


def prepare_routines(target: Target, chain_counts: Iterable[int], quantities: int) -> None:
    """For each room that they are given. `quantities` is the number that are monitored."""
    if not (target.runner.lanes and target.computes_in_lanes):
        return
    prepare, metric, dimension = target.runner.lanes.prepare_routine, _unit_metric(target), target.dimension
    prepare(peaks.laplace, target.density, standard_normal(dimension), 1.0)
    for room in regions.ROOMS:
        points = np.zeros((room, dimension))
        prepare(regions.refit, Draws.of(points, points, points[:, 0]), room, metric)
    for room in evidence.ROOMS:
        points, proposals = np.zeros((room, dimension)), Static(evidence.PROPOSALS)
        prepare(
            evidence.bridge,
            target.density,
            points,
            points[:, 0],
            metric,
            everywhere(dimension),
            target.key(),
            proposals,
        )
    for chains in chain_counts:
        for room in stratum.ROOMS:
            prepare(stratum.examine, np.zeros((chains, room, quantities + 2)), room)


def _unit_metric(target: Target) -> AnyMetric:
    return target.straight_metric(standard_normal(target.population_size))

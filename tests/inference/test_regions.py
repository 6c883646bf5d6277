"""Telling branches of a posterior apart, on exact draws."""

import numpy as np
import pytest

from fitting.inference.cuts import slowest_plane
from fitting.inference.draws import Draws
from fitting.inference.gaussian import standard_normal
from fitting.inference.metric import Metric
from fitting.inference.regions import Region, refit
from fitting.inference.search import Survey
from fitting.inference.target import Kernel

ACROSS, THIN = 0.05, 0.001


def branch(offset, count, rng):
    """Along the diagonal of the first two coordinates. The last two make a far thinner, curved ridge."""
    along, across, curve, thin = rng.standard_normal((4, count))
    position = np.column_stack([along, along + offset + ACROSS * across, curve, np.sin(2 * curve) + THIN * thin])
    gradient = np.column_stack(
        [across / ACROSS - along, -across / ACROSS, 2 * np.cos(2 * curve) * thin / THIN - curve, -thin / THIN]
    )
    return Draws.of(position, gradient, -(along**2 + across**2 + curve**2 + thin**2) / 2)


def region_of(draws):
    metric, envelope, edges = refit(draws, draws.shape[0], Metric.straight(standard_normal(4)))
    return Region(Kernel(metric, 1.0), draws.take(None), envelope=envelope, edges=edges)


@pytest.mark.parametrize("seed", range(5))
def test_a_region_covers_its_own_branch_and_not_one_that_overlaps_it_in_every_coordinate(seed):
    rng = np.random.default_rng(seed)
    known = region_of(branch(0, 500, rng))
    assert known.covers(region_of(branch(0, 100, rng)))
    assert not known.covers(region_of(branch(8 * ACROSS, 100, rng)))


def test_a_cut_leaves_neither_half_a_sliver_of_the_other_branch():
    rng = np.random.default_rng(0)
    sides = np.repeat([[1], [0], [0], [0]], 500, axis=1)
    whitened = rng.standard_normal((4, 500, 20))
    whitened[..., 0] = 2 * sides + 0.2 * whitened[..., 0]
    above = slowest_plane(whitened).heights(whitened) > 0
    assert (above == sides).all() or (above != sides).all()


def test_a_light_region_is_kept_if_its_mass_is_in_doubt():
    rng, survey = np.random.default_rng(0), Survey(chains=4)
    masses_and_ceilings = [(0, 3), (-7.5, 3.5), (-8, -5)]
    survey._add(
        [
            region_of(branch(at, 200, rng))._replace(log_mass=mass, ceiling=ceiling)
            for at, (mass, ceiling) in enumerate(masses_and_ceilings)
        ]
    )
    assert [region.log_mass for region in survey.regions] == [0, -7.5]

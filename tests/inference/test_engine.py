"""The engine alone, on densities with known answers."""

import numpy as np
import pytest
from scipy import stats

from fitting.inference.checks import Problem, problems
from fitting.inference.search import RUGGED_QUIET_ROUNDS
from fitting.inference.stratum import Readings
from fitting.inference.target import Target
from fitting.runtime import make_runner
from fitting.settings import Settings
from tests.inference import densities
from tests.inference.densities import explore

NEEDLE = (np.array([2.0, -2.0, 2.0, 1.0]), 0.16)


def assert_moments(draws, mean, sd, ess=1000):
    assert np.all(np.abs(draws.mean(0) - mean) < 4 * sd / np.sqrt(ess))
    assert np.allclose(draws.std(0), sd, rtol=0.12)


def test_correlated_gaussian_with_scales_from_a_thousandth_to_a_thousand():
    rng = np.random.default_rng(0)
    scales = np.logspace(-3, 3, 50)
    correlation = 0.9 ** np.abs(np.subtract.outer(np.arange(50), np.arange(50)))
    factor, mean = scales[:, None] * np.linalg.cholesky(correlation), scales * rng.normal(size=50)
    posterior, draws = explore(densities.gaussian, (mean, np.linalg.inv(factor)), 50)
    assert not problems(posterior, 1000)
    assert_moments(draws, mean, scales)
    assert np.abs(np.corrcoef(draws.T) - correlation).max() < 0.12
    assert posterior.evidence.log == pytest.approx(np.log(np.diag(factor)).sum(), abs=0.05)


def test_gaussian_with_too_many_dimensions_for_a_dense_metric():
    scales = np.logspace(-1, 1, 150)
    factor = scales[:, None] * np.linalg.cholesky(0.5 + 0.5 * np.eye(150))
    posterior, draws = explore(densities.gaussian, (np.ones(150), np.linalg.inv(factor)), 150)
    assert not problems(posterior, 1000)
    assert_moments(draws, 1, scales)


def test_banana():
    posterior, draws = explore(densities.banana, 0.5, 2)
    assert not problems(posterior, 1000)
    assert_moments(draws, np.array([0, 1]), np.array([1, 1.5]))
    assert posterior.evidence.log == pytest.approx(0, abs=0.05)


def test_thin_curved_ridges_are_followed_and_weighed():
    posterior, draws = explore(densities.ridges, 0.02, 6)
    assert not problems(posterior, 1000)
    assert_moments(draws[:, :3], 0, 1)
    assert abs(posterior.evidence.log) < 3 * posterior.evidence.se < 0.3


@pytest.mark.parametrize("light_weight", [0.3, 0.05])
@pytest.mark.parametrize("seed", range(3))
def test_modes_are_weighted_by_mass_not_height(light_weight, seed):
    posterior, draws = explore(densities.mixture, light_weight, 5, seed)
    assert not problems(posterior, 1000)
    assert [mode.weight for mode in posterior.modes] == pytest.approx([1 - light_weight, light_weight], abs=0.03)
    assert (draws.min(1) > 2).mean() == pytest.approx(light_weight, abs=0.03)
    assert posterior.evidence.log == pytest.approx(0, abs=0.05)


def test_peaks_that_share_a_region_count_once_and_are_one_mode():
    posterior, draws = explore(densities.shoulders, (), 3)
    assert len(posterior.modes) == 1
    assert posterior.evidence.log == pytest.approx(0, abs=0.05)
    assert_moments(draws, np.array([1.3, 0, 0]), np.array([np.sqrt(1 + 2 * 2.6**2 / 3), 1, 1]))


def test_the_needle_draws_about_one_start_in_two_thousand():
    rng = np.random.default_rng(0)
    starts = rng.standard_normal((100_000, 4)) * rng.uniform(1, 2, (100_000, 1))
    with make_runner(Settings()) as runner:
        climbs = Target.of(runner, densities.needle, NEEDLE, 4).climb(starts, densities.spread(4))
        ends = densities.spread(4).unwhiten(runner.run(climbs).position)
    assert 1 / 2500 < (np.abs(ends - NEEDLE[0]).max(1) < 0.1).mean() < 1 / 1800


@pytest.mark.parametrize("seed", range(5))
def test_a_needle_with_half_the_mass_is_found(seed):
    posterior, draws = explore(densities.needle, NEEDLE, 4, seed)
    assert not problems(posterior, 1000)
    assert (np.abs(draws - NEEDLE[0]).max(1) < 0.8).mean() == pytest.approx(0.5, abs=0.03)
    assert posterior.evidence.log == pytest.approx(0, abs=0.05)


@pytest.mark.parametrize("seed", range(5))
def test_a_shelf_with_a_tenth_of_the_mass_and_no_peak_is_found(seed):
    posterior, draws = explore(densities.shelf, (), 20, seed)
    assert not problems(posterior, 1000)
    assert (np.linalg.norm(draws, axis=1) > 2.7).mean() == pytest.approx(0.1, abs=0.02)
    assert posterior.evidence.log == pytest.approx(0, abs=0.05)


@pytest.mark.parametrize("seed", range(2))
def test_funnel(seed):
    posterior, draws = explore(densities.funnel, (), 10, seed)
    assert not problems(posterior, 1000)
    assert_moments(draws[:, :1], 0, 3)
    assert (draws[:, 0] < -5).mean() == pytest.approx(stats.norm.cdf(-5 / 3), abs=0.025)


def test_eight_modes_are_all_found_and_thirty_two_are_too_many():
    posterior, _ = explore(densities.corners, (), 3)
    assert not problems(posterior, 1000)
    assert [mode.weight for mode in posterior.modes] == pytest.approx([1 / 8] * 8, abs=0.02)
    assert Problem.SEARCH in problems(explore(densities.corners, (), 5)[0], 1000)


def test_draws_from_an_approximation_are_reweighted_to_the_exact_density():
    async def exact(draws):
        return stats.norm.logpdf(draws.position, [0.4, 0]).sum(-1) + 2

    readings = Readings(exact_log_density=exact)
    posterior, draws = explore(densities.gaussian, (np.zeros(2), np.eye(2)), 2, readings=readings)
    assert not problems(posterior, 1000)
    assert_moments(draws, np.array([0.4, 0]), 1)
    assert posterior.evidence.log == pytest.approx(2, abs=0.05)


def test_the_same_seed_gives_the_same_draws():
    first, again, other = (explore(densities.mixture, 0.3, 5, seed, draws=50)[1] for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first[:20], other[:20])


def test_lockstep_lanes_agree_with_the_truth():
    posterior, draws = explore(densities.mixture, 0.3, 5, lanes=8)
    assert not problems(posterior, 1000)
    assert (draws.min(1) > 2).mean() == pytest.approx(0.3, abs=0.03)
    assert posterior.evidence.log == pytest.approx(0, abs=0.05)


def test_many_peaks_that_are_reached_once_prolong_the_search():
    (smooth, _), (rugged, draws) = (explore(densities.rippled, depth, 4) for depth in (0.0, 0.4))
    assert smooth.effort.rounds == 2
    assert rugged.effort.rounds > RUGGED_QUIET_ROUNDS
    assert_moments(draws, 0, 1)
    assert rugged.evidence.log == pytest.approx(4 * np.log(np.i0(0.4)), abs=0.1)

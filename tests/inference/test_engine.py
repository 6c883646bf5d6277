"""The engine alone, on densities with known answers."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm

from fitting.inference.gaussian import independent
from fitting.inference.sampling import sample
from fitting.inference.search import find_peaks
from fitting.inference.target import Target
from fitting.inference.warmup import scout, settle
from fitting.runtime import make_runner
from fitting.settings import Settings


def explore(log_density, data, dimension, seed=0, spread=3.0, **options):
    settings = Settings(**options)
    with make_runner(settings) as runner:
        target = Target(runner, log_density, data, (seed,))
        search = find_peaks(target, independent(np.zeros(dimension), np.full(dimension, spread)))
        modes = settle(target, scout(target, search.worthwhile), settings.chains)
        posterior = sample(target, modes, settings)
    which, draw = posterior.pooled(np.random.default_rng(0))
    draws = np.concatenate([mode.values[:, draw[which == at]] for at, mode in enumerate(posterior.modes)], 1)
    return posterior, draws.reshape(-1, dimension)


def assert_moments(draws, mean, sd, ess=1000):
    assert np.all(np.abs(draws.mean(0) - mean) < 4 * sd / np.sqrt(ess))
    assert np.allclose(draws.std(0), sd, rtol=0.12)


def gaussian(x, data):
    mean, whitener = data
    return norm.logpdf(whitener @ (x - mean)).sum()


def banana(x, data):
    return norm.logpdf(x[0]) + norm.logpdf(x[1], x[0] ** 2, 0.5)


def mixture(x, light_weight):
    """A broad product of Gumbels, and a light Gaussian that is far taller."""
    heavy = (x + 3 - jnp.exp(x + 3)).sum()
    light = norm.logpdf(x, 4.0, 0.3).sum()
    return jnp.logaddexp(jnp.log1p(-light_weight) + heavy, jnp.log(light_weight) + light)


def shoulders(x, data):
    """Three peaks that drain into one region, which must count once."""
    return jnp.log(jnp.exp(norm.logpdf(x[0], jnp.array([-1.3, 1.3, 3.9]))).mean()) + norm.logpdf(x[1:]).sum()


def funnel(x, data):
    return norm.logpdf(x[0], 0, 3) + norm.logpdf(x[1:], 0, jnp.exp(x[0] / 2)).sum()


def test_correlated_gaussian_with_scales_from_a_thousandth_to_a_thousand():
    rng = np.random.default_rng(0)
    scales = np.logspace(-3, 3, 50)
    correlation = 0.9 ** np.abs(np.subtract.outer(np.arange(50), np.arange(50)))
    factor, mean = scales[:, None] * np.linalg.cholesky(correlation), scales * rng.normal(size=50)
    posterior, draws = explore(gaussian, (mean, np.linalg.inv(factor)), 50)
    assert not posterior.problems(1000)
    assert_moments(draws, mean, scales)
    assert np.abs(np.corrcoef(draws.T) - correlation).max() < 0.12
    assert posterior.evidence.log == pytest.approx(np.log(np.diag(factor)).sum(), abs=0.05)


def test_gaussian_with_too_many_dimensions_for_a_dense_metric():
    scales = np.logspace(-1, 1, 150)
    factor = scales[:, None] * np.linalg.cholesky(0.5 + 0.5 * np.eye(150))
    posterior, draws = explore(gaussian, (np.ones(150), np.linalg.inv(factor)), 150)
    assert not posterior.problems(1000)
    assert_moments(draws, 1, scales)


def test_banana():
    posterior, draws = explore(banana, (), 2)
    assert not posterior.problems(1000)
    assert_moments(draws, np.array([0, 1]), np.array([1, 1.5]))
    assert posterior.evidence.log == pytest.approx(0, abs=0.05)


@pytest.mark.parametrize("light_weight", [0.3, 0.05])
@pytest.mark.parametrize("seed", range(3))
def test_modes_are_weighted_by_mass_not_height(light_weight, seed):
    posterior, draws = explore(mixture, light_weight, 5, seed)
    assert not posterior.problems(1000)
    assert (draws.min(1) > 2).mean() == pytest.approx(light_weight, abs=0.03)
    assert posterior.evidence.log == pytest.approx(0, abs=0.05)


def test_peaks_that_share_a_region_count_once():
    posterior, draws = explore(shoulders, (), 3)
    assert posterior.evidence.log == pytest.approx(0, abs=0.05)
    assert_moments(draws, np.array([1.3, 0, 0]), np.array([np.sqrt(1 + 2 * 2.6**2 / 3), 1, 1]))


@pytest.mark.parametrize("seed", range(2))
def test_funnel_is_right_or_reported_as_failed(seed):
    posterior, draws = explore(funnel, (), 10, seed)
    if not posterior.problems(1000):
        assert_moments(draws[:, :1], 0, 3)


def test_the_same_seed_gives_the_same_draws():
    first, again, other = (explore(mixture, 0.3, 5, seed, draws=50)[1] for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first[:20], other[:20])


def test_lockstep_lanes_agree_with_the_truth():
    posterior, draws = explore(mixture, 0.3, 5, lanes=8)
    assert not posterior.problems(1000)
    assert (draws.min(1) > 2).mean() == pytest.approx(0.3, abs=0.03)

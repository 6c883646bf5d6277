"""The metric for effects, on a linear hierarchical model, whose posterior is known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from fitting.inference.arrow import ArrowMetric, Block
from fitting.inference.gaussian import standard_normal
from fitting.inference.metric import Metric

pytestmark = pytest.mark.usefixtures("float64")

PEOPLE = 30
TRIALS = np.geomspace(0.1, 100, PEOPLE)
MEANS = np.random.default_rng(0).normal(1, np.sqrt(0.25 + 1 / TRIALS))


def log_density(position):
    mean, log_sd, effects = position[0], position[1], position[2:]
    return -((TRIALS * (MEANS - mean - jnp.exp(log_sd) * effects) ** 2).sum() + (position**2).sum()) / 2


def exact_draws(count):
    """And the log evidence, from a grid over the mean and the sd."""
    rng = np.random.default_rng(1)
    mean, log_sd = (each.ravel() for each in np.meshgrid(np.arange(-1, 3, 0.01), np.arange(-4, 2, 0.01)))
    spread = np.sqrt(np.exp(2 * log_sd[:, None]) + 1 / TRIALS)
    logs = (stats.norm.logpdf(MEANS, mean[:, None], spread) + np.log(2 * np.pi) - np.log(TRIALS) / 2).sum(1)
    masses = np.exp(logs - (mean**2 + log_sd**2) / 2) * 0.01**2
    chosen = rng.choice(len(masses), count, p=masses / masses.sum())
    mean, sd = mean[chosen, None], np.exp(log_sd[chosen, None])
    precision = 1 + sd**2 * TRIALS
    return np.hstack([mean, np.log(sd), rng.normal(sd * TRIALS * (MEANS - mean) / precision, precision**-0.5)]), np.log(
        masses.sum()
    )


def test_it_makes_the_effects_standard_and_its_proposals_weigh_the_posterior():
    positions, log_evidence = exact_draws(800)
    gradients = np.array(jax.vmap(jax.grad(log_density))(positions))
    start = ArrowMetric.standard(Metric.straight(standard_normal(2)), [Block(PEOPLE, (1,))])
    (metric,) = start.fit(positions, gradients, len(positions), [1])
    whitened, slopes, _ = metric.whiten(positions, gradients, np.zeros(len(positions)))
    assert np.sqrt(((whitened + slopes)[:, 2:] ** 2).mean()) < 0.1
    proposed, log_proposal = metric.draw(np.array([1, 2], np.uint32), 20_000)
    assert metric.log_density(proposed) == pytest.approx(log_proposal, abs=1e-6)
    assert np.log(np.exp(jax.vmap(log_density)(proposed) - log_proposal).mean()) == pytest.approx(
        log_evidence, abs=0.03
    )


def test_its_gradients_are_those_of_automatic_differentiation_with_crossed_blocks():
    rng, size = np.random.default_rng(0), 4 + 3 + 2 * 5
    mixing = np.eye(size) + rng.normal(0, 0.2, (size, size))

    def any_density(position):
        return -jnp.log(jnp.cosh(mixing @ position)).sum() - (position**2).sum() / 2

    positions = rng.normal(0, 0.5, (300, size)) @ mixing
    gradients = np.array(jax.vmap(jax.grad(any_density))(positions))
    start = ArrowMetric.standard(Metric.straight(standard_normal(4)), [Block(3, (1,)), Block(5, (2, 3))])
    metric = jax.tree.map(jnp.asarray, start.fit(positions, gradients, 300, [0.5])[0])
    density, point = metric.density(jax.value_and_grad(any_density)), jnp.asarray(rng.normal(size=size))
    value, gradient = density(point)
    np.testing.assert_allclose(gradient, jax.grad(lambda at: density(at)[0])(point), atol=1e-9)

    position, own_gradient, own_value = metric.unwhiten(point, gradient, value)
    np.testing.assert_allclose(own_value, any_density(position), atol=1e-9)
    np.testing.assert_allclose(own_gradient, jax.grad(any_density)(position), atol=1e-9)
    for ours, theirs in zip(metric.whiten(position, own_gradient, own_value), (point, gradient, value), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)

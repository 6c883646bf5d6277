"""Our trajectories against NumPyro's, and against themselves when they are paused."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.infer.hmc_util import IntegratorState, build_tree, euclidean_kinetic_energy, velocity_verlet
from scipy import stats

from fitting.inference import nuts
from fitting.inference.gaussian import independent
from fitting.inference.metric import Metric
from fitting.inference.target import Leg, Target
from fitting.runtime import make_runner
from fitting.settings import Settings

SCALES = np.array([0.5, 1.0, 3.0])


def gumbels(x, data=()):
    return (x / SCALES - jnp.exp(x / SCALES)).sum()


def ours(position, momentum, key, step_size):
    density, uniforms = jax.value_and_grad(gumbels), jax.random.uniform(key, (1024, nuts.UNIFORMS_A_STEP))
    value, gradient = density(position)
    end = jax.lax.while_loop(
        lambda now: ~now.ended,
        lambda now: nuts.grow(now, density, nuts.MAX_TREE_DEPTH, uniforms[now.steps]),
        nuts.begin(nuts.Point(position, momentum, gradient, value), jnp.array(step_size)),
    )
    return nuts.Point.of(end.chosen).position, end.steps, end.acceptance_sum / end.steps


def numpyros(position, momentum, key, step_size):
    _, leapfrog = velocity_verlet(lambda x: -gumbels(x), euclidean_kinetic_energy)
    state = IntegratorState(position, momentum, -gumbels(position), -jax.grad(gumbels)(position))
    tree = build_tree(leapfrog, euclidean_kinetic_energy, state, jnp.ones(3), step_size, key)
    return tree.z_proposal, tree.num_proposals, tree.sum_accept_probs / tree.num_proposals


@pytest.mark.parametrize("step_size", [0.15, 0.7])
def test_a_transition_keeps_exact_draws_exact_and_moves_as_numpyros_does(float64, step_size):
    rng, count = np.random.default_rng(0), 40_000
    starts = SCALES * np.log(rng.exponential(size=(count, 3)))
    inputs = (starts, rng.normal(size=(count, 3)), jax.random.split(jax.random.key(0), count))
    mine, theirs = jax.device_get(
        [jax.jit(jax.vmap(each, (0, 0, 0, None)))(*inputs, step_size) for each in (ours, numpyros)]
    )
    assert (stats.kstest(mine[0] / SCALES, "gumbel_l").pvalue > 0.001).all()
    assert ((mine[0] - starts) ** 2).mean() == pytest.approx(((theirs[0] - starts) ** 2).mean(), rel=0.1)
    assert mine[1].mean() == pytest.approx(theirs[1].mean(), rel=0.1)
    if step_size < 0.2:  # NumPyro finds U-turns from summed momenta, which differs from ours by the step squared
        assert mine[2].mean() == pytest.approx(theirs[2].mean(), abs=0.01)


def test_chains_that_pause_in_lockstep_draw_what_they_would_alone():
    """At the smaller step size, each launch ends in the middle of a trajectory."""
    metric, results = Metric.straight(independent(np.zeros(3), np.ones(3))), []
    for lanes in (None, 4):
        with make_runner(Settings(lanes=lanes)) as runner:
            target = Target(runner, gumbels, ())
            (start,) = target.states(np.zeros((1, 3)))
            results.append(target.advance([Leg(start, metric, size, 64, (size,)) for size in (0.02, 0.5)]))
    assert results[0][0][0].steps.sum() > 10_000
    for (alone, _), (together, _) in zip(*results, strict=True):
        np.testing.assert_array_equal(alone.steps, together.steps)
        np.testing.assert_allclose(alone.position, together.position, atol=1e-5)

"""Our trajectories against NumPyro's, and against themselves when they are paused."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.infer.hmc_util import IntegratorState, build_tree, euclidean_kinetic_energy, velocity_verlet
from scipy import stats

from fitting.inference import nuts
from fitting.inference.gaussian import independent
from fitting.inference.integrator import Point
from fitting.inference.metric import Metric
from fitting.inference.patience import Patience
from fitting.inference.preparation import prepare_walks
from fitting.inference.target import Chains, Kernel, Target
from fitting.runtime import make_runner
from fitting.settings import Settings

SCALES = np.array([0.5, 1.0, 3.0])


def gumbels(x, data=()):
    return (x / SCALES - jnp.exp(x / SCALES)).sum()


def trajectory(log_density, parameters, position, momentum, key):
    density = jax.value_and_grad(log_density)
    uniforms = jax.random.uniform(key, (1 << parameters.max_depth, nuts.UNIFORMS_A_STEP))
    value, gradient = density(position)
    return jax.lax.while_loop(
        lambda now: ~now.ended,
        lambda now: nuts.step(now, density, parameters, uniforms[now.macro_steps]),
        nuts.init(Point(position, momentum, gradient, value)),
    )


def ours(position, momentum, key, step_size):
    """With no halving, which NumPyro lacks."""
    end = trajectory(gumbels, nuts.Parameters(step_size, 1, nuts.MAX_TREE_DEPTH, np.inf), position, momentum, key)
    return Point.unpacked(end.chosen).position, end.macro_steps, end.acceptance_sum / end.macro_steps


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
        [jax.lax.map(lambda one, each=each: each(*one, step_size), inputs) for each in (ours, numpyros)]
    )
    assert (stats.kstest(mine[0] / SCALES, "gumbel_l").pvalue > 0.001).all()
    assert ((mine[0] - starts) ** 2).mean() == pytest.approx(((theirs[0] - starts) ** 2).mean(), rel=0.1)
    assert mine[1].mean() == pytest.approx(theirs[1].mean(), rel=0.1)
    if step_size < 0.2:  # NumPyro finds U-turns from summed momenta, which differs from ours by the step squared
        assert mine[2].mean() == pytest.approx(theirs[2].mean(), abs=0.01)


@pytest.mark.parametrize("leapfrogs", [1, 4])
def test_halving_keeps_exact_draws_exact_where_a_fixed_step_diverges(float64, leapfrogs):
    """A step that is too long for most of a funnel. Without the check of the way back, the draws leave its neck."""

    def funnel(x):
        return -(x[0] ** 2) / 8 - (x[1] * jnp.exp(-x[0])) ** 2 / 2 - x[0]

    def transitions(max_energy_change):
        parameters = nuts.Parameters(0.8, leapfrogs, 4, max_energy_change)
        step, positions = jax.jit(partial(jax.lax.map, lambda each: trajectory(funnel, parameters, *each))), starts
        for key in jax.random.split(jax.random.key(0), 5):
            end = step((positions, rng.normal(size=(count, 2)), jax.random.split(key, count)))
            positions = np.asarray(end.chosen[:, :2])
        return positions, np.mean(end.diverging)

    rng, count = np.random.default_rng(0), 20_000
    log_sd = rng.normal(0, 2, count)
    starts = np.column_stack([log_sd, np.exp(log_sd) * rng.normal(size=count)])
    ends, diverged = transitions(nuts.MAX_ENERGY_CHANGE)
    assert stats.kstest(ends[:, 0] / 2, "norm").pvalue > 0.001
    assert stats.kstest(ends[:, 1] * np.exp(-ends[:, 0]), "norm").pvalue > 0.001
    assert (ends != starts)[log_sd < -2].mean() > 0.8
    assert diverged < transitions(np.inf)[1] / 10


def walled(x, data):
    """Gumbels, each with a wall beside it, at which steps are halved."""
    return gumbels(x) - jnp.exp(20 * (x / SCALES - 1)).sum()


@pytest.mark.parametrize(("step_size", "leapfrogs", "patience"), [(0.02, 1, 10**6), (0.6, 2, 10**6), (0.6, 2, 100)])
def test_chains_that_pause_in_lockstep_draw_what_they_would_alone(step_size, leapfrogs, patience):
    """Launches end within trajectories and within macro steps. With little patience, a core takes over from a lane."""
    kernel, results = Kernel(Metric.straight(independent(np.zeros(3), np.ones(3))), step_size, leapfrogs), []
    for lanes in (None, 2):
        with make_runner(Settings(lanes=lanes)) as runner:
            target = replace(Target.of(runner, walled, (), 3), patience=Patience(patience, [0]))
            prepare_walks(target)
            results.append(
                runner.run(target.sample(Chains(runner.run(target.states(np.zeros((5, 3)))), kernel, 12)))[0]
            )
    alone, together = results
    assert (alone.statistics.gradients > leapfrogs * alone.statistics.macro_steps).any() or step_size < 0.1
    assert alone.statistics.gradients.sum(1).max() > 200
    np.testing.assert_allclose(alone.table, together.table, atol=1e-5)

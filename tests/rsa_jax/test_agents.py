import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads
from scipy import integrate, stats

import rsa_jax as rsa
from rsa_jax.politeness import UTILITIES
from tests import oracle


@pytest.fixture(autouse=True, scope="module")
def strict_float64():
    with jax.enable_x64(True), jax.numpy_rank_promotion("raise"):
        yield


def agents(semantics, prior, values, alpha, lambda_, cost, phi, omega, goal_prior, convention="outside_alpha"):
    L0 = rsa.literal_listener(semantics, prior)
    stakes = rsa.stakes(L0, values, alpha, lambda_, cost, convention)
    S1, average = rsa.polite_speaker(stakes, rsa.phi_goal(phi)), rsa.average_speaker(stakes, goal_prior)
    L1 = rsa.listener(average, prior)
    utilities = rsa.social_utility(L1, values, lambda_), rsa.presentational_utility(S1, average, prior)
    S2 = rsa.self_presenting_speaker(L1, dict(zip(UTILITIES, omega, strict=True)), alpha, *utilities, cost, convention)
    logs = {"L0": L0, "S1": S1, "L1": L1, "joint": rsa.joint_listener(stakes, goal_prior, prior), "S2": S2}
    return {name: jnp.exp(each) for name, each in logs.items()}


compiled = jax.jit(agents, static_argnames="convention")


@jax.jit
def gradients(*arguments):
    def total(arguments):
        return sum((each**2).sum() for each in agents(*arguments).values())

    return jax.value_and_grad(total)(arguments)


@pytest.mark.parametrize("program", ["white_lies", "indirect_speech"])
def test_the_chapters_webppl_programs(program):
    known = json.loads((Path(__file__).parent.parent / "fixtures" / f"{program}.json").read_text())
    words, states = known["utterances"], known["states"]
    cost = np.array([word.startswith("not") for word in words]) * known.get("negation_cost_inside_alpha", 0.0)

    def at(phi=0.5, omega=(1.0, 0.0, 0.0)):
        game = np.array([known["semantics"][word] for word in words]), np.ones(len(states)), np.array(states)
        return compiled(
            *game, known["alpha"], known["lambda"], cost, phi, omega, rsa.phi_grid(known["phi_grid"]), "inside_alpha"
        )

    for key, ours in [("L0", at()["L0"]), ("L1_state", at()["L1"]), ("L1_phi", at()["joint"].sum(1))]:
        np.testing.assert_allclose(ours, [known[key][word] for word in words], atol=1e-9, rtol=0)
    for row in known["S1"]:
        np.testing.assert_allclose(at(row["phi"])["S1"][states.index(row["state"])], row["p"], atol=1e-9, rtol=0)
    for row in known.get("S2", []):
        ours = at(row["phi"], [float(row["omega"][key]) for key in ("inf", "soc", "pres")])["S2"]
        np.testing.assert_allclose(ours[states.index(row["state"])], row["p"], atol=1e-9, rtol=0)


def game_with_zeros(seed):
    rng = np.random.default_rng(seed)

    def sparse(shape, zeros):
        return rng.uniform(0.05, 1, shape) * (rng.random(shape) > zeros)

    semantics = sparse((5, 4), 0.5)
    return (
        np.ceil(semantics) if seed % 2 else semantics,
        sparse(4, 0.2),
        rng.normal(size=4),
        rng.uniform(0.2, 5),
        rng.uniform(0, 2),
        sparse(5, 0.4),
    )


@given(st.integers(0, 10**6), st.integers(0, 3), st.lists(st.sampled_from([0.0, 0.3, 1.0]), min_size=3, max_size=3))
def test_politeness_matches_enumeration_with_exact_zeros(seed, goal, omega):
    semantics, prior, values, *weights = game = game_with_zeros(seed)
    phis, masses = [0.0, 0.3, 0.8, 1.0], np.array([0.1, 0.4, 0.2, 0.3]) * (np.arange(4) != (goal + 1 + seed % 3) % 4)
    arguments = (*game, phis[goal], omega, rsa.phi_grid(phis, masses))
    L0 = oracle.L0(semantics, prior)
    speakers = [oracle.S1(L0, values, *weights, phi, 1 - phi) for phi in phis]
    joint = oracle.L1(speakers, masses, prior)
    expected = {
        "L0": L0,
        "S1": speakers[goal],
        "L1": joint.sum(2),
        "joint": joint,
        "S2": oracle.S2(joint, goal, values, *weights, omega),
    }
    for name, ours in compiled(*arguments).items():
        np.testing.assert_allclose(ours, expected[name], atol=1e-12, err_msg=name)
        assert np.array_equal(ours == 0, expected[name] == 0), name
    assert all(np.isfinite(each).all() for each in jax.tree.leaves(gradients(*arguments)))


@given(st.integers(0, 10**6))
def test_meanness_matches_enumeration(seed):
    semantics, prior, values, *weights = game_with_zeros(seed)
    nodes = rsa.meanness_nodes([0.0, 0.6])
    speakers = [
        oracle.S1(oracle.L0(semantics, prior), values, *weights, honest, nice - mean) for honest, nice, mean in nodes.T
    ]
    stakes = rsa.stakes(rsa.literal_listener(semantics, prior), values, *weights)
    ours = rsa.listener(rsa.average_speaker(stakes, rsa.meanness_grid(nodes)), prior)
    np.testing.assert_allclose(np.exp(ours), oracle.L1(speakers, np.ones(8), prior).sum(2), atol=1e-12)


@given(st.integers(0, 10**6), st.integers(0, 4))
def test_vanilla_recursion_matches_enumeration(seed, depth):
    semantics, prior, values, alpha, _, cost = game_with_zeros(seed)
    alpha = min(alpha, 1.5)  # the oracle's plain probabilities underflow sooner than logs do
    expected = oracle.L0(semantics, prior)
    for _ in range(depth):
        expected = oracle.L1([oracle.S1(expected, values, alpha, 0, cost, 1, 0)], [1], prior)[..., 0]
    ours = jax.jit(rsa.listener_at_depth, static_argnums=1)(semantics, depth, prior, alpha, cost)
    np.testing.assert_allclose(np.exp(ours), expected, atol=1e-12)


def interior(rng):
    return (
        rng.uniform(0.05, 0.95, (5, 4)),
        rng.uniform(0.2, 1, 4),
        np.arange(4.0),
        3.0,
        1.5,
        rng.random(5),
        0.4,
        [0.3, 0.2, 0.5],
    )


def test_continuous_phi_matches_adaptive_quadrature():
    semantics, prior, values, *weights = interior(np.random.default_rng(0))[:6]
    L0 = oracle.L0(semantics, prior)
    expected = integrate.quad_vec(
        lambda phi: oracle.S1(L0, values, *weights, phi, 1 - phi) * stats.beta.pdf(phi, 3, 2), 0, 1
    )[0]
    stakes = rsa.stakes(rsa.literal_listener(semantics, prior), values, *weights)
    np.testing.assert_allclose(
        np.exp(rsa.average_speaker(stakes, rsa.beta_tilted(rsa.phi_continuous(), 3, 2))), expected, atol=1e-9
    )


def test_gradients_of_every_parameter_match_finite_differences():
    for seed in range(3):
        check_grads(
            lambda *each: compiled(*each, rsa.phi_continuous())["S2"],
            interior(np.random.default_rng(seed)),
            1,
            eps=1e-6,
        )


@pytest.mark.parametrize("x64", [True, False])
def test_no_nan_over_the_priors_or_far_beyond_them(x64):
    rng, count = np.random.default_rng(0), 10_000
    alpha, lambda_ = rng.lognormal(1, 1, count), rng.lognormal(0, 1, count)
    alpha[:100] = lambda_[:100] = 100
    costs = np.abs(rng.normal(0, 3, (count, 1))) * (np.arange(8) > 3)
    draws = rng.random((count, 8, 4)), alpha, lambda_, costs, rng.random(count), rng.dirichlet(np.ones(3), count)
    with jax.enable_x64(x64):

        def log_score(draw):
            return rsa.log(
                agents(draw[0], np.ones(4), np.arange(4.0), *draw[1:], rsa.phi_continuous())["S2"].max(-1)
            ).sum()

        results = jax.lax.map(jax.value_and_grad(log_score), draws, batch_size=500)
    assert results[0].dtype == (np.float64 if x64 else np.float32)
    assert all(np.isfinite(each).all() for each in jax.tree.leaves(results))


def test_graded_meanings_multiply_over_a_phrases_words():
    uses, true_of = np.array([[True, False], [True, True]]), np.array([[[True, False]], [[True, False]]])
    np.testing.assert_allclose(rsa.graded_semantics(uses, true_of, np.array([0.8, 0.9])), [[0.8], [0.8 * 0.1]])

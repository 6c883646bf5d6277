"""Participant effects: random slopes, what is shown of them, and predictions for people."""

import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

import fitting
from fitting import Fit, InputError, Study
from fitting.models.effects import Shift
from fitting.models.vectorise import MANY, mapped
from fitting.models.views import CentredSds, Correlations
from tests import oracle

SEMANTICS, WORDS = np.array([[0.9, 0.3, 0.1], [0.2, 0.8, 0.4], [0.05, 0.4, 0.9]]), ["bad", "okay", "good"]
L0 = oracle.L0(SEMANTICS, np.ones(3) / 3)


def study(people, parameters, agent="S1", count=1):
    rows = itertools.product([f"p{at:02}" for at in range(people)], [("a", -1), ("b", 0.5)], [0, 1, 2])
    trials = pd.DataFrame(
        [(who, *goal, state) for who, goal, state in rows], columns=["participant", "goal", "x", "state"]
    )
    trials = trials.assign(utterance=np.random.default_rng(0).choice(WORDS, len(trials)), count=count)
    return Study.from_dict(
        {"states": [0, 1, 2], "utterances": WORDS, "tasks": {"t": {"agent": agent, "file": trials}}}
        | {"parameters": {"semantics": SEMANTICS, "lambda": 1} | parameters}
    )


def speaker(alpha, phi):
    return oracle.S1(L0, np.arange(3.0), alpha, 1, np.zeros(3), phi, 1 - phi)


@pytest.mark.parametrize("people", [3, MANY])
@pytest.mark.parametrize("slopes", ["goal", "x"])
def test_the_likelihood_with_random_slopes(float64, people, slopes):
    entry = {"varies": "participant", "random_slopes": slopes, "predictors": "x"}
    loaded = study(people, {"alpha": entry})
    position = np.random.default_rng(1).normal(0, 0.6, loaded.model.dimension)
    values, described = jax.jit(
        lambda: [each(position, loaded.data) for each in (loaded.model.constrain, loaded.model.describe)]
    )()
    values, total = jax.device_get(values[0]), 0
    effects = values["alpha_z_participant"] @ values["alpha_cor_participant"].T * values["alpha_sd_participant"]
    for row in loaded.trials["t"].frame.itertuples():
        design = [1, float(row.x)] if slopes == "x" else [row.goal == "a", row.goal == "b"]
        alpha = values["alpha"] * np.exp(
            values["alpha_slope_x"] * float(row.x) + effects[int(row.participant[1:])] @ design
        )
        total += np.log(speaker(alpha, values["phi"])[int(row.state), WORDS.index(row.utterance)])
    assert described.log_likelihood == pytest.approx(total, abs=1e-8)


def test_people_last_gives_what_vmap_gives(float64):
    def step(table, weight):
        logits = jax.numpy.stack([table.T * weight, jax.numpy.cumsum(table, 1).T[::-1] + SEMANTICS[:, :2]])
        looped = jax.lax.fori_loop(0, 2, lambda _, now: jax.nn.log_sigmoid(now * weight), table[0])
        best = table[table[:, 0].argmax()] @ SEMANTICS
        return jax.nn.softmax(logits.reshape(4, 3), 0)[1:, None], jax.numpy.pad(looped + best, 1), SEMANTICS

    rng = np.random.default_rng(0)
    people = {"table": rng.normal(size=(MANY, 2, 3)), "weight": rng.normal(size=MANY)}

    def outputs_and_gradients(apply):
        outputs, backward = jax.vjp(apply, people)
        return jax.tree.leaves((outputs, backward(outputs)))

    ours, theirs = map(outputs_and_gradients, (lambda each: mapped(step, each), lambda each: jax.vmap(step)(**each)))
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-12)


@given(st.lists(st.floats(0.05, 3), min_size=2, max_size=5))
def test_the_sds_shown_for_a_simplex_are_those_of_centred_shifts(sds):
    centring, view = np.eye(len(sds)) - 1 / len(sds), CentredSds()
    shown = view.shown(np.array(sds))
    assert shown == pytest.approx(np.sqrt(np.diag(centring @ np.diag(np.square(sds)) @ centring)))
    again = view.sampled(shown)
    assert centring @ np.diag(again**2) @ centring == pytest.approx(centring @ np.diag(np.square(sds)) @ centring)


@given(st.integers(2, 5), st.integers(0, 99))
def test_correlations_are_shown_by_pair(size, seed):
    matrix = np.corrcoef(np.random.default_rng(seed).normal(size=(size, 20)))
    shown = Correlations().shown(np.linalg.cholesky(matrix))
    assert shown == pytest.approx([matrix[pair] for pair in itertools.combinations(range(size), 2)])
    assert Correlations().sampled(shown) == pytest.approx(np.linalg.cholesky(matrix), abs=1e-4)


def test_population_means_are_integrals_over_people(float64):
    assert Shift("positive").mean(np.array(2.0), np.array(0.7)) == pytest.approx(stats.lognorm.mean(0.7, scale=2))
    exact = integrate.quad(lambda z: special.expit(special.logit(0.1) + 3 * z) * stats.norm.pdf(z), -9, 9)[0]
    assert Shift("unit").mean(np.array(0.1), np.array(3.0)) == pytest.approx(exact, abs=1e-4)
    weights, sds = np.array([0.1, 0.2, 0.7]), np.array([1.5, 0.3, 1])
    drawn = special.softmax(np.log(weights) + sds * np.random.default_rng(0).normal(size=(10**6, 3)), 1)
    assert np.array(Shift("simplex").mean(weights, sds)) == pytest.approx(drawn.mean(0), abs=0.003)


def test_a_slope_on_a_simplex_is_identified():
    loaded = study(1, {"omega": {"predictors": "x"}, "alpha": 4, "phi": 0.5}, "S2", count=4000)
    simulation = fitting.simulate(loaded, {"omega": [0.4, 0.3, 0.3], "omega_slope_x": [0.8, 0, 0]})
    slopes = fitting.fit(simulation.study, progress=False).summary.query("parameter == 'omega_slope_x'")
    truth = simulation.truth["truth"].to_numpy()[3:]
    assert truth == pytest.approx(np.array([2, -1, -1]) * 0.8 / 3)
    assert (np.abs(slopes["mean"] - truth) < 3 * slopes["sd"]).all() and slopes["lower"].iloc[0] > 0.3


@pytest.fixture(scope="module")
def sloped(tmp_path_factory):
    loaded = study(
        40, {"alpha": {"by": "goal", "varies": "participant", "random_slopes": "goal"}, "phi": 0.8}, count=40
    )
    truth = {"alpha": [2, 3], "alpha_sd_participant": [0.3, 0.6], "alpha_cor_participant": 0.7}
    simulation, folder = fitting.simulate(loaded, truth), tmp_path_factory.mktemp("sloped") / "fit"
    fitting.fit(simulation.study, progress=False).save(folder)
    return simulation, Fit.load(folder)


def test_sds_and_their_correlation_are_recovered(sloped):
    simulation, fit = sloped
    rows = fit.summary.iloc[:5]
    assert fit.trusted and rows["goal_pair"].iloc[-1] == "a & b"
    assert (np.abs(rows["mean"] - simulation.truth["truth"]) < 3 * rows["sd"]).all() and rows["lower"].iloc[-1] > 0
    draws = fit.tree["posterior"]
    means = draws["alpha"] * np.exp(draws["alpha_sd_participant"] ** 2 / 2)
    assert draws["alpha_population_mean"].to_numpy() == pytest.approx(means.to_numpy())
    assert fitting.simulate(simulation.study, posterior=fit).truth["truth"].between(-1, 5).all()


def test_predictions_for_a_named_person_and_a_new_one(sloped):
    _, fit = sloped
    own = fit.tree["posterior/alpha_participant"].sel(goal="b", participant="sim07").to_numpy().ravel()
    named = fitting.predict(fit, "S1", at={"Participant": "sim07", "goal": "b"})
    assert named["mean"].to_numpy() == pytest.approx(
        np.mean([speaker(each, 0.8) for each in own], 0).ravel(), abs=0.002
    )
    draws = fit.tree["posterior"].sel(goal="b")
    alphas = draws["alpha"] * np.exp(
        draws["alpha_sd_participant"] * np.random.default_rng(1).normal(size=draws["alpha"].shape)
    )
    tables, new = (
        [speaker(each, 0.8).ravel() for each in alphas.to_numpy().ravel()],
        fitting.predict(fit, "S1", new="participant", at={"goal": "b"}),
    )
    assert new["mean"].to_numpy() == pytest.approx(np.mean(tables, 0), abs=0.015)
    assert new["sd"].to_numpy() == pytest.approx(np.std(tables, 0), abs=0.015)
    with pytest.raises(InputError, match="no participant 'sim7'"):
        fitting.predict(fit, "S1", at={"participant": "sim7"})


def test_a_named_persons_numeric_slope_on_a_simplex_is_their_own():
    entry = {"varies": "participant", "predictors": "x", "random_slopes": "x"}
    fit = fitting.fit(
        study(3, {"omega": entry, "alpha": 3, "phi": 0.5}, "S2"), draws=20, max_seconds=1e-3, progress=False
    )
    assert not fit.trusted and "max_seconds" in fit.verdict
    fitted = fitting.fitted(fit, by=["participant", "x", "state"]).query("participant == 'p01' and x == -1")
    named = fitting.predict(fit, "S2", at={"participant": "p01", "x": -1})
    assert named["mean"].to_numpy() == pytest.approx(fitted["mean"].to_numpy(), abs=0.01)


def test_exported_predictions_are_each_persons_own(sloped):
    _, fit = sloped
    tree, (task,) = fit.to_arviz(), fit.tasks
    cells = [tree[f"constant_data/{task}_{column}"].values for column in ("state", "participant")]
    replicated = pd.Series((tree[f"posterior_predictive/{task}"] == 0).mean(["chain", "draw"])).groupby(cells).mean()
    means = fitting.fitted(fit, by=["state", "participant"]).groupby(["state", "participant"])["mean"].first()
    assert replicated.values == pytest.approx(means.values, abs=0.015)
    assert means.groupby("state").agg(np.ptp).max() > 0.1

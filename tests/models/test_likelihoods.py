"""Whole likelihoods, from the study file on, against enumeration and scipy."""

import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import fitting
from fitting import InputError, Study
from fitting.analysis.draws import distributions_at
from fitting.models.responses import RESPONSES
from tests import oracle

pytestmark = pytest.mark.usefixtures("float64")

SEMANTICS, WORDS = np.array([[0.9, 0.3, 0.1], [0.2, 0.8, 0.4], [0.05, 0.4, 0.9]]), ["bad", "okay", "good"]
UNIFORM, VALUES = np.ones(3) / 3, np.arange(3.0)
L0 = oracle.L0(SEMANTICS, UNIFORM)


def grid(**columns):
    return pd.DataFrame(itertools.product(*columns.values()), columns=list(columns))


def politeness(trials, task, parameters=None, **keys):
    document = {"states": [0, 1, 2], "utterances": WORDS, "tasks": {"t": {"file": trials, **task}}}
    return Study.from_dict(document | {"parameters": {"semantics": SEMANTICS, **(parameters or {})}} | keys)


def evaluated(study):
    """Parameter values at a random point, and the log likelihood there."""

    @jax.jit
    def at(position, data):
        terms = study.model.describe(position, data).terms
        return study.model.constrain(position, data)[0], data.tasks[0].log_likelihood(terms[0])

    values, log_likelihood = jax.device_get(
        at(np.random.default_rng(0).normal(0, 0.6, study.model.dimension), study.data)
    )
    return values, pytest.approx(float(log_likelihood), abs=1e-8)


def speaker(values, phi=None, cost=(0, 0, 0)):
    phi = values["phi"] if phi is None else phi
    return oracle.S1(L0, VALUES, values["alpha"], values["lambda"], cost, phi, 1 - phi)


def test_choice_with_a_lapse_and_costs_of_two_classes():
    trials = grid(state=[0, 1, 2], utterance=WORDS).assign(count=np.arange(9) + 0.5)
    lengths = pd.DataFrame({"utterance": WORDS, "letters": [3, 4, 4]})
    costs = {"rude": ["bad"], "length": {"table": "words", "column": "letters"}}
    values, ours = evaluated(
        politeness(trials, {"agent": "S1"}, {"lapse": "Beta(1, 3)"}, costs=costs, tables={"words": {"file": lengths}})
    )
    chances = (
        speaker(values, cost=values["cost"] @ [[1, 0, 0], [3, 4, 4]]) * (1 - values["lapse"]) + values["lapse"] / 3
    )
    assert ours == trials["count"] @ np.log(chances.ravel())


def test_yes_no_about_one_option_of_a_listener_who_is_told_the_goal():
    trials = grid(goal=["a", "b"], utterance=WORDS, state=[0, 1, 2]).assign(judgment=np.arange(18) % 2)
    task = {"agent": "L1", "given": ["utterance", "goal"], "response": "yes_no"}
    values, ours = evaluated(politeness(trials, task, {"phi": {"by": "goal"}}))
    chances = np.ravel([oracle.L1([speaker(values, phi)], [1], UNIFORM) for phi in values["phi"]])
    assert ours == stats.bernoulli.logpmf(trials["judgment"], chances).sum()


def test_ratings_of_the_mean_state():
    trials = grid(utterance=WORDS, judgment=[1, 2, 3, 4, 5])
    values, ours = evaluated(
        politeness(trials, {"agent": "L0", "response": "rating", "scale": [1, 5], "about": "mean"})
    )
    cuts = [-np.inf, *np.cumsum(values["rating_widths"])[:-1], np.inf]
    assert ours == np.log(np.diff(stats.logistic.cdf(cuts, (L0 @ VALUES / 2)[:, None], values["rating_noise"]))).sum()


def test_sliders_for_meanness_weights_model_exact_ends():
    trials = grid(utterance=WORDS, state=[0, 1, 2], weight=["honest", "nice", "mean"]).assign(
        judgment=np.resize([0, 100, 37, 80], 27)
    )
    task = {"agent": "L1", "given": ["utterance", "state"], "asks": "weights", "scale": [0, 100]}
    values, ours = evaluated(politeness(trials, task, meanness=True))
    nodes = np.array(list(itertools.product([0.1, 0.3, 0.5, 0.7, 0.9], repeat=3)))
    speakers = [
        oracle.S1(L0, VALUES, values["alpha"], values["lambda"], [0] * 3, honest, nice - mean)
        for honest, nice, mean in nodes
    ]
    joint = oracle.L1(speakers, np.ones(125), UNIFORM)
    noise, y = (
        stats.norm(((joint / joint.sum(2, keepdims=True)) @ nodes).ravel(), values["slider_noise"]),
        trials["judgment"] / 100,
    )
    assert ours == np.select([y == 0, y == 1], [noise.logcdf(0), noise.logsf(1)], noise.logpdf(y)).sum()


def test_points_are_dirichlet_multinomial():
    points = np.array([[10, 0, 0], [3, 3, 1], [0, 2, 8]] * 2)
    trials = grid(participant=["a", "b"], utterance=WORDS, state=[0, 1, 2]).assign(judgment=points.ravel())
    values, ours = evaluated(
        politeness(trials.query("judgment > 0 or participant == 'a'"), {"agent": "L0", "response": "points"})
    )
    assert (
        ours
        == stats.dirichlet_multinomial.logpmf(
            points, values["concentration"] * np.tile(L0, (2, 1)), points.sum(1)
        ).sum()
    )


def test_s2_with_every_part_fitted_and_crossed_effects():
    trials = grid(participant=["a", "b", "c"], item=["x", "y"], state=[0, 1, 2])[1:-2:2].assign(
        utterance="good", age=[1, 2, 0.5, 2] * 2
    )
    parameters = {
        "alpha2": {"predictors": "age"},
        "omega": {"varies": ["participant", "item"]},
        "lambda": {"varies": "item"},
        "phi": 0.5,
        **{name: {} for name in ("values", "state_prior", "phi_prior")},
    }
    values, ours = evaluated(politeness(trials, {"agent": "S2"}, parameters, phi_grid=[0.1, 0.5, 0.9]))
    expected, prior = 0, values["state_prior"]
    for trial in trials.itertuples():
        person, item = "abc".index(trial.participant), "xy".index(trial.item)
        lambda_ = values["lambda"] * np.exp(values["lambda_sd_item"] * values["lambda_z_item"][item])
        shift = (
            values["omega_sd_participant"] * values["omega_z_participant"][person]
            + values["omega_sd_item"] * values["omega_z_item"][item]
        )
        speakers = [
            oracle.S1(oracle.L0(SEMANTICS, prior), values["values"], values["alpha"], lambda_, [0] * 3, phi, 1 - phi)
            for phi in (0.1, 0.5, 0.9)
        ]
        alpha2, omega = (
            values["alpha2"] * np.exp(values["alpha2_slope_age"] * trial.age),
            special.softmax(np.log(values["omega"]) + shift),
        )
        expected += np.log(
            oracle.S2(
                oracle.L1(speakers, values["phi_prior"], prior), 1, values["values"], alpha2, lambda_, [0] * 3, omega
            )[trial.state, 2]
        )
    assert ours == expected


@pytest.mark.parametrize("kind", RESPONSES)
def test_simulated_responses_have_the_expected_mean(kind):
    task = {"agent": "S1", "response": kind} | ({"scale": [1, 4]} if kind == "rating" else {})
    study = politeness(grid(state=[0, 2], utterance=WORDS).assign(judgment=1), task)
    simulation = fitting.simulate(study, {"alpha": 1, "lambda": 1}, size=4000)
    counted = simulation.study.counted["t"]
    response, distribution = counted.model.response, distributions_at(simulation.study, simulation.values, None)["t"][0]
    observed = response.observed(counted.responses) * counted.counts[:, None] / 4000
    np.testing.assert_allclose(
        pd.DataFrame(observed).groupby(counted.cell).sum(), response.expected(distribution), atol=0.035
    )


DISPLAYS = pd.DataFrame(
    [("pair", "target", "big", "red"), ("pair", "other", "small", "red")]
    + [
        ("crowd", name, *words.split())
        for name, words in [("target", "big red"), ("other", "big blue"), ("third", "small green")]
    ],
    columns=["display", "object", "size", "colour"],
)


def reference(trials, agent="S1", displays=DISPLAYS, **keys):
    tables = {"displays": {"file": displays, "on": "display"}}
    return Study.from_dict(
        {
            "model": "reference",
            "features": ["size", "colour"],
            "tables": tables,
            "tasks": {"t": {"agent": agent, "file": trials}},
        }
        | keys
    )


@pytest.mark.parametrize("meanings", ["boolean", "graded", "exponential"])
@pytest.mark.parametrize("agent", ["S1", "L2"])
def test_reference_games_match_enumeration_however_they_are_padded(meanings, agent):
    phrases = ["big", "small", "red", "big red", "small red"]
    trials = grid(display=["pair"], object=["target", "other"], utterance=phrases).assign(count=np.arange(10))
    keys = {"meanings": meanings, "parameters": {"lapse": 0.1}}
    for displays in (DISPLAYS, DISPLAYS[:2]):
        values, ours = evaluated(reference(trials, agent, displays, **keys))
        size, colour = values.get("fidelity", (1, 1))
        worth = np.array(
            [
                [size, 1 - size],
                [1 - size, size],
                [colour, colour],
                [size * colour, (1 - size) * colour],
                [(1 - size) * colour, size * colour],
            ]
        )
        cost, listener = (
            np.array([[1, 0], [1, 0], [0, 1], [1, 1], [1, 1]]) @ values["cost"],
            oracle.L0(np.exp(worth) if meanings == "exponential" else worth, [1, 1]),
        )
        for _ in range(int(agent[1])):
            speaker = oracle.S1(listener, np.zeros(2), values["alpha"], 0, cost, 1, 0)
            listener = oracle.L1([speaker], [1], [1, 1])[..., 0]
        chances = 0.9 * speaker + 0.1 / 5 if agent == "S1" else 0.9 * listener.T + 0.1 / 2
        assert ours == trials["count"] @ np.log(chances.ravel())


def test_listed_meanings_with_measured_priors():
    meanings = grid(display=["d"], utterance=["hat", "glasses"], object=["a", "b"]).assign(
        true=["no", "yes", "yes", "yes"]
    )
    priors = grid(group=["x", "y"], object=["a", "b"]).assign(count=[1, 3, 9, 1])
    trials = grid(display=["d"], group=["x", "y"], utterance=["glasses"], object=["a"])
    tables = {"displays": {"file": meanings, "on": "display"}, "priors": {"file": priors, "on": "group"}}
    values, ours = evaluated(
        reference(
            trials,
            "L1",
            features=None,
            literal_prior=False,
            tables=tables,
            parameters={"state_prior": {"table": "priors"}},
        )
    )
    speaker = oracle.S1(oracle.L0([[0, 1], [1, 1]], [1, 1]), np.zeros(2), values["alpha"], 0, [0, 0], 1, 0)
    assert ours == sum(np.log(oracle.L1([speaker], [1], prior)[1, 0, 0]) for prior in ([1, 3], [9, 1]))


@pytest.mark.parametrize(
    ("row", "displays", "message"),
    [
        (("trio", "target", "big"), DISPLAYS, "row 1: .* has no row for display 'trio'"),
        (("pair", "third", "big"), DISPLAYS, "row 1: object 'third' is not in the display of display 'pair'"),
        (("pair", "target", "small"), DISPLAYS, "row 1: .* probability zero"),
        (("pair", "target", "big"), pd.concat([DISPLAYS, DISPLAYS[:1]]), "row 6: .* is already in row 1"),
    ],
)
def test_bad_displays_name_their_row(row, displays, message):
    with pytest.raises(InputError, match=message):
        reference(pd.DataFrame([row], columns=["display", "object", "utterance"]), displays=displays)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("[:, None, None], 0))", "[:, None, None], 0)).T"), r"L1 returns shape \(4, 3\)"),
        (("return rsa_jax.listener(", "return 0.5 * rsa_jax.listener("), "L1 has a row that sums to"),
        (("count.max()", "count.maks()"), "line 22: AttributeError"),
        (("L1(speakers: Array, strengthened", "L1(speakers: Array, strong"), "L1 needs 'strong'"),
    ],
)
def test_a_faulty_model_of_ones_own_is_named(tmp_path, change, message):
    path = fitting.example("own_model", tmp_path / "own")
    code = path.with_name("lexical_uncertainty.py")
    code.write_text(code.read_text().replace(*change))
    with pytest.raises(InputError, match=message):
        Study.load(path)

"""Latent classes, against enumeration of every person's class."""

import itertools
import math

import jax
import numpy as np
import numpyro
import pandas as pd
import pytest
from scipy import special

import fitting
from fitting import Fit, InputError, Study
from fitting.pipeline.classes import conditional_log_likelihoods
from tests import oracle

SEMANTICS = np.array([[1.0, 1, 0], [0, 1, 1], [0, 0, 1]])
WORDS, UNIFORM = ["few", "some", "all"], np.ones(3) / 3
L0 = oracle.L0(SEMANTICS, UNIFORM)
HEARD = pd.DataFrame({
    "participant": list("aaabbbccdd"),
    "utterance": ["few", "few", "some", "few", "some", "some", "some", "all", "few", "few"],
    "state": [0, 0, 1, 1, 2, 1, 1, 2, 1, 1],
})  # fmt: skip
LISTENERS = {"literal": "L0", "pragmatic": "L1"}


def study(trials=HEARD, parameters=None, model="vanilla", **task):
    task = {"file": trials, "classes": LISTENERS} | task
    parameters = {"semantics": SEMANTICS} | (parameters or {})
    return Study.from_dict(
        {"model": model, "states": [0, 1, 2], "utterances": WORDS, "tasks": {"t": task}, "parameters": parameters}
    )


def listeners(alpha):
    return [L0, oracle.L1([oracle.S1(L0, np.zeros(3), alpha, 0, np.zeros(3), 1, 0)], [1], UNIFORM)[..., 0]]


def joint(trials, tables, shares, per="participant"):
    """For each way of giving every unit a class, its probability together with the trials."""
    units, found = sorted(set(trials[per])), {}
    for classes in itertools.product(range(len(tables)), repeat=len(units)):
        of = dict(zip(units, classes, strict=True))
        chances = [tables[of[row[per]]][WORDS.index(row["utterance"]), row["state"]] for _, row in trials.iterrows()]
        found[classes] = math.prod(chances) * math.prod(shares[each] for each in classes)
    return found


def at_a_point(loaded):
    position = np.random.default_rng(0).normal(0, 0.6, loaded.model.dimension)
    return jax.device_get(
        jax.jit(
            lambda: (loaded.model.constrain(position, loaded.data)[0], loaded.model.describe(position, loaded.data))
        )()
    )


@pytest.mark.parametrize("per", ["participant", "item"])
def test_the_likelihood_sums_over_each_units_class(float64, per):
    trials = HEARD.assign(item=list("xyzxyzxyzx"))
    values, described = at_a_point(study(trials, per=per))
    total = sum(joint(trials, listeners(values["alpha"]), values["class_share"], per).values())
    assert described.log_likelihood == pytest.approx(np.log(total), abs=1e-10)


def test_a_left_out_trial_is_conditioned_on_the_persons_others(float64):
    semantics = np.stack([SEMANTICS, [[1, 0, 0], [0, 1, 1], [0, 0, 1]]])  # one trial of b's rules out the second
    loaded = study(parameters={"semantics": {"by": "class", "value": semantics.tolist()}, "alpha": 2})
    values, described = at_a_point(loaded)
    strict = oracle.L0(semantics[1], UNIFORM)
    tables = [L0, oracle.L1([oracle.S1(strict, np.zeros(3), 2, 0, np.zeros(3), 1, 0)], [1], UNIFORM)[..., 0]]
    ours = conditional_log_likelihoods(loaded, jax.tree.map(lambda leaf: np.asarray(leaf)[None], described))["t"][0]
    whole = sum(joint(HEARD, tables, values["class_share"]).values())
    theirs = [whole / sum(joint(HEARD.drop(row), tables, values["class_share"]).values()) for row in HEARD.index]
    assert ours[loaded.counted["t"].observation] == pytest.approx(np.log(theirs), abs=1e-10)


@pytest.fixture(scope="module")
def exact():
    """With α fixed, each way's probability, with the Dirichlet(1) prior of the shares integrated in closed form."""
    ways = joint(HEARD, listeners(3), [1, 1])
    return {way: chance * special.beta(1 + way.count(0), 1 + way.count(1)) for way, chance in ways.items()}


@pytest.fixture(scope="module")
def small_fit():
    return fitting.fit(study(parameters={"alpha": 3}), target_ess=4000, progress=False)


def test_a_small_fit_matches_exact_enumeration(small_fit, exact, tmp_path):
    small_fit.save(tmp_path / "fit")
    fit, total = Fit.load(tmp_path / "fit"), sum(exact.values())
    means = fit.tree["posterior"].to_dataset().mean(["chain", "draw"])
    assert fit.trusted and fit.log_evidence == pytest.approx(np.log(total), abs=0.03)
    share = sum(chance * (1 + way.count(0)) / 6 for way, chance in exact.items()) / total
    assert means["class_share"].sel({"class": "literal"}) == pytest.approx(share, abs=0.015)
    pragmatic = sum(chance * np.array(way) for way, chance in exact.items()) / total
    assert means["class_participant"].sel({"class": "pragmatic"}).to_numpy() == pytest.approx(pragmatic, abs=0.02)
    assert fit.study.model == small_fit.study.model
    replicated = fit.to_arviz()["posterior_predictive/t"].values.reshape(-1, len(HEARD))
    means = fitting.fitted(fit, by=["participant", "utterance"]).query("state == 1")
    assert (replicated == 1).mean(0) == pytest.approx(
        HEARD.drop(columns="state").merge(means, "left")["mean"].fillna(0), abs=0.04
    )
    assert len(fitting.predictive_check(fit, prior=True)) == len(fitting.fitted(fit)) == 9


def test_scores_of_left_out_trials_and_people_match_exact_enumeration(small_fit, exact):
    def log_evidence(trials):
        ways = joint(trials, listeners(3), [1, 1]).items()
        return np.log(sum(chance * special.beta(1 + way.count(0), 1 + way.count(1)) for way, chance in ways))

    whole = log_evidence(HEARD)
    pooled = fitting.fit(study(classes={}, agent="L1"), progress=False)
    table = fitting.compare({"classes": small_fit, "pooled": pooled}).set_index("model")
    by_trial = sum(whole - log_evidence(HEARD.drop(row)) for row in HEARD.index)
    assert table["elpd_loo"]["classes"] == pytest.approx(by_trial, abs=0.05)
    by_person = sum(whole - log_evidence(HEARD[HEARD["participant"] != each]) for each in "abcd")
    assert fitting.cross_validate([small_fit], 4, progress=False)["elpd_cv"][0] == pytest.approx(by_person, abs=0.1)


def speakers(people, **parameters):
    trials = pd.DataFrame(itertools.product(range(people), [0, 1, 2] * 8), columns=["participant", "state"])
    parameters = {"semantics": SEMANTICS * 0.9 + 0.05, "phi": {"by": "class"}, "alpha": 4, "lambda": 1} | parameters
    return study(trials.assign(utterance="all"), parameters, "politeness", classes={"polite": "S1", "blunt": "S1"})


def test_simulated_shares_and_ordered_values_are_recovered():
    simulation = fitting.simulate(speakers(150), {"phi": [0.2, 0.8], "class_share": [0.7, 0.3]}, seed=1)
    fit = fitting.fit(simulation.study, progress=False)
    phi = fit.tree["posterior/phi"].to_numpy()
    assert fit.trusted and len(fit.run["modes"]) == 1 and (phi[..., 0] < phi[..., 1]).all()
    rows = fit.summary.iloc[:4]
    assert (np.abs(rows["mean"] - simulation.truth["truth"]) < 3 * rows["sd"]).all() and rows["sd"].max() < 0.05
    with pytest.raises(InputError, match="must increase"):
        fitting.simulate(speakers(2), {"phi": [0.8, 0.2]})


def test_the_ordered_prior_is_normalised_and_numpyro_has_the_same(float64):
    loaded = speakers(2)
    site = loaded.model.variables[0].site
    axis = np.linspace(-14, 14, 281)
    values, log_prior, log_jacobian = jax.vmap(site.constrained)(np.array(list(itertools.product(axis, axis))))
    weights = np.exp(log_prior + log_jacobian) * 0.1**2
    assert weights.sum() == pytest.approx(1, abs=1e-3)
    assert weights @ values == pytest.approx([1 / 3, 2 / 3], abs=1e-3)
    drawn = numpyro.infer.Predictive(fitting.numpyro_model(loaded), num_samples=500)(jax.random.key(0), observed=False)
    assert drawn["phi"].mean(0) == pytest.approx(np.array([1 / 3, 2 / 3]), abs=0.04)
    assert (drawn["t_counts"].sum(-1) == 8).all()


def test_a_variant_can_swap_an_agent_and_classes():
    pooled = study(parameters={"class_share": "Dirichlet(2)"}, per="participant").variant(tasks={"t": {"agent": "L1"}})
    assert pooled.model.shares is None
    three = pooled.variant(tasks={"t": {"classes": dict.fromkeys("abc", "L1")}}, parameters={"alpha": {"by": "Class"}})
    assert three.model.variables[0].site.ordered == ((0, 1, 2),)
    assert three.variant(tasks={"t": {"classes": LISTENERS}}).layout.levels["class"] == list(LISTENERS)


def test_a_fixed_class_needs_no_order():
    assert not speakers(2, phi={"by": "class", "fixed": {"blunt": 1}}).model.variables[0].site.ordered


@pytest.mark.parametrize(
    ("task", "parameters", "message"),
    [
        ({"agent": "L1"}, {}, "in place of `agent`"),
        ({"classes": {"one": "L0"}}, {}, "from 2 to 20"),
        ({"classes": {"a": "L0", "b": "S1"}}, {}, "L0 and S1 must be given and asked the same"),
        ({"classes": {"a": "L1", "b": "L1"}}, {}, "nothing tells a from b"),
        ({"classes": {}, "agent": "L1", "per": "item"}, {}, "per: has no effect"),
        ({"per": "item"}, {}, "no column 'item'"),
        ({}, {"class_share": {"by": "half"}}, r"row \d+: class_share depends on half"),
        ({}, {"alpha": {"varies": "class"}}, "only `by` can name the class"),
    ],
)
def test_mistakes_are_named(task, parameters, message):
    with pytest.raises(InputError, match=message):
        study(HEARD.assign(half=["u", "v"] * 5), parameters, **task)

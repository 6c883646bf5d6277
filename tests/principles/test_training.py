import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import erf, softmax

from fitting import principles
from fitting.errors import InputError
from fitting.principles.conformal import likely_sets
from fitting.principles.stacking import PENALTIES, ridge, weigh
from rsa_jax.principles.network import new_network
from rsa_jax.principles.transformer import weights_of
from tests.principles.toy import CLASSES, PLACES, TINY, VERBS, stories


def accuracy(classifier, table):
    return (classifier.predict(table)["top1"] == table["principle"]).mean()


@pytest.mark.parametrize("tells", ["description", "quote", "upheld", "image"])
@pytest.mark.parametrize("model", ["default", "paper-image-text"])
def test_learns_from_each_input(model, tells, tmp_path):
    classifier = principles.train(stories(240, tells, tmp_path), model=model, splits=0, **TINY)
    assert accuracy(classifier, stories(60, tells, tmp_path, seed=1)) > 0.7


def test_text_only_network_ignores_the_picture(tmp_path, caplog):
    classifier = principles.train(stories(90, "image", tmp_path), model="paper-text", splits=0, **TINY)
    assert accuracy(classifier, stories(90, "image", tmp_path, seed=1)) < 0.5
    assert "does not use 'image'" in caplog.text


def test_random_labels_give_chance_and_no_confidence():
    evaluation = principles.evaluate(stories(300, tells="nothing"), splits=3, **TINY)
    assert evaluation.splits["top1"].mean() < 0.45
    assert evaluation.splits["log_loss"].mean() == pytest.approx(np.log(3), abs=0.05)


def test_groups_stop_copies_from_inflating_the_score_and_the_confidence():
    words = np.random.default_rng(0).choice([*PLACES, *np.ravel(list(VERBS.values()))], (60, 6))
    copies = pd.concat([stories(60, tells="nothing").assign(description=list(map(" ".join, words)))] * 4)
    assert principles.evaluate(copies, splits=1, **TINY).splits["top1"].mean() > 0.9
    grouped = principles.evaluate(copies, splits=4, group="id", **TINY)
    assert grouped.splits["top1"].mean() < 0.55
    assert grouped.calibration["probability"].mean() < 0.6


def test_stories_that_are_all_alike_get_the_base_rates():
    table = pd.DataFrame({"description": "a boy", "principle": ["sharing"] * 30 + ["patience"] * 10})
    found = principles.train(table, splits=0, **TINY).predict(stories(3))
    np.testing.assert_allclose(found["sharing"], 0.75, atol=0.01)
    assert found["top3"].eq("").all()


def test_the_smallest_table_that_can_be_split():
    assert principles.train(stories(6), **TINY).evaluation.splits["stories"].eq(3).all()


def test_absent_cells_and_columns(caplog):
    table = stories(120).astype({"upheld": object})
    table.loc[::2, "quote"], table.loc[::3, "upheld"] = None, None
    classifier = principles.train(table, splits=0, **TINY)
    blank = classifier.predict(table.assign(quote="", upheld=np.nan))
    pd.testing.assert_frame_equal(blank, classifier.predict(table[["id", "description"]]))
    assert (blank["top1"] == table["principle"]).mean() > 0.7
    assert "no story has 'quote'" in caplog.text


def test_fine_tuning_changes_only_the_top_layers_and_survives_saving(tmp_path, monkeypatch):
    monkeypatch.setattr("fitting.principles.descent.EPOCHS", 1)  # leaves fine-tuning something to gain
    table = stories(240, "image", tmp_path)
    table.loc[::4, ["quote", "image"]] = ""
    classifier = principles.train(table, model="paper-image-text", fine_tune=1, splits=0, **TINY)
    for kind, (tuned,) in classifier.tops.items():
        pretrained = classifier.featurer.embedders[kind].encoder.layers[-1]
        assert 0 < np.abs(tuned.expand.weight[...] - pretrained.expand.weight[...]).max() < 0.01
    assert set(classifier.tops) == {"text", "image"}
    classifier.save(tmp_path / "saved")
    pd.testing.assert_frame_equal(principles.load(tmp_path / "saved").predict(table), classifier.predict(table))


@pytest.mark.parametrize("model", ["default", "paper-text"])
def test_a_seed_fixes_the_result_and_double_precision_does_not_break_it(model):
    first, second = (principles.train(stories(), model=model, splits=0, **TINY) for _ in range(2))
    pd.testing.assert_frame_equal(first.predict(stories()), second.predict(stories()))
    with jax.enable_x64():
        wide = principles.train(stories(), model=model, splits=0, **TINY).predict(stories())
    np.testing.assert_allclose(wide[CLASSES].sum(axis=1), 1)


def test_the_network_is_the_papers():
    random = np.random.default_rng(0)
    sizes = {"image": 5, "description": 6, "quote": 6, "upheld": 2}
    network = new_network(sizes, 4, random)
    weights = {name: np.asarray(value) for name, value in weights_of(network, "n").items()}
    inputs = {name: random.normal(size=(3, size)).astype(np.float32) for name, size in sizes.items()}

    def projection(x, name):
        for at in range(2):
            x = x @ weights[f"n.{name}.linear.{at}.weight"].T
            x = x * (1 + erf(x / 2**0.5)) / 2
            x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
        return x

    joined = np.hstack([projection(inputs[name], f"inputs.{name}") for name in ("image", "description", "quote")])
    expected = (
        np.hstack([projection(joined, "joint"), inputs["upheld"] @ weights["n.flag"]]) @ weights["n.output.weight"].T
    )
    np.testing.assert_allclose(jax.jit(type(network).__call__)(network, inputs), expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_closed_form_ridge_equals_refitting_without_each_group(seed):
    random = np.random.default_rng(seed)
    x, targets, groups = (
        random.normal(size=(20, 6)),
        np.eye(3)[random.integers(3, size=20)],
        random.integers(9, size=20),
    )
    design = np.column_stack([x, np.ones(20)])

    def fit(rows, penalty):
        return np.linalg.solve(
            design[rows].T @ design[rows] + np.diag([penalty] * 6 + [0]), design[rows].T @ targets[rows]
        )

    for penalty, dual, held_out in zip(PENALTIES, *ridge(x @ x.T, targets, groups), strict=True):
        whole = fit(groups >= 0, penalty)
        np.testing.assert_allclose(x.T @ dual, whole[:6], atol=1e-9)
        refitted = [row @ fit(groups != group, penalty) for row, group in zip(design, groups, strict=True)]
        np.testing.assert_allclose(held_out + whole[6], refitted, atol=1e-9)


def test_weighing_recovers_the_weights_that_made_the_labels():
    random = np.random.default_rng(0)
    scores = random.normal(size=(3, 5000, 4))
    labels = random.multinomial(1, softmax(1.5 * scores[0] + 0.5 * scores[1], axis=1)).argmax(1)
    np.testing.assert_allclose(weigh(scores, labels), [1.5, 0.5, 0], atol=0.08)


@pytest.mark.parametrize("coverage", [0.5, 0.8, 0.95])
def test_sets_hold_the_label_at_the_chosen_rate_even_if_probabilities_are_wrong(coverage):
    rng = np.random.default_rng(0)
    truth = rng.dirichlet(np.full(12, 2), 8000)
    labels = (np.log(truth) + rng.gumbel(size=truth.shape)).argmax(1)
    stated = truth**3 / (truth**3).sum(1, keepdims=True)
    sets = likely_sets(stated[4000:], stated[np.arange(4000), labels[:4000]], coverage)
    assert sets[np.arange(4000), labels[4000:]].mean() == pytest.approx(coverage, abs=0.025)


def test_a_prediction_lists_its_set_likeliest_first():
    table = stories(60)
    table["principle"] = np.random.default_rng(0).permutation(table["principle"])
    classifier = principles.train(table, splits=0, **TINY)
    few, many = (classifier.predict(table, coverage=rate) for rate in (0.1, 0.99))
    assert (few["set"].str.split("; ").str[0] == few["top1"]).all()
    assert few["set"].str.count(";").mean() < 1 and (many["set"].str.count(";") == len(classifier.classes) - 1).all()
    with pytest.raises(InputError, match="between 0 and 1"):
        classifier.predict(table, coverage=80)

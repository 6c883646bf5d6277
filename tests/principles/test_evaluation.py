import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import beta

from fitting import principles
from fitting.principles.scoring import accuracy
from fitting.principles.splits import held_out
from tests.principles.toy import CLASSES, TINY, stories

quick = settings(derandomize=True, max_examples=50, deadline=None)


@quick
@given(st.lists(st.integers(2, 60), min_size=2, max_size=6), st.floats(0.05, 0.6), st.integers(0, 99))
def test_splits_are_stratified(sizes, share, seed):
    labels = np.repeat(range(len(sizes)), sizes)
    taken = np.bincount(labels[held_out(labels, np.arange(len(labels)), share, np.random.default_rng(seed))])
    assert np.all((taken >= 1) & (taken < sizes) & (np.abs(taken - share * np.array(sizes)) < 1))


@quick
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 12)), min_size=2, max_size=60), st.integers(0, 99))
def test_splits_keep_groups_whole_and_every_class_in_training(rows, seed):
    labels, groups = np.array(rows).T
    test = held_out(labels, groups, 0.2, np.random.default_rng(seed))
    assert not set(groups[test]) & set(groups[~test])
    assert set(labels[~test]) == set(labels)


def test_intervals_are_binomial_and_repeats_of_a_story_do_not_narrow_them():
    labels, picks = np.zeros(400, int), np.tile([[0, 1, 2], [1, 0, 2]], (200, 1))
    once = accuracy(picks, labels, np.arange(400), CLASSES).iloc[0]
    assert (once["lower"], once["accuracy"], once["upper"]) == pytest.approx((0.451, 0.5, 0.549), abs=0.007)
    again = accuracy(np.tile(picks, (5, 1)), np.tile(labels, 5), np.tile(np.arange(400), 5), CLASSES).iloc[0]
    assert again["upper"] == pytest.approx(once["upper"])


def test_a_class_that_is_always_missed_gets_jeffreys_interval():
    missed = accuracy(np.tile([1, 2, 0], (10, 1)), np.zeros(10, int), np.arange(10), CLASSES).iloc[-3]
    assert (missed["lower"], missed["upper"]) == pytest.approx((0, beta.ppf(0.975, 0.5, 10.5)), abs=0.04)


def test_tables_agree_with_a_recount_of_the_predictions():
    table = stories(150).iloc[np.r_[0:90, 90:150:3]]
    table.loc[table.index[::5], "principle"] = "sharing"
    evaluation = principles.evaluate(table, splits=3, **TINY)
    rows, scores = evaluation.predictions, evaluation.scores.set_index(["score", "over", "principle"])["accuracy"]
    assert rows["principle"].tolist() == table["principle"].iloc[rows["row"] - 1].tolist()
    for k in (1, 2, 3):
        right = rows[CLASSES].rank(axis=1, ascending=False).where(pd.get_dummies(rows["principle"])).max(axis=1) <= k
        by_class = right.groupby(rows["principle"]).mean()
        expected = [right.mean(), by_class.mean(), *by_class]
        np.testing.assert_allclose(scores[f"top{k}"], expected)
        np.testing.assert_allclose(evaluation.splits[f"top{k}"], right.groupby(rows["split"]).mean())
    np.testing.assert_array_equal(evaluation.confusion[CLASSES], pd.crosstab(rows["principle"], rows["top1"]))


def test_people_are_averaged_over_classes_beside_the_classifier():
    picks = pd.DataFrame(
        [
            ("s0", "patience", "sharing", "tidiness"),
            ("s0", "sharing", "tidiness", "Patience"),
            ("s3", "patience", "", ""),
            ("s3", "sharing", "sharing", "patience"),  # a repeated pick uses no rank
            ("s1", "tidiness", "sharing", "patience"),
        ],
        columns=["id", "pick1", "pick2", "pick3"],
    )
    people = principles.evaluate(stories(), splits=1, people=picks, **TINY).people
    means = people.query("over == 'classes'").groupby("judge")["accuracy"].agg(list)
    assert means["people"] == pytest.approx([(2 / 4 + 0) / 2, (3 / 4 + 1) / 2, 1])
    assert means["classifier"][2] == 1
    assert set(people["principle"]) == {"", "patience", "sharing"}


def test_labels_stay_text_in_the_report_and_the_tables(tmp_path):
    names = dict(zip(CLASSES, ["<script>x</script>", "=1+$\\x$", "top1"], strict=True))
    evaluation = principles.evaluate(stories().replace({"principle": names}), splits=1, **TINY)
    evaluation.save(tmp_path / "out")
    page = (tmp_path / "out" / "report.html").read_text()
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert {"'=1+$\\x$", "top1", "top1 (class)"} <= set(pd.read_csv(tmp_path / "out" / "predictions.csv"))

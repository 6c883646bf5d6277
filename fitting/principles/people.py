"""Scoring people's ranked picks, and the classifier on the same stories."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fitting.errors import InputError
from fitting.principles.scoring import TOP, accuracy, ranking
from fitting.principles.stories import Stories
from fitting.principles.training import Trainer
from fitting.tables import Source, read_table

PICKS = ("pick1", "pick2", "pick3")
FOLDS = 5


@dataclass(frozen=True)
class Rankings:
    stories: np.ndarray  # the position of the story that each ranking is of
    picks: np.ndarray  # classes, best first; -1 where there is none


def read_rankings(source: Source, stories: Stories) -> Rankings:
    table = read_table(source, ["id", PICKS[0]], name="the picks")
    ids = stories.table.map("id", str, object)
    repeated = pd.Series(ids).duplicated().to_numpy()
    stories.table.refuse(repeated, "id", lambda cell: f"the id {cell!r} is used twice, so picks cannot be matched.")
    ranked = table.find("id", list(ids), ids=True)
    table.refuse(ranked < 0, "id", lambda cell: f"{stories.name} has no story with the id {cell!r}.")
    if stories.groups.min() == stories.groups.max():
        raise InputError(f"{stories.name}: every story is in one group, so none can be held out.")

    class_of = {name: name for name in stories.classes} | stories.class_of
    # A mapping may name a class that no story has. Picking it is a miss, and still uses up a rank.
    known = list(dict.fromkeys([*stories.classes, *class_of.values()]))
    merged = np.array([known.index(name) for name in class_of.values()])
    given = np.full((len(table), len(PICKS)), -1)
    for at, column in enumerate(PICKS):
        if table.has(column):
            made = ~table.missing(column, list(class_of)) | (at == 0)
            given[made, at] = merged[table.rows(made).codes(column, list(class_of))]
    # Two picks that merge into one class count once, so that people too have distinct classes in their ranks.
    distinct = [[*dict.fromkeys(row[row >= 0]), *[-1] * len(TOP)][: len(TOP)] for row in given]
    return Rankings(ranked, np.array(distinct))


def compare(rankings: Rankings, trainer: Trainer) -> pd.DataFrame:
    """Each ranked story is predicted by a classifier that saw nothing of its group, and counts once a ranking."""
    stories = trainer.stories
    groups = np.random.default_rng(trainer.settings.seed).permutation(np.unique(stories.groups[rankings.stories]))
    predicted = np.full((len(stories), len(TOP)), -1)
    for fold in np.array_split(groups, min(FOLDS, len(groups))):
        test = np.isin(stories.groups, fold)
        predicted[test] = ranking(trainer.held_out(test)[0])
    labels, units = stories.labels[rankings.stories], stories.groups[rankings.stories]
    judges = {"people": rankings.picks, "classifier": predicted[rankings.stories]}
    scores = {judge: accuracy(picks, labels, units, stories.classes) for judge, picks in judges.items()}
    return pd.concat(scores, names=["judge"]).reset_index("judge").query("over != 'stories'").reset_index(drop=True)

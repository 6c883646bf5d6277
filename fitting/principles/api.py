"""Training and evaluating, from a table. Everything is read and checked before anything slow begins."""

from typing import Unpack

import numpy as np

from fitting.errors import InputError
from fitting.principles.classifier import Classifier
from fitting.principles.evaluation import Evaluation
from fitting.principles.held_out import score_splits
from fitting.principles.people import compare, read_rankings
from fitting.principles.splits import repeated_splits
from fitting.principles.training import Keywords, Settings, Trainer
from fitting.tables import Source

MAX_SPLITS = 1000


def train(table: Source, *, splits: int = 3, test_share: float = 0.2, **settings: Unpack[Keywords]) -> Classifier:
    """Train a classifier on every story.

    Args:
        table: Stories, as a file or a DataFrame.
        splits: How many stratified splits to score on.
        test_share: Of the stories, which each split holds out.
        **settings: `model`, `encoder`, `image_encoder`, `fine_tune`, `merge`, `group`, `speakers` and `seed`.

    Returns:
        The classifier. Its `evaluation` scores the same recipe on the held-out splits.

    Examples:
        >>> classifier = principles.train("stories.csv", group="comic")
    """
    _check_splits(splits, least=0)
    chosen = Settings(**settings)
    stories = chosen.read(table)
    tests = repeated_splits(stories, splits, test_share, chosen.seed)
    trainer = Trainer(stories, chosen)
    classifier = trainer.fit(np.ones(len(stories), bool))
    classifier.evaluation = score_splits(trainer, tests) if tests else None
    return classifier


def evaluate(
    table: Source,
    *,
    splits: int = 10,
    test_share: float = 0.2,
    people: Source | None = None,
    **settings: Unpack[Keywords],
) -> Evaluation:
    """Score a model on repeated stratified splits.

    Args:
        table: Stories, as a file or a DataFrame.
        splits: How many stratified splits to score on.
        test_share: Of the stories, which each split holds out.
        people: People's ranked picks, to score beside it.
        **settings: `model`, `encoder`, `image_encoder`, `fine_tune`, `merge`, `group`, `speakers` and `seed`.

    Examples:
        >>> scores = principles.evaluate("stories.csv", model="paper-text").scores
    """
    _check_splits(splits, least=1)
    chosen = Settings(**settings)
    stories = chosen.read(table)
    tests = repeated_splits(stories, splits, test_share, chosen.seed)
    rankings = None if people is None else read_rankings(people, stories)
    trainer = Trainer(stories, chosen)
    return score_splits(trainer, tests, compare(rankings, trainer) if rankings else None)


def _check_splits(splits: int, least: int) -> None:
    if not least <= splits <= MAX_SPLITS:
        raise InputError(f"the number of splits must be from {least} to {MAX_SPLITS}, not {splits}.")

"""Training and evaluating, from a table. Everything is read and checked before anything slow begins."""

from typing import Any

import numpy as np

from fitting.errors import InputError
from fitting.principles.classifier import Classifier
from fitting.principles.evaluation import Evaluation
from fitting.principles.held_out import score_splits
from fitting.principles.people import compare, read_rankings
from fitting.principles.splits import repeated_splits
from fitting.principles.training import Settings, Trainer
from fitting.tables import Source

MAX_SPLITS = 1000


def train(table: Source, *, splits: int = 3, test_share: float = 0.2, **settings: Any) -> Classifier:
    """Train on every story. The result's `evaluation` scores the same recipe on `splits` held-out splits.

    `settings` are `model`, `encoder`, `image_encoder`, `fine_tune`, `merge`, `group`, `speakers` and `seed`.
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
    table: Source, *, splits: int = 10, test_share: float = 0.2, people: Source | None = None, **settings: Any
) -> Evaluation:
    """Score a model on repeated stratified splits, and beside `people`'s ranked picks. `settings` are `train`'s."""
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

"""Predicting the stories that repeated splits hold out."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fitting.principles.classifier import ranked_columns
from fitting.principles.evaluation import Evaluation
from fitting.principles.scoring import TOP, accuracy, hits, ranking, reliability
from fitting.principles.training import Trainer


def score_splits(trainer: Trainer, tests: Sequence[np.ndarray], people: pd.DataFrame | None = None) -> Evaluation:
    """`tests` are the masks of the stories that each split holds out."""
    stories, classes = trainer.stories, trainer.stories.classes
    probabilities, sets = map(np.concatenate, zip(*map(trainer.held_out, tests), strict=True))
    split, rows = np.nonzero(np.array(tests))
    labels, picks = stories.labels[rows], ranking(probabilities)

    measures = pd.DataFrame(hits(picks, labels), columns=list(TOP)).assign(
        log_loss=-np.log(probabilities[np.arange(len(rows)), labels]),
        coverage=sets[np.arange(len(rows)), labels],
        set_size=sets.sum(1),
        split=split + 1,
    )
    splits = measures.groupby("split").mean().assign(stories=np.bincount(split)).reset_index()
    scores = accuracy(picks, labels, stories.groups[rows], classes)
    scores.loc[scores["over"] == "stories", "sd"] = splits[list(TOP)].std().to_numpy()

    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, (labels, picks[:, 0]), 1)
    confusion = pd.DataFrame(counts, columns=classes)
    confusion.insert(0, "principle", classes, allow_duplicates=True)

    named = {"split": split + 1, "row": stories.table.frame.index[rows], "principle": np.array(classes, object)[labels]}
    predictions = pd.DataFrame(named | ranked_columns(probabilities, classes, taken=list(named)))
    calibration = reliability(probabilities, labels)
    return Evaluation(
        _about(trainer, tests), trainer.notes, scores, splits, confusion, calibration, predictions, people
    )


def _about(trainer: Trainer, tests: Sequence[np.ndarray]) -> dict[str, str]:
    stories, settings = trainer.stories, trainer.settings
    sources = [embedder.checkpoint for embedder in trainer.featurer.embedders.values()]
    grouping = f", grouped by {settings.group}" if settings.group else ""
    return {
        "Stories": f"{len(stories):,} from {stories.name}, in {len(stories.classes)} classes",
        "Commonest class": f"{np.bincount(stories.labels).max() / len(stories):.1%} of the stories",
        "Model": settings.model + (f", last {settings.fine_tune} layers fine-tuned" if settings.fine_tune else ""),
        "Inputs": ", ".join(trainer.featurer.inputs),
        "Encoders": ", ".join(each.name + (f" at {each.revision[:10]}" if each.revision else "") for each in sources),
        "Splits": f"{len(tests)}, each holding out about {np.mean(tests):.0%}{grouping}; seed {settings.seed}",
    }

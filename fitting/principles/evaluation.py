"""Held-out predictions over repeated splits, and the tables that sum them up."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fitting.errors import InputError
from fitting.files import PathLike, check_output_folder, new_folder, write_csv
from fitting.principles.classifier import MANIFEST, ranked_columns
from fitting.principles.scoring import TOP, accuracy, hits, ranking, reliability

if TYPE_CHECKING:
    from fitting.principles.training import Trainer

TABLES = ("scores", "splits", "confusion", "calibration", "predictions", "people")
REPORT = "report.html"
FILES = (*(f"{name}.csv" for name in TABLES), REPORT)
MARKER = "scores.csv"


@dataclass(frozen=True, eq=False)
class Evaluation:
    about: dict[str, str]
    notes: list[str]
    scores: pd.DataFrame = field(repr=False)
    splits: pd.DataFrame = field(repr=False)
    confusion: pd.DataFrame = field(repr=False)
    calibration: pd.DataFrame = field(repr=False)
    predictions: pd.DataFrame = field(repr=False)
    people: pd.DataFrame | None = field(default=None, repr=False)

    def __str__(self) -> str:
        def line(title: str, rows: pd.DataFrame) -> str:
            cells = (
                f"{r['score']} {r['accuracy']:.1%} ({r['lower']:.1%} to {r['upper']:.1%})" for _, r in rows.iterrows()
            )
            return f"{title}: {', '.join(cells)}"

        lines = [line("Held out", self.scores.query("over == 'stories'"))]
        if self.people is not None:
            averages = self.people.query("over == 'classes'").groupby("judge", sort=False)
            lines += [line(f"On the ranked stories, {judge}", rows) for judge, rows in averages]
        return "\n".join(lines)

    def write(self, folder: Path) -> None:
        from fitting.principles.report import report_page  # matplotlib is slow to import

        for name in TABLES:
            if (frame := getattr(self, name)) is not None:
                write_csv(frame, folder / f"{name}.csv")
        (folder / REPORT).write_text(report_page(self), encoding="utf-8")

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write each table as CSV, and the report."""
        check_folder(folder, overwrite=overwrite)
        with new_folder(folder, overwrite=overwrite, marker=MARKER, owned=FILES) as staged:
            self.write(staged)


def check_folder(folder: PathLike, *, overwrite: bool) -> None:
    """Refuse a folder that an evaluation cannot go to, such as one where it would pass for a classifier's own."""
    if (Path(folder) / MANIFEST).exists():
        raise InputError(f"{folder}: holds a classifier. Choose another folder for the evaluation.")
    check_output_folder(folder, overwrite=overwrite, marker=MARKER)


def score_splits(trainer: "Trainer", tests: Sequence[np.ndarray], people: pd.DataFrame | None = None) -> Evaluation:
    """`tests` are the masks of the stories that each split holds out."""
    stories, classes = trainer.stories, trainer.stories.classes
    probabilities = np.concatenate([trainer.held_out_probabilities(test) for test in tests])
    split, rows = np.nonzero(np.array(tests))
    labels, picks = stories.labels[rows], ranking(probabilities)

    measures = pd.DataFrame(hits(picks, labels), columns=list(TOP)).assign(
        log_loss=-np.log(probabilities[np.arange(len(rows)), labels]), split=split + 1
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


def _about(trainer: "Trainer", tests: Sequence[np.ndarray]) -> dict[str, str]:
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

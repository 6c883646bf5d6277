"""The tables that sum up a model's held-out predictions."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from fitting.errors import InputError
from fitting.files import PathLike, check_output_folder, new_folder, write_csv

TABLES = ("scores", "splits", "confusion", "calibration", "predictions", "people")
REPORT = "report.html"
FILES = (*(f"{name}.csv" for name in TABLES), REPORT)
MARKER = "scores.csv"
MANIFEST = "classifier.json"  # of a classifier, whose folder may hold its evaluation


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A model's scores on held-out stories. `save(folder)` writes each table, and a report.

    Attributes:
        scores: Top-1, 2 and 3, with intervals.
        splits: Each one's accuracy and log loss, and the coverage and size of its 80% sets.
        confusion: Counts of label by first pick.
        calibration: The first pick's probability against its accuracy.
        predictions: Every held-out one.
        people: People beside the classifier, if their picks were given.

    Examples:
        >>> sizes = principles.evaluate("stories.csv").splits["set_size"]
    """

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

        tables = {name: getattr(self, name) for name in TABLES if getattr(self, name) is not None}
        for name, table in tables.items():
            write_csv(table, folder / f"{name}.csv")
        (folder / REPORT).write_text(report_page(self.about, self.notes, tables), encoding="utf-8")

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

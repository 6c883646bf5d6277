"""A table of stories → checked cells, classes and groups."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from fitting.errors import InputError
from fitting.principles.embedding import open_picture
from fitting.principles.merging import class_names
from fitting.principles.speakers import without_speakers
from fitting.tables import Source, Table, label_key, read_table
from fitting.tables.labels import MISSING, TRUTH, natural_order

FLAGS = ("violated", "upheld")
MAX_CLASSES = 200
_FLAG_WORDS = {word: FLAGS[truth] for word, truth in TRUTH.items()} | {flag: flag for flag in FLAGS}


@dataclass(frozen=True)
class Stories:
    table: Table
    inputs: dict[str, np.ndarray]  # each story's text, picture path or flag; "" where it has none
    classes: list[str] = field(default_factory=list)
    class_of: dict[str, str] = field(default_factory=dict)  # by label, before merging
    labels: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    groups: np.ndarray = field(default_factory=lambda: np.empty(0, int))

    @property
    def name(self) -> str:
        return self.table.name

    def __len__(self) -> int:
        return len(self.table)

    def rows(self, keep: np.ndarray) -> Stories:
        """The stories under a mask."""
        kept = replace(self, table=self.table.rows(keep), inputs={name: x[keep] for name, x in self.inputs.items()})
        return replace(kept, labels=self.labels[keep], groups=self.groups[keep]) if self.classes else kept


def read_stories(source: Source, speakers: Sequence[str], used: Collection[str], needs: Sequence[str] = ()) -> Stories:
    """Stories without labels. Pictures are checked only if `used`, and an input that no story has is left out."""
    table = read_table(source, ["description", *needs])
    if isinstance(source, pd.DataFrame) and len(table) < len(source):  # results must line up with the frame's rows
        row = min(set(range(1, len(source) + 1)) - set(table.cells.index))
        raise InputError(f"{table.name}, row {row}: the description is empty.")
    table.refuse(table.missing("description"), "description", lambda _: "the description is empty.")
    inputs = {"description": table.map("description", str, object)}
    for column in ("quote", "image", "upheld"):
        if table.has(column) and not (absent := table.map(column, lambda cell: label_key(cell) in MISSING, bool)).all():
            inputs[column] = np.where(absent, "", table.map(column, str, object))
    if "quote" in inputs:
        inputs["quote"] = np.array([without_speakers(quote, speakers) for quote in inputs["quote"]], object)
    if "upheld" in inputs and "upheld" in used:
        inputs["upheld"] = _flags(table)
    if "image" in inputs and "image" in used:
        inputs["image"] = _pictures(
            table, inputs["image"], Path() if isinstance(source, pd.DataFrame) else Path(source).parent
        )
    return Stories(table, inputs)


def read_labelled(
    source: Source, speakers: Sequence[str], used: Collection[str], merge: Source | None, group: str | None
) -> Stories:
    stories = read_stories(source, speakers, used, ["principle", *([group] if group else [])])
    table = stories.table
    # "None" may well be a class, but NA is how R and pandas write an empty cell.
    table.refuse(table.missing("principle", ["none"]), "principle", lambda _: "the principle is missing.")
    class_of = class_names(table, merge)
    named = np.array(list(class_of.values()), object)[table.codes("principle", list(class_of))]
    classes = sorted(set(named), key=natural_order)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(f"{table.name}: a classifier needs 2 to {MAX_CLASSES} classes, and there are {len(classes)}.")
    groups = np.arange(len(table))
    if group:  # a story with no group stands alone
        groups = np.where(
            table.missing(group), len(table) + groups, pd.factorize(table.map(group, label_key, object))[0]
        )
    return replace(
        stories, classes=classes, class_of=class_of, labels=pd.Index(classes).get_indexer(named), groups=groups
    )


def _flags(table: Table) -> np.ndarray:
    words = _FLAG_WORDS | dict.fromkeys(MISSING, "")
    flags = table.map("upheld", lambda cell: words.get(label_key(cell), "?"), object)
    table.refuse(
        flags == "?", "upheld", lambda cell: f"upheld {cell!r} is not yes/no, true/false, 1/0 or upheld/violated."
    )
    return flags


def _pictures(table: Table, cells: np.ndarray, folder: Path) -> np.ndarray:
    """Full paths. Every picture is decoded now, so that a bad one is found before any slow work."""
    paths = {"": ""}
    for row, cell in enumerate(cells):
        if cell not in paths:
            paths[cell] = str(folder / cell)
            try:
                open_picture(paths[cell])
            except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
                reason = getattr(error, "strerror", None) or error
                raise table.error(row, f"the picture {paths[cell]!r} cannot be read: {reason}.") from None
    return np.array([paths[cell] for cell in cells], object)

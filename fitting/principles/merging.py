"""Merging classes by a mapping."""

from pathlib import Path

import numpy as np

from fitting.errors import suggestion
from fitting.tables import Source, Table, find_label, label_key, read_table
from fitting.tables.labels import natural_order

SHIPPED = {"eight": Path(__file__).with_name("eight_classes.csv")}


def _classes(table: Table, column: str) -> list[str]:
    """Classes are words, so letter case does not tell them apart. The commonest spelling wins."""
    table.refuse(table.missing(column, ["none"]), column, lambda _: f"{column} is missing.")
    table.refuse_unsure_letters(column)
    spellings: dict[str, str] = {}
    for cell in table.text(column).value_counts(sort=False).sort_values(ascending=False, kind="stable").index:
        spellings.setdefault(label_key(cell), cell)
    return sorted(spellings.values(), key=natural_order)


def class_names(table: Table, merge: Source | None) -> dict[str, str]:
    """The class of each label, those of the mapping included. A label that the mapping leaves out is its own class."""
    labels = _classes(table, "principle")
    if merge is None:
        return {label: label for label in labels}
    source = SHIPPED.get(merge, merge) if isinstance(merge, str) else merge
    mapping = read_table(source, ["principle", "merged"], name="the mapping")
    old, new = _classes(mapping, "principle"), _classes(mapping, "merged")
    names: dict[str, str] = {}
    for row, (label, merged) in enumerate(
        zip(mapping.find("principle", old), mapping.find("merged", new), strict=True)
    ):
        if names.setdefault(old[label], new[merged]) != new[merged]:
            raise mapping.error(row, f"{old[label]!r} is already merged into {names[old[label]]!r}.")
    left_out = [label for label in labels if find_label(label, old) < 0]
    for label in left_out:
        names[label] = new[at] if (at := find_label(label, new)) >= 0 else label
    # A mapping may cover fewer labels than the table or more, but both at once is a misspelling.
    if left_out:
        mapping.refuse(
            np.asarray(mapping.find("principle", labels) < 0),
            "principle",
            lambda cell: f"{table.name} has no principle {cell!r}. {suggestion(cell, left_out)}",
        )
    return dict(sorted(names.items(), key=lambda item: natural_order(item[0])))

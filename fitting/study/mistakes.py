"""Tables and keys that could be fitted as they stand, but that hardly anyone would mean."""

import codecs
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np

from fitting.errors import InputError
from fitting.spec import StudySpec, TaskSpec, as_list
from fitting.study.parse import document_of
from fitting.tables import Table, header_key
from fitting.tables.header import keys_for
from fitting.tables.labels import as_number, is_missing, match

COUNT_NAMES = {"n", "counts", "freq", "frequency", "tally", "n_trials", "ntrials", "n_responses", "n_obs"}
_SURE_RUN = 5  # rows counted one by one. Fewer could be real counts


def refuse_idle_keys(spec: StudySpec, name: str) -> None:
    for parameter, entry in spec.parameters.items():
        for key, needed in (("sd_prior", "varies"), ("random_slopes", "varies"), ("slope_prior", "predictors")):
            if getattr(entry, key) and not getattr(entry, needed):
                raise InputError(f"{name}: parameters.{parameter}.{key}: has no effect without `{needed}`.")
    for section in ("tasks", "tables"):
        for key, table in getattr(spec, section).items():
            if table.skip_rows < 0:
                raise InputError(f"{name}: {section}.{key}.skip_rows: should not be negative.")
            try:
                "".encode(codecs.lookup(table.encoding or "utf-8").name)
            except LookupError, ValueError:
                advice = "Some are 'cp1252', 'cp1250', 'cp1251', 'cp949', 'shift_jis' and 'gbk'."
                raise InputError(f"{name}: {section}.{key}.encoding: unknown encoding. {advice}") from None


def words_in(document: Any) -> Iterator[str]:
    """Every key and text of part of a study file, as a column's name."""
    if isinstance(document, Mapping):
        yield from words_in([*document, *document.values()])
    elif isinstance(document, list):
        for each in document:
            yield from words_in(each)
    elif isinstance(document, str):
        yield from keys_for(document)


def without_trial_counter(table: Table, spec: TaskSpec, columns: Sequence[str]) -> Table:
    """A column called `count` weighs each row, so one that numbers the rows would be a disaster."""
    if not table.has("count") or spec.wide or "count" in map(header_key, [*spec.columns, *spec.constants]):
        return table
    counts = table.map("count", as_number, float)
    counts = counts[np.isfinite(counts)]
    steps = np.diff(counts)
    if len(counts) < 3 or counts.min() not in (0, 1) or (steps == 1).mean() < 0.5:
        return table
    if ((steps == 1) | (counts[1:] == counts.min())).mean() < 0.9:
        return table
    header = next(each for each in table.headers if header_key(each) == "count")
    message = (
        f"The column {header!r} runs {', '.join(f'{each:g}' for each in counts[:3])}, … like a trial's number, but its "
        f'name makes it each row\'s weight. Write columns = {{ trial = "{header}" }}, or if it is a weight, '
        f'columns = {{ count = "{header}" }}.'
    )
    if len(counts) >= _SURE_RUN and not (header == "count" and _is_laid_out_as_counts(table, columns)):
        raise InputError(f"{table.name}: {message}")
    return table.noticing(message)


def without_unused_counts(table: Table, spec: TaskSpec, columns: Sequence[str], study: StudySpec) -> Table:
    if table.has("count"):
        return table
    meant = [
        as_list(parts)[0] for key, parts in spec.columns.items() if get_close_matches(key.lower(), ["count"], 1, 0.8)
    ]
    in_use = set(words_in(document_of(study))) - set(map(header_key, meant))
    for header in [*meant, *(header for header in table.headers if header_key(header) in COUNT_NAMES)]:
        if header_key(header) in in_use or not table.has(header):
            continue
        counts = table.map(header, as_number, float)
        if (counts >= 0).all() and (counts % 1 == 0).all() and counts.max() > 1:
            message = (
                f"The column {header!r} looks like counts, but each row is taken as one trial. Write "
                f'columns = {{ count = "{header}" }}, or if each row is one trial, constants = {{ count = 1 }}.'
            )
            if _is_laid_out_as_counts(table, columns):
                raise InputError(f"{table.name}: {message}")
            table = table.noticing(message)
    return table


def _is_laid_out_as_counts(table: Table, columns: Sequence[str]) -> bool:
    """With no people, and a row for each condition and response."""
    design = np.column_stack([table.text(column).array.codes for column in filter(table.has, columns)])
    return not table.has("participant") and len(np.unique(design, axis=0)) == len(table)


def refuse_proportions(table: Table, spec: TaskSpec) -> None:
    match spec.scale:
        case [int() | float() as low, int() | float() as high] if high - low >= 5:
            values = table.numbers("judgment")
            if values.min() >= 0 and 0 < values.max() <= 1 and ((values % 1).any() or high >= 50):
                raise InputError(
                    f"{table.name}: judgment runs only from {values.min():g} to {values.max():g}, and `scale` from "
                    f"{low} to {high}. For proportions, write scale = [0, 1]."
                )


def refuse_missing_lookalike(table: Table, column: str, labels: Sequence[Any]) -> None:
    """Beside the label "none", "None" may be that label or a timeout."""
    cells, dialect = table.spellings(column), table.dialect_of(column)
    if dialect.checked:
        return
    for cell, at in zip(cells, match(cells, labels), strict=True):
        label = str(labels[at]) if at >= 0 else cell
        if label != cell and label in cells and is_missing(cell) and cell not in dialect.words:
            advice = f'Say which with `recode`: "{cell}" = "{label}", or "{cell}" = "".'
            message = f"{column} {cell!r} may be {label!r}, or no response. {advice}"
            raise table.error(table.map(column, cell.__eq__, bool).argmax(), message)

"""`where` and `exclude`."""

from collections.abc import Sequence

import numpy as np

from fitting.errors import InputError, suggestion
from fitting.spec import Exclusion, Label, TableSpec, TaskSpec, as_list
from fitting.study.people import are_shared, count_people, holds_ids, may_identify, refuse_id_at_two_sites
from fitting.tables import Table, label_key
from fitting.tables.account import counted, listed
from fitting.tables.labels import TRUTH, is_missing, match


def matched(table: Table, column: str, labels: Sequence[Label], *, ids: bool) -> list[int]:
    """For each of the column's spellings, the position of the rule's label that it means, or -1."""
    cells = table.spellings(column)
    found = match(cells, labels, thousands=table.dialect_of(column).thousands, ids=ids)
    if ids:
        return found
    keys = [label_key(cell) for cell in cells]
    present = {key for key, cell in zip(keys, cells, strict=True) if not is_missing(cell)}
    # f and n, or t and y, are keys that people pressed, and not two ways to write one answer.
    all_truths = present <= TRUTH.keys() and not {"f", "n"} <= present and not {"t", "y"} <= present
    for position, label in enumerate(labels):
        key, unmatched = label_key(label), position not in found
        if key in TRUTH and (all_truths or isinstance(label, bool)):
            same = [TRUTH.get(each) == TRUTH[key] for each in keys]
        elif key in TRUTH and unmatched and (len(key) > 1 or key.isdigit()):
            same = [TRUTH.get(each) == TRUTH[key] and len(each) > 1 for each in keys]
        elif is_missing(str(label)) and (unmatched or label == ""):
            same = [is_missing(cell) and cell not in table.dialect_of(column).words for cell in cells]
        else:
            continue
        found = [position if at < 0 and hit else at for at, hit in zip(found, same, strict=True)]
    return found


def with_merges_listed(table: Table, column: str, labels: Sequence[object], found: Sequence[int]) -> Table:
    for line in merges(column, table.spellings(column), labels, found):
        table = table.merging(line)
    return table


def merges(column: str, cells: Sequence[str], labels: Sequence[object], found: Sequence[int]) -> list[str]:
    others: dict[int, list[str]] = {}
    for cell, at in zip(cells, found, strict=True):
        if at >= 0 and cell != str(labels[at]):
            others.setdefault(at, []).append(cell)
    return [f"{column}: {listed(sorted(others[at]))} read as {labels[at]!r}" for at in sorted(others)]


def dropping(table: Table, rows: np.ndarray, reason: str) -> Table:
    if rows.all():
        raise InputError(f"{table.name}: no rows are left after `{reason}`.")
    return table.dropping(rows, reason, count_people(table) - count_people(table, ~rows) if rows.any() else 0)


def tested_columns(spec: TableSpec) -> list[str]:
    rules = spec.exclude if isinstance(spec, TaskSpec) else []
    return [*spec.where, *(rule.column for rule in rules if rule.column)]


def with_where(table: Table, spec: TableSpec) -> Table:
    for column, wanted in spec.where.items():
        labels: list[Label] = as_list(wanted)
        cells = table.spellings(column)
        found = _rule_matches(table, spec, column, labels)
        for label in (label for at, label in enumerate(labels) if at not in found):
            raise InputError(
                f"{table.name}: `where` wants {column} {label!r}, which no row has. {suggestion(label, cells)}"
            )
        reason = f"where {column} = {withheld(wanted) if may_identify(table, spec, column) else repr(wanted)}"
        unwanted = table.by_row(column, found, int) < 0
        # The study has named these labels, so each has one spelling from here on, and none is missing.
        spelling = {at: cell for cell, at in zip(cells, found, strict=True)}
        spelling |= {at: str(label) for at, label in enumerate(labels) if str(label) in cells}
        table = with_merges_listed(table, column, labels, found)
        unified = [spelling[at] if at >= 0 else cell for cell, at in zip(cells, found, strict=True)]
        table = dropping(table.with_spellings(column, unified, filter(None, map(str, labels))), unwanted, reason)
    return table


def with_exclusions(table: Table, spec: TaskSpec, key: str) -> Table:
    for rule in spec.exclude:
        settings = {name: repr(value) for name, value in vars(rule).items() if value is not None}
        if rule.drop == "trial":
            del settings["drop"]
        tests = settings.keys() - {"column", "drop"}
        if not tests or (rule.column is None) != (tests == {"fewer_trials_than"}):
            raise InputError(f"{key}: a rule has `column` and a test of it, or `fewer_trials_than` alone.")
        if rule.column and rule.fewer_trials_than is not None:
            raise InputError(f"{key}: `fewer_trials_than` needs a rule of its own.")
        hit = np.zeros(len(table), bool)
        if rule.column and rule.equals is not None:
            table, hit, settings["equals"] = _equal(table, spec, rule.column, rule.equals)
        table, hit = _excluded(table, spec, rule, hit)
        table = dropping(table, hit, "exclude " + ", ".join(f"{name} = {value}" for name, value in settings.items()))
    return table


def trial_counts(table: Table) -> np.ndarray:
    if not table.has("count"):
        return np.ones(len(table))
    counts = table.numbers("count")
    table.refuse(counts < 0, "count", lambda cell: f"count {cell} is negative.")
    return counts


def withheld(labels: Label | list[Label]) -> str:
    return f"({counted(len(as_list(labels)), 'value')}, withheld)"


def _rule_matches(table: Table, spec: TableSpec, column: str, labels: list[Label]) -> list[int]:
    for label in (label for label in labels if isinstance(label, float) and label % 1):
        alike = matched(table, column, [label], ids=False)
        cells = [cell for cell, at in zip(table.spellings(column), alike, strict=True) if at == 0]
        if len(cells) > 1:
            raise InputError(f"{table.name}: {column} {label} could be {listed(cells)}. Write it in quotes.")
    return matched(table, column, labels, ids=holds_ids(spec, column))


def _equal(table: Table, spec: TaskSpec, column: str, equals: Label | list[Label]) -> tuple[Table, np.ndarray, str]:
    """And the rows that match, and the labels as a result may show them."""
    labels: list[Label] = as_list(equals)
    found = _rule_matches(table, spec, column, labels)
    table, hit = with_merges_listed(table, column, labels, found), table.by_row(column, found, int) >= 0
    if idle := [str(label) for at, label in enumerate(labels) if at not in found]:
        others = [cell for cell, at in zip(table.spellings(column), found, strict=True) if at < 0]
        summary = f"`exclude` lists a value of {column} that no row has."
        table = table.noticing(summary, f"No row has {listed(idle)}. {suggestion(idle[0], others)}")
    name_no_one = all(label == "" or label_key(label) in ("true", "false") for label in labels)
    if name_no_one or (not idle and are_shared(table, spec, column, hit)):
        return table, hit, repr(equals)
    private = f"{column}: `exclude` lists {listed(list(map(str, labels)))}, which results withhold"
    return table.merging(private), hit, withheld(equals)


def _excluded(table: Table, spec: TaskSpec, rule: Exclusion, hit: np.ndarray) -> tuple[Table, np.ndarray]:
    """The rows that a rule drops, given those that equal its labels."""
    person = np.arange(len(table))
    if rule.drop == "participant" or rule.mean_below is not None or rule.fewer_trials_than is not None:
        refuse_id_at_two_sites(table, spec)
        person = table.keys(["participant"])[1]
    if rule.column is None:
        return table, np.bincount(person, trial_counts(table))[person] < (rule.fewer_trials_than or 0)
    if (rule.below, rule.above, rule.mean_below) != (None, None, None):
        present, values = ~table.missing(rule.column), np.full(len(table), np.nan)
        if not present.any():
            return table.noticing(f"`exclude` tests {rule.column}, which is empty in every row."), hit
        values[present] = table.rows(present).scores(rule.column)
        hit |= values < (-np.inf if rule.below is None else rule.below)
        hit |= values > (np.inf if rule.above is None else rule.above)
        if rule.mean_below is not None:
            counts = trial_counts(table) * present
            with np.errstate(invalid="ignore"):
                means = np.bincount(person, np.nan_to_num(values) * counts) / np.bincount(person, counts)
            hit |= means[person] < rule.mean_below
            if 0 < rule.mean_below <= 1 and np.nanmax(values) > 10:
                table = table.noticing(
                    f"`mean_below` is a proportion, but {rule.column} runs to {np.nanmax(values):g}."
                )
    return table, np.isin(person, person[hit])

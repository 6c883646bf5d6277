"""A study in words: its model, priors and counts."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fitting.models.sites import Variable
from fitting.models.views import Centred, CentredSds
from fitting.spec import as_list
from fitting.study.bound import BoundStudy
from fitting.study.lookups import with_keys_listed
from fitting.study.notices import notices
from fitting.study.people import count_people
from fitting.study.quantities import quantities
from fitting.study.rules import merges
from fitting.tables import Table
from fitting.tables.account import counted as amount
from fitting.tables.labels import match

_COUNT_ROWS = 40


def equations(study: BoundStudy) -> list[str]:
    written = study.structure.family.equations
    reached = {name for task in study.tasks.values() for name in task.reach}
    return [equation for step, equation in written.items() if step in reached or not study.tasks]


def priors(study: BoundStudy) -> pd.DataFrame:
    layout, rows = study.layout, {}
    for name in (name for name in layout.parameters if name in layout.constants):
        spec, value = study.structure.spec_of(name), layout.constants[name]
        shown = ", ".join(f"{each:.4g}" for each in value.ravel()) if value.size <= 8 else "the values given"
        rows[name] = f"fixed by tables.{spec.table}" if spec.table else f"fixed at {shown}"
    fitted = {each.name: _prior(study, each) for each in layout.variables if not each.is_effect}
    return pd.DataFrame(
        [(name, text, " × ".join(layout.dims[name])) for name, text in (fitted | rows).items()],
        columns=["parameter", "prior", "one for each"],
    )


def _prior(study: BoundStudy, variable: Variable) -> str:
    spec = study.structure.spec_of(variable.name)
    notes = [f"{level} fixed at {value}" for level, value in spec.fixed.items()]
    notes += [f"{level} tied to {other}" for level, other in spec.tied.items()]
    notes += ["increasing over classes that are otherwise alike"] if variable.site.ordered else []
    notes += [f"varies by {each}" for each in as_list(spec.varies)]
    notes += [f"with random slopes for {spec.random_slopes}"] if spec.random_slopes else []
    notes += ["shown centred"] if isinstance(variable.view, Centred | CentredSds) else []
    return "; ".join([str(variable.site.prior), *notes])


def task_lines(study: BoundStudy, name: str) -> list[str]:
    task, counted, table = study.tasks[name], study.counted[name], study.trials[name]
    given = ", ".join([*task.agent.given, *["the goal"] * task.agent.told]) or "nothing"
    people = f" by {amount(count_people(table), 'person', 'people')}" if count_people(table) else ""
    lines = [
        f"{task.agent.name}, given {given}, asks {task.agent.asks}; {task.response_name} response"
        + "; with lapses" * ("lapse" in task.reach)
        + "; calibration" * task.is_calibration,
        f"{counted.counts.sum():,.10g} trials{people}, in {amount(len(counted.cells), 'cell')}",
    ]
    return [*lines, *_account_lines(table)]


def _account_lines(table: Table) -> list[str]:
    account = table.account
    parts = f" from {len(account.parts):,} files or sheets" if len(account.parts) > 1 else ""
    kept = [f"kept {amount(len(table), 'row')}"] if account.dropped else []
    return [f"read {amount(account.read.sum(), 'row')}{parts}", *account.remarks, *map(str, account.dropped), *kept]


def rows_of(table: Table) -> pd.DataFrame:
    account = table.account
    columns = {"read": account.read} | ({"added by wide": account.added} if account.added.any() else {})
    for dropped, by_part in zip(account.dropped, account.dropped_from, strict=True):
        columns[dropped.reason] = columns.get(dropped.reason, 0) + by_part
    columns["fitted"] = np.bincount(table.part, minlength=len(account.parts))
    return pd.DataFrame(columns, pd.Index([part or table.name for part in account.parts], name="source"))


def _private_lines(study: BoundStudy, table: Table, axes: Sequence[str]) -> list[str]:
    """These may name people, so results do not keep them."""
    structure, lines = study.structure, []
    for factor in structure.factors.values():
        if factor.table and structure.setup.tables[factor.table] is not table and all(map(table.has, factor.columns)):
            table = with_keys_listed(table, structure.setup.tables[factor.table], factor.columns)
    for axis in filter(table.has, axes):
        cells, labels = table.spellings(axis), structure.axes[axis]
        lines += merges(axis, cells, labels, match(cells, labels, thousands=table.dialect_of(axis).thousands))
    lines = list(dict.fromkeys([*table.account.merges, *lines]))
    if len(lines) > _COUNT_ROWS:
        lines[_COUNT_ROWS:] = [f"and {len(lines) - _COUNT_ROWS:,} more spellings"]
    if len(table.account.parts) > 1:
        lines.append(rows_of(table).rename_axis(None).to_string(max_rows=_COUNT_ROWS))
    return lines


def _count_table(study: BoundStudy, name: str) -> str:
    counts = study.counts(name)
    *conditions, response, _ = counts.columns
    if study.tasks[name].response_name not in ("choice", "yes_no", "rating") or counts[response].nunique() > 12:
        counts, response = counts.assign(all="trials"), "all"
    wide = counts.assign(row="").pivot_table("count", conditions or "row", response, "sum", fill_value=0, sort=True)
    return wide.to_string(
        max_rows=_COUNT_ROWS if len(wide) > 2 * _COUNT_ROWS else None,
        float_format=lambda n: np.format_float_positional(n, 6, trim="-"),
    )


def describe(study: BoundStudy) -> str:
    def indented(text: str) -> list[str]:
        return ["  " + line.rstrip() for line in text.splitlines()]

    lines = [f"Model: {study.spec.model}", *indented("\n".join(equations(study)))]
    if study.tasks:
        rows = priors(study)
        widths = [rows[column].str.len().max() for column in rows]
        lines += ["", f"Parameters ({study.model.dimension:,} free)"]
        lines += indented("\n".join("  ".join(map(str.ljust, row, widths, strict=True)) for row in rows.to_numpy()))
    if named := quantities(study):
        lines += ["", "Derived", *(f"  {name} = {study.spec.derived[name]}" for name in named)]
    for name, table in study.structure.setup.tables.items():
        own = [*_account_lines(table), *_private_lines(study, table, list(study.structure.axes))]
        lines += ["", f"Table {name}", *indented("\n".join(own))]
    for name, task in study.tasks.items():
        own = [*task_lines(study, name), *_private_lines(study, study.trials[name], task.agent.axes)]
        lines += ["", f"Task {name}", *indented("\n".join([*own, _count_table(study, name)]))]
    remarks = map(str, notices(study, every_idle_key=True))
    return "\n".join([*lines, *(f"\n{remark}" for remark in remarks)])

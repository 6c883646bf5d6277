"""A study in words: its model, priors and counts."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fitting.models.density import Variable
from fitting.spec import as_list

if TYPE_CHECKING:
    from fitting.study.study import Study

_COUNT_ROWS = 40


def equations(study: "Study") -> list[str]:
    written = study.structure.family.equations
    reached = {name for task in study.tasks.values() for name in task.reach}
    return [equation for step, equation in written.items() if step in reached or not study.tasks]


def priors(study: "Study") -> pd.DataFrame:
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


def _prior(study: "Study", variable: Variable) -> str:
    spec = study.structure.spec_of(variable.name)
    notes = [f"{level} fixed at {value}" for level, value in spec.fixed.items()]
    notes += [f"{level} tied to {other}" for level, other in spec.tied.items()]
    return "; ".join([str(variable.site.prior), *notes, *(f"varies by {each}" for each in as_list(spec.varies))])


def task_lines(study: "Study", name: str) -> list[str]:
    task, counted, table = study.tasks[name], study.counted[name], study.trials[name]
    given = ", ".join([*task.agent.given, *["the goal"] * task.agent.told]) or "nothing"
    people = f" by {len(table.text('participant').cat.categories):,} people" if table.has("participant") else ""
    lines = [
        f"{task.agent.name}, given {given}, asks {task.agent.asks}; {task.response_name} response"
        + "; with lapses" * ("lapse" in task.reach)
        + "; calibration" * task.is_calibration,
        f"{counted.counts.sum():,.10g} trials{people}, in {len(counted.cells):,} cells",
    ]
    return [*lines, *map(str, study.dropped[name])]


def unused(study: "Study") -> list[str]:
    absent = [name for name in study.spec.parameters if name not in study.layout.parameters]
    return [f"No task can inform {name}, so it is left out." for name in absent if study.tasks]


def _count_table(study: "Study", name: str) -> str:
    counts = study.counts(name)
    *conditions, response, _ = counts.columns
    if study.tasks[name].response_name not in ("choice", "yes_no", "rating") or counts[response].nunique() > 12:
        counts, response = counts.assign(all="trials"), "all"
    wide = counts.assign(row="").pivot_table("count", conditions or "row", response, "sum", fill_value=0, sort=True)
    return wide.to_string(
        max_rows=_COUNT_ROWS if len(wide) > 2 * _COUNT_ROWS else None,
        float_format=lambda n: np.format_float_positional(n, 6, trim="-"),
    )


def describe(study: "Study") -> str:
    def indented(text: str) -> list[str]:
        return ["  " + line.rstrip() for line in text.splitlines()]

    lines = [f"Model: {study.spec.model}", *indented("\n".join(equations(study)))]
    if study.tasks:
        table = priors(study)
        widths = [table[column].str.len().max() for column in table]
        lines += ["", f"Parameters ({study.model.dimension:,} free)"]
        lines += indented("\n".join("  ".join(map(str.ljust, row, widths)) for row in table.to_numpy()))
    for name in study.tasks:
        lines += ["", f"Task {name}", *indented("\n".join([*task_lines(study, name), _count_table(study, name)]))]
    return "\n".join([*lines, *(f"\n{notice}" for notice in unused(study))])

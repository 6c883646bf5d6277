"""What a study's author should look at before trusting its fit."""

from fitting.study.bound import BoundStudy
from fitting.study.factors import numeric_columns
from fitting.study.people import id_at_two_sites
from fitting.study.usage import idle_keys
from fitting.tables import Notice
from fitting.tables.account import listed
from fitting.tables.labels import lookalikes


def notices(study: BoundStudy, *, every_idle_key: bool = False) -> list[Notice]:
    tables = {f"tasks.{name}": table for name, table in study.trials.items()}
    tables |= {f"tables.{name}": table for name, table in study.structure.setup.tables.items()}
    found = [
        notice._replace(summary=f"{key}: {notice.summary}")
        for key, table in tables.items()
        for notice in table.account.notices
    ]
    found += filter(None, (id_at_two_sites(study.trials[name], task.spec) for name, task in study.tasks.items()))
    found += _lookalikes(study)
    found += [Notice(text) for text, likely_a_slip in idle_keys(study) if likely_a_slip or every_idle_key]
    absent = [name for name in study.spec.parameters if name not in study.layout.parameters]
    return found + [Notice(f"No task can inform {name}, so it is left out.") for name in absent if study.tasks]


def _lookalikes(study: BoundStudy) -> list[Notice]:
    numeric, structure = numeric_columns(study.spec), study.structure
    labels = {name: levels for name, levels in study.layout.levels.items() if name not in numeric}
    labels |= {axis: structure.axes[axis] for axis in structure.axes if structure.slots(axis) is not None}
    return [
        Notice(
            f"Some labels of {name} differ only in spelling, and are kept apart. If they are the same, use `recode`.",
            f"See {'; '.join(map(listed, groups[:5]))}.",
        )
        for name, levels in labels.items()
        if (groups := lookalikes(levels))
    ]

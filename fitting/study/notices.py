"""What a study's author should look at before trusting its fit."""

from difflib import get_close_matches
from typing import TYPE_CHECKING

from fitting.spec import TableSpec, as_list
from fitting.study.factors import numeric_columns
from fitting.study.mistakes import words_in
from fitting.study.parse import document_of
from fitting.study.people import id_at_two_sites
from fitting.tables import Notice, header_key
from fitting.tables.account import listed
from fitting.tables.labels import lookalikes

if TYPE_CHECKING:
    from fitting.study.study import Study

_ALWAYS_READ = ["participant", "count", "trial"]


def notices(study: "Study") -> list[Notice]:
    tables = {f"tasks.{name}": table for name, table in study.trials.items()}
    tables |= {f"tables.{name}": table for name, table in study.structure.setup.tables.items()}
    found = [
        notice._replace(summary=f"{key}: {notice.summary}")
        for key, table in tables.items()
        for notice in table.account.notices
    ]
    found += filter(None, (id_at_two_sites(study.trials[name], task.spec) for name, task in study.tasks.items()))
    found += _lookalikes(study)
    found += [Notice(text) for text, likely_a_slip in idle_keys(study) if likely_a_slip]
    absent = [name for name in study.spec.parameters if name not in study.layout.parameters]
    return found + [Notice(f"No task can inform {name}, so it is left out.") for name in absent if study.tasks]


def _lookalikes(study: "Study") -> list[Notice]:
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


def idle_keys(study: "Study") -> list[tuple[str, bool]]:
    """Each key that nothing reads, and whether it is nearly the name of something else."""
    spec, found = study.spec, []
    elsewhere = {
        *words_in(spec.variants),
        *(header_key(column) for lookup in spec.tables.values() for column in as_list(lookup.on)),
    }
    for name, task in study.tasks.items():
        read = [*study.structure.columns(task), *_ALWAYS_READ]
        tested = [*task.spec.where, *(rule.column for rule in task.spec.exclude if rule.column)]
        for section, key in _unread(task.spec, elsewhere | set(map(header_key, [*read, *tested]))):
            nearest = get_close_matches(key.lower(), read, 1, 0.85)
            advice = f" Did you mean {nearest[0]!r}?" if nearest else ""
            found.append((f"tasks.{name}.{section}: the model does not read {key!r}.{advice}", bool(nearest)))
    named = {*words_in([document_of(each) for each in [*spec.parameters.values(), *spec.tasks.values()]])}
    named |= {*words_in(spec.costs), *elsewhere}
    displays = study.structure.family.displays
    for name, table in study.structure.setup.tables.items():
        joined = any(
            trials.has(header) and header_key(header) in named
            for trials in study.trials.values()
            for header in table.headers
        )
        if not (study.source or joined or header_key(name) in named or (displays and displays.table == name)):
            found.append((f"tables.{name}: nothing reads this table.", False))
    return found


def _unread(spec: TableSpec, read: set[str]) -> list[tuple[str, str]]:
    sources = {header_key(part) for parts in spec.columns.values() for part in as_list(parts)}
    keys = [("columns", key) for key in spec.columns] + [("constants", key) for key in spec.constants]
    keys += [("recode", key) for key in spec.recode if header_key(key) not in sources]
    return [(section, key) for section, key in keys if header_key(key) not in read]

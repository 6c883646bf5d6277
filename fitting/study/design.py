"""The columns that a study names as part of its design, whether or not its model reads them."""

from collections.abc import Collection
from contextlib import suppress

from fitting.errors import InputError
from fitting.spec import StudySpec, as_list
from fitting.study.bound import BoundStudy
from fitting.study.lookups import with_lookups
from fitting.study.mistakes import words_in
from fitting.study.people import is_personal
from fitting.tables import Table, header_key


def design_words(spec: StudySpec) -> set[str]:
    """As keys of headers. A column that only an exclusion tests is none of them, and nor is one that was renamed."""
    named: list[object] = [variant.get("parameters") for variant in spec.variants.values()]
    named += [[each.by, each.varies, each.predictors] for each in spec.parameters.values()]
    for table in [*spec.tasks.values(), *spec.tables.values()]:
        joined = [as_list(parts)[:-1] for parts in table.columns.values()]  # the last may be an id
        named += [*table.columns, *table.constants, *table.where, joined]
        renamed = {header_key(parts) for parts in table.columns.values() if isinstance(parts, str)}
        named += [column for column in table.recode if header_key(column) not in renamed]
    return set(words_in(named))


def design_columns(study: BoundStudy, task: str, keys: Collection[str]) -> tuple[Table, list[str]]:
    """A task's trials, joined to any lookups, and those of their columns with these keys that single out no one."""
    table, setup = study.trials[task], study.structure.setup
    for header in (header for lookup in setup.tables.values() for header in lookup.headers):
        if header_key(header) in keys:
            with suppress(InputError):  # a lookup that is not for these trials
                table = with_lookups(table, [header], setup)
    named = [header for header in table.headers if header_key(header) in keys]
    return table, [header for header in named if not is_personal(table, study.tasks[task].spec, header)]

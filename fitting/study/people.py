"""Who the participants are, and which columns could identify them."""

import re

import numpy as np
import pandas as pd

from fitting.errors import InputError
from fitting.spec import TableSpec, as_list
from fitting.tables import Notice, Table, header_key

_ID_NAME = re.compile(r"(^|_)(id|pid|ip|file|name)(_|$)|(?<!val)id$|participant|subj|worker|person|mail|prolific")
_ID_CELL = re.compile(r"@|(?=\w*\d)(?=\w*[A-Za-z])[A-Za-z0-9]{10}")  # an address, or a recruiting platform's code
SITES = ("site", "country", "lab")  # no one takes part at two
_MOST_CONDITIONS = 12


def is_participant(column: str) -> bool:
    return header_key(column) == "participant"


def is_named_like_ids(column: str) -> bool:
    return bool(_ID_NAME.search(header_key(column)))


def holds_ids(spec: TableSpec, column: str) -> bool:
    sources = [part for name, parts in spec.columns.items() if is_participant(name) for part in as_list(parts)[-1:]]
    return is_named_like_ids(column) or header_key(column) in map(header_key, sources)


def may_identify(table: Table, spec: TableSpec, column: str) -> bool:
    """By its name, or because its values are not shared between people."""
    if holds_ids(spec, column) or not table.has(column):
        return holds_ids(spec, column)
    table = table.rows(~table.missing(column))
    values = table.text(column).array
    if len(values.categories) > _MOST_CONDITIONS or any(map(_ID_CELL.search, values.categories)):
        return True
    if not table.has("participant"):
        return False
    pairs = pd.DataFrame({"value": values.codes, "person": table.text("participant").array.codes}).drop_duplicates()
    return pairs["value"].is_unique and len(pairs) > 2


def is_personal(table: Table, spec: TableSpec, column: str) -> bool:
    """An id, or an attribute of people with a value that only one of them has. Items and conditions are neither."""
    if not table.has("participant") or holds_ids(spec, column):
        return may_identify(table, spec, column)
    values = table.text(column).array
    pairs = pd.DataFrame({"value": values.codes, "person": table.text("participant").array.codes}).drop_duplicates()
    owners = pairs["value"].value_counts()
    singles_out = (owners == 1).any() if pairs["person"].is_unique else (owners == 1).mean() > 0.5
    return bool(singles_out or any(map(_ID_CELL.search, values.categories)))


def are_shared(table: Table, spec: TableSpec, column: str, rows: np.ndarray) -> bool:
    """Whether each of the column's values in those rows is known to be several people's, and so is no one's id."""
    if not (rows.any() and table.has("participant")) or may_identify(table, spec, column):
        return False
    pairs = pd.DataFrame({"value": table.text(column).array.codes, "person": table.text("participant").array.codes})
    return pairs[rows].drop_duplicates()["value"].value_counts().min() > 1


def count_people(table: Table, rows: np.ndarray | bool = True) -> int:
    if not table.has("participant"):
        return 0
    return len(np.unique(table.text("participant").array.codes[rows & ~table.missing("participant")]))


def refuse_id_at_two_sites(table: Table, spec: TableSpec) -> None:
    if notice := id_at_two_sites(table, spec):
        raise InputError(f"{table.name}: {notice}")


def id_at_two_sites(table: Table, spec: TableSpec) -> Notice | None:
    """Sites number their people separately, so such an id is two people."""
    if not table.has("participant"):
        return None
    renamed = {header_key(parts) for parts in spec.columns.values() if isinstance(parts, str)}
    renamed -= set(map(header_key, spec.columns))
    for site in (site for site in SITES if table.has(site) and site not in renamed):
        known = table.rows(~(table.missing("participant") | table.missing(site)))
        pairs = pd.DataFrame({"id": known.text("participant").array, "site": known.text(site).array}).drop_duplicates()
        for position, row in pairs[pairs["id"].duplicated()].head(1).iterrows():
            source = next((parts for name, parts in spec.columns.items() if is_participant(name)), "participant")
            joined = ", ".join(f'"{part}"' for part in [site, *as_list(source)])
            return Notice(
                f"One participant id occurs with more than one {site}. If these are different people, write "
                f"columns = {{ participant = [{joined}] }}. If not, give {site} another name with `columns`.",
                f"See {row['id']!r} in {table.name}, {known.place(position)}.",
            )
    return None

"""The one reader of users' tables, and the matching of their cells to labels."""

from fitting.tables.labels import find_label, label_key
from fitting.tables.reader import Source, read_table
from fitting.tables.table import Table

__all__ = ["Source", "Table", "find_label", "label_key", "read_table"]

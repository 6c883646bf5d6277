"""The one reader of users' tables, and the matching of their cells to labels."""

from fitting.tables.account import Notice
from fitting.tables.labels import find_label, header_key, label_key
from fitting.tables.reader import Source, read_table
from fitting.tables.table import Table

__all__ = ["Notice", "Source", "Table", "find_label", "header_key", "label_key", "read_table"]

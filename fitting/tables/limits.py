"""The largest table that is read."""

from fitting.errors import InputError

MAX_ROWS = 20_000_000
MAX_CELLS = 400_000_000
MAX_BYTES = 2**31


def refuse_past_limits(name: str, rows: int, columns: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{name}: more rows than the limit of {MAX_ROWS:,}. Count the trials in a `count` column.")
    if rows * columns > MAX_CELLS:
        raise InputError(f"{name}: {rows:,} rows × {columns:,} columns is more than the limit of {MAX_CELLS:,}.")

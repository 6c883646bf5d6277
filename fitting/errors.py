"""The one error that bad input raises."""

from collections.abc import Iterable
from difflib import get_close_matches

LISTED_NAMES = 12


class InputError(ValueError):
    """Something that the user must mend. The message names the file and the row or key.

    Examples:
        >>> is_bad_input = issubclass(fitting.InputError, ValueError)
    """


def suggestion(name: object, valid: Iterable[object]) -> str:
    """A sentence that offers the nearest valid name, and lists the first few."""
    names = [str(each) for each in valid]
    if not names:
        return "There are none."
    listed = ", ".join(map(repr, names[:LISTED_NAMES])) + (", …" if len(names) > LISTED_NAMES else "")
    nearest = get_close_matches(str(name), names, n=1)
    return (f"Did you mean {nearest[0]!r}? " if nearest else "") + f"The choices are {listed}."

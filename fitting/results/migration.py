"""Reading the run record of an earlier format version as today's. The stored file stays as it was."""

from typing import Any


def migrated(run: dict[str, Any]) -> dict[str, Any]:
    if run["format_version"] == 1:  # it did not count the search's arrivals, and each region was called a mode
        return run | {"search": None, "regions": run["modes"]}
    return run

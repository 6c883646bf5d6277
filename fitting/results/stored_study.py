"""The study that a result holds, and whether its code may be run."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import xarray as xr

from fitting.errors import InputError
from fitting.models.registry import BUILT_IN
from fitting.results.frames import decode_frame
from fitting.results.migration import migrated_study
from fitting.study import Study
from fitting.study.parse import parse_study
from fitting.study.prepare import Prepared
from fitting.tables.reader import from_frame


def stored_study(stored: xr.DataTree, run: dict[str, Any], folder: Path | None, *, trust_model: bool) -> Study:
    frames = {name: decode_frame(stored[f"table_{at}"]) for at, name in enumerate(json.loads(stored.attrs["names"]))}
    document, frames = migrated_study(run["format_version"], json.loads(stored.attrs["study"]), frames)
    spec, source = parse_study(document, run["study_file"]), stored.attrs["model_source"] or None
    if source is None and spec.model not in BUILT_IN:
        raise InputError(f"{folder or 'the fit'}: its model {spec.model!r} is neither built in nor stored.")
    if source and not trust_model and not _is_on_disk(source, spec.model, run, folder):
        raise InputError(
            f"{folder or 'the fit'}: this needs the Python code that the result holds, and {spec.model} is not on this "
            f"disk as it was fitted. Read the code with `rsa-jax model {folder or 'DIR'}`. To run it, pass "
            "--trust-model, or in Python, Fit.load(…, trust_model=True)."
        )
    tables = {
        name: Prepared(from_frame(frame, f"{run['study_file']}: {name}, as stored", checked=True))
        for name, frame in frames.items()
    }
    return Study(spec, name=run["study_file"], tables=tables, source=source)


def _is_on_disk(source: str, model: str, run: dict[str, Any], folder: Path | None) -> bool:
    """Where it was fitted from. A copy inside the result came with it, and so vouches for nothing."""
    for path in map(Path, filter(None, [run["model_file"], Path(run["study_file"]).parent / model])):
        with suppress(OSError, UnicodeError, ValueError):
            outside = folder is None or not path.resolve().is_relative_to(folder.resolve())
            if path.suffix == ".py" and path.is_file() and outside and path.read_text("utf-8-sig") == source:
                return True
    return False

"""Writing results: whole or not at all, and with users' text kept as text."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from fitting.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

type PathLike = str | os.PathLike[str]

FIT_MARKER = "run.json"
PICTURES = (".png", ".pdf", ".svg")


def _staging_prefix(path: Path) -> str:
    return f".writing-{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:8]}-"


def remove_unfinished(path: Path) -> None:
    """Clear what a killed writer of `path` left. The caller must know that no other is at work on it."""
    for staging in path.parent.glob(_staging_prefix(path) + "*"):
        shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def _staging_beside(path: Path) -> Iterator[Path]:
    """A scratch folder on the same file system as `path`, so that renames are atomic."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_staging_prefix(path), dir=path.parent) as staging:
            yield Path(staging)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}.") from None


def check_output_folder(folder: PathLike, *, overwrite: bool, marker: str) -> None:
    """Refuse a folder that `new_folder` could not fill. `marker` is the file that shows an earlier result."""
    folder = Path(folder)
    with _staging_beside(folder.resolve()):
        if not folder.exists():
            return
        if not folder.is_dir():
            raise InputError(f"{folder}: is a file, not a folder. Choose another output folder.")
        if folder.samefile("."):
            raise InputError(f"{folder}: is the working folder. Choose a new folder for the output.")
        if (folder / marker).exists():
            if not overwrite:
                raise InputError(f"{folder}: holds an earlier result. Choose another folder, or pass --overwrite.")
        elif any(folder.iterdir()):
            raise InputError(f"{folder}: holds other files. Choose a new or empty folder.")


@contextmanager
def new_folder(folder: PathLike, *, overwrite: bool, marker: str, owned: tuple[str, ...] = ()) -> Iterator[Path]:
    """Yield an empty folder that becomes `folder` on success.

    Overwriting drops the earlier result's `owned` files, and keeps any others that the user put there.
    """
    check_output_folder(folder, overwrite=overwrite, marker=marker)
    target = Path(folder).resolve()
    with _staging_beside(target) as staging:
        fresh = staging / "new"
        fresh.mkdir()
        yield fresh
        if overwrite and target.exists():
            for kept in target.iterdir():
                if kept.name not in owned and not (fresh / kept.name).exists():
                    (shutil.copytree if kept.is_dir() else shutil.copy2)(kept, fresh / kept.name)
            target.rename(staging / "old")
        fresh.rename(target)


def check_output_file(path: PathLike) -> None:
    with _staging_beside(Path(path)):
        if Path(path).is_dir():
            raise InputError(f"{path}: is a folder. Name a file.")


@contextmanager
def new_file(path: PathLike) -> Iterator[Path]:
    """Yield a path that replaces `path` on success."""
    path = Path(path)
    with _staging_beside(path) as staging:
        yield staging / path.name
        (staging / path.name).replace(path)


def csv_text(frame: "pd.DataFrame", *, header: bool = True) -> str:
    """CSV in which a label that a spreadsheet would run as a formula starts with an apostrophe."""
    safe = frame.copy(deep=False)
    for position, (_, column) in enumerate(frame.items()):
        if column.dtype.kind not in "biuf" and any(_defuse(cell) is not cell for cell in column.unique()):
            safe.isetitem(position, column.astype(object).map(_defuse))
    return safe.to_csv(index=False, header=header and list(map(_defuse, frame.columns)), lineterminator="\n")


def write_csv(frame: "pd.DataFrame", path: PathLike) -> None:
    with new_file(path) as staged:
        staged.write_text(csv_text(frame), encoding="utf-8")


def _defuse(cell: object) -> object:
    if not isinstance(cell, str) or not cell.startswith(("=", "+", "-", "@", "\t", "\r")):
        return cell
    return cell if cell[1:].replace(".", "", 1).isdecimal() and cell[0] in "+-" else "'" + cell

"""Writing results: whole or not at all, and with users' text kept as text."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from fitting.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

type PathLike = str | os.PathLike[str]

FIT_MARKER = "run.json"
_STAGING = ".writing-"


def _staging_prefix(path: Path) -> str:
    return f"{_STAGING}{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:8]}-"


def followed(path: PathLike) -> Path:
    """Writing goes to where a link points, so that the link stays."""
    return Path(os.path.realpath(path))


def remove_unfinished(path: Path) -> None:
    """Clear what a killed writer of `path` left. The caller must know that no other is at work on it."""
    for folder in (path.parent, path):
        for staging in folder.glob(_staging_prefix(path) + "*"):
            shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def _staging_for(path: PathLike) -> Iterator[Path]:
    """A scratch folder from which renames to `path` are atomic. It is inside a folder, which may be a mount point."""
    target = followed(path)
    try:
        place = target if target.is_dir() else target.parent
        place.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_staging_prefix(target), dir=place) as staging:
            yield Path(staging)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}.") from None


def check_writable(path: PathLike) -> None:
    with _staging_for(path):
        pass


def check_output_folder(folder: PathLike, *, overwrite: bool, marker: str, inputs: Iterable[Path] = ()) -> None:
    """Refuse a folder that holds anything but an earlier result, which `marker` shows, or holds one of `inputs`."""
    folder = Path(folder)
    check_writable(folder)
    if not folder.exists():
        return
    if not folder.is_dir():
        raise InputError(f"{folder}: is a file, not a folder. Choose another output folder.")
    if folder.samefile("."):
        raise InputError(f"{folder}: is the working folder. Choose a new folder for the output.")
    if (folder / marker).exists():
        for file in (file for file in inputs if followed(file).parent == followed(folder)):
            raise InputError(f"{folder}: holds {file.name}, which this command reads. Choose another folder.")
        if not overwrite:
            raise InputError(f"{folder}: holds an earlier result. Choose another folder, or pass --overwrite.")
    elif any(not each.name.startswith(_STAGING) and each.name != "lost+found" for each in folder.iterdir()):
        raise InputError(f"{folder}: holds other files. Choose a new or empty folder.")


@contextmanager
def new_folder(folder: PathLike, *, overwrite: bool, marker: str, owned: tuple[str, ...] = ()) -> Iterator[Path]:
    """Yield an empty folder whose files go to `folder` on success. Call `check_output_folder` first.

    Overwriting drops the earlier result's `owned` files, and touches nothing else.
    """
    target = followed(folder)
    with _staging_for(folder) as staging:
        fresh = staging / "new"
        fresh.mkdir()
        yield fresh
        if staging.parent != target:
            with suppress(OSError):  # another process has just filled it
                fresh.rename(target)
                return
        if not overwrite:
            (target / marker).touch(exist_ok=False)  # of two writers, only one gets past this
        names = sorted((file.name for file in fresh.iterdir()), key=lambda name: name == marker)
        for name in set(owned) - set(names):
            if not (target / name).is_symlink():
                (target / name).unlink(missing_ok=True)
        for name in names:
            shutil.move(fresh / name, followed(target / name), shutil.copyfile)


def save_or_rescue(save: Callable[[Path], object], folder: PathLike) -> None:
    """If work that took time cannot be saved in `folder`, save it beside that or elsewhere, and raise to say where."""
    folder = Path(folder)
    try:
        save(folder)
    except InputError as error:
        for place in (folder.absolute().parent, Path(), Path(tempfile.gettempdir())):
            with suppress(OSError):
                spare = Path(tempfile.mkdtemp(prefix=f"{folder.name}-rescued-", dir=place))
                try:
                    save(spare)
                except InputError:
                    shutil.rmtree(spare)
                else:
                    raise InputError(f"{error} The result is in {spare} instead.") from None
        raise


@contextmanager
def new_file(path: PathLike) -> Iterator[Path]:
    """Yield a path that replaces `path` on success. Where the user chose it, call `outputs.check_output_file` first."""
    with _staging_for(path) as staging:
        yield staging / Path(path).name
        (staging / Path(path).name).replace(followed(path))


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

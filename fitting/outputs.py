"""Which files a command may replace: its own earlier output, and others only if asked."""

import csv
from collections.abc import Callable, Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from fitting.errors import InputError
from fitting.files import FIT_MARKER, PathLike, check_writable, followed

TABLES = (".csv", ".tex")
PICTURES = (".png", ".pdf", ".svg")
SIGNATURE = "Made by rsa-jax"  # in a picture's metadata

_SCORES = ("scores.csv", "splits.csv", "confusion.csv", "calibration.csv", "predictions.csv", "people.csv")
# By the file that shows what a folder is.
_PARTS_OF_RESULTS = {
    FIT_MARKER: (FIT_MARKER, "posterior.nc", "summary.csv"),
    "posterior.nc": (FIT_MARKER, "posterior.nc", "summary.csv"),
    "batch.json": ("batch.json", "fits.csv", "summary.csv", "comparison.csv"),
    "recovery.csv": ("recovery.csv", "summary.csv", "recovery.png"),
    "truth.csv": ("truth.csv",),
    "classifier.json": ("classifier.json", "classifier.safetensors", *_SCORES),
    "scores.csv": _SCORES,
}
_SECOND_SIGNS = {"recovery.csv": "summary.csv", "truth.csv": "study.toml", "scores.csv": "splits.csv"}


def check_output_file(
    path: PathLike,
    suffixes: Collection[str],
    *,
    overwrite: bool,
    is_own: Callable[[Path], bool],
    inputs: Iterable[PathLike] = (),
) -> None:
    """`inputs` may be patterns."""
    path, target = Path(path), followed(path)
    if target.is_dir():
        raise InputError(f"{path}: is a folder. Name a file.")
    if any(_is_read(target, Path(each)) for each in inputs):
        raise InputError(f"{path}: is an input, and would be lost. Choose another name.")
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: the name should end in {' or '.join(suffixes)}.")
    for marker, parts in _PARTS_OF_RESULTS.items():
        signs = (marker, _SECOND_SIGNS.get(marker, marker))
        if target.name.lower() in parts and all((target.parent / sign).exists() for sign in signs):
            raise InputError(f"{path}: is part of a result. Choose another name.")
    check_writable(path)
    if target.exists() and not overwrite and target.stat().st_size and not _is_own(target, is_own):
        raise InputError(f"{path}: exists, and is not this command's output. Choose another name, or pass --overwrite.")


def _is_own(path: Path, is_own: Callable[[Path], bool]) -> bool:
    try:
        return is_own(path)
    except OSError, csv.Error:
        return False


def _is_read(target: Path, pattern: Path) -> bool:
    if "*" in pattern.name:
        return followed(pattern.parent) == target.parent and fnmatchcase(target.name, pattern.name)
    return target.exists() and pattern.exists() and target.samefile(pattern)


def has_columns(columns: Sequence[str], optional: Collection[str] = ()) -> Callable[[Path], bool]:
    """Whether a CSV or LaTeX table has the same columns but for `optional` ones. A column that a user added counts."""

    def is_own(path: Path) -> bool:
        with path.open(encoding="utf-8", errors="replace", newline="") as file:
            lines = [file.readline(1_000_000) for _ in range(3)]
        is_latex = lines[0].startswith(r"\begin{tabular}")
        found = lines[2].split(" & ") if is_latex else next(csv.reader(lines), [])
        return _spelt(found) - _spelt(optional) == _spelt(columns) - _spelt(optional)

    return is_own


def _spelt(columns: Iterable[object]) -> set[str]:
    """Without what escaping has added."""
    return {"".join(filter(str.isalnum, str(column))) for column in columns}


def holds(text: str) -> Callable[[Path], bool]:
    return lambda path: text.encode() in path.read_bytes()

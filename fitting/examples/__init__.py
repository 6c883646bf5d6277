"""Working studies to start from. Each is a folder here, described by its study file's first line."""

import shutil
from pathlib import Path

from fitting.errors import InputError, suggestion
from fitting.files import PathLike, check_output_folder, new_folder


def examples() -> dict[str, str]:
    files = sorted(Path(__file__).parent.glob("*/study.toml"))
    return {file.parent.name: file.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ") for file in files}


def example(name: str, folder: PathLike) -> Path:
    """Write a working study and its tables, to edit.

    Args:
        name: One of those that `rsa-jax example` lists.
        folder: A new or empty one.

    Returns:
        The study file.

    Examples:
        >>> path = fitting.example("yoon2020", "my-study")
    """
    if name not in examples():
        raise InputError(f"no example {name!r}. {suggestion(name, examples())}")
    check_output_folder(folder, overwrite=False, marker="*")
    with new_folder(folder, overwrite=False, marker="study.toml") as staged:
        for file in (Path(__file__).parent / name).glob("*.*"):
            shutil.copyfile(file, staged / file.name)
    return Path(folder) / "study.toml"

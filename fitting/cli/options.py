"""What several commands take, and how they give out tables."""

import functools
import inspect
import tomllib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Argument, Option

import fitting
from fitting.digits import brief
from fitting.errors import InputError
from fitting.files import PathLike, new_file, write_csv
from fitting.outputs import TABLES, check_output_file, has_columns

if TYPE_CHECKING:
    import pandas as pd

FAILED_CHECKS = 3

StudyFile = Annotated[Path, Argument(metavar="STUDY", help="A study file.")]
FitFolder = Annotated[Path, Argument(metavar="DIR", help="The folder of a fit.")]
OutFolder = Annotated[Path, Option("--out", metavar="DIR", help="The folder to write.")]
OutTable = Annotated[Path | None, Option("--out", metavar="FILE", help="Also write the table, as .csv or .tex.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier result.")]
Replace = Annotated[bool, Option("--overwrite", help="Replace a file that this command did not write.")]
TrustModel = Annotated[
    bool, Option("--trust-model", help="Run the Python model that the result holds. `rsa-jax model` shows it.")
]
Report = Annotated[bool, Option("--report/--no-report", help="Write report.html.")]
Values = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="NAME=VALUE", help="A parameter's value in TOML: alpha=4, omega=[0.3,0.1,0.6]. Repeatable."
    ),
]

_SETTINGS = {
    "seed": (int, "The same seed gives the same draws.  [default: 0]"),
    "chains": (int, "Chains in each mode.  [default: 4]"),
    "draws": (int, "Exactly this many draws a chain, instead of drawing until converged."),
    "max_draws": (int, "Give up at this many draws a chain.  [default: 20000]"),
    "max_seconds": (float, "Stop a fit after about this long. It keeps its draws, and fails its checks."),
    "target_ess": (int, "The bulk ESS to reach.  [default: 1000; 400 with effects or simulated data]"),
    "interval": (float, "The mass of the intervals.  [default: 0.95]"),
    "precision": (str, "float64 or float32.  [default: float64; float32 on a TPU]"),
    "device": (str, "cpu, gpu or tpu.  [default: cpu]"),
    "lanes": (int, "Chains that run in lockstep on an accelerator.  [default: by the batch's size]"),
    "workers": (int, "Processes that share a batch.  [default: one a core, if it is large]"),
}


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `Settings`. Those that are set arrive in its `**settings`."""

    @functools.wraps(command)
    def run(**options: Any) -> None:
        command(**{name: value for name, value in options.items() if value is not None or name not in _SETTINGS})

    own = [each for each in inspect.signature(command).parameters.values() if each.kind != each.VAR_KEYWORD]
    shared = [
        inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, Option(help=text)]
        )
        for name, (kind, text) in _SETTINGS.items()
    ]
    run.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in [*own, *shared]}
    return run


def assignments(texts: list[str] | None) -> dict[str, Any]:
    try:
        return tomllib.loads("\n".join(texts or []))
    except tomllib.TOMLDecodeError:
        raise InputError(
            f"{' '.join(texts or [])}: write each as NAME=VALUE, once, such as alpha=4 or phi.social=0.3."
        ) from None


def levels_at(texts: list[str] | None) -> dict[str, list[str]]:
    levels: dict[str, list[str]] = {}
    for column, equals, level in (each.partition("=") for each in texts or []):
        if not equals:
            raise InputError(f"--at {column}: write COLUMN=LEVEL, such as state=0.")
        levels.setdefault(column, []).append(level)
    return levels


class Output(NamedTuple):
    """Where a command's table goes, besides the terminal."""

    path: Path | None
    overwrite: bool
    inputs: Sequence[PathLike]
    groupings: Sequence[str] = ()  # columns that the same command writes with other options

    def check(self, is_own: Callable[[Path], bool] = lambda _: True, suffixes: Sequence[str] = TABLES) -> Output:
        """Call it before any slow work, too."""
        if self.path is not None:
            check_output_file(self.path, suffixes, overwrite=self.overwrite, is_own=is_own, inputs=self.inputs)
        return self

    def show(self, table: "pd.DataFrame") -> None:
        """It is printed first, so that a file that cannot be written loses nothing."""
        show(table, whole=self.path is None)
        if self.path is not None and self.path.suffix.lower() == ".tex":
            from fitting.analysis.latex import is_table_like

            self.check(is_table_like(table, self.groupings))
            with new_file(self.path) as staged:
                staged.write_text(fitting.latex_table(table), encoding="utf-8")
        elif self.path is not None:
            self.check(has_columns(table.columns, self.groupings))
            write_csv(table, self.path)


def show(table: "pd.DataFrame", *, whole: bool = True) -> None:
    print(table.to_string(index=False, na_rep="", max_rows=None if whole else 200, float_format=brief))
    for note in table.attrs.get("notes", []):
        print(note)

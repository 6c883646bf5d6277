"""Commands on stored fits: compare, contrast, fitted, criticise and report."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import fitting
from fitting.cli.options import FitFolder, OutTable, show

app = typer.Typer()

Task = Annotated[str | None, Option(help="By default, the last task that is not for calibration.")]
By = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="A condition, the option or a part of the utterance. Repeatable.")
]


def _load(folder: Path) -> "fitting.Fit":
    fit = fitting.Fit.load(folder)
    if not fit.trusted:
        typer.echo(f"{folder}: {fit.headline}", err=True)
    return fit


@app.command()
def compare(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Folders of fits to the same data.")],
    out: OutTable = None,
    folds: Annotated[
        int | None, Option(help="Also refit, leaving out this many folds of participants in turn.")
    ] = None,
) -> None:
    """Evidence, Bayes factors, PSIS-LOO and r² of stored fits."""
    table = fitting.compare(folders)
    show(table if folds is None else table.merge(fitting.cross_validate(folders, folds), on="model"), out)


@app.command()
def contrast(
    folder: FitFolder,
    first: Annotated[
        str | None, Argument(help="Such as 'phi[social]'. Leave out for every pair of conditions.")
    ] = None,
    second: Annotated[str | None, Argument()] = None,
    out: OutTable = None,
) -> None:
    """Differences between parameters, with intervals and probabilities of direction."""
    show(fitting.contrast(_load(folder), first, second), out)


@app.command()
def fitted(folder: FitFolder, task: Task = None, by: By = None, out: OutTable = None) -> None:
    """Observed means beside the model's, by any conditions or parts of the utterance."""
    show(fitting.fitted(_load(folder), task, by), out)


@app.command()
def criticise(
    folder: FitFolder,
    task: Task = None,
    by: By = None,
    prior: Annotated[bool, Option("--prior", help="Replicate from the prior, not the posterior.")] = False,
    sensitivity: Annotated[bool, Option("--sensitivity", help="Give prior sensitivities instead.")] = False,
    out: OutTable = None,
) -> None:
    """A predictive check, worst cells first, and notices of weakly informed parameters."""
    fit = _load(folder)
    show(fitting.sensitivity(fit) if sensitivity else fitting.predictive_check(fit, task, by, prior=prior), out)
    for notice in fitting.notices(fit):
        print(f"\n{notice}")


@app.command()
def report(
    folder: FitFolder,
    export: Annotated[
        Path | None, Option(metavar="DIR", help="Instead, save its figures and LaTeX tables here.")
    ] = None,
    figure_format: Annotated[str, Option("--format", help="Of exported figures: pdf, svg or png.")] = "pdf",
) -> None:
    """Write a stored fit's report.html."""
    fit = _load(folder)
    if export is None:
        fit.write_report(folder / "report.html")
    else:
        fitting.export(fit, export, figure_format)
    print(f"Wrote {export or folder / 'report.html'}.")

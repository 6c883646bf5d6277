"""Commands on stored fits: compare, contrast, fitted, criticise and model."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import fitting
from fitting.cli.options import FitFolder, Output, OutTable, Replace, TrustModel

app = typer.Typer()

Task = Annotated[str | None, Option(help="By default, the last task that is not for calibration.")]
By = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="Any column that the study names, or a part of the utterance. Repeatable."),
]


def load(folder: Path, *, trust_model: bool = False) -> "fitting.Fit":
    fit = fitting.Fit.load(folder, trust_model=trust_model)
    if not fit.trusted:
        typer.echo(f"{folder}: {fit.headline}", err=True)
    return fit


def _groupings(fit: "fitting.Fit") -> list[str]:
    from fitting.analysis.checks import groupings

    return [column for task in fit.tasks for column in groupings(fit, task)]


@app.command()
def compare(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Folders of fits to the same data.")],
    out: OutTable = None,
    folds: Annotated[
        int | None, Option(help="Also refit, leaving out this many folds of participants in turn.")
    ] = None,
    overwrite: Replace = False,
    trust_model: TrustModel = False,
) -> None:
    """Evidence, Bayes factors, PSIS-LOO and r² of stored fits."""
    from fitting.analysis.compare import named_fits

    fits = named_fits(folders, trust_model=trust_model)
    output = Output(out, overwrite, [file for fit in fits.values() for file in fit.inputs]).check()
    table = fitting.compare(fits)
    if folds is not None:
        scores = fitting.cross_validate(fits, folds).set_index("model")
        table = table.assign(**{name: table["model"].map(column) for name, column in scores.items()})
    output.show(table)


@app.command()
def contrast(
    folder: FitFolder,
    first: Annotated[
        str | None, Argument(help="Such as 'alpha * (1 - phi[social])'. Leave out for every pair of conditions.")
    ] = None,
    second: Annotated[str | None, Argument(help="Another, to subtract.")] = None,
    out: OutTable = None,
    overwrite: Replace = False,
) -> None:
    """Any arithmetic on parameters, with its interval and probability of direction."""
    fit = load(folder)
    Output(out, overwrite, fit.inputs).check().show(fitting.contrast(fit, first, second))


@app.command()
def fitted(
    folder: FitFolder,
    task: Task = None,
    by: By = None,
    out: OutTable = None,
    overwrite: Replace = False,
    trust_model: TrustModel = False,
) -> None:
    """Observed means beside the model's, by any conditions or parts of the utterance."""
    fit = load(folder, trust_model=trust_model)
    Output(out, overwrite, fit.inputs, _groupings(fit)).check().show(fitting.fitted(fit, task, by))


@app.command()
def criticise(
    folder: FitFolder,
    task: Task = None,
    by: By = None,
    prior: Annotated[bool, Option("--prior", help="Replicate from the prior, not the posterior.")] = False,
    sensitivity: Annotated[bool, Option("--sensitivity", help="Give prior sensitivities instead.")] = False,
    out: OutTable = None,
    overwrite: Replace = False,
    trust_model: TrustModel = False,
) -> None:
    """A predictive check, worst cells first, and notices of weakly informed parameters."""
    fit = load(folder, trust_model=trust_model)
    output = Output(out, overwrite, fit.inputs, _groupings(fit)).check()
    output.show(fitting.sensitivity(fit) if sensitivity else fitting.predictive_check(fit, task, by, prior=prior))
    for notice in fitting.notices(fit):
        print(f"\n{notice}")


@app.command()
def model(folder: FitFolder) -> None:
    """Show the Python model that a stored fit holds, without running it."""
    fit = fitting.Fit.load(folder)
    source = fit.model_source or "# It holds no code: its model is built in.\n"
    # A terminal's control characters could hide a line.
    print("".join(each if each.isprintable() or each in "\n\t" else ascii(each)[1:-1] for each in source), end="")

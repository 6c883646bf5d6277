"""Commands on stored fits: compare, contrast, fitted, criticise, report and model."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import fitting
from fitting.cli.options import FitFolder, Output, OutTable, Replace, TrustModel

app = typer.Typer()

Task = Annotated[str | None, Option(help="By default, the last task that is not for calibration.")]
By = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="A condition, the option or a part of the utterance. Repeatable.")
]


def _load(folder: Path, *, trust_model: bool = False) -> "fitting.Fit":
    fit = fitting.Fit.load(folder, trust_model=trust_model)
    if not fit.trusted:
        typer.echo(f"{folder}: {fit.headline}", err=True)
    return fit


def _groupings(fit: "fitting.Fit") -> list[str]:
    columns = [column for task in fit.tasks.values() for column in task.long()]
    return [*columns, *fit.run["study"].get("utterance_parts", [])]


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
    output.show(table if folds is None else table.merge(fitting.cross_validate(fits, folds), on="model"))


@app.command()
def contrast(
    folder: FitFolder,
    first: Annotated[
        str | None, Argument(help="Such as 'phi[social]'. Leave out for every pair of conditions.")
    ] = None,
    second: Annotated[str | None, Argument()] = None,
    out: OutTable = None,
    overwrite: Replace = False,
) -> None:
    """Differences between parameters, with intervals and probabilities of direction."""
    fit = _load(folder)
    Output(out, overwrite, fit.inputs).check().show(fitting.contrast(fit, first, second))


@app.command()
def fitted(
    folder: FitFolder, task: Task = None, by: By = None, out: OutTable = None, overwrite: Replace = False
) -> None:
    """Observed means beside the model's, by any conditions or parts of the utterance."""
    fit = _load(folder)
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
    fit = _load(folder, trust_model=trust_model)
    output = Output(out, overwrite, fit.inputs, _groupings(fit)).check()
    output.show(fitting.sensitivity(fit) if sensitivity else fitting.predictive_check(fit, task, by, prior=prior))
    for notice in fitting.notices(fit):
        print(f"\n{notice}")


@app.command()
def report(
    folder: FitFolder,
    export: Annotated[
        Path | None, Option(metavar="DIR", help="Instead, save its figures and LaTeX tables here.")
    ] = None,
    figure_format: Annotated[str, Option("--format", help="Of exported figures: pdf, svg or png.")] = "pdf",
    overwrite: Replace = False,
) -> None:
    """Write a stored fit's report.html."""
    fit = _load(folder)
    if export is None:
        fit.write_report(folder / "report.html", overwrite=overwrite)
    else:
        fitting.export(fit, export, figure_format, overwrite=overwrite)
    print(f"Wrote {export or folder / 'report.html'}.")


@app.command()
def model(folder: FitFolder) -> None:
    """Show the Python model that a stored fit holds, without running it."""
    fit = fitting.Fit.load(folder)
    source = fit.model_source or "# It holds no code: its model is built in.\n"
    # A terminal's control characters could hide a line.
    print("".join(each if each.isprintable() or each in "\n\t" else ascii(each)[1:-1] for each in source), end="")

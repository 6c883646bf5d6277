"""Commands that write a stored fit out for a paper or another program: report, plot and export."""

import warnings
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import fitting
from fitting.cli.options import FitFolder, Replace, TrustModel, levels_at
from fitting.cli.questions import Task, load
from fitting.errors import InputError
from fitting.files import new_file, write_csv
from fitting.outputs import PICTURES, SIGNATURE, check_output_file, has_columns, holds

app = typer.Typer()

Column = Annotated[str | None, Option(metavar="COLUMN")]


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
    fit = load(folder)
    if export is None:
        fit.write_report(folder / "report.html", overwrite=overwrite)
    else:
        fitting.export(fit, export, figure_format, overwrite=overwrite)
    print(f"Wrote {export or folder / 'report.html'}.")


@app.command()
def plot(
    folders: Annotated[
        list[Path], Argument(metavar="DIR...", help="With several, the column `model` tells them apart.")
    ],
    out: Annotated[Path, Option(metavar="FILE", help="A .png, .pdf or .svg.")],
    task: Task = None,
    x: Annotated[
        str | None, Option(metavar="COLUMN", help="If given, conditions that are not named are averaged.")
    ] = None,
    colour: Column = None,
    rows: Column = None,
    columns: Column = None,
    at: Annotated[list[str] | None, Option(metavar="COLUMN=LEVEL", help="Keep this level. Repeatable.")] = None,
    forest: Annotated[str | None, Option(metavar="PARAMETER", help="Instead, draw this parameter by group.")] = None,
    overwrite: Replace = False,
    trust_model: TrustModel = False,
) -> None:
    """Draw the model beside the data, or a parameter by group."""
    from fitting.analysis.compare import named_fits

    check_output_file(out, PICTURES, overwrite=overwrite, is_own=holds(SIGNATURE))
    if forest and any([task, x, rows, columns, at]):
        raise InputError("--forest takes only --colour.")
    if forest and len(folders) == 1 and (folders[0] / "batch.json").exists():
        figure = fitting.plot_forest(fitting.gather(folders[0]).summary, forest, colour=colour)
    else:
        fits = named_fits(folders, trust_model=trust_model)
        for name, fit in fits.items():
            if not fit.trusted:
                typer.echo(f"{name}: {fit.headline}", err=True)
        source = fits if len(fits) > 1 else next(iter(fits.values()))
        if forest:
            figure = fitting.plot_forest(source, forest, colour=colour)
        else:
            figure = fitting.plot(source, task, x=x, colour=colour, rows=rows, columns=columns, at=levels_at(at))
    fitting.save_figure(figure, out, overwrite=overwrite)
    print(f"Wrote {out}.")


@app.command()
def export(
    folder: FitFolder,
    out: Annotated[Path, Option(metavar="FILE", help="A .nc for ArviZ, or a .csv of draws for R.")],
    group: Annotated[
        str, Option(help="For a .csv: posterior, prior, log_likelihood or posterior_predictive.")
    ] = "posterior",
    overwrite: Replace = False,
    trust_model: TrustModel = False,
) -> None:
    """Write a fit for ArviZ, with a value for each trial, or its draws for R."""
    fit = load(folder, trust_model=trust_model)
    check_output_file(out, (".nc", ".csv"), overwrite=overwrite, is_own=lambda _: True, inputs=fit.inputs)
    with warnings.catch_warnings(record=True) as notices:
        if out.suffix.lower() == ".csv":
            draws = fit.draws(group)
            check_output_file(out, [".csv"], overwrite=overwrite, is_own=has_columns(draws.columns))
            write_csv(draws, out)
        else:
            check_output_file(out, [".nc"], overwrite=overwrite, is_own=holds(SIGNATURE))
            content = fit.to_arviz().to_netcdf(engine="h5netcdf")  # in memory, as HDF5 cannot recover from a full disk
            with new_file(out) as staged:
                staged.write_bytes(content)
    print(*(notice.message for notice in notices), f"Wrote {out}.", sep="\n")

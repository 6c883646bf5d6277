"""Commands for planning a study: simulate, recover and power."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import fitting
from fitting.cli.options import (
    OutFolder,
    Output,
    OutTable,
    Overwrite,
    Replace,
    StudyFile,
    Values,
    assignments,
    show,
    with_settings,
)
from fitting.files import check_output_folder, new_folder, save_or_rescue, write_csv
from fitting.outputs import has_columns

app = typer.Typer()

_SIZE = "Participants in each main task or, if it has no such column, trials a cell."
Size = Annotated[int | None, Option(help=_SIZE)]
Posterior = Annotated[
    Path | None,
    Option("--from", metavar="DIR", help="Draw parameters that are not --set from this fit, not the prior."),
]
Calibrated = Annotated[bool, Option(help="Draw from the prior given the calibration tasks, such as norming.")]
Datasets = Annotated[int, Option(help="How many data sets to simulate.")]


def _truth(values: list[str] | None, posterior: Path | None, *, calibrated: bool) -> dict[str, Any]:
    return {
        "values": assignments(values),
        "posterior": posterior and fitting.Fit.load(posterior),
        "calibrated": calibrated,
    }


@app.command()
def simulate(
    study: StudyFile,
    out: OutFolder,
    values: Values = None,
    posterior: Posterior = None,
    calibrated: Calibrated = True,
    size: Size = None,
    seed: Annotated[int, Option(min=0)] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Write a synthetic data set, a study file that reads it, and the true values."""
    simulation = fitting.simulate(
        fitting.Study.load(study), size=size, seed=seed, **_truth(values, posterior, calibrated=calibrated)
    )
    simulation.save(out, overwrite=overwrite)
    print(f"Wrote {out / 'study.toml'}, its tables and truth.csv.")


@app.command()
@with_settings
def recover(
    study: StudyFile,
    out: OutFolder,
    values: Values = None,
    posterior: Posterior = None,
    calibrated: Calibrated = True,
    size: Size = None,
    datasets: Datasets = 50,
    overwrite: Overwrite = False,
    **settings: Any,
) -> None:
    """Fit simulated data sets, and show how well the true values come back."""
    from fitting.analysis.plots import write_figure

    check_output_folder(out, overwrite=overwrite, marker="recovery.csv")
    table = fitting.recover(
        fitting.Study.load(study),
        size=size,
        datasets=datasets,
        **_truth(values, posterior, calibrated=calibrated),
        **settings,
    )
    summary = fitting.recovery_summary(table)
    show(summary)

    def save(folder: Path) -> None:
        with new_folder(folder, overwrite=overwrite, marker="recovery.csv") as staged:
            write_csv(table, staged / "recovery.csv")
            write_csv(summary, staged / "summary.csv")

    save_or_rescue(save, out)
    write_figure(fitting.plot_recovery(table), out / "recovery.png")


@app.command()
@with_settings
def power(
    study: StudyFile,
    sizes: Annotated[list[int], Option("--size", help=f"{_SIZE} Repeatable.")],
    contrast: Annotated[
        tuple[str, str] | None, Option(metavar="FIRST SECOND", help="Such as 'phi[a]' 'phi[b]'.")
    ] = None,
    quantity: Annotated[
        str | None, Option(metavar="EXPRESSION", help="Such as 'phi[a] / phi[b] - 1'.  [default: each of [derived]]")
    ] = None,
    against: Annotated[
        list[str] | None, Option(metavar="VARIANT", help="A rival that the study must beat. Repeatable.")
    ] = None,
    values: Values = None,
    posterior: Posterior = None,
    calibrated: Calibrated = True,
    datasets: Datasets = 100,
    out: OutTable = None,
    overwrite: Replace = False,
    **settings: Any,
) -> None:
    """The chance, by sample size, that a contrast excludes zero or that the true model wins."""
    loaded = fitting.Study.load(study)
    output = Output(out, overwrite, loaded.inputs, ["quantity"])
    output.check(has_columns(["size", "power", "se", "datasets", "failed"], output.groupings))
    options = {
        "contrast": [*(contrast or ()), *filter(None, [quantity])],
        "against": against,
        "datasets": datasets,
        **_truth(values, posterior, calibrated=calibrated),
        **settings,
    }
    output.show(fitting.power(loaded, sizes, **options))

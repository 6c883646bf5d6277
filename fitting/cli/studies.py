"""Commands on one study: example, check, fit and predict."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import fitting
from fitting.cli.options import (
    FAILED_CHECKS,
    OutFolder,
    Output,
    Overwrite,
    Replace,
    Report,
    StudyFile,
    TrustModel,
    Values,
    assignments,
    levels_at,
    show,
    with_settings,
)
from fitting.files import FIT_MARKER, check_output_folder, save_or_rescue
from fitting.outputs import PICTURES, TABLES

app = typer.Typer()


@app.command()
def example(
    name: Annotated[str | None, Argument(metavar="NAME", help="Leave out to list them.")] = None,
    folder: Annotated[Path | None, Argument(metavar="DIR", help="By default, the name.")] = None,
) -> None:
    """Write a working study and its tables, to edit."""
    from fitting.examples import examples

    if name is None:
        print("\n".join(f"{each:16}{about}" for each, about in examples().items()))
    else:
        print(f"Wrote {fitting.example(name, folder or name)}. Give it to `rsa-jax check` or `rsa-jax fit`.")


@app.command()
def check(study: StudyFile) -> None:
    """Read everything, and print the model, priors and counts, without sampling."""
    from fitting.cache import use_compilation_cache

    use_compilation_cache()  # a model that could rule out a response is run at a few points
    loaded = fitting.Study.load(study)
    for name in loaded.spec.variants:
        loaded.named_variant(name)
    print(loaded)


@app.command()
@with_settings
def fit(study: StudyFile, out: OutFolder, report: Report = True, overwrite: Overwrite = False, **settings: Any) -> None:
    """Sample a study's posterior. Exits with 3 if the fit fails its checks."""
    check_output_folder(out, overwrite=overwrite, marker=FIT_MARKER)
    result = fitting.fit(study, **settings)
    try:
        save_or_rescue(lambda folder: result.save(folder, overwrite=overwrite, report=False), out)
    finally:
        print(result)
    if report:
        result.write_report(out / "report.html", overwrite=True)
    print(f"Results are in {out}.")
    raise typer.Exit(0 if result.trusted else FAILED_CHECKS)


@app.command()
def predict(
    source: Annotated[Path, Argument(metavar="STUDY|DIR", help="A study file, or the folder of a fit.")],
    agent: Annotated[str, Option(help="L0, S1, L1, S2, and so on.")],
    given: Annotated[list[str] | None, Option(metavar="COLUMN", help="What the agent is told. Repeatable.")] = None,
    asks: Annotated[str | None, Option(metavar="COLUMN", help="What it is asked.")] = None,
    values: Values = None,
    at: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=LEVEL", help="Keep this level, name a person, or set a predictor. Repeatable."),
    ] = None,
    new: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Predict for a new participant or item. Repeatable.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Also write a table (.csv, .tex) or a plot (.png, .pdf, .svg).")
    ] = None,
    overwrite: Replace = False,
    trust_model: TrustModel = False,
) -> None:
    """An agent's predictions, at given parameters or from a fit."""
    levels = levels_at(at)
    loaded = fitting.Fit.load(source, trust_model=trust_model) if source.is_dir() else fitting.Study.load(source)
    output = Output(out, overwrite, loaded.inputs).check(suffixes=[*TABLES, *PICTURES])
    table = fitting.predict(loaded, agent, given=given, asks=asks, at=levels, new=new or (), **assignments(values))
    if out is not None and out.suffix.lower() in PICTURES:
        fitting.save_figure(fitting.plot_prediction(table), out, overwrite=overwrite)
        show(table)
    else:
        output.show(table)

"""`rsa-jax principles`: train, evaluate and predict."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from fitting.cli.options import Overwrite, Replace
from fitting.files import check_output_folder, save_or_rescue, write_csv
from fitting.outputs import check_output_file, has_columns

app = typer.Typer(help="Classify the social principle that a story shows.", no_args_is_help=True, rich_markup_mode=None)

Labelled = Annotated[
    Path, Argument(metavar="TABLE", help="Columns description and principle; optionally quote, image and upheld.")
]
Out = Annotated[Path, Option(metavar="DIR", help="The folder to write.")]
Model = Annotated[str, Option(help="default, paper-text or paper-image-text.")]
Encoder = Annotated[str | None, Option(help="The text encoder: a name on Hugging Face, or a folder.")]
ImageEncoder = Annotated[str | None, Option(help="The ViT: a name on Hugging Face, or a folder.")]
FineTune = Annotated[int, Option(metavar="LAYERS", help="Also train the encoders' last layers (paper models).")]
Merge = Annotated[
    str | None, Option(metavar="FILE", help="Merge classes by a table of principle and merged, or by ours: eight.")
]
Group = Annotated[str | None, Option(metavar="COLUMN", help="Keep stories that share this on one side of a split.")]
Speakers = Annotated[
    list[str] | None,
    Option("--speaker", metavar="NAME", help='Remove this name, and its "says", from quotes. Repeatable.'),
]
Splits = Annotated[int, Option(help="How many stratified splits to score on.")]
TestShare = Annotated[float, Option(help="The share of stories that a split holds out.")]
Seed = Annotated[int, Option(help="Seeds the splits and the training.")]


def _settings(context: typer.Context) -> dict:
    """The options that the Python functions take under the same names."""
    own = ("table", "out", "overwrite")
    return {name: value for name, value in context.params.items() if name not in own and value is not None}


@app.command()
def train(
    context: typer.Context,
    table: Labelled,
    out: Out,
    model: Model = "default",
    encoder: Encoder = None,
    image_encoder: ImageEncoder = None,
    fine_tune: FineTune = 0,
    merge: Merge = None,
    group: Group = None,
    speakers: Speakers = None,
    splits: Splits = 3,
    test_share: TestShare = 0.2,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Train a classifier on every story, and score it on held-out splits."""
    from fitting import principles
    from fitting.principles.evaluation import MANIFEST

    check_output_folder(out, overwrite=overwrite, marker=MANIFEST)
    classifier = principles.train(table, **_settings(context))
    save_or_rescue(lambda folder: classifier.save(folder, overwrite=overwrite), out)
    if classifier.evaluation:
        print(classifier.evaluation)
    print(f"Saved the classifier in {out}")


@app.command()
def evaluate(
    context: typer.Context,
    table: Labelled,
    out: Annotated[Path | None, Option(metavar="DIR", help="The folder for the tables and the report.")] = None,
    people: Annotated[Path | None, Option(metavar="FILE", help="People's picks: id, pick1, pick2, pick3.")] = None,
    model: Model = "default",
    encoder: Encoder = None,
    image_encoder: ImageEncoder = None,
    fine_tune: FineTune = 0,
    merge: Merge = None,
    group: Group = None,
    speakers: Speakers = None,
    splits: Splits = 10,
    test_share: TestShare = 0.2,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Score a model on repeated splits: top-1, 2 and 3, by class, with the confusion matrix."""
    from fitting import principles
    from fitting.principles.evaluation import REPORT, check_folder

    if out:
        check_folder(out, overwrite=overwrite)
    evaluation = principles.evaluate(table, **_settings(context))
    print(evaluation)
    if out:
        save_or_rescue(lambda folder: evaluation.save(folder, overwrite=overwrite), out)
        print(f"Wrote {out / REPORT}")


@app.command()
def predict(
    folder: Annotated[Path, Argument(metavar="DIR", help="A folder that train wrote.")],
    table: Annotated[Path, Argument(metavar="TABLE", help="Stories, with the columns that it was trained on.")],
    out: Annotated[Path, Option(metavar="CSV", help="The file to write.")],
    coverage: Annotated[
        float | None, Option(help="How often a story's set should hold its label.  [default: 0.8]")
    ] = None,
    encoder: Encoder = None,
    image_encoder: ImageEncoder = None,
    overwrite: Replace = False,
) -> None:
    """Rank the principles for each story, with their probabilities and the set that likely holds it."""
    from fitting import principles

    check_output_file(out, [".csv"], overwrite=overwrite, is_own=lambda _: True, inputs=[table])
    predictions = principles.load(folder, encoder=encoder, image_encoder=image_encoder).predict(
        table, coverage=coverage
    )
    check_output_file(out, [".csv"], overwrite=overwrite, is_own=has_columns(predictions.columns, ["set"]))
    write_csv(predictions, out)
    print(f"Wrote {len(predictions):,} predictions to {out}")

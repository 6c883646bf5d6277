"""The `rsa-jax` command. Commands import what they need when they run, so that `--help` answers at once."""

import sys

import typer

from fitting.errors import InputError

BAD_INPUT = 2

app = typer.Typer(
    help="Fit Rational Speech Act models to human judgments.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback()
def _root() -> None:
    pass


def main() -> None:
    try:
        app()
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)

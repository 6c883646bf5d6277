"""The `rsa-jax` command. Commands import what they need when they run, so that `--help` answers at once."""

import gc
import os
import sys
from contextlib import suppress

import typer

from fitting.cli import batches, planning, principles, publishing, questions, studies
from fitting.errors import InputError

BAD_INPUT = 2

app = typer.Typer(
    help="Fit Rational Speech Act models to human judgments.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (studies, questions, publishing, planning, batches):
    app.add_typer(commands.app)
app.add_typer(principles.app, name="principles")


def main() -> None:
    if sys.argv[1:2] != ["principles"]:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin on the cores that chains need
    os.environ["MPLBACKEND"] = "agg"  # no command opens a window
    # After the abrupt exit below, loky's tracker frees any locks that are left, and need not say so.
    os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker:UserWarning")
    gc.set_threshold(100_000)  # importing and tracing make many objects, and little garbage
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # not every terminal has α
    status: object = 0
    try:
        app()
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        status = BAD_INPUT
    except SystemExit as exit_:
        status = exit_.code or 0
    with suppress(BrokenPipeError):
        sys.stdout.flush()
    # An ordinary exit would wait for compiled code that Ctrl-C cannot interrupt. Every file is closed by now.
    os._exit(status if isinstance(status, int) else 1)

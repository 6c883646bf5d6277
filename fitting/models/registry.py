"""From a study's `model` key to its family."""

import traceback
import types
from collections.abc import Callable
from functools import cache
from pathlib import Path

from fitting.errors import InputError, suggestion
from fitting.models import politeness, reference, vanilla
from fitting.models.family import Family, Setup

BUILT_IN: dict[str, Callable[[Setup], Family]] = {
    "politeness": politeness.family,
    "reference": reference.family,
    "vanilla": vanilla.family,
}


def model_source(setup: Setup, folder: Path) -> str | None:
    """The code of a user's own model, if the study names one."""
    model = setup.spec.model
    if model in BUILT_IN:
        return None
    if not model.endswith(".py"):
        raise setup.error("model", f"unknown model {model!r}. {suggestion(model, BUILT_IN)} Or name a .py file.")
    try:
        return (folder / model).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise setup.error("model", f"{model} cannot be read: {error}.") from None


def build_family(setup: Setup, source: str | None) -> Family:
    model = setup.spec.model
    if source is None:
        return BUILT_IN[model](setup)
    try:
        family = _module(source, model).family(setup)
    except InputError:
        raise
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == model]
        place = f"{model}, line {lines[-1]}" if lines else model
        raise InputError(f"{place}: {type(error).__name__}: {error}") from error
    if not isinstance(family, Family):
        raise InputError(f"{model}: family() should return a Family, not {type(family).__name__}.")
    return family


@cache
def _module(source: str, filename: str) -> types.ModuleType:
    """Run once for each text, so that its functions, and all that is compiled from them, are reused."""
    module = types.ModuleType("builtins")
    exec(compile(source, filename, "exec"), module.__dict__)
    return module

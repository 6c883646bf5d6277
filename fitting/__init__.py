"""Fitting Rational Speech Act models to human judgments.

Names load when first used, so that the command line starts at once.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "errors": ["InputError"],
    "settings": ["Settings"],
    "study": ["Study"],
    "results": ["Fit"],
    "single": ["fit", "numpyro_model"],
    "examples": ["example"],
    "analysis.predict": ["predict"],
    "analysis.checks": ["fitted", "predictive_check", "noise_ceiling"],
    "analysis.contrasts": ["contrast"],
    "analysis.sensitivity": ["sensitivity", "notices"],
    "analysis.compare": ["compare", "loo"],
    "analysis.report": ["report", "export"],
    "analysis.latex": ["latex_table"],
    "analysis.plots": ["plot_prediction", "plot_recovery", "save_figure"],
    "batch.run": ["fit_batch", "fit_variants", "gather"],
    "batch.slurm": ["submit"],
    "planning.simulate": ["simulate"],
    "planning.recover": ["recover", "recovery_summary", "power"],
    "planning.cross_validate": ["cross_validate"],
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'fitting' has no attribute {name!r}")
    return getattr(import_module(f"fitting.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

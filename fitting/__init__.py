"""Fitting Rational Speech Act models to human judgments."""

import lazy_loader

# The names are in __init__.pyi. They load when first used, so that the command line starts at once.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

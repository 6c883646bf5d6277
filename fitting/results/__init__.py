"""A finished fit: what it holds, how it is judged, and how it is stored."""

from fitting.results.fit import Fit

__all__ = ["Fit"]

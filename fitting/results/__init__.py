"""A finished fit: what it holds, how it is judged, and how it is stored."""

from fitting.results.stored_fit import StoredFit

__all__ = ["StoredFit"]

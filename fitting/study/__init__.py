"""A study file and its tables → checked, counted arrays."""

from fitting.study.study import Study

__all__ = ["Study"]

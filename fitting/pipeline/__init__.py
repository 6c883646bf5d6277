"""From a study to its posterior: the engine, with what only a study knows of starts, effects and quadrature."""

from fitting.pipeline.run import Inference

__all__ = ["Inference"]

"""From a study to its posterior: the engine, with what only a study knows of starts, effects and quadrature."""

from fitting.pipeline.inference import Inference
from fitting.pipeline.run import infer

__all__ = ["Inference", "infer"]

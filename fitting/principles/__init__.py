"""Classifiers that rank the social principles that a story shows. Every table is a file or a DataFrame."""

from fitting.errors import InputError

try:
    from fitting.principles.api import evaluate, train
    from fitting.principles.classifier import Classifier
    from fitting.principles.evaluation import Evaluation
except ModuleNotFoundError as error:
    if error.name not in ("huggingface_hub", "PIL", "safetensors", "tokenizers"):
        raise
    raise InputError(
        f"the classifiers need the `principles` extra ({error.name} is missing). "
        'In a clone of rsa-jax, run: pip install ".[principles]"'
    ) from None

load = Classifier.load

__all__ = ["Classifier", "Evaluation", "evaluate", "load", "train"]

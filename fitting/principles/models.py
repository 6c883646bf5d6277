"""The models on offer, by name."""

from dataclasses import dataclass

from fitting.errors import InputError, suggestion
from rsa_jax.principles.encoders import Pooling

DISTILBERT, MPNET = "distilbert/distilbert-base-uncased", "sentence-transformers/all-mpnet-base-v2"
VIT = "google/vit-base-patch16-224"
TEXT_INPUTS = ("description", "quote", "upheld")


@dataclass(frozen=True)
class Model:
    encoder: str
    pooling: Pooling
    inputs: tuple[str, ...]
    max_stories: int  # to train on: the default's time grows with the cube, and its memory with the square


MODELS = {
    "default": Model(MPNET, "layers", (*TEXT_INPUTS, "image"), 10_000),
    "paper-text": Model(DISTILBERT, "cls", TEXT_INPUTS, 200_000),
    "paper-image-text": Model(DISTILBERT, "cls", (*TEXT_INPUTS, "image"), 200_000),
}


def model_named(name: str) -> Model:
    if name not in MODELS:
        raise InputError(f"unknown model {name!r}. {suggestion(name, MODELS)}")
    return MODELS[name]

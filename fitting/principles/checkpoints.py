"""Finding a pretrained model, on Hugging Face or in a folder, and reading its weights under the encoders' names."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import jax
import numpy as np
from safetensors import SafetensorError, safe_open

from fitting.errors import InputError, suggestion
from rsa_jax.principles.transformer import Architecture

CONFIG, WEIGHTS = "config.json", "model.safetensors"
TEXT_FAMILIES, PICTURE_FAMILIES = ("bert", "distilbert", "mpnet", "roberta"), ("vit",)

# Each part of an encoder, and what the families of checkpoints call it.
_PARTS = {
    "words": r"embeddings\.word_embeddings",
    "positions": r"embeddings\.position_embeddings",
    "types": r"embeddings\.token_type_embeddings",
    "distances": r"encoder\.relative_attention_bias",
    "patches": r"embeddings\.patch_embeddings\.projection",
    "cls": r"embeddings\.cls_token",
    "norm": r"embeddings\.LayerNorm|layernorm",
    "query": r"attention\.(self\.query|attention\.query|q_lin|attn\.q)",
    "key": r"attention\.(self\.key|attention\.key|k_lin|attn\.k)",
    "value": r"attention\.(self\.value|attention\.value|v_lin|attn\.v)",
    "mix": r"attention\.(output\.dense|out_lin|attn\.o)",
    "attention_norm": r"attention\.(output\.)?LayerNorm|sa_layer_norm|layernorm_before",
    "expand": r"intermediate\.dense|ffn\.lin1",
    "contract": r"output\.dense|ffn\.lin2",
    "feed_norm": r"output\.LayerNorm|output_layer_norm|layernorm_after",
}
_TENSOR = re.compile(
    r"(?:(?:bert|distilbert|mpnet|roberta|vit)\.)?(?:(?:encoder|transformer)\.(?P<layer>layer\.\d+\.))?"
    r"(?P<part>.+?)(?P<kind>\.(?:weight|bias|gamma|beta))?"
)
_OLD_KINDS = {".gamma": ".weight", ".beta": ".bias"}


@dataclass(frozen=True)
class Checkpoint:
    name: str
    revision: str | None  # the commit on Hugging Face; a folder has none
    folder: Path

    def error(self, file: str, problem: object) -> InputError:
        return InputError(f"{self.name}: cannot use {file}: {problem}")

    def settings(self, file: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.folder / file).read_bytes()))
        except (OSError, TypeError, ValueError) as error:
            raise self.error(file, error) from None

    def architecture(self, families: tuple[str, ...]) -> Architecture:
        config = self.settings(CONFIG)
        family = config.get("model_type")
        if family not in families:
            raise self.error(CONFIG, f"its model_type is {family!r}. {suggestion(family, families)}")
        for key in ("hidden_act", "activation"):
            if config.get(key, "gelu") != "gelu":
                raise self.error(CONFIG, f"its {key} is {config[key]!r}, and only 'gelu' is built.")
        if config.get("position_embedding_type", "absolute") != "absolute":
            raise self.error(CONFIG, "only the position_embedding_type 'absolute' is built.")
        try:
            return Architecture(
                layers=config["n_layers" if family == "distilbert" else "num_hidden_layers"],
                heads=config["n_heads" if family == "distilbert" else "num_attention_heads"],
                epsilon=config.get("layer_norm_eps", 1e-12),
                norm_first=family == "vit",
                first_position=2 if family in ("mpnet", "roberta") else 0,
            )
        except KeyError as error:
            raise self.error(CONFIG, f"it lacks {error}.") from None

    def weights(self) -> dict[str, jax.Array]:
        """The encoder's tensors in float32. Heads and poolers are left on disk."""
        try:
            with safe_open(self.folder / WEIGHTS, "numpy") as file:
                names = {stored: _our_name(stored) for stored in file.keys()}  # noqa: SIM118 (it is no mapping)
                return {
                    ours: jax.device_put(file.get_tensor(stored).astype(np.float32, copy=False))
                    for stored, ours in names.items()
                    if ours
                }
        except (OSError, SafetensorError) as error:
            raise self.error(WEIGHTS, error) from None


def _our_name(stored: str) -> str | None:
    found = _TENSOR.fullmatch(stored)
    for ours, theirs in _PARTS.items():
        if found and re.fullmatch(theirs, found["part"]):
            kind = found["kind"] or ""
            return (found["layer"] or "") + ours + _OLD_KINDS.get(kind, kind)
    return None


def find_checkpoint(name: str, companion: str, revision: str | None = None) -> Checkpoint:
    """A folder, or a model on Hugging Face. `companion` is the file that says how to prepare its inputs."""
    files = (CONFIG, companion, WEIGHTS)
    advice = f"put its {', '.join(files)} in a local folder, and give that folder as the encoder"
    if Path(name).is_dir():
        for file in files:
            if not (Path(name) / file).is_file():
                raise InputError(f"{name}: the folder lacks {file}. An encoder's folder holds {', '.join(files)}.")
        return Checkpoint(str(Path(name).resolve()), None, Path(name))
    if Path(name).is_absolute() or name.startswith("."):
        raise InputError(f"{name}: no such folder. Find the encoder, {advice}.")
    try:
        folder = _cached_file(name, CONFIG, revision).parent
        for file in files[1:]:
            _cached_file(name, file, folder.name)
    except OSError, ValueError, huggingface_hub.errors.EntryNotFoundError:
        raise InputError(
            f"{name}: not a folder, not in the cache, and could not be downloaded from Hugging Face. "
            f"Check the name. Without a network, {advice} (--encoder, or --image-encoder for pictures)."
        ) from None
    return Checkpoint(name, folder.name, folder)


def _cached_file(name: str, file: str, revision: str | None) -> Path:
    """The cache comes first, so that a model that is on disk costs no round trip and works offline."""
    cached = huggingface_hub.try_to_load_from_cache(name, file, revision=revision)
    return Path(cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(name, file, revision=revision))


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

"""A trained classifier: predicting with it, saving it and opening it again."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import jax
import numpy as np
import pandas as pd
import pydantic
from safetensors import numpy as safetensors
from scipy.special import softmax

from fitting.cache import use_compilation_cache
from fitting.errors import InputError
from fitting.files import PathLike, check_output_folder, new_folder
from fitting.principles.checkpoints import PICTURE_FAMILIES, TEXT_FAMILIES, WEIGHTS, file_hash
from fitting.principles.embedding import Embedder, PictureEmbedder, TextEmbedder
from fitting.principles.evaluation import FILES, MANIFEST, Evaluation
from fitting.principles.featuring import Featurer, Head, Tops, logits
from fitting.principles.models import model_named
from fitting.principles.scoring import TOP, ranking
from fitting.principles.stories import read_stories
from fitting.tables import Source
from rsa_jax.principles.ensemble import Ensemble
from rsa_jax.principles.network import PaperNetwork
from rsa_jax.principles.transformer import Layer, weights_of

FORMAT_VERSION = 1
TENSORS = "classifier.safetensors"
STORIES_AT_ONCE = 1024


class _SavedEncoder(pydantic.BaseModel):
    name: str
    revision: str | None
    sha256: str
    tuned_layers: int


class _Manifest(pydantic.BaseModel):
    format_version: int
    model: str
    classes: list[str]
    inputs: list[Literal["description", "quote", "upheld", "image"]]
    speakers: list[str]
    encoders: dict[Literal["text", "image"], _SavedEncoder]
    sha256: str


@dataclass(eq=False)
class Classifier:
    model: str
    classes: list[str]
    speakers: list[str]
    featurer: Featurer = field(repr=False)
    head: Head = field(repr=False)
    tops: Tops = field(repr=False)
    evaluation: Evaluation | None = field(default=None, repr=False)  # from `train`, unless it made no splits

    def probabilities(self, features: Mapping[str, np.ndarray]) -> np.ndarray:
        return softmax(logits(self.head, features), axis=1)

    def predict(self, table: Source) -> pd.DataFrame:
        """A row a story: its `id` if it has one, `description`, `top1` to `top3` and each class's probability."""
        stories = read_stories(table, self.speakers, self.featurer.inputs)
        self.featurer.notes(stories)
        blocks = np.arange(len(stories)) // STORIES_AT_ONCE
        probabilities = np.concatenate(
            [self.probabilities(self.featurer(stories.rows(blocks == at), self.tops)) for at in range(blocks[-1] + 1)]
        )
        columns = {
            name: stories.table.map(name, str, object) for name in ("id", "description") if stories.table.has(name)
        }
        columns |= ranked_columns(probabilities, self.classes, taken=list(columns))
        return pd.DataFrame(columns, index=table.index if isinstance(table, pd.DataFrame) else None)

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write the weights, the JSON that describes them, and the evaluation if there is one."""
        weights, encoders = weights_of(self.head, "head"), {}
        for kind, embedder in self.featurer.embedders.items():
            source, top = embedder.checkpoint, self.tops.get(kind, [])
            for at, layer in enumerate(top):
                weights |= weights_of(layer, f"{kind}.{at}")
            encoders[kind] = {
                "name": source.name,
                "revision": source.revision,
                "sha256": file_hash(source.folder / WEIGHTS),
                "tuned_layers": len(top),
            }
        check_output_folder(folder, overwrite=overwrite, marker=MANIFEST)
        with new_folder(folder, overwrite=overwrite, marker=MANIFEST, owned=FILES) as staged:
            (staged / TENSORS).write_bytes(safetensors.save({k: np.ascontiguousarray(v) for k, v in weights.items()}))
            manifest = {
                "format_version": FORMAT_VERSION,
                "model": self.model,
                "classes": self.classes,
                "inputs": self.featurer.inputs,
                "speakers": self.speakers,
                "encoders": encoders,
                "sha256": file_hash(staged / TENSORS),
            }
            (staged / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
            if self.evaluation:
                self.evaluation.write(staged)

    @staticmethod
    def load(folder: PathLike, *, encoder: PathLike | None = None, image_encoder: PathLike | None = None) -> Classifier:
        """Open a saved classifier. The encoders may be given again, if their folders have moved."""
        use_compilation_cache()
        manifest = _read_manifest(Path(folder))
        weights = jax.device_put(safetensors.load_file(Path(folder) / TENSORS))
        embedders: dict[str, Embedder] = {}
        tops: Tops = {}
        for kind, saved in manifest.encoders.items():
            moved = encoder if kind == "text" else image_encoder
            name, revision = (saved.name, saved.revision) if moved in (None, saved.name) else (str(moved), None)
            pooling = model_named(manifest.model).pooling
            embedders[kind] = (
                TextEmbedder(name, pooling, revision) if kind == "text" else PictureEmbedder(name, revision)
            )
            source = embedders[kind].checkpoint
            if file_hash(source.folder / WEIGHTS) != saved.sha256:
                raise InputError(f"{name}: not the weights that {folder} was trained on, which came from {saved.name}.")
            architecture = source.architecture(TEXT_FAMILIES + PICTURE_FAMILIES)
            tops[kind] = [Layer(weights, f"{kind}.{at}", architecture) for at in range(saved.tuned_layers)]
        head = (Ensemble if manifest.model == "default" else PaperNetwork)(weights, "head")
        featurer = Featurer(tuple(manifest.inputs), embedders)
        return Classifier(manifest.model, manifest.classes, manifest.speakers, featurer, head, tops)


def _read_manifest(folder: Path) -> _Manifest:
    path = folder / MANIFEST
    try:
        content = json.loads(path.read_bytes())
        if (version := content["format_version"]) > FORMAT_VERSION:
            raise InputError(f"{path}: format version {version} is newer than this release reads. Upgrade rsa-jax.")
        manifest = _Manifest.model_validate(content)
        if file_hash(folder / TENSORS) != manifest.sha256:
            raise InputError(f"{folder / TENSORS}: damaged, or from another classifier.")
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}. Give a folder that training wrote.") from None
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{path}: {'.'.join(map(str, problem['loc']))}: {problem['msg']}.") from None
    except ValueError, KeyError, TypeError:
        raise InputError(f"{path}: not the JSON of a saved classifier, with its format_version.") from None
    return manifest


def ranked_columns(probabilities: np.ndarray, classes: list[str], taken: list[str]) -> dict[str, np.ndarray]:
    """`top1` to `top3`, and a column for each class. `taken` are the other columns that they will stand beside."""
    names, order = np.array([*classes, ""], object), ranking(probabilities)
    columns = {top: names[order[:, at]] for at, top in enumerate(TOP)}
    clashes = {*taken, *TOP}
    return columns | {
        f"{name} (class)" if name in clashes else name: probabilities[:, at] for at, name in enumerate(classes)
    }

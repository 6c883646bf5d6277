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
from fitting.principles.conformal import COVERAGE, check_coverage, likely_sets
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

FORMAT_VERSION = 2
TENSORS = "classifier.safetensors"
STORIES_AT_ONCE = 1024
_CHANCES = "label_chances"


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
    """A trained classifier.

    Attributes:
        classes: In the order of their columns.
        evaluation: From `train`, unless it made no splits.

    Examples:
        >>> classes = principles.load("runs/classifier").classes
    """

    model: str
    classes: list[str]
    speakers: list[str]
    featurer: Featurer = field(repr=False)
    head: Head = field(repr=False)
    tops: Tops = field(repr=False)
    label_chances: np.ndarray | None = field(repr=False)  # for `likely_sets`. Format 1 has none
    evaluation: Evaluation | None = field(default=None, repr=False)  # from `train`, unless it made no splits

    def probabilities(self, features: Mapping[str, np.ndarray]) -> np.ndarray:
        return softmax(logits(self.head, features), axis=1)

    def predict(self, table: Source, *, coverage: float | None = None) -> pd.DataFrame:
        """Rank the principles for each story.

        Args:
            table: Stories, as a file or a DataFrame.
            coverage: How often `set` should hold the label. By default 0.8.

        Returns:
            A row a story: any `id`, `description`, `top1` to `top3`, `set`, and each class's probability.

        Examples:
            >>> predictions = classifier.predict("new.csv", coverage=0.9)
        """
        if coverage is not None:
            check_coverage(coverage)
            if self.label_chances is None:
                raise InputError("this classifier is from rsa-jax 0.2.0 or earlier, and gives no sets. Train it again.")
        stories = read_stories(table, self.speakers, self.featurer.inputs)
        self.featurer.notes(stories)
        blocks = np.arange(len(stories)) // STORIES_AT_ONCE
        probabilities = np.concatenate(
            [self.probabilities(self.featurer(stories.rows(blocks == at), self.tops)) for at in range(blocks[-1] + 1)]
        )
        columns = {
            name: stories.table.map(name, str, object) for name in ("id", "description") if stories.table.has(name)
        }
        sets = (
            {}
            if self.label_chances is None
            else {"set": self._sets(probabilities, self.label_chances, coverage or COVERAGE)}
        )
        ranked = ranked_columns(probabilities, self.classes, taken=[*columns, *sets])
        columns |= {top: ranked[top] for top in TOP} | sets | ranked
        return pd.DataFrame(columns, index=table.index if isinstance(table, pd.DataFrame) else None)

    def _sets(self, probabilities: np.ndarray, label_chances: np.ndarray, coverage: float) -> np.ndarray:
        """As text, likeliest first."""
        sizes, names = likely_sets(probabilities, label_chances, coverage).sum(1), np.array(self.classes)
        orders = np.argsort(-probabilities, axis=1, kind="stable")
        return np.array(["; ".join(names[order[:size]]) for order, size in zip(orders, sizes, strict=True)], object)

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write the weights, the JSON that describes them, and the evaluation if there is one.

        Args:
            folder: A new or empty one, or that of an earlier classifier.
            overwrite: Whether to replace an earlier one.

        Examples:
            >>> classifier.save("runs/classifier")
        """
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
        if self.label_chances is not None:
            weights[_CHANCES] = self.label_chances.astype(np.float32)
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
        """Open a classifier that this or any earlier release saved.

        Args:
            folder: That it was saved in.
            encoder: The text encoder's folder, if it has moved.
            image_encoder: The same, for pictures.

        Examples:
            >>> classifier = principles.load("runs/classifier")
        """
        use_compilation_cache()
        manifest = _read_manifest(Path(folder))
        tensors = safetensors.load_file(Path(folder) / TENSORS)
        chances, weights = tensors.pop(_CHANCES, None), jax.device_put(tensors)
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
        return Classifier(manifest.model, manifest.classes, manifest.speakers, featurer, head, tops, chances)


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

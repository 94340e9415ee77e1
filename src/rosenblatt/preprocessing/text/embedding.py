"""Sentence embeddings from sentence-transformers. This is the only module that imports that library."""

import hashlib
import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError
from rosenblatt.formatting import truncate_text
from rosenblatt.optional_dependencies import require_extra

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer

_EMBEDDING_NORM = 1.4
"""The L2 norm of an embedding. It exceeds the n-grams' norm of 1, since its features are fewer and more informative."""

_MAX_ERROR_LENGTH = 300


_PROBE_TEXT = "The Quick check, of 12 words or fewer."
_PROBE_SIZE = 32
_PROBE_TOLERANCE = 0.05
"""The relative change of the probe's vector that another device or precision may cause."""


@dataclass(frozen=True, eq=False)
class LoadedModel:
    """A sentence-transformers model, with what identifies it."""

    transformer: SentenceTransformer
    fingerprint: str
    probe_vector: Array
    """The embedding of `_PROBE_TEXT`, which also depends on the pooling and the other settings."""
    lock: threading.Lock = field(default_factory=threading.Lock)
    """Held during a forward pass."""


_model_cache: dict[tuple[Any, ...], LoadedModel] = {}
"""Only the most recently loaded model, by its name, its device and the state of its files."""

_known_directories: dict[tuple[Any, ...], str] = {}
"""The absolute path of each encoder that this process has used, by its identity. A model file omits that path."""


@dataclass
class SentenceEncoder:
    """A reference to a pretrained sentence encoder, whose weights are loaded on use and are not saved with a model."""

    name: str
    """The encoder's name on a model hub, or the path of its directory."""
    dimension: int
    fingerprint: str
    """A hash of its weights and its tokeniser's vocabulary."""
    probe: tuple[float, ...] = ()
    """The start of its `probe_vector`. Model format 3 has none."""
    prompt: str | None = None
    """The prefix of each text. With None, sentence-transformers applies the encoder's default prompt."""

    def __post_init__(self) -> None:
        if os.path.isabs(self.name):
            _known_directories[self._identity] = self.name

    @property
    def _identity(self) -> tuple[Any, ...]:
        return os.path.basename(self.name), self.fingerprint, self.probe

    @classmethod
    def from_name(
        cls, name: str | os.PathLike[str], prompt: str | None = None, device: str | None = None
    ) -> SentenceEncoder:
        """Return the encoder with this hub name or directory, downloading it if necessary."""
        resolved_name = _resolve_name(name)
        model = _load_model(resolved_name, may_download=True, device=device)
        if prompt is None:
            prompt = model.transformer.prompts.get(model.transformer.default_prompt_name or "query") or None
        probe = tuple(model.probe_vector[:_PROBE_SIZE].tolist())
        return cls(resolved_name, len(model.probe_vector), model.fingerprint, probe, prompt)

    def reload_from(self, name: str | os.PathLike[str]) -> SentenceEncoder:
        """Return the same encoder under another hub name or directory. Raise `InputError` if it differs."""
        resolved_name = _resolve_name(name)
        self._check_identity(resolved_name, _load_model(resolved_name, may_download=True))
        return replace(self, name=resolved_name)

    def _check_identity(self, name: str, model: LoadedModel) -> None:
        is_same = model.fingerprint == self.fingerprint and len(model.probe_vector) == self.dimension
        if is_same:
            probe_change = np.linalg.norm(model.probe_vector[: len(self.probe)] - self.probe)
            is_same = bool(probe_change <= _PROBE_TOLERANCE * np.linalg.norm(self.probe))
        if not is_same:
            raise InputError(
                f"The model was trained with the sentence encoder {self.name}, and {name} is another one now: "
                "its weights, vocabulary or pooling differ."
            )

    def load_model(self, device: str | None = None) -> LoadedModel:
        """Return the model on `device`, or by default on a GPU if there is one. It is never downloaded."""
        model = _load_model(self.name, may_download=False, device=device)
        self._check_identity(self.name, model)
        return model

    def encode(self, texts: Sequence[str]) -> Array:
        """Return float32 embeddings of shape texts × `dimension`."""
        model = self.load_model()
        with model.lock:
            return _EMBEDDING_NORM * _embed_texts(model.transformer, texts, self.prompt)

    def to_header(self) -> dict[str, Any]:
        """Return the stored fields. A directory is relative to the working one or, outside that, only its name."""
        name = self.name
        if os.path.isabs(name):
            name = os.path.relpath(name) if Path(name).is_relative_to(os.getcwd()) else os.path.basename(name)
        return {
            "name": name,
            "size": self.dimension,
            "fingerprint": self.fingerprint,
            "probe": list(self.probe),
            "prompt": self.prompt,
        }

    @classmethod
    def from_header(cls, header: dict[str, Any]) -> SentenceEncoder:
        probe = tuple(map(float, header.get("probe", ())))[:_PROBE_SIZE]
        prompt = None if header.get("prompt") is None else str(header["prompt"])
        encoder = cls(str(header["name"]), int(header["size"]), str(header["fingerprint"]), probe, prompt)
        return replace(encoder, name=_known_directories.get(encoder._identity) or _resolve_name(encoder.name))


def _resolve_name(name: str | os.PathLike[str]) -> str:
    return os.path.abspath(name) if os.path.isdir(name) else os.fspath(name)


def _embed_texts(transformer: SentenceTransformer, texts: Sequence[str], prompt: str | None) -> Array:
    vectors = transformer.encode(list(texts), prompt=prompt, normalize_embeddings=True, show_progress_bar=False)
    return vectors.astype(np.float32)


def _list_model_files(directory: str | os.PathLike[str]) -> list[Path]:
    """Return the files of a directory and of its modules' subdirectories, or none if it is a hub name."""
    return sorted(path for pattern in ("*", "*/*") for path in Path(directory).glob(pattern) if path.is_file())


def _check_no_pickle(name: str, paths: list[Path]) -> None:
    """Raise `InputError` if a module has its weights only in a pickle, which sentence-transformers would read."""
    for path in paths:
        if path.name == "pytorch_model.bin" and not any(path.parent.glob("*.safetensors")):
            raise InputError(f"The sentence encoder {name} cannot be loaded: {path} is a pickle, and not safetensors.")


def _load_model(name: str, may_download: bool, device: str | None = None) -> LoadedModel:
    """Return the cached or newly loaded model. It may contain neither code nor a pickle.

    `may_download` must be true only for a name that the user passed, never for one from a model file.
    """
    paths = _list_model_files(name)
    cache_key = (name, device, *((path, path.stat().st_size, path.stat().st_ctime_ns) for path in paths))
    if model := _model_cache.get(cache_key):
        return model

    _check_no_pickle(name, paths)
    require_extra("embedding", "sentence_transformers")
    from sentence_transformers import SentenceTransformer

    try:
        transformer = SentenceTransformer(
            name,
            device=device,
            local_files_only=not may_download,
            trust_remote_code=False,
            model_kwargs={"use_safetensors": True},
        )
        if not paths:
            paths = _list_model_files(_find_hub_snapshot(transformer))
    except Exception as error:  # The hub, the tokeniser and the weights each have exception types of their own.
        message = f"The sentence encoder {name} cannot be loaded: {truncate_text(error, _MAX_ERROR_LENGTH)}"
        if not may_download:
            message += " To download it, or to name its directory, give `embedding=` when loading the model."
        raise InputError(message) from None
    _check_no_pickle(name, paths)  # A hub model's files are known only now. PyTorch has read any with `weights_only`.

    fingerprint = _compute_fingerprint(transformer)
    (probe_vector,) = _embed_texts(transformer, [_PROBE_TEXT], prompt="")
    model = LoadedModel(transformer, fingerprint, probe_vector)
    _model_cache.clear()
    _model_cache[cache_key] = model
    return model


def _find_hub_snapshot(transformer: SentenceTransformer) -> str:
    """Return the directory of the cache from which a hub model was loaded."""
    from huggingface_hub import snapshot_download

    # sentence-transformers may have added its organisation to the name.
    name = getattr(transformer.tokenizer, "name_or_path", "") or transformer.model_card_data.base_model
    cache_directory = os.environ.get("SENTENCE_TRANSFORMERS_HOME")
    return str(snapshot_download(name, cache_dir=cache_directory, local_files_only=True, allow_patterns=[]))


def _compute_fingerprint(transformer: SentenceTransformer) -> str:
    digest = hashlib.sha256()
    for weights in transformer.parameters():
        digest.update(weights.detach().float().cpu().numpy().tobytes())
    digest.update(repr(sorted(transformer.tokenizer.get_vocab().items())).encode())
    return digest.hexdigest()

"""A model's folder, here or on Hugging Face, and the small files in it."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

CONFIG, WEIGHTS, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
ADAPTER = "adapter_config.json"
# What travels with a model. None of it is code.
SMALL_FILES = (
    CONFIG,
    ADAPTER,
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "tokenizer.model",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "1_Pooling/config.json",
)


class Repository:
    """The small files, held in memory so that the folder may change or go."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name = name
        self.files = {x: path.read_bytes() for x in SMALL_FILES if (path := folder / x).is_file()}

    def settings(self, file: str) -> dict[str, Any]:
        """A JSON object, which is empty if the file is not there."""
        with self.reading(file):
            found = json.loads(self.files.get(file, "{}"))
            if not isinstance(found, dict):
                raise ValueError("it is not a JSON object")
        return found

    @contextmanager
    def reading(self, file: str) -> Iterator[None]:
        """Errors in the block are about this file."""
        try:
            yield
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
            cause = f"it has no entry {error}" if isinstance(error, KeyError) else str(error)
            raise ValueError(f"Cannot use {file} of {self.name}: {cause.rstrip('.')}.") from error


def is_on_hub(source: str | os.PathLike[str]) -> bool:
    """Whether this is a name such as `owner/model`, and no folder."""
    is_name = isinstance(source, str) and re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", source)
    return bool(is_name) and not os.path.exists(source)


def download_config(name: str, revision: str | None) -> Path:
    """The folder that holds it."""
    from huggingface_hub import hf_hub_download

    with _downloading(name):
        return Path(hf_hub_download(name, CONFIG, revision=revision)).parent


def has_weights(folder: Path) -> bool:
    return any(folder.glob("model*.safetensors"))


def download(name: str, revision: str | None, *, quietly: bool) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class Unseen(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": True})  # type: ignore[no-untyped-call]

    wanted = [*SMALL_FILES, WEIGHTS, INDEX, "model*-of-*.safetensors"]
    with _downloading(name):
        bar = Unseen if quietly else None
        return Path(
            snapshot_download(name, revision=revision, allow_patterns=wanted, tqdm_class=bar)
        )


@contextmanager
def _downloading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # its HTTP and Xet clients raise types of their own
        raise ConnectionError(
            f"{name} is no folder here, and cannot be downloaded from Hugging Face: {error}\n"
            f"Check the name and the network, or name a folder with its {CONFIG} and {WEIGHTS}."
        ) from error

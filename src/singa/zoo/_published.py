"""Finding published weights, and reading what their `config.json` says about them."""

import json
import os
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from singa.zoo._preprocessing import Preprocessing

WEIGHTS, CONFIG = "model.safetensors", "config.json"


class Config(NamedTuple):
    preprocessing: Preprocessing
    classes: tuple[str, ...] | None


def download(repository: str) -> tuple[Path, Path]:
    """The weights and the config, from Hugging Face or its cache on this machine."""
    from huggingface_hub import hf_hub_download

    try:
        config, weights = (Path(hf_hub_download(repository, name)) for name in (CONFIG, WEIGHTS))
    except Exception as error:  # its HTTP and Xet clients raise types of their own
        raise ConnectionError(
            f"Cannot download {repository} from Hugging Face: {error}\nTry again, or name a folder "
            f"that has its {WEIGHTS} and {CONFIG}, with `pretrained=` or --weights."
        ) from error
    return weights, config


def in_folder(folder: str | os.PathLike[str]) -> tuple[Path, Path]:
    """The weights, and where the config would be."""
    if not (weights := Path(folder, WEIGHTS)).is_file():
        raise FileNotFoundError(
            f"{os.fspath(folder)} is not a folder with a {WEIGHTS}. Name one, with weights that "
            "are laid out as timm's or torchvision's."
        )
    return weights, Path(folder, CONFIG)


def read_config(path: Path, architecture: str, usual_size: int) -> Config:
    """timm's description of its weights, which must be those of `architecture`."""
    try:
        config = dict(json.loads(path.read_bytes()))
        if (found := config.get("architecture", architecture)) != architecture:
            raise ValueError(f"it describes {found!r}, not {architecture}")
        names = config.get("label_names")
        if not isinstance(names, list | None):
            raise ValueError("label_names is not a list")
        classes = tuple(map(str, names)) if names else None
        return Config(_preprocessing(dict(config["pretrained_cfg"]), usual_size), classes)
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        cause = f"it has no entry {error}" if isinstance(error, KeyError) else str(error)
        raise ValueError(
            f"Cannot use {path}: {cause.rstrip('.')}. It must be timm's {CONFIG} for these weights."
        ) from error


def _preprocessing(settings: dict[str, Any], usual_size: int) -> Preprocessing:
    """Weights that were trained on smaller pictures than usual are meant for their test size."""
    if "test_input_size" in settings and min(settings["input_size"][1:]) < usual_size:
        tested = (key for key in ("input_size", "crop_pct") if f"test_{key}" in settings)
        settings = settings | {key: settings[f"test_{key}"] for key in tested}
    channels, height, width = settings["input_size"]
    if channels != 3 or height != width or settings.get("crop_mode", "center") != "center":
        raise ValueError("its input is not a square from the centre of an RGB image")
    mean, std = (tuple(map(float, settings[name])) for name in ("mean", "std"))
    crop, interpolation = settings.get("crop_pct", 0.875), settings.get("interpolation", "bicubic")
    return Preprocessing(height, mean, std, crop, interpolation)


def class_names(count: int) -> tuple[str, ...]:
    """For a head whose config names none: ImageNet's if there are as many, or else numbers."""
    text = (files("singa.zoo") / "imagenet_classes.txt").read_text("utf-8")
    imagenet = tuple(line for line in text.splitlines() if not line.startswith("#"))
    return imagenet if count == len(imagenet) else tuple(map(str, range(count)))

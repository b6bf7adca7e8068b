"""Getting a published transformer, and keeping a copy of it with the run."""

import os
import shutil
from pathlib import Path

from singa import zoo
from singa._core.files import replacing
from singa._train.run.folder import RunFolder
from singa.data._progress import Progress, announce
from singa.device import Device
from singa.zoo._text.repository import CONFIG, INDEX, SMALL_FILES, has_weights, is_on_hub


def is_model_folder(name: str | Path) -> bool:
    return os.path.isfile(os.path.join(os.path.expanduser(name), CONFIG))


def fetch(
    name: str, device: Device, progress: Progress, purpose: str = "", *, int8: bool = False
) -> zoo.Transformer:
    """From a folder or from Hugging Face. A download is announced."""
    if is_on_hub(name) and _cached(name) is None:
        announce(progress, f"Downloading {name} from Hugging Face{purpose}")
    net: zoo.Transformer = zoo.from_pretrained(name, int8=int8)
    net.to_device(device)
    return net


def keep(name: str, folder: RunFolder) -> None:
    """Copy the files of a model that was fetched, so that the run needs nothing else."""
    source = (is_on_hub(name) and _cached(name)) or Path(name).expanduser()
    weights = [path.name for path in source.glob("*.safetensors")]
    for file in *weights, INDEX, *SMALL_FILES:
        if (source / file).is_file():
            (copy := folder.pretrained / file).parent.mkdir(parents=True, exist_ok=True)
            with (source / file).open("rb") as old, replacing(copy) as new:
                shutil.copyfileobj(old, new)


def kept(folder: RunFolder, device: Device | None) -> zoo.Transformer:
    if not is_model_folder(folder.pretrained):
        raise FileNotFoundError(
            f"{folder.pretrained}, the run's copy of the published model, is gone. Restore it, or "
            "put that model's files there."
        )
    net: zoo.Transformer = zoo.from_pretrained(folder.pretrained)
    if device is not None:
        net.to_device(device)
    return net


def _cached(name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        found = try_to_load_from_cache(name, CONFIG)
    except ValueError:  # for what is no name there, which the download will say
        return None
    folder = Path(found).parent if isinstance(found, str) else None
    return folder if folder and has_weights(folder) else None

"""The transformer that a command's MODEL or RUN stands for."""

import os
from typing import NamedTuple

from singa import zoo
from singa._job.run import Run
from singa._job.text import published
from singa._train.run.folder import RunFolder
from singa.data._progress import Progress
from singa.data._recipe import DocumentRecipe
from singa.device import Device
from singa.zoo._text.int8 import round_model
from singa.zoo._text.repository import is_on_hub


class Opened(NamedTuple):
    net: zoo.Transformer
    chats: bool  # whether a prompt is best given as a message
    epoch: int | None = None  # of a run


def is_transformer(name: str) -> bool:
    """A name on Hugging Face counts only with its owner, and not if that is a folder here."""
    if (folder := RunFolder(name)).holds_run():
        return bool(folder.read_description()["options"].get("task") == "generate")
    owner = os.path.dirname(name)
    is_name = bool(owner) and is_on_hub(name) and not os.path.exists(owner)
    return is_name or published.is_model_folder(name)


def open_transformer(
    name: str, device: Device, progress: Progress, *, int8: bool = False
) -> Opened:
    if not RunFolder(name).holds_run():
        net = published.fetch(name, device, progress, int8=int8)
        return Opened(net, net.tokenizer.chat_template is not None)
    if not is_transformer(name):
        raise ValueError(f"{name} is not the run of a language model. Use `singa predict`.")
    run = Run(name, device)
    assert isinstance(run.model, zoo.Decoder) and isinstance(run.recipe, DocumentRecipe)
    if int8:
        round_model(run.model)
    return Opened(run.model, run.recipe.chats, run.epoch)

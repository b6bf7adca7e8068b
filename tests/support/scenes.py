"""Pictures with masks, composed from the embedded sample's trousers, bags and sneakers."""

from pathlib import Path

import numpy as np
from PIL import Image

from singa import data

KINDS = "Trouser", "Bag", "Sneaker"  # numbered from 1, after the background


def compose(folder, count, side=64, *, part="train", seed=0):
    """Two to four items a picture, on noise. `part` "val" has items that "train" never shows."""
    samples, rng = getattr(data.load(), part), np.random.default_rng(seed)
    numbers = [samples.recipe.classes.index(kind) for kind in KINDS]
    items = [samples.samples(np.flatnonzero(samples.labels == n))[..., 0] for n in numbers]
    for name in "images", "masks":
        Path(folder, name).mkdir(parents=True)
    for number in range(count):
        picture = rng.integers(0, 40, (side, side), np.uint8)
        mask = np.zeros_like(picture)
        for kind in rng.integers(len(KINDS), size=rng.integers(2, 5)):
            item, (top, left) = rng.choice(items[kind]), rng.integers(side - 27, size=2)
            window, is_item = np.s_[top : top + 28, left : left + 28], item > 20
            picture[window][is_item], mask[window][is_item] = item[is_item], kind + 1
        Image.fromarray(picture).save(Path(folder, "images", f"{number}.png"))
        Image.fromarray(mask).save(Path(folder, "masks", f"{number}.png"))

"""What `singa train` reaches with no other option, on pictures made from the embedded sample.

    python defaults.py head|unfreeze|masks [SEED]

`head` and `unfreeze` fine-tune ResNet-18 on 120 files of four kinds, and score it on 200 others,
beside scikit-learn's logistic regression on the same features of all 120. `masks` trains on 300
scenes of trousers, bags and sneakers, and scores 100 that are made of other items.
"""

import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
from PIL import Image

import singa
from singa import data, model, zoo

PHOTOGRAPHED = "Dress", "Coat", "Sandal", "Sneaker"
COMPOSED = "Trouser", "Bag", "Sneaker"  # numbered from 1, after the background
SIDE = 64  # of a scene


def items(samples, kind):
    return samples.samples(samples.labels == samples.recipe.classes.index(kind))[..., 0]


def photograph(folder, samples, each, rng):
    for kind in PHOTOGRAPHED:
        Path(folder, kind).mkdir(parents=True)
        for number, item in enumerate(rng.permutation(items(samples, kind))[:each]):
            Image.fromarray(item).save(Path(folder, kind, f"{number}.png"))


def compose(folder, samples, count, rng):
    """Two to four items a scene, on noise."""
    stock = [items(samples, kind) for kind in COMPOSED]
    for name in "images", "masks":
        Path(folder, name).mkdir(parents=True)
    for number in range(count):
        picture = rng.integers(0, 40, (SIDE, SIDE), np.uint8)
        mask = np.zeros_like(picture)
        for kind in rng.integers(len(stock), size=rng.integers(2, 5)):
            item, (top, left) = rng.choice(stock[kind]), rng.integers(SIDE - 27, size=2)
            window, is_item = np.s_[top : top + 28, left : left + 28], item > 20
            picture[window][is_item], mask[window][is_item] = item[is_item], kind + 1
        Image.fromarray(picture).save(Path(folder, "images", f"{number}.png"))
        Image.fromarray(mask).save(Path(folder, "masks", f"{number}.png"))


class Features(model.Model):
    def __init__(self):
        super().__init__()
        self.body = zoo.create("resnet18", pretrained=True).body

    def forward(self, x):
        return self.body(x)


def logistic_regression(recipe):
    from sklearn.linear_model import LogisticRegression

    net, sides = Features(), [data.load_labelled(name, recipe) for name in ("train", "new")]
    train, new = ((net.predict(side, batch_size=16), side.labels) for side in sides)
    return LogisticRegression(max_iter=2000).fit(*train).score(*new)


def main(what, seed="0"):
    sample, rng = data.load(), np.random.default_rng(int(seed))
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        if what == "masks":
            compose("train", sample.train, 300, rng)
            compose("new", sample.val, 100, rng)
            run = singa.train("train")
        else:
            photograph("train", sample.train, 30, rng)
            photograph("new", sample.val, 50, rng)
            unfreeze = {"head": False, "unfreeze": True}[what]
            run = singa.train("train", model="resnet18", pretrained=True, unfreeze=unfreeze)
        print(f"{run.evaluate('new')}, from epoch {run.epoch} of {len(run.history)}")
        if what == "head":
            print(f"logistic regression: {logistic_regression(run.recipe)}")


if __name__ == "__main__":
    main(*sys.argv[1:])

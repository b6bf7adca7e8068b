"""Image files for tests."""

import numpy as np
from PIL import Image


def noise(seed, height=12, width=12):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def save(path, image, *format, **settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = image if isinstance(image, Image.Image) else Image.fromarray(image)
    image.save(path, *format, **settings)
    return path


def class_folders(root, classes=("cat", "dog"), count=5, seed=0):
    """A folder of PNGs of noise, and their pixels by path."""
    pixels = {}
    for name in classes:
        for number in range(count):
            image = noise([seed, len(pixels)])
            pixels[str(save(root / name / f"{number}.png", image))] = image
    return pixels


def by_source(*datasets):
    """Each stored sample, by where it came from."""
    return {part.source(n): sample for part in datasets for n, sample in enumerate(part.samples())}

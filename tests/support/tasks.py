"""A small, learnable data set for each task."""

from pathlib import Path

import numpy as np
from PIL import Image

TASKS = "classify", "regress", "numbers", "tags", "pictures", "segment"
LABELS = {
    "classify": ["sold"],
    "regress": ["price"],
    "numbers": ["price", "days"],
    "tags": ["sold", "large"],
}


def houses(count=160, seed=11):
    """Columns by name. `area` and `town` decide all four labels; `noise` decides nothing."""
    rng = np.random.default_rng(seed)
    area, town = rng.uniform(30, 200, count).round(1), rng.choice(["Köln", "Oslo"], count)
    price = (area * np.where(town == "Oslo", 3000, 2000) + rng.normal(0, 9000, count)).round(2)
    return {
        "house": [f"H-{n * 7919 % 10007:05}" for n in range(count)],
        "area": area,
        "town": town,
        "noise": rng.normal(size=count).round(2),
        "price": price,
        "days": (-area / 50 + rng.normal(0, 0.1, count)).round(3),
        "sold": np.where(price + rng.normal(0, 4e4, count) < 3e5, "yes", "no"),
        "large": np.where(area + rng.normal(0, 15, count) > 100, "yes", "no"),
    }


def write_table(path, columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    Path(path).write_text("".join(",".join(map(str, row)) + "\n" for row in rows), "utf-8")


def write_squares(folder, count=20, numbers=(0, 1, 2), shape=(20, 20)):
    """Noisy pictures with a red and a green square, as far as `numbers` go, and their masks."""
    rng = np.random.default_rng(0)
    for name in "images", "masks":
        Path(folder, name).mkdir(parents=True)
    for number in range(count):
        pixels, mask = rng.integers(0, 60, (*shape, 3), np.uint8), np.zeros(shape, np.uint8)
        for channel, value in enumerate(numbers[1:]):
            top, left = rng.integers(np.subtract(shape, 8))
            window = np.s_[top : top + 8, left : left + 8]
            pixels[window], mask[window] = 200 * np.eye(3)[channel], value
        Image.fromarray(pixels).save(Path(folder, "images", f"{number}.png"))
        Image.fromarray(mask).save(Path(folder, "masks", f"{number}.png"))


def write(task, folder):
    """The options that train on the task's data, and the inputs to predict."""
    folder = Path(folder)
    if task == "segment":
        write_squares(folder / "data")
        return ["--data", folder / "data", "--batch-size", 4], folder / "data" / "images"
    if task == "pictures":
        rng = np.random.default_rng(0)
        for channel, name in enumerate(["red", "green", "blue"]):
            (folder / "data" / name).mkdir(parents=True)
            for number in range(12):
                pixels = rng.integers(0, 70, (16, 16, 3)) + 180 * np.eye(3)[channel]
                Image.fromarray(pixels.astype(np.uint8)).save(
                    folder / "data" / name / f"{number}.png"
                )
        return ["--data", folder / "data", "--batch-size", 8], folder / "data"
    columns = houses()
    names = ["house", "area", "town", "noise", *LABELS[task]]
    write_table(path := folder / "data.csv", {name: columns[name] for name in names})
    return ["--data", path, *(word for name in LABELS[task] for word in ("--label", name))], path

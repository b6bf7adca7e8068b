"""Reading run folders, to compare them."""

import csv
import json
from pathlib import Path

import safetensors.numpy


def untimed(history):
    return [{name: record[name] for name in record if name != "seconds"} for record in history]


def metrics(run):
    """The records of `metrics.jsonl`, without their times."""
    return untimed(map(json.loads, Path(run, "metrics.jsonl").read_text("utf-8").splitlines()))


def outcome(run):
    """What must be the same, bit for bit, in two runs that are the same."""
    weights = safetensors.numpy.load_file(Path(run, "model.safetensors"))
    return metrics(run), {name: array.tobytes() for name, array in weights.items()}


def read_csv(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))

"""`singa.train`: the command as a function."""

import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import fields
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from singa import dist
from singa._job.job import starting
from singa._job.options import TrainOptions, name_or_path, open_device
from singa._job.run import Run
from singa._train.interrupts import ending
from singa.data import is_frame
from singa.dist._launcher import run_ranks
from singa.dist._world import launched_size

_SET_BY_THE_JOB = ("mean", "std", "stops", "weight_decay", "nudge", "prefix", "copied")
_OPTIONS = [field.name for field in fields(TrainOptions) if field.name not in _SET_BY_THE_JOB]


def train(
    data: Any = None,
    *,
    label: Any = None,
    out: str | os.PathLike[str] | None = None,
    on_epoch: Callable[[dict[str, float]], object] | None = None,
    **options: Any,
) -> Run:
    """Train on a path, a data set's name or a DataFrame, as `singa train` does, into `out`.

    `options` are the command's, with underscores: `model`, `epochs`, `batch_size`, `val` and so on.
    `types` maps columns to their types. `on_epoch(record)` may return true to stop. Reasons to
    distrust the result are warnings.
    """
    given = {"data": data, "label": label, **options}
    frames = {part: given.pop(part) for part in ("data", "val") if is_frame(given.get(part))}
    if (started := launched_size()) and given.setdefault("workers", started) != started:
        raise ValueError(f"The launcher has started {started} workers. Leave `workers` out.")
    settled = options_from(given)
    if (hands_over := settled.workers > 1 and not started) and on_epoch:
        raise ValueError("on_epoch cannot follow other processes. Leave it or `workers` out.")
    with starting(settled, None if out is None else Path(out), frames=frames) as (job, folder):
        if not hands_over:
            for doubt in job.run(on_epoch).doubts:
                warnings.warn(doubt, stacklevel=2)
    if hands_over and (
        status := run_ranks(settled.workers, None, ["resume", str(folder.path.absolute())])
    ):
        if status in (130, 143):
            raise ending(status - 128)
        raise RuntimeError(f"The workers failed, and said why. Their run is in {folder.path}.")
    dist.all_gather("written")  # rank 0 has, by now
    return Run(folder.path, open_device(settled.device, None))


def options_from(given: Mapping[str, Any]) -> TrainOptions:
    """From Python's looser spellings: paths, tuples, one column for a list, NumPy's numbers."""
    if unknown := [name for name in given if name not in _OPTIONS]:
        raise TypeError(f"There is no option {unknown[0]!r}. These exist: {', '.join(_OPTIONS)}.")
    plain = {name: _plain(value) for name, value in given.items() if value is not None}
    if not isinstance(plain.get("data", ""), str):
        raise TypeError(
            f"data must be a path or a DataFrame, but is a {type(given['data']).__name__}. For "
            "arrays, use `singa.estimators` or `Model.fit`."
        )
    for name, value in plain.items():
        if name in ("data", "val") and isinstance(value, str):
            plain[name] = name_or_path(value)
        elif name in ("val", "lr") and type(value) is int:
            plain[name] = float(value)
        elif name in ("ignore", "missing", "label"):
            several = [str(one) for one in value] if isinstance(value, list) else [str(value)]
            plain[name] = several[0] if name == "label" and len(several) == 1 else several or None
    if isinstance(weights := plain.get("weights"), str):
        plain |= {"weights": os.path.abspath(weights), "pretrained": True}
    if isinstance(encoder := plain.get("encoder"), str):
        folder = os.path.abspath(os.path.expanduser(encoder))
        plain["encoder"] = folder if os.path.exists(folder) else encoder
    return TrainOptions(**{name: value for name, value in plain.items() if value is not None})


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Real) and not isinstance(value, bool):
        return int(value) if isinstance(value, Integral) else float(value)
    if isinstance(value, Mapping):
        return {str(key): item for key, item in value.items()}
    if hasattr(value, "tolist") and getattr(value, "ndim", None) in (0, 1):
        return value.tolist()
    return list(value) if isinstance(value, tuple) else value

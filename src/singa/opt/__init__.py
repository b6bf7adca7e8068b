"""Optimizers, and schedules for their settings."""

from singa.opt._distributed import DistOpt
from singa.opt._optimizer import Optimizer
from singa.opt._optimizers import SGD, AdaGrad, Adam, AdamW, RMSProp
from singa.opt._schedules import (
    Constant,
    CosineDecay,
    DecayScheduler,
    ExponentialDecay,
    LinearDecay,
    WarmUp,
)

__all__ = [
    "SGD",
    "AdaGrad",
    "Adam",
    "AdamW",
    "Constant",
    "CosineDecay",
    "DecayScheduler",
    "DistOpt",
    "ExponentialDecay",
    "LinearDecay",
    "Optimizer",
    "RMSProp",
    "WarmUp",
]

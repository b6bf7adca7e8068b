"""Optimizers, and schedules for their settings."""

import sys
from types import ModuleType

from singa._runtime.transaction import Undoable
from singa.opt._average import WeightAverage
from singa.opt._distributed import DistOpt
from singa.opt._muon import Muon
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
    "Muon",
    "Optimizer",
    "RMSProp",
    "WarmUp",
    "WeightAverage",
]

# Pickled optimizers name the classes that they hold, and release 0.2 kept this one elsewhere.
sys.modules["singa._tape.keys"] = ModuleType("singa._tape.keys")
vars(sys.modules["singa._tape.keys"])["Phase"] = Undoable
